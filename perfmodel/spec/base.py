"""What all specs share: immutability, strict keys and readable validation errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from perfmodel.errors import InputError, unknown_name

CATALOG = Path(__file__).parent / "catalog"

Weights = Literal["bf16", "fp8", "nvfp4", "mxfp4"]
KvDtype = Literal["bf16", "fp8"]

# The 4-bit formats carry one 8-bit scale per 16 (NVFP4) or 32 (MXFP4) values.
BYTES_PER_VALUE: dict[str, float] = {"bf16": 2.0, "fp8": 1.0, "nvfp4": 0.5 + 1 / 16, "mxfp4": 0.5 + 1 / 32}


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, fields: Mapping[str, Any], source: object = "") -> Self:
        """Validate `fields`, or raise an `InputError` that names `source` and the first bad key."""
        where = f"{source}: " if source else ""
        for key in fields:
            if key not in cls.model_fields:
                raise InputError(f"{where}{unknown_name('key', key, cls.model_fields)}")
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"])
            if first["type"] == "missing":
                raise InputError(f"{where}{key} is missing.") from None
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            value = f"{key} = {first['input']!r}: " if key else ""
            raise InputError(f"{where}{value}{cause.rstrip('.')}.") from None
