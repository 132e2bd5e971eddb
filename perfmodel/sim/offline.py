"""The engine's own features and estimates, for requests outside a run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.estimate import (
    ACTUAL,
    FEATURE_COUNT,
    MAX,
    RECOMPUTE,
    REGIMES,
    ZERO,
    LoadSnapshot,
    describe,
    regime_s,
    request_gamma,
)
from perfmodel.portable.forests import NO_ESTIMATORS, Estimators
from perfmodel.portable.step_table import StepTable
from perfmodel.portable.tables import Record, Table, new_table
from perfmodel.sim.compiled import by_reference, entry, native
from perfmodel.sim.engine.layout import opening_state
from perfmodel.sim.engine.records import Request
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.policies.baselines import FCFS
from perfmodel.spec import Deployment
from perfmodel.workload import PrefixTree, Trace


class Estimate(Record):
    zero_s: float
    recompute_s: float
    actual_s: float
    max_s: float
    request_gamma: float


def _idle(deployment: Deployment, table: StepTable, estimators: Estimators) -> SimState:
    """One replica, whose one request never arrives."""
    zero, one = np.zeros(1, np.int64), np.ones(1, np.int64)
    trace = Trace("idle", np.zeros(1), one, one, zero, ("idle",), zero, PrefixTree.empty(1))
    return opening_state(trace, deployment, table, FCFS, 1, estimators, new_table(Request, 1))


def features(
    deployment: Deployment, table: StepTable, regime: str, input_tokens: NDArray[np.int64], snapshots: Any
) -> NDArray[np.float32]:
    out = np.empty((len(input_tokens), FEATURE_COUNT), np.float32)
    native(_fill_features)(
        _idle(deployment, table, NO_ESTIMATORS), REGIMES.index(regime), input_tokens, snapshots, out
    )
    return out


def estimates(
    deployment: Deployment,
    table: StepTable,
    estimators: Estimators,
    input_tokens: NDArray[np.int64],
    snapshots: Any,
) -> NDArray[Any]:
    """An `Estimate` for each prompt and its `LoadSnapshot`."""
    out = new_table(Estimate, len(input_tokens))
    # For one prompt, loading the compiler would take far longer than the work.
    fill = _fill_estimates if len(input_tokens) == 1 else native(_fill_estimates)
    fill(_idle(deployment, table, estimators), input_tokens, snapshots, out)
    return out


@entry
def _fill_features(
    idle: SimState,
    regime: int,
    inputs: NDArray[np.int64],
    seen: Table[LoadSnapshot],
    out: NDArray[np.float32],
) -> None:
    sim = by_reference(idle)
    for row in range(len(inputs)):
        describe(sim, regime, inputs[row], seen[row])
        for column in range(FEATURE_COUNT):
            out[row, column] = sim.features[column]


@entry
def _fill_estimates(
    idle: SimState, inputs: NDArray[np.int64], seen: Table[LoadSnapshot], out: Table[Estimate]
) -> None:
    sim = by_reference(idle)
    fitted = sim.estimators
    for row in range(len(inputs)):
        estimate = out[row]
        estimate.zero_s = regime_s(sim, fitted.zero, ZERO, inputs[row], seen[row])
        estimate.recompute_s = regime_s(sim, fitted.recompute, RECOMPUTE, inputs[row], seen[row])
        estimate.max_s = regime_s(sim, fitted.max, MAX, inputs[row], seen[row])
        estimate.actual_s = regime_s(sim, fitted.actual, ACTUAL, inputs[row], seen[row])
        estimate.request_gamma = request_gamma(sim, inputs[row])
