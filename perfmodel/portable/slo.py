"""Latency limits."""

import math
from dataclasses import dataclass

from perfmodel.errors import InputError
from perfmodel.portable.units import parse_seconds


@dataclass(frozen=True)
class Slo:
    """Inclusive limits on time to first token and time per output token. Infinity is no limit."""

    ttft_s: float = math.inf
    tpot_s: float = math.inf


def parse_slo(text: str, what: str = "--slo") -> tuple[str | None, Slo]:
    """Read `[CLASS=]TTFT,TPOT` into the class, if one is named, and its limits. Empty is no limit."""
    name, equals, limits = text.rpartition("=")
    ttft, _, tpot = (part.strip() for part in limits.partition(","))
    if not (ttft or tpot) or "," in tpot:
        raise InputError(f"{what} {text!r}: write [CLASS=]TTFT,TPOT, such as chatbot=2.6s,100ms, or `paper`.")
    ttft_s = parse_seconds(ttft, f"{what} TTFT") if ttft else math.inf
    tpot_s = parse_seconds(tpot, f"{what} TPOT") if tpot else math.inf
    return (name.strip() if equals else None), Slo(ttft_s, tpot_s)
