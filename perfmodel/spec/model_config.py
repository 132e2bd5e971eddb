"""Finds a model's shape: in the catalog, in a Hugging Face config.json, or on the Hub."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.model_config import shape_fields
from perfmodel_profiling.model_precision import MODELOPT_FILE

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import read_json_object, read_toml
from perfmodel.spec.base import CATALOG, with_plain_keys
from perfmodel.spec.model import ModelShape

_SWITCHES = (
    *("tie_word_embeddings", "multi_query", "new_decoder_architecture"),
    *("use_qk_norm", "use_sliding_window"),
)
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}


def model_names() -> list[str]:
    return list(read_toml(CATALOG / "models.toml"))


def load_model(name: str | Path) -> ModelShape:
    """A catalog name, a config.json or its folder, or a Hugging Face id such as `Qwen/Qwen3-8B`."""
    catalog = read_toml(CATALOG / "models.toml")
    text, path = str(name), Path(name)
    if text.lower() in catalog:
        return ModelShape.parse({"name": text.lower(), **catalog[text.lower()]})
    if os.path.isdir(path):
        path /= "config.json"
    elif not os.path.exists(path) and path.suffix.lower() != ".json":
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
            raise unknown_name("model", text, [*catalog, "a config.json", "a Hugging Face id"])
        return _from_config(_download_config(text), text)
    return _from_config(path, path.absolute().parent.name if path.stem == "config" else path.stem)


def _download_config(repo: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = Path(hf_hub_download(repo, "config.json"))
        with suppress(EntryNotFoundError):  # It lands beside the first, where a checkpoint has it.
            hf_hub_download(repo, MODELOPT_FILE)
        return path
    except Exception as error:  # The Hub client raises the error types of several HTTP libraries.
        raise InputError(
            f"{repo} is not a file here, and its config.json could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the id, set HF_TOKEN for a gated model, or give the file."
        ) from error


def _typed(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings as a program would have written them: "false" is false, and "4" and 4.0 are 4."""

    def typed(value: Any) -> Any:
        if isinstance(value, str):
            value = value.strip().lower()
            if re.fullmatch(r"[0-9]{1,18}(\.0)?", value):
                return int(value.removesuffix(".0"))
            return _WORDS.get(value, value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    found = {key: typed(value) for key, value in with_plain_keys(config, path).items()}
    for key in _SWITCHES:
        if found.get(key) not in (None, True, False):
            raise InputError(f"{path}: {key} must be true or false, not {found[key]!r}.")
    return found


def _from_config(path: Path, name: str) -> ModelShape:
    config = _typed(read_json_object(path), path)
    if isinstance(config.get("text_config"), dict):
        config["text_config"] = _typed(config["text_config"], path)
    try:
        return ModelShape.parse({"name": name, **shape_fields(config, path, warn)}, path)
    except ProfileError as error:
        raise InputError(str(error)) from None
