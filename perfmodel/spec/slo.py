"""The latency limits of Cascade's evaluation."""

from perfmodel.errors import InputError
from perfmodel.files import read_toml
from perfmodel.portable.slo import Slo
from perfmodel.spec.base import CATALOG


def paper_slos(model: str) -> dict[str, Slo]:
    """Cascade's Table III for one model, by class."""
    tables = read_toml(CATALOG / "paper_slos.toml")["table"]
    for table in tables:
        if model in table["models"]:
            return {name: Slo(ttft_s, table["tpot_s"]) for name, ttft_s in table["ttft_s"].items()}
    known = ", ".join(name for table in tables for name in table["models"])
    raise InputError(f"--slo paper covers {known}, not {model}. Give limits, such as --slo 2s,100ms.")
