"""The page. Its fixed text describes methods; whatever states a result is filled in from the results."""

from functools import partial

from perfmodel.papers.claims import span
from perfmodel.papers.llumnix import figures, tables, workload
from perfmodel.papers.llumnix.points import CONFIDENCE, HEADLINE, LATENCIES, Ratio, leaders, speedup
from perfmodel.papers.llumnix.result import LlumnixReproduction
from perfmodel.papers.llumnix.study import (
    ABLATIONS,
    AS_PUBLISHED,
    BASELINE,
    LIFTED,
    LIFTED_BASELINE,
    LIFTS,
    LLUMNIX,
    MIXES,
    OTHER_DISPATCH,
    ROOMY_BATCH,
    ROOMY_KV_TOKENS,
    SETTINGS,
    Study,
)
from perfmodel.papers.pages import claims_table, figure, tally_table
from perfmodel.report.page import Blocks, Bullets, Heading, Marked
from perfmodel.report.wording import replica_sentence


def paper_page(result: LlumnixReproduction) -> Blocks:
    return [*_summary(result), *_results(result.study), *_differences(result.study), *_method(result.study)]


def _direction(ratio: Ratio) -> str:
    return "better" if ratio.low > 1 else "worse" if ratio.high < 1 else "not distinguishable"


def _effect(study: Study, name: str, over: str, metric: str = HEADLINE) -> str:
    """Better or worse, and at which loads."""
    ratios = {at: speedup(study.point(at, name), study.point(at, over), metric) for at in SETTINGS}
    found: dict[str, list[str]] = {}
    for setting, ratio in ratios.items():
        found.setdefault(_direction(ratio), []).append(setting)
    words = ", and ".join(
        f"**{word}** at {'every load' if len(found) == 1 else ' and '.join(settings)}"
        for word, settings in found.items()
    )
    return f"{words} (speedup {span((ratio.mean for ratio in ratios.values()), '.2f')}×)"


def _best(study: Study, metric: str) -> str:
    found = [leaders(study.sweep(setting, mix), metric) for setting in SETTINGS for mix in MIXES]
    winners = [each[0] for each in found if len(each) == 1]
    counts = {f"K = {tiers}": winners.count(tiers) for tiers in sorted(set(winners))}
    counts["no K"] = len(found) - len(winners)
    words = ", ".join(f"**{name}** is best in {count}" for name, count in counts.items() if count)
    return f"On {LATENCIES[metric]}, of {len(found)} pairs of load and mix, {words}."


def _summary(result: LlumnixReproduction) -> Blocks:
    study = result.study
    quick = (
        f"**This is a quick run.** It has {study.seeds} seeds and a tenth of the requests. Backlogs stay "
        "short, so its figures and verdicts do not count."
    )
    against = partial(_effect, study, LLUMNIX, BASELINE)
    findings = (
        f"With four tiers, against `{BASELINE}`, E2E P99 over all requests is {against()}. The E2E mean is "
        f"{against('e2e_mean_s')}.",
        f"Tier 0's prefill P99 is {against('tier0_ttft_p99_s')}.",
        f"{_best(study, HEADLINE)} {_best(study, 'e2e_mean_s')}",
    )
    return [
        Heading("K-tier Llumnix, reproduced", 1),
        *[quick] * result.quick,
        "The evaluation of *Beyond Binary Priorities: Multi-Tier SLA Scheduling for Large Language Model "
        "Serving* (arXiv:2608.16336), run again by `perfmodel reproduce llumnix`. Our figures are "
        f"**simulated**, on **synthetic** traffic with {study.seeds} seeds. The paper's are from an author's "
        "summary, and its settings are second-hand. The policies are our own implementations, so "
        '"differs" does not show that the paper is wrong. Nothing is tuned to its results. '
        "[results.json](results.json) holds each seed's numbers.",
        Heading("Summary"),
        Bullets(list(map(Marked, findings))),
        f"The authors' {AS_PUBLISHED} comes to an offered load of {study.offered_loads[AS_PUBLISHED]:.2f}. "
        f"`{BASELINE}` saturates at {study.saturation_rps:.1f} requests/s, and every result is given again "
        f"just below and just above that. These are the speedups of `{LLUMNIX}` over it at K = 4. **Below 1× "
        f"is a slowdown.** Brackets hold the {CONFIDENCE:.0%} interval over seeds.",
        tables.loads(study),
        Heading("The paper's claims"),
        "Each verdict is computed by the rule beside it. The rules are ours.",
        tally_table(result),
        claims_table(result.claims, SETTINGS),
    ]


def _results(study: Study) -> Blocks:
    return [
        Heading("TTFT by tier"),
        "The requests of all seeds together, from p1 to p99.",
        figure("tiers", "The distribution of each tier's TTFT at K = 1, 3 and 5", figures.tier_ttfts, study),
        Heading("Speedup over the INFaaS baseline"),
        "Cost per latency is 1 - 1 / (E2E P99 speedup), which gives the paper's column to within a point. It "
        "says nothing that E2E P99 does not, and is negative for a slowdown.",
        tables.speedups(study),
        Heading("One to ten tiers"),
        "Lines are means and bands are the range over seeds. The other policies ignore tiers, so they are "
        "flat. `vllm-v0`, `orca` and `sarathi` have our default router, which counts queued work. With one "
        "tier, `llumnix` has no headroom and migrates nothing.",
        figure("sweep", "Latency against K, beside the baselines", figures.sweep, study),
        Heading("The three mixes, and the best K"),
        f"Bands are {CONFIDENCE:.0%} intervals.",
        figure("mixes", "Speedup against K for each mix of tiers", figures.mixes, study),
        "The K with the least latency leads. It is **best** only if the interval of its speedup over every "
        "other K lies above 1; otherwise it is level with those that it does not beat. These metrics count "
        "all requests alike, so they give no credit for serving an urgent one first.",
        tables.best_tiers(study),
        Heading("Ablation"),
        "At K = 4, each variant changes one thing: `--headroom 0`, `llumnix+order=fcfs`, `--no-migration` or "
        "`llumnix+route=infaas`. Cells are means over seeds.",
        tables.ablation(study),
        figure("ablation", "Each variant's latency in each seed", figures.ablation, study),
        "As speedups. Above 1×, the variant does better than the whole policy.",
        tables.contrasts(study, [(name, LLUMNIX) for name in ABLATIONS]),
    ]


def _differences(study: Study) -> Blocks:
    effect = partial(_effect, study)
    lifts = [(name, BASELINE) for name in LIFTS if name != LIFTED_BASELINE] + [(LIFTED, LIFTED_BASELINE)]
    return [
        Heading("Why ours may differ"),
        Heading("Ordering and dispatch", 3),
        "While every replica has a backlog, tier order adds no capacity: what an urgent request gains, the "
        "last tier waits, and P99 over all requests sees that tier. Without tier order, E2E P99 is "
        f"{effect('no tier order', LLUMNIX)}.",
        "Freeness sees only the head of a queue, while our baseline counts every request in it. With the "
        f"baseline's dispatch, the prefill mean is {effect(OTHER_DISPATCH, LLUMNIX, 'ttft_mean_s')}. The "
        "baseline's weights are assumed, and a weaker baseline would raise every speedup. Our migration also "
        "has two conditions that the paper lacks, to stop replicas from trading a request back and forth, "
        "and we read its threshold of 0.3 as a share of the larger freeness.",
        Heading("Equal limits", 3),
        "All our policies have the same KV memory and batch cap. By a **second-hand** reading that we have "
        "not confirmed by running it, the authors' public simulator frees KV after each batch and ignores "
        "the batch cap, for their policy alone. To see what that would be worth, these runs lift the limits "
        f"to {ROOMY_KV_TOKENS:,} KV tokens and batches of {ROOMY_BATCH}. They do not show what the authors' "
        "simulator does.",
        f"With both lifted for `{LLUMNIX}` alone, its E2E P99 against the baseline's is "
        f"{effect(LIFTED, BASELINE)}. With both lifted for the baseline too, it is "
        f"{effect(LIFTED, LIFTED_BASELINE)}.",
        tables.contrasts(study, lifts),
    ]


def _method(study: Study) -> Blocks:
    lines = [
        f"{study.replicas} replicas of {replica_sentence(study.deployment)} "
        "The token budget and the precision are assumed.",
        f"Arrivals are Poisson. Input plus output is {workload.SHORTEST} to {workload.LONGEST} tokens, with "
        f"Zipf({workload.ZIPF_EXPONENT}) odds by rank from the shortest, split {workload.INPUT_PER_OUTPUT} "
        f"to 1. That is our reading of the settings; the means are {study.mean_input_tokens:.0f} and "
        f"{study.mean_output_tokens:.0f} tokens. No prefix is shared.",
        f"Unless stated, a run has {study.sizes[0]:,} requests in the uniform mix. Above saturation the "
        "backlog grows all through a run, so latencies there depend on its length.",
        'We read "prefill" latency as TTFT, queueing included.',
        "A speedup is the geometric mean over seeds of the ratio of latencies on the same requests. Its "
        "interval is Student's, on the logs. It covers the traffic's randomness, not the simulator's error.",
        "Saturation is the baseline's rate of completions over the middle 80% of them, with arrivals at "
        "twice the authors' rate.",
        *study.assumptions,
    ]
    return [
        Heading("Method"),
        Bullets(lines),
        "In a checkout, the deployment is `perfmodel/papers/llumnix/scenarios/llama-2-7b.toml`, and "
        "`docs/policies.md` defines the policies.",
    ]
