"""Each result's main table, from what `--json` prints."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

Row = dict[str, Any]

_SIZE = ("replicas", "gpus", "offered_load", "clients")
_BREAKDOWNS = ("classes", "tiers", "attainment_by_length")
_CHOSEN = ("policy", "router", "gpus", "replicas", "attainment", "cost_per_hour", "cost_per_million_tokens")
_BOUGHT = ("total_gpus", "total_replicas", "cost_per_month", "needs")
_POOL_DETAILS = ("serve_args", "serve_config")


def rows_of(result: Any) -> list[Row]:
    answer = result if isinstance(result, dict) else result.to_dict()
    return [_flat(row) for row in _TABLES[type(result).__name__](answer)]


def frame_of(rows: list[Row]) -> Any:
    import pandas

    return pandas.DataFrame(rows)


def _flat(row: Mapping[str, Any], prefix: str = "") -> Row:
    """A deployment's keys need no prefix, and give way to the row's own."""
    found: Row = {}
    for key, value in row.items():
        if key == "deployment":
            found |= _flat(_without(value, *row), prefix)
        elif isinstance(value, dict) and key != "options":
            found |= _flat(_without(value, *_POOL_DETAILS), f"{prefix}{key}_")
        elif value is not None or key not in ("pools", "overload"):
            found[prefix + key] = value
    return found


def _without(row: Mapping[str, Any], *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}


def _only(row: Mapping[str, Any], *keys: str) -> Row:
    return {key: row[key] for key in keys}


def _one(answer: Row) -> Iterable[Row]:
    yield _without(answer, "assumptions", "overload")


def _policies(answer: Row) -> Iterable[Row]:
    for name, metrics in answer["policies"].items():
        pools = answer["pools"] and {
            role: pool | metrics["pools"][role] for role, pool in answer["pools"].items()
        }
        setting = {"deployment": answer["deployment"], "pools": pools}
        yield {"policy": name} | _only(answer, *_SIZE) | _without(metrics, *_BREAKDOWNS) | setting


def _choices(answer: Row) -> Iterable[Row]:
    if answer["demand"]:
        yield from answer["demand"]["schedule"]
        return
    if decision := answer["decision"]:
        others = [each for each in decision["alternatives"] if each["options"] != decision["options"]]
        kinds = {"decision": [decision], "stock": [decision["stock"]], "alternative": others}
        for kind, choices in (kinds | {"upside": decision["upside"]}).items():
            for choice in filter(None, choices):
                yield {"kind": kind} | _only(choice, *_CHOSEN, *_BOUGHT, "deployment", "pools", "options")
    for option in answer["policies"].values():
        worst = {"attainment": min(option["class_attainment"].values(), default=None)}
        yield {"kind": "policy"} | _only(option | worst, *_CHOSEN, "deployment", "pools")


def _fits(answer: Row) -> Iterable[Row]:
    for kind in ("kernel", "link", "regime"):
        yield from ({"kind": kind, "name": name} | score for name, score in answer[f"{kind}s"].items())


def _findings(answer: Row) -> Iterable[Row]:
    for claim in answer["claims"]:
        for setting, finding in claim["findings"].items():
            yield _without(claim, "findings") | {"setting": setting} | finding


def _classes(answer: Row) -> Iterable[Row]:
    return ({"class": name} | facts for name, facts in answer["classes"].items())


_TABLES: dict[str, Callable[[Row], Iterable[Row]]] = {
    "CalibrationReport": _one,
    "Capacity": lambda answer: answer["frontier"],
    "Ceiling": _one,
    "Comparison": _policies,
    "FitReport": _fits,
    "Plan": _choices,
    "Prediction": _one,
    "Reproduction": _findings,
    "TraceFacts": _classes,
    "Validation": lambda answer: answer["rows"],
}
