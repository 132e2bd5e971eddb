"""The pages and files of a plan over time say what its JSON does."""

import csv

import pytest
import yaml

import perfmodel
from perfmodel.report.pages.plan import plan_summary
from perfmodel.report.terminal import fits_a_screen, show
from tests.planning.cases import QUICK
from tests.planning.test_demand import SHAPE

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

RATES = [1, 1, 1, 1, 2, 4, 8, 8, "", 2, 1, 1]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demand")
    rows = (f"2026-03-02 {9 + at // 6:02}:{at % 6}0Z,{rate}\n" for at, rate in enumerate(RATES))
    (path := folder / "<script>.csv").write_text("time,rate\n" + "".join(rows))
    options = {"startup": "4m", "spares": 1, "margin": "30%", "price": 2, "growth": "10%"}
    return perfmodel.plan(**SHAPE, **QUICK, **options, demand=path, out=folder / "out"), folder / "out"


def test_the_terminal_has_the_three_ways_and_the_gap_on_one_screen(written, capsys):
    plan, _ = written
    show(plan_summary(plan))
    text = capsys.readouterr().out
    assert fits_a_screen(plan_summary(plan))
    for name, key in {"Fixed fleet": "static", "Schedule": "scheduled", "Autoscaler": "autoscaled"}.items():
        (row,) = (line for line in text.splitlines() if line.startswith(name))
        assert f" {getattr(plan.demand, key).cost_per_month:,.0f} " in row
    assert "No data for 10 minutes from 2026-03-02 10:20 UTC" in text
    assert plan.decision.failure.meets_target and "With 1 replica failed at the peak" in text


def test_the_report_has_the_figure_and_every_month(written):
    plan, out = written
    figure, page = (out / "figures/demand.svg").read_text(), (out / "report.md").read_text()
    assert [figure.count(f">{name}<") for name in ("No data", "Schedule", "Autoscaler")] == [1, 1, 1]
    for each in plan.demand.months:
        assert f"| {each.peak_gpus} | {each.cost_per_month['static']:,.0f} |" in page
    assert "<script>" not in (out / "report.html").read_text()


def test_deploy_has_the_searched_autoscaler_and_the_schedule(written):
    plan, out = written
    (found,) = plan.demand.autoscalers
    spec = next(yaml.safe_load_all((out / "deploy/autoscaler.yaml").read_text()))["spec"]
    assert float(spec["triggers"][0]["metadata"]["threshold"]) == pytest.approx(found.target, rel=1e-5)
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (found.min_replicas, found.max_replicas)
    rows = list(csv.DictReader((out / "deploy/schedule.csv").read_text().splitlines()))
    assert [row["rate"] for row in rows] == list(map(str, RATES))
    assert [int(row["replicas"]) for row in rows] == [step.replicas for step in plan.demand.schedule]
    assert rows[6]["date"] == "2026-03-02T10:00:00+00:00"
    peak = perfmodel.compare(scenario=out / "deploy/scenario.toml", no_bound=True)
    assert peak.trace.requests / peak.trace.duration_s == pytest.approx(8, rel=0.05)
    assert peak.replicas == plan.decision.replicas


def test_an_option_for_a_demand_is_refused_without_one():
    with pytest.raises(perfmodel.InputError, match="--growth is for sizing over time"):
        perfmodel.plan(growth="8%")
