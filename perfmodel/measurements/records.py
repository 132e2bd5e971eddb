"""What a file of measurements holds. The work that was sent is kept apart from what was measured."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.workload import Trace

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Load:
    """A benchmark known only by its summary. It holds nothing that was measured."""

    input_tokens: float
    output_tokens: float
    nominal: bool
    """True if the lengths are the benchmark's nominal ones, False if they are means of the actual ones."""
    clients: int | None
    """The clients of a closed loop, or a cap on concurrency."""
    request_rate: float | None
    """Requests a second, failed ones not counted; None where it is infinite or not recorded."""
    burstiness: float = 1.0
    """The shape of the gamma distribution of gaps between arrivals, as in `vllm bench serve`."""
    requests: int | None = None


@dataclass(frozen=True, eq=False)
class Requests:
    """A run known request by request. It holds nothing that was measured."""

    trace: Trace
    """`trace.rows` gives each request's row in the file."""
    timed: bool
    """False where the file has no start times. Arrivals are then all 0, in the file's order."""
    clients: int | None = None
    request_rate: float | None = None
    burstiness: float = 1.0


@dataclass(frozen=True, eq=False)
class MeasuredRun:
    place: str
    """Such as "FILE, row 3", for messages."""
    recorded: dict[str, Any]
    """The options that the file records, by their keys in a scenario."""
    engine_version: str
    work: Load | Requests
    ttft_s: Floats
    """One mean for a `Load`; otherwise one value a request, in the trace's order. NaN where not measured."""
    tpot_s: Floats
    peer_ttft_s: float = np.nan
    """AIConfigurator's prediction, where the file has one."""
    peer_tpot_s: float = np.nan
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measurements:
    source: str
    format: str
    runs: tuple[MeasuredRun, ...]
