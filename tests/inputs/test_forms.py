"""Each reader, given a file as spreadsheets save it or people type it: the clean result, or the cause."""

import gzip
import json
import re
from pathlib import Path

import pytest

from perfmodel.errors import InputError
from perfmodel.estimators.bundle import Bundle, load_bundle, save_bundle
from tests.cli.running import SHORT, refusal, run
from tests.inputs.samples import CONFIG, ENDPOINT, HARDWARE, SAMPLES, SCENARIO, read

pytestmark = pytest.mark.filterwarnings("ignore:.*taken to cost nothing")

TABLES = [name for name in SAMPLES if name.endswith(".csv")]
ENCODINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}
SAVED = {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals": lambda text: text.upper().partition("\n")[0] + "\n" + text.partition("\n")[2],
    "dashes": lambda text: text.replace("_", "-").partition("\n")[0] + "\n" + text.partition("\n")[2],
    "padding": lambda text: text.replace(",", " , "),
    "title and empty rows": lambda text: "Monday's run\n\n" + text.replace("\n", "\n,,\n"),
    "counts as floats": lambda text: text.replace("1024", "1024.0"),
    "marked thousands": lambda text: text.replace("1024,", '"1,024",'),
    "all quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "gzip": lambda text: gzip.compress(text.encode()),
}
TYPED = {
    "capitals": lambda text: re.sub(r"(?m)^\w+", lambda key: key[0].upper(), text),
    "dashes": lambda text: re.sub(r"(?m)^\w+", lambda key: key[0].replace("_", "-"), text),
    "quoted values": lambda text: re.sub(r"(?m)= ([\w.]+)$", r'= "\1"', text),
    "counts as floats": lambda text: re.sub(r"(?m)= (\d+)$", r"= \1.0", text),
    "name in capitals": lambda text: text.replace("h200", "H200"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_an_encoding_or_a_line_end_changes_nothing(name):
    for form, change in ENCODINGS.items():
        assert read(name, change(SAMPLES[name][0])) == read(name), form


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_alike_however_it_was_saved(name):
    for form, change in SAVED.items():
        assert read(name, change(SAMPLES[name][0])) == read(name), form


@pytest.mark.parametrize("name", ["scenario.toml", "gpu.toml"])
def test_settings_read_alike_however_they_were_typed(name):
    for form, change in TYPED.items():
        assert read(name, change(SAMPLES[name][0])) == read(name), form


@pytest.mark.parametrize(
    "change",
    [
        lambda key, value: (key, str(value)),
        lambda key, value: (key, float(value) if type(value) is int else value),
        lambda key, value: (key.upper(), value.upper() if type(value) is str else value),
        lambda key, value: (key.replace("_", "-"), value),
    ],
    ids=["text", "floats", "capitals", "dashes"],
)
def test_a_model_config_reads_alike_however_it_was_typed(change):
    model = read("model.json", json.dumps(dict(change(*pair) for pair in CONFIG.items())))
    assert model == read("model.json")
    assert (model.kv_heads, model.tied_embeddings, model.window, model.qk_norm) == (4, False, 0, "head")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("scenario.toml", "model = “llama-3.1-8b”", "line 1.*straight quotes"),
        ("scenario.toml", "tp = 2\nduration = 2s\n", "line 2.*`duration = 2s`.*in quotes"),
        ("scenario.toml", "load = 1,5\n", "`load = 1,5`.*decimal point"),
        ("scenario.toml", "exact = True\n", "lower case"),
        ("scenario.toml", "tp: 4\n", "key = value"),
        ("scenario.toml", 'trace = "C:\\Users\\log.csv"\n', "forward slashes"),
        ("scenario.toml", 'trace = "a\\u0000b"', "no file's name"),
        ("scenario.toml", 'load = "1,5"', "load = '1,5'.*number"),
        ("scenario.toml", "duration = 20", "duration: '20' is not a time with a unit"),
        ("scenario.toml", 'slo = "2,5s,100ms"', "slo '2,5s,100ms'"),
        ("scenario.toml", 'dram = ""', "dram: '' is not a size"),
        ("scenario.toml", "gpu_memory_utilization = 90", "gpu_memory_utilization = 90"),
        ("scenario.toml", SCENARIO + "Max-Batch = 8", "max_batch is given twice"),
        ("scenario.toml", "tp = " + "9" * 5000, "digits"),
        ("scenario.toml", "", "is empty"),
        ("gpu.toml", HARDWARE + "fp8_pflops = true", "fp8_pflops = True: it takes a value"),
        ("gpu.toml", HARDWARE + "HBM-MIB = 1", "hbm_mib is given twice"),
        ("gpu.toml", HARDWARE + "hbm_gib = 80", "Did you mean 'hbm_mib'"),
        ("model.json", '{"head_dim": 64, "head_dim": 128}', "head_dim is given twice"),
        ("model.json", "{“hidden_size”: 64}", "straight quotes"),
        ("model.json", json.dumps(CONFIG | {"num_key_value_heads": True}), "num_key_value_heads must be"),
        ("model.json", json.dumps(CONFIG | {"tie_word_embeddings": "maybe"}), "must be true or false"),
        ("endpoint.csv", ENDPOINT.replace("1,endpoint", "1,gemm", 1), "row 1 .*one family"),
    ],
    ids=lambda value: value[:30],
)
def test_a_slip_is_named_with_its_file(name, content, said):
    with pytest.raises(InputError, match=f"^{name}.*{said}"):
        read(name, content)


def test_a_bundle_survives_an_editor(default_server):
    save_bundle(Bundle(default_server.deployment, default_server.step_model, None), Path("b"))
    text = json.dumps(json.loads(Path("b/bundle.json").read_text()), indent=1)
    for change in ENCODINGS.values():
        Path("b/bundle.json").write_bytes(change(text))
        bundle = load_bundle(Path("b"))
        assert bundle.deployment == default_server.deployment
        assert bundle.step_model.to_dict() == default_server.step_model.to_dict()


@pytest.mark.parametrize(
    "command",
    [
        "compare --max-batch 0",
        "compare --block-size 5000",
        "compare --gpu-memory-utilization 90.0",
        "compare --tier2-share 2.0",
        "predict --input 10 --hbm-hit -1",
    ],
)
def test_an_error_about_a_flag_names_the_flag(command):
    assert "Error: {} {}: ".format(*command.split()[-2:]) in refusal(command)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("predict --input 100 --slo 1s, --replicas 3 --load 2", {"--replicas", "--load"}),
        ("predict --input 100 --slo 1s, --trace mixed --context 9", {"--trace", "--context"}),
        ("predict --input 100 --input-len 9 --output-len 9 --request-rate 1", set()),
        (
            f"trace show {SHORT} --tp 8 --slo 1s, --block-size 32 --no-prefix-caching",
            {"--tp", "--slo", "--no-prefix-caching"},
        ),
        ("trace show --input-len 9 --output-len 9 --request-rate 1 --offered-load 1 --chunk 512", set()),
        ("trace show --input-len 9 --output-len 9 --request-rate 1 --scenario all.toml", set()),
    ],
)
def test_a_flag_without_effect_is_warned_of(command, flags):
    Path("all.toml").write_text('tp = 8\nslo = "1s,"\npolicy = "edf"\n')
    warned = re.findall(r"Warning: (.*) ha(?:s|ve) no effect", run(command).stderr)
    assert {flag for listed in warned for flag in listed.split(", ")} == flags
