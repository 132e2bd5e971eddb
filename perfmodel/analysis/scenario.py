"""Every option, validated once, whether it came from a flag, a keyword or a scenario file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from perfmodel.errors import InputError
from perfmodel.files import check_format_version, read_toml
from perfmodel.limits import (
    MAX_BLOCK_SIZE,
    MAX_CHUNK,
    MAX_KV_TOKENS,
    MAX_LAYERS_OR_HEADS,
    MAX_LENGTH,
    MAX_REPLICAS,
    MAX_TIERS,
)
from perfmodel.spec import hardware_names, model_names
from perfmodel.spec.base import KvDtype, Spec, Weights, flag_of, plain_key
from perfmodel.spec.slo import parse_slo
from perfmodel.spec.units import parse_bytes, parse_seconds
from perfmodel.workload import TierMix, trace_names
from perfmodel.workload.storage import split_label

FORMAT_VERSION = 1

_SPELLINGS = {
    "tensor_parallel_size": "tp",
    "max_num_batched_tokens": "chunk",
    "max_num_seqs": "max_batch",
    "kv_cache_dtype": "kv_dtype",
    "quantization": "weights",
    "policies": "policy",
    "traces": "trace",
    "columns": "column",
    "concurrency": "clients",
    "max_concurrency": "clients",
    "num_prompts": "requests",
}
_NEGATIONS = {"no_prefix_caching": "prefix_caching", "no_bound": "bound", "no_migration": "migration"}
_PRECISIONS = {
    "auto": "bf16",
    "bfloat16": "bf16",
    "fp16": "bf16",
    "float16": "bf16",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
    "modelopt_fp4": "nvfp4",
}
_SWITCHES = ("prefix_caching", "exact", "bound", "adaptive_headroom", "migration")
_PACES = ("load", "offered_load", "request_rate", "clients")
SEARCHED = ("hardware", "tp", "chunk", "dram", "nvme")
_LENGTHS = ("input_len", "output_len")
_POLICY_FILE = re.compile(r"[^+=]+\.py(?=:\w)")


def _precision(value: Any) -> Any:
    return _PRECISIONS.get(value.lower(), value.lower()) if isinstance(value, str) else value


Name = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value),
]
Several = BeforeValidator(lambda value: [value] if isinstance(value, str | Path | int | float) else value)
Pairs = BeforeValidator(
    lambda value: [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
)
Quantity = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]
Length = Annotated[int, Field(ge=1, le=MAX_LENGTH)]
Gpus = Annotated[int, Field(ge=1, le=MAX_LAYERS_OR_HEADS)]
Chunk = Annotated[int, Field(ge=1, le=MAX_CHUNK)]


class Scenario(Spec):
    """None stands for a default that depends on other options. The manual explains each field."""

    model: Name | None = None
    hardware: Name | None = None
    tp: Gpus | None = None
    ep: Gpus | None = None
    preset: Literal["paper", "vllm"] | None = None
    weights: Annotated[Weights | None, BeforeValidator(_precision)] = None
    kv_dtype: Annotated[KvDtype | None, BeforeValidator(_precision)] = None
    chunk: Chunk | None = None
    max_batch: PositiveInt | None = None
    block_size: int | None = Field(default=None, ge=1, le=MAX_BLOCK_SIZE)
    kv_tokens: int | None = Field(default=None, ge=1, le=MAX_KV_TOKENS)
    gpu_memory_utilization: float | None = Field(default=None, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    prefix_caching: bool | None = None
    dram: Quantity | None = None
    nvme: Quantity | None = None
    replicas: int | None = Field(default=None, ge=1, le=MAX_REPLICAS)
    timings: Annotated[tuple[Name, ...], Several] = ()
    fitted: Name | None = None
    coverage: float | None = Field(default=None, ge=0.5, lt=1)

    trace: Annotated[tuple[Name, ...], Several] = ()
    column: Annotated[tuple[str, ...], Several, Pairs] = ()
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    hash_block: PositiveInt | None = None
    input_len: Length | None = None
    output_len: Length | None = None
    duration: Quantity | None = None
    seed: int = Field(default=0, ge=0)
    load: PositiveFloat | None = None
    offered_load: PositiveFloat | None = None
    request_rate: PositiveFloat | None = None
    clients: PositiveInt | None = None
    requests: PositiveInt | None = None
    length_spread: float | None = Field(default=None, ge=0, lt=1)
    tiers: int | None = Field(default=None, ge=1, le=MAX_TIERS)
    tier_mix: TierMix | None = None
    slo: Annotated[tuple[str, ...], Several] = ()

    policy: Annotated[tuple[str, ...], Several] = ()
    router: str | None = None
    gamma: Literal["model", "request"] = "model"
    tier2_share: float | None = Field(default=None, ge=0, le=1)
    protect: float | None = Field(default=None, ge=0, le=1)
    headroom: float | None = Field(default=None, ge=0, le=1)
    headroom_decay: float | None = Field(default=None, ge=0, le=1)
    adaptive_headroom: bool | None = None
    promote_after: Quantity | None = None
    migration: bool = True
    migration_interval: Quantity | None = None
    migration_threshold: float | None = Field(default=None, ge=0)
    migration_pause: Quantity | None = None
    exact: bool = False
    bound: bool = True
    objective: Literal["requests", "tokens"] = "requests"
    value: Annotated[tuple[str, ...], Several] = ()
    target: float = Field(default=0.99, gt=0, le=1)

    price: Annotated[tuple[Quantity, ...], Several] = ()
    samples: int = Field(default=3, ge=0, le=100)
    other_hardware: tuple[Name, ...] = ()
    other_tp: tuple[Gpus, ...] = ()
    other_chunk: tuple[Chunk, ...] = ()
    other_dram: tuple[Quantity, ...] = ()
    other_nvme: tuple[Quantity, ...] = ()
    """Like the four before it, what follows the first value where an option is given as a list."""

    @property
    def sets_size_or_load(self) -> bool:
        return self.replicas is not None or any(getattr(self, key) is not None for key in _PACES)

    def open_loop(self, command: str) -> "Scenario":
        """Itself, for a command that needs arrival times."""
        if self.clients:
            raise InputError(
                f"`{command}` cannot use clients = {self.clients}: in a closed loop, the arrivals depend on "
                "the policy. Use `compare`, or leave clients out."
            )
        return self


def build_scenario(options: Mapping[str, Any], replays: bool = False, searches: bool = False) -> Scenario:
    """Options that are not None, over those of the file that `scenario` names.

    A command that `replays` measured runs takes its load from them. One that `searches` takes lists.
    """
    given = _normalised({key: value for key, value in options.items() if value is not None}, "Options")
    path = given.pop("scenario", None)
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"--scenario {path!r}: it should be the name of a TOML file.")
    stored = _read(Path(path)) if path is not None else {}
    # An option also displaces the file's other ways to say the same thing.
    if "trace" in given and any(key in stored for key in _LENGTHS):
        stored = {key: value for key, value in stored.items() if key not in (*_LENGTHS, "request_rate")}
    if any(key in given for key in _LENGTHS):
        stored.pop("trace", None)
    if any(key in given for key in _PACES) and "clients" not in given and stored.pop("clients", None):
        stored.pop("requests", None)
    is_poisson = any(key in given or key in stored for key in _LENGTHS) and "clients" not in stored | given
    paces = [key for key in _PACES if not (is_poisson and key == "request_rate")]
    if any(key in given for key in paces):
        stored = {key: value for key, value in stored.items() if key not in paces}
    scenario = Scenario.parse(stored | given, as_flags=True)
    chosen = [flag_of(key) for key in paces if getattr(scenario, key) is not None]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} each set the pace of arrivals. Give one of them.")
    if scenario.requests and not (scenario.clients or replays):
        raise InputError("--requests is the length of a closed loop. Give --clients too, or use --duration.")
    for key in SEARCHED:
        if getattr(scenario, f"other_{key}") and not searches:
            raise InputError(f"--{key} has several values, and only `plan` searches among them. Give one.")
    if scenario.tier_mix and not scenario.tiers:
        raise InputError("--tier-mix says how to draw tiers. Say how many, such as --tiers 3.")
    return scenario


def given_keys(options: Mapping[str, Any]) -> list[str]:
    """The fields that these options set themselves, whatever a scenario file adds."""
    return list(_normalised({key: value for key, value in options.items() if value is not None}, "Options"))


def _normalised(options: Mapping[str, Any], source: object) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for spelling, value in options.items():
        key = plain_key(spelling)
        if key in _NEGATIONS and isinstance(value, bool):
            key, value = _NEGATIONS[key], not value
        key = _SPELLINGS.get(key, key)
        if isinstance(value, bool) and key in Scenario.model_fields and key not in _SWITCHES:
            raise InputError(f"{source}: {spelling} takes a value, not {str(value).lower()}.")
        if key in result:
            raise InputError(f"{source}: {key} is given twice, once as {spelling}.")
        result[key] = value
    for key in result.keys() & SEARCHED:
        result[key], *result[f"other_{key}"] = _listed(result[key]) or [None]
        for value in result[f"other_{key}"]:
            is_file = isinstance(source, Path)
            Scenario.parse({key: value}, source if is_file else "", not is_file)  # To name it as given.
    return result


def _listed(value: Any) -> list[Any]:
    """A list's items. Commas part values too, unless they are in the name of a file."""
    value = value if isinstance(value, list | tuple) else [value]
    is_list = [isinstance(item, str) and not os.path.exists(item) for item in value]
    parts = [item.split(",") if splits else [item] for item, splits in zip(value, is_list, strict=True)]
    return [item.strip() if isinstance(item, str) else item for part in parts for item in part]


def _check_quantities(stored: Mapping[str, Any], path: Path) -> None:
    """Now, while an error can still name the file."""
    for key in ("duration", "promote_after", "migration_interval", "migration_pause"):
        if key in stored:
            parse_seconds(stored[key], f"{path}: {key}", allow_zero=key == "migration_pause")
    for key in ("dram", "nvme"):
        for text in (stored.get(key), *stored.get(f"other_{key}", ())):
            if text is not None:
                parse_bytes(text, f"{path}: {key}")
    for text in stored.get("slo", ()):
        if text.strip().lower() != "paper":
            parse_slo(text, f"{path}: slo")


def _read(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    check_format_version(path, "scenario", document.pop("format_version", 1), FORMAT_VERSION)
    stored = Scenario.parse(_normalised(document, path), path).model_dump(exclude_unset=True)
    _check_quantities(stored, path)
    catalogs = {"model": model_names(), "hardware": hardware_names(), "fitted": []}

    def located(name: str) -> str:
        """A relative path counts from the scenario file, where something is there."""
        if "\0" in name:
            raise InputError(f"{path}: {name!r} is no file's name. Write a path with forward slashes.")
        beside = path.parent / os.path.expanduser(name)
        return str(beside) if os.path.exists(beside) else name

    def located_trace(text: str) -> str:
        label, name = split_label(text) if located(text) == text else ("", text)
        place = str(name) if name in trace_names() else located(str(name))
        return f"{label}={place}" if label else place

    for key, names in catalogs.items():
        if stored.get(key) and stored[key].lower() not in names:
            stored[key] = located(stored[key])
    if "trace" in stored:
        stored["trace"] = [located_trace(text) for text in stored["trace"]]
    if "other_hardware" in stored:
        names = catalogs["hardware"]
        stored["other_hardware"] = [
            each if each.lower() in names else located(each) for each in stored["other_hardware"]
        ]
    stored["timings"] = [located(name) for name in stored.get("timings", ())]
    stored["policy"] = [
        _POLICY_FILE.sub(lambda file: located(file[0]), text) for text in stored.get("policy", ())
    ]
    return stored
