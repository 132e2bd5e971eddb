import json
import subprocess
import sys

import pytest

from perfmodel.errors import InputError
from perfmodel.latency import StepModel
from tests.latency.conftest import fitted


def version_1():
    curve = {"knots": [0, 10], "seconds": [0, 1]}
    surface = {"rows": [0, 4], "columns": [0, 100], "seconds": [[0, 0], [2, 6]]}
    table = {"tokens": curve, "sequences": curve, "decode": surface, "prefill": surface}
    stored = {
        "format_version": 1,
        "table": table | {"prefill_launch_s": 0.25, "host_step_s": 0},
        "kernels": {},
        "measured": dict.fromkeys(["step_tokens", "prompt_tokens", "decodes", "context", "total_context"], 9),
        "notes": ["A note."],
    }
    return json.loads(json.dumps(stored))


def test_version_1_stays_readable():
    table = StepModel.from_dict(version_1()).table
    assert table.step_s(2, 50, [(4, 200)]) == pytest.approx(0.6 + 0.3 + 2 + 0.25 + 10)


def test_json_round_trip_is_exact():
    model = fitted("qwen2.5-72b-mha")
    loaded = StepModel.from_dict(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert (loaded.kernels, loaded.notes, loaded.measured) == (model.kernels, model.notes, model.measured)
    assert loaded.table.decode.seconds.tobytes() == model.table.decode.seconds.tobytes()
    assert loaded.to_dict() == model.to_dict()


def test_loading_needs_no_heavy_library():
    script = (
        f"import sys; from perfmodel.latency import StepModel; StepModel.from_dict({version_1()});"
        "assert not {'xgboost', 'sklearn', 'scipy', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("format_version", 3, "Upgrade"),
        ("table", [], "table"),
        ("table.extra", 1.0, "none but"),
        ("table.host_step_s", -1.0, "host_step_s"),
        ("table.host_step_s", {}, "number of seconds"),
        ("table.tokens", 1.0, "exactly the keys"),
        ("table.tokens.knots", [1, 10], "rise from 0"),
        ("table.tokens.knots", [0, 0.5], "whole-number"),
        ("table.tokens.seconds", [0, float("nan")], "finite time"),
        ("table.tokens.seconds", [0, 1, 2], "each knot"),
        ("table.tokens.seconds", [0, {}], "again"),
        ("table.decode.seconds", [[0, 0], [6, 2]], "never fall"),
        ("table.decode.seconds", [[0, 0], [6]], "again"),
        ("kernels.gemm", {"mape": 0.1}, "missing"),
        ("notes", "text", "notes"),
    ],
)
def test_damage_is_refused(place, value, message):
    stored = holder = version_1()
    *parents, key = place.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[key] = value
    with pytest.raises(InputError, match=rf"bundle\.json.*{message}"):
        StepModel.from_dict(stored, "bundle.json")
