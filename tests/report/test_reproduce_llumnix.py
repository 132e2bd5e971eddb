import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import perfmodel
from perfmodel.papers.llumnix.points import LATENCIES, Point, cost_per_latency, leaders, speedup
from perfmodel.papers.llumnix.result import PAPER, judge
from perfmodel.papers.llumnix.study import (
    ABOVE,
    BASELINE,
    BELOW,
    SCHEDULERS,
    open_variant,
    run_variant,
)
from perfmodel.papers.llumnix.workload import zipf_trace
from perfmodel.workload import with_priorities
from tests.cli.running import strict_json

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return perfmodel.reproduce("llumnix", quick=True, out=tmp_path_factory.mktemp("report"))


def point(tiers, *latencies_s):
    return Point("", 0, "", tiers, "uniform", {"e2e_p99_s": list(latencies_s)}, [])


def test_the_report_is_whole_and_says_that_it_is_quick(quick):
    out = Path(quick.out)
    page = (out / "README.md").read_text(encoding="utf-8")
    assert "This is a quick run" in page
    assert not re.search(r"\b(nan|inf|None)\b", page)
    linked = {out / target for target in re.findall(r"\]\(([^)]+)\)", page)}
    assert linked | {out / "README.md"} == {path for path in out.rglob("*") if path.is_file()}
    stored = strict_json((out / "results.json").read_text(encoding="utf-8"))
    assert stored["claims"] == quick.to_dict()["claims"]


def test_the_traffic_is_poisson_with_zipf_lengths():
    trace = zipf_trace(100_000, seed=1)
    total = trace.input_tokens + trace.output_tokens
    assert (total.min(), total.max()) == (64, 512)
    assert total.mean() == pytest.approx(63 + stats.zipfian(1.2, 449).mean(), rel=0.01)
    assert trace.input_tokens.sum() / trace.output_tokens.sum() == pytest.approx(2, rel=0.02)
    assert stats.kstest(np.diff(trace.arrival_s), stats.expon(scale=0.01).cdf).pvalue > 0.001


def test_the_loads_lie_either_side_of_saturation(quick):
    server, trace = open_variant(BASELINE), zipf_trace(10_000, seed=99)
    below_s, above_s = (
        run_variant(server, trace.sped_up(quick.study.request_rates[setting] / 100)).ttft_s[-1000:].mean()
        for setting in (BELOW, ABOVE)
    )
    assert below_s < 1 and above_s > 5


@pytest.mark.parametrize("name", [BASELINE, *SCHEDULERS])
def test_one_run_of_a_baseline_serves_for_every_tier_count(name):
    server, trace = open_variant(name), zipf_trace(1000, seed=0)
    assert np.array_equal(
        run_variant(server, trace).e2e_s, run_variant(server, with_priorities(trace, 7)).e2e_s
    )


def test_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = [1.0, 2.0, 4.0, 3.0], [2.5, 3.0, 9.0, 5.0]
    found = speedup(point(1, *ours), point(1, *theirs))
    expected = stats.ttest_rel(np.log(theirs), np.log(ours)).confidence_interval(0.95)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))


def test_a_lead_within_the_noise_is_not_best():
    leader, noisy, slow = point(4, 1.0, 2.0, 3.0), point(5, 1.3, 1.8, 3.1), point(6, 2.0, 4.1, 5.9)
    assert leaders([slow, noisy, leader]) == [4, 5]
    assert leaders([slow, leader]) == [4]


def test_the_papers_cost_column_follows_from_its_p99():
    for row in PAPER.values():
        assert cost_per_latency(row["e2e_p99_s"]) == pytest.approx(row["cost"], abs=0.01)


@pytest.mark.parametrize("as_in_paper", [True, False])
def test_verdicts_follow_the_results(quick, as_in_paper):
    def rewritten(each):
        row = (quick.study.sizes.index(each.requests), each.tiers)
        gains = PAPER.get(row, {}) if as_in_paper and each.variant == "llumnix" else {}
        latencies = {metric: [1 / gains.get(metric, 1)] * quick.study.seeds for metric in LATENCIES}
        return replace(each, by_seed=each.by_seed | latencies)

    study = replace(quick.study, points=[rewritten(each) for each in quick.study.points])
    claims = [each for each in judge(study, True, "").claims if each.source in ("Speedups", "Best K")]
    verdicts = {finding.verdict for claim in claims for finding in claim.findings.values()}
    assert verdicts == {"holds" if as_in_paper else "differs"}
