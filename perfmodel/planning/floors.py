"""The fewest GPUs with which any scheduler could meet the target, over all that a plan searched."""

from perfmodel.bound.usage import Role
from perfmodel.planning.counting import limits_of
from perfmodel.planning.points import Floor
from perfmodel.planning.sweep import Search, one, together
from perfmodel.spec import Deployment, StepShape
from perfmodel.study.case import Case

Runs = list[tuple[Case, str]]
"""Cases, each with a policy whose limits it runs under."""


def _loosest(limits: list[Deployment]) -> Deployment:
    """Limits under which every schedule of any of these is allowed."""
    most = {
        key: max(getattr(each, key) for each in limits)
        for key in ("chunk", "max_batch", "dram_bytes", "nvme_bytes")
    }
    widest = max(
        limits,
        key=lambda each: (each.seats, each.chunk, each.dram_bytes + each.nvme_bytes, not each.max_model_len),
    )
    if (kv_tokens := max(each.kv_capacity_tokens for each in limits)) > widest.model_copy(
        update=most
    ).kv_capacity_tokens:
        most["kv_tokens"] = kv_tokens
    lengths = [each.max_model_len for each in limits]
    return widest.model_copy(
        update=most | {"max_model_len": max(filter(None, lengths)) if all(lengths) else None}
    )


def _least(runs: Runs, first: StepShape, role: Role = "both") -> Search[int | None]:
    """In GPUs, over these cases under these policies' limits: one proof for each shape, at its loosest."""
    by_shape: dict[tuple[StepShape, int], list[tuple[Case, Deployment]]] = {}
    for case, policy in runs:
        limits = limits_of(case, policy)
        by_shape.setdefault((limits.shape, limits.block_size), []).append((case, limits))
    least = None
    for key in sorted(by_shape, key=lambda key: (key[0] != first, key[0].gpus)):
        gpus = key[0].gpus
        if least is not None and gpus >= least:
            continue
        # The largest limits capture the largest graphs, and so have the quickest steps.
        case, _ = max(
            by_shape[key],
            key=lambda each: (each[1].seats, each[1].chunk, each[1].dram_bytes + each[1].nvme_bytes),
        )
        loosest = _loosest([limits for _, limits in by_shape[key]])
        enough = least and -(-least // gpus)
        if replicas := (yield from one(Floor(case, loosest, enough, role)))["replicas"]:
            least = min(replicas * gpus, least or replicas * gpus)
    return least


def least_floor(runs: Runs, splits: list[tuple[Runs, Runs]], first: StepShape) -> Search[int | None]:
    """A pool's floor holds whatever the other pool is, so the least of each add up to one for every split."""

    def of_split(sides: tuple[Runs, Runs]) -> Search[int | None]:
        found = yield from together([_least(sides[0], first, "prefill"), _least(sides[1], first, "decode")])
        return sum(found) if all(found) else None

    found = yield from together([_least(runs, first), *map(of_split, splits)])
    return min(filter(None, found), default=None)
