"""The authors' traffic: Poisson arrivals of requests with Zipf lengths."""

import numpy as np

from perfmodel.workload.trace import DEFAULT_CLASS, PrefixTree, Trace

REQUEST_RATE = 100.0
SHORTEST, LONGEST, ZIPF_EXPONENT = 64, 512, 1.2
INPUT_PER_OUTPUT = 2


def zipf_trace(requests: int, seed: int) -> Trace:
    """Input plus output is Zipf by rank, the shortest likeliest. A seed's longer traces extend its others."""
    gaps, lengths = (np.random.default_rng([seed, stream]) for stream in range(2))
    totals = np.arange(SHORTEST, LONGEST + 1)
    weights = np.arange(1, len(totals) + 1) ** -ZIPF_EXPONENT
    total = lengths.choice(totals, requests, p=weights / weights.sum())
    output = total // (1 + INPUT_PER_OUTPUT)
    return Trace(
        name="zipf",
        arrival_s=np.append(0.0, gaps.exponential(1 / REQUEST_RATE, requests - 1).cumsum()),
        input_tokens=total - output,
        output_tokens=output,
        class_index=np.zeros(requests, np.int64),
        class_names=(DEFAULT_CLASS,),
        tier=np.zeros(requests, np.int64),
        prefixes=PrefixTree.empty(requests),
        synthetic=True,
    )
