import re
from dataclasses import replace
from pathlib import Path

import pytest

import perfmodel
from perfmodel.papers.cascade.aggregates import aggregate
from perfmodel.papers.cascade.result import judge
from perfmodel.papers.cascade.study import MODELS, OVERLOADED, POLICIES, QUICK_DURATION_S
from perfmodel.papers.reproduction import paper_folder
from tests.cli.running import answer, refusal, strict_json

SCENARIOS = Path(perfmodel.__file__).parent / "papers" / "cascade" / "scenarios"

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    return perfmodel.reproduce("cascade", quick=True, out=tmp_path_factory.mktemp("report"))


def with_shares(point, **shares):
    """The point, with these shares of requests and tokens on time."""
    policies = {
        name: replace(
            point.policies[name],
            attainment=share,
            token_attainment=share,
            goodput_tps=100 * share,
            misses={"head-of-line": round(1000 * (1 - share))},
        )
        for name, share in (dict.fromkeys(POLICIES, 0.0) | shares).items()
    }
    return replace(point, policies=point.policies | policies)


def test_the_report_is_whole_and_says_that_it_is_quick(quick):
    out = Path(quick.out)
    page = (out / "README.md").read_text(encoding="utf-8")
    assert "This is a quick run" in page
    assert re.findall(r"^## Figure (\d+)", page, re.MULTILINE) == list(map(str, [1, 4, 5, *range(7, 17)]))
    assert not re.search(r"\b(nan|inf|None)\b", page)
    linked = {out / target for target in re.findall(r"\]\(([^)#]+)\)", page)}
    assert linked | {out / "README.md"} == {path for path in out.rglob("*") if path.is_file()}
    stored = strict_json((out / "results.json").read_text(encoding="utf-8"))
    assert stored["format_version"] == 1
    assert stored["claims"] == quick.to_dict()["claims"]
    paper_folder("cascade", out)  # Its own report may be replaced.


@pytest.mark.parametrize(("model", "replicas"), list(zip(MODELS, (9, 6, 12), strict=True)))
def test_compare_gives_the_same_point_from_the_scenario_file(quick, model, replicas):
    command = f"compare --scenario {SCENARIOS / model}.toml --duration {QUICK_DURATION_S}s --no-bound"
    found = answer(f"{command} --offered-load 1.25")
    (point,) = quick.study.points(OVERLOADED, "mixed", model)
    assert point.replicas == found["replicas"] == replicas
    for name in POLICIES:
        assert point.policies[name].goodput_tps == found["policies"][name]["goodput_tps"]
    assert max(each.attainment for each in point.policies.values()) <= point.bound_share


@pytest.mark.parametrize(
    ("fcfs", "cascade", "gain", "fewer_violations"),
    [(0.4, 0.96, "holds", "holds"), (0.2, 0.48, "holds", "differs"), (1, 1, "differs", "cannot be tested")],
)
def test_verdicts_follow_the_results(quick, fcfs, cascade, gain, fewer_violations):
    grid = [with_shares(point, fcfs=fcfs, cascade=cascade) for point in quick.study.grid]
    claims = judge(replace(quick.study, grid=grid), True, "").claims

    def verdicts(words):
        (claim,) = [each for each in claims if words in each.paper]
        return {finding.verdict for finding in claim.findings.values()}

    assert verdicts("goodput of fcfs on average") == {gain}
    assert verdicts("40% fewer") == {fewer_violations}


def test_one_collapse_of_fcfs_does_not_carry_the_summary(quick):
    points = [with_shares(quick.study.grid[0], fcfs=share, cascade=0.8) for share in (0.8, 0.4, 0.0)]
    found = aggregate(points)["cascade"]
    assert (found.median_gain, found.pooled_gain) == pytest.approx((2, 2))


def test_an_unknown_paper_is_refused(tmp_path):
    assert "Did you mean 'cascade'" in refusal(f"reproduce cascde --out {tmp_path / 'new'}")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["README.md", "results.json"])
def test_a_file_of_the_user_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "another folder" in refusal(f"reproduce cascade --out {tmp_path}")
    assert "another folder" in refusal(f"reproduce cascade --out {tmp_path / name}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
