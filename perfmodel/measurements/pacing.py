"""How a benchmark paced its requests."""

import numpy as np

from perfmodel.workload.trace import Floats

# Assumed: the longest that a closed-loop client takes to send its next request.
_TURNAROUND_S = 0.025


def closed_loop_clients(start_s: Floats, end_s: Floats) -> int | None:
    """The number of clients, if some requests start together and each later one just after an end."""
    longest_pause_s = min(_TURNAROUND_S, 0.1 * float(np.median(end_s - start_s)))
    starts, ends = np.sort(start_s), np.sort(end_s)
    clients = int(np.searchsorted(starts, ends[0]))
    # Without a whole second round, a start just after an end may be chance.
    if not 0 < 2 * clients <= len(starts):
        return None
    # An even, open stream also holds its concurrency, but it takes a whole latency to get there.
    opened_together = starts[clients - 1] - starts[0] <= 0.5 * (ends[0] - starts[0])
    pauses_s = starts[clients:] - ends[:-clients]
    return clients if opened_together and 0 <= pauses_s.min() <= pauses_s.max() <= longest_pause_s else None


def closed_loop_note(clients: int) -> str:
    return f"Each request starts as another ends: a closed loop with a concurrency of {clients:,}."
