"""The cache of compiled code, on a small stand-in for the engine that compiles in no time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import perfmodel
from perfmodel.sim import compiled, compiler

CALLEE = "from perfmodel.sim.compiled import jit\n@jit\ndef scale(x):\n    return 2 * x\n"
CALLER = """
from perfmodel.sim.callee import scale
from perfmodel.sim.compiled import entry, native
@native
@entry
def answer(x):
    return scale(x) + 1
"""
SCRIPT = "from perfmodel.sim.caller import answer; print(answer(10), bool(answer.stats.cache_misses))"


def start(folder, before=""):
    environment = os.environ | {"PERFMODEL_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(folder)}
    command = [sys.executable, "-B", "-c", before + SCRIPT]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def run(folder, before=""):
    return start(folder, before).communicate()[0].strip()


@pytest.fixture
def package(tmp_path):
    sim, real = tmp_path / "perfmodel/sim", Path(perfmodel.__file__).parent
    sim.mkdir(parents=True)
    for source in (*real.glob("*.py"), *real.glob("sim/compile?.py")):
        shutil.copy(source, sim.parent / source.relative_to(real))
    for name in ("cache", "portable"):
        shutil.copytree(real / name, sim.parent / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in {"__init__": "", "callee": CALLEE, "caller": CALLER}.items():
        (sim / f"{name}.py").write_text(text)
    return tmp_path


def test_runs_share_a_cold_cache_until_a_callee_in_another_file_is_edited(package):
    both = [start(package), start(package)]
    assert [each.communicate()[0].split()[0] for each in both] == ["21", "21"]
    assert run(package) == "21 False"
    (package / "perfmodel/sim/callee.py").write_text(CALLEE.replace("2 *", "3 *"))
    assert run(package) == "31 True"
    with (package / "perfmodel/portable/estimate.py").open("a") as shared:
        shared.write("# The engine compiles this file too.\n")
    assert run(package) == "31 True"


def test_a_full_disk_costs_only_the_cache(package):
    assert run(package, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99));") == "21 True"
    assert not [path for path in (package / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Calls a function as a new process would, and says whether that compiled it."""
    monkeypatch.setattr(compiler, "code_folder", lambda: tmp_path / "code")

    def call(argument=10):
        def double(x):
            return 2 * x

        double.__module__ = compiled.__name__
        function = compiled.native(compiled.entry(double))
        assert function(argument) == 2 * argument
        return bool(function.stats.cache_misses)

    return call


def test_damaged_code_is_compiled_again_and_kept(compiles, tmp_path):
    assert [compiles(), compiles()] == [True, False]
    (path,) = (tmp_path / "code").iterdir()
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (b"", whole[:middle], b"garbage\n" * 99, flipped):
        path.write_bytes(damaged)
        assert [compiles(), compiles()] == [True, False]


def test_each_signature_has_its_own_code(compiles):
    assert [compiles(10), compiles(0.25), compiles(10), compiles(0.25)] == [True, True, False, False]


def test_closures_of_one_name_do_not_share_code(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "code_folder", lambda: tmp_path / "code")

    def times(factor):
        def scale(x):
            return factor * x

        scale.__module__ = compiled.__name__
        return compiled.native(compiled.entry(scale))

    assert [times(2)(10), times(3)(10)] == [20, 30]


def test_an_unwritable_cache_costs_only_time(compiles, tmp_path):
    (tmp_path / "code").write_text("a file, where a folder should be")
    assert [compiles(), compiles()] == [True, True]
