"""Why each request missed its SLO."""

import numpy as np
from numpy.typing import NDArray

from perfmodel.sim import Outcome
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.isolated import BATCH, isolated_tpot_s, isolated_ttft_s
from perfmodel.workload import ideal_hit_tokens
from perfmodel.workload.trace import Flags

SPLIT_CAUSES = ("back-pressure", "decode-wait", "transfer")
"""Those that only a split cluster has. There, head-of-line is the prefill pool's queue."""
CAUSES = (
    "",
    "head-of-line",
    "restore",
    "preemption",
    "compound",
    "tpot",
    "infeasible",
    "rejected",
    *SPLIT_CAUSES,
)
"""The first is for a request that met its SLO."""
_DELAYS = np.array([CAUSES.index(name) for name in ("head-of-line", "restore", "preemption", *SPLIT_CAUSES)])

DOMINANT_SHARE = 2 / 3
"""A late first token has one cause if that delay is this share of them all. Otherwise it is compound."""


def miss_causes(
    case: Case, deployment: Deployment, outcome: Outcome, met_ttft: Flags, met_slo: Flags
) -> NDArray[np.int8]:
    """Each request's index in `CAUSES`, under the limits that the policy ran with."""
    causes = np.where(outcome.completed, 0, CAUSES.index("rejected")).astype(np.int8)
    missed = np.flatnonzero(outcome.completed & ~met_slo)
    if not len(missed):
        return causes
    ideal = ideal_hit_tokens(case.trace, deployment.block_size) * deployment.prefix_caching
    for part in np.array_split(missed, -(-len(missed) // BATCH)):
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
    table, trace = case.server.table, case.trace
    inputs, outputs = trace.input_tokens[missed], trace.output_tokens[missed]
    hits = outcome.hit_tokens[missed].astype(np.int64)
    best_s = isolated_ttft_s(table, deployment.chunk, inputs, np.maximum(ideal, hits))
    decoder = case.servers[-1]
    alone_tpot_s = isolated_tpot_s(decoder.table, decoder.deployment, inputs, outputs)
    too_slow = (outputs > 1) & (alone_tpot_s > case.tpot_limit_s[missed])
    infeasible = (best_s > case.ttft_limit_s[missed]) | too_slow

    restore_s, lost_s = outcome.restore_s[missed], outcome.lost_s[missed]
    # Losing a cached prefix, and so recomputing it, is a cost of the memory system like restoring it.
    alone_s = isolated_ttft_s(table, deployment.chunk, inputs, hits)
    # Steps that are shared with other requests are a wait behind them, as the queue is.
    split_s = [each[missed] for each in (outcome.backpressure_s, outcome.decode_wait_s, outcome.transfer_s)]
    behind_s = outcome.ttft_s[missed] - restore_s - lost_s - alone_s - sum(split_s)
    delays_s = np.maximum([behind_s, restore_s + alone_s - best_s, lost_s, *split_s], 0.0)
    is_single = delays_s.max(axis=0) >= DOMINANT_SHARE * delays_s.sum(axis=0)
    return np.select(
        [infeasible, met_ttft, is_single],
        [CAUSES.index("infeasible"), CAUSES.index("tpot"), _DELAYS[delays_s.argmax(axis=0)]],
        CAUSES.index("compound"),
    )
