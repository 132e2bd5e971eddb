import gzip

import numpy as np
import pandas as pd
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.latency.import_timings import main
from perfmodel.latency.kernels.timings import read_timings, write_timings
from perfmodel.latency.sources import SHIPPED
from tests.latency.conftest import write_csv

CLEAN = "format_version,family,dtype,m,n,k,seconds\n1,gemm,bf16,1,1024,64,0.0005\n1,gemm,fp8,2,1024,64,0.25\n"
THEIRS = {"framework": "VLLM", "version": "0.1", "device": "GPU"}


def read(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_timings([tmp_path / name])


def as_lists(table):
    return {name: column.tolist() for name, column in table.rows.items()}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "My timings\n\n" + CLEAN.upper().replace(",", " , ") + ",,,,,,\n",
        CLEAN.replace("1024", "1024.0"),
        gzip.compress(CLEAN.encode()),
    ],
)
def test_spreadsheet_forms_read_alike(tmp_path, saved):
    expected = {
        "dtype": ["bf16", "fp8"],
        "m": [1, 2],
        "n": [1024] * 2,
        "k": [64] * 2,
        "seconds": [5e-4, 0.25],
    }
    assert as_lists(read(tmp_path, saved)["gemm"]) == expected


def test_failed_measurements_are_left_out_and_counted(tmp_path):
    failed = "".join(f"1,gemm,bf16,4,64,64,{time}\n" for time in ("NaN", "0", "-1", "inf", ""))
    with pytest.warns(PerfmodelWarning, match=r"5 of 7 rows are left out.*row 3 \(line 4\)"):
        assert len(read(tmp_path, CLEAN + failed)["gemm"]) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("fp8", "int3"), r"row 2 .*dtype is 'int3'.*one of bf16"),
        (CLEAN.replace(",2,", ",0,"), r"row 2 .*m is '0'"),
        (CLEAN.replace(",2,", ",2.5,"), r"row 2 .*whole number"),
        (CLEAN.replace(",2,", ","), r"row 2 .*cell"),
        (CLEAN.replace("0.25", "3 ms"), r"row 2 .*seconds is '3 ms'"),
        (CLEAN.replace("seconds", "ms"), "no seconds column"),
        (CLEAN.replace(",k,", ",depth,"), "no k column"),
        (CLEAN.replace("1,gemm", "2,gemm"), "Upgrade"),
        (CLEAN.replace("gemm,fp8", "all_reduce,fp8"), "one family"),
        ("", "empty"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read(tmp_path, content)


def test_a_mistyped_optional_column_is_not_ignored_in_silence(tmp_path):
    columns = "kv_dtype,heads,kv_heads,head_dim,batch,context,windw"
    path = write_csv(tmp_path / "t.csv", "decode_attention", columns, [("fp8", 8, 1, 64, 1, 9, 128, 1e-5)])
    with pytest.warns(PerfmodelWarning, match="Did you mean 'window'"):
        read_timings([path])


def test_folders_pool_one_device_only(tmp_path):
    for missing in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=r"no timing tables|does not exist"):
            read_timings([missing])
    (tmp_path / "more").mkdir()
    first = write_csv(tmp_path / "a.csv", "gemm", "dtype,m,n,k", [("bf16", 1, 8, 8, 0.5)])
    write_csv(tmp_path / "more" / "b.csv", "gemm", "dtype,m,n,k", [("bf16", 2, 8, 8, 0.5)])
    assert len(read_timings([tmp_path, first])["gemm"]) == 2
    write_csv(tmp_path / "c.csv", "gemm", "dtype,m,n,k", [("bf16", 3, 8, 8, 0.5)], device="H100")
    with pytest.raises(InputError, match="H100 and NVIDIA GB200 are mixed"):
        read_timings([tmp_path])


def test_written_tables_read_back(tmp_path):
    table = read_timings([write_csv(tmp_path / "a.csv", "gemm", "dtype,m,n,k", [("fp8", 1, 8, 8, 0.5)])])[
        "gemm"
    ]
    write_timings(table, tmp_path / "a.parquet")
    again = read_timings([tmp_path / "a.parquet"])["gemm"]
    assert (as_lists(again), again.device) == (as_lists(table), "NVIDIA GB200")


def test_aiconfigurator_units_and_traps(tmp_path):
    gemm = {"op_name": "gemm", "gemm_dtype": ["fp8_block", "bfloat16", "fp8"], "m": 1, "n": 8, "k": 8}
    pd.DataFrame(THEIRS | gemm | {"latency": [9.0, 2.0, 0.0]}).to_parquet(tmp_path / "gemm.parquet")
    ring = {"op_name": "all_reduce", "num_gpus": 2, "message_size": 128, "latency": [1.0, 5.0]}
    pd.DataFrame(THEIRS | ring | {"backend": ["vllm_graph", "vllm_eager"]}).to_parquet(tmp_path / "c.parquet")
    nccl = {"op_name": ["all_gather", "all_reduce", "all_reduce"], "nccl_dtype": ["half", "half", "int8"]}
    pd.DataFrame(THEIRS | ring | nccl | {"latency": [2.0, 3.0, 4.0]}).to_parquet(tmp_path / "n.parquet")
    with pytest.warns(PerfmodelWarning) as caught:
        tables = read_timings([tmp_path])
    assert "1 fp8_block rows" in str(caught[0].message)
    assert "The first is row 3" in str(caught[1].message)
    assert as_lists(tables["gemm"]) == {"dtype": ["bf16"], "m": [1], "n": [8], "k": [8], "seconds": [0.002]}
    expected = {"backend": ["custom", "nccl"], "gpus": [2, 2], "bytes": [256, 256], "seconds": [0.001, 0.003]}
    assert as_lists(tables["all_reduce"]) == expected
    assert tables["all_reduce"].libraries == "nccl 0.1; vllm 0.1"


def test_aiconfigurator_experts_are_those_of_published_checkpoints(tmp_path):
    shape = {"hidden_size": 64, "inter_size": 32, "num_experts": 8, "topk": 2, "num_tokens": 5}
    rows = {
        "moe_dtype": ["fp8_block", "fp8", "w4a16_mxfp4", "bfloat16", "bfloat16"],
        "distribution": ["power_law_1.01"] * 4 + ["balanced"],
        "latency": [1.0, 2.0, 3.0, 4.0, 5.0],
    }
    split = {"op_name": "moe", "moe_tp_size": 2, "moe_ep_size": 4}
    pd.DataFrame(THEIRS | shape | split | rows).to_parquet(tmp_path / "moe.parquet")
    found = as_lists(read_timings([tmp_path])["moe"])
    assert (found.pop("dtype"), found.pop("seconds")) == (["fp8", "mxfp4", "bf16"], [0.001, 0.003, 0.004])
    expected = {"hidden": 64, "inner": 32, "experts": 8, "top_k": 2, "tp": 2, "ep": 4, "tokens": 5}
    assert found == {name: [size] * 3 for name, size in expected.items()}


def test_importer_reports_bad_input(tmp_path, capsys):
    assert main([str(tmp_path), str(tmp_path / "out")]) == 2
    assert "no timing tables" in capsys.readouterr().err


def test_shipped_tables_are_the_importers_output(shared_data, tmp_path):
    source = ["--source", "aiconfigurator-core 0.12.0"]
    assert main([str(shared_data / "kernels" / "gb200"), str(tmp_path), *source]) == 0
    for name in (
        f"{family}.parquet"
        for family in (
            "gemm",
            "prefill_attention",
            "decode_attention",
            "all_reduce",
            "moe",
            "int4_moe",
        )
    ):
        pd.testing.assert_frame_equal(
            pd.read_parquet(tmp_path / name), pd.read_parquet(SHIPPED / "gb200" / name)
        )


@pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
def test_older_aiconfigurator_tables_have_no_window(shared_data):
    tables = read_timings([shared_data / "kernels" / "a100_sxm"])
    assert len(tables) == 5
    assert np.all(tables["decode_attention"].rows["window"] == 0)
