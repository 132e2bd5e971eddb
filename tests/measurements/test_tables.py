"""Summary rows and measured traces."""

import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.measurements import Load, read_measurements
from perfmodel.workload import ideal_hit_tokens

LOAD = "input_tokens,output_tokens,concurrency"
TRACE = "arrival_s,input_tokens,output_tokens,ttft_s,e2e_s"
ROW = {
    "model": "Qwen/Qwen3-32B-FP8",
    "hardware": "H100",
    "tensor_parallel_size": 2,
    "input_tokens": 1024,
    "output_tokens": 128,
    "concurrency": 8,
    "engine_version": "0.10",
    "ttft_ms": 250.5,
    "tpot_s": 0.02,
}
CSV = ",".join(ROW) + "\n" + ",".join(map(str, ROW.values()))
SPREADSHEET = (
    "\ufeffRuns\r\n" + ";".join(ROW).upper() + "\r\nqwen3-32b-fp8; h100;2,0;1.024;128;8;0.10;250,5;0,02"
)


@pytest.mark.parametrize(
    "content",
    [CSV, [ROW], gzip.compress(CSV.encode(), mtime=0), SPREADSHEET, pd.DataFrame([ROW]).to_parquet()],
    ids=["csv", "json lines", "gzip", "spreadsheet", "parquet"],
)
def test_every_form_of_a_summary_gives_the_same_run(read, content):
    (run,) = read(content)
    assert run.recorded == {"model": "qwen3-32b", "weights": "fp8", "hardware": "h100", "tp": 2}
    assert run.work == Load(1024, 128, True, 8, None, 1.0, None)
    assert run.engine_version == "0.10"
    assert_allclose([run.ttft_s, run.tpot_s], [[0.2505], [0.02]])


def test_empty_cells_record_nothing(read):
    first, second = read(
        f"{LOAD},request_rate,max_num_seqs,requests,ttft_ms\n9,9,4,inf,64,40,\n9,9,,2.5,,,\n"
    )
    assert (first.recorded, second.recorded) == ({"max_batch": 64}, {})
    assert first.work == Load(9, 9, True, 4, None, 1.0, 40)
    assert second.work == Load(9, 9, True, None, 2.5, 1.0, None)
    assert np.isnan([*second.ttft_s, *second.tpot_s, second.peer_ttft_s]).all()
    assert second.place.endswith("measured, row 2")


def test_impossible_measurements_are_counted(read):
    with pytest.warns(PerfmodelWarning, match="3 of 4 values of TTFT.*row 2"):
        runs = read(f"{LOAD},ttft_ms\n9,9,1,5\n9,9,1,0\n9,9,1,-1\n9,9,1,inf\n")
    assert_allclose([run.ttft_s[0] for run in runs], [0.005, np.nan, np.nan, np.nan])


def test_a_misspelt_column_is_named(read):
    with pytest.warns(PerfmodelWarning, match="'hardwre' .did you mean 'hardware'"):
        read(f"{LOAD},hardwre\n9,9,1,h100\n")


@pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("input_tokens,output_tokens\n9,9", "no concurrency column"),
        (f"{LOAD}\n9,9,1\n9,9,", "row 2.*no load"),
        (f"{LOAD}\n9,9,1\n9,9,1.5", "row 2.*concurrency is '1.5'"),
        (f"{LOAD}\n9,0,1", "row 1.*output_tokens is '0'"),
        (f"{LOAD},request_rate\n9,9,1,-2", "request_rate is '-2'"),
        (f"model,{LOAD}\nqwen3-32b,9,9,1\nTotal,9,9,1", "row 2.*row of totals"),
        (f"{LOAD},ttft\n9,9,1,5", "no unit"),
        (f"{LOAD},ttft_s,ttft_ms\n9,9,1,1,5", "both ttft_ms and ttft_s"),
        ("arrival_s,input_tokens,output_tokens\n0,9,9", "without measurements"),
        (f"{TRACE}\n1,9,9,1,2\n0,9,9,2,1", "row 2.*at least its TTFT"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_measurements_follow_their_requests_through_sorting_and_failures(read):
    rows = "5,32,3,0.5,0.9,1 2\n1,32,0,0,0,3 4\n2,32,1,0.2,0.2,1 5\n3,32,2,0.3,0.4,6 7\n4,32,2,,,8 9\n"
    with pytest.warns(PerfmodelWarning) as caught:
        (run,) = read(f"{TRACE},hash_ids\n{rows}")
    assert any("left out 1 of 5" in str(warning.message) for warning in caught)
    assert run.work.trace.rows.tolist() == [2, 3, 4, 0]
    assert ideal_hit_tokens(run.work.trace).tolist() == [0, 0, 0, 16]
    assert_allclose(run.ttft_s, [0.2, 0.3, np.nan, 0.5])
    assert_allclose(run.tpot_s, [np.nan, 0.1, np.nan, 0.2])


def test_real_summary_rows_match_a_plain_reading(shared_data):
    path = shared_data / "closed_loop.csv"
    rows = csv.DictReader(path.read_text().splitlines())
    for run, row in zip(read_measurements(path).runs, rows, strict=True):
        assert {key: str(value) for key, value in run.recorded.items()} == dict(list(row.items())[:5])
        assert (run.work.clients, run.engine_version) == (int(row["concurrency"]), row["engine_version"])
        found = [run.ttft_s[0], run.tpot_s[0], run.peer_ttft_s, run.peer_tpot_s]
        assert_allclose(found, [float(cell or "nan") / 1000 for cell in list(row.values())[-4:]])


@pytest.mark.parametrize(
    ("name", "ttft_s", "tpot_s"),
    [("llama-3.1-8b_rtx-4090", 65.5, 0.0324), ("qwen3-32b_rtx-pro-6000_tp2", 36.9, 0.0803)],
)
def test_real_traces_give_their_published_means(shared_data, name, ttft_s, tpot_s):
    (run,) = read_measurements(shared_data / "open_loop" / f"{name}.jsonl").runs
    assert_allclose([run.ttft_s.mean(), run.tpot_s.mean()], [ttft_s, tpot_s], rtol=0.002)
