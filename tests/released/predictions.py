"""What the bundles in v1/ predict, through the released functions alone.

Run as a script where the release 59a02fc is installed, it prints v1/predictions.json.
"""

import json
from pathlib import Path

import perfmodel

V1 = Path(__file__).parent / "v1"
TRAFFIC = {"trace": "chatbot", "duration": "8s", "slo": "2s,200ms", "policy": "fcfs", "no_bound": True}
CASES = {
    "as stored": {"replicas": 2},
    "large steps": {"replicas": 2, "chunk": 4096, "router": "round-robin"},
    "tight memory": {"replicas": 1, "kv_tokens": 20_000, "dram": "0", "nvme": "0"},
}


def predictions(folder):
    found = {}
    for name, options in CASES.items():
        result = perfmodel.compare(fitted=folder, **TRAFFIC, **options).to_dict()
        policy = result["policies"]["fcfs"]
        found[f"{name}: KV tokens"] = result["deployment"]["kv_tokens"]
        found |= {f"{name}: {key}": policy[key] for key in ("attainment", "preemptions", "prefix_hit_rate")}
        for key in ("ttft_s", "tpot_s"):
            found |= {f"{name}: {which} {key}": policy[key][which] for which in ("mean", "p99")}
    return found


def estimates(folder):
    found = perfmodel.predict(300, fitted=folder, hbm_hit=128, decodes=9, slo="2s,").to_dict()
    return {key: value for key, value in found.items() if key.endswith("_s")}


if __name__ == "__main__":
    stored = {name: predictions(V1 / name) for name in ("bundle", "calibrated")}
    print(json.dumps(stored | {"estimates": estimates(V1 / "bundle")}, indent=1))
