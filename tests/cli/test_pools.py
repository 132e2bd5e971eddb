"""`compare` and `bound` on a cluster that is split into a prefill pool and a decode pool."""

import json
from pathlib import Path

import pytest

import perfmodel
from tests.cli.running import FCFS, answer, read_rows, refusal, run, untimed, write_trace

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

SMALL = "--model llama-3.1-8b --hardware h100 --tp 1 --weights bf16 --preset stock"
R1 = "--model deepseek-r1 --tp 1"
ONE_EACH = "--prefill replicas=1 --decode replicas=1"
BOUNDED = "compare --policy fcfs"
KV_BYTES = 2 * 32 * 8 * 128 * 2
"""Of one token of Llama-3.1-8B: keys and values, layers, heads, their width and bf16."""


def burst(count=20, prompt=2048, output=100):
    return f"--trace {write_trace([(r / 100, prompt, output) for r in range(count)])}"


def slow_port(gb_per_s):
    Path("slow.toml").write_text(f'base = "h100"\nnvlink_gpus = 1\nnetwork_gb_per_s = {gb_per_s}\n')
    return "hardware=slow.toml"


def test_flags_tables_and_dicts_give_the_same_pools():
    given = f"{FCFS} {SMALL} {burst()} --chunk 1024"
    by_flags = answer(f"{given} --prefill replicas=2,max-batch=4 --decode replicas=3 --decode tp=2,chunk=256")
    pools = {"prefill": {"replicas": 2, "max_batch": 4}, "decode": {"replicas": 3, "tp": 2, "chunk": 256}}
    Path("split.toml").write_text(
        "[prefill]\nreplicas = 2\nmax-batch = 4\n[decode]\nreplicas = 1\ntp = 2\nchunk = 256\n"
    )
    by_tables = answer(f"{given} --scenario split.toml --decode replicas=3")
    small = {"model": "llama-3.1-8b", "hardware": "h100", "tp": 1, "weights": "bf16", "preset": "stock"}
    by_dicts = perfmodel.compare(
        **small, **pools, trace="trace.csv", chunk=1024, policy="fcfs", no_bound=True
    )
    for other in (by_tables, by_dicts.to_dict()):
        assert other["pools"] == by_flags["pools"]
        assert untimed(other["policies"]["fcfs"]) == untimed(by_flags["policies"]["fcfs"])
    prefill, decode = (by_flags["pools"][role]["deployment"] for role in pools)
    assert (prefill["tp"], prefill["chunk"], prefill["max_batch"]) == (1, 1024, 4)
    assert (decode["tp"], decode["chunk"], decode["max_batch"]) == (2, 256, 256)
    sizes = {role: (p["replicas"], p["gpus"]) for role, p in by_flags["policies"]["fcfs"]["pools"].items()}
    assert sizes == {"prefill": (2, 2), "decode": (3, 6)} and by_flags["gpus"] == 8


@pytest.mark.parametrize("backend", ["vllm", "sglang", "trtllm"])
def test_requests_that_never_meet_take_their_own_times_in_each_pool(backend):
    trace = write_trace([(0, 2048, 101), (10, 2048, 101), (20, 2048, 1)])
    pools = f"--prefill replicas=1 --decode replicas=2,{slow_port(5)}"
    policy = {"vllm": "fcfs"}.get(backend, backend)
    found = answer(
        f"compare {SMALL} --backend {backend} --policy {policy} --no-bound --trace {trace} {pools} "
        "--requests-out rows.csv"
    )
    (metrics,), (*sent, unsent) = found["policies"].values(), read_rows("rows.csv")
    for row in sent:
        assert float(row["transfer_s"]) == pytest.approx(1e-3 + 2048 * KV_BYTES / (0.8 * 5e9))
    assert (unsent["decode_replica"], float(unsent["transfer_s"])) == ("", 0)
    assert metrics["transfer_s"]["p50"] == pytest.approx(float(sent[0]["transfer_s"]))
    assert float(sent[0]["prefill_s"]) == pytest.approx(float(unsent["ttft_s"]), rel=0.1)
    assert metrics["throughput_tps"] == pytest.approx(203 / 20)
    makespan_s = 20 + float(unsent["e2e_s"])
    prefill_s = sum(float(row["prefill_s"]) - float(row["host_s"]) for row in (*sent, unsent))
    decode_s = sum(100 * float(row["tpot_s"]) for row in sent)
    busy = {role: pool["utilization"] * pool["replicas"] for role, pool in metrics["pools"].items()}
    assert busy == pytest.approx(
        {"prefill": prefill_s / makespan_s, "decode": decode_s / makespan_s}, rel=0.1
    )
    assert any("KV crosses the network: 40 GB/s out" in line for line in found["assumptions"])


def test_a_long_last_decode_does_not_make_a_full_prefill_pool_look_idle():
    trace = write_trace([(0, 100, 5000)] + [(0, 8000, 2)] * 20)
    metrics = answer(f"{FCFS} {SMALL} --trace {trace} {ONE_EACH}")["policies"]["fcfs"]
    assert all(0.8 < pool["utilization"] <= 1 for pool in metrics["pools"].values())


@pytest.mark.parametrize(
    ("prefill", "decode", "cause", "part"),
    [
        ("replicas=1,max_batch=1,chunk=64", "replicas=1", "head-of-line", "queue_s"),
        ("replicas=4", "replicas=1,max_batch=1", "decode-wait", "decode_wait_s"),
        ("replicas=1,kv_tokens=2200", "replicas=1,max_batch=1", "back-pressure", "backpressure_s"),
        ("replicas=4", "replicas=1,{port}", "transfer", "transfer_s"),
    ],
)
def test_a_late_first_token_is_put_down_to_what_was_made_short(prefill, decode, cause, part):
    pools = f"--prefill {prefill} --decode {decode.format(port=slow_port(1))}"
    command = f"{FCFS} {SMALL} {burst()} --slo 2s, {pools}"
    metrics = answer(f"{command} --requests-out rows.csv")["policies"]["fcfs"]
    last = read_rows("rows.csv")[-1]
    assert max(metrics["misses"], key=metrics["misses"].get) == cause == last["cause"]
    assert float(last[part]) > 2 / 3 * float(last["ttft_s"])
    parts = ("queue_s", "restore_s", "prefill_s", "decode_wait_s", "transfer_s")
    assert sum(metrics[each]["mean"] for each in parts) == pytest.approx(metrics["ttft_s"]["mean"])
    assert (metrics["pools"]["prefill"]["stalled"] > 0.5) == (cause == "back-pressure")
    assert f"Missed: {cause}" in run(command).stdout


@pytest.mark.parametrize(
    ("command", "sizes", "part", "words"),
    [
        ("bound", "--prefill replicas=1 --decode replicas=8", "prefill", "prefill pool"),
        (BOUNDED, "--prefill replicas=16 --decode replicas=1,max_batch=2", "decode", "decode pool"),
        (BOUNDED, "--prefill replicas=16 --decode replicas=1,{port}", "link", "link between the pools"),
    ],
)
def test_both_commands_say_which_part_binds(command, sizes, part, words):
    given = f"{SMALL} {burst(output=20)} --slo 500ms,10ms {sizes.format(port=slow_port(2))}"
    compared = answer(f"{BOUNDED} {given}")
    assert compared["binding_pool"] == part
    assert compared["policies"]["fcfs"]["attainment"] <= compared["bound_share"] < 0.9
    assert f"The {words} holds the bound down most." in run(f"{command} {given}").stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["bound", BOUNDED])
def test_a_report_names_both_pools_and_its_command_gives_the_same(command):
    pools = "--prefill replicas=1 --decode replicas=2,tp=2"
    run(f"{command} {SMALL} {burst()} --slo 500ms,10ms {pools} --out o")
    page, numbers = Path("o/report.md").read_text(), Path("o/report.json").read_text()
    assert "Decode: 2 replicas of llama-3.1-8b on h100, TP2" in page
    assert "The prefill pool holds the bound down most." in page
    rebuild = page.split("```sh\nperfmodel ")[-1].split(" --out ")[0]
    assert answer(rebuild)["pools"] == json.loads(numbers)["pools"]


def test_a_request_that_fits_no_decode_rank_is_rejected_in_that_pools_name():
    trace = write_trace([(0, 3000, 10), (1, 500, 10), (2, 9000, 10)])
    pools = "--prefill replicas=1,kv_tokens=8192 --decode replicas=1,kv_tokens=1024"
    done = run(f"{FCFS} {SMALL} --trace {trace} {pools} --requests-out rows.csv")
    assert "In the decode pool: 2 of 3 requests are rejected" in done.stderr
    assert [row["cause"] for row in read_rows("rows.csv")] == [
        "larger than KV memory in the decode pool",
        "",
        "larger than KV memory in the prefill pool",
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("--prefill replicas=2", "--prefill needs --decode too"),
        ("--decode replicas=2", "--decode needs --prefill too"),
        (f"{ONE_EACH} --replicas 2", "Give each pool its own"),
        ("--prefill 2 --decode 1", "'2' is not KEY=VALUE"),
        ("--prefill tpp=2 --decode tp=1", "--prefill: Unknown key 'tpp'. Did you mean 'tp'?"),
        ("--prefill tp=2 --decode trace=coder", "trace is for the whole cluster"),
        ("--prefill backend=sglang --decode tp=4", "Give both the same backend"),
        ("--prefill kv_dtype=fp8 --decode kv_dtype=bf16", "Give both the same kv_dtype"),
        (f"{R1} --prefill dp=4,ep=8 --decode dp=8,ep=8", "prefill pool: --ep 8 must divide"),
        (f"{R1} --prefill dp=8,ep=8 --decode dp=2,ep=2", "decode pool: deepseek-r1 does not fit"),
        (f"{ONE_EACH} --policy llumnix", "Policy llumnix cannot run on a prefill pool: it migrates"),
        (f"{ONE_EACH} --policy orca", "Policy orca cannot run on a prefill pool"),
    ],
)
def test_bad_pools_are_refused_with_their_cause(given, cause):
    assert cause in " ".join(refusal(f"compare {given}").split())


@pytest.mark.parametrize("command", ["fit", "predict --input 100"])
def test_a_command_for_one_kind_of_replica_says_so(command):
    assert "it is for one kind of replica" in " ".join(refusal(f"{command} {ONE_EACH}").split())


def test_only_the_prefill_pool_is_warned_of_for_long_prompts():
    pools = {"prefill": {"replicas": 1}, "decode": {"replicas": 1}}
    with pytest.warns(perfmodel.PerfmodelWarning) as caught:
        perfmodel.compare(
            **pools,
            input_len=40_000,
            output_len=2,
            request_rate=1,
            duration="3s",
            policy="fcfs",
            no_bound=True,
        )
    (warning,) = {str(each.message) for each in caught if "Prefill attention" in str(each.message)}
    assert warning.startswith("In the prefill pool")
