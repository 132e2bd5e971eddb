"""The claims about Figures 1, 5, 8 to 12 and 16, which are tested in every setting."""

import numpy as np

from perfmodel.papers.cascade.aggregates import aggregate
from perfmodel.papers.cascade.points import CDF_PERCENTILES, TTFT_EDGES_S, Point, ratio
from perfmodel.papers.cascade.study import LLAMA_70B, LLAMA_405B, POLICIES, QWEN, SETTINGS, Study
from perfmodel.papers.claims import NEAR, Checklist, Finding, judged, near, span, times, untested

TIE = 0.005
"""A share of requests or tokens by which two policies count as level."""
FEW_MISSES = 0.01
"""Below this share of requests, ratios between counts of misses are noise."""
_NO_MISSES = f"fcfs misses under {FEW_MISSES:.0%}"

GRID = Checklist[Study](SETTINGS)


def _median_gain(points: list[Point], low: float, high: float) -> Finding:
    found = aggregate(points)
    ours, gain = found["cascade"], found["cascade"].median_gain
    tokens = f"{ours.token_attainment:.0%} of tokens against {found['fcfs'].token_attainment:.0%}"
    return judged(f"{times(gain)} ({tokens})", near(gain, min(max(gain, low), high)))


def _violations_by_length(points: list[Point], *policies: str) -> list[float]:
    summaries = (point.policies[name] for point in points for name in policies)
    return [1 - share for summary in summaries for share in summary.by_length.values()]


def _ranking(points: list[Point], ours: str, holds: bool) -> Finding:
    """Where there is almost nothing to gain, every policy is level and a ranking says nothing."""
    if 1 - aggregate(points)["fcfs"].attainment < FEW_MISSES:
        return untested(_NO_MISSES)
    return judged(ours, holds)


def _within(values: list[float], low: float, high: float, form: str = ".1%") -> Finding:
    return judged(span(values, form), all(near(value, min(max(value, low), high)) for value in values))


@GRID.claim(
    "Fig. 8", "cascade has 2.4× the goodput of fcfs on average", f"Median over models and traces {NEAR}"
)
def _mean_goodput(study: Study, setting: str) -> Finding:
    return _median_gain(study.points(setting), 2.4, 2.4)


@GRID.claim("Fig. 8", "cascade has 40% fewer violations than fcfs", "Mean violation rate at least 40% lower")
def _fewer_violations(study: Study, setting: str) -> Finding:
    found = aggregate(study.points(setting))
    ours, theirs = 1 - found["cascade"].attainment, 1 - found["fcfs"].attainment
    if theirs < FEW_MISSES:
        return untested(f"{ours:.2%} against {theirs:.2%}: {_NO_MISSES}")
    return judged(f"{ours:.1%} against {theirs:.1%}", ours <= 0.6 * theirs)


@GRID.claim(
    "Fig. 8", "cascade has the highest goodput on every trace", f"Everywhere within {TIE:.1%} of the best"
)
def _highest_goodput(study: Study, setting: str) -> Finding:
    tokens = [{name: p.policies[name].token_attainment for name in POLICIES} for p in study.points(setting)]
    best = sum(each["cascade"] >= max(each.values()) - TIE for each in tokens)
    return _ranking(study.points(setting), f"best or level in {best} of {len(tokens)}", best == len(tokens))


@GRID.claim("Fig. 8", "2.7× on mixed", f"Median over models {NEAR}")
def _mixed_goodput(study: Study, setting: str) -> Finding:
    return _median_gain(study.points(setting, "mixed"), 2.7, 2.7)


@GRID.claim("Fig. 8", "1.1× to 1.5× on tool-agent-heavy and reasoning-heavy", "Median in that range")
def _light_goodput(study: Study, setting: str) -> Finding:
    points = study.points(setting, "tool-agent-heavy") + study.points(setting, "reasoning-heavy")
    return judged(_median_gain(points, 1.1, 1.5).ours, 1.1 <= aggregate(points)["cascade"].median_gain <= 1.5)


@GRID.claim(
    "Fig. 5", "fcfs often queues for tens of seconds", "On uniform, every model's p90 is 10 s or more"
)
def _queueing(study: Study, setting: str) -> Finding:
    cdfs = (point.policies["fcfs"].queue_cdf_s for point in study.points(setting, "uniform"))
    p90_s = [cdf[CDF_PERCENTILES.index(90)] for cdf in cdfs if cdf]
    return judged(f"{span(p90_s, ',.2f')} s", min(p90_s) >= 10)


def _slow_shares(study: Study, setting: str, policy: str) -> list[float]:
    """Each class's share of first tokens that took 100 s or more, on Qwen."""
    counts = study.points(setting, "mixed", QWEN)[0].policies[policy].ttft_counts or {}
    slow = TTFT_EDGES_S[1:] > 101
    return [float(np.array(each)[slow].sum() / sum(each)) for each in counts.values()]


@GRID.claim(
    "Fig. 9", "fcfs and edf have a second TTFT peak beyond 100 s", "Over 5% of every class lies there"
)
def _second_peak(study: Study, setting: str) -> Finding:
    shares = _slow_shares(study, setting, "fcfs") + _slow_shares(study, setting, "edf")
    return judged(span(shares), min(shares) > 0.05)


@GRID.claim("Fig. 9", "cascade has no such peak", "At most 5% of any class lies there")
def _single_peak(study: Study, setting: str) -> Finding:
    shares = _slow_shares(study, setting, "cascade")
    return judged(span(shares), max(shares) <= 0.05)


def _fairness(study: Study, setting: str, *policies: str) -> list[float]:
    return [point.policies[name].jain_length for point in study.points(setting) for name in policies]


@GRID.claim("Fig. 1, 10", "cascade's Jain index is 0.98 to 1", "At least 0.98 everywhere")
def _cascade_fair(study: Study, setting: str) -> Finding:
    found = _fairness(study, setting, "cascade")
    fair = sum(index >= 0.98 for index in found)
    return judged(f"{span(found, '.2f')}; {fair} of {len(found)} reach it", fair == len(found))


@GRID.claim("Fig. 10", "sjf's Jain index drops to about 0.6", f"Its lowest is {NEAR}")
def _sjf_unfair(study: Study, setting: str) -> Finding:
    lowest = min(_fairness(study, setting, "sjf"))
    return judged(f"{lowest:.2f}", near(lowest, 0.6))


@GRID.claim("Fig. 10", "sjf is the least fair on every trace", f"Everywhere within {TIE} of the lowest")
def _sjf_least_fair(study: Study, setting: str) -> Finding:
    indices = [{name: p.policies[name].jain_length for name in POLICIES} for p in study.points(setting)]
    least = sum(each["sjf"] <= min(each.values()) + TIE for each in indices)
    return _ranking(
        study.points(setting), f"lowest or level in {least} of {len(indices)}", least == len(indices)
    )


@GRID.claim(
    "Fig. 10", "fcfs and edf have a Jain index of 0.91 to 0.99", "Median at least 0.91 and at most 0.995"
)
def _baselines_fair(study: Study, setting: str) -> Finding:
    median = float(np.median(_fairness(study, setting, "fcfs", "edf")))
    return judged(f"{median:.3f}", 0.91 <= median <= 0.995)


@GRID.claim(
    "Fig. 11", "On Qwen, violations fall from 150,000 to 4,000", f"The factor, 37.5, on mixed is {NEAR}"
)
def _violation_count(study: Study, setting: str) -> Finding:
    policies = study.points(setting, "mixed", QWEN)[0].policies
    before, after = (sum(policies[name].misses.values()) for name in ("fcfs", "cascade"))
    if policies["fcfs"].violations < FEW_MISSES:
        return untested(f"{before:,} to {after:,}: {_NO_MISSES}")
    return judged(f"{before:,} to {after:,}", near(ratio(before, after), 37.5))


def _cause_share(study: Study, setting: str, model: str, *causes: str) -> float | None:
    fcfs = study.points(setting, "mixed", model)[0].policies["fcfs"]
    if fcfs.violations < FEW_MISSES:
        return None
    return sum(fcfs.misses.get(cause, 0) for cause in causes) / sum(fcfs.misses.values())


@GRID.claim("Fig. 11", "Most baseline violations on Llama are head-of-line", "Over half of fcfs's, on mixed")
def _head_of_line(study: Study, setting: str) -> Finding:
    found = (_cause_share(study, setting, model, "head-of-line") for model in (LLAMA_70B, LLAMA_405B))
    shares = [share for share in found if share is not None]
    return judged(span(shares), min(shares) > 0.5) if shares else untested(_NO_MISSES)


@GRID.claim(
    "Fig. 11",
    "Restores and preemptions cause a larger share on Qwen",
    f"With compound ones, fcfs's share on mixed is {TIE:.1%} above both Llamas'",
)
def _memory_causes(study: Study, setting: str) -> Finding:
    causes = "restore", "preemption", "compound"
    qwen, *others = (_cause_share(study, setting, model, *causes) for model in (QWEN, LLAMA_70B, LLAMA_405B))
    llamas = [share for share in others if share is not None]
    if qwen is None or not llamas:
        return untested(_NO_MISSES)
    return judged(f"{qwen:.1%} against {span(llamas)}", qwen > max(llamas) + TIE)


@GRID.claim("Fig. 12", "fcfs and edf violate 50% to 70% in every length bin", f"Every bin {NEAR} range")
def _baselines_by_length(study: Study, setting: str) -> Finding:
    return _within(_violations_by_length(study.points(setting, "mixed"), "fcfs", "edf"), 0.5, 0.7)


def _sjf_violations(study: Study, setting: str, at: int) -> list[float]:
    return [_violations_by_length([point], "sjf")[at] for point in study.points(setting, "mixed")]


@GRID.claim("Fig. 12", "sjf violates 12% to 16% of the shortest prompts", f"Every model {NEAR} range")
def _sjf_shortest(study: Study, setting: str) -> Finding:
    return _within(_sjf_violations(study, setting, 0), 0.12, 0.16)


@GRID.claim("Fig. 12", "sjf violates 65% to 72% of the longest", f"Every model {NEAR} range")
def _sjf_longest(study: Study, setting: str) -> Finding:
    return _within(_sjf_violations(study, setting, -1), 0.65, 0.72)


@GRID.claim("Fig. 12", "cascade violates 2% to 15% in every length bin", "No bin above 15%")
def _cascade_by_length(study: Study, setting: str) -> Finding:
    found = _violations_by_length(study.points(setting, "mixed"), "cascade")
    return judged(span(found), max(found) <= 0.15)


@GRID.claim(
    "Fig. 16", "cascade attains the most in every class and model", f"Each within {TIE:.1%} of the best"
)
def _every_class(study: Study, setting: str) -> Finding:
    is_best = [
        share >= max(point.policies[policy].by_class[name] for policy in POLICIES) - TIE
        for point in study.points(setting, "mixed")
        for name, share in point.policies["cascade"].by_class.items()
    ]
    ours = f"best or level in {sum(is_best)} of {len(is_best)}"
    return _ranking(study.points(setting, "mixed"), ours, all(is_best))
