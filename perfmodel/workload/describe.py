"""A workload's statistics."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.workload.prefixes import ideal_hit_tokens
from perfmodel.workload.trace import Ints, Trace, members_of

_SHARES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}


def quantiles(values: NDArray[Any], shares: Iterable[float]) -> list[float]:
    """`np.quantile` to the last bit, without the cost of a call, which tells with thousands of classes."""
    ordered, last, found = np.sort(values), len(values) - 1, []
    for share in shares:
        below, part = divmod(last * share, 1)
        low, high = ordered.item(int(below)), ordered.item(min(int(below) + 1, last))
        found.append(low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part))
    return found


def spread(values: ArrayLike) -> dict[str, float | None]:
    """The mean, p50, p90, p95 and p99 of `values`, interpolated linearly; None each where there are none."""
    array = np.asarray(values)
    keys = ["mean", *_SHARES]
    if not array.size:
        return dict.fromkeys(keys)
    return dict(zip(keys, [float(array.mean()), *quantiles(array, _SHARES.values())], strict=True))


def describe_trace(trace: Trace, block_size: int = 16) -> dict[str, Any]:
    """Counts, length spreads and the hit rate of an infinite cache: in all, by class and by priority."""
    hit_tokens = ideal_hit_tokens(trace, block_size)

    def statistics(requests: Ints | slice) -> dict[str, Any]:
        arrival_s, input_tokens = trace.arrival_s[requests], trace.input_tokens[requests]
        return {
            "requests": len(arrival_s),
            "duration_s": float(arrival_s[-1] - arrival_s[0]),
            "ideal_hit_rate": float(hit_tokens[requests].sum() / input_tokens.sum()),
            "input_tokens": spread(input_tokens),
            "output_tokens": spread(trace.output_tokens[requests]),
        }

    classes = {trace.class_names[at]: statistics(rows) for at, rows in members_of(trace.class_index).items()}
    priorities = {str(tier): statistics(rows) for tier, rows in members_of(trace.tier).items()}
    whole = {"name": trace.name, "synthetic": trace.synthetic, **statistics(slice(None))}
    whole["inferred_reuse"] = trace.inferred_reuse
    return whole | {"classes": classes, "tiers": priorities, "assumptions": list(trace.notes)}
