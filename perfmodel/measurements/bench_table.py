"""The table that `vllm bench serve` or SGLang's bench_serving prints, alone or anywhere in a log."""

import re
from typing import Any

from perfmodel.errors import warn
from perfmodel.measurements import vllm_bench
from perfmodel.measurements.records import MeasuredRun
from perfmodel.workload.fields import Fields, numbered

_OPENING = {
    "Backend": "backend",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Traffic ramp-up strategy": "ramp_up_strategy",
    "Burstiness factor": "burstiness",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
    "Max reqeuest concurrency": "max_concurrency",  # So spelt by SGLang 0.4.
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
}
"""The keys that a saved result has for these lines, which come before a run's latencies."""
_CLOSING = {"Peak concurrent requests": "max_concurrent_requests"} | {
    f"{statistic} {metric} (ms)": f"{statistic}_{metric}_ms".lower()
    for statistic in ("Mean", "Median", "P99")
    for metric in ("TTFT", "TPOT", "ITL")
}
# A server's log names other backends, such as attention's.
_LABELS = "|".join(map(re.escape, _OPENING | _CLOSING)).replace(
    "Backend", r"Backend(?=.*\s+.*Traffic request)"
)
_LINE = re.compile(rf"({_LABELS}):[^\S\r\n]*([\w.,+-]+)|\bNamespace\([^\r\n]*?\bmodel='([^'\r\n]+)'")


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    printed: list[dict[str, Any]] = [{}]
    for label, value, model in _LINE.findall(data.decode()):
        if label not in _CLOSING and "total_output_tokens" in printed[-1]:
            printed.append({})
        key = "model_id" if model else _OPENING.get(label) or _CLOSING[label]
        printed[-1][key] = None if value in ("None", "not") else model or value
    if len(printed) > 1 and "completed" not in printed[-1]:
        warn(f"{source} ends in a run that printed no table, which is left out.")
        printed.pop()
    return tuple(map(_run, numbered(source, "table", printed)))


def _run(table: Fields) -> MeasuredRun:
    result, completed = table.document, table.count("completed")
    if "failed" in result:
        result["num_prompts"] = completed + table.count("failed")
    # vLLM prints no load if it has no limit, but older versions print none in any case.
    if table.number("max_concurrent_requests") >= completed:
        result.setdefault("request_rate", "inf")
    return vllm_bench.plain_run(table.place, result)
