"""The transfer harness: a real drive, CUDA's calls on CPU tensors, and other tools' output."""

import csv
import errno
import json
import os
import signal
import subprocess
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from perfmodel_profiling import ProfileError, transfer
from perfmodel_profiling.transfer import gpu, rows, storage

PROFILING = Path(transfer.__file__).parents[2]
MIB = 2**20


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def drive_folder(tmp_path):
    try:
        with storage.open_drive(tmp_path, 8 * MIB):
            return tmp_path
    except storage.Unmeasurable as reason:
        pytest.skip(str(reason))


class FakeTorch:
    """GPUs on a clock of their own. A copy takes 10 µs + bytes / 50 GB/s, and only waiting shows it."""

    __version__, uint8, version = "0", "uint8", SimpleNamespace(cuda="0")

    def __init__(self, count, fault=lambda size, device: None):
        self.now_s, self.ends_s, self.copies, self.fault, self.current = 0.0, {}, [], fault, {}
        self.cuda = SimpleNamespace(
            device_count=lambda: count,
            get_device_name=lambda index: "Fake GB200",
            get_device_properties=lambda index: None,
            can_device_access_peer=lambda one, other: True,
            empty_cache=lambda: None,
            synchronize=self.synchronize,
            Stream=lambda index: (f"cuda:{index}", object()),
            stream=self.stream,
        )

    @contextmanager
    def stream(self, stream):
        self.current[stream[0]] = stream
        yield
        del self.current[stream[0]]

    def synchronize(self, index):
        own_s = [end_s for (device, _), end_s in self.ends_s.items() if device == f"cuda:{index}"]
        self.now_s = max([self.now_s, *own_s])

    def empty(self, size, dtype, device=None, pin_memory=False):
        self.fault(size, device)
        return FakeTensor(self, size, "pinned" if pin_memory else device)


class FakeTensor:
    def __init__(self, torch, size, device):
        self.torch, self.size, self.device = torch, size, device

    def __len__(self):
        return self.size

    def __getitem__(self, part):
        return FakeTensor(self.torch, part.stop, self.device)

    def copy_(self, source, non_blocking):
        torch = self.torch
        streams = [
            torch.current.get(each, (each, None)) for each in {self.device, source.device} - {"pinned"}
        ]
        start_s = max(torch.now_s, *(torch.ends_s.get(stream, 0) for stream in streams))
        torch.ends_s |= dict.fromkeys(streams, start_s + 10e-6 + self.size / 50e9)
        torch.copies.append((source.device, self.device, self.size))


@pytest.fixture
def on_fake(monkeypatch):
    def install(torch):
        monkeypatch.setattr(gpu, "open_gpus", lambda: gpu.Gpus(torch))
        monkeypatch.setattr(rows, "time", SimpleNamespace(perf_counter=lambda: torch.now_s))
        monkeypatch.setattr(storage, "mount_of", lambda folder: ("tmpfs", "tmpfs"))
        return torch

    return install


def test_a_bare_copy_times_the_drive_and_leaves_only_its_tables(drive_folder):
    scratch, out = drive_folder / "scratch", drive_folder / "out"
    scratch.mkdir()
    (scratch / "mine").write_text("kept")
    command = [sys.executable, "-S", "-m", "perfmodel_profiling", "transfer", "--quick", "--json"]
    done = subprocess.run(
        [*command, "--out", out, "--scratch", scratch], cwd=PROFILING, capture_output=True, check=True
    )
    assert "PyTorch cannot be loaded" in json.loads(done.stdout)["skipped"][0]
    found = table(out / "transfer.csv")
    assert [int(row["bytes"]) for row in found] == [2**16, 2**18, 2**20, 2**22, 2**24]
    assert all(row["link"] == "storage_to_host" and row["device"].startswith("CPU") for row in found)
    assert all(float(row["seconds"]) > 0 and float(row["spread"]) >= 0 for row in found)
    assert [(path.name, path.read_text()) for path in scratch.iterdir()] == [("mine", "kept")]


def test_a_kill_leaves_no_scratch_file(drive_folder):
    script = (
        "import os, pathlib, sys; from perfmodel_profiling.transfer.storage import open_drive\n"
        "with open_drive(pathlib.Path(sys.argv[1]), 2**23): os.kill(os.getpid(), 9)"
    )
    done = subprocess.run([sys.executable, "-S", "-c", script, drive_folder], cwd=PROFILING)
    assert done.returncode == -signal.SIGKILL
    assert list(drive_folder.iterdir()) == []


def test_parallel_reads_fill_the_buffer_with_incompressible_bytes(drive_folder):
    buffer = memoryview(storage._aligned(16 * MIB))
    with storage.open_drive(drive_folder, 16 * MIB) as drive:
        drive.read(buffer)
    assert len({bytes(buffer[at : at + 64]) for at in range(0, len(buffer), 4096)}) == 4096
    assert len(zlib.compress(buffer[:MIB])) >= MIB


def refuse(*_):
    raise OSError(errno.EINVAL, "Invalid argument")


@pytest.mark.parametrize(
    ("owner", "name", "value", "said"),
    [
        (storage, "mount_of", lambda folder: ("tmpfs", "tmpfs"), "in memory"),
        (storage, "drive_bytes_read", lambda: 0, "answers direct reads from memory"),
        (os, "pwrite", refuse, "refuses direct I/O"),
        (storage.shutil, "disk_usage", lambda folder: SimpleNamespace(free=MIB), "1 MiB free"),
    ],
)
def test_what_is_no_drive_is_not_timed(drive_folder, monkeypatch, owner, name, value, said):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(ProfileError, match=said):
        transfer.run(drive_folder, quick=True)
    assert list(drive_folder.iterdir()) == []


def test_copies_are_waited_for_and_all_gpus_overlap(on_fake, tmp_path):
    torch = on_fake(FakeTorch(4))
    transfer.run(tmp_path, quick=True)
    found = table(tmp_path / "transfer.csv")
    links = ("host_to_device", "device_to_host", "device_to_device")
    assert {(row["link"], row["gpus"]) for row in found} == {(link, n) for link in links for n in "14"}
    for row in found:
        assert float(row["seconds"]) == pytest.approx(10e-6 + int(row["bytes"]) / 50e9)
    assert {("pinned", "cuda:3"), ("cuda:3", "pinned"), ("cuda:3", "cuda:0")} < {c[:2] for c in torch.copies}


def test_a_run_outlives_a_full_gpu_and_an_interruption_and_then_resumes(on_fake, tmp_path):
    def fault(size, device):
        if size == 2**18:
            raise RuntimeError("CUDA out of memory. Tried to allocate")
        if size == 2**24:
            raise KeyboardInterrupt

    on_fake(FakeTorch(1, fault))
    with pytest.raises(KeyboardInterrupt):
        transfer.run(tmp_path, quick=True)
    assert {int(row["bytes"]) for row in table(tmp_path / "transfer.csv")} == {2**16, 2**20, 2**22}
    torch = on_fake(FakeTorch(1))
    assert transfer.run(tmp_path, quick=True)["rows"] == 10
    assert {size for _, _, size in torch.copies} == {2**18, 2**24}


def test_a_dry_run_does_nothing(on_fake, tmp_path):
    torch = on_fake(FakeTorch(2))
    assert transfer.run(tmp_path / "out", dry_run=True)["points"] == 7 * 8
    assert not torch.copies and not (tmp_path / "out").exists()


def test_the_copies_move_real_tensors():
    torch = pytest.importorskip("torch")
    fake, made = FakeTorch(2), []

    def empty(size, dtype, device=None, pin_memory=False):
        made.append(torch.full((size,), 1 if pin_memory else 2, dtype=torch.uint8))
        return made[-1]

    fake.empty = empty
    for link, value in (("host_to_device", 1), ("device_to_host", 2)):
        made.clear()
        assert gpu.Gpus(fake).measure(link, 2, 4096, 3)["seconds"] > 0
        assert [each.unique().tolist() for each in made] == [[value]] * 4


def rates(path):
    return [
        (row["link"], int(row["gpus"]), float(row["bytes"]) / float(row["seconds"])) for row in table(path)
    ]


def test_real_output_of_both_tools(shared_data, tmp_path, capsys):
    formats = shared_data / "formats"
    transfer.run(tmp_path, nvbandwidth=formats / "nvbandwidth.txt", fio=formats / "fio_randrw.json")
    found = rates(tmp_path / "transfer-nvbandwidth.csv")
    assert [rate / 1e9 for link, _, rate in found if link == "device_to_host"] == pytest.approx(
        [295.15, 312.11, 295.15]
    )
    assert len(found) == 10
    assert rates(tmp_path / "transfer-fio.csv") == [("storage_to_host", 1, 348_743_777)]
    assert "4 KiB mixed with writes understate" in capsys.readouterr().err


NVBANDWIDTH = """Device 0: NVIDIA H100 (00000000:18:00)
Device 1: NVIDIA H100 (00000000:2a:00)
Running host_to_all_memcpy_ce.
memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)
      0      1
0  30.00  32.00

SUM host_to_all_memcpy_ce 62.00
Running device_to_device_memcpy_write_ce.
memcpy CE GPU(row) <- GPU(column) bandwidth (GB/s)
      0      1
0    N/A 370.00
1 372.00    N/A

SUM device_to_device_memcpy_write_ce 742.00
"""


def test_nvbandwidth_with_several_gpus(tmp_path):
    (path := tmp_path / "nv.txt").write_text(NVBANDWIDTH, encoding="utf-16")
    transfer.run(tmp_path, nvbandwidth=path)
    assert rates(tmp_path / "transfer-nvbandwidth.csv") == [
        *(("host_to_device", 2, rate) for rate in (30e9, 32e9)),
        *(("device_to_device", 1, rate) for rate in (370e9, 372e9)),
    ]
    for damaged in (NVBANDWIDTH[:-50], NVBANDWIDTH.replace("1 372.00    N/A", "")):
        path.write_text(damaged)
        with pytest.raises(ProfileError, match="line 9"):
            transfer.run(tmp_path, nvbandwidth=path)


def test_nvbandwidth_without_a_list_of_devices_still_shares_the_drive_among_them(tmp_path):
    (text := tmp_path / "nv.txt").write_text("nvbandwidth Version: v0.10.0\n" + NVBANDWIDTH.split("\n", 2)[2])
    report = {"fio version": "fio-3.36", "jobs": [job(0, 3e9, MIB, direct="1")]}
    (fio := tmp_path / "fio.json").write_text(json.dumps(report))
    transfer.run(tmp_path, nvbandwidth=text, fio=fio)
    assert rates(tmp_path / "transfer-fio.csv") == [("storage_to_host", 2, 3e9)]


def job(group, bytes_per_s, size, written=0, **options):
    read = {"bw_bytes": bytes_per_s, "iops": bytes_per_s / size, "lat_ns": {"mean": 90_000}}
    sides = {"read": read, "write": {"bw_bytes": written}}
    return {"jobname": "j", "groupid": group, "job options": {"iodepth": "32", **options}, **sides}


def test_fio_jobs_add_up_in_a_group_and_only_direct_pure_reads_count(tmp_path):
    jobs = [job(0, 3e9, MIB), job(0, 2e9, MIB), job(1, 20e9, MIB, direct="0"), job(2, 6e9, MIB, written=1e9)]
    report = {"fio version": "fio-3.36", "global options": {"direct": "1"}}
    path = tmp_path / "fio.json"
    path.write_text("note: text\n" + json.dumps(report | {"jobs": [*jobs, job(3, 4e7, 4096, iodepth="1")]}))
    transfer.run(tmp_path, fio=path, drive_gpus=8)
    assert rates(tmp_path / "transfer-fio.csv") == [
        ("storage_to_host", 8, 5e9),
        ("storage_to_host", 8, pytest.approx(4096 / 90e-6)),
    ]
    path.write_text(json.dumps(report | {"jobs": jobs[2:3]}))
    with pytest.raises(ProfileError, match="without direct=1"):
        transfer.run(tmp_path, fio=path)
