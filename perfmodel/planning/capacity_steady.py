"""Whether a fleet keeps up with traffic that lasts, judged by playing the trace over and over."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfmodel.planning.points import Simulation
from perfmodel.planning.summaries import Found, worst_attainment
from perfmodel.study.case import SETTLING_S
from perfmodel.study.comparison import run_policy
from perfmodel.study.metrics import Run
from perfmodel.workload import PrefixTree, Trace
from perfmodel.workload.trace import Floats, Ints

KEEPS_UP = 0.99
"""The least share of the arriving tokens that a steady fleet serves in the same time."""
_LIFETIMES = 8
"""Batches take several decodes' time to fill, so the warm-up lasts this many."""
_LENGTHENINGS = 2


def repeated(trace: Trace, period_s: float, times: int) -> Trace:
    """Each pass fills `period_s`, and shares no prefix with another, which would be a false hit."""
    tree, passes = trace.prefixes, np.arange(times)[:, None]

    def renumbered(nodes: Ints) -> Ints:
        return np.where(nodes < 0, -1, nodes + passes * len(tree.end)).ravel()

    names = ("input_tokens", "output_tokens", "class_index", "tier")
    columns: dict[str, Any] = {name: np.tile(getattr(trace, name), times) for name in names}
    return replace(
        trace,
        arrival_s=((trace.arrival_s / (trace.duration_s or 1) + passes) * period_s).ravel(),
        prefixes=PrefixTree(renumbered(tree.parent), np.tile(tree.end, times), renumbered(tree.leaf)),
        source_row=None,
        **columns,
    )


def served_share(tokens: Ints, start_s: Floats, end_s: Floats, half_s: float) -> float:
    """The tokens served from `half_s` to twice that, over half of all. Each request's come evenly."""

    def served_by(time_s: float) -> float:
        return float(tokens @ np.clip((time_s - start_s) / np.maximum(end_s - start_s, 1e-9), 0, 1))

    return (served_by(2 * half_s) - served_by(half_s)) / (float(tokens.sum()) / 2)


def _decode_s(run: Run) -> float:
    """How long the request of an average output token decodes."""
    done, outcome = run.outcome.completed, run.outcome
    times_s, tokens = (outcome.e2e_s - outcome.ttft_s)[done], run.case.trace.output_tokens[done]
    return float(np.average(times_s, weights=tokens)) if done.any() else 0.0


def _keeps_up(run: Run, half_s: float) -> bool:
    """Both halves have the same arrivals, so only a backlog that grows makes the second fall short."""
    trace, outcome, done = run.case.trace, run.outcome, run.outcome.completed
    started_s, first_s, ended_s = (
        (outcome.arrival_s + each)[done] for each in (outcome.queue_s, outcome.ttft_s, outcome.e2e_s)
    )
    phases = (trace.input_tokens[done], started_s, first_s), (trace.output_tokens[done], first_s, ended_s)
    return bool(done.any()) and all(served_share(*phase, half_s) >= KEEPS_UP for phase in phases)


@dataclass(frozen=True, eq=False)
class Lasting(Simulation):
    """The second half of a run of whole passes. The first half warms the fleet up."""

    rate: float

    def prepare(self) -> object:
        return [super().prepare(), self.rate]

    def compute(self) -> Found:
        trace, needed_s = self.case.trace, SETTLING_S
        # Drawn arrivals come a little slower or faster than their rate. The faster of the two must last.
        period_s = min(len(trace) / self.rate, trace.duration_s or math.inf)
        for _ in range(1 + _LENGTHENINGS):
            passes = math.ceil(needed_s / period_s)
            case = replace(self.case, trace=repeated(trace, period_s, 2 * passes))
            run = run_policy(case, self._policy())
            if (needed_s := _LIFETIMES * _decode_s(run)) <= passes * period_s:
                break
        later = np.arange(len(case.trace)) >= passes * len(trace)
        tpot_s = run.tpot_s[later & ~np.isnan(run.tpot_s)]
        return {
            "keeps_up": _keeps_up(run, passes * period_s),
            "attainment": worst_attainment(run, later),
            "tpot_p50_s": float(np.median(tpot_s)) if len(tpot_s) else None,
        }
