"""One contract for every trace format, then what is particular to each."""

import gzip
import warnings
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.workload import ideal_hit_tokens, load_trace
from tests.workload import exports
from tests.workload.oracle import requests, write_json_lines

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")

ROWS = [(0.0, 900, 1), (0.125, 1024, 2), (61.000001, 7, 300)]


def native(time_s, inputs, outputs, **more):
    return {"arrival_s": time_s, "input_tokens": inputs, "output_tokens": outputs, **more}


def azure(time_s, inputs, outputs, ending="0"):
    stamp = datetime(2023, 11, 16, 23, 59, 30) + timedelta(seconds=time_s)
    return {
        "TIMESTAMP": f"{stamp:%Y-%m-%d %H:%M:%S.%f}{ending}",
        "ContextTokens": inputs,
        "GeneratedTokens": outputs,
    }


def mooncake(time_s, inputs, outputs, **more):
    return {
        "timestamp": time_s * 1000,
        "input_length": inputs,
        "output_length": outputs,
        "hash_ids": [],
        **more,
    }


def bailian(time_s, inputs, outputs, **more):
    lengths = {"input_length": inputs, "output_length": outputs}
    return {"chat_id": 1, "parent_chat_id": -1, "timestamp": time_s, **lengths, "type": "default", **more}


def burstgpt(time_s, inputs, outputs):
    lengths = {"Request tokens": inputs, "Response tokens": outputs, "Total tokens": 0}
    return {"Timestamp": time_s, "Model": "GPT-4", **lengths, "Log Type": "default"}


def later_burstgpt(time_s, inputs, outputs):
    return {"Timestamp": time_s, "Session ID": None, "Elapsed time": 3} | burstgpt(time_s, inputs, outputs)


def vidur(time_s, inputs, outputs):
    return {"arrived_at": time_s, "num_prefill_tokens": inputs, "num_decode_tokens": outputs}


def gateway(time_s, inputs, outputs):
    return {"when": time_s * 1000, "sent": inputs, "got": outputs}


def aiperf(time_s, inputs, outputs):
    lengths = {"input_sequence_length": inputs, "output_sequence_length": outputs}
    metrics = {key: {"value": value, "unit": "tokens"} for key, value in lengths.items()}
    return {"metadata": {"request_start_ns": round(time_s * 1e6) * 1000}, "metrics": metrics}


def write_vllm_bench(path, rows):
    keys = {"start_times": "arrival_s", "input_lens": "input_tokens", "output_lens": "output_tokens"}
    return write_json_lines(path, [{key: [row[name] for row in rows] for key, name in keys.items()}])


def write_csv(path, rows):
    lines = [rows[0], *(row.values() for row in rows)]
    path.write_text(
        "".join(",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in lines)
    )
    return path


def write_parquet(path, rows):
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    return path


READERS = {
    "native-csv": (native, write_csv),
    "native-jsonl": (native, write_json_lines),
    "native-parquet": (native, write_parquet),
    "azure-2023": (azure, write_csv),
    "azure-2024": (lambda *row: azure(*row, ending="+00:00"), write_csv),
    "mooncake": (mooncake, write_json_lines),
    "bailian": (bailian, write_json_lines),
    "burstgpt": (burstgpt, write_csv),
    "burstgpt-later": (later_burstgpt, write_csv),
    "vidur": (vidur, write_csv),
    "aiperf": (aiperf, write_json_lines),
    "vllm-bench": (native, write_vllm_bench),
    "openai": (exports.openai, write_json_lines),
    "anthropic": (exports.anthropic, write_json_lines),
    "bedrock": (exports.bedrock, write_json_lines),
    "gemini": (exports.gemini, write_json_lines),
    "litellm-page": (exports.litellm, exports.write_page),
    "litellm-parquet": (exports.litellm, write_parquet),
    "langfuse": (exports.langfuse, exports.write_page),
    "otlp": (exports.span, exports.write_otlp),
}
TABLES = {
    **{
        record.__name__: (record, {})
        for record in (native, azure, mooncake, bailian, burstgpt, later_burstgpt, vidur)
    },
    "gateway": (gateway, {"columns": ["arrival=when", "input=sent", "output=got"], "time_unit": "ms"}),
}


@pytest.fixture(params=READERS)
def write(request, tmp_path):
    record, save = READERS[request.param]
    return lambda rows: save(tmp_path / "trace.dat", [record(*row) for row in rows])


def expected(rows):
    return [(*row, 0, "default") for row in rows]


def test_plain_and_gzipped(write):
    path = write(ROWS)
    trace = load_trace(path)
    assert requests(trace) == expected(ROWS)
    assert (trace.name, trace.synthetic, trace.source_row) == ("trace.dat", False, None)
    assert all(column.flags.writeable for column in (trace.arrival_s, trace.input_tokens, trace.class_index))
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert requests(load_trace(path)) == expected(ROWS)


def test_a_shift_changes_nothing(write):
    assert requests(load_trace(write([(t + 1.78e9, i, o) for t, i, o in ROWS]))) == expected(ROWS)


def test_rows_out_of_order(write):
    trace = load_trace(write([ROWS[2], ROWS[0], ROWS[1]]))
    assert requests(trace) == expected(ROWS)
    assert trace.source_row.tolist() == [1, 2, 0]


def test_failed_requests_are_counted_and_left_out(write):
    with pytest.warns(PerfmodelWarning, match="left out 2 of 5"):
        trace = load_trace(write([(0.0, 5, 0), (3.0, 0, 0), *((t + 2, i, o) for t, i, o in ROWS)]))
    assert requests(trace) == expected(ROWS)
    assert trace.source_row.tolist() == [2, 3, 4]
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(InputError, match=r"every row|every request|no request"),
    ):
        load_trace(write([(0.0, 5, 0)]))


@pytest.mark.parametrize("value", [-1, 1.5, float("nan"), float("inf"), 2**31 + 1, None])
def test_absurd_lengths_are_refused_by_row(write, value):
    with pytest.raises(InputError, match=r"trace\.dat, (row|request) 2\b.*whole number"):
        load_trace(write([ROWS[0], (1.0, value, 5), ROWS[2]]))


def test_a_cut_file_is_refused(write):
    path = write(ROWS)
    path.write_bytes(path.read_bytes()[: -10 if b"Log Type" in path.read_bytes() else -7])
    with pytest.raises(InputError, match=r"row 3 \(line [34]\)|damaged|line [13]: .*not valid JSON"):
        load_trace(path)


@pytest.mark.parametrize("value", [-1.0, float("nan"), float("inf"), 1.78e12, None, "soon"])
@pytest.mark.parametrize("save", [write_csv, write_json_lines])
def test_absurd_arrivals_are_refused_by_row(tmp_path, save, value):
    with pytest.raises(InputError, match=r"row 2 .*arrival_s"):
        load_trace(save(tmp_path / "t", [native(0, 1, 1), native(value, 1, 1)]))


def test_bailian_classes_and_ids_reused_at_other_positions(tmp_path):
    rows = [
        bailian(0, 40, 1, type="text", hash_ids=[1, 2, 3]),
        bailian(1, 64, 1, type="search", hash_ids=[1, 2, 3, 4]),
        bailian(2, 48, 1, type="text", hash_ids=[2, 2, 3]),
    ]
    trace = load_trace(write_json_lines(tmp_path / "t", rows))
    assert [row[-1] for row in requests(trace)] == ["text", "search", "text"]
    assert ideal_hit_tokens(trace, 1).tolist() == [0, 32, 0]


def test_ids_that_do_not_fit_the_length(tmp_path):
    path = write_json_lines(tmp_path / "t", [mooncake(0, 20, 1, hash_ids=[1, 2])])
    with pytest.raises(InputError, match=r"row 1 .*20 input tokens.*2 hash_ids.*512.*--hash-block"):
        load_trace(path)
    assert len(load_trace(path, hash_block=16)) == 1
    rows = [native(0, n, 1, hash_ids=[1, 2]) for n in (1000, 20, 600)]
    with pytest.raises(InputError, match=r"row 2 .*20 input tokens.*--hash-block"):
        load_trace(write_json_lines(path, rows))


@pytest.mark.parametrize("counts", [(3, 4, 3), (3, 3, 2)], ids=["partial blocks", "whole blocks only"])
def test_the_block_length_is_inferred(tmp_path, counts):
    lengths = (300, 301, 299)
    rows = [
        native(0, n, 1, hash_ids=[7, 8, at, 0][:k])
        for at, (n, k) in enumerate(zip(lengths, counts, strict=True))
    ]
    assert ideal_hit_tokens(load_trace(write_json_lines(tmp_path / "t", rows)), 1).tolist() == [0, 200, 200]


def test_an_ambiguous_block_length_is_flagged(tmp_path):
    path = write_json_lines(tmp_path / "t", [native(0, 1000, 1, hash_ids=[1, last]) for last in (2, 3)])
    with pytest.warns(PerfmodelWarning, match="500 to 999.*Taking 512.*--hash-block"):
        assert ideal_hit_tokens(load_trace(path), 1)[1] == 512
    assert ideal_hit_tokens(load_trace(path, hash_block=600), 1)[1] == 600
    write_json_lines(path, [mooncake(0, 128, 1, hash_ids=[1, 2]), mooncake(0, 129, 1, hash_ids=[1, 2, 3])])
    with pytest.warns(PerfmodelWarning, match="64 tokens, not the Mooncake format's 512"):
        assert ideal_hit_tokens(load_trace(path), 1)[1] == 128


def test_optional_columns(tmp_path):
    rows = [native(0, 1, 1, **{"class": "007", "tier": 2}), native(1, 1, 1, **{"class": None, "tier": 0})]
    with pytest.warns(PerfmodelWarning, match="1 of 2 rows have no class"):
        assert requests(load_trace(write_csv(tmp_path / "t", rows))) == [
            (0, 1, 1, 2, "007"),
            (1, 1, 1, 0, "default"),
        ]
    with pytest.warns(PerfmodelWarning, match="'hash_id' is not used. Did you mean 'hash_ids'"):
        load_trace(write_csv(tmp_path / "t", [native(0, 1, 1, hash_id=3)]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "none of the trace formats"),
        ("arrival_s,input_tokens\n1,2\n", "no output_tokens column"),
        ("arrival_s,input_tokens,output_tokens,format_version\n0,1,1,2\n", "Upgrade perfmodel"),
    ],
)
def test_files_that_are_no_trace(tmp_path, content, message):
    (tmp_path / "t").write_text(content)
    with pytest.raises(InputError, match=message):
        load_trace(tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "count", "second"),
    [
        ("traces/azure_2023_code.csv", 8819, (0.052, 3180, 8)),
        ("traces/azure_2023_conv.csv", 19366, (4.314579, 396, 109)),
        ("formats/azure_2024.csv", 10, (0.04052, 584, 3)),
        ("formats/burstgpt.csv", 3, (40, 1087, 230)),
        ("formats/vidur_trace.csv", 500, (0.052, 3180, 8)),
        ("traces/mooncake_conversation.jsonl", 12031, (0, 7322, 490)),
        ("open_loop/llama-3.1-8b_rtx-4090.jsonl", 300, (0.386902, 1034, 769)),
    ],
)
def test_real_files(shared_data, name, count, second):
    trace = load_trace(shared_data / name)
    assert (len(trace), requests(trace)[1][:3]) == (count, second)
