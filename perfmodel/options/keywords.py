"""The keywords of each public function. `make docs` writes this file from declared.py."""

# fmt: off
# ruff: noqa: E501

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict


class DataFrame(Protocol):
    """That of pandas, which need not be imported to name it."""

    def to_parquet(self, *args: Any, **kwargs: Any) -> Any: ...


File = str | PathLike[str]
Table = File | DataFrame
Traces = Table | Sequence[Table] | Mapping[str, Table]


class _FitScenario(TypedDict, total=False):
    scenario: File | None
    """A TOML file of options, which keywords override."""
    model: File | None
    """A name, a config.json or its folder, or a Hugging Face id. Default: llama-3.1-70b."""
    expert_slots: int | None
    """A layer's copies of experts over all GPUs, which --ep must divide. Spare ones ease imbalance. Default:
    the experts, rounded up to a multiple of --ep."""
    accept: float | None
    """The mean tokens that a decode then gains in a step, the bonus token included. Default: assumed: 1.84,
    2.25 and 2.42 for 1, 2 and 3 draft tokens."""
    preset: Literal["paper", "vllm", "stock"] | None
    """paper is the Cascade paper's settings. stock, or vllm, is the engine's own: its limits, the
    checkpoint's precisions, and no offload until --dram sizes its private KV tier. Other options override
    it."""
    backend_version: str | None
    """The engine's version, which sets its largest CUDA graph and its own limits."""
    replicas: int | None
    """Copies of the model. In plan, it is only the size that --offered-load refers to."""
    block_size: int | None
    """The tokens in a KV block."""
    kv_tokens: int | None
    """The KV capacity of a replica, or of each of its ranks. Default: derived from HBM."""
    gpu_memory_utilization: float | None
    """The usable share of HBM."""
    max_model_len: int | None
    """Reject requests with more input plus output tokens."""
    no_prefix_caching: bool | None
    """Compute every prompt in full."""
    prefix_caching: bool | None
    """The opposite of `no_prefix_caching`."""
    no_async_scheduling: bool | None
    """Choose each step only once the one before it has ended."""
    async_scheduling: bool | None
    """The opposite of `no_async_scheduling`."""
    stream_interval: int | None
    """After a request's first token, the engine sends its tokens this many at a time."""
    offload: Literal["shared", "private"] | None
    """shared is the paper's KV tiers, which add to HBM and serve every replica. private is the engine's own,
    which keep a copy of their replica's prompts."""
    timings: File | Sequence[File] | None
    """Your own timing tables, or a folder that profile wrote. Default: the shipped ones."""
    fitted: File | None
    """A bundle that fit or calibrate wrote."""
    prefill: Mapping[str, Any] | str | None
    """The pool that runs prompts, as in replicas=2,dp=4,ep=4. Any deployment option is a key, and the rest
    are inherited. Default: one pool does both."""
    decode: Mapping[str, Any] | str | None
    """The pool that receives the KV and decodes, with the same keys. Default: one pool does both."""


class _FitHardware(TypedDict, total=False):
    hardware: File | None
    """The name of a GPU, or a hardware file. Default: gb200."""
    tp: int | None
    """The GPUs that split each layer of a replica or rank."""
    tensor_parallel_size: int | None
    """The same as `tp`."""
    dp: int | None
    """The attention ranks of a replica, each of --tp GPUs, which share the experts. --chunk, --max-batch and
    --kv-tokens are then for one rank."""
    data_parallel_size: int | None
    """The same as `dp`."""
    ep: int | None
    """The groups of a replica's GPUs among which experts are dealt. It adds no GPUs."""
    draft_tokens: int | None
    """Speculation: the tokens that are drafted for each decode in a step."""
    backend: str | None
    """The engine: vllm, sglang or trtllm. It sets the kernels and the scheduler and, unless it is vllm, the
    default limits. Default: vllm."""
    weights: str | None
    """bf16, fp8, nvfp4, mxfp4 or int4."""
    quantization: str | None
    """The same as `weights`."""
    kv_dtype: str | None
    """bf16 or fp8. Default: fp8, unless the weights are bf16."""
    kv_cache_dtype: str | None
    """The same as `kv_dtype`."""
    chunk: int | None
    """The token budget of a step, decodes included."""
    max_num_batched_tokens: int | None
    """The same as `chunk`."""
    max_batch: int | None
    """The most requests that run at once."""
    max_num_seqs: int | None
    """The same as `max_batch`."""
    dram: str | float | None
    """A replica's DRAM for KV, as in 512GiB. 0 is off."""
    nvme: str | float | None
    """A replica's NVMe for KV, as in 8TB. 0 is off."""


class _FitCoverage(TypedDict, total=False):
    coverage: float | None
    """The share of executions that γ covers. Default: 0.95."""


class _PredictHbmHit(TypedDict, total=False):
    hbm_hit: int | None
    """The prompt tokens that are cached in HBM."""
    dram_hit: int | None
    """Further tokens that are cached in DRAM."""
    nvme_hit: int | None
    """Further tokens that are cached on NVMe."""
    decodes: int | None
    """The requests that are decoding on the replica."""
    context: int | None
    """The tokens of context of each decode."""
    request_class: str | None
    """The class or tier whose SLO applies. Default: the trace's first."""


class _PredictTrace(TypedDict, total=False):
    trace: Traces | None
    """A synthetic trace, a file, or CLASS=FILE. Several are merged. Default: mixed."""
    input_len: int | None
    """The prompt tokens of every request, in place of a trace."""
    output_len: int | None
    """The output tokens of every request."""
    duration: str | float | None
    """Take only the first part, such as 20m, before any scaling. Default: all, or 10m of Poisson traffic."""
    tiers: int | None
    """Draw each request one of this many priority tiers. Default: the trace's own."""
    tier_mix: Literal["uniform", "gaussian", "enterprise"] | None
    """How tiers are drawn: uniform, gaussian or enterprise. Default: uniform."""
    load: float | None
    """Requests arrive this many times as fast."""
    offered_load: float | None
    """Scale arrivals to this offered load."""
    slo: str | Sequence[str] | None
    """TTFT and TPOT limits, as in 2s,100ms or chatbot=2s,100ms or tier0=1s, or paper. Default: from isolated
    latencies."""


class _PredictColumn(TypedDict, total=False):
    column: str | Sequence[str] | Mapping[str, str] | None
    """Which column of your log is which, as in input=prompt_tokens."""
    time_unit: Literal["s", "ms", "us", "ns", "d"] | None
    """The unit of a file's arrival times: s, ms, us, ns or d (days). Default: the format's own."""
    date_order: Literal["dmy", "mdy"] | None
    """dmy or mdy, for a date such as 01/02/2026. Default: inferred, or refused."""
    hash_block: int | None
    """The tokens for each of a file's hash_ids. Default: the format's, or inferred."""
    seed: int | None
    """The seed of whatever is drawn at random."""
    request_rate: float | None
    """Scale arrivals to this many a second, or draw them where there are none."""


class _PredictGamma(TypedDict, total=False):
    gamma: Literal["model", "request"] | None
    """One γ for the model, or one for each request."""


class _BoundObjective(TypedDict, total=False):
    objective: Literal["requests", "tokens"] | None
    """Count requests, or their output tokens."""
    value: str | Sequence[str] | None
    """Count a class or tier this many times, as in tier0=4."""


class _BoundTarget(TypedDict, total=False):
    target: float | None
    """The share that must meet its SLO: of each class, or in bound of all requests."""


class _CompareClients(TypedDict, total=False):
    clients: int | None
    """Each of this many clients sends a request when its last one ends."""
    concurrency: int | None
    """The same as `clients`."""
    max_concurrency: int | None
    """The same as `clients`."""
    requests: int | None
    """The requests that the clients send in all. Default: the whole trace, or 10 a client."""
    num_prompts: int | None
    """The same as `requests`."""


class _CompareNoBound(TypedDict, total=False):
    no_bound: bool | None
    """Skip the bound, and so find no floor."""
    bound: bool | None
    """The opposite of `no_bound`."""


class _ComparePolicy(TypedDict, total=False):
    policy: str | Sequence[str] | None
    """A name, FILE.py:NAME, or a composition such as cascade+migrate=llumnix. With fcfs alone, `plan` leaves
    out the vLLM plug-in."""
    tier2_share: float | None
    """The share of a replica's time that is kept for Cascade's Tier 2. Default: 0.05."""
    protect: float | None
    """The share of each class and length that priced never defers. Default: 0."""
    headroom: float | None
    """The share of KV that freeness keeps for tier 0. Default: 0.2."""
    headroom_decay: float | None
    """Each tier's headroom, as a share of that of the tier above. Default: 1/3."""
    adaptive_headroom: bool | None
    """Adapt headroom to the SLO misses seen so far."""
    promote_after: str | float | None
    """A wait of this long counts as one tier higher. Default: never."""
    no_migration: bool | None
    """Leave each request where it was routed."""
    migration: bool | None
    """The opposite of `no_migration`."""
    migration_interval: str | float | None
    """The time between rebalances, at least 1ms. Default: 50ms."""
    migration_threshold: float | None
    """The relative gap in freeness that starts a migration. Default: 0.3."""
    migration_pause: str | float | None
    """How long a running request stalls when it migrates. Default: 25ms."""
    exact: bool | None
    """Take every step, with no leaps."""


class _CompareRouter(TypedDict, total=False):
    router: str | None
    """prefix-aware, round-robin, freeness or infaas. Default: the policy's own."""


class _PlanHardware(TypedDict, total=False):
    hardware: File | Sequence[File] | None
    """The name of a GPU, or a hardware file. Default: gb200."""
    tp: int | Sequence[int] | None
    """The GPUs that split each layer of a replica or rank."""
    tensor_parallel_size: int | Sequence[int] | None
    """The same as `tp`."""
    dp: int | Sequence[int] | None
    """The attention ranks of a replica, each of --tp GPUs, which share the experts. --chunk, --max-batch and
    --kv-tokens are then for one rank."""
    data_parallel_size: int | Sequence[int] | None
    """The same as `dp`."""
    ep: int | Sequence[int] | None
    """The groups of a replica's GPUs among which experts are dealt. It adds no GPUs."""
    draft_tokens: int | Sequence[int] | None
    """Speculation: the tokens that are drafted for each decode in a step."""
    backend: str | Sequence[str] | None
    """The engine: vllm, sglang or trtllm. It sets the kernels and the scheduler and, unless it is vllm, the
    default limits. Default: vllm."""
    weights: str | Sequence[str] | None
    """bf16, fp8, nvfp4, mxfp4 or int4."""
    quantization: str | Sequence[str] | None
    """The same as `weights`."""
    kv_dtype: str | Sequence[str] | None
    """bf16 or fp8. Default: fp8, unless the weights are bf16."""
    kv_cache_dtype: str | Sequence[str] | None
    """The same as `kv_dtype`."""
    chunk: int | Sequence[int] | None
    """The token budget of a step, decodes included."""
    max_num_batched_tokens: int | Sequence[int] | None
    """The same as `chunk`."""
    max_batch: int | Sequence[int] | None
    """The most requests that run at once."""
    max_num_seqs: int | Sequence[int] | None
    """The same as `max_batch`."""
    dram: str | float | Sequence[str | float] | None
    """A replica's DRAM for KV, as in 512GiB. 0 is off."""
    nvme: str | float | Sequence[str | float] | None
    """A replica's NVMe for KV, as in 8TB. 0 is off."""
    router: str | Sequence[str] | None
    """prefix-aware, round-robin, freeness or infaas. Default: the policy's own."""
    search: bool | None
    """Search the TP, DP, EP, token budget, batch limit, DRAM offload and split into pools that are left
    unset."""
    split: Literal["auto", "always", "never"] | None
    """Whether prefill and decode get a pool each: always, never, or auto, in which --search weighs both."""
    price: str | float | Sequence[str | float] | None
    """The price of one GPU for an hour, as in 8 or h200=3.5."""


class _PlanSpares(TypedDict, total=False):
    spares: int | None
    """Add replicas until the target holds when this many fail at the peak."""
    margin: str | float | None
    """Leave room for this much more traffic, as in 15%. Default: 0."""
    demand: Table | None
    """Size over time, for the request rates in this file. --trace then gives only the requests' shape.
    `trace` takes the rates of the trace itself. Default: one fixed size."""
    demand_column: str | Sequence[str] | None
    """The demand file's column or series of requests. Several are summed, and `all` sums all. Default: the
    only one."""
    demand_unit: Literal["per-second", "per-minute", "per-hour", "per-window", "cumulative"] | None
    """What the demand file's values are: requests per-second, per-minute, per-hour or per-window, or a
    cumulative counter. Default: what the file says."""
    startup: str | float | None
    """How long a new replica takes until it serves. It is paid for meanwhile."""
    growth: str | float | None
    """How much the demand grows each month, as in 8%. Default: 0."""
    months: int | None
    """The months for which to give the peak fleet and the bill. Default: 12 with --growth."""
    samples: int | None
    """How many other seeds or resamplings of the traffic to try."""


class _CapacityGpus(TypedDict, total=False):
    gpus: int | None
    """The GPUs of the fleet. Default: required."""


class _ValidateLengthSpread(TypedDict, total=False):
    length_spread: float | None
    """How far under the nominal a run's lengths go. 0 is fixed. Default: 0.2."""


class _SweepScenario(TypedDict, total=False):
    scenario: File | Iterable[File | None] | None
    model: File | Iterable[File | None] | None
    hardware: File | Iterable[File | None] | None
    tp: int | Iterable[int | None] | None
    tensor_parallel_size: int | Iterable[int | None] | None
    dp: int | Iterable[int | None] | None
    data_parallel_size: int | Iterable[int | None] | None
    ep: int | Iterable[int | None] | None
    expert_slots: int | Iterable[int | None] | None
    draft_tokens: int | Iterable[int | None] | None
    accept: float | Iterable[float | None] | None
    preset: Literal["paper", "vllm", "stock"] | Iterable[Literal["paper", "vllm", "stock"] | None] | None
    backend: str | Iterable[str | None] | None
    backend_version: str | Iterable[str | None] | None
    weights: str | Iterable[str | None] | None
    quantization: str | Iterable[str | None] | None
    kv_dtype: str | Iterable[str | None] | None
    kv_cache_dtype: str | Iterable[str | None] | None
    replicas: int | Iterable[int | None] | None
    chunk: int | Iterable[int | None] | None
    max_num_batched_tokens: int | Iterable[int | None] | None
    max_batch: int | Iterable[int | None] | None
    max_num_seqs: int | Iterable[int | None] | None
    block_size: int | Iterable[int | None] | None
    kv_tokens: int | Iterable[int | None] | None
    gpu_memory_utilization: float | Iterable[float | None] | None
    max_model_len: int | Iterable[int | None] | None
    no_prefix_caching: bool | Iterable[bool | None] | None
    prefix_caching: bool | Iterable[bool | None] | None
    no_async_scheduling: bool | Iterable[bool | None] | None
    async_scheduling: bool | Iterable[bool | None] | None
    stream_interval: int | Iterable[int | None] | None
    dram: str | float | Iterable[str | float | None] | None
    nvme: str | float | Iterable[str | float | None] | None
    offload: Literal["shared", "private"] | Iterable[Literal["shared", "private"] | None] | None
    timings: File | Sequence[File] | Iterable[File | Sequence[File] | None] | None
    fitted: File | Iterable[File | None] | None
    coverage: float | Iterable[float | None] | None
    prefill: Mapping[str, Any] | str | Iterable[Mapping[str, Any] | str | None] | None
    decode: Mapping[str, Any] | str | Iterable[Mapping[str, Any] | str | None] | None
    trace: Traces | Iterable[Traces | None] | None
    column: str | Sequence[str] | Mapping[str, str] | Iterable[str | Sequence[str] | Mapping[str, str] | None] | None
    time_unit: Literal["s", "ms", "us", "ns", "d"] | Iterable[Literal["s", "ms", "us", "ns", "d"] | None] | None
    date_order: Literal["dmy", "mdy"] | Iterable[Literal["dmy", "mdy"] | None] | None
    hash_block: int | Iterable[int | None] | None
    input_len: int | Iterable[int | None] | None
    output_len: int | Iterable[int | None] | None
    duration: str | float | Iterable[str | float | None] | None
    seed: int | Iterable[int | None] | None
    tiers: int | Iterable[int | None] | None
    tier_mix: Literal["uniform", "gaussian", "enterprise"] | Iterable[Literal["uniform", "gaussian", "enterprise"] | None] | None
    load: float | Iterable[float | None] | None
    offered_load: float | Iterable[float | None] | None
    request_rate: float | Iterable[float | None] | None
    clients: int | Iterable[int | None] | None
    concurrency: int | Iterable[int | None] | None
    max_concurrency: int | Iterable[int | None] | None
    requests: int | Iterable[int | None] | None
    num_prompts: int | Iterable[int | None] | None
    slo: str | Sequence[str] | Iterable[str | Sequence[str] | None] | None
    objective: Literal["requests", "tokens"] | Iterable[Literal["requests", "tokens"] | None] | None
    value: str | Sequence[str] | Iterable[str | Sequence[str] | None] | None
    no_bound: bool | Iterable[bool | None] | None
    bound: bool | Iterable[bool | None] | None
    policy: str | Sequence[str] | Iterable[str | Sequence[str] | None] | None
    router: str | Iterable[str | None] | None
    gamma: Literal["model", "request"] | Iterable[Literal["model", "request"] | None] | None
    tier2_share: float | Iterable[float | None] | None
    protect: float | Iterable[float | None] | None
    headroom: float | Iterable[float | None] | None
    headroom_decay: float | Iterable[float | None] | None
    adaptive_headroom: bool | Iterable[bool | None] | None
    promote_after: str | float | Iterable[str | float | None] | None
    no_migration: bool | Iterable[bool | None] | None
    migration: bool | Iterable[bool | None] | None
    migration_interval: str | float | Iterable[str | float | None] | None
    migration_threshold: float | Iterable[float | None] | None
    migration_pause: str | float | Iterable[str | float | None] | None
    exact: bool | Iterable[bool | None] | None


class FitOptions(_FitScenario, _FitHardware, _FitCoverage):
    pass


class PredictOptions(_FitScenario, _FitHardware, _FitCoverage, _PredictHbmHit, _PredictTrace, _PredictColumn, _PredictGamma):
    pass


class BoundOptions(_FitScenario, _FitHardware, _FitCoverage, _PredictTrace, _PredictColumn, _BoundObjective, _BoundTarget):
    pass


class CompareOptions(_FitScenario, _FitHardware, _FitCoverage, _PredictTrace, _PredictColumn, _PredictGamma, _BoundObjective, _CompareClients, _CompareNoBound, _ComparePolicy, _CompareRouter):
    pass


class PlanOptions(_FitScenario, _FitCoverage, _PredictTrace, _PredictColumn, _PredictGamma, _BoundObjective, _BoundTarget, _CompareNoBound, _ComparePolicy, _PlanHardware, _PlanSpares):
    pass


class CapacityOptions(_FitScenario, _FitCoverage, _PredictTrace, _PredictColumn, _PredictGamma, _BoundObjective, _BoundTarget, _ComparePolicy, _PlanHardware, _CapacityGpus):
    pass


class ValidateOptions(_FitScenario, _FitHardware, _PredictColumn, _CompareClients, _ValidateLengthSpread):
    pass


class CalibrateOptions(_FitScenario, _FitHardware, _PredictColumn, _CompareClients, _ValidateLengthSpread):
    pass


class TraceOptions(_FitScenario, _FitHardware, _FitCoverage, _PredictTrace, _PredictColumn):
    pass


class SweepOptions(_SweepScenario):
    pass
