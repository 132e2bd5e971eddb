"""The fewest GPUs on which a split cluster could reach a target.

At one set of prices, part 5's bound is linear in both pools' replicas, but for the link, whose capacity is
the lesser of two linear terms. A size that the prices do not rule out must therefore pass two linear tests.
The search takes the cheapest size that passes every test so far, and seeks prices that rule that one out.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.certificate import Certificate
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.demand import trace_demand
from perfmodel.bound.floor import Goal, fewest_replicas
from perfmodel.bound.split import Split
from perfmodel.bound.usage import objective_weights
from perfmodel.errors import InputError
from perfmodel.limits import MAX_REPLICAS
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import DecodePool
from perfmodel.spec import Deployment
from perfmodel.spec.transfer import KvLink
from perfmodel.workload.trace import Floats, Ints, Trace

# Covers rounding, so that a size which exactly meets its goal passes.
_MARGIN = 1e-8
# Many ratios of the pools may cost about the same, and each try solves programs.
_MOST_TRIES = 12


@dataclass(frozen=True)
class SplitSize:
    prefill: int
    decode: int
    """Like `prefill`, the fewest replicas of that pool, however large the other is."""
    gpus: int
    """For both pools together. It can be more than those two counts have."""


def split_floor(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    ttft_limit_s: Floats,
    tpot_limit_s: Floats,
    decode: DecodePool,
    target: float,
    objective: str = "requests",
    progress: Callable[[int, int], None] | None = None,
    values: Floats | None = None,
    groups: Sequence[Ints] = (),
) -> SplitSize | None:
    """As `replica_floor`, for any sizes of the two pools. `decode.replicas` plays no part."""
    goal = Goal(objective_weights(trace, objective, values), target, groups)
    limits_s = ttft_limit_s, tpot_limit_s
    prefills = fewest_replicas(trace_demand(trace, deployment, table, *limits_s, "prefill"), goal, progress)
    decodes = fewest_replicas(trace_demand(trace, decode.deployment, decode.table, *limits_s, "decode"), goal)
    if prefills is None or decodes is None:
        return None
    split, least = Split.of(trace, deployment, table, *limits_s, decode), (prefills, decodes)
    links = [split.link(1, 1)]
    # Without a network, there is no cluster beyond an NVLink domain.
    with suppress(InputError):
        links.append(split.link(MAX_REPLICAS, MAX_REPLICAS))
    # Every cluster within a domain has fewer GPUs than any beyond it.
    domain = min(each.hardware.nvlink_gpus or 0 for each in split.deployments)
    for link in dict.fromkeys(links):
        most_gpus = domain if link.kind == "nvlink" else np.inf
        if gpus := _fewest_gpus(split, link, goal, least, most_gpus):
            return SplitSize(prefills, decodes, gpus)
    return None


def _fewest_gpus(split: Split, link: KvLink, goal: Goal, least: tuple[int, int], most: float) -> int | None:
    """None if no cluster with this link and at most `most` GPUs can reach the goal."""
    gpus, size, tests = np.array([each.gpus for each in split.deployments]), least, np.zeros((0, 3))
    if gpus @ size > most or not goal.is_within(demand := split.demand(link, *size)):
        return None
    for _ in range(_MOST_TRIES):
        demand = replace(demand, floor=split.floor(link, *size))
        for proofs in goal.proofs(demand, even_load(demand), size[0], is_first=size == least):
            tests = np.vstack([tests, *(_tests(split, link, *proof) for proof in proofs)])
            if (cheapest := _cheapest(tests, gpus, least)) is None or gpus @ cheapest > most:
                return None
            if cheapest != size:
                break
        else:
            break
        size = cheapest
    return int(gpus @ size)


def _tests(split: Split, link: KvLink, certificate: Certificate, goal: float) -> Floats:
    """Rows (a, b, c): a cluster that reaches the goal has a × prefill + b × decode replicas >= c."""
    lengths_s = np.diff(certificate.edges_s)
    prefill, decode, byte = split.floor(link, 1, 1).pool_prices(certificate.prices) @ lengths_s
    prefill += certificate.store_capacity @ certificate.store_prices @ lengths_s
    slopes = np.array([prefill, decode]) + np.diag(byte * split.ports(link))
    return np.column_stack([slopes, np.full(2, goal * (1 - _MARGIN) - certificate.surplus)])


def _cheapest(tests: Floats, gpus: Ints, least: tuple[int, int]) -> tuple[int, int] | None:
    """The size with the fewest GPUs that passes every test."""
    a, b, c = tests[tests[:, 2] > tests[:, :2] @ least].T
    if not (a + b).all():
        return None
    # This many of each pass, which limits the prefill replicas that are worth trying.
    ample = int(np.ceil(c / (a + b)).max(initial=max(least)))
    prefill = np.arange(least[0], ample * gpus.sum() // gpus[0] + 1)
    lacking = c[:, None] - a[:, None] * prefill
    with np.errstate(divide="ignore", over="ignore"):
        needed = np.divide(lacking, b[:, None], out=np.zeros_like(lacking), where=lacking > 0)
    decode = np.ceil(needed).max(axis=0, initial=least[1])
    best = (gpus[0] * prefill + gpus[1] * decode.clip(max=ample * gpus.sum())).argmin()
    return int(prefill[best]), int(decode[best])
