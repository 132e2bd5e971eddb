"""A fitted bundle: one deployment's step-time model and estimators, in one versioned JSON file."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from perfmodel.budget.latency_model import LatencyModel
from perfmodel.errors import InputError
from perfmodel.files import check_format_version, read_json_object, write_text
from perfmodel.latency import StepModel
from perfmodel.spec import Deployment

FORMAT_VERSION = 1
FILE_NAME = "bundle.json"
OPENING = re.compile(r'\{\s*"format_version":\s*\d+,\s*"deployment":')
"""How the file begins, which tells it from a user's own."""


@dataclass(frozen=True, eq=False)
class Bundle:
    deployment: Deployment
    step_model: StepModel
    latency_model: LatencyModel | None
    """None where the estimators are left to be trained on first use."""


def save_bundle(bundle: Bundle, folder: Path) -> None:
    stored = {
        "format_version": FORMAT_VERSION,
        "deployment": bundle.deployment.model_dump(),
        "step_model": bundle.step_model.to_dict(),
        "latency_model": bundle.latency_model and bundle.latency_model.to_dict(),
    }
    write_text(folder / FILE_NAME, json.dumps(stored, separators=(",", ":"), allow_nan=False) + "\n")


def load_bundle(folder: Path) -> Bundle:
    path = folder if os.path.isfile(folder) else folder / FILE_NAME
    if not os.path.isfile(path):
        raise InputError(f"{folder} holds no {FILE_NAME}. Make one with `perfmodel fit --out {folder}`.")
    stored = read_json_object(path)
    check_format_version(path, "bundle", stored.get("format_version"), FORMAT_VERSION)
    try:
        return Bundle(
            Deployment.parse(stored["deployment"], path),
            StepModel.from_dict(stored["step_model"], path),
            None if stored["latency_model"] is None else LatencyModel.from_dict(stored["latency_model"]),
        )
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {cause}. Run `perfmodel fit` again.") from error
