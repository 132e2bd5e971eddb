"""The claims about the sweeps of Figures 13 to 15, and those that do not depend on load."""

from perfmodel.papers.cascade.points import CDF_PERCENTILES, Point
from perfmodel.papers.cascade.study import POLICIES, QWEN, SHRUNK_MODELS, SWEPT_SETTINGS, Study
from perfmodel.papers.claims import NEAR, Checklist, Finding, judged, near, span, times, untested

ANY_LOAD = "any load"
UNLOADED = Checklist[Study]([ANY_LOAD])
SWEEPS = Checklist[Study](SWEPT_SETTINGS)

_COLLAPSE = "Goodput at most 0.1× and over 90% violations"


@UNLOADED.claim("Table II", "Ten production traces", "Needs the traces themselves")
def _traces(study: Study, _: str) -> Finding:
    error = max(rows.length_error for rows in study.traces.values())
    return untested(f"ours are fitted to this table; percentiles are up to {error:.0%} off")


@UNLOADED.claim("Table III", "TTFT limits are 10× the isolated latency", f"Every limit by our rule {NEAR}")
def _ttft_limits(study: Study, _: str) -> Finding:
    ratios = [row.ttft_ratio for row in study.slo_rows]
    return judged(f"{span(ratios, '.2f')} times the paper's", all(near(each, 1) for each in ratios))


@UNLOADED.claim("Table III", "TPOT limits are 5× the isolated latency", f"Every limit by our rule {NEAR}")
def _tpot_limits(study: Study, _: str) -> Finding:
    ratios = [row.tpot_ratio for row in study.slo_rows]
    return judged(f"{span(ratios, '.2f')} times the paper's", all(near(each, 1) for each in ratios))


@UNLOADED.claim("Fig. 4", "Reuse saves up to 75% of a 64k prefill", f"With 75% cached, the saving is {NEAR}")
def _reuse(study: Study, _: str) -> Finding:
    saved = 1 - study.fetches[-1].prefill_s / study.fetches[0].prefill_s
    return judged(f"{saved:.0%}", near(saved, 0.75))


@UNLOADED.claim(
    "Fig. 4",
    "A hit on NVMe breaks a TTFT limit that one in DRAM meets",
    "For some class's limit and some cached share",
)
def _deep_fetch(study: Study, _: str) -> Finding:
    dram_s, nvme_s = (
        [each.ttft_s for each in study.fetches if each.tier == kv_tier] for kv_tier in ("dram", "nvme")
    )
    limits_s = [slo.ttft_s for slo in study.slos[QWEN].values()]
    breaks = [low <= limit < high for low, high in zip(dram_s, nvme_s, strict=True) for limit in limits_s]
    ours = (
        f"in {sum(breaks)} of {len(breaks)}; with 75% cached, {nvme_s[-1]:.2f} s against {dram_s[-1]:.2f} s"
    )
    return judged(ours, any(breaks))


@UNLOADED.claim(
    "Fig. 5", "Budgets run from 2 s to over 20 s", "Every median at least 2 s; some p99 over 20 s"
)
def _budgets(study: Study, _: str) -> Finding:
    medians_s = [cdf[CDF_PERCENTILES.index(50)] for cdf in study.budget_cdf_s.values()]
    top_s = max(cdf[CDF_PERCENTILES.index(99)] for cdf in study.budget_cdf_s.values())
    ours = f"medians {span(medians_s, '.1f')} s; p99 up to {top_s:.1f} s"
    return judged(ours, min(medians_s) >= 2 and top_s > 20)


@UNLOADED.claim("Fig. 7", "The estimator's MAE and R", "Needs figures that the paper's text does not give")
def _estimator(study: Study, _: str) -> Finding:
    found = study.fidelities.values()
    errors_ms = span((each.mae_s * 1e3 for each in found), ".1f")
    return untested(f"MAE {errors_ms} ms, R {span((each.pearson for each in found), '.3f')}")


def _collapse(pairs: list[tuple[Point, Point]]) -> Finding:
    """Each pair is a point and the one whose fcfs it is measured against."""
    gains = [point.gain(name, base) for point, base in pairs for name in ("fcfs", "edf")]
    violations = [point.policies[name].violations for point, _ in pairs for name in ("fcfs", "edf")]
    return judged(f"{span(gains, '.2f')}×, {span(violations)}", max(gains) <= 0.1 and min(violations) > 0.9)


def _keeps(point: Point, base: Point, policy: str) -> tuple[str, float, float]:
    gain, violations = point.gain(policy, base), point.policies[policy].violations
    return f"{times(gain)}, {violations:.1%}", gain, violations


@SWEEPS.claim("Fig. 13", "With 2 replicas fewer, fcfs and edf fall to 0.05× and violate over 90%", _COLLAPSE)
def _shrunk_baselines(study: Study, setting: str) -> Finding:
    sweeps = (study.by_size(setting, model) for model in SHRUNK_MODELS)
    return _collapse([(sweep[-1], sweep[0]) for sweep in sweeps])


@SWEEPS.claim(
    "Fig. 13",
    "cascade on 7 Qwen replicas has 2.4× the goodput of fcfs on 9, and violates under 16%",
    f"Goodput {NEAR}, and violations under 16%",
)
def _shrunk_cascade(study: Study, setting: str) -> Finding:
    full, *_, least = study.by_size(setting, QWEN)
    ours, gain, violations = _keeps(least, full, "cascade")
    return judged(ours, near(gain, 2.4) and violations < 0.16)


@SWEEPS.claim(
    "Fig. 13", "cascade serves the load with 22% fewer GPUs", "On 7, no less goodput than fcfs on 9"
)
def _fewer_gpus(study: Study, setting: str) -> Finding:
    full, *_, least = study.by_size(setting, QWEN)
    return judged(f"{least.gain('cascade', full):.3f}×", least.gain("cascade", full) >= 1)


@SWEEPS.claim("Fig. 14", "At 32 requests/s the four policies are close", "Goodputs within 25% of the best")
def _close(study: Study, setting: str) -> Finding:
    gains = [study.by_rate(setting)[0].gain(name) for name in POLICIES]
    return judged(f"{span(gains, '.2f')}×", near(min(gains), max(gains)))


@SWEEPS.claim("Fig. 14", "At 48, fcfs and edf fall to 0.05× and violate over 90%", _COLLAPSE)
def _paced_baselines(study: Study, setting: str) -> Finding:
    slowest, *_, fastest = study.by_rate(setting)
    return _collapse([(fastest, slowest)])


@SWEEPS.claim("Fig. 14", "At 48, sjf has 0.47× and violates 43%", f"Both {NEAR}")
def _paced_sjf(study: Study, setting: str) -> Finding:
    slowest, *_, fastest = study.by_rate(setting)
    ours, gain, violations = _keeps(fastest, slowest, "sjf")
    return judged(ours, near(gain, 0.47) and near(violations, 0.43))


@SWEEPS.claim("Fig. 14", "At 48, cascade has 1.5× and violates 14%", f"Goodput {NEAR}, and at most 14%")
def _paced_cascade(study: Study, setting: str) -> Finding:
    slowest, *_, fastest = study.by_rate(setting)
    ours, gain, violations = _keeps(fastest, slowest, "cascade")
    return judged(ours, near(gain, 1.5) and violations <= 0.14)


@SWEEPS.claim(
    "Fig. 15", "fcfs and edf cross the TTFT limit by 36 requests/s", "p95 of TTFT over limit above 1"
)
def _crossing(study: Study, setting: str) -> Finding:
    tails = [study.by_rate(setting)[1].policies[name].ttft_over_limit["p95"] for name in ("fcfs", "edf")]
    return judged(span(tails, ",.2f"), min(tails) > 1)


@SWEEPS.claim("Fig. 15", "sjf stays under the limit at p50, but not at p95", "So at 48 requests/s")
def _sjf_tail(study: Study, setting: str) -> Finding:
    tail = study.by_rate(setting)[-1].policies["sjf"].ttft_over_limit
    return judged(f"{times(tail['p50'])} and {times(tail['p95'])} the limit", tail["p50"] <= 1 < tail["p95"])


@SWEEPS.claim("Fig. 15", "cascade stays under the limit up to p95", "So at every rate")
def _cascade_tail(study: Study, setting: str) -> Finding:
    worst = max(point.policies["cascade"].ttft_over_limit["p95"] for point in study.by_rate(setting))
    return judged(f"p95 up to {times(worst)} the limit", worst <= 1)
