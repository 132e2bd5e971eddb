"""What a policy is."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Self

from perfmodel.errors import unknown_name
from perfmodel.limits import MAX_CHUNK
from perfmodel.sim.compiled import entry
from perfmodel.sim.engine.migration import MigrationSettings
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, State, first_row
from perfmodel.sim.engine.state import Choice, Hook, Order, Pair, SimState
from perfmodel.sim.memory import kv_tiers
from perfmodel.spec import Deployment
from perfmodel.workload import Trace

PARTS = ("route", "order", "batch", "restore", "victim", "migrate")
HOOKS = ("on_first_token", "on_finish")

UNBUDGETED_STEP_TOKENS = 2**16
"""The size of a step with no token budget, unless one request is longer or KV memory is smaller."""


@dataclass(frozen=True)
class Batching:
    """The rules of a step that a `batch` part cannot choose for itself."""

    token_budget: bool = True
    prefill_first: bool = False
    """Decodes sit out any step that has a prefill."""
    reserves_longest: bool = False
    """Each request holds the KV of the longest allowed, so none grows and none is evicted."""
    reads_max_tokens: bool = False
    """Each request states its output length as `max_tokens`, as a benchmark's do."""
    prefers_whole_prompts: bool = False
    """Chunked prefill is turned on only for traffic that needs it."""


def part(
    function: Any = None,
    *,
    state: Iterable[type[State]] = (),
    on_first_token: Hook | None = None,
    on_finish: Hook | None = None,
) -> Any:
    """Mark a function as a part or a hook. The states and hooks listed here go with it into any policy."""
    if function is None:
        return partial(part, state=state, on_first_token=on_first_token, on_finish=on_finish)
    function.state = tuple(state)
    if not all(isinstance(kind, type) and issubclass(kind, State) for kind in function.state):
        raise TypeError("state must be a list of subclasses of State")
    function.hooks = tuple(pair for pair in zip(HOOKS, (on_first_token, on_finish), strict=True) if pair[1])
    return entry(function)


@part
def _ignore(sim: SimState, r: int) -> None:
    pass


@cache
def _in_turn(first: Hook = _ignore, *others: Hook) -> Hook:
    """One hook that calls all of these."""
    if not others:
        return first
    rest = _in_turn(*others)

    def each(sim: SimState, r: int) -> None:
        first(sim, r)
        rest(sim, r)

    return entry(each)


@part
def _never(sim: SimState, _: int) -> tuple[int, int]:
    return NONE, NONE


@part
def every_hit(sim: SimState, r: int) -> int:
    return kv_tiers.longest(sim)


@dataclass(frozen=True)
class Policy:
    """A named combination of parts. Each part is a `@part` function that reads a `SimState`."""

    name: str
    summary: str
    route: Choice
    """(sim, request) -> the replica that an arriving request goes to.

    If that one is not READY, the request goes to the ready one with the fewest requests.
    """
    order: Order
    """(sim, request) -> the lane and the key under which it waits. The least key goes first."""
    batch: Pair
    """(sim, replica) -> the request to prefill next, or NONE, and the most tokens that it may take.

    Decodes always run. This is called until the step's token budget is spent, and may choose a running
    prefill or an admissible waiting request.
    """
    victim: Choice
    """(sim, replica) -> the running request to evict when a decode cannot get a block."""
    restore: Choice = every_hit
    """(sim, request) -> the leading blocks to have in HBM; the rest are recomputed.

    Called when a request joins a queue and when it is admitted, if `sim.hit_ends` shows hits beyond HBM.
    """
    prefetch: bool = False
    """Whether hits on NVMe come up to DRAM before their request joins the queue."""
    migrate: Pair | None = None
    """(sim, NONE) -> a request to move, or NONE, and its new replica. Called at a fixed interval."""
    batching: Batching = Batching()
    needs_estimators: bool = False
    hooks: tuple[tuple[str, Hook], ...] = ()
    """By event, the hooks that it has besides its parts' own. Each is (sim, request) -> None."""
    overrides: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """What `with_settings` has set."""

    @property
    def functions(self) -> list[tuple[str, Any]]:
        """Each part, and each hook once, with the name under which the engine calls it."""
        found = [(name, getattr(self, name)) for name in PARTS if name != "migrate" or self.migrate]
        found += self.hooks
        for _, function in found:  # The list grows, since a hook may bring hooks too.
            found += getattr(function, "hooks", ())
        return list({(name, _identity(function)): (name, function) for name, function in found}.values())

    @property
    def is_built_in(self) -> bool:
        return all(
            getattr(each, "__module__", "").startswith(f"{__package__}.") for _, each in self.functions
        )

    def called_as(self, name: str) -> Callable[..., Any]:
        """The one function that the engine calls for a part or an event."""
        if name in HOOKS:
            return _in_turn(*(function for event, function in self.functions if event == name))
        return getattr(self, name) or _never

    @property
    def states(self) -> list[type[State]]:
        listed = [kind for _, function in self.functions for kind in getattr(function, "state", ())]
        return list({kind.class_key: kind for kind in (*listed, MigrationSettings)}.values())

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that its parts read, with its value. JSON has no infinity, so that is "inf"."""
        rows = [first_row(kind, self.overrides) for kind in self.states if issubclass(kind, Settings)]
        return {name: "inf" if value == math.inf else value for row in rows for name, value in row.items()}

    def with_settings(self, **values: Any) -> Self:
        """A setting of another policy's parts is kept, and takes effect if one of them joins this policy."""
        known = [name for kind in Settings.__subclasses__() for name in kind.dtype.names or ()]
        if unknown := [name for name in values if name not in known]:
            raise unknown_name("policy setting", unknown[0], known)
        return replace(self, overrides={**self.overrides, **values})

    def deployment_for(self, deployment: Deployment, trace: Trace) -> Deployment:
        """The limits that the policy runs under. Only the token budget can differ."""
        if self.batching.token_budget:
            return deployment
        tokens = max(min(UNBUDGETED_STEP_TOKENS, deployment.kv_capacity_tokens), _longest(deployment, trace))
        decode_tokens = deployment.seats * (1 + deployment.draft_tokens)
        chunk = max(deployment.chunk, min(tokens + decode_tokens, MAX_CHUNK))
        same = {"max_batch": deployment.seats, "kv_tokens": deployment.kv_capacity_tokens}
        return deployment.model_copy(update={"chunk": chunk, **same})

    def keeps_prompts_whole(self, deployment: Deployment, trace: Trace) -> bool:
        """Only if the longest fits in a step beside a full batch. Otherwise it could starve."""
        if not self.batching.prefers_whole_prompts:
            return False
        runs = trace.input_tokens + trace.output_tokens <= deployment.longest_request
        decode_tokens = (deployment.seats - 1) * (1 + deployment.draft_tokens)
        return int(trace.input_tokens.max(initial=0, where=runs)) + decode_tokens <= deployment.chunk

    def reserved_tokens(self, deployment: Deployment, trace: Trace) -> int:
        if not self.batching.reserves_longest:
            return 0
        room = (deployment.kv_blocks - deployment.window_blocks) * deployment.block_size
        return min((deployment.max_model_len or _longest(deployment, trace)) + deployment.draft_tokens, room)


def _identity(function: Any) -> Any:
    """A file that a composition names twice runs twice, and its hooks are still the same hooks."""
    return function if getattr(function, "__closure__", True) else (function.__module__, function.__code__)


def _longest(deployment: Deployment, trace: Trace) -> int:
    """Of the requests that can run."""
    lengths = trace.input_tokens + trace.output_tokens
    return int(lengths.max(initial=1, where=lengths <= deployment.longest_request))
