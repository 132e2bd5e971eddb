"""Latency limits."""

import math
from dataclasses import dataclass

from perfmodel.errors import InputError
from perfmodel.files import read_toml
from perfmodel.spec.base import CATALOG
from perfmodel.spec.units import parse_seconds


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


def paper_slos(model: str) -> dict[str, Slo]:
    """Cascade's Table III for one model, by class."""
    tables = read_toml(CATALOG / "paper_slos.toml")["table"]
    for table in tables:
        if model in table["models"]:
            return {name: Slo(ttft_s, table["tpot_s"]) for name, ttft_s in table["ttft_s"].items()}
    known = ", ".join(name for table in tables for name in table["models"])
    raise InputError(f"--slo paper covers {known}, not {model}. Give limits, such as --slo 2s,100ms.")
