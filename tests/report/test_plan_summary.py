"""What `plan` prints: that it fits a screen, and claims no more than was shown."""

import re
from dataclasses import replace

import pytest

import perfmodel
from perfmodel.planning.results import TierSaving
from perfmodel.report.pages.plan import plan_summary
from perfmodel.report.terminal import show
from tests.cli.running import answer, run

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

MIXED = "plan --trace mixed --duration 20s --samples 1 --policy fcfs --policy edf --policy sjf"
BUSY = {"request_rate": 40, "input_len": 4000, "output_len": 20, "duration": "5s", "slo": "1s,100ms"}


@pytest.fixture(scope="module")
def plan():
    return perfmodel.plan(**BUSY, policy="fcfs", samples=0)


@pytest.fixture
def printed(capsys):
    def text_of(plan, **changes):
        show(plan_summary(replace(plan, decision=replace(plan.decision, **changes)) if changes else plan))
        return capsys.readouterr().out

    return text_of


def height(text):
    return sum(-(-len(line) // 100) or 1 for line in text.splitlines())


def unwrapped(text):
    return " ".join(text.split())


def rival(decision, replicas, **changes):
    gpus = replicas * decision.deployment.gpus
    sizes = {"replicas": replicas, "gpus": gpus, "total_replicas": replicas, "total_gpus": gpus}
    return replace(decision, **sizes | changes)


@pytest.mark.parametrize(
    "options", ["", "--search --chunk 1024 --max-batch 256 --price 4.5 --spares 1 --margin 15%"]
)
def test_the_decision_leads_and_the_answer_fits_a_screen(options):
    result, decision = run(f"{MIXED} {options}"), answer(f"{MIXED} {options}")["decision"]
    text, (low, high) = unwrapped(result.stdout), decision["gpus_range"]
    assert height(result.stdout) <= 24 and result.stderr.count("Assumed:") <= 3
    assert text.startswith(f"You need {decision['total_gpus']} gb200 GPUs")
    assert all(need in text for need in decision["needs"])
    assert f"90% range {low} {f'to {high}' if high else 'or more'} GPUs" in text
    assert ("vllm serve" in text) == (decision["pools"] is None) == ("Decode " not in text)
    assert ("--search tries" in text) == (not options)
    assert (f"{decision['total_gpus'] * 4.5 * 730:,.0f} a month" in text) == bool(options)
    (floor,) = re.findall(r"[Nn]o scheduler[^.]*", text)
    assert f"{decision['floor_gpus']} GPU" in floor and "our step times" in floor


def test_upside_has_its_needs_and_its_worst_wait_but_no_command(plan, printed):
    decision = rival(plan.decision, 8, worst_ttft_s=4.7)
    needs = ["the priced scheduler (not in vLLM)"]
    priced = rival(decision, 7, policy="priced", worst_ttft_s=57.0, needs=needs)
    text = printed(replace(plan, decision=decision), upside=[priced] * 30)
    assert "priced: 28 GPUs, worst TTFT 57 s against 4.7 s. Needs the priced scheduler" in unwrapped(text)
    assert height(text) <= 24 and re.search(r"--json has \d+ more", unwrapped(text))
    only = printed(replace(plan, decision=None, recommended=replace(plan.recommended, policy="priced")))
    assert "Nothing that can be installed" in only and "priced meets it" in only and "vllm serve" not in only


@pytest.mark.parametrize(("replicas", "is_said"), [(59, False), (55, True)])
def test_one_replica_among_many_is_no_finding(plan, printed, replicas, is_said):
    large = replace(plan, decision=rival(plan.decision, 60))
    assert ("Upside" in printed(large, upside=[rival(plan.decision, replicas)])) == is_said
    saving = TierSaving(240, 240 - 4 * replicas, "cascade")
    assert ("NVMe saves" in printed(replace(plan, tier_savings={"nvme": saving}))) == is_said


def test_no_tier_is_said_to_cost_gpus_or_has_flags_once_it_is_left_out(plan, printed):
    savings = {"nvme": TierSaving(40, -8, "cascade"), "dram": TierSaving(40, 0, "cascade")}
    text = unwrapped(printed(replace(plan, tier_savings=savings)))
    assert text.count("saves no GPU and can be left out") == 2
    assert "costs" not in text and "offloading" not in text
    # NVMe is reached through DRAM, which must then stay.
    savings["nvme"] = TierSaving(40, 8, "cascade")
    assert "DRAM alone saves no GPU; NVMe saves 8 GPUs." in printed(replace(plan, tier_savings=savings))


@pytest.mark.parametrize("weights", ["nvfp4", "fp8"])
def test_precisions_that_differ_are_pointed_out(plan, printed, weights):
    other = rival(
        plan.decision, 9, deployment=replace(plan.decision.deployment, hardware="b200", weights=weights)
    )
    text = unwrapped(printed(plan, alternatives=[plan.decision, other]))
    assert f"b200 TP4, {weights} weights, fp8 KV: 36 GPUs" in text
    assert ("quality" in text) == (weights == "fp8")


def test_a_plain_load_balancer_has_its_own_count(plan, printed):
    routed = replace(plan, decision=rival(plan.decision, 8, router="prefix-aware"))
    assert "load balancer, it takes 44 GPUs" in unwrapped(
        printed(routed, load_balancer=rival(plan.decision, 11))
    )
    assert "load balancer, no count" in unwrapped(printed(routed, load_balancer=None))


def test_where_nothing_suffices_the_nearest_and_a_remedy_are_given():
    text = unwrapped(run("plan --trace chatbot --duration 5s --slo 1ms, --policy fcfs --no-bound").stdout)
    assert (
        "Nearest fcfs on gb200" in text and "Loosen that limit (--slo)" in text and "vllm serve" not in text
    )


def test_a_saving_that_the_margin_undoes_is_no_upside(plan, printed):
    sized = replace(plan, decision=rival(plan.decision, 6))
    fewer = rival(plan.decision, 5)
    assert "Upside" in printed(sized, upside=[fewer])
    assert "Upside" not in printed(sized, upside=[replace(fewer, total_gpus=sized.decision.total_gpus)])


def test_rivals_whose_limits_were_not_searched_take_at_most_their_counts(plan, printed):
    routed = replace(plan, decision=rival(plan.decision, 8, router="prefix-aware", searched=256))
    others = {"load_balancer": rival(plan.decision, 11), "runner_up": rival(plan.decision, 9)}
    text = unwrapped(printed(routed, alternatives=[routed.decision], **others))
    assert "it takes at most 44 GPUs" in text and "KV: at most 36 GPUs" in text


@pytest.mark.parametrize(("max_batch", "is_said"), [(128, False), (256, True)])
def test_cascade_is_not_compared_in_silence_under_limits_that_hold_it_back(plan, printed, max_batch, is_said):
    limits = replace(plan.stock.deployment, chunk=256, max_batch=max_batch)
    cascade = replace(plan.stock, policy="cascade", is_stock_policy=False, deployment=limits)
    assert (
        "unfair to cascade" in unwrapped(printed(replace(plan, policies={"cascade": cascade})))
    ) == is_said
