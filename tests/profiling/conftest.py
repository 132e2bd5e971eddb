import pytest

from tests.profiling.fake_clock import fake_clock


@pytest.fixture
def clock():
    with fake_clock() as clock:
        yield clock
