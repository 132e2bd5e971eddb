"""The engine's own features and estimates, for requests outside a run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.latency.table import StepTable
from perfmodel.sim.estimate import FEATURE_COUNT, REGIMES, Estimate, fill_estimates, fill_features
from perfmodel.sim.layout import NO_ESTIMATORS, idle_cluster
from perfmodel.sim.records import new_table
from perfmodel.sim.state import Estimators
from perfmodel.spec import Deployment


def features(
    deployment: Deployment, table: StepTable, regime: str, input_tokens: NDArray[np.int64], sightings: Any
) -> NDArray[np.float32]:
    out = np.empty((len(input_tokens), FEATURE_COUNT), np.float32)
    cluster = idle_cluster(deployment, table, NO_ESTIMATORS)
    fill_features(cluster, REGIMES.index(regime), input_tokens, sightings, out)
    return out


def estimates(
    deployment: Deployment,
    table: StepTable,
    estimators: Estimators,
    input_tokens: NDArray[np.int64],
    sightings: Any,
) -> NDArray[Any]:
    """An `Estimate` for each prompt and its `Sighting`."""
    out = new_table(Estimate, len(input_tokens))
    fill_estimates(idle_cluster(deployment, table, estimators), input_tokens, sightings, out)
    return out
