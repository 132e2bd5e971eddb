import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfmodel import PerfmodelWarning
from perfmodel.cache import cached_fit, digest, load_cached, pruning, store_cached


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFMODEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PERFMODEL_CACHE_GB", "0.001")
    return tmp_path / "cache"


def old_file(path, opening):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(opening + b" " * 100)
    os.utime(path, (1, 1))
    return path


def test_the_least_recently_used_go_and_a_users_files_stay(root):
    ours = [
        old_file(root / "points" / f"{digest(0)}.json", b'{"format_version": 1, "sha256": "'),
        old_file(root / "compiled" / "0123456789abcdef" / "advance.0a.code", pruning.SEAL),
    ]
    theirs = [
        old_file(root / "points" / f"{digest(1)}.json", b"{}"),
        old_file(root / "fits" / "copy.fit", pruning.SEAL),
        old_file(root / "notes.txt", b""),
    ]
    paths = [root / "fits" / f"{digest(at)}.fit" for at in range(60)]
    for at, path in enumerate(paths):
        store_cached(path, bytes(40_000))
        os.utime(path, (at + 2, at + 2))
        assert load_cached(paths[0])
        assert sum(each.stat().st_size for each in paths if each.exists()) <= 1e6
    kept = [at for at, path in enumerate(paths) if path.exists()]
    assert len(kept) > 18 and kept == [0, *range(61 - len(kept), 60)]
    assert all(path.exists() for path in theirs)
    assert not any(path.exists() for path in [*ours, ours[1].parent])


def test_few_writes_search_the_folder(root, monkeypatch):
    searches = []
    monkeypatch.setattr(pruning, "_entries", lambda root: searches.append(root) or [])
    for key in range(20):
        cached_fit(key, list)
    assert len(searches) == 1


def test_an_unwritable_cache_is_warned_of_once(root):
    root.write_text("a file, where the folder should be")
    with pytest.warns(PerfmodelWarning, match="Not a directory.*Set PERFMODEL_CACHE_DIR") as caught:
        assert [cached_fit(key, lambda: cached_fit("inner", lambda: 7)) for key in "ab"] == [7, 7]
    assert len(caught) == 1


def test_a_bad_limit_is_named_and_not_kept_with_the_result(root, monkeypatch):
    monkeypatch.setenv("PERFMODEL_CACHE_GB", "plenty")
    with pytest.warns(PerfmodelWarning, match="PERFMODEL_CACHE_GB must be a number"):
        cached_fit("outer", lambda: cached_fit("inner", lambda: 7))
    with warnings.catch_warnings(action="error"):
        assert cached_fit("outer", list) == 7


def test_threads_that_ask_at_once_make_a_fit_once(root):
    together, made = threading.Barrier(4), []

    def ask(_):
        together.wait()
        return cached_fit("key", lambda: made.append(time.sleep(0.1)) or 7)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [7] * 4
    assert len(made) == 1
