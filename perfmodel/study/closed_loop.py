"""The requests of a closed loop, whose clients each send one when their last ends."""

from dataclasses import replace

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.limits import MAX_POISSON_REQUESTS
from perfmodel.options.declared import Scenario
from perfmodel.workload import PrefixTree, Trace
from perfmodel.workload.trace import DEFAULT_CLASS

REQUESTS_PER_CLIENT = 10


def identical_requests(scenario: Scenario, clients: int) -> Trace:
    """Requests of the scenario's lengths, which share nothing."""
    if scenario.input_len is None or scenario.output_len is None:
        raise InputError("--clients needs a trace, or both --input-len and --output-len.")
    if scenario.duration:
        raise InputError(
            "With --clients and fixed lengths, --duration has no arrivals to cut. Use --requests."
        )
    count = scenario.requests or REQUESTS_PER_CLIENT * clients
    if count > MAX_POISSON_REQUESTS:
        raise InputError(f"{count:,} requests are over {MAX_POISSON_REQUESTS:,}. Give fewer with --requests.")
    return Trace(
        name="fixed lengths",
        arrival_s=np.zeros(count),
        input_tokens=np.full(count, scenario.input_len, np.int64),
        output_tokens=np.full(count, scenario.output_len, np.int64),
        class_index=np.zeros(count, np.int64),
        class_names=(DEFAULT_CLASS,),
        tier=np.zeros(count, np.int64),
        prefixes=PrefixTree.empty(count),
        synthetic=True,
    )


def for_clients(trace: Trace, clients: int, requests: int | None) -> Trace:
    """The trace's first requests, in their order and without their times."""
    if requests and requests > len(trace):
        warn(f"--requests is {requests:,}, but {trace.name} has only {len(trace):,}. Each is sent once.")
    elif requests:
        trace = trace.select(np.arange(requests))
    if clients > len(trace):
        warn(f"Only {len(trace):,} of the {clients:,} clients get a request to send.")
    return replace(trace, arrival_s=np.zeros(len(trace)))
