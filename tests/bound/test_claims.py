"""What is printed about a bound or a floor is true of simulated policies."""

import re

import pytest

import perfmodel
from tests.cli.running import run
from tests.planning.cases import MIXED, flags, worst

# A small token budget wastes most of each step, and `orca` does not keep to it.
SMALL_BUDGET = {
    "request_rate": 20,
    "input_len": 2000,
    "output_len": 2,
    "duration": "20s",
    "slo": "2s,2s",
    "chunk": 64,
}
CLAIM = re.compile(r"at most [\d>]|at least \d|(any|[Nn]o) scheduler|bound is [\d>]|No number of replicas")
CONDITION = re.compile(r"given this deployment, ([\d,]+) tokens a step, batches of \d+ and our step times")


def budgets_claimed(text):
    """The token budget in the condition of each sentence that states a bound or a floor."""
    claims = [sentence for sentence in re.split(r"\.\s|\n", text) if CLAIM.search(sentence)]
    conditions = [CONDITION.search(sentence) for sentence in claims]
    assert all(conditions), claims
    return [int(each[1].replace(",", "")) for each in conditions]


def test_a_policy_that_sets_the_token_budget_aside_contradicts_nothing(tmp_path):
    floor = perfmodel.upper_bound(**SMALL_BUDGET).floor_replicas
    options = SMALL_BUDGET | {"replicas": floor - 1}
    fcfs, orca = perfmodel.compare(**options, policy=["fcfs", "orca"]).policies.values()
    assert fcfs.attainment <= fcfs.bound_share < 0.99 < orca.attainment <= orca.bound_share

    bound = run(f"bound {flags(options)} --out {tmp_path}/bound").stdout
    assert budgets_claimed(bound) == [64, 64]
    compared = run(f"compare {flags(options)} --policy fcfs --policy orca --out {tmp_path}/compare").stdout
    assert budgets_claimed(compared) == [orca.chunk, 64, orca.chunk]
    for name in ("report.md", "report.html"):
        assert set(budgets_claimed((tmp_path / "bound" / name).read_text())) == {64}
        assert budgets_claimed((tmp_path / "compare" / name).read_text()) == [orca.chunk, 64, orca.chunk]


def test_a_plans_floor_covers_every_policy_and_deployment_that_it_tried():
    def planned(**more):
        return perfmodel.plan(**SMALL_BUDGET | {"samples": 0, "policy": "fcfs"} | more)

    alone, beside_orca = planned().decision.floor_gpus, planned(policy=["fcfs", "orca"])
    assert beside_orca.decision.floor_gpus <= beside_orca.policies["orca"].gpus < alone
    listed = planned(chunk=[64, 2048], tp=[2, 4])
    each = [planned(chunk=2048, tp=tp).decision.floor_gpus for tp in (2, 4)]
    assert listed.decision.floor_gpus == min(each) <= listed.decision.gpus < alone


def test_a_plans_floor_does_not_give_up_a_small_class(tmp_path):
    rows = [f"{at / 10},{'20000,2,long' if at % 10 == 0 else '100,2,short'}" for at in range(100)]
    (path := tmp_path / "two.csv").write_text(
        "\n".join(["arrival_s,input_tokens,output_tokens,class", *rows])
    )
    options = {"trace": path, "load": 10, "slo": "4s,2s", "target": 0.85}
    found, plan = perfmodel.upper_bound(**options), perfmodel.plan(**options, policy="fcfs", samples=0)
    assert found.floor_replicas < found.class_floor_replicas == plan.floor_replicas <= plan.stock.replicas


@pytest.mark.parametrize("more", [{}, {"objective": "tokens"}, {"tiers": 2, "slo": ["3s,40ms", "tier0=1s,"]}])
def test_no_policy_meets_every_class_below_their_floor(more):
    options = MIXED | {"load": 6, "target": 0.8} | more
    found = perfmodel.upper_bound(**options)
    assert found.class_floor_replicas >= found.floor_replicas > 1
    for policy in ("fcfs", "sjf", "edf"):
        assert worst(options, policy, found.class_floor_replicas - 1) < 0.8


def test_both_floors_are_printed_with_their_condition():
    text = run(f"bound {flags(MIXED)} --replicas 1").stdout
    assert "95% overall takes at least" in text and "95% in each class takes at least" in text
    assert budgets_claimed(text) == [512] * 3
