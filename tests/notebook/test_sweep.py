from itertools import count, product

import numpy as np
import pandas as pd
import pytest

import perfmodel

QUICK = {"input_len": 2000, "output_len": 20, "duration": "3s", "no_bound": True, "policy": "fcfs"}


def test_each_row_is_what_compare_gives():
    fixed = QUICK | {"policy": ["fcfs", "sjf"], "replicas": 1}
    found = perfmodel.sweep(**fixed, request_rate=np.array([5, 40]), slo=("300ms,", "1s,"))
    points = list(product([5, 40], ["300ms,", "1s,"]))
    assert found[["request_rate", "slo"]].values.tolist() == [list(each) for each in points for _ in range(2)]
    frames = [perfmodel.compare(**fixed, request_rate=rate, slo=slo).to_frame() for rate, slo in points]
    expected = pd.concat(frames, ignore_index=True).drop(columns="engine_s")
    pd.testing.assert_frame_equal(found[expected.columns], expected)
    assert found.attainment.nunique() > 2


def test_limits_for_several_classes_are_one_value_and_frames_are_several():
    log = pd.DataFrame({"arrival_s": [0, 1, 2], "input_tokens": 9, "output_tokens": 9, "class": list("abb")})
    found = perfmodel.sweep(trace=[log, log[:2]], slo=["a=1ms,", "b=1s,"], policy="fcfs", no_bound=True)
    assert found.attainment.tolist() == pytest.approx([2 / 3, 1 / 2])
    assert found.trace.nunique() == 2


def test_a_deployment_that_cannot_run_keeps_its_row():
    with pytest.warns(perfmodel.PerfmodelWarning, match="tp=3 cannot run"):
        found = perfmodel.sweep(**QUICK, request_rate=5, slo="1s,", tp=[3, 4])
    assert found.attainment.isna().tolist() == found.reason.notna().tolist() == [True, False]


def test_rows_under_different_default_slos_are_warned_of():
    with pytest.warns(perfmodel.PerfmodelWarning, match="different SLOs"):
        perfmodel.sweep(**QUICK, request_rate=5, tp=[2, 4])


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"seed": range(100), "replicas": range(1, 101)}, "10,000 combinations, over the limit"),
        ({"seed": count()}, "limit"),
        ({"seed": []}, "empty list"),
        ({"replicas": [1, 2, 0]}, "--replicas 0"),
        ({"replica": [1, 2]}, "Did you mean 'replicas'"),
    ],
)
def test_bad_lists_are_refused_before_anything_runs(lists, cause, monkeypatch):
    monkeypatch.setattr("perfmodel.notebook.sweeping.open_case", None)
    with pytest.raises(perfmodel.InputError, match=cause):
        perfmodel.sweep(**lists)
