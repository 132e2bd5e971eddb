"""The requests' records: written before they arrive, and read into results after they end.

A record is several times the size of its results, so a long run keeps only a moving window of them in memory.
"""

import mmap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.tables import dtype_of, new_table
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import COMPLETED, Request

WINDOWED_REQUESTS = 1_000_000
"""A run of more requests than this may have a window."""

Columns = dict[str, Any]


class RequestTable:
    def __init__(
        self,
        count: int,
        opening: Callable[[slice], Columns],
        block_size: int,
        may_forget: bool,
        is_split: bool = False,
    ) -> None:
        """`opening` gives some requests' first fields. With `may_forget`, only those under way are read."""
        self._opening, self._block_size = opening, block_size
        self._written = self._settled = 0
        self._pages: list[mmap.mmap] = []
        is_windowed = may_forget and count > WINDOWED_REQUESTS and hasattr(mmap, "MADV_DONTNEED")
        self.records = self._new_records(count, is_windowed)
        self.decode_records = self._new_records(count * is_split, is_windowed and is_split)
        """A decode pool's own, which the engine writes."""
        self.write_until(0 if may_forget else count)
        self.results = {name: np.zeros(count, kind.dtype) for name, kind in self._results(slice(0)).items()}
        if not is_split:
            self.results |= {
                name: np.zeros(count) for name in ("transfer_s", "decode_wait_s", "backpressure_s")
            }
            self.results["decode_replica"] = np.broadcast_to(np.int32(NONE), count)

    def _new_records(self, count: int, is_windowed: bool) -> Any:
        if not is_windowed:
            return new_table(Request, count)
        self._pages.append(mmap.mmap(-1, count * dtype_of(Request).itemsize, mmap.MAP_PRIVATE))
        return np.frombuffer(self._pages[-1], dtype_of(Request))

    def _results(self, rows: slice) -> dict[str, NDArray[Any]]:
        found = _results(self.records[rows], self._block_size)
        if len(self.decode_records):
            found |= _split_results(self.records[rows], self.decode_records[rows])
        return found

    def write_until(self, stop: int) -> None:
        for rows in _batches(self._written, min(stop, len(self.records))):
            for name, values in self._opening(rows).items():
                self.records[name][rows] = values
            self._written = rows.stop

    def forget_ended(self, before: int) -> None:
        """Give back the memory of the requests up to the first that has not ended, or up to `before`."""
        if not self._pages:
            return
        ended = self.records["stage"][self._settled : before] >= COMPLETED
        self.settle(self._settled + int(np.append(ended, False).argmin()))
        whole_pages = self._settled * self.records.itemsize // mmap.PAGESIZE
        for pages in self._pages:
            pages.madvise(mmap.MADV_DONTNEED, 0, whole_pages * mmap.PAGESIZE)

    def settle(self, stop: int) -> None:
        for rows in _batches(self._settled, stop):
            for name, values in self._results(rows).items():
                # Zeros that are never written take no memory.
                if values.any():
                    self.results[name][rows] = values
        self._settled = stop


def _batches(start: int, stop: int) -> Iterator[slice]:
    """Few enough records to stay in the processor's cache while each of their fields is visited."""
    return (slice(at, min(at + 4096, stop)) for at in range(start, stop, 4096))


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
        "restarts": requests["restarts"],
        "migrations": requests["migrations"],
        "aborted_migrations": requests["aborted_migrations"],
    }


def _split_results(requests: NDArray[Any], decodes: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """The columns that only a split cluster fills, from both pools' records."""
    completed = requests["stage"] == COMPLETED
    return {
        "transfer_s": np.where(completed, decodes["restore_s"], np.nan),
        "decode_wait_s": np.where(completed, decodes["queue_s"], np.nan),
        "backpressure_s": np.where(completed, np.minimum(requests["stalled_s"], requests["queue_s"]), np.nan),
        "decode_replica": np.where(requests["sends"], decodes["replica"], NONE),
    }
