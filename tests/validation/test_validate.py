import csv
import math
from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements import Load
from perfmodel.options.declared import Scenario
from perfmodel.validation.setups import Setups
from tests.cli.running import answer, refusal, run

HEADER = ["tp", "input_tokens", "output_tokens", "concurrency", "ttft_s", "tpot_s"]
LOADS = [(4, 600, 40, 2), (4, 2000, 60, 8), (4, 9000, 30, 4), (4, 300, 200, 48), (4, 4000, 40, 16)]
KNOWN = HostOverheads(
    request_s=0.05,
    input_token_s=1e-5,
    step_s=2e-3,
    sequence_s=6e-5,
    eager_launch_s=8e-4,
    sustained_slowdown=0.1,
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows, name="runs.csv", header=HEADER):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def experiment(tp, inputs, outputs, clients, rate=None, **options):
    load = Load(inputs, outputs, True, clients, rate, requests=options.pop("requests", None))
    return Setups(Scenario(weights="nvfp4", **options)).experiment("here", {"tp": tp}, load)


def simulated(loads, host=KNOWN):
    """Synthetic measurements, of a server with known overheads."""
    return [(*load, *experiment(*load).replay(host).typical_s().tolist()) for load in loads]


def predicted(result):
    return [
        [row[key] for key in ("ttft_s", "tpot_s", "ttft_interval_s", "tpot_interval_s")]
        for row in result["rows"]
    ]


def test_one_client_with_fixed_lengths_sees_the_sum_of_its_steps():
    alone = experiment(4, 500, 3, 1, length_spread=0)
    gpu, host = (
        alone.server.step_model.gpu_table,
        HostOverheads(request_s=0.1, input_token_s=1e-4, step_s=0.01),
    )
    replay = alone.replay(host)
    assert replay.ttft_s == pytest.approx(0.1 + 0.05 + 0.01 + gpu.step_s(chunks=[(500, 0)]))
    assert replay.tpot_s == pytest.approx(0.01 + (gpu.step_s(1, 500) + gpu.step_s(1, 501)) / 2)


def test_a_cap_on_a_paced_run_matters_only_once_it_is_reached():
    def ttft_s(clients, rate):
        return experiment(4, 500, 20, clients, rate, requests=60).replay().ttft_s

    assert ttft_s(50, 2.0) == pytest.approx(ttft_s(None, 2.0))
    assert ttft_s(3, 1e9).mean() == pytest.approx(ttft_s(3, None).mean(), rel=0.05)
    assert ttft_s(None, 1e9).mean() > 3 * ttft_s(3, 1e9).mean()


def test_predictions_ignore_the_measured_columns():
    files = [
        write([(*load, *times) for load in LOADS], f"{at}.csv")
        for at, times in enumerate([(1, 1), (9, 2), ("", "")])
    ]
    first, second, blank = (answer(f"validate {name} --weights nvfp4") for name in files)
    assert predicted(first) == predicted(second) == predicted(blank)
    assert blank["ttft_mape"] is None
    assert first["tpot_mape"] == pytest.approx(np.mean([1 - row["tpot_s"] for row in first["rows"]]))
    assert [row["input_tokens"] for row in first["rows"]] == [load[1] for load in LOADS]


def test_assumptions_are_printed_and_can_be_overridden():
    name = write([(*LOADS[1], 1, 1)])
    said = run(f"validate {name} --weights nvfp4").stderr
    assert all(
        part in said for part in ("--hardware gb200", "--chunk 8192", "80%-100%", "10 requests a client")
    )
    assert "--tp" not in said and "--weights" not in said
    default = answer(f"validate {name} --weights nvfp4")["rows"][0]["ttft_s"]
    for option, gone in (
        ("--chunk 512", "--chunk"),
        ("--length-spread 0", "80%"),
        ("--requests 8", "a client"),
    ):
        changed = answer(f"validate {name} --weights nvfp4 {option}")
        assert changed["rows"][0]["ttft_s"] != pytest.approx(default, rel=0.02)
        assert gone not in " ".join(changed["assumptions"])


def test_requests_queue_where_memory_is_short():
    name = write([(4, 1000, 200, 32, "", "")])
    roomy, short = (
        answer(f"validate {name} --weights nvfp4 {more}")["rows"][0] for more in ("", "--kv-tokens 9000")
    )
    # Little's law: about 8 of the 32 run, so the rest wait for about three whole generations.
    assert short["ttft_s"] == pytest.approx(3 * 180 * short["tpot_s"], rel=0.3)
    assert short["ttft_s"] > 10 * roomy["ttft_s"]
    assert "row 1" in refusal(f"validate {name} --weights nvfp4 --kv-tokens 500")


def test_intervals_widen_outside_the_measured_range():
    loads = [(4, 2000, 200, 8), (4, 30_000, 200, 8), (4, 120_000, 200, 8)]
    rows = answer(f"validate {write([(*load, 1, 1) for load in loads])} --weights nvfp4 --requests 8")["rows"]
    for side in ("ttft", "tpot"):
        assert all(
            row[f"{side}_interval_s"][0] < row[f"{side}_s"] < row[f"{side}_interval_s"][1] for row in rows
        )
        widths = [math.log(high / low) for low, high in (row[f"{side}_interval_s"] for row in rows)]
        assert widths[0] < widths[1] < widths[2]


def test_calibration_recovers_a_server_with_known_overheads():
    others = simulated([(4, 1000, 100, 4), (4, 6000, 50, 8), (2, 1500, 80, 12)])
    # Runs at one TP cannot tell the all-reduces' overheads from the rest.
    loads = [*LOADS, (1, 3000, 40, 4)]
    fitted = answer(f"calibrate {write(simulated(loads))} --weights nvfp4 --out mine")
    assert fitted["after"]["host"]["step_s"] == pytest.approx(KNOWN.step_s, rel=0.15)
    name = write(others, "others.csv")
    before, after = (answer(f"validate {name} {more}") for more in ("--weights nvfp4", "--fitted mine"))
    assert after["tpot_mape"] < 0.03 < 0.1 < before["tpot_mape"]
    assert after["ttft_mape"] < 0.05 < 0.1 < before["ttft_mape"]

    traffic = "--policy fcfs --no-bound --request-rate 0.05 --input-len 500 --output-len 20"
    default, own = (
        answer(f"compare {traffic} {more}") for more in ("--no-async-scheduling", "--fitted mine")
    )
    slower_s = own["policies"]["fcfs"]["tpot_s"]["p50"] - default["policies"]["fcfs"]["tpot_s"]["p50"]
    assert slower_s == pytest.approx(KNOWN.step_s - fitted["before"]["host"]["step_s"], rel=0.2)
    assert "runs.csv" in " ".join(own["assumptions"])


def noisy(loads, seed, spread=0.02):
    noise = np.exp(np.random.default_rng(seed).normal(0, spread, (len(loads), 2)))
    return [(*row[:4], *(row[4:] * each)) for row, each in zip(simulated(loads), noise, strict=True)]


def test_calibration_narrows_the_intervals_of_its_own_deployment_alone():
    loads = [(4, inputs, 60, clients) for inputs in (600, 4000) for clients in (2, 8, 24, 64)]
    answer(f"calibrate {write(noisy(loads, 0))} --weights nvfp4 --out mine")
    within = [(4, inputs, 60, clients) for inputs in (900, 1800, 3000) for clients in (4, 12, 40)]
    name = write(noisy([*within, (4, 32_000, 60, 4), (2, 1800, 60, 12)], 1), "others.csv")
    shipped, own = (
        answer(f"validate {name} {more}")["rows"] for more in ("--weights nvfp4", "--fitted mine")
    )

    def width(row):
        return row["tpot_interval_s"][1] / row["tpot_interval_s"][0]

    *inside, longer, other_tp = own
    assert all(width(row) < 1.3 < width(before) for row, before in zip(inside, shipped, strict=False))
    assert (
        sum(row["tpot_interval_s"][0] < row["measured_tpot_s"] < row["tpot_interval_s"][1] for row in inside)
        >= 8
    )
    assert width(longer) > 1.1 * width(inside[0])
    assert width(other_tp) == pytest.approx(width(shipped[-1]), rel=1e-3)


def test_a_poor_calibration_is_carried_into_later_answers():
    """No overhead makes a server twice as fast as its kernels."""
    rows = [(*row[:4], row[4] / 2.3, row[5] / 2.3) for row in simulated(LOADS, HostOverheads())]
    assert answer(f"calibrate {write(rows)} --weights nvfp4 --out mine")["is_poor"]
    traffic = "--policy fcfs --request-rate 60 --input-len 2000 --output-len 50 --duration 30s --samples 0"
    for fitted in ("--fitted mine", "--fitted mine --tp 2"):
        said = " ".join(
            answer(f"compare {traffic.removesuffix(' --samples 0')} --no-bound {fitted}")["assumptions"]
        )
        assert "runs.csv is poor" in said and "90% confidence" not in said
    decision = answer(f"plan {traffic} --fitted mine")["decision"]
    assert decision["gpus_range"][1] is None or decision["gpus_range"][1] > 2 * decision["gpus"]


def test_a_wild_row_does_not_pull_the_fit():
    rows = simulated(LOADS)
    wild = (*rows[1][:4], rows[1][4] * 7, rows[1][5] * 3)
    clean, dirty = (
        perfmodel.calibrate(write(each), "out", weights="nvfp4").after.host for each in (rows, [*rows, wild])
    )
    assert dirty["step_s"] == pytest.approx(clean["step_s"], rel=0.1)


def test_a_measured_trace_gets_a_row_for_each_request_in_the_files_order():
    header = ["arrival_s", "input_tokens", "output_tokens", "ttft_s", "e2e_s"]
    name = write([(20, 9000, 5, 0.3, 0.4), (0, 100, 1, 0.1, 0.1), (10, 3000, 9, 0.2, 0.3)], header=header)
    rows = answer(f"validate {name} --weights nvfp4 --out page")["rows"]
    assert [(row["row"], row["measured_ttft_s"]) for row in rows] == [(1, 0.3), (2, 0.1), (3, 0.2)]
    assert rows[1]["ttft_s"] < rows[2]["ttft_s"] < rows[0]["ttft_s"]
    assert rows[1]["tpot_s"] is None
    assert "No end-to-end vLLM run on GB200" in Path("page/README.md").read_text()
    assert Path("page/accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_what_cannot_be_done_is_refused():
    name = write([(*LOADS[0], "", "")])
    assert "no measured" in refusal(f"calibrate {name} --weights nvfp4 --out mine")
    assert "groups" in refusal(f"validate {name} --weights nvfp4 --cross-validate")
    Path("README.md").write_text("mine")
    assert "would be replaced" in refusal(f"validate {name} --out .")
    assert Path("README.md").read_text() == "mine"
