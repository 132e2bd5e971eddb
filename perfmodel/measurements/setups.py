"""What summary rows say of a server in the benchmark's own words: its engine, router and caches."""

from dataclasses import dataclass, field
from typing import Any

from perfmodel.errors import warn
from perfmodel.measurements import columns
from perfmodel.tabular import Table

_SWITCHED_OFF = ("false", "off", "no", "0", "none")
_ROUTERS = {
    "precise": "prefix-aware",
    "random": "round-robin",
    "k8s-service": "round-robin",
}
_ENGINES = {"vllm": "vllm", "sglang": "sglang", "trt": "trtllm", "tensorrt": "trtllm"}
"""By how a name begins, since a version may follow it."""
_API = "openai"
"""A client's `backend` that begins so names the API that it spoke, which every engine serves."""

TEXT_COLUMNS = ("backend", "router", "prefix_caching", "cpu_offload")
KNOWN_COLUMNS = (*TEXT_COLUMNS, "pp", "draft_tokens")


@dataclass
class Setup:
    options: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unmodelled: str = ""


def read_setups(table: Table) -> list[Setup]:
    cells = (columns.optional_texts(table, [name]) for name in TEXT_COLUMNS)
    setups = [_setup(*((cell or "").lower() for cell in row)) for row in zip(*cells, strict=True)]
    for setup, stages in zip(setups, _numbers(table, "pp"), strict=True):
        if stages > 1 and not setup.unmodelled:
            setup.unmodelled = "Pipeline parallelism is not modelled."
    for setup, drafts in zip(setups, _numbers(table, "draft_tokens"), strict=True):
        if drafts > 0:
            setup.options["draft_tokens"] = drafts
    return setups


def named_engine(place: str, name: object) -> dict[str, str]:
    """The `backend` option, if a benchmark's result names an engine."""
    engine = str(name or "").strip().lower()
    if known := _modelled(engine):
        return {"backend": known}
    if engine and not engine.startswith(_API):
        warn(f"{place}: its backend, {engine!r:.60}, is not modelled, so --backend stands in for it.")
    return {}


def _modelled(engine: str) -> str | None:
    engine = engine.removeprefix("dynamo-")
    return next((name for start, name in _ENGINES.items() if engine.startswith(start)), None)


def _numbers(table: Table, name: str) -> list[float]:
    return table.numbers(name).tolist() if name in table else [0.0] * len(table)


def _setup(engine: str, router: str, prefix_caching: str, offload: str) -> Setup:
    setup = Setup()
    if known := _modelled(engine):
        setup.options["backend"] = known
    elif engine and not engine.startswith(_API):
        setup.unmodelled = f"Its engine, {engine}, is not modelled."
    if router:
        setup.options["router"] = _ROUTERS.get(router, router)
    if router in _ROUTERS:
        setup.notes = (f"The router {router} is simulated as {_ROUTERS[router]}.",)
    if prefix_caching in _SWITCHED_OFF:
        setup.options["prefix_caching"] = False
    if offload and offload not in _SWITCHED_OFF:
        setup.options["dram"] = offload
    return setup
