"""The requests' records: written before they arrive, and read into results after they end.

A record is several times the size of its results, so a long run keeps only a moving window of them in memory.
"""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.sim.records import new_table
from perfmodel.sim.state import COMPLETED, Request

WINDOWED_REQUESTS = 1_000_000
"""A run of more requests than this may have a window."""

Columns = dict[str, Any]


class Ledger:
    def __init__(
        self, count: int, opening: Callable[[slice], Columns], block_size: int, may_forget: bool
    ) -> None:
        """`opening` gives some requests' first fields. With `may_forget`, ended ones are never read again."""
        self._opening, self._block_size = opening, block_size
        self._written = self._settled = 0
        self._pages: mmap.mmap | None = None
        empty = new_table(Request, 0)
        if may_forget and count > WINDOWED_REQUESTS and hasattr(mmap, "MADV_DONTNEED"):
            self._pages = mmap.mmap(-1, count * empty.itemsize, mmap.MAP_PRIVATE)
            self.requests = np.frombuffer(self._pages, empty.dtype)
        else:
            self.requests = new_table(Request, count)
            self.write_until(count)
        self.results = {
            name: np.zeros(count, kind.dtype) for name, kind in _results(empty, block_size).items()
        }

    def write_until(self, stop: int) -> None:
        rows = slice(self._written, min(stop, len(self.requests)))
        if rows.stop > rows.start:
            for name, values in self._opening(rows).items():
                self.requests[name][rows] = values
            self._written = rows.stop

    def forget_ended(self, before: int) -> None:
        """Give back the memory of the requests up to the first that has not ended, or up to `before`."""
        if self._pages is None:
            return
        ended = self.requests["stage"][self._settled : before] >= COMPLETED
        self.settle(self._settled + int(np.append(ended, False).argmin()))
        whole_pages = self._settled * self.requests.itemsize // mmap.PAGESIZE
        self._pages.madvise(mmap.MADV_DONTNEED, 0, whole_pages * mmap.PAGESIZE)

    def settle(self, stop: int) -> None:
        rows = slice(self._settled, stop)
        for name, values in _results(self.requests[rows], self._block_size).items():
            # Zeros that are never written take no memory.
            if values.any():
                self.results[name][rows] = values
        self._settled = stop


def _results(requests: NDArray[Any], block_size: int) -> dict[str, NDArray[Any]]:
    """The columns of an `Outcome`, for these records."""
    completed = requests["stage"] == COMPLETED

    def since_arrival(field: str) -> NDArray[np.float64]:
        return np.where(completed, requests[field] - requests["arrival_s"] + requests["delay_s"], np.nan)

    def spent(field: str) -> NDArray[np.float64]:
        return np.where(completed, requests[field], np.nan)

    hit_tokens = np.where(completed, requests["input_tokens"] - requests["prefilled"], 0)

    def among(field: str, tokens: NDArray[np.int32]) -> NDArray[np.int32]:
        """A restore that a preemption undid is no hit."""
        return np.minimum(requests[field].astype(np.int64) * block_size, tokens).astype(np.int32)

    offloaded_tokens = among("offloaded_blocks", hit_tokens)
    nvme_tokens = among("nvme_blocks", offloaded_tokens)
    return {
        "completed": completed,
        "replica": requests["replica"],
        "arrival_s": requests["arrival_s"],
        "queue_s": spent("queue_s"),
        "restore_s": spent("restore_s"),
        "lost_s": spent("lost_s"),
        "host_s": spent("delay_s"),
        "ttft_s": since_arrival("first_token_s"),
        "e2e_s": since_arrival("finished_s"),
        "hit_tokens": hit_tokens,
        "dram_hit_tokens": offloaded_tokens - nvme_tokens,
        "nvme_hit_tokens": nvme_tokens,
        "remote_hit_tokens": among("remote_blocks", hit_tokens),
        "preemptions": requests["preemptions"],
        "migrations": requests["migrations"],
        "aborted_migrations": requests["aborted_migrations"],
    }
