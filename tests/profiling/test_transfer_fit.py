"""Links fitted to synthetic transfers whose δ and bandwidth are known, and their use by the commands."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import nnls

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.latency.links.fit import fit_line, held_out_error
from perfmodel.options.declared import Scenario
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.server import open_server
from tests.cli.running import answer, refusal, run

SIZES = 2.0 ** np.arange(16, 31, 2)


def line(link, gpus, latency_s, bytes_per_s, device="NVIDIA GB200", sizes=SIZES):
    return [f"1,transfer,{device},{link},{gpus},{size},{latency_s + size / bytes_per_s}" for size in sizes]


MACHINE = [
    *line("host_to_device", 1, 10e-6, 200e9),
    *line("host_to_device", 4, 30e-6, 100e9),
    *line("storage_to_host", 4, 90e-6, 12e9),
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows):
    Path("links").mkdir(exist_ok=True)
    Path("links/transfer.csv").write_text(
        "\n".join(["format_version,family,device,link,gpus,bytes,seconds", *rows])
    )
    return "links"


def server(rows, **options):
    return open_server(Scenario(timings=(write(rows),), **options))


@pytest.mark.parametrize("latency_s", [20e-6, -0.5e-6])
def test_the_line_is_the_non_negative_least_squares_one(latency_s):
    seconds = (latency_s + SIZES / 50e9) * np.random.default_rng(0).uniform(0.9, 1.1, len(SIZES))
    (best_us, ns_per_byte), _ = nnls(np.column_stack([1e-6 / seconds, 1e-9 * SIZES / seconds]), np.ones(8))
    assert fit_line(SIZES, seconds) == pytest.approx((best_us * 1e-6, 1e9 / ns_per_byte))


def test_the_error_is_on_sizes_left_out():
    # The line through the last two would start below 0, so it goes through the origin.
    error = held_out_error(np.array([1.0, 2, 3]), np.array([2.0, 2.5, 4]))
    through_origin = np.array([2 / 2.5, 3 / 4])
    first = through_origin.sum() / (through_origin**2).sum()
    assert error == pytest.approx(np.mean([1 - first / 2, 3 / 2.5 - 1, 1 - 3 / 4]))
    assert held_out_error(SIZES[:2], SIZES[:2]) is None


def test_a_replica_gets_the_busy_rate_and_its_share_of_the_drive(default_server):
    links = server(MACHINE).deployment.links
    assert links["host"] == pytest.approx((30e-6, 4 * 100e9))
    assert links["nvme"] == pytest.approx((90e-6, 12e9))
    assert links["replica"] == default_server.deployment.links["replica"]
    links = server(MACHINE, tp=1).deployment.links
    assert links["host"] == pytest.approx((10e-6, 200e9))
    assert links["nvme"] == pytest.approx((90e-6, 3e9))


def test_transfers_alone_leave_the_step_times_shipped(default_server, monkeypatch):
    shipped = default_server.step_model
    monkeypatch.setattr("perfmodel.study.server.fit_step_model", None)
    model = server(MACHINE).step_model
    assert model.basis == "shipped" and model.to_dict() == shipped.to_dict()


def test_one_size_gives_no_overhead(default_server):
    found = server(line("host_to_device", 1, 0, 100e9, sizes=[1e9]))
    assert found.deployment.links["host"] == pytest.approx(
        (default_server.deployment.links["host"][0], 400e9)
    )
    assert "δ still assumed" in server_assumptions(found)[-1]


def test_bad_rows_and_a_cpus_copies_are_left_out(default_server):
    bad = [f"1,transfer,x,storage_to_host,4,100,{time}" for time in ("nan", "0", "-1")]
    with pytest.warns(PerfmodelWarning) as caught:
        found = server([*bad, *line("host_to_device", 1, 0, 9e9, "CPU x86"), *MACHINE[-8:]])
    assert "3 of 19" in str(caught[0].message) and "8 of 19" in str(caught[1].message)
    assert found.deployment.links["host"] == default_server.deployment.links["host"]


def test_a_poor_fit_is_flagged():
    slow, fast = (
        line("storage_to_host", 4, 0, rate, sizes=SIZES[at::2]) for at, rate in enumerate((1e9, 4e9))
    )
    with pytest.warns(PerfmodelWarning, match="off on held-out sizes"):
        server(slow + fast)


def test_another_gpus_links_are_flagged():
    with pytest.warns(PerfmodelWarning, match="GB200 are taken as those of b200"):
        server(MACHINE, hardware="b200")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (["2" + MACHINE[0][1:]], "version"),
        ([MACHINE[0].replace("host_to", "hots_to")], "row 1"),
        ([*MACHINE, *line("host_to_device", 1, 0, 5e10, "NVIDIA H100")], "one machine's"),
    ],
)
def test_refusals(rows, said):
    with pytest.raises(InputError, match=said):
        server(rows)


@pytest.mark.parametrize(
    ("tool", "text"), [("fio", '{"fio version": 3}'), ("nvbandwidth", "nvbandwidth Version")]
)
def test_raw_output_is_answered_with_how_to_import_it(tool, text):
    Path("raw.txt").write_text(text)
    for path in ("raw.txt", "."):
        assert f"--{tool}" in refusal(f"fit --timings {path}")


def test_fit_shows_the_links_and_its_bundle_keeps_them(default_server, monkeypatch):
    # Nothing here depends on the estimators, and training them takes long.
    monkeypatch.setattr(type(default_server), "latency_model", default_server.latency_model)
    host = answer(f"fit --timings {write(MACHINE)} --out bundle")["links"]["host"]
    assert [host[key] for key in ("latency_s", "bytes_per_s", "mape")] == pytest.approx([30e-6, 100e9, 0])
    assert "## Links" in Path("bundle/MODEL_CARD.md").read_text(encoding="utf-8")
    assert "Link (measured)" in run("fit --timings links").stdout
    # 80 layers of 8 KV heads of 128 one-byte values, keys and values.
    restore_s = 30e-6 + 4096 * 2 * 80 * 8 * 128 / 400e9
    for source in ("--timings links", "--fitted bundle", "--fitted bundle --hardware gb200"):
        found = answer(f"predict --input 5000 --dram-hit 4096 {source}")
        assert found["restore_s"] == pytest.approx(restore_s)
        assert any("host on NVIDIA GB200" in each for each in found["assumptions"])
