"""The report on what KV tiers are worth to coding agents."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure as Plot

from perfmodel.report import theme
from perfmodel.report.page import Answer, Blocks, Bullets, Command, Figure, Heading, Marked, Table
from perfmodel.report.wording import percent, seconds
from perfmodel.study.comparison import Comparison

OPTIONS: dict[str, Any] = {
    "trace": "agentic_sessions.csv",
    "request_rate": 1,
    "model": "llama-3.1-70b",
    "hardware": "h200",
    "tp": 4,
    "preset": "stock",
    "weights": "fp8",
    "kv_dtype": "fp8",
    "chunk": 2048,
    "policy": "fcfs",
    "slo": "10s,100ms",
}
SETUPS = {
    "HBM only": {"dram": "0"},
    "Private DRAM": {"dram": "1TB"},
    "Private DRAM + NVMe": {"dram": "1TB", "nvme": "8TB"},
    "Shared DRAM": {"dram": "1TB", "offload": "shared"},
    "Shared DRAM + NVMe": {"dram": "1TB", "nvme": "8TB", "offload": "shared"},
}
SIZES = range(3, 11)
SEEDS = 3
TARGET = 0.9
_COMPARED_REPLICAS = 6

_SOURCE = (
    "The sessions come from [kv-cache-tester](https://github.com/callanjfox/kv-cache-tester) "
    "(commit 94f6046, Apache-2.0), with prefix lengths in place of its hashes. "
    "The file is not part of this project. `make reports` writes this page from it."
)
_LIMITS = (
    "The replay is an open loop. A real agent waits for each answer, so a fleet that is too small slows its "
    "agents down, and does not build the queues of hours that the smallest fleets have here.",
    "The file shows no sharing between sessions, and a turn reuses the previous prompt but not its answer. "
    "Both understate the reuse.",
    "Llama-3.1-70B stands in for the agents' own model. It was made for 131,072 tokens, which 30% of these "
    "requests pass. They are served here, though a real server of that model would reject them. Attention "
    "was measured up to 16,384 tokens of context in prefill and 131,072 in decode, and is "
    "extrapolated beyond.",
    "Shared tiers are the Cascade paper's. vLLM alone has only private ones, so shared ones need a KV store "
    "across replicas, which may be slower than this.",
    "The router weighs cached tokens against load, so it sends some turns away from their history. One that "
    "pins each session to a replica would give private tiers more hits, and is not simulated.",
    "No real server was measured on this traffic. Trust the order of the rows more than their GPU counts.",
)
Runs = dict[str, list[Comparison]]


def agentic_page(facts: dict[str, Any], curves: Runs, needed: Runs) -> Blocks:
    """`curves` has each setup at each size, and `needed` has it at its smallest size for each seed."""
    plain, _, private, _, shared = (_gpus(runs) for runs in needed.values())
    inputs, outputs = facts["input_tokens"], facts["output_tokens"]
    yield Heading("What KV tiers are worth to coding agents", 1)
    yield Answer(
        f"In simulation, with inferred reuse, one agent request a second needs {plain} H200 GPUs "
        f"with HBM alone, {private} with private DRAM and NVMe tiers, and {shared} with shared ones."
    )
    yield (
        f"The traffic is {facts['requests']:,} recorded requests of coding agents. The median prompt has "
        f"{inputs['p50']:,.0f} tokens and the median answer {outputs['p50']:,.0f}, and an infinite "
        f"cache would hold {percent(facts['ideal_hit_rate'])} of the input. Llama-3.1-70B serves it under "
        f"vLLM's scheduler, in FP8, on replicas of four GPUs. {TARGET:.0%} of the requests must have a TTFT "
        "within 10 s and a TPOT within 100 ms."
    )
    yield (
        "Each replica brings an assumed 1 TB of DRAM and 8 TB of NVMe. A private tier keeps a copy of its "
        "own replica's prompts. A shared tier adds to HBM and serves every replica, so a turn finds its "
        "history wherever the router sends it."
    )
    yield Heading("GPUs needed")
    rows = ([setup, *(str(run.gpus) for run in runs)] for setup, runs in needed.items())
    yield Table([["KV tiers", *(f"Seed {seed}" for seed in range(SEEDS))], *rows])
    yield "Each seed draws the sessions' starts anew. The figure and the next table are for seed 0."
    alt = "The share of requests within the SLO, and the p90 TTFT, against the number of GPUs"
    yield Figure("tiers.png", alt, partial(_plot, curves))
    compared = {setup: runs[SIZES.index(_COMPARED_REPLICAS)] for setup, runs in curves.items()}
    yield Heading(f"TTFT on {compared['HBM only'].gpus} GPUs")
    yield Table.of(_latencies(*each) for each in compared.items())
    yield (
        "The last few points of hit rate matter most: a fall from 96% to 88% triples the tokens to prefill. "
        "To repeat the last row, run:"
    )
    options = OPTIONS | list(SETUPS.values())[-1] | {"replicas": _COMPARED_REPLICAS}
    flags = (f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    yield Command(["perfmodel compare", *flags, "--no-bound"])
    yield from (Heading("Source and limits"), Marked(_SOURCE), Bullets(_LIMITS))
    yield from (Heading("Assumptions of the last row"), Bullets(list(compared.values())[-1].assumptions))


def _gpus(runs: list[Comparison]) -> str:
    low, high = min(run.gpus for run in runs), max(run.gpus for run in runs)
    return str(low) if low == high else f"{low} to {high}"


def _latencies(setup: str, run: Comparison) -> dict[str, str | None]:
    metrics = run.policies["fcfs"]
    return {
        "KV tiers": setup,
        "Within the SLO": percent(metrics.attainment),
        **{f"TTFT {key}": seconds(metrics.ttft_s[key]) for key in ("p50", "p90", "p99")},
        "Prefix hits": percent(metrics.prefix_hit_rate),
    }


def _plot(curves: Runs) -> Plot:
    titles = "Requests within the SLO", "TTFT p90"
    figure, axes = theme.panels([""], titles, (4.6, 3.3))
    share, ttft = axes.values()
    for setup, style in theme.styles_of(list(curves)).items():
        points = [(run.gpus, run.policies["fcfs"]) for run in curves[setup]]
        theme.line(share, ((gpus, each.attainment) for gpus, each in points), setup, style)
        theme.line(ttft, ((gpus, each.ttft_s["p90"] or 0.0) for gpus, each in points), setup, style)
    share.axhline(TARGET, color="0.5", linewidth=0.8)
    theme.share_ticks(share.yaxis)
    ttft.set(yscale="log")
    theme.log_ticks(ttft.yaxis, " s")
    for ax in (share, ttft):
        ax.set_xticks([run.gpus for run in curves["HBM only"]])
    return theme.labelled(figure, "H200 GPUs (simulated)")
