"""Every option. Flags, scenario keys, Python keywords, cache keys and docs/options.md derive from this."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
)

from perfmodel import limits
from perfmodel.errors import InputError
from perfmodel.options.option import (
    MEASURING,
    PACE,
    PLANNING,
    POLICIES,
    POOLS,
    QUERY,
    REQUESTS,
    SEARCHING,
    SERVER,
    TARGETS,
    Group,
    Option,
    options_of,
)
from perfmodel.portable.units import parse_bytes, parse_seconds, parse_share
from perfmodel.spec.backend import DEFAULT_BACKEND, BackendName, Version
from perfmodel.spec.base import KvDtype, PriorityMix, Spec, Weights
from perfmodel.spec.deployment import Offload

DEFAULT_MODEL, DEFAULT_HARDWARE, DEFAULT_TRACE = "llama-3.1-70b", "gb200", "mixed"
COMPARED_POLICIES = ("fcfs", "edf", "sjf", "cascade")
PLANNED_POLICIES = (*COMPARED_POLICIES, "priced")
ROLES = ("prefill", "decode")

_PRECISIONS = {
    **dict.fromkeys(("auto", "bfloat16", "fp16", "float16"), "bf16"),
    **dict.fromkeys(("fp8_e4m3", "fp8_e5m2"), "fp8"),
    "modelopt_fp4": "nvfp4",
}
Precision = BeforeValidator(
    lambda value: _PRECISIONS.get(value.lower(), value.lower()) if isinstance(value, str) else value
)
Engine = BeforeValidator(
    lambda value: value.lower().replace("tensorrt-llm", "trtllm") if isinstance(value, str) else value
)
Several = BeforeValidator(lambda value: [value] if isinstance(value, str | Path | int | float) else value)
Pairs = BeforeValidator(
    lambda value: [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
)
Name = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value),
]
Quantity = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]
Length = Annotated[int, Field(ge=1, le=limits.MAX_LENGTH)]
Gpus = Annotated[int, Field(ge=1, le=limits.MAX_LAYERS_OR_HEADS)]
Share = Annotated[float, Field(ge=0, le=1)]
DemandUnit = Literal["per-second", "per-minute", "per-hour", "per-window", "cumulative"]
PoolOptions = Annotated[
    tuple[tuple[str, Any], ...],
    BeforeValidator(lambda value: tuple(value.items()) if isinstance(value, Mapping) else value),
    PlainSerializer(lambda pairs: dict(pairs)),
]
"""A pool's own deployment options. They are held as pairs, so that a scenario can be hashed."""

server, traffic, pace = partial(Option, SERVER), partial(Option, REQUESTS), partial(Option, PACE)
goal, scheduling = partial(Option, TARGETS), partial(Option, POLICIES)
planning, query = partial(Option, PLANNING), partial(Option, QUERY)
kv_tier = partial(
    server, "SIZE", default="the hardware file's", defaults={MEASURING: "0"}, searched=True, parse=parse_bytes
)
_STOCK = {MEASURING: "the engine's"}
_CLOSED_LOOP = ("compare", *MEASURING)


def _parse_interval(text: str, what: str) -> float:
    if (seconds := parse_seconds(text, what)) < 1e-3:
        raise InputError(f"{what}: {text!r} must be at least 1ms.")
    return seconds


def _parse_startup(text: str, what: str) -> float:
    if (seconds := parse_seconds(text, what, allow_zero=True)) > limits.MAX_STARTUP_S:
        raise InputError(f"{what}: {text!r} is over the limit of {limits.MAX_STARTUP_S // 3600}h.")
    return seconds


# fmt: off
class Scenario(Spec):
    """None stands for a default that depends on other options."""

    model: Annotated[Name | None, server(
        "NAME", "A name, a config.json or its folder, or a Hugging Face id.", DEFAULT_MODEL)] = None
    hardware: Annotated[Name | None, server(
        "NAME", "The name of a GPU, or a hardware file.", DEFAULT_HARDWARE, searched=True)] = None
    tp: Annotated[Gpus | None, server(
        "N", "The GPUs that split each layer of a replica or rank.", aliases=("tensor_parallel_size",),
        searched=True)] = None
    dp: Annotated[int | None, Field(ge=1, le=limits.MAX_DP_GPUS), server(
        "N", "The attention ranks of a replica, each of --tp GPUs, which share the experts. --chunk, "
        "--max-batch and --kv-tokens are then for one rank.", aliases=("data_parallel_size",),
        searched=True)] = None
    ep: Annotated[Gpus | None, server(
        "N", "The groups of a replica's GPUs among which experts are dealt. It adds no GPUs.",
        searched=True)] = None
    expert_slots: Annotated[int | None, Field(ge=1, le=limits.MAX_WIDTH), server(
        "N", "A layer's copies of experts over all GPUs, which --ep must divide. Spare ones ease imbalance.",
        "the experts, rounded up to a multiple of --ep")] = None
    draft_tokens: Annotated[int | None, Field(ge=0, le=limits.MAX_DRAFT_TOKENS), server(
        "K", "Speculation: the tokens that are drafted for each decode in a step.", searched=True)] = None
    accept: Annotated[float | None, Field(ge=1), server(
        "X", "The mean tokens that a decode then gains in a step, the bonus token included.",
        "assumed: 1.84, 2.25 and 2.42 for 1, 2 and 3 draft tokens")] = None
    preset: Annotated[Literal["paper", "vllm", "stock"] | None, server(
        "NAME", "paper is the Cascade paper's settings. stock, or vllm, is the engine's own: its limits, the "
        "checkpoint's precisions, and no offload until --dram sizes its private KV tier. Other options "
        "override it.",
        "paper", {MEASURING: "the engine's limits"})] = None
    backend: Annotated[BackendName | None, Engine, server(
        "NAME", "The engine: vllm, sglang or trtllm. It sets the kernels and the scheduler and, unless it "
        "is vllm, the default limits.", DEFAULT_BACKEND, searched=True)] = None
    backend_version: Annotated[Version | None, server(
        "V", "The engine's version, which sets its largest CUDA graph and its own limits.",
        "the newest known", {MEASURING: "a run's own, or that of its date, or else the oldest known"})] = None
    weights: Annotated[Weights | None, Precision, server(
        "TYPE", "bf16, fp8, nvfp4, mxfp4 or int4.",
        "a config.json's own, or else the lowest that the GPU has",
        {MEASURING: "the checkpoint's"}, aliases=("quantization",), searched=True)] = None
    kv_dtype: Annotated[KvDtype | None, Precision, server(
        "TYPE", "bf16 or fp8.", "fp8, unless the weights are bf16", aliases=("kv_cache_dtype",),
        searched=True)] = None
    replicas: Annotated[int | None, Field(ge=1, le=limits.MAX_REPLICAS), server(
        "N", "Copies of the model. In plan, it is only the size that --offered-load refers to.",
        "the fewest with offered load <= 1", {MEASURING: "1"})] = None
    chunk: Annotated[int | None, Field(ge=1, le=limits.MAX_CHUNK), server(
        "N", "The token budget of a step, decodes included.", defaults=_STOCK,
        aliases=("max_num_batched_tokens",), searched=True)] = None
    max_batch: Annotated[PositiveInt | None, server(
        "N", "The most requests that run at once.", defaults=_STOCK, aliases=("max_num_seqs",),
        searched=True)] = None
    block_size: Annotated[int | None, Field(ge=1, le=limits.MAX_BLOCK_SIZE), server(
        "N", "The tokens in a KV block.", defaults=_STOCK)] = None
    kv_tokens: Annotated[int | None, Field(ge=1, le=limits.MAX_KV_TOKENS), server(
        "N", "The KV capacity of a replica, or of each of its ranks.", "derived from HBM")] = None
    gpu_memory_utilization: Annotated[float | None, Field(gt=0, le=1), server(
        "X", "The usable share of HBM.", defaults=_STOCK)] = None
    max_model_len: Annotated[PositiveInt | None, server(
        "N", "Reject requests with more input plus output tokens.")] = None
    prefix_caching: Annotated[bool | None, server(
        None, "Compute every prompt in full.", flag="--no-prefix-caching")] = None
    async_scheduling: Annotated[bool | None, server(
        None, "Choose each step only once the one before it has ended.", "as the engine's version does",
        flag="--no-async-scheduling")] = None
    stream_interval: Annotated[Length | None, server(
        "N", "After a request's first token, the engine sends its tokens this many at a time.")] = None
    dram: Annotated[Quantity | None, kv_tier("A replica's DRAM for KV, as in 512GiB. 0 is off.")] = None
    nvme: Annotated[Quantity | None, kv_tier("A replica's NVMe for KV, as in 8TB. 0 is off.")] = None
    offload: Annotated[Offload | None, server(
        "KIND", "shared is the paper's KV tiers, which add to HBM and serve every replica. private is the "
        "engine's own, which keep a copy of their replica's prompts.",
        defaults={MEASURING: "private"})] = None
    timings: Annotated[tuple[Name, ...], Several, server(
        "PATH", "Your own timing tables, or a folder that profile wrote.", "the shipped ones")] = ()
    fitted: Annotated[Name | None, server("DIR", "A bundle that fit or calibrate wrote.")] = None
    coverage: Annotated[float | None, Field(ge=0.5, lt=1), server(
        "X", "The share of executions that γ covers.", "0.95", only=("fit", *REQUESTS.commands))] = None

    prefill: Annotated[PoolOptions | None, Option(
        POOLS, "KEY=VALUE,..", "The pool that runs prompts, as in replicas=2,dp=4,ep=4. Any deployment "
        "option is a key, and the rest are inherited.", "one pool does both")] = None
    decode: Annotated[PoolOptions | None, Option(
        POOLS, "KEY=VALUE,..", "The pool that receives the KV and decodes, with the same keys.",
        "one pool does both")] = None

    trace: Annotated[tuple[Name, ...], Several, traffic(
        "NAME", "A synthetic trace, a file, or CLASS=FILE. Several are merged.", DEFAULT_TRACE)] = ()
    column: Annotated[tuple[str, ...], Several, Pairs, traffic(
        "NAME=THEIRS", "Which column of your log is which, as in input=prompt_tokens.", also=MEASURING)] = ()
    time_unit: Annotated[Literal["s", "ms", "us", "ns", "d"] | None, traffic(
        "UNIT", "The unit of a file's arrival times: s, ms, us, ns or d (days).", "the format's own",
        also=MEASURING)] = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, traffic(
        "ORDER", "dmy or mdy, for a date such as 01/02/2026.", "inferred, or refused", also=MEASURING)] = None
    hash_block: Annotated[PositiveInt | None, traffic(
        "N", "The tokens for each of a file's hash_ids.", "the format's, or inferred", also=MEASURING)] = None
    input_len: Annotated[Length | None, traffic(
        "N", "The prompt tokens of every request, in place of a trace.")] = None
    output_len: Annotated[Length | None, traffic("N", "The output tokens of every request.")] = None
    length_spread: Annotated[float | None, Field(ge=0, lt=1), traffic(
        "X", "How far under the nominal a run's lengths go. 0 is fixed.", "0.2", only=MEASURING)] = None
    duration: Annotated[Quantity | None, traffic(
        "TIME", "Take only the first part, such as 20m, before any scaling.",
        "all, or 10m of Poisson traffic", parse=parse_seconds)] = None
    seed: Annotated[NonNegativeInt, traffic(
        "N", "The seed of whatever is drawn at random.", also=MEASURING)] = 0
    tiers: Annotated[int | None, Field(ge=1, le=limits.MAX_TIERS), traffic(
        "K", "Draw each request one of this many priority tiers.", "the trace's own")] = None
    tier_mix: Annotated[PriorityMix | None, traffic(
        "NAME", "How tiers are drawn: uniform, gaussian or enterprise.", "uniform")] = None

    load: Annotated[PositiveFloat | None, pace("X", "Requests arrive this many times as fast.")] = None
    offered_load: Annotated[PositiveFloat | None, pace("X", "Scale arrivals to this offered load.")] = None
    request_rate: Annotated[PositiveFloat | None, pace(
        "R", "Scale arrivals to this many a second, or draw them where there are none.",
        also=MEASURING)] = None
    clients: Annotated[PositiveInt | None, pace(
        "N", "Each of this many clients sends a request when its last one ends.",
        aliases=("concurrency", "max_concurrency"), only=_CLOSED_LOOP)] = None
    requests: Annotated[PositiveInt | None, pace(
        "N", "The requests that the clients send in all.", "the whole trace, or 10 a client",
        aliases=("num_prompts",), only=_CLOSED_LOOP)] = None

    slo: Annotated[tuple[str, ...], Several, goal(
        "LIMITS", "TTFT and TPOT limits, as in 2s,100ms or chatbot=2s,100ms or tier0=1s, or paper.",
        "from isolated latencies", only=REQUESTS.commands)] = ()
    objective: Annotated[Literal["requests", "tokens"], goal(
        "NAME", "Count requests, or their output tokens.")] = "requests"
    value: Annotated[tuple[str, ...], Several, goal(
        "NAME=X", "Count a class or tier this many times, as in tier0=4.")] = ()
    target: Annotated[float, Field(gt=0, le=1), goal(
        "X", "The share that must meet its SLO: of each class, or in bound of all requests.",
        only=(*SEARCHING, "bound"))] = 0.99
    bound: Annotated[bool, goal(
        None, "Skip the bound, and so find no floor.", flag="--no-bound", only=("plan", "compare"))] = True

    policy: Annotated[tuple[str, ...], Several, scheduling(
        "NAME", "A name, FILE.py:NAME, or a composition such as cascade+migrate=llumnix. With fcfs alone, "
        "`plan` leaves out the vLLM plug-in.",
        ", ".join(COMPARED_POLICIES),
        {("plan",): ", ".join(PLANNED_POLICIES), ("capacity",): "the engine's own"})] = ()
    router: Annotated[str | None, scheduling(
        "NAME", "prefix-aware, round-robin, freeness or infaas.", "the policy's own", searched=True)] = None
    gamma: Annotated[Literal["model", "request"], scheduling(
        "KIND", "One γ for the model, or one for each request.", also=("predict",))] = "model"
    tier2_share: Annotated[Share | None, scheduling(
        "X", "The share of a replica's time that is kept for Cascade's Tier 2.", "0.05",
        setting="tier2_share")] = None
    protect: Annotated[Share | None, scheduling(
        "X", "The share of each class and length that priced never defers.", "0",
        setting="protected_share")] = None
    headroom: Annotated[Share | None, scheduling(
        "X", "The share of KV that freeness keeps for tier 0.", "0.2", setting="headroom")] = None
    headroom_decay: Annotated[Share | None, scheduling(
        "X", "Each tier's headroom, as a share of that of the tier above.", "1/3",
        setting="headroom_decay")] = None
    adaptive_headroom: Annotated[bool | None, scheduling(
        None, "Adapt headroom to the SLO misses seen so far.", setting="adaptive_headroom")] = None
    promote_after: Annotated[Quantity | None, scheduling(
        "TIME", "A wait of this long counts as one tier higher.", "never", parse=parse_seconds,
        setting="promote_after_s")] = None
    migration: Annotated[bool, scheduling(
        None, "Leave each request where it was routed.", flag="--no-migration")] = True
    migration_interval: Annotated[Quantity | None, scheduling(
        "TIME", "The time between rebalances, at least 1ms.", "50ms", parse=_parse_interval,
        setting="migration_interval_s")] = None
    migration_threshold: Annotated[NonNegativeFloat | None, scheduling(
        "X", "The relative gap in freeness that starts a migration.", "0.3",
        setting="migration_threshold")] = None
    migration_pause: Annotated[Quantity | None, scheduling(
        "TIME", "How long a running request stalls when it migrates.", "25ms",
        parse=partial(parse_seconds, allow_zero=True), setting="migration_pause_s")] = None
    exact: Annotated[bool, scheduling(None, "Take every step, with no leaps.")] = False

    gpus: Annotated[int | None, Field(ge=1, le=limits.MAX_REPLICAS), planning(
        "N", "The GPUs of the fleet.", "required", only=("capacity",))] = None
    search: Annotated[bool, planning(
        None, "Search the TP, DP, EP, token budget, batch limit, DRAM offload and split into pools that are "
        "left unset.", only=SEARCHING)] = False
    split: Annotated[Literal["auto", "always", "never"], planning(
        "WHEN", "Whether prefill and decode get a pool each: always, never, or auto, in which --search "
        "weighs both.", only=SEARCHING)] = "auto"
    spares: Annotated[int, Field(ge=0, le=limits.MAX_PLANNED_REPLICAS), planning(
        "N", "Add replicas until the target holds when this many fail at the peak.", only=("plan",))] = 0
    margin: Annotated[Quantity | None, planning(
        "SHARE", "Leave room for this much more traffic, as in 15%.", "0", parse=parse_share,
        only=("plan",))] = None
    demand: Annotated[Name | None, planning(
        "FILE", "Size over time, for the request rates in this file. --trace then gives only the requests' "
        "shape. `trace` takes the rates of the trace itself.", "one fixed size")] = None
    demand_column: Annotated[tuple[Name, ...], Several, planning(
        "NAME", "The demand file's column or series of requests. Several are summed, and `all` sums all.",
        "the only one")] = ()
    demand_unit: Annotated[DemandUnit | None, planning(
        "UNIT", "What the demand file's values are: requests per-second, per-minute, per-hour or per-window, "
        "or a cumulative counter.", "what the file says")] = None
    startup: Annotated[Quantity, planning(
        "TIME", "How long a new replica takes until it serves. It is paid for meanwhile.",
        parse=_parse_startup)] = "3m"
    growth: Annotated[Quantity | None, planning(
        "SHARE", "How much the demand grows each month, as in 8%.", "0", parse=parse_share)] = None
    months: Annotated[int | None, Field(ge=1, le=limits.MAX_MONTHS), planning(
        "N", "The months for which to give the peak fleet and the bill.", "12 with --growth")] = None
    price: Annotated[tuple[Quantity, ...], Several, planning(
        "GPU=X", "The price of one GPU for an hour, as in 8 or h200=3.5.", "the fewest GPUs win",
        {("capacity",): "no costs"}, only=SEARCHING)] = ()
    samples: Annotated[int, Field(ge=0, le=100), planning(
        "N", "How many other seeds or resamplings of the traffic to try.")] = 3
    # fmt: on

    alternatives: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    """For each option that was given as a list to search, the values that follow its first."""

    def listed(self, key: str) -> tuple[Any, ...]:
        return getattr(self, key), *dict(self.alternatives).get(key, ())

    def parsed(self, key: str) -> Any:
        """An option's value, in seconds or bytes if it was written with a unit."""
        option, value = OPTIONS[key], getattr(self, key)
        return option.parse(value, option.flags(key)[0]) if option.parse and value is not None else value

    @property
    def is_split(self) -> bool:
        return self.prefill is not None

    def with_pools(self, prefill: Mapping[str, Any] | None, decode: Mapping[str, Any] | None) -> "Scenario":
        """With these pools in place of its own and of its replica count. None for both is one pool."""
        pairs = (None if own is None else tuple(own.items()) for own in (prefill, decode))
        return self.model_copy(update={"replicas": None, **dict(zip(ROLES, pairs, strict=True))})

    def pool(self, role: str) -> "Scenario":
        """One pool as a scenario by itself: its own options over those that it inherits."""
        own = dict(getattr(self, role))
        drafts = {each: dict(getattr(self, each)).get("draft_tokens", self.draft_tokens) for each in ROLES}
        if any(drafts.values()) and not drafts[role]:  # --accept is meant for the pool that speculates.
            own = {"accept": None} | own
        return self.model_copy(update=dict.fromkeys(ROLES) | own)

    def one_pool(self, command: str) -> "Scenario":
        """Itself, for a command that is about one kind of replica."""
        if self.is_split:
            raise InputError(
                f"`{command}` cannot use --prefill and --decode: it is for one kind of replica. Leave them "
                "out, and give one pool's keys as options of their own, such as --tp."
            )
        return self

    def open_loop(self, command: str) -> "Scenario":
        """Itself, for a command that needs arrival times."""
        if self.clients:
            raise InputError(
                f"`{command}` cannot use clients = {self.clients}: in a closed loop, the arrivals depend on "
                "the policy. Use `compare`, or leave clients out."
            )
        return self


class Query(Spec):
    """The one request that `predict` is asked about."""

    input: Annotated[Length, query("N", "Prompt tokens.")]
    hbm_hit: Annotated[NonNegativeInt, query("N", "The prompt tokens that are cached in HBM.")] = 0
    dram_hit: Annotated[NonNegativeInt, query("N", "Further tokens that are cached in DRAM.")] = 0
    nvme_hit: Annotated[NonNegativeInt, query("N", "Further tokens that are cached on NVMe.")] = 0
    decodes: Annotated[NonNegativeInt, query("N", "The requests that are decoding on the replica.")] = 0
    context: Annotated[Length, query("N", "The tokens of context of each decode.")] = 2048
    request_class: Annotated[
        str | None, query("NAME", "The class or tier whose SLO applies.", "the trace's first", flag="--class")
    ] = None

    @property
    def hits(self) -> list[int]:
        return [self.hbm_hit, self.dram_hit, self.nvme_hit]


OPTIONS = options_of(Scenario)
SEARCHED = tuple(key for key, option in OPTIONS.items() if option.searched)


def keys_of(*groups: Group) -> set[str]:
    return {key for key, option in OPTIONS.items() if option.group in groups}


def flag_of(key: str) -> str:
    return (OPTIONS | options_of(Query))[key].flags(key)[0]
