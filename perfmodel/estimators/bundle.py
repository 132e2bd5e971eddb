"""A fitted bundle: one deployment's step-time model and estimators, in one versioned JSON file."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from perfmodel.estimators.latency_model import LatencyModel
from perfmodel.files import write_text
from perfmodel.latency import StepModel
from perfmodel.portable.stored import FILE_NAME, FORMAT_VERSION, opened_bundle
from perfmodel.spec import Deployment

OPENING = re.compile(r'\{\s*"format_version":\s*\d+,\s*"deployment":')
"""How the file begins, which tells it from a user's own."""


@dataclass(frozen=True, eq=False)
class Bundle:
    deployment: Deployment
    step_model: StepModel
    latency_model: LatencyModel | None
    """None where the estimators are left to be trained on first use."""


def save_bundle(bundle: Bundle, folder: Path) -> None:
    write_text(folder / FILE_NAME, bundle_text(bundle))


def bundle_text(bundle: Bundle) -> str:
    stored = {
        "format_version": FORMAT_VERSION,
        "deployment": bundle.deployment.model_dump(),
        "step_model": bundle.step_model.to_dict(),
        "latency_model": bundle.latency_model and bundle.latency_model.to_dict(),
    }
    return json.dumps(stored, separators=(",", ":"), allow_nan=False) + "\n"


def load_bundle(folder: Path) -> Bundle:
    with opened_bundle(folder) as (path, stored):
        return Bundle(
            Deployment.parse(stored["deployment"], path),
            StepModel.from_dict(stored["step_model"], path),
            None if stored["latency_model"] is None else LatencyModel.from_dict(stored["latency_model"]),
        )
