"""Each stated limit refuses what is beyond it, and the page states the limits that the code has."""

import gzip
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

from perfmodel import limits
from perfmodel.errors import InputError
from perfmodel.files import read_json_object, read_toml
from perfmodel.study import case
from perfmodel.tabular import read_table
from perfmodel.tabular.sizes import read_bounded
from tests.cli.running import FCFS, answer, refusal, write_trace
from tests.inputs.samples import CONFIG, HARDWARE, read

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
UNITS = {"": 1, "MiB": 2**20, "GiB": 2**30, "PiB": 2**50}
POISSON = "--input-len 9 --output-len 9 --request-rate"
ROOMY = f"--kv-tokens {2**40} --slo 9s,"
CSV = b"a,b\n" + b"1,2\n" * 10
JSON_LINES = b'{"a": 1, "b": 2}\n' * 10


def table(content):
    Path("table").write_bytes(content)
    return read_table("table", ["a", "b"])


def test_the_page_states_each_limit():
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \| `(\w+)` \|", PAGE.read_text(encoding="utf-8"))
    stated = {name: int(figure.replace(",", "")) * UNITS[unit] for figure, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    ("limit", "size", "content"),
    [
        ("MAX_TABLE_BYTES", len(CSV), CSV),
        ("MAX_TABLE_BYTES", len(JSON_LINES), gzip.compress(JSON_LINES, mtime=0)),
        ("MAX_ROWS", 10, CSV),
        ("MAX_ROWS", 10, JSON_LINES),
        ("MAX_ROWS", 10, pd.DataFrame({"a": range(10)}).to_parquet()),
        ("MAX_COLUMNS", 2, CSV),
        ("MAX_COLUMNS", 2, JSON_LINES),
        ("MAX_LINE_BYTES", 5, CSV + b"11,22\n" + CSV[4:]),
        ("MAX_LINE_BYTES", 3, CSV.replace(b"\n", b"\r")),
        ("MAX_LINE_BYTES", 16, JSON_LINES),
        ("MAX_NESTING", 3, JSON_LINES + b'{"c": "]]\\"]\\\\", "d": [[1], [2]], "e": "[[[["}\n'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_is_read_at_the_limit_and_refused_beyond(monkeypatch, limit, size, content):
    monkeypatch.setattr(limits, limit, size)
    assert len(table(content)) >= 10
    monkeypatch.setattr(limits, limit, size - 1)
    with pytest.raises(InputError, match=f"^table.*limit of {size - 1}"):
        table(content)


def test_a_gzip_bomb_is_refused_long_before_its_end(monkeypatch):
    monkeypatch.setattr(limits, "ANY_RATIO_BYTES", 2**23)
    piece = gzip.compress(b"1,2\n" * 2**20)
    assert len(table(gzip.compress(b"a,b\n") + piece)) == 2**20
    with pytest.raises(InputError, match="expands more than 200 times"):
        table(piece * 250 + b"A reader that gets this far finds damage.")


def test_a_stream_without_end_is_refused(monkeypatch):
    class Endless(io.FileIO):
        def read(self, size):
            return b"1" * size

    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 2**23)
    with Endless("pipe", "w+") as stream, pytest.raises(InputError, match="limit of 8,388,608 bytes"):
        read_bounded("pipe", stream)


@pytest.mark.parametrize("depth", [limits.MAX_NESTING, 200_000])
def test_deep_nesting_is_refused(depth):
    nested = "[" * depth + "]" * depth
    for reader, text in [
        (read_toml, f"a = {nested}"),
        (read_toml, "a." * (depth + 1) + "a = 1"),
        (read_json_object, f'{{"a": {nested}}}'),
        (lambda path: read_table(path, ["a"]), f'{{"a": 1}}\n{{"b": {nested}}}\n'),
    ]:
        Path("deep").write_text(text)
        with pytest.raises(InputError, match="deep nests deeper than the limit of 64"):
            reader("deep")


def test_a_trace_given_as_a_scenario_is_refused_by_its_size():
    with Path("large.toml").open("wb") as file:
        file.truncate(limits.MAX_SMALL_FILE_BYTES + 1)
    assert "large.toml is over the limit of 67,108,864 bytes" in refusal("compare --scenario large.toml")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("model.json", json.dumps(CONFIG | {"num_hidden_layers": 10**12}), "num_hidden_layers.*4,096"),
        ("model.json", json.dumps(CONFIG | {"vocab_size": 10**400}), "vocab_size.*16,777,216"),
        ("gpu.toml", HARDWARE + "dram_gib = 1e308", "dram_gib.*limits"),
        ("gpu.toml", HARDWARE + "bf16_pflops = 1e-320", "bf16_pflops.*limits"),
    ],
    ids=["layers", "width", "large figure", "small figure"],
)
def test_an_absurd_model_or_gpu_is_refused(name, content, said):
    with pytest.raises(InputError, match=said):
        read(name, content)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("compare --replicas 100001", "--replicas 100001"),
        ("compare --tiers 257", "--tiers 257"),
        ("compare --chunk 262145", "--chunk 262145"),
        (f"compare --kv-tokens {2**40 + 1}", "--kv-tokens"),
        ("compare --dram 2000PiB", "--dram: '2000PiB' is over the limit"),
        (f"predict --input {2**30 + 1}", "--input 1073741825"),
        (f"trace show {POISSON} 1e6 --duration 1h", "over 50,000,000 requests"),
        ("compare --input-len 9 --output-len 9 --clients 1 --requests 50000001", "over 50,000,000"),
        (f"trace show {POISSON} 1 --load 1e-9", "span more than 1e+09 s"),
        (f"plan {POISSON} 1 --chunk {','.join(map(str, range(1, 1002)))}", "limit of 1,000"),
        (f"{FCFS} {POISSON} 1 --replicas 100000 --chunk 8192 --max-batch 8192", "268,435,456 slots"),
        (f"{FCFS} {ROOMY} --input-len 9 --output-len {2**29} --clients 1 --exact", "16,777,216 for --exact"),
        (f"{FCFS} {ROOMY} --input-len {2**29} --output-len 1 --clients 9 --chunk 1", "Raise --chunk"),
        (f"{FCFS} {ROOMY} --input-len 9 --output-len {2**24} --clients 200 --exact", "Leave --exact out"),
    ],
    ids=lambda value: value[:40],
)
def test_an_option_beyond_a_limit_is_refused(command, said):
    assert said in refusal(command)


@pytest.mark.parametrize(
    ("rows", "column", "said"),
    [
        ([(0, 2**31, 1, "a")], "class", "row 1 (line 2): input_tokens is '2147483648'"),
        ([(0, 1, 1, 256)], "tier", "from 0 to 255"),
        ([(row, 1, 1, f"user{row}") for row in range(10_001)], "class", "10,001 classes, over the limit"),
    ],
    ids=["tokens", "tiers", "classes"],
)
def test_a_trace_beyond_a_limit_is_refused(rows, column, said):
    assert said in refusal(f"trace show --trace {write_trace(rows, [column])}")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (f"compare {POISSON} 50000 --replicas 100000", "30,000,000 requests times 100,000 replicas"),
        (
            "compare --input-len 9 --output-len 9 --clients 3000000 --replicas 100000",
            "30,000,000 requests times",
        ),
        ("compare --trace mixed --replicas 100000 --chunk 8192 --max-batch 8192", "slots"),
        ("plan --input-len 9 --output-len 900 --request-rate 50000 --exact", "Leave --exact out"),
        (
            "plan --input-len 900 --output-len 9 --request-rate 500 --duration 60000s --chunk 1",
            "Raise --chunk",
        ),
        ("bound --input-len 9000 --output-len 9 --request-rate 4e7 --duration 1s", "over 100,000 replicas"),
        (f"bound {POISSON} 50000 --load 1e-9", "span more than"),
        (f"trace show {POISSON} 50000 --load 1e-9", "span more than"),
        (
            f"compare {POISSON} 0.5 --duration 9e7s --policy llumnix --replicas 2 --migration-interval 1ms",
            "rebalance",
        ),
        (f"compare {POISSON} 50000 --slo nobody=1s,1s", "nobody"),
    ],
    ids=lambda value: value[:40],
)
def test_what_the_options_rule_out_is_refused_before_any_request_is_made(command, said, monkeypatch):
    monkeypatch.setattr(case, "recorded_trace", lambda scenario: pytest.fail("It made the requests."))
    assert said in refusal(command)


def test_a_measured_run_of_too_many_requests_is_refused():
    Path("runs.csv").write_text("input_tokens,output_tokens,concurrency,requests,ttft_s\n9,9,1,10000001,1\n")
    assert "limit of 10,000,000" in refusal("validate runs.csv --model llama-3.1-70b --hardware gb200 --tp 4")


def test_too_many_requests_for_so_many_replicas_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROUTING_LOOKS", 99)
    trace = write_trace([(0, 9, 9), (1, 9, 9)])
    assert "2 requests times 50 replicas" in refusal(f"{FCFS} --trace {trace} --replicas 50")


def test_rebalances_are_limited_by_the_busy_time_and_not_by_the_span():
    command = f"compare --no-bound --policy llumnix --replicas 2 --migration-interval 1ms {ROOMY} --trace"
    idle = write_trace([(0, 9, 9), (1e8, 9, 9)])
    assert answer(f"{command} {idle}")["policies"]["llumnix"]["completed"] == 2
    busy = write_trace([(0, 9, 2**29), (1e8, 9, 9)])
    assert "Raise --migration-interval" in refusal(f"{command} {busy}")
