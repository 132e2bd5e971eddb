"""Priority tiers, from the flags to the output."""

import pytest

from tests.cli.running import FCFS, answer, read_rows, refusal, run, write_trace


def six_requests(second_class="b"):
    """Far apart, so each runs alone: both classes in each of three tiers."""
    rows = [(10 * at, 100, 10 * (at + 1), ("a", second_class)[at % 2], at // 2) for at in range(6)]
    return f"--trace {write_trace(rows, ('class', 'tier'))} --replicas 1"


def test_a_tiers_limit_beats_a_classs():
    command = f"{FCFS} {six_requests()} --slo 9s, --slo b=1us, --slo tier0=9s, --slo tier2=1us,"
    result = answer(command)
    fcfs = result["policies"]["fcfs"]
    assert result["tier_slos"] == {"0": {"ttft_s": 9, "tpot_s": None}, "2": {"ttft_s": 1e-6, "tpot_s": None}}
    tiers = fcfs["tiers"].values()
    assert [tier["attainment"] for tier in tiers] == [1, 0.5, 0]
    assert [tier["misses"]["infeasible"] for tier in tiers] == [0, 1, 2]
    assert [tier["goodput_tps"] for tier in tiers] == pytest.approx([30 / 50, 30 / 50, 0])
    assert "tier1 fcfs" in " ".join(run(command).stdout.split())


def test_a_class_keeps_its_name_and_an_unknown_tier_is_refused():
    result = answer(f"{FCFS} {six_requests('tier0')} --slo 9s, --slo tier0=1us,")
    assert [tier["attainment"] for tier in result["policies"]["fcfs"]["tiers"].values()] == [0.5] * 3
    assert "tier3" in refusal(f"{FCFS} {six_requests()} --slo tier3=1s,")
    assert "--tiers" in refusal("trace show --tier-mix gaussian")
    assert "256" in refusal("trace show --tiers 257")


def test_drawn_tiers_replace_a_files_and_are_exported():
    assert list(answer(f"trace show {six_requests()} --tiers 1")["tiers"]) == ["0"]
    drawn = "--trace chatbot --duration 1m --tiers 3"
    run(f"trace export {drawn} --out out.csv")
    tiers = [row["tier"] for row in read_rows("out.csv")]
    shown = answer(f"trace show {drawn}")["tiers"]
    assert {tier: group["requests"] for tier, group in shown.items()} == {t: tiers.count(t) for t in "012"}
    assert "tier2" in run(f"trace show {drawn}").stdout


def test_a_policy_with_no_token_budget_is_held_against_its_own_bound():
    # The prompt takes one step whole, or 250 steps of several milliseconds in chunks of 8.
    case = f"--trace {write_trace([(0, 2000, 1), (10, 4, 1)])} --replicas 1 --chunk 8 --slo 300ms,"
    command = f"compare {case} --policy fcfs --policy orca"
    result = answer(command)
    shares = [(each["bound_share"], each["share_of_bound"]) for each in result["policies"].values()]
    assert (result["bound_share"], shares) == (1, [(0.5, 1), (1, 1)])
    assert "fcfs: up to 8 tokens a step, for which the bound is 50.0%" in run(command).stdout


@pytest.mark.parametrize(("objective", "share"), [("requests", 15 / 18), ("tokens", 310 / 480)])
def test_values_multiply(objective, share):
    # The values are 4, 8, 1, 2, 1, 2 and the outputs 10 to 60. The last two requests miss.
    case = f"{six_requests()} --slo 9s, --slo tier2=1us, --value tier0=4 --value b=2 --objective {objective}"
    fcfs = answer(f"compare {case} --policy fcfs")["policies"]["fcfs"]
    assert (fcfs["weighted_attainment"], fcfs["share_of_bound"]) == pytest.approx((share, 1))
    assert answer(f"bound {case}")["share"] == pytest.approx(share)
    assert f"{int(share * 1000) / 10}%" in run(f"compare {case} --policy fcfs").stdout


@pytest.mark.parametrize("value", ["4", "a=0", "a=nan", "a=x", "tier7=2", "a=2 --value a=3"])
def test_bad_values_are_refused(value):
    assert "--value" in refusal(f"bound {six_requests()} --value {value}")
