"""The flags, each declared once. A flag that is not given is None, so that a scenario file can set it."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Flags = dict[str, Any]


def _panel(title: str | None) -> Callable[..., Any]:
    def flag(kind: Any, names: str, metavar: str | None, text: str, default: str | bool = False) -> Any:
        option = typer.Option(
            *names.split(), metavar=metavar, help=text, show_default=default, rich_help_panel=title
        )
        return Annotated[kind | None, option]

    return flag


own, _server, _load, _policy = map(_panel, (None, "Deployment", "Workload", "Policies"))

JSON: Flags = {"as_json": own(bool, "--json", None, "Print one JSON object in place of tables.")}
COMMON: Flags = JSON | {
    "scenario": own(str, "--scenario", "FILE", "A TOML file of options; flags override it.")
}
REPORT: Flags = {"out": own(str, "--out", "DIR", "Write report.html, report.md and report.json here.")}

DEPLOYMENT: Flags = {
    "model": _server(str, "--model", "NAME", "A name, a config.json or a Hugging Face id.", "llama-3.1-70b"),
    "hardware": _server(str, "--hardware", "NAME", "A name or a TOML file.", "gb200"),
    "tp": _server(int, "--tp --tensor-parallel-size", "N", "GPUs in a replica.", "4"),
    "ep": _server(int, "--ep", "N", "Groups of those GPUs among which experts are dealt.", "1"),
    "preset": _server(str, "--preset", "NAME", "paper, or vllm for a stock server's settings.", "paper"),
    "weights": _server(str, "--weights --quantization", "TYPE", "bf16, fp8, nvfp4 or mxfp4."),
    "kv_dtype": _server(str, "--kv-dtype --kv-cache-dtype", "TYPE", "bf16 or fp8."),
    "replicas": _server(int, "--replicas", "N", "Copies of the model.", "the fewest with load <= 1"),
    "chunk": _server(int, "--chunk --max-num-batched-tokens", "N", "Tokens a step, with decodes.", "512"),
    "max_batch": _server(int, "--max-batch --max-num-seqs", "N", "Requests that run at once.", "128"),
    "block_size": _server(int, "--block-size", "N", "Tokens in a KV block.", "16"),
    "kv_tokens": _server(int, "--kv-tokens", "N", "KV capacity of a replica.", "derived from HBM"),
    "gpu_memory_utilization": _server(float, "--gpu-memory-utilization", "X", "Usable share of HBM.", "0.9"),
    "max_model_len": _server(int, "--max-model-len", "N", "Reject longer requests, output included."),
    "no_prefix_caching": _server(bool, "--no-prefix-caching", None, "Compute every prompt in full."),
    "dram": _server(
        str, "--dram", "SIZE", "A replica's DRAM for KV, as in 512GiB; 0 is off.", "the hardware's"
    ),
    "nvme": _server(str, "--nvme", "SIZE", "A replica's NVMe for KV, as in 8TB; 0 is off.", "the hardware's"),
    "timings": _server(list[str], "--timings", "PATH", "Your own timing tables. Repeatable."),
    "fitted": _server(str, "--fitted", "DIR", "A bundle from `fit --out`."),
    "coverage": _server(float, "--coverage", "X", "The share of executions that γ covers.", "0.95"),
}

WORKLOAD: Flags = {
    "trace": _load(
        list[str], "--trace", "NAME", "A synthetic trace, a file, or CLASS=FILE. Repeat to merge.", "mixed"
    ),
    "column": _load(list[str], "--column", "NAME=THEIRS", "As in input=prompt_tokens. Repeatable."),
    "time_unit": _load(str, "--time-unit", "UNIT", "Of a file's arrivals: s, ms, us or ns.", "the format's"),
    "date_order": _load(str, "--date-order", "ORDER", "dmy or mdy, for a date like 01/02/2026.", "inferred"),
    "hash_block": _load(int, "--hash-block", "N", "Tokens for each of a file's hash_ids.", "inferred"),
    "request_rate": _load(
        float, "--request-rate", "R", "Requests a second, of the trace or of Poisson traffic."
    ),
    "input_len": _load(int, "--input-len", "N", "Prompt tokens of every request, in place of a trace."),
    "output_len": _load(int, "--output-len", "N", "Output tokens of every request."),
    "duration": _load(str, "--duration", "TIME", "Only the first part, such as 20m.", "all; Poisson 10m"),
    "seed": _load(int, "--seed", "N", "For synthetic traffic and tiers.", "0"),
    "load": _load(float, "--load", "X", "Arrivals X times as fast."),
    "offered_load": _load(float, "--offered-load", "X", "Scale arrivals to this utilisation."),
    "tiers": _load(int, "--tiers", "K", "Draw each request one of K priority tiers.", "the trace's own"),
    "tier_mix": _load(str, "--tier-mix", "NAME", "uniform, gaussian or enterprise.", "uniform"),
    "slo": _load(list[str], "--slo", "LIMITS", "As in 2s,100ms, chatbot=2s,100ms or tier0=1s,; or paper."),
}

CLOSED_LOOP: Flags = {
    "clients": _load(
        int, "--clients --concurrency --max-concurrency", "N", "Each sends a request when its last ends."
    ),
    "requests": _load(
        int, "--requests --num-prompts", "N", "How many they send in all.", "the trace's, or 10 a client"
    ),
}

RUNS: Flags = {
    "length_spread": _load(
        float, "--length-spread", "X", "How far under nominal a run's lengths go; 0 is fixed.", "0.2"
    ),
    "requests": _load(int, "--requests --num-prompts", "N", "Requests in a run.", "10 a client"),
    "clients": _load(int, "--clients --concurrency --max-concurrency", "N", "A run's most requests at once."),
    "request_rate": _load(float, "--request-rate", "R", "Requests a second, of a run without start times."),
    "hash_block": WORKLOAD["hash_block"],
    "seed": _load(int, "--seed", "N", "For the lengths and arrivals that a file lacks.", "0"),
}
# A measured server is a stock one unless the file or a flag says otherwise.
MEASURED_SERVER: Flags = DEPLOYMENT | {
    "preset": _server(str, "--preset", "NAME", "paper, or vllm for a bf16 KV cache too."),
    "replicas": _server(int, "--replicas", "N", "Copies of the model.", "1"),
    "chunk": _server(int, "--chunk --max-num-batched-tokens", "N", "Tokens a step, with decodes.", "vLLM's"),
    "max_batch": _server(int, "--max-batch --max-num-seqs", "N", "Requests that run at once.", "vLLM's"),
    "dram": _server(str, "--dram", "SIZE", "A replica's DRAM for KV, as in 512GiB.", "0"),
    "nvme": _server(str, "--nvme", "SIZE", "A replica's NVMe for KV, as in 8TB.", "0"),
}
del MEASURED_SERVER["coverage"]

SEARCH: Flags = {
    "hardware": _server(list[str], "--hardware", "NAMES", "GPUs to search, as in gb200,h200.", "gb200"),
    "tp": _server(list[str], "--tp --tensor-parallel-size", "NS", "GPUs in a replica, as in 2,4,8.", "4"),
    "chunk": _server(list[str], "--chunk --max-num-batched-tokens", "NS", "Tokens a step; a list.", "512"),
    "dram": _server(list[str], "--dram", "SIZES", "A replica's DRAM for KV; a list.", "the hardware's"),
    "nvme": _server(list[str], "--nvme", "SIZES", "A replica's NVMe for KV; a list.", "the hardware's"),
    "replicas": _server(int, "--replicas", "N", "The size that --offered-load refers to."),
    "policy": _policy(list[str], "--policy", "NAME", "Repeatable.", "fcfs, edf, sjf, cascade, priced"),
    "target": own(float, "--target", "X", "The share of each class that must meet its SLO.", "0.99"),
    "price": own(list[str], "--price", "GPU=X", "Of one GPU for an hour, as in h200=3.5. Repeatable."),
    "samples": own(int, "--samples", "N", "Other seeds or resamplings of the traffic to try.", "3"),
    "jobs": own(int, "--jobs", "N", "Processes to run in.", "all cores"),
    "scheduler": own(str, "--scheduler", "ADDRESS", "Run on this Dask cluster."),
    "no_bound": own(bool, "--no-bound", None, "Find no floor, and so prune nothing."),
}

OBJECTIVE: Flags = {
    "objective": own(str, "--objective", "NAME", "Count requests, or their output tokens.", "requests"),
    "value": own(list[str], "--value", "NAME=X", "Count a class or tier X times, as in tier0=4. Repeatable."),
}
GAMMA: Flags = {"gamma": _policy(str, "--gamma", "KIND", "One γ for the model, or one per request.", "model")}
POLICIES: Flags = GAMMA | {
    "policy": _policy(
        list[str],
        "--policy",
        "NAME",
        "A name, FILE.py:NAME, or as in cascade+migrate=llumnix. Repeatable.",
        "fcfs, edf, sjf, cascade",
    ),
    "router": _policy(
        str, "--router", "NAME", "prefix-aware, round-robin, freeness or infaas.", "the policy's own"
    ),
    "tier2_share": _policy(float, "--tier2-share", "X", "Of each batch, for Cascade's Tier 2.", "0.05"),
    "protect": _policy(float, "--protect", "X", "Of each class and length, what priced never defers.", "0"),
    "headroom": _policy(float, "--headroom", "X", "The share of KV kept free for tier 0.", "0.2"),
    "headroom_decay": _policy(float, "--headroom-decay", "X", "A tier's headroom over the one above.", "1/3"),
    "adaptive_headroom": _policy(bool, "--adaptive-headroom", None, "Adapt headroom to SLO misses."),
    "promote_after": _policy(str, "--promote-after", "TIME", "This wait counts as one tier higher.", "never"),
    "migration_interval": _policy(str, "--migration-interval", "TIME", "Between rebalances.", "50ms"),
    "migration_threshold": _policy(float, "--migration-threshold", "X", "Freeness gap that migrates.", "0.3"),
    "migration_pause": _policy(str, "--migration-pause", "TIME", "A migrating request's stall.", "25ms"),
    "no_migration": _policy(bool, "--no-migration", None, "Leave each request where it was routed."),
    "exact": _policy(bool, "--exact", None, "Take every step, with no leaps."),
}


def takes(*groups: Flags, **more: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer these flags in place of a command's `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        keyword = inspect.Parameter.KEYWORD_ONLY
        flags = {name: flag for group in (more, *groups) for name, flag in group.items()}
        named = inspect.signature(command).parameters.values()
        required = [each.replace(kind=keyword) for each in named if each.name not in (*flags, "options")]
        optional = [
            inspect.Parameter(name, keyword, default=None, annotation=flag) for name, flag in flags.items()
        ]
        command.__signature__ = inspect.Signature(required + optional)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in required + optional}
        return command

    return decorate
