"""A DataFrame gives what the file of the same rows gives."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import perfmodel
from perfmodel.files import held_file
from perfmodel.notebook.frames import with_frames_named
from perfmodel.workload.demand_reader import read_demand
from tests.cli.running import run

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
V1 = Path(__file__).parents[1] / "released" / "v1"
START = pd.Timestamp("2026-03-02 09:00")
LOG = pd.DataFrame(
    {
        "arrival_s": [0.0, 0.25, 1.5, 4.0],
        "input_tokens": [1024, 1536, 512, 1024],
        "output_tokens": [5, 7, 2, 9],
        "class": ["chat", "code", "chat", "chat"],
        "hash_ids": [[1, 2], [1, 2, 3], [4], [4, 5]],
    }
)
GAPS, UNTIMED = pd.to_timedelta(LOG.arrival_s.to_numpy(), unit="s"), LOG.drop(columns="arrival_s")
SHAPES = {
    "plain": LOG,
    "nullable": LOG.convert_dtypes(),
    "arrow": LOG.convert_dtypes(dtype_backend="pyarrow"),
    "categories": LOG.astype({"class": "category", "output_tokens": "category"}),
    "objects": LOG.astype(object),
    "floats": LOG.astype({"input_tokens": float}),
    "shuffled": LOG.iloc[[2, 0, 3, 1]],
    "dates": LOG.assign(arrival_s=START + GAPS),
    "zoned dates": LOG.assign(arrival_s=(START + GAPS).tz_localize("Asia/Tokyo").as_unit("ms")),
    "durations": LOG.assign(arrival_s=GAPS),
    "durations with no unit": UNTIMED.assign(timestamp=GAPS),
    "index": LOG.set_index("arrival_s"),
    "index and column": LOG.set_index("arrival_s", drop=False),
    "two indexes": LOG.set_index(["class", "arrival_s"]),
    "index of dates": UNTIMED.set_index(START + GAPS),
    "named index of dates": UNTIMED.set_index((START + GAPS).rename("timestamp")),
    "index of durations": UNTIMED.set_index(GAPS),
    "arrays": LOG.assign(hash_ids=LOG.hash_ids.map(np.array)),
    "wide ids": LOG.assign(hash_ids=[[2**64 - each for each in ids] for ids in LOG.hash_ids]),
    "other columns": LOG.assign(mixed=[1, "a", None, object()], empty=[{}] * 4).join(
        pd.Series(range(4), name=7)
    ),
}
QUICK = {"slo": "2s,100ms", "policy": "fcfs", "no_bound": True}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frame_is_read_as_its_file_is(shape, tmp_path):
    LOG.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    before = SHAPES[shape].copy()
    found, expected = (perfmodel.show_trace(trace=each) for each in (SHAPES[shape], tmp_path / "log.jsonl"))
    assert found["name"].startswith("dataframe-")
    assert {**found, "name": "", "assumptions": []} == {**expected, "name": "", "assumptions": []}
    assert (found["duration_s"], found["ideal_hit_rate"]) == (4, 1536 / 4096)
    pd.testing.assert_frame_equal(SHAPES[shape], before)
    assert held_file(found["name"]) is None


def test_a_frame_that_changes_in_place_is_read_again():
    log = LOG.drop(columns="hash_ids")
    short = perfmodel.predict(100, trace=log).ttft_limit_s
    log["input_tokens"] *= 8
    assert perfmodel.predict(100, trace=log).ttft_limit_s > 2 * short


def test_frames_are_merged_and_their_columns_mapped():
    theirs = LOG.drop(columns=["class", "hash_ids"]).rename(columns={"input_tokens": "n"})
    found = perfmodel.show_trace(trace={"a": theirs, "b": theirs[:3]}, column={"input": "n"})
    assert found.to_frame().set_index("class").requests.to_dict() == {"a": 4, "b": 3}


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (LOG[:0], "no rows"),
        (pd.DataFrame(), "no rows"),
        (LOG.assign(input_tokens=pd.array([9, None, 9, 9], "Int64")), "row 2: input_tokens is missing"),
        (LOG.assign(output_tokens=[1, 2, "many", 4]), "row 3: output_tokens is 'many'"),
        (LOG.assign(arrival_s=[START, pd.NaT, START, START]), "row 2: arrival_s is missing"),
        (pd.concat([LOG, LOG.input_tokens], axis=1), "more than one input_tokens"),
    ],
)
def test_a_bad_frame_is_refused_by_its_row(frame, cause):
    with pytest.raises(perfmodel.InputError, match=f"^dataframe-.*{cause}"):
        perfmodel.show_trace(trace=frame)


def test_a_report_keeps_its_frame_so_that_its_command_and_scenario_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("perfmodel.report.folder._images", lambda figures: {})
    monkeypatch.setattr("perfmodel.report.html.html", lambda blocks: "")
    decision = perfmodel.plan(trace=LOG, **QUICK, samples=0, out="tp=4").decision
    words = shlex.split(re.search(r"^perfmodel plan .*", Path("tp=4/report.md").read_text(), re.M)[0])
    assert (
        "4 requests"
        in run(shlex.join(["trace", "show", "--trace", words[words.index("--trace") + 1]])).stdout
    )
    shutil.move("tp=4", "moved")
    again = perfmodel.compare(scenario="moved/deploy/scenario.toml")
    assert (again.gpus, again.trace.requests) == (decision.gpus, 4)
    assert again.requests().ttft_s.max() == pytest.approx(decision.worst_ttft_s)


def test_a_demand_is_a_series_over_dates():
    rates = pd.Series([2.0, 8.5, 4.0], pd.period_range(START, periods=3, freq="h"), name="rate")
    named, _held = with_frames_named({"demand": rates})
    demand = read_demand(named["demand"])
    assert (demand.start_s.tolist(), demand.rate.tolist()) == ([0, 3600, 7200], [2, 8.5, 4])


def test_measurements_are_a_frame(tmp_path):
    runs = pd.read_csv(V1 / "summary.csv")
    found = perfmodel.validate(runs).to_frame()
    pd.testing.assert_frame_equal(found, perfmodel.validate(V1 / "summary.csv").to_frame())
    assert found.measured_ttft_s.tolist() == [0.25]
    report = perfmodel.calibrate(file=runs, out=tmp_path)
    assert report.source in (tmp_path / "bundle.json").read_text()
    assert report.to_frame().after_tpot_mape.item() == report.after.tpot_mape
    assert "<table" in report._repr_html_()
