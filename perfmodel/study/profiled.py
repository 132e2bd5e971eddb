"""The deployment that a harness's folder was measured on, which `--timings` makes the default."""

from pathlib import Path
from typing import Any

from perfmodel_profiling.outputs import FORMAT_VERSION, MANIFEST_SUFFIX

from perfmodel.errors import InputError
from perfmodel.files import check_format_version, read_json_object
from perfmodel.options.declared import Scenario
from perfmodel.spec import Hardware, ModelShape, hardware_names, load_hardware, load_model

# Transfers say nothing of a step, so the other harnesses know better what the deployment is.
_LEAST_TELLING = "transfer"


def profiled_defaults(scenario: Scenario, step_timings: tuple[str, ...]) -> dict[str, Any]:
    """Fields of a `Deployment`, from the manifests beside the timings of steps."""
    fields: dict[str, Any] = {}
    for path in _manifests(step_timings):
        manifest = read_json_object(path)
        check_format_version(path, "profile", manifest.get("format_version"), FORMAT_VERSION)
        if not isinstance(defaults := manifest.get("defaults"), dict):
            raise InputError(f"{path} is damaged: it has no table of defaults. Run the harness again.")
        if manifest.get("harness") != _LEAST_TELLING and manifest.get("device_type") == "cpu":
            _refuse_a_gpu(scenario, path.parent, manifest.get("device"))
        fields |= {key: _field(key, value, path) for key, value in defaults.items()}
    return fields


def _manifests(timings: tuple[str, ...]) -> list[Path]:
    found: list[Path] = []
    for path in map(Path, timings):
        pattern = f"[!.]*{MANIFEST_SUFFIX}"
        found += sorted(path.rglob(pattern) if path.is_dir() else path.parent.glob(pattern))
    return sorted(dict.fromkeys(found), key=lambda path: not path.name.startswith(_LEAST_TELLING))


def _field(key: str, value: Any, source: Path) -> Any:
    if key == "model":
        return ModelShape.parse(value, source) if isinstance(value, dict) else load_model(str(value))
    if key == "hardware":
        return Hardware.parse(value, source) if isinstance(value, dict) else load_hardware(str(value))
    return value


def _refuse_a_gpu(scenario: Scenario, folder: Path, device: object) -> None:
    if scenario.hardware and (gpu := load_hardware(scenario.hardware)).kind in hardware_names():
        raise InputError(
            f"{folder} was measured on {device}, so it cannot stand for {gpu.name}. Leave --hardware out."
        )
