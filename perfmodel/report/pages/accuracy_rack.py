"""The report on DeepSeek-R1 on one GB200 NVL72."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure as Plot

from perfmodel.report import theme
from perfmodel.report.page import Answer, Blocks, Bullets, Figure, Heading, Marked, Table
from perfmodel.report.pages.accuracy import beside_aisimulate, beside_peer, error_table, throughput_table
from perfmodel.report.rack import Workload
from perfmodel.report.rack_frontier import RACK_GPUS, FrontierPoint, Place
from perfmodel.report.wording import relative_error, seconds
from perfmodel.validation.scores import errors_by, group_errors, pool_label
from perfmodel.validation.validating import Validation

_LIMITS = (
    "The measurements are SemiAnalysis InferenceX's, of TensorRT-LLM and SGLang behind Dynamo, on random "
    "prompts. Their layouts were restored from the history of their recipes.",
    "Where no throughput was published, a measured point's is its clients over its mean time for a request. "
    "That leaves out the run's last, emptying seconds, so it is a little high.",
    f"The frontier is simulated, over splits of at most {RACK_GPUS} GPUs under the same closed loop. It has "
    "one prefill layout, nine decode layouts and no limit on TTFT. For open traffic and an SLO, use "
    "`perfmodel capacity --search`.",
    "The frontier has the shipped overheads, which were fitted to some of these runs. Each run's own "
    "prediction has overheads that were fitted without DeepSeek-R1 on GB200 under its engine.",
    "The later NVFP4 runs with 16 or more decode GPUs have CuteDSL expert kernels, which no table times. We "
    "time the slower CUTLASS ones, so those runs can lie beyond the frontier.",
    "Tokens out of a speculative step are assumed, from runs such as these, so they are not held out.",
)


def rack_page(workloads: list[Workload], held_out: Validation) -> Blocks:
    rows = [row for row in held_out.rows if row.pools and row.group.startswith("deepseek-r1 on gb200")]
    overall = group_errors(rows)
    groups = errors_by(rows, [row.group for row in rows]) | {"All": overall}
    ttft, tpot, rate = (
        relative_error(each.median_ape) for each in (overall.ttft, overall.tpot, overall.throughput)
    )
    yield Heading("DeepSeek-R1 on one GB200 NVL72", 1)
    yield Answer(
        f"Over {overall.rows} measured runs with separate prefill and decode pools, held out of the fit, the "
        f"median error is {tpot} in TPOT, {rate} in throughput, and {ttft} in TTFT without queueing."
    )
    caption = (
        "TensorRT-LLM with NVFP4 weights and FP8 KV. A grey line joins each measured run to our prediction "
        "for its own layout and clients. Prefill GPUs count too."
    )
    alt = "Output tokens a second for each GPU against those for each user, simulated and measured"
    yield Figure("frontier.png", alt, partial(_plot, workloads), caption)
    yield (
        "The table gives the frontier's throughput at the speed of each run that no other beats, over that "
        "run's own. Below 1x, real racks did better. The curve is steep, so a small error in speed is a "
        "large one here."
    )
    yield Table.of(map(_beside_best, workloads))
    yield from (Heading("Errors"), "An error is |predicted / measured - 1|, given as mean / median.")
    yield from (error_table(groups), *throughput_table(groups))
    yield from (Heading("Beside the peers"), "TTFT counts on AISimulate's rows even where it is queueing.")
    yield beside_aisimulate(groups)
    yield beside_peer(groups)
    yield Heading("The frontier's layouts")
    for each in workloads:
        yield from (Heading(", ".join(_names(each)), 3), Table.of(map(_point, each.frontier)))
    yield from (Heading("Limits"), Bullets(tuple(map(Marked, _LIMITS))))


def _names(workload: Workload) -> tuple[str, str]:
    lengths = f"{workload.input_tokens:,} + {workload.output_tokens:,} tokens"
    return lengths, "MTP" if workload.speculates else "no speculation"


def _beside_best(workload: Workload) -> dict[str, str | None]:
    ratios = workload.frontier_over_best()
    return {
        "Workload": ", ".join(_names(workload)),
        "Measured runs": str(len(workload.runs)),
        "Unbeaten, within the frontier's speeds": str(len(ratios)),
        "Frontier over those, median": f"{np.median(ratios):.2f}x" if ratios else None,
        "Range": f"{min(ratios):.2f}-{max(ratios):.2f}x" if ratios else None,
    }


def _point(point: FrontierPoint) -> dict[str, str | None]:
    cluster, decode = point.cluster, point.cluster.decode.replica
    return {
        "Tokens/s per user": f"{point.place[0]:,.0f}",
        "Per GPU": f"{point.place[1]:,.0f}",
        "Mean TTFT": seconds(point.ttft_s),
        "Clients": f"{point.clients:,}",
        "GPUs": str(cluster.gpus),
        "Layout": pool_label(cluster),
        "Expert slots": str(decode.slots),
        "Draft tokens": str(decode.draft_tokens),
    }


def _plot(workloads: list[Workload]) -> Plot:
    lengths, kinds = (list(dict.fromkeys(names)) for names in zip(*map(_names, workloads), strict=True))
    figure, axes = theme.panels(lengths, kinds, (4.6, 3.3))
    blue, orange = theme.PALETTE[:2]
    for workload in workloads:
        ax, runs = axes[_names(workload)], workload.runs
        speeds, rates = np.array([each.place for each in workload.frontier]).T
        ax.plot(speeds, rates, color=blue, linewidth=2, marker=".", label="Our frontier")
        for run in runs:
            ax.plot(*zip(run.measured, run.predicted, strict=True), color="0.65", linewidth=0.8)
        series: tuple[tuple[str, list[Place], theme.Style], ...] = (
            (
                "Predicted, held out",
                [run.predicted for run in runs],
                {"marker": "x", "color": "0.25", "ms": 4},
            ),
            ("Measured", [run.measured for run in runs if run.is_published], {}),
            (
                "Measured, throughput derived",
                [run.measured for run in runs if not run.is_published],
                {"mfc": "white"},
            ),
        )
        for name, places, look in series:
            style = {"marker": "o", "color": orange, "ms": 5.5, "linestyle": ""} | look
            ax.plot(*np.reshape(places, (-1, 2)).T, label=name, **style)
        ax.set(yscale="log", xlim=(0, None))
    return theme.labelled(figure, "Output tokens/s per user", "Output tokens/s per GPU")
