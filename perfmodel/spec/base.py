"""What all specs share: immutability, strict keys and readable validation errors."""

import re
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from perfmodel.errors import InputError, unknown_name

CATALOG = Path(__file__).parent / "catalog"

Weights = Literal["bf16", "fp8", "nvfp4", "mxfp4", "int4"]
KvDtype = Literal["bf16", "fp8"]
PriorityMix = Literal["uniform", "gaussian", "enterprise"]

# The 4-bit formats carry one 8-bit scale per 16 (NVFP4) or 32 (MXFP4) values, or a 16-bit one per 32 (INT4).
BYTES_PER_VALUE: dict[str, float] = {"bf16": 2.0, "fp8": 1.0, "nvfp4": 0.5 + 1 / 16, "mxfp4": 0.5 + 1 / 32}
BYTES_PER_VALUE["int4"] = 0.5 + 2 / 32
WIDENED = ("mxfp4", "int4")
"""Experts in these are widened to bf16 inside the kernel, so they need no 4-bit arithmetic."""

_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


def plain_key(spelling: str) -> str:
    """A key as typed, such as `Max-Batch`, in lower case and with underscores."""
    return re.sub(r"[\s-]+", "_", spelling.strip().lstrip("-").lower())


def with_plain_keys(fields: Mapping[str, Any], source: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for spelling, value in fields.items():
        if (key := plain_key(spelling)) in found:
            raise InputError(f"{source}: {key} is given twice, once as {spelling}.")
        found[key] = value
    return found


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(
        cls, fields: Mapping[str, Any], source: object = "", flag_of: Callable[[str], str] | None = None
    ) -> Self:
        """Validate `fields`, or raise an `InputError` that names `source` and the first bad key, or flag."""
        where = f"{source}: " if source else ""
        if not isinstance(fields, Mapping):
            raise InputError(f"{where}{_SHORT.repr(fields)} stands where keys and their values belong.")

        def given(key: str, value: object) -> str:
            shown = _SHORT.repr(value)
            return f"{flag_of(key.partition('.')[0])} {shown}" if flag_of else f"{key} = {shown}"

        for key, value in fields.items():
            if key not in cls.model_fields:
                raise InputError(f"{where}{unknown_name('key', key, cls.model_fields)}")
            kind = cls.model_fields[key].annotation
            if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
                raise InputError(f"{where}{given(key, value)}: it takes a value, not true or false.")
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"])
            if first["type"] == "missing":
                raise InputError(f"{where}{flag_of(key) if flag_of else key} is missing.") from None
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            value = f"{given(key, first['input'])}: " if key else ""
            raise InputError(f"{where}{value}{cause.rstrip('.')}.") from None
