"""Small workloads that need several replicas."""

from pathlib import Path

import perfmodel

MODELS = Path(__file__).parents[2] / "models"
POISSON = {"request_rate": 30, "input_len": 2000, "output_len": 50, "duration": "20s", "slo": "500ms,40ms"}
MIXED = {"trace": "mixed", "duration": "30s", "load": 2, "slo": "3s,40ms", "target": 0.95}
QUICK = {"policy": "fcfs", "samples": 0, "no_bound": True, "dram": "0", "nvme": "0"}


def flags(options):
    words = {"--" + key.replace("_", "-"): value for key, value in options.items()}
    return " ".join(flag if value is True else f"{flag} {value}" for flag, value in words.items())


def worst(options, policy, replicas):
    """The least attainment that `compare` finds in a class, or in a tier with its own limits."""
    options = {key: value for key, value in options.items() if key not in ("target", "samples")}
    result = perfmodel.compare(**options | {"policy": policy, "replicas": replicas, "no_bound": True})
    found = result.to_dict()["policies"][policy]
    groups = [*found["classes"].values(), *(found["tiers"][str(tier)] for tier in result.tier_slos)]
    key = "token_attainment" if options.get("objective") == "tokens" else "attainment"
    return min(group[key] for group in groups)
