"""What a file of measurements holds. The work that was sent is kept apart from what was measured."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np

from perfmodel.workload.trace import Floats, Trace

LENGTH_SPREAD = 0.2
"""Benchmarks mostly draw lengths from this share under the nominal ones, up to them."""

Lengths = tuple[int, int]
"""The least and the most tokens, between which lengths are uniform."""
Statistic = Literal["mean", "median"]


@dataclass(frozen=True)
class Repeats:
    """Prompts in groups that share their first tokens."""

    shared_tokens: int
    groups: int
    prompts: int | None
    """How many different prompts there are. None where each request has its own."""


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
    input_range: Lengths | None = None
    output_range: Lengths | None = None
    duration_s: float | None = None
    """How long requests were sent for, where their number is not stated."""
    is_cut_off: bool = False
    """As in GuideLLM, only requests that ended within the duration count, and TPOT is weighted by tokens."""
    repeats: Repeats | None = None

    def mean_tokens(self, spread: float | None = None) -> tuple[float, float]:
        """Input and output, where lengths that are only nominal have this spread, or else the usual one."""
        spread = LENGTH_SPREAD if spread is None else spread
        share = 1 - spread / 2 if self.nominal and not self.repeats else 1.0
        return (
            self.input_tokens * (1.0 if self.input_range else share),
            self.output_tokens * (1.0 if self.output_range else share),
        )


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


@dataclass(frozen=True)
class Missing:
    """Something that a file does not record, and that no default can stand for."""

    options: tuple[str, ...]
    """Any one of these supplies it."""
    remedy: str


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
    day: date | None = None
    statistic: Statistic = "mean"
    """What a `Load`'s TTFT and TPOT are."""
    ttft_p99_s: float = np.nan
    tpot_p99_s: float = np.nan
    achieved_rps: float = np.nan
    is_queueing: bool = False
    """Its TTFT is mostly a wait for a slot, under limits that are not recorded, so it is not scored."""
    unmodelled: str = ""
    """Why no simulation stands for this run, where its file says so."""
    aisimulate_ttft_s: float = np.nan
    aisimulate_tpot_s: float = np.nan
    missing: tuple[Missing, ...] = ()


@dataclass(frozen=True)
class Measurements:
    source: str
    format: str
    runs: tuple[MeasuredRun, ...]
