"""Whether a simulation meets the target, found without finishing one that no longer can."""

import numpy as np

from perfmodel.bound import objective_weights
from perfmodel.planning.summaries import group_sums
from perfmodel.sim import Policy
from perfmodel.sim.engine.records import COMPLETED, REJECTED
from perfmodel.sim.engine.state import SimState
from perfmodel.study.case import Case
from perfmodel.study.comparison import run_policy
from perfmodel.study.metrics import Run

_CLEARLY_S, _CLEARLY_SHARE = 1e-6, 1e-9
"""Margins far above rounding. What is nearer to its limit is left for the finished run to judge."""


class _FailedError(Exception):
    pass


class _Misses:
    """Watches a run, and ends it once a judged group has lost more than the target allows."""

    def __init__(self, case: Case) -> None:
        self.case, self.weights = case, objective_weights(case.trace, case.scenario.objective)
        totals = group_sums(case, slice(None), self.weights)
        self._allowed = totals * (1 - case.scenario.target + _CLEARLY_SHARE)
        self._lost = np.zeros(len(totals))
        self._settled = 0
        """Every request before this one has ended, and is counted in `_lost`."""

    def __call__(self, sim: SimState) -> None:
        first, sent = self._settled, int(sim.clock.sent)
        requests = np.asarray(sim.requests)[first:sent]
        stage = requests["stage"].copy()
        first_token_s = np.where(requests["generated"] > 0, requests["first_token_s"], sim.clock.now_s)
        late = first_token_s - requests["arrival_s"] > requests["ttft_limit_s"] + _CLEARLY_S
        gaps = np.maximum(self.case.trace.output_tokens[first:sent] - 1, 1)
        slow = (requests["finished_s"] - first_token_s) / gaps > requests["tpot_limit_s"] + _CLEARLY_S
        missed = first + np.flatnonzero(late | (stage == REJECTED) | (slow & (stage == COMPLETED)))
        if (self._lost + group_sums(self.case, missed, self.weights) > self._allowed).any():
            raise _FailedError
        self._settled += int(np.append(stage >= COMPLETED, False).argmin())
        self._lost += group_sums(self.case, missed[missed < self._settled], self.weights)


def run_unless_failing(case: Case, policy: Policy) -> Run | None:
    """None if it was ended early. One that finishes may still miss the target."""
    try:
        return run_policy(case, policy, _Misses(case))
    except _FailedError:
        return None
