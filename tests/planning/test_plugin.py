"""The vLLM plug-in as a plan's decision, beside the stock answer."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml

import perfmodel
from perfmodel.report.markdown import markdown
from perfmodel.report.pages.plan import plan_summary
from perfmodel.report.terminal import fits_a_screen
from perfmodel.serving.plugin import CAVEAT, CLIENT_NEED, NEED
from tests.serving.plans import SMALL, engine_arguments, plan, write_bursts

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture
def bursts(tmp_path):
    return write_bursts(tmp_path / "bursts.csv")


def simulated(bursts, options):
    """The worst class's attainment and the worst TTFT, by `compare`."""
    result = perfmodel.compare(**bursts | options, no_bound=True)
    (found,) = result.policies.values()
    return min(each.attainment for each in found.classes.values()), result.requests()["ttft_s"].max()


@pytest.mark.parametrize("search", [False, True])
def test_the_plugin_is_the_decision_where_it_saves_and_the_stock_answer_stands_beside_it(bursts, search):
    found = plan(None, **bursts, policy=["edf", "sjf"], search=search)
    decision, alone = found.decision, plan(None, **bursts, search=search).decision
    assert decision.policy in ("edf", "sjf") and decision.needs[0] == NEED and decision.upside == []
    assert (alone.policy, alone.stock.options) == ("fcfs", alone.options)
    assert decision.gpus < decision.stock.gpus and decision.stock == alone.stock
    for choice in (decision, decision.stock):
        attainment, worst_s = simulated(bursts, choice.options)
        assert attainment == choice.attainment >= 0.99 and worst_s == pytest.approx(choice.worst_ttft_s)
    assert simulated(bursts, decision.options | {"policy": "fcfs"})[0] < 0.99
    page = plan_summary(found)
    assert fits_a_screen(page)
    assert f"stock vLLM, it takes {alone.gpus} GPUs" in markdown(page) and CAVEAT in markdown(page)


@pytest.mark.parametrize(
    "given",
    [{"backend_version": "0.28.0"}, {"draft_tokens": 1, "accept": 1.5}],
    ids=str,
)
def test_where_the_plugin_does_not_run_its_saving_is_only_upside(bursts, given):
    decision = plan(None, **bursts | given, policy="sjf").decision
    (upside,) = decision.upside
    assert decision.options == decision.stock.options and upside.gpus < decision.gpus
    assert NEED not in upside.needs and "--scheduler-cls" not in upside.serve_args


def test_the_stock_scheduler_keeps_a_tie(bursts):
    found = plan(None, **bursts | {"slo": "5s,"}, policy="sjf")
    assert (found.decision.policy, found.decision.gpus) == ("fcfs", found.policies["sjf"].gpus)


def test_a_saving_that_only_leaves_work_for_after_the_trace_is_not_taken(tmp_path):
    """One replica is overloaded, and the documents' loose limit hides that for as long as the trace lasts."""
    given = write_bursts(tmp_path / "t.csv", 0.3, 40) | {"slo": ["chat=400ms,", "doc=1m,"]}
    found = plan(None, **given, policy="sjf")
    assert found.policies["sjf"].gpus < found.stock.gpus == found.decision.gpus
    assert (found.decision.policy, found.decision.upside) == ("fcfs", [])


def test_the_files_run_the_plugin_and_the_stock_answer_and_go_when_it_does(bursts):
    decision, deploy = plan("out", **bursts, policy="edf", spares=1).decision, Path("out/deploy").absolute()
    assert decision.needs == [NEED, CLIENT_NEED] and decision.total_gpus < decision.stock.total_gpus
    for folder, choice in ((deploy, decision), (deploy / "stock", decision.stock)):
        assert engine_arguments(folder / "serve.sh", "X")[2:] == choice.serve_args
        workload, _ = yaml.safe_load_all((folder / "kubernetes.yaml").read_text())
        (container,) = workload["spec"]["template"]["spec"]["containers"]
        assert (workload["spec"]["replicas"], container["args"][3:]) == (choice.total_gpus, choice.serve_args)
        is_built = f"--tag {container['image']} " in (deploy / "Dockerfile").read_text()
        assert is_built == ("--scheduler-cls" in choice.serve_args) == (choice is decision)
    assert json.loads(decision.serve_args[-1]) == {"perfmodel": {"policy": "edf", "slo": "0.2s,0.1s"}}
    assert tomllib.loads((deploy / "scenario.toml").read_text())["policy"] == "edf"
    repeated = perfmodel.compare(scenario=deploy / "scenario.toml", no_bound=True).policies["edf"]
    assert min(each.attainment for each in repeated.classes.values()) == decision.attainment
    assert CAVEAT in Path("out/report.md").read_text()
    plan("out", **bursts)
    assert not (deploy / "stock").exists() and not (deploy / "Dockerfile").exists()


def test_a_plan_over_time_sizes_the_stock_fleet_as_it_would_alone(bursts):
    Path("demand.csv").write_text("start_s,rate\n0,2\n1800,2\n")
    given = bursts | {"demand": "demand.csv"}
    found, alone = (plan(None, **given, policy=name) for name in ("sjf", "fcfs"))
    assert found.decision.policy == "sjf" and CAVEAT in markdown(plan_summary(found))
    assert found.demand.static.peak_gpus < found.decision.stock.total_gpus == alone.demand.static.peak_gpus


def test_capacity_names_the_plugin(bursts):
    found = perfmodel.capacity(**SMALL | bursts, preset="vllm", gpus=1, policy="edf")
    assert found.needs == [NEED, CLIENT_NEED]
