"""The page. Its fixed text describes methods; whatever states a result is filled in from the results."""

from perfmodel.papers.cascade import grid_figures, sweep_figures, tables, unloaded_figures
from perfmodel.papers.cascade.points import Point, Summary
from perfmodel.papers.cascade.result import CascadeReproduction
from perfmodel.papers.cascade.study import AS_PUBLISHED, OVERLOADED, QUICK_DURATION_S, SETTINGS, Study
from perfmodel.papers.claims import span
from perfmodel.papers.pages import claims_table, figure, tally_table
from perfmodel.report.page import Blocks, Bullets, Command, Heading, Marked
from perfmodel.report.wording import percent, replica_sentence

_FIGURES = {
    1: (
        "goodput against fairness",
        [grid_figures.trade_off],
        "On `mixed`. Where policies are level, their marks overlap.",
    ),
    4: (
        "a deep-tier hit",
        [unloaded_figures.deep_fetch],
        "One prompt of 65,536 tokens, alone on a replica with idle links. The paper's text names neither the "
        "cached share nor the limit, so three shares and all four limits are shown.",
    ),
    5: (
        "queues and budgets",
        [unloaded_figures.queues_and_budgets],
        'On `uniform`, our reading of "the same distribution of all workloads". A budget is the TTFT limit '
        "less the prefill alone, with no prefix hit. The curves run from p1 to p99.",
    ),
    7: (
        "the estimator",
        [unloaded_figures.fidelity],
        "Qwen's four regimes, on requests of `mixed` that training does not see. The reference is the "
        "simulator, not a real server. The dots are a sample; the scores cover all requests.",
    ),
    8: (
        "goodput and violations",
        [grid_figures.goodput, grid_figures.violations],
        "A gain is left out where `fcfs` has no goodput.",
    ),
    9: ("TTFT by class", [grid_figures.ttft_by_class], "Qwen on `mixed`, in bins of a sixth of a decade."),
    10: (
        "fairness",
        [grid_figures.fairness],
        "Over the six bins of input length, as in the paper's Eq. 1. Its text on this figure speaks of "
        "classes, which a trace of one class lacks; `results.json` has that index too. Evenly bad also "
        "scores 1.",
    ),
    11: (
        "causes of violations",
        [grid_figures.causes],
        "On `mixed`. A late first token has one cause if that is two thirds of its delay, and is compound "
        "otherwise. A request that queues behind another's restore or preemption counts as head-of-line.",
    ),
    12: ("violations by input length", [grid_figures.by_length], "On `mixed`."),
    13: (
        "fewer replicas",
        [sweep_figures.by_size],
        "On `mixed`, at the pace of the setting on the full cluster. Goodput is over that of `fcfs` there.",
    ),
    14: (
        "more load",
        [sweep_figures.by_rate],
        "Qwen on `mixed`. Goodput is over that of `fcfs` at the lowest rate. For load 1.0 the paper's rates "
        "are all multiplied by the factor that brings the recorded pace to that load; the claims keep their "
        "names.",
    ),
    15: (
        "TTFT under more load",
        [sweep_figures.tails],
        "The same runs. Limits differ by class, so each TTFT is divided by its own.",
    ),
    16: ("attainment by class", [grid_figures.by_class], "On `mixed`."),
}
"""By the paper's number: a title, what draws each part, and a caption."""


def paper_page(result: CascadeReproduction) -> Blocks:
    study = result.study
    return [*_summary(result), *_mixed(study), *_method(study), *_tables(study), *_figures(study)]


def _summary(result: CascadeReproduction) -> Blocks:
    loads = span((point.offered_load for point in result.study.points(AS_PUBLISHED, "mixed")), ".2f")
    quick = (
        f"**This is a quick run.** It simulates only the first {QUICK_DURATION_S} s of some traces, and "
        "fewer request rates. Caches stay cold and backlogs drain, so its figures and verdicts do not count."
    )
    return [
        Heading("Cascade, reproduced", 1),
        *[quick] * result.quick,
        "The evaluation of *Cascade: Exploiting SLO-Aware latency budget for fair and high goodput LLM "
        "inference serving* (arXiv:2608.06557), run again by `perfmodel reproduce cascade`. Our figures are "
        "**simulated**, from public kernel timings, on **synthetic** traces with one seed. The paper used "
        'its own profiles and production traces, so "differs" does not show that the paper is wrong. Nothing '
        "is tuned to its results. [results.json](results.json) holds the numbers.",
        f"On the paper's clusters, `mixed` comes to an offered load of {loads} here. Each result is "
        "therefore given at the paper's size, and again with arrivals scaled to offered loads 1.0 and 1.25. "
        "Offered load counts the least that the work could cost, so a real policy saturates below 1.",
        "`cascade` here moves a waiting request to Tier 2 once its budget has run out, or if it is the "
        "costliest in a queue that cannot be served in time. The paper's Algorithm 1 states neither rule. "
        "The [ablation](#ablation) shows how much rests on them.",
        tally_table(result),
        Heading("Summary"),
        "Means over all the models and traces. Requests and Tokens are the shares of requests, and of "
        "output tokens, that meet their SLO. A gain is goodput over that of `fcfs`. It grows without limit "
        "as `fcfs` collapses, and then tells more of the trace's length than of the policy: read it with "
        "Tokens. The pooled gain is the ratio of the Tokens column.",
        tables.summary(result),
        Heading("The paper's claims"),
        "Each verdict is computed by the rule beside it. The rules are ours. A size of effect differs when "
        "it is much larger than the paper's, as well as when it is smaller.",
        claims_table(result.claims, SETTINGS),
    ]


def _mixed(study: Study) -> Blocks:
    return [
        Heading(Marked("`mixed`, beside the bound")),
        "The share of requests that meet their SLO, and a share that no scheduler can exceed. The bound "
        "knows every output length and may give up the costliest requests, so it need not be within reach.",
        tables.mixed(study),
        Heading("At offered load 1.25", 3),
        "Prompt tokens is the share of all input tokens that belong to requests which meet their SLO.",
        tables.overload(study),
        "In overload some work must be late, and a policy chooses whose. `sjf` puts the longest prompts "
        "last, and each one that it gives up makes room for many short ones. `cascade` orders by remaining "
        "budget, and gives up its costliest prompts only when it cannot serve all in time. "
        "Attainment by input length:",
        tables.overload_by_length(study),
        Bullets([_sjf_against_cascade(point) for point in study.points(OVERLOADED, "mixed")]),
        Heading("Ablation", 3),
        "`cascade-literal` is Algorithm 1 as printed, in which no request changes tier. `cascade-scheduling` "
        "has only the scheduler, and `cascade-memory` only the memory manager. Cells are Requests / Tokens.",
        tables.ablation(study),
        figure("ablation", "Every policy on mixed, beside the bound", grid_figures.ablation, study),
    ]


def _sjf_against_cascade(point: Point) -> str:
    sjf, cascade = point.policies["sjf"], point.policies["cascade"]

    def worst(summary: Summary) -> str:
        share, name = min((share, name) for name, share in summary.by_length.items())
        return f"{percent(share)} ({name})"

    def ahead(field: str) -> str:
        lead = 100 * (getattr(sjf, field) - getattr(cascade, field))
        return f"`{'sjf' if lead > 0 else 'cascade'}` leads by {abs(lead):.1f} points"

    return Marked(
        f"**{point.model}:** {ahead('attainment')} of requests, and {ahead('input_attainment')} of prompt "
        f"tokens. The worst bin attains {worst(sjf)} under `sjf`, and {worst(cascade)} under `cascade`."
    )


def _method(study: Study) -> Blocks:
    scenario = "perfmodel/papers/cascade/scenarios/llama-3.1-70b.toml"
    return [
        Heading("Method"),
        Bullets([*map(replica_sentence, study.deployments.values()), *study.assumptions]),
        "SLOs are the paper's Table III. It gives cluster sizes for `mixed` only. Another trace gets the "
        "fewest replicas at which its offered load is no higher than that of `mixed`, and keeps them in "
        "every setting. These are the replicas, with the offered load at the recorded pace:",
        tables.sizes(study),
        "The settings are scenario files, so `compare` gives any one point. In a checkout:",
        Command(["perfmodel", "compare", "--scenario", scenario, "--offered-load", "1.25"]),
        "Add `--trace` and `--replicas` for another row of that table.",
    ]


def _tables(study: Study) -> Blocks:
    return [
        Heading("Table II: traces"),
        "The synthetic traces were fitted to this table, so agreement checks the generator and nothing more.",
        tables.traces(study),
        Heading("Table III: SLOs"),
        "Ours are 10× each class's isolated p90 TTFT and 5× its isolated p90 TPOT, on `mixed`. Nothing was "
        "fitted to this table. A ratio below 1 means that our replica is faster than the paper's limit "
        "implies, so that the paper's limit, which all runs use, is looser here than it was there.",
        tables.slos(study),
    ]


def _figures(study: Study) -> Blocks:
    for number, (title, parts, caption) in _FIGURES.items():
        heading = f"Figure {number}: {title}"
        yield from (Heading(heading), caption)
        for draw in parts:
            yield figure(f"fig{number:02}" + (f"-{draw.__name__}" if parts[1:] else ""), heading, draw, study)
