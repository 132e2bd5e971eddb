import os

import pytest

from perfmodel.analysis.planning import points, sweep


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test has its own working folder and its own folder of points. The fits are shared."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "points"


@pytest.fixture
def computed(monkeypatch):
    """The keys of the points that this process computes."""
    keys, run = [], points.Job.run
    monkeypatch.setattr(points.Job, "run", lambda job: keys.append(job.key) or run(job))
    return keys


@pytest.fixture
def own_cache(tmp_path):
    """The environment for a new process, with the shared fits and compiled code but no points."""
    from perfmodel.files import cache_dir

    (tmp_path / "cache").mkdir(exist_ok=True)
    for folder in cache_dir().iterdir():
        if folder.name != "points":
            (tmp_path / "cache" / folder.name).symlink_to(folder)
    return os.environ | {"PERFMODEL_CACHE_DIR": str(tmp_path / "cache")}
