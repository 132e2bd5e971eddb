"""The whole loop on a real llama-server. `make bench-server` judges its times; this does not."""

import csv

import pytest

import perfmodel
from benchmarks import tiny_llama


def test_profile_fit_replay_and_validate(tmp_path):
    if (program := tiny_llama.find_server()) is None:
        pytest.skip(tiny_llama.MISSING)
    tiny_llama.write_model(model := tmp_path / "tiny.gguf", layers=2, hidden=256)
    # The last request overflows its slot, which this server does not call an error.
    (trace := tmp_path / "t.csv").write_text(
        "arrival_s,input_tokens,output_tokens\n0,50,8\n0.01,120,12\n0.02,30,1\n0.03,2040,32\n"
    )
    out = tmp_path / "out"
    with tiny_llama.serving(program, model) as url:
        summary = perfmodel.profile(
            "endpoint", out, url=url, quick=True, max_input=128, chunk=tiny_llama.CHUNK
        )
        run = perfmodel.profile("endpoint", out, url=url, trace=trace)
    assert summary["libraries"].startswith("llama.cpp b") and summary["assumed"] == []
    assert (summary["limits"]["max_batch"], summary["limits"]["kv_tokens"]) == (4, 8192)
    # On a busy machine, a client may start too late to meet the others.
    assert set(summary["failures"]) <= {"not run together"}
    with open(summary["file"], newline="") as file:
        prefills = [row for row in csv.DictReader(file) if row["kind"] == "prefill"]
    assert [int(row["cached_tokens"]) // 4 for row in prefills if row["prefix_tokens"] != "0"] == [16]
    assert run["failures"] == {"cut output": 1}
    rows = perfmodel.validate(run["file"], timings=[str(out)]).rows
    assert sorted(row.input_tokens for row in rows) == [30, 50, 120, 2040]
    assert all(row.ttft_s > 0 and row.measured_ttft_s > 0 for row in rows)
