"""Whatever a parser is given, it returns a result or refuses. FUZZ_SCALE=100 tries 100 times as much."""

import csv
import io
import json
import math
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from perfmodel_profiling import ProfileError, model_config
from perfmodel_profiling.endpoint.events import read_reply
from perfmodel_profiling.transfer.fio_output import read_fio
from perfmodel_profiling.transfer.nvbandwidth_output import read_nvbandwidth

import perfmodel
from perfmodel.errors import InputError
from perfmodel.estimators.bundle import Bundle, load_bundle, save_bundle
from perfmodel.measurements import read_measurements
from perfmodel.options.declared import Scenario
from perfmodel.options.scenario import build_scenario
from perfmodel.portable.slo import parse_slo
from perfmodel.portable.units import parse_bytes, parse_seconds
from perfmodel.spec import Deployment, Hardware, load_hardware, load_model
from perfmodel.tabular.reading import parse_table
from tests.inputs.samples import CONFIG, SAMPLES, read

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
fuzz = settings(max_examples=30 * int(os.environ.get("FUZZ_SCALE", 1)))

AWKWARD = [
    *("", " ", "0", "-1", "1.5", "1,024", "1e308", "1e-320", "1e999", "nan", "inf", "9" * 30, "9" * 400),
    *('"', "'", ",", ";", "\t", "\n", "\r", "\0", "\\", "[", "]", "{", "}", "=", "~x", "é", "\ufeff", "٣"),
    *("true", "null", "[1, 2]", "2024-05-12", "2024-13-40 25:00", "09:30:00", "0x10", "\\ud800", "2s", "a"),
]
NUMBERS = [0, 1, 2, -1, 0.5, 4096, 2**31, 2**64, 10**400, 1e308, 1e-320, math.nan, math.inf]
texts = st.lists(st.sampled_from(AWKWARD), max_size=3).map("".join)
scalars = st.sampled_from([None, True, False, *NUMBERS]) | texts
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(texts, scalars, max_size=1)

FIO = {
    "fio version": "fio-3",
    "global options": {"direct": "1"},
    "disk_util": [{"name": "sda"}],
    "jobs": [{"jobname": "r", "groupid": 0, "read": {"bw_bytes": 2**30, "iops": 8, "lat_ns": {"mean": 9}}}],
}
NVBANDWIDTH = """Device 0: A GPU
Running host_to_device_memcpy_ce.
memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)
 0 1
 0 20.00 30.00
SUM host_to_device_memcpy_ce 50.00
"""
EVENT = {
    "choices": [{"text": "a", "finish_reason": "length"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 2}},
}


@st.composite
def damaged_text(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(text) + 1)))
        text = text[:start] + draw(texts) + text[start + draw(st.sampled_from([0, 1, 2, 4, 30, 999])) :]
    return text


@st.composite
def damaged_json(draw, value):
    """A copy with one part, at any depth, replaced or left out."""
    if not (isinstance(value, dict | list) and value):
        return draw(values)
    copy = value.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    change = draw(st.sampled_from(["descend"] * 6 + ["replace", "remove"]))
    if change == "remove":
        del copy[key]
    else:
        copy[key] = draw(values if change == "replace" else damaged_json(copy[key]))
    return copy


@pytest.mark.parametrize("name", SAMPLES)
@fuzz
@given(st.data())
def test_a_damaged_file_is_read_or_refused_by_name(name, data):
    try:
        read(name, data.draw(damaged_text(SAMPLES[name][0])))
    except InputError as error:
        assert name in str(error)


def read_every_way(content):
    with suppress(InputError):
        table = parse_table("t", content, ["a", "b"], ["b"])
        ways = (table.numbers, table.instants_ns, table.labels, table.id_lists, lambda n: table.counts(n, 9))
        for name in filter(table.__contains__, "ab"):
            for way in ways:
                with suppress(InputError):
                    way(name)


@fuzz
@given(st.lists(st.tuples(texts, texts), max_size=3), st.sampled_from(",;\t"))
def test_any_delimited_cells(rows, delimiter):
    read_every_way("\n".join(map(delimiter.join, [("a", "b"), *rows])).encode())


@fuzz
@given(st.lists(st.dictionaries(st.sampled_from("abA"), values, min_size=1), min_size=1, max_size=3))
def test_any_json_lines(records):
    read_every_way("\n".join(map(json.dumps, records)).encode())


@fuzz
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('xé,;"\n ').map("<{}>".format)), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_reads_back(rows, delimiter):
    text = io.StringIO()
    cells = [(f"{number:.17e}", label) for number, label in rows]
    csv.writer(text, delimiter=delimiter).writerows([("a", "b"), *cells])
    table = parse_table("t", text.getvalue().encode(), ["a", "b"], ["b"])
    codes, labels = table.labels("b")
    assert list(zip(table.numbers("a"), (labels[code] for code in codes), strict=True)) == rows


@fuzz
@given(texts, st.sampled_from(["", "s", "ms", "GB", "pib", "s,1s"]))
def test_any_quantity(text, unit):
    with suppress(InputError):
        assert 0 < parse_seconds(text + unit, "x") < math.inf
    with suppress(InputError):
        assert 0 <= parse_bytes(text + unit, "x") < math.inf
    with suppress(InputError):
        assert min(vars(parse_slo(text + unit)[1]).values()) > 0


@fuzz
@given(st.text("a= ,é<", min_size=1).map(str.strip), st.floats(1e-6, 1e6), st.floats(1e-3, 1e6))
def test_an_slo_reads_back(name, ttft_s, tpot_ms):
    found, slo = parse_slo(f"{name}={ttft_s}s, {tpot_ms} MS")
    assert (found, slo.ttft_s, slo.tpot_s) == (name, ttft_s, pytest.approx(tpot_ms / 1000))


@fuzz
@given(st.sampled_from(list(Scenario.model_fields)), values)
def test_any_option(key, value):
    Path("s.toml").write_text(f"{key} = {json.dumps(value)}")
    for options in ({key: value}, {"scenario": "s.toml"}):
        with suppress(InputError):
            build_scenario(options, searches=True)


@fuzz
@given(st.sampled_from(list(Hardware.model_fields)), values)
def test_any_hardware_figure(key, value):
    Path("g.toml").write_text(
        "\n".join(f"{k} = {json.dumps(v)}" for k, v in {"base": "h200", key: value}.items())
    )
    with suppress(InputError):
        Deployment.parse({"model": load_model("llama-3.1-8b"), "hardware": load_hardware("g.toml")})


CONFIG_KEYS = [
    *CONFIG,
    *model_config._COUNTS,
    *("text_config", "layer_types", "attn_type_list", "mlp_only_layers", "moe_layer_freq", "n_positions"),
    *("decoder_sparse_step", "first_k_dense_replace", "sliding_window_pattern", "max_window_layers"),
    "quantization_config",
]


@fuzz
@given(st.dictionaries(st.sampled_from(CONFIG_KEYS), values, max_size=2))
def test_any_model_config(changes):
    with suppress(InputError):
        model = read("model.json", json.dumps(CONFIG | {"use_sliding_window": True} | changes))
        Deployment.parse({"model": model, "hardware": load_hardware("h200")})


@pytest.fixture(scope="module")
def stored_bundle(default_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    save_bundle(Bundle(default_server.deployment, default_server.step_model, None), folder)
    return json.loads((folder / "bundle.json").read_text())


@pytest.mark.parametrize("part", ["deployment", "step_model"])
def test_a_bundle_with_null_for_a_part(stored_bundle, part):
    Path("bundle.json").write_text(json.dumps(stored_bundle | {part: None}))
    with pytest.raises(InputError, match=r"bundle\.json"):
        load_bundle(Path())


@pytest.mark.parametrize(
    "options",
    [
        {"tp": 10**400},
        {"scenario": 3},
        *({key: "a" * 5000} for key in ("fitted", "timings", "model", "hardware")),
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_that_is_no_number_or_path_to_the_system(options):
    with pytest.raises(InputError):
        perfmodel.fit(**options)


@pytest.mark.filterwarnings("error")
def test_an_infinite_cell_gives_no_warning_of_numpys():
    assert parse_table("t", b"a;b\ninf;1", ["a", "b"]).numbers("a").tolist() == [math.inf]


@fuzz
@given(st.data())
def test_a_damaged_bundle(stored_bundle, data):
    Path("bundle.json").write_text(json.dumps(data.draw(damaged_json(stored_bundle))))
    with suppress(InputError):
        assert math.isfinite(load_bundle(Path()).step_model.table.step_s(decodes=1))


def shortened(record):
    """Its first three requests, for speed."""
    return {key: value[:3] if isinstance(value, list) else value for key, value in record.items()}


@pytest.mark.parametrize(
    "name", ["vllm_bench_detailed.json", "vllm_bench_plain.json", "aiperf_profile_export.jsonl"]
)
@fuzz
@given(st.data())
def test_a_damaged_benchmark_result(shared_data, name, data):
    text = (shared_data / "formats" / name).read_text(encoding="utf-8")
    first, *rest = map(json.loads, text.splitlines()[:3] if name.endswith("l") else [text])
    Path(name).write_text("\n".join(map(json.dumps, [data.draw(damaged_json(shortened(first))), *rest])))
    with suppress(InputError):
        read_measurements(name)


@fuzz
@given(damaged_json(FIO).map(json.dumps) | damaged_text(json.dumps(FIO)), damaged_text(NVBANDWIDTH))
def test_damaged_output_of_fio_and_nvbandwidth(fio, nvbandwidth):
    for parse in (lambda: read_fio(fio, "f", 1), lambda: read_nvbandwidth(nvbandwidth, "n")):
        with suppress(ProfileError):
            assert all(0 < row["seconds"] < math.inf for row in parse()[0])


@fuzz
@given(st.data())
def test_a_stream_reads_alike_wherever_it_is_cut(data):
    events = data.draw(st.lists(st.just(EVENT) | damaged_json(EVENT), max_size=3))
    end = data.draw(st.sampled_from(["\n", "\r\n"]))
    stream = "".join(f"data: {event}{end}{end}" for event in [*map(json.dumps, events), "[DONE]"])
    body = data.draw(st.just(stream) | damaged_text(stream)).encode()
    cut = data.draw(st.integers(0, len(body)))
    whole = read_reply(0.0, [(1.0, body)], 1, None)
    assert read_reply(0.0, [(1.0, body[:cut]), (1.0, body[cut:])], 1, None) == whole
    assert whole.failure or (whole.marks and whole.output_tokens >= 1)
