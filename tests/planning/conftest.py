import json
import os

import pytest

from perfmodel.planning import points, sweep


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Each test has its own working folder and its own folder of points. The fits are shared."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sweep, "cache_dir", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "points"


@pytest.fixture
def computed(monkeypatch):
    """The keys of the points that this process computes. A verdict that finishes is its simulation."""
    keys, run = [], points.Job.run

    def noted(job):
        point, recorded = job.point, run(job)
        is_whole = isinstance(point, points.Verdict) and "meets" not in json.loads(recorded)["result"]
        keys.append(points.key_of(points.Simulation(point.case, point.policy)) if is_whole else job.key)
        return recorded

    monkeypatch.setattr(points.Job, "run", noted)
    return keys


@pytest.fixture
def own_cache(tmp_path):
    """The environment for a new process, with the shared fits and compiled code but no points."""
    from perfmodel.cache import cache_dir

    (tmp_path / "cache").mkdir(exist_ok=True)
    for folder in cache_dir().iterdir():
        if folder.name != "points":
            (tmp_path / "cache" / folder.name).symlink_to(folder)
    return os.environ | {"PERFMODEL_CACHE_DIR": str(tmp_path / "cache")}
