"""A workload's statistics."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.workload.prefixes import ideal_hit_tokens
from perfmodel.workload.trace import Ints, Trace

_PERCENTILES = (50, 90, 95, 99)


def spread(values: ArrayLike) -> dict[str, float | None]:
    """The mean, p50, p90, p95 and p99 of `values`, interpolated linearly; None each where there are none."""
    array = np.asarray(values)
    keys = ["mean", *(f"p{percent}" for percent in _PERCENTILES)]
    if not array.size:
        return dict.fromkeys(keys)
    return dict(zip(keys, [float(array.mean()), *np.percentile(array, _PERCENTILES).tolist()], strict=True))


def describe_trace(trace: Trace, block_size: int = 16) -> dict[str, Any]:
    """Counts, length spreads and the hit rate of an infinite cache: for the trace, each class and tier."""
    hit_tokens = ideal_hit_tokens(trace, block_size)

    def statistics(requests: Ints | slice) -> dict[str, Any]:
        arrival_s, input_tokens = trace.arrival_s[requests], trace.input_tokens[requests]
        return {
            "requests": len(arrival_s),
            "duration_s": float(arrival_s[-1] - arrival_s[0]),
            "ideal_hit_rate": float(hit_tokens[requests].sum() / input_tokens.sum()),
            "input_tokens": spread(input_tokens),
            "output_tokens": spread(trace.output_tokens[requests]),
        }

    by_class = np.argsort(trace.class_index, kind="stable")
    members = np.split(by_class, np.cumsum(np.bincount(trace.class_index))[:-1])
    classes = {trace.class_names[index]: statistics(rows) for index, rows in enumerate(members) if len(rows)}
    tiers = {str(tier): statistics(np.flatnonzero(trace.tier == tier)) for tier in np.unique(trace.tier)}
    whole = {"name": trace.name, "synthetic": trace.synthetic, **statistics(slice(None))}
    return whole | {"classes": classes, "tiers": tiers, "assumptions": list(trace.notes)}
