"""A failed write leaves what was there before, and a damaged cache entry is made again."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import perfmodel
from perfmodel import InputError, files
from perfmodel.cache import cached_fit
from perfmodel.estimators.bundle import load_bundle
from perfmodel.options.scenario import build_scenario
from perfmodel.report.page import Answer
from perfmodel.report.pages.report_folder import report_folder, write_report

V1 = Path(__file__).parents[1] / "released" / "v1"
KILLED = """
import os, signal
from perfmodel import files
with files.written_together():
    files.write_text("a", "new")
    with files.atomic_path("b") as scratch:
        scratch.write_text("ne")
        os.kill(os.getpid(), signal.SIGKILL)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fit(out, source=V1 / "bundle"):
    perfmodel.fit(fitted=str(source), out=out)


def report(out):
    write_report(report_folder(out, "plan"), [Answer("A")], {"objective": "requests"}, build_scenario({}))


@pytest.mark.parametrize(("write", "file_count"), [(fit, 2), (report, 3)])
def test_a_disk_that_fills_at_any_file_leaves_all_the_old_ones(write, file_count, tmp_path, monkeypatch):
    write(tmp_path)
    for path in tmp_path.glob("*.*"):
        path.write_bytes(path.read_bytes() + b"old")
    old = contents(tmp_path)
    for room in range(file_count):

        def fsync(_, room=room, calls=count()):  # noqa: B008
            if next(calls) == room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(InputError, match="No space left"):
            write(tmp_path)
        assert contents(tmp_path) == old


def test_a_kill_leaves_the_old_files_and_its_scratch_goes_once_stale(tmp_path):
    old = {"a": b"old", "b": b"old", ".mine": b"old"}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, env=environment)
    assert done.returncode == -signal.SIGKILL
    assert contents(tmp_path).items() > old.items()
    stale, fresh = tmp_path.glob(".perfmodel-*")
    for path in (stale, tmp_path / ".mine"):
        os.utime(path, (0, 0))
    files.write_text(tmp_path / "a", "new")
    assert set(contents(tmp_path)) == {*old, fresh.name}


def test_ctrl_c_between_two_renames_finishes_them(tmp_path, monkeypatch):
    replace, calls = Path.replace, count()

    def interrupted(scratch, target):
        if next(calls) == 1:
            raise KeyboardInterrupt
        replace(scratch, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), files.written_together():
        for name in "abc":
            files.write_text(tmp_path / name, "new")
    assert contents(tmp_path) == dict.fromkeys("abc", b"new")


@pytest.mark.parametrize("name", ["bundle.json", "MODEL_CARD.md"])
def test_a_users_own_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text("# Mine")
    for write in (fit, lambda out: perfmodel.calibrate(V1 / "summary.csv", out)):
        with pytest.raises(InputError, match=f"{name} was not written by"):
            write(tmp_path)
    assert contents(tmp_path) == {name: b"# Mine"}


def test_fit_replaces_a_calibration_only_if_it_started_from_it(tmp_path):
    shutil.copy(V1 / "bundle/bundle.json", tmp_path)
    (tmp_path / "MODEL_CARD.md").write_text("# A server\n\n`perfmodel calibrate` wrote this folder.")
    with pytest.raises(InputError, match="was not written by `fit`"):
        fit(tmp_path)
    fit(tmp_path, source=tmp_path)
    assert "`perfmodel fit` wrote" in (tmp_path / "MODEL_CARD.md").read_text()


def test_a_damaged_fit_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFMODEL_CACHE_DIR", str(tmp_path))
    model, made = load_bundle(V1 / "bundle").step_model, []

    def fits_again():
        made.clear()
        assert cached_fit("key", lambda: made.append(1) or model.to_dict()) == model.to_dict()
        return bool(made)

    assert [fits_again(), fits_again()] == [True, False]
    (path,) = (tmp_path / "fits").iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:-9], b"\xff" * 99, whole.replace(b'"layers": 2', b'"layers": 3')):
        path.write_bytes(damaged)
        assert [fits_again(), fits_again()] == [True, False]
