"""The wheel is complete, and works away from the checkout."""

import importlib.util
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def call(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    offline = ["--no-isolation"] if importlib.util.find_spec("hatchling") else []
    call(sys.executable, "-m", "build", "--wheel", *offline, "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_carries_the_code_the_data_and_the_credit(wheel):
    with zipfile.ZipFile(wheel) as archive:
        carried = set(archive.namelist())
    for suffix in ("py", "toml", "parquet", "json", "typed"):
        sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "perfmodel").rglob(f"*.{suffix}")}
        assert sources and sources <= carried
    assert "perfmodel_profiling/cli.py" in carried
    assert wheel.stat().st_size < 40e6
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in carried}
    assert not any(name.startswith(("tests/", "benchmarks/")) for name in carried)


def test_the_installed_command_runs_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    # With an empty cache, the answer has to come from the wheel's own timing tables.
    environment = os.environ | {"PYTHONPATH": str(site), "PERFMODEL_CACHE_DIR": str(tmp_path / "cache")}
    outside = {"cwd": tmp_path, "env": environment}
    imported = call(sys.executable, "-c", "import perfmodel; print(perfmodel.__file__)", **outside)
    assert Path(imported.strip()).is_relative_to(site)
    bound = json.loads(call(site / "bin" / "perfmodel", "bound", "--duration", "30s", "--json", **outside))
    assert 0 < bound["share"] <= 1
