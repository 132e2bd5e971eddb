"""The searches alone, on scripted verdicts."""

import itertools
from dataclasses import replace

import pytest

from perfmodel.options.declared import Scenario
from perfmodel.planning.counting import Count, absorbed_growth, fewest_replicas
from perfmodel.planning.points import Verdict
from perfmodel.study.case import open_case


@pytest.fixture(scope="module")
def case():
    return open_case(Scenario(request_rate=1, input_len=100, output_len=10, duration="2h"))


def answered(search, attainment):
    """The search's answer, where a case attains `attainment(case)`."""
    reply = None
    try:
        while True:
            point = search.send(reply)
            summary = {"groups": {"all": {"attainment": attainment(point.case)}}}
            reply = point.given(summary) if isinstance(point, Verdict) else summary
    except StopIteration as stop:
        return stop.value


@pytest.mark.parametrize("start", [1, 2, 7, 40, 300])
@pytest.mark.parametrize("below", [lambda share: 0.98 * share, lambda share: 0.0], ids=["ramp", "cliff"])
def test_a_monotone_count_is_the_least_that_passes(case, start, below):
    for least in (*range(1, 45), 299, 300, 301, 4096):

        def attainment(tried, least=least):
            return 1.0 if tried.replicas >= least else below(tried.replicas / least)

        count = answered(fewest_replicas(case, "fcfs", start), attainment)
        assert count.replicas == least
        assert len(count.tried) <= (2 if start < 16 and least - start in (0, 1) else 26)


@pytest.mark.parametrize("start", [1, 4, 8])
def test_any_count_passes_and_all_that_were_tried_below_it_fail(case, start):
    for verdicts in itertools.product([False, True], repeat=7):
        passing = {*itertools.compress(range(1, 8), verdicts), *range(8, 100)}
        count = answered(fewest_replicas(case, "fcfs", start), lambda c, ok=passing: float(c.replicas in ok))
        assert count.replicas in {each for each in passing if each - 1 not in passing}
        assert count.replicas == min(passing & set(count.tried))
        assert count.replicas == 1 or count.replicas - 1 in count.tried


@pytest.mark.parametrize(("plateau", "most_tried"), [(0.9, 7), (0.0, 15)])
def test_the_search_ends_where_no_count_passes(case, plateau, most_tried):
    count = answered(fewest_replicas(case, "fcfs", 2), lambda tried: plateau)
    assert count.replicas is None
    assert len(count.tried) <= most_tried


@pytest.mark.parametrize("plateau", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("start", [1, 3, 40])
def test_verdicts_lead_a_search_to_the_same_counts(case, start, plateau):
    def asked(least, in_full):
        counts = []

        def attainment(tried):
            counts.append(tried.replicas)
            return plateau if tried.replicas >= least else 0.6

        return answered(fewest_replicas(case, "fcfs", start, in_full), attainment).replicas, counts

    for least in (1, 2, 5, 30, 400):
        assert asked(least, in_full=False) == asked(least, in_full=True)


@pytest.mark.parametrize("edge", [1.0, 1.1, 1.24, 1.7, 9.0])
def test_growth_is_just_under_the_edge(case, edge):
    count = Count(replace(case, replicas=5), "fcfs", 5, {})
    growth = answered(absorbed_growth(count), lambda tried: float(tried.speed <= edge))
    assert edge / max(1.25, edge) ** (1 / 8) <= 1 + growth <= edge


def test_growth_does_not_count_on_a_backlog_that_drains(case):
    half_loaded = replace(case, trace=case.trace.first(60), work_s=30.0)
    growth = answered(absorbed_growth(Count(half_loaded, "fcfs", 1, {})), lambda tried: 1.0)
    assert 0.7 < growth <= 1
