"""What measurements of whole servers add to a step model: overheads, and error bars."""

import math
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from perfmodel.files import check_format_version, read_json_object
from perfmodel.latency.host import HostOverheads
from perfmodel.latency.sources import SHIPPED
from perfmodel.spec.backend import BACKENDS, DEFAULT_BACKEND
from perfmodel.spec.base import Spec

FORMAT_VERSION = 1
COVERAGE = 0.9
POOR_FIT = 0.2

# Assumed: no measurement says how fast errors grow where nothing was measured.
WIDER_PER_DOUBLING = 0.25

Basis = Literal["shipped", "kernels", "layers", "endpoint"]
"""Where step times come from: the shipped kernel timings, or the user's of that kind."""
Factors = tuple[PositiveFloat, PositiveFloat]


class ErrorBars(Spec):
    """The range of measured over predicted times, in 90% of runs that the fit did not see."""

    ttft: Factors
    tpot: Factors
    """Like `ttft`, of a run's mean, at equal concurrency."""
    sizes: dict[str, Factors]
    """The least and the most that was measured, of each size of a run."""
    hardware: tuple[str, ...]
    runs: PositiveInt
    groups: PositiveInt
    capacity: Factors | None = None
    """Of the time that a loaded server takes for each request. Where it is not known, `tpot` stands in."""
    deployments: tuple[str, ...] = ()
    """If these are named, the runs were theirs alone, and say little of any other."""
    tpot_mape: NonNegativeFloat = 0.0

    @property
    def is_poor(self) -> bool:
        """Whether a calibration left an error that no overhead explains."""
        return bool(self.deployments) and self.tpot_mape > POOR_FIT

    def no_narrower_than(self, other: "ErrorBars") -> "ErrorBars":
        """`other`, with each range stretched to hold this one's."""

        def hull(mine: Factors, theirs: Factors) -> Factors:
            return min(mine[0], theirs[0]), max(mine[1], theirs[1])

        ranges = {
            "ttft": hull(self.ttft, other.ttft),
            "tpot": hull(self.tpot, other.tpot),
            "capacity": hull(self.capacity or self.tpot, other.capacity or other.tpot),
        }
        return other.model_copy(update=ranges)

    def doublings(self, sizes: Mapping[str, float]) -> float:
        """How far these sizes lie outside the measured ones, in all."""
        return sum(
            max(0.0, math.log2(self.sizes[name][0] / size), math.log2(size / self.sizes[name][1]))
            for name, size in sizes.items()
        )


VERSION_1_ERROR_BARS = ErrorBars(
    ttft=(0.5564, 1.7974),
    tpot=(0.7426, 1.3466),
    sizes={"input_tokens": (900, 7372.875), "output_tokens": (90, 7372.875), "concurrency": (4, 512)},
    hardware=("b200", "b300", "h100", "h200"),
    runs=658,
    groups=12,
)
"""Those of the overheads that version 1 bundles hold. Such a bundle stores bars only if they are its own."""


def widened(factors: Factors, doublings: float, shipped: Factors) -> Factors:
    """A calibrated range grows as fast as the `shipped` one does, however narrow it starts."""
    reach = WIDER_PER_DOUBLING * doublings * math.log(max(factors[1], shipped[1]))
    return factors[0] / math.exp(reach), factors[1] * math.exp(reach)


class Calibration(Spec):
    host: HostOverheads
    error_bars: ErrorBars
    """Of dense models."""
    moe_error_bars: ErrorBars
    split_error_bars: ErrorBars | None = None
    """Of clusters with a pool for each phase. None if the engine was fitted to none."""


def calibration_path(engine: str) -> Path:
    return SHIPPED / f"calibration.{engine}.json"


def calibrated_engine(engine: str) -> str:
    """An engine that was fitted to no runs borrows the default one's overheads."""
    return engine if calibration_path(engine).exists() else DEFAULT_BACKEND


@cache
def shipped_calibration(engine: str = DEFAULT_BACKEND) -> Calibration:
    stored = read_json_object(path := calibration_path(calibrated_engine(engine)))
    check_format_version(path, "calibration", stored.pop("format_version"), FORMAT_VERSION)
    return Calibration.parse(stored, path)


def split_error_bars(engine: str) -> ErrorBars:
    """An engine that has none takes the widest of the others'."""
    if own := shipped_calibration(engine).split_error_bars:
        return own
    others = (shipped_calibration(name).split_error_bars for name in BACKENDS)
    return reduce(ErrorBars.no_narrower_than, filter(None, others))


def default_host(basis: Basis, engine: str = DEFAULT_BACKEND) -> HostOverheads:
    if basis == "endpoint":
        # The host's time is part of what the server's clients measured.
        return HostOverheads()
    host = shipped_calibration(engine).host
    if basis == "layers":
        # These time every operation of a layer inside the engine, which leaves a step nothing to make up for.
        in_steps = ("step_s", "sequence_s", "async_step_s", "async_sequence_s", "sustained_slowdown")
        return host.model_copy(update=dict.fromkeys(in_steps, 0.0))
    return host
