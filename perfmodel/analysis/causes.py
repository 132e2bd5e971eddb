"""Why each request missed its SLO."""

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.case import Case
from perfmodel.analysis.isolated import isolated_tpot_s, isolated_ttft_s
from perfmodel.sim import Outcome
from perfmodel.spec import Deployment
from perfmodel.workload import ideal_hit_tokens

Flags = NDArray[np.bool_]

CAUSES = ("", "head-of-line", "restore", "preemption", "compound", "tpot", "infeasible", "rejected")
"""The first is for a request that met its SLO."""

DOMINANT_SHARE = 2 / 3
"""A late first token has one cause if that delay is this share of all three. Otherwise it is compound."""

_BATCH = 250_000
"""Working out a miss takes some 200 bytes, so a long run's are taken this many at a time."""


def miss_causes(
    case: Case, deployment: Deployment, outcome: Outcome, met_ttft: Flags, met_slo: Flags
) -> NDArray[np.int8]:
    """Each request's index in `CAUSES`, under the limits that the policy ran with."""
    causes = np.where(outcome.completed, 0, CAUSES.index("rejected")).astype(np.int8)
    missed = np.flatnonzero(outcome.completed & ~met_slo)
    if not len(missed):
        return causes
    ideal = ideal_hit_tokens(case.trace, deployment.block_size) * deployment.prefix_caching
    for part in np.array_split(missed, -(-len(missed) // _BATCH)):
        causes[part] = _causes_of(part, case, deployment, outcome, ideal[part], met_ttft[part])
    return causes


def _causes_of(
    missed: NDArray[np.intp],
    case: Case,
    deployment: Deployment,
    outcome: Outcome,
    ideal: NDArray[np.int64],
    met_ttft: Flags,
) -> NDArray[np.int64]:
    table, trace = case.server.step_model.table, case.trace
    inputs, outputs = trace.input_tokens[missed], trace.output_tokens[missed]
    hits = outcome.hit_tokens[missed].astype(np.int64)
    best_s = isolated_ttft_s(table, deployment.chunk, inputs, np.maximum(ideal, hits))
    too_slow = (outputs > 1) & (isolated_tpot_s(table, inputs, outputs) > case.tpot_limit_s[missed])
    infeasible = (best_s > case.ttft_limit_s[missed]) | too_slow

    restore_s, lost_s = outcome.restore_s[missed], outcome.lost_s[missed]
    # Losing a cached prefix, and so recomputing it, is a cost of the memory system like restoring it.
    alone_s = isolated_ttft_s(table, deployment.chunk, inputs, hits)
    # Steps that are shared with other requests are a wait behind them, as the queue is.
    behind_s = outcome.ttft_s[missed] - restore_s - lost_s - alone_s
    delays_s = np.maximum([behind_s, restore_s + alone_s - best_s, lost_s], 0.0)
    is_single = delays_s.max(axis=0) >= DOMINANT_SHARE * delays_s.sum(axis=0)
    return np.select(
        [infeasible, met_ttft, is_single],
        [CAUSES.index("infeasible"), CAUSES.index("tpot"), 1 + delays_s.argmax(axis=0)],
        CAUSES.index("compound"),
    )
