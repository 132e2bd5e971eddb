"""The logs of gateways, providers and tracing tools, beyond the contract in test_readers.py."""

import csv
import json
import re
import shlex
from contextlib import nullcontext

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.tabular import read_table
from perfmodel.workload import load_trace
from perfmodel.workload.gateways import as_requests
from perfmodel.workload.options import ReadOptions, parse_columns
from tests.workload.exports import anthropic, langfuse, litellm, openai, span, stamp, write_otlp, write_page
from tests.workload.oracle import requests, write_json_lines

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")

CHAT = {"prompt_tokens": 1000, "completion_tokens": 50}
DETAILS = {"prompt_tokens_details": {"cached_tokens": 800}}
MESSAGES = {"input_tokens": 50, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 150}
# Each is a prompt of 1000 tokens, 800 of them cached, and 50 tokens of output.
USAGES = {
    "chat": {"usage": CHAT | DETAILS | {"completion_tokens_details": {"reasoning_tokens": 20}}},
    "wrapped": {"response": {"body": {"usage": CHAT | DETAILS}}},
    "deepseek": {"usage": CHAT | {"prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200}},
    "responses": {
        "usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}, "output_tokens": 50}
    },
    "anthropic": {"usage": MESSAGES | {"output_tokens": 50}},
    "anthropic-flat": MESSAGES | {"output_tokens": 50},
    "anthropic-through-litellm": {
        "usage": CHAT | {"cache_read_input_tokens": 800, "cache_creation_input_tokens": 150}
    },
    "spend-log": CHAT | {"metadata": {"additional_usage_values": DETAILS, "max_input_tokens": 8}},
    "converse": {
        "usage": {"inputTokens": 50, "outputTokens": 50, "cacheReadInputTokens": 800}
        | {"cacheWriteInputTokens": 150, "totalTokens": 1050}
    },
    "bedrock-log": {
        "input": {"inputTokenCount": 50, "cacheReadInputTokenCount": 800, "cacheWriteInputTokenCount": 150},
        "output": {"outputTokenCount": 50},
    },
    "gemini": {
        "usageMetadata": {"promptTokenCount": 1000, "cachedContentTokenCount": 800}
        | {"candidatesTokenCount": 30, "thoughtsTokenCount": 20, "totalTokenCount": 1050}
    },
    "langfuse": {
        "usageDetails": {"input": 200, "input_cached_tokens": 800, "output": 30}
        | {"output_reasoning_tokens": 20, "total": 1050}
    },
    "langfuse-itemised": {
        "usageDetails": {"input": 20, "input_priority": 30, "input_priority_cache_read": 800}
        | {"input_cache_creation_5m": 150, "output": 30, "output_reasoning": 15, "output_audio_tokens": 5}
    },
    "openinference": {
        "attributes": {"llm.token_count.prompt": 1000, "llm.token_count.completion": 50}
        | {"llm.token_count.prompt_details.cache_read": 800}
    },
    "langfuse-overlapping": {
        "usageDetails": {"input": 1000, "input_cached_tokens": 800, "output": 50, "total": 1050}
    },
    "otel": {
        "attributes": {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 50}
        | {"gen_ai.usage.cache_read.input_tokens": 800, "gen_ai.usage.cache_creation.input_tokens": 150}
    },
}


def write_cells(path, rows):
    """As a database exports it, with each object as JSON in a cell."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({k: json.dumps(v) if isinstance(v, dict) else v for k, v in r.items()} for r in rows)
    return path


def write_with_pandas(path, rows):
    pd.DataFrame(rows).to_csv(path)
    return path


def counts(path, columns=()):
    table, _ = as_requests(read_table(path, ()), ReadOptions(columns=parse_columns(columns)))
    names = [name for name in ("input_tokens", "cached_tokens", "output_tokens") if name in table]
    return [tuple(row) for row in zip(*map(table.numbers, names), strict=True)]


@pytest.mark.parametrize("save", [write_json_lines, write_cells, write_with_pandas])
@pytest.mark.parametrize("name", USAGES)
def test_each_provider_counts_the_same_prompt(tmp_path, name, save):
    assert counts(save(tmp_path / "t", [{"created": 1_790_000_000} | USAGES[name]])) == [(1000, 800, 50)]


def test_providers_may_share_a_file(tmp_path):
    rows = [{"created": 1_790_000_000 + at} | usage for at, usage in enumerate(USAGES.values())]
    rows = [row for row in rows if "input_tokens" not in row]
    assert counts(write_json_lines(tmp_path / "t", rows)) == [(1000, 800, 50)] * len(rows)


def test_naming_the_columns_changes_nothing(tmp_path):
    path = write_json_lines(tmp_path / "t", [USAGES["anthropic"]])
    assert counts(path, ["input=usage.input_tokens", "output=usage.output_tokens"]) == [(1000, 800, 50)]
    write_json_lines(path, [{"a": 1000, "b": 50, "c": {"d": 800}}])
    assert counts(path, ["input=a", "output=b", "cached=c.d"]) == [(1000, 800, 50)]


def test_more_cached_tokens_than_input_are_added_and_flagged(tmp_path):
    path = write_json_lines(tmp_path / "t", [{"usage": CHAT | DETAILS | {"prompt_tokens": 200}}])
    with pytest.warns(PerfmodelWarning, match="more cached tokens"):
        assert counts(path) == [(1000, 800, 50)]


@pytest.mark.parametrize("key", ["sessionId", "session_id", "gen_ai.conversation.id"])
def test_sessions_are_handed_on(tmp_path, key):
    path = write_json_lines(tmp_path / "t", [openai(0, 5, 5, **{key: "a"}), openai(1, 5, 5)])
    assert as_requests(read_table(path, ()), ReadOptions())[0].text("session").to_pylist() == ["a", None]


@pytest.mark.parametrize("save", [write_json_lines, write_cells, write_page])
@pytest.mark.parametrize(("hit", "miss"), [("True", "False"), (True, None)])
def test_the_gateways_own_cache_hits_reach_no_model(tmp_path, save, hit, miss):
    rows = [litellm(at, 900, 60, cache_hit=cell) for at, cell in enumerate((miss, hit, hit, miss))]
    with pytest.warns(PerfmodelWarning, match="left out 2 of 4 .*own cache.*row 2"):
        trace = load_trace(save(tmp_path / "t", rows))
    assert (trace.arrival_s.tolist(), trace.rows.tolist()) == ([0, 3], [0, 3])


def test_another_logs_cache_hits_are_requests(tmp_path):
    assert len(load_trace(write_json_lines(tmp_path / "t", [openai(0, 9, 9, cache_hit=True)]))) == 1


def test_a_column_named_time_is_the_arrival_only_if_it_holds_dates(tmp_path):
    for start, timed in ((1_790_000_000, True), (0.25, False)):
        path = write_json_lines(tmp_path / "t", [{"time": start + at, "usage": CHAT} for at in (0, 2)])
        with nullcontext() if timed else pytest.warns(PerfmodelWarning, match="'time' is not used"):
            assert load_trace(path, closed_loop=True).timed == timed


@pytest.mark.parametrize("usage", [{}, None, "none"])
def test_rows_without_usage_are_counted_and_later_rows_keep_their_numbers(tmp_path, usage):
    rows = [{"type": "SPAN", "usageDetails": usage, "output": {"usage": CHAT}}]
    rows += [langfuse(1, 7, 2), langfuse(3, 8, 2)]
    with pytest.warns(PerfmodelWarning, match="left out 1 of 3 .*no token counts"):
        assert [row[:3] for row in requests(load_trace(write_json_lines(tmp_path / "t", rows)))] == [
            (0, 7, 2),
            (2, 8, 2),
        ]
        rows[2]["startTime"] = "later"
        with pytest.raises(InputError, match=r"row 3 \(line 3\): startTime"):
            load_trace(write_json_lines(tmp_path / "t", rows))


@pytest.mark.parametrize("indent", [None, 2])
def test_a_missing_page_is_flagged_and_appending_it_works(tmp_path, indent):
    rows, path = [litellm(at, 9, 9, request_id=f"r{at}") for at in range(4)], tmp_path / "t"
    first, second = (json.dumps({"data": part, "total": 4}, indent=indent) for part in (rows[:3], rows[2:]))
    path.write_text(first)
    with pytest.warns(PerfmodelWarning, match="3 of the 4 records.*Append"):
        load_trace(path)
    path.write_text(first + second)
    with pytest.warns(PerfmodelWarning, match="left out 1 of 5 .*same request"):
        assert load_trace(path).arrival_s.tolist() == [0, 1, 2, 3]


def test_a_message_in_several_rows_counts_once(tmp_path):
    rows = [anthropic(0, 9, 1, id="a"), anthropic(1, 9, 30, id="a"), anthropic(2, 9, 5, id="b")]
    with pytest.warns(PerfmodelWarning, match="same request"):
        assert load_trace(write_json_lines(tmp_path / "t", rows)).output_tokens.tolist() == [30, 5]


def test_spans_count_each_call_once(tmp_path):
    old = ("prompt", "completion")
    spans = [
        span(0, 999, 99, attributes={"gen_ai.operation.name": "invoke_agent"}, spanId="agent"),
        span(1, 100, 10, spanId="client", parentSpanId="agent"),
        span(1, None, None, spanId="http", parentSpanId="client"),
        span(2, 100, 10, old, spanId="server", parentSpanId="http"),
        span(3, 200, 20, ("input", "completion"), spanId="caller", parentSpanId="agent"),
        span(4, 300, 7, spanId="called by its tool", parentSpanId="caller"),
    ]
    with pytest.warns(PerfmodelWarning, match="left out (1 of 6 .*no token|2 of 6 .*same tokens)"):
        trace = load_trace(write_otlp(tmp_path / "t", spans))
    assert [row[:3] for row in requests(trace)] == [(0, 100, 10), (1, 200, 20), (2, 300, 7)]


def test_several_models_are_flagged_and_the_remedy_works(tmp_path):
    spans = [span(at, 5, 5, attributes={"gen_ai.request.model": name}) for at, name in enumerate("ab")]
    with pytest.warns(PerfmodelWarning, match="2 models") as caught:
        load_trace(path := write_otlp(tmp_path / "t", spans))
    flag = re.search(r"--column (\S+)\.$", str(caught[0].message))[1]
    assert load_trace(path, columns=[flag]).class_names == ("a", "b")


@pytest.mark.parametrize("save", [write_json_lines, write_cells, write_page])
def test_suggested_nested_columns_work_where_types_are_mixed(tmp_path, save):
    rows = [
        {"sent at": stamp(n), "tokens": {"prompt_len": n, "output_len": 2}, "note": note}
        for n, note in ((1, 1), (2, "x"))
    ]
    with pytest.raises(InputError, match="as in: ") as refusal:
        load_trace(path := save(tmp_path / "t", rows))
    columns = shlex.split(str(refusal.value).partition("as in: ")[2])[1::2]
    assert [row[:3] for row in requests(load_trace(path, columns=columns))] == [(0, 1, 2), (1, 2, 2)]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"data": [], "total": 0}, "no rows"),
        ({"report": {"rows": [1]}}, "none of the trace formats"),
        ([[1, 2]], "it is a list"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "GET"}]}]}]}, "none of its 1 spans"),
        ({"resourceSpans": [3]}, "not as OTLP"),
        ([litellm(0, 9, 9, api_requests=40)], "totals over many requests"),
        ([litellm(0, 9, 9, cache_hit="True")], "no request to a model: the gateway"),
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_valid_json_is_refused_for_its_true_cause(tmp_path, document, indent, message):
    (tmp_path / "t").write_text(json.dumps(document, indent=indent))
    with pytest.raises(InputError, match=message):
        load_trace(tmp_path / "t")


def test_usage_in_a_parquet_map(tmp_path):
    usage = pa.array([list(USAGES["langfuse"]["usageDetails"].items())], pa.map_(pa.string(), pa.uint64()))
    pyarrow.parquet.write_table(pa.table({"usage_details": usage}), tmp_path / "t")
    assert counts(tmp_path / "t") == [(1000, 800, 50)]


@pytest.mark.parametrize(
    "prompt", ["{'a', 'b'}", "{'a': open('x')}", "{'a': b'1'}", "{'a': '\\d'}", "{'a': " * 999]
)
def test_a_prompt_may_begin_like_a_python_object(tmp_path, prompt):
    assert counts(write_with_pandas(tmp_path / "t", [CHAT | {"prompt": prompt}])) == [(1000, 50)]


@pytest.mark.parametrize("lengths", [CHAT, {"input_tokens": 1000, "output_tokens": 50}])
def test_a_cached_count_of_unknown_meaning_is_pointed_out(tmp_path, lengths):
    path = write_json_lines(tmp_path / "t", [lengths | {"cache_read_tokens": 800}])
    with pytest.warns(PerfmodelWarning, match="--column cached=cache_read_tokens"):
        assert counts(path) == [(1000, 50)]
    assert counts(path, ["cached=cache_read_tokens"]) == [(1000, 800, 50)]


@pytest.mark.parametrize("is_named", [False, True])
def test_spans_with_other_attributes(tmp_path, is_named):
    names = ("in", "out") if is_named else ("llm.token_count.prompt", "llm.token_count.completion")
    attributes = [{"key": key, "value": {"intValue": n}} for key, n in zip(names, (1000, 50), strict=True)]
    spans = [{"startTimeUnixNano": "1790000000000000000", "attributes": attributes}]
    path = write_json_lines(tmp_path / "t", [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}])
    trace = load_trace(path, columns=["input=in", "output=out"] if is_named else ())
    assert (trace.input_tokens.tolist(), trace.output_tokens.tolist()) == ([1000], [50])
