"""The host's delay in every answer: two servers that differ in nothing else."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.estimators.labels import Source, collect
from perfmodel.options.declared import Query, Scenario
from perfmodel.report.pages.lookups import prediction_summary
from perfmodel.report.terminal import show
from perfmodel.sim import load_policy
from perfmodel.spec import Slo
from perfmodel.study.case import Case
from perfmodel.study.comparison import compare_policies
from perfmodel.study.isolated import isolated_ttft_s, resolve_slos
from perfmodel.study.prediction import predict_request
from tests.bound.cases import make_trace

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture
def servers(default_server):
    """With no delay, and with 0.5 s plus 0.1 ms a token."""

    def delayed(request_s, input_token_s):
        fitted = default_server.step_model
        host = fitted.host.model_copy(update={"request_s": request_s, "input_token_s": input_token_s})
        return default_server.with_fits(replace(fitted, host=host), default_server.latency_model)

    return delayed(0, 0), delayed(0.5, 1e-4)


def test_isolated_ttft_and_default_slos_include_it(servers):
    trace, tables = make_trace([0, 9], 3000, 20), [server.step_model.table for server in servers]
    quick_s, slow_s = (isolated_ttft_s(table, 512, trace.input_tokens, 1024) for table in tables)
    assert slow_s - quick_s == pytest.approx([0.8, 0.8])
    quick, slow = (resolve_slos([], trace, servers[0].deployment, table)["all"] for table in tables)
    assert (slow.ttft_s - quick.ttft_s, slow.tpot_s) == pytest.approx((10 * 0.8, quick.tpot_s))


def test_it_comes_out_of_the_budget_and_stays_out_of_l_r(servers, capsys):
    quick, slow = (predict_request(Scenario(slo="2s,"), server, Query(input=3000)) for server in servers)
    assert (quick.host_s, slow.host_s, slow.budget_s) == pytest.approx((0, 0.8, 2 - slow.latency_s))
    assert slow.restorable_bytes["dram"] < 0.7 * quick.restorable_bytes["dram"]
    assert (slow.latency_s, slow.zero_s, slow.ttft_limit_s) == (quick.latency_s, quick.zero_s, 2)
    show(prediction_summary(slow))
    assert "The host adds 800 ms" in capsys.readouterr().out


def test_the_estimators_labels_leave_it_out(servers):
    quick, slow = (
        collect(server.deployment, server.step_model.table, [Source("tool-agent", 200)], 0)
        for server in servers
    )
    for regime, runs in quick.items():
        assert len(runs.latency_s) > 0
        np.testing.assert_array_equal(slow[regime].latency_s, runs.latency_s)


def test_a_request_whose_delay_passes_its_limit_is_infeasible_in_causes_and_bound(servers):
    trace, slos = make_trace([0, 10], [100, 3000], 5), {"all": Slo(0.75, 1)}
    quick, slow = (
        compare_policies(Case(Scenario(), server, trace, slos, 1, 1.0), [load_policy("fcfs")])
        for server in servers
    )
    assert (quick.policies["fcfs"].attainment, quick.bound_share) == (1, 1)
    assert (slow.policies["fcfs"].attainment, slow.bound_share) == (0.5, 0.5)
    rows = slow.requests()
    assert list(rows["cause"]) == ["", "infeasible"]
    assert list(rows["host_s"]) == pytest.approx([0.51, 0.8])
    assert list(rows["queue_s"] + rows["restore_s"] + rows["prefill_s"]) == pytest.approx(
        list(rows["ttft_s"])
    )
    assert list(rows["prefill_s"] - rows["host_s"]) == pytest.approx(list(quick.requests()["prefill_s"]))
