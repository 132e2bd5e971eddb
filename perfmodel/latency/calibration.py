"""What measurements of whole servers add to a step model: overheads, and error bars."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from perfmodel.files import check_format_version, read_json_object
from perfmodel.latency.host import HostOverheads
from perfmodel.latency.sources import SHIPPED
from perfmodel.spec.base import Spec

FORMAT_VERSION = 1
SHIPPED_CALIBRATION = SHIPPED / "calibration.json"
COVERAGE = 0.9

# Assumed: no measurement says how fast errors grow where nothing was measured.
WIDER_PER_DOUBLING = 0.25

Basis = Literal["shipped", "kernels", "layers", "endpoint"]
"""Where step times come from: the shipped kernel timings, or the user's of that kind."""
Factors = tuple[PositiveFloat, PositiveFloat]


class ErrorBars(Spec):
    """The range of measured over predicted means, in 90% of runs that the fit did not see."""

    ttft: Factors
    tpot: Factors
    sizes: dict[str, Factors]
    """The least and the most that was measured, of each size of a run."""
    hardware: tuple[str, ...]
    runs: PositiveInt
    groups: PositiveInt

    def doublings(self, sizes: Mapping[str, float]) -> float:
        """How far these sizes lie outside the measured ones, in all."""
        return sum(
            max(0.0, math.log2(self.sizes[name][0] / size), math.log2(size / self.sizes[name][1]))
            for name, size in sizes.items()
        )


def widened(factors: Factors, doublings: float) -> Factors:
    power = 1 + WIDER_PER_DOUBLING * doublings
    return factors[0] ** power, factors[1] ** power


class Calibration(Spec):
    host: HostOverheads
    error_bars: ErrorBars


@cache
def shipped_calibration() -> Calibration:
    stored = read_json_object(SHIPPED_CALIBRATION)
    check_format_version(SHIPPED_CALIBRATION, "calibration", stored.pop("format_version"), FORMAT_VERSION)
    return Calibration.parse(stored, SHIPPED_CALIBRATION)


def default_host(basis: Basis) -> HostOverheads:
    if basis == "endpoint":
        # The host's time is part of what the server's clients measured.
        return HostOverheads()
    host = shipped_calibration().host
    if basis == "layers":
        # These time every operation of a layer inside vLLM, which leaves a step nothing to make up for.
        return host.model_copy(update={"step_s": 0.0, "sequence_s": 0.0, "sustained_slowdown": 0.0})
    return host
