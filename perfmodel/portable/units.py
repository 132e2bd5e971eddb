"""Quantities as people type them."""

import math
import re

from perfmodel.errors import InputError
from perfmodel.limits import MAX_OFFLOAD_BYTES

_SECONDS = {"us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_QUANTITY = re.compile(r"\s*((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*([a-zµ]*)\s*")


def parse_seconds(text: str, what: str, allow_zero: bool = False) -> float:
    """A positive time with its unit, such as `100ms` or `20m`. `what` names it in errors."""
    match = _QUANTITY.fullmatch(text.lower().replace("\u03bc", "µ"))
    if allow_zero and match and match[2] in ("", *_SECONDS) and float(match[1]) == 0:
        return 0.0
    if not match or match[2] not in _SECONDS:
        raise InputError(f"{what}: {text!r} is not a time with a unit. Write it like 100ms, 2.6s, 20m or 1h.")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if not 0 < seconds < math.inf:
        raise InputError(f"{what}: {text!r} must be more than zero, and finite.")
    return seconds


def parse_bytes(text: str, what: str) -> float:
    """A size such as `512GB` or `2TiB`, or `0`. KB to PB are powers of 1000, and KiB to PiB of 1024."""
    match = _QUANTITY.fullmatch(text.lower())
    unit = re.fullmatch(r"([kmgtp])(i?)b?|b", match[2]) if match else None
    if match and float(match[1]) == 0:
        return 0.0
    if not match or not unit:
        raise InputError(f"{what}: {text!r} is not a size with a unit. Write it like 512GB, 2TiB or 0.")
    size: float = float(match[1]) * (1024 if unit[2] else 1000) ** (
        "kmgtp".index(unit[1]) + 1 if unit[1] else 0
    )
    if size > MAX_OFFLOAD_BYTES:
        raise InputError(f"{what}: {text!r} is over the limit of {MAX_OFFLOAD_BYTES / 2**50:,.0f} PiB.")
    return size


def parse_share(text: str, what: str) -> float:
    """A share such as `15%` or `0.15`. A bare number above 1 could mean either, and is refused."""
    match, is_percent = _QUANTITY.fullmatch(text.strip().removesuffix("%")), text.strip().endswith("%")
    share = float(match[1]) / (100 if is_percent else 1) if match and not match[2] else math.nan
    if not share <= (100 if is_percent else 1):
        raise InputError(f"{what}: {text!r} is not a share. Write it like 15% or 0.15, up to 10000%.")
    return share
