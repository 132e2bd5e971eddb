"""Awkward input gets the right result, and bad input gets status 2 and a remedy."""

from pathlib import Path

import pytest

from tests.cli.running import FCFS, SHORT, answer, read_rows, refusal, run, untimed, write_trace

ORDINARY = [(0, 100, 20), (0.25, 200, 30), (0.5, 150, 10), (2, 300, 40)]
FILES = {
    "short_row.csv": "arrival_s,input_tokens,output_tokens\n0,10,5\n1,10,5\n2,10\n",
    "at_once.csv": "arrival_s,input_tokens,output_tokens\n0,10,5\n0,10,5\n",
    "blocks.jsonl": '{"timestamp": 0, "input_length": 20, "output_length": 5, "hash_ids": [1, 2]}\n',
    "typo.toml": "replicsa = 2\n",
    "broken.toml": "model = llama\n",
    "future.toml": "format_version = 99\n",
    "gpu.toml": "hbm_mib = 81920\n",
    "mamba.json": '{"model_type": "mamba", "state_size": 16}',
}


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("compare --trace short_row.csv", ["short_row.csv", "output_tokens", "4"]),
        ("compare --trace blocks.jsonl", ["blocks.jsonl", "20", "512"]),
        ("compare --trace absent.csv", ["absent.csv"]),
        ("compare --trace at_once.csv", ["at once", "--replicas"]),
        ("compare --trace mixd", ["Did you mean 'mixed'"]),
        ("compare --policy casade", ["Did you mean 'cascade'"]),
        ("compare --router roundrobin", ["Did you mean 'round-robin'"]),
        ("compare --scenario typo.toml", ["typo.toml", "Did you mean 'replicas'"]),
        ("compare --scenario broken.toml", ["broken.toml", "line 1"]),
        ("compare --scenario future.toml", ["future.toml", "99", "Upgrade"]),
        ("compare --load 2 --offered-load 1", ["--load and --offered-load"]),
        ("compare --input-len 100", ["--request-rate", "--output-len"]),
        ("compare --replicas 0", ["replicas", "0"]),
        (f"bound {SHORT} --slo chatbto=2s,100ms", ["Did you mean 'chatbot'"]),
        (f"bound {SHORT} --slo 2,100", ["unit"]),
        ("bound --target 99", ["target", "99"]),
        ("bound --load nan", ["load", "finite"]),
        ("fit --model lama-3.1-70b", ["Did you mean 'llama-3.1-70b'"]),
        ("fit --model mamba.json", ["mamba.json", "state-space layers"]),
        ("fit --model llama-3.1-405b --weights bf16 --tp 2", ["811.7 GB", "356.2 GB", "--tp 8 would fit"]),
        ("fit --hardware gb20", ["Did you mean 'gb200'"]),
        ("fit --hardware gpu.toml", ["gpu.toml", "hbm_tb_per_s is missing"]),
        ("predict --input 100 --hbm-hit 200", ["200", "--input 100"]),
        ("predict --input 100 --fitted absent", ["absent", "perfmodel fit --out"]),
        (f"trace export {SHORT} --out trace.xlsx", ["trace.xlsx", ".csv"]),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, parts):
    for name, text in FILES.items():
        Path(name).write_text(text)
    message = refusal(f"{command} --json").partition("Error: ")[2]
    assert all(part in message for part in parts), message


def test_a_request_that_can_never_fit_is_rejected_and_counted():
    trace = write_trace([*ORDINARY, (1, 900, 10)])
    result = run(f"{FCFS} --trace {trace} --kv-tokens 800 --replicas 1 --slo 9s,1s --requests-out rows.csv")
    assert "1 of 5 requests are rejected" in result.stderr
    assert "80.0% of requests" in result.stdout
    rejected = [row for row in read_rows("rows.csv") if row["status"] != "completed"]
    assert [(row["request"], row["cause"]) for row in rejected] == [("4", "larger than KV memory")]


def test_two_requests_that_outgrow_memory_together_both_complete():
    trace = write_trace([(0, 100, 380), (0, 100, 380)])
    fcfs = answer(f"{FCFS} --trace {trace} --kv-tokens 800 --replicas 1")["policies"]["fcfs"]
    assert fcfs["completed"] == 2
    assert 1 <= fcfs["preemptions"] <= 5


def test_outputs_of_none_one_and_two_tokens():
    trace = write_trace([(0, 100, 0), (1, 100, 1), (2, 100, 2)])
    result = run(f"{FCFS} --trace {trace} --replicas 1 --slo 1s,1us --requests-out rows.csv")
    assert any(line.startswith("Warning") and "failed" in line for line in result.stderr.splitlines())
    one, two = read_rows("rows.csv")
    assert (one["tpot_s"], one["met_slo"], two["met_slo"]) == ("", "true", "false")
    assert float(two["tpot_s"]) == pytest.approx(float(two["e2e_s"]) - float(two["ttft_s"]))


def test_a_shift_in_time_changes_nothing():
    def result(shift_s):
        trace = write_trace([(arrival_s + shift_s, *lengths) for arrival_s, *lengths in ORDINARY])
        return untimed(answer(f"{FCFS} --trace {trace}")["policies"]["fcfs"])

    assert result(1.78e9) == result(0)


def test_a_query_beyond_the_measured_range_is_answered_and_flagged():
    assert "extrapolated" in run("predict --input 163840 --slo 9s,").stderr
    near, far = (answer(f"predict --input {tokens} --slo 9s,")["zero_s"] for tokens in (16_384, 163_840))
    assert far > 10 * near


@pytest.mark.parametrize("name", ["<script>", "=1+1", "[bold]a[/red]", ":smile:", 'a,"b"', "编码"])
def test_a_class_name_stays_text(name):
    trace = write_trace([(*row, name) for row in ORDINARY], ["class"])
    for command in ("trace show", "bound", f"{FCFS} --requests-out rows.csv"):
        assert name in run(f"{command} --trace {trace}").stdout
    assert answer(f"{FCFS} --trace {trace} --slo '{name}=3s,'")["slos"][name]["ttft_s"] == 3
    run(f"trace export --trace {trace} --out copy.csv")
    in_csv = f"'{name}" if name.startswith("=") else name
    assert {row["class"] for row in read_rows("rows.csv") + read_rows("copy.csv")} == {in_csv}
    assert list(answer("trace show --trace copy.csv")["classes"]) == [name]


def test_a_class_name_cannot_steer_the_terminal():
    trace = write_trace([(*row, "a\x1b[2Jb") for row in ORDINARY], ["class"])
    assert r"a\x1b[2Jb" in run(f"trace show --trace {trace}").stdout
