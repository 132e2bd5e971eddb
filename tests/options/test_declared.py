"""What cannot derive from the declarations of the options is held to them here."""

from fractions import Fraction
from pathlib import Path

import pytest

from perfmodel import InputError
from perfmodel.cli.reference import options_page
from perfmodel.estimators.train import DEFAULT_COVERAGE
from perfmodel.measurements.records import LENGTH_SPREAD
from perfmodel.options.declared import OPTIONS, Scenario
from perfmodel.options.scenario import build_scenario
from perfmodel.planning.points import Simulation, key_of
from perfmodel.sim import POLICIES, ROUTERS
from perfmodel.spec import Deployment
from perfmodel.study.case import open_case


def test_the_page_of_options_is_current():
    page = Path(__file__).parents[2] / "docs" / "options.md"
    assert page.read_text(encoding="utf-8") == options_page(), "Run `make docs`."


def test_every_field_is_declared_and_every_setting_of_a_deployment_is_an_option():
    assert Scenario.model_fields.keys() - OPTIONS.keys() == {"alternatives"}
    assert {
        name.removesuffix("_bytes").removesuffix("_name") for name in Deployment.model_fields
    } <= OPTIONS.keys()
    with pytest.raises(InputError, match="Unknown key 'alternatives'"):
        build_scenario({"alternatives": [("tp", [2])]})


def test_defaults_in_words_are_the_real_ones():
    assert float(OPTIONS["coverage"].default) == DEFAULT_COVERAGE
    assert float(OPTIONS["length_spread"].default) == LENGTH_SPREAD
    assert all(name in OPTIONS["router"].help for name in ROUTERS)
    settings = {name: value for policy in POLICIES.values() for name, value in policy.settings.items()}
    for option in (each for each in OPTIONS.values() if each.setting):
        stated = {"": 0, "never": float("inf")}.get(option.default)
        if stated is None:
            stated = option.parse(option.default, "") if option.parse else float(Fraction(option.default))
        assert float(settings[option.setting]) == stated, option.setting


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        *((each, True) for each in ({"max_batch": 64}, {"seed": 1}, {"slo": "1s,"}, {"load": 2})),
        *((each, True) for each in ({"router": "round-robin"}, {"protect": 0.5}, {"no_migration": True})),
        *((each, True) for each in ({"objective": "tokens"}, {"value": "chatbot=2"}, {"exact": True})),
        *((each, False) for each in ({"price": 3}, {"samples": 1}, {"tp": 4}, {"policy": "edf"})),
    ],
)
def test_a_point_is_keyed_by_what_decides_it(change, matters):
    cases = (
        open_case(build_scenario({"trace": "chatbot", "duration": "20s"} | each)) for each in ({}, change)
    )
    assert (len({key_of(Simulation(case, "priced")) for case in cases}) == 2) == matters
