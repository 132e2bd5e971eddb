import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Tests keep their fits and compiled code out of the user's cache.
os.environ["PERFMODEL_CACHE_DIR"] = str(Path(__file__).resolve().parents[1] / ".pytest_cache" / "perfmodel")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """One worker compiles every policy while the other makes the fits, and long files start early."""
    first = [
        "sim/test_contract.py",
        "latency/",
        "estimators/",
        "test_docs.py",
        "report/",
        "validation/",
        "planning/",
    ]
    items.sort(
        key=lambda item: next((at for at, part in enumerate(first) if part in item.nodeid), len(first))
    )


@pytest.fixture(scope="session")
def shared_data():
    """Third-party traces and measurements that may not be committed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party data in ../shared/data is absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def default_server():
    """Llama-3.1-70B on GB200, whose fits many tests share."""
    from perfmodel.options.declared import Scenario
    from perfmodel.study.server import open_server

    return open_server(Scenario())
