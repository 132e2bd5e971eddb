"""The `prefill_*` and `decode_*` columns of a summary row, as the options of a split cluster's pools."""

from typing import Any

from perfmodel.measurements import columns
from perfmodel.spec import load_backend
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.tabular import Table

ROLES = ("prefill", "decode")
_COUNTS = ("replicas", "tp", "dp", "ep", "chunk", "max_batch", "kv_tokens")
_TEXTS = ("hardware", "moe_backend")
_MEMORY = "memory_fraction"
_KERNELS_NOTE = (
    "The experts' kernels follow from each pool's engine and layout, whatever its moe_backend column says."
)

TEXT_COLUMNS = tuple(f"{role}_{name}" for role in ROLES for name in _TEXTS)
KNOWN_COLUMNS = (*TEXT_COLUMNS, *(f"{role}_{name}" for role in ROLES for name in (*_COUNTS, _MEMORY)))

Options = dict[str, Any]


def read_pools(table: Table) -> list[dict[str, Options]]:
    """For each row, the cells of each pool that has any."""
    found: list[dict[str, Options]] = [{} for _ in range(len(table))]
    for role in ROLES:
        cells: dict[str, list[Any]] = {
            **{key: columns.optional_counts(table, [f"{role}_{key}"]) for key in _COUNTS},
            **{key: columns.optional_texts(table, [f"{role}_{key}"]) for key in _TEXTS},
            "gpu_memory_utilization": columns.optional_amounts(table, [f"{role}_{_MEMORY}"]),
        }
        for row, pools in enumerate(found):
            if own := {key: values[row] for key, values in cells.items() if values[row] is not None}:
                pools[role] = own
    return found


def lone_pool(pools: dict[str, Options]) -> str:
    """Why the row is no cluster, if it has one pool alone."""
    if len(pools) != 1:
        return ""
    (present,), (missing,) = pools, set(ROLES) - set(pools)
    return f"It has a {present} pool and no {missing} pool. Give {missing}_replicas too."


def pool_notes(pools: dict[str, Options]) -> tuple[str, ...]:
    return (_KERNELS_NOTE,) if any("moe_backend" in own for own in pools.values()) else ()


def with_pools(recorded: Options, pools: dict[str, Options]) -> Options:
    if len(pools) < len(ROLES):
        return recorded
    shared = dict(recorded)
    prefill, decode = (_pool_options(pools[role], shared) for role in ROLES)
    # Spare slots are the decode pool's. SGLang's recipes give them to a prefill pool that runs DeepEP too.
    if slots := shared.pop("expert_slots", None):
        decode["expert_slots"] = slots
        if prefill.get("ep", 1) > 1 and "deepep" in pools["prefill"].get("moe_backend", "").lower():
            prefill["expert_slots"] = slots
    return shared | {"prefill": prefill, "decode": decode}


def _pool_options(cells: Options, shared: Options) -> Options:
    """The columns hold each engine's own flags. SGLang's limits are for a replica, and ours for a rank."""
    own = {key: value for key, value in cells.items() if key != "moe_backend"}
    if load_backend(shared.get("backend", DEFAULT_BACKEND)).splits_budget:
        ranks = own.get("dp", shared.get("dp", 1))
        own |= {key: max(1, own[key] // ranks) for key in ("chunk", "max_batch") if key in own}
    return own
