#!/usr/bin/env bash
# Written by `perfmodel plan`, which replaces it.
# Confirms the plan on the real servers. It replays check.jsonl: the 20,000 requests of the workload's
# busiest 528 s, with their times, lengths and shared prefixes, and with random tokens for text.
# Run it against the router of all 8 replicas, with no other traffic. It ends with status 0 if the plan holds.
# CHECKPOINT is as for serve.sh. Any further arguments, such as --header, go to the benchmark.
# Each request sends its own TTFT limit in vllm_xargs, for the scheduler plug-in. The result says nothing of clients
# that do not. The python3 that runs here must have vLLM.
set -euo pipefail
usage="usage: check.sh URL CHECKPOINT [ARGUMENT ...]"
url=${1:?$usage}
checkpoint=${2:?$usage}
shift 2
requests=$(dirname -- "${BASH_SOURCE[0]}")/check.jsonl
results=$(mktemp -d)

# It is `vllm bench serve`, whose own flags can only give every request the same body.
bench() {
  python3 - "$@" <<'PYTHON'
import json

from vllm.benchmarks import serve
from vllm.utils.argparse_utils import FlexibleArgumentParser

NO_LIMIT_S = 1e6


def with_limits(arguments, tokenizer, get_samples=serve.get_samples):
    samples = get_samples(arguments, tokenizer)
    with open(arguments.dataset_path) as lines:
        for sample, request in zip(samples, map(json.loads, lines), strict=True):
            sample.request_overrides = {"vllm_xargs": {"ttft_limit_s": request["ttft_limit_s"] or NO_LIMIT_S}}
    return samples


serve.get_samples = with_limits
serve.add_cli_args(parser := FlexibleArgumentParser())
serve.main(parser.parse_args())
PYTHON
}

# The prompts' tokens follow from this seed. Unset, it keeps a second run from finding them all cached.
unset PYTHONHASHSEED
bench --backend openai --base-url "${url%/}" --model "$checkpoint" \
  --dataset-name timed_trace --dataset-path "$requests" --num-prompts 20000 \
  --timed-trace-chunk-hash-size 128 --self-timed --ignore-eos \
  --num-warmups 0 --ready-check-timeout-sec 0 --percentile-metrics ttft,tpot --metric-percentiles 99 \
  --save-result --save-detailed --result-dir "$results" --result-filename result.json \
  "$@"

python3 - "$requests" "$results/result.json" <<'PYTHON'
import json
import sys

# Simulated on exactly these requests: the figure to expect, and the ends of its 90% interval.
LATENCIES_MS = {
    "mean_ttft_ms": (308.36, 158.53, 9467.4),
    "p99_ttft_ms": (2610.87, 1177.53, 55891.41),
    "mean_tpot_ms": (20.87, 13.3, 33.2),
    "p99_tpot_ms": (30.67, 19.1, 43.25),
}
# Simulated: the share of each class that meets its SLO.
ATTAINMENT = {
    'chatbot': 0.9993500162495937,
    'tool-agent': 0.9951626745728329,
    'coder': 0.9996995192307693,
    'reasoning': 1.0,
}
TARGET = 0.99

with open(sys.argv[1]) as lines, open(sys.argv[2]) as file:
    requests, result = [json.loads(line) for line in lines], json.load(file)
met = {name: [] for name in ATTAINMENT}
failed = 0
columns = (result[key] for key in ("errors", "output_lens", "ttfts", "itls"))
for request, error, tokens, ttft_s, gaps_s in zip(requests, *columns, strict=True):
    is_whole = not error and tokens == request["output_length"]
    times_s = {"ttft_limit_s": ttft_s, "tpot_limit_s": sum(gaps_s) / max(tokens - 1, 1)}
    in_time = all(request[key] is None or time_s <= request[key] for key, time_s in times_s.items())
    met[request["class"]].append(is_whole and in_time)
    failed += not is_whole

print(f"\n{'':14}{'measured':>10}{'expected':>10}  90% interval")
for key, (expected, low, high) in LATENCIES_MS.items():
    interval = "not known" if low is None else f"{low:,.1f} to {high:,.1f}"
    is_outside = low is not None and not low <= result[key] <= high
    print(f"{key:14}{result[key]:10,.1f}{expected:10,.1f}  {interval}{' (outside)' * is_outside}")
holds = not failed
for name, expected in ATTAINMENT.items():
    # The target is for the whole workload, and its busiest stretch may fall short of it even in the plan.
    least = TARGET if expected >= TARGET else max(expected - (1 - TARGET), 0)
    share = sum(met[name]) / len(met[name])
    holds &= share >= least
    print(f"{name!r}: {share:.2%} met the SLO; {expected:.2%} was expected, and {least:.2%} is needed.")
if failed:
    print(f"{failed:,} of {len(requests):,} requests failed or were cut short.")
print(f"The plan {'holds' if holds else 'does not hold'}. The measurements are in {sys.argv[2]}.")
sys.exit(not holds)
PYTHON
