"""Options on their way to a policy."""

import pytest

from perfmodel.errors import InputError
from perfmodel.options.scenario import build_scenario
from perfmodel.study.comparison import chosen_policies


def chosen(**options):
    return chosen_policies(build_scenario({"policy": "llumnix", **options}))[0]


def test_settings_arrive_with_the_types_that_the_engine_was_compiled_for():
    shares = {"headroom": 1, "headroom_decay": 0, "migration_threshold": 2, "adaptive_headroom": True}
    settings = chosen(**shares, promote_after="2m", migration_interval="1ms", migration_pause=0).settings
    times = {"promote_after_s": 120, "migration_interval_s": 0.001, "migration_pause_s": 0}
    assert settings == chosen().settings | shares | times
    assert {name: type(value) for name, value in settings.items()} == {
        name: bool if name == "adaptive_headroom" else float for name in settings
    }
    assert chosen().migrate is not None
    assert chosen(no_migration=True).migrate is None


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("migration_interval", "999us", "at least 1ms"), ("promote_after", 5, "unit"), ("headroom", 20, "1")],
)
def test_bad_settings_are_refused(key, value, message):
    with pytest.raises(InputError, match=message):
        chosen(**{key: value})


def test_a_policy_file_is_found_beside_its_scenario(tmp_path):
    (tmp_path / "mine.py").touch()
    (tmp_path / "s.toml").write_text('policy = ["mine.py:A", "edf+route=mine.py:A", "other.py:A"]')
    found = f"{tmp_path / 'mine.py'}:A"
    scenario = build_scenario({"scenario": tmp_path / "s.toml"})
    assert scenario.policy == (found, f"edf+route={found}", "other.py:A")
