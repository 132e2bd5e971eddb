"""The capacity of a split cluster: a prefill pool, a decode pool and the link between them.

Part 5 of the proof. A sixth use counts the bytes of KV sent. Every prompt token is computed in the prefill
pool, and every decode takes place in the decode pool. A prompt that is rebuilt there after an eviction
yields no token, and only lengthens its steps. Part 1 gives each pool its own tau(t), from the prices of its
own uses and its own table. Every byte crosses a prefill rank's port and a decode rank's within its window.
Count it at the pool whose ports carry less in all, which is L bytes a second. With P and D replicas, (1) is

    V <= sum of (P × prefill tau(t) + D × decode tau(t) + L × p(t) of a byte) × length(t)

and the rest holds as it stands. Blocks are shared, kept and restored in the prefill pool, as (2) and (3) have
it. The decode pool's own blocks decide what a decode owns.

A *replica* is then one prefill replica with its part of the rest: D / P decode replicas and L / P bytes a
second. So a certificate's `share` is for clusters of one ratio, and `pool_prices` tells the parts apart.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfmodel.bound.steps import DECODE_USES, PREFILL_USES, USES, Floor, StepFloor
from perfmodel.workload.trace import Floats

SENT = USES
PARTS = {"prefill": PREFILL_USES, "decode": DECODE_USES, "link": [SENT]}


def of_part(part: str, rows: Floats) -> Floats:
    """Usage or prices, with zeros for the uses that draw on another part."""
    own = np.zeros_like(rows)
    own[PARTS[part]] = rows[PARTS[part]]
    return own


@dataclass(frozen=True, eq=False)
class SplitFloor(Floor):
    prefill: StepFloor
    decode: StepFloor
    decode_replicas: float
    link_bytes_per_s: float
    """Like `decode_replicas`, for each prefill replica."""

    @property
    def sizes(self) -> Floats:
        return np.array([1.0, self.decode_replicas, self.link_bytes_per_s])

    def pool_prices(self, prices: Floats) -> Floats:
        """Per column, the price of a prefill replica's second, of a decode replica's, and of a byte."""
        prefill, decode = (of_part(part, prices[:USES]) for part in ("prefill", "decode"))
        return np.array([self.prefill.time_price(prefill), self.decode.time_price(decode), prices[SENT]])

    def time_price(self, prices: Floats) -> Floats:
        return self.sizes @ self.pool_prices(prices)

    @cached_property
    def cards(self) -> Floats:
        """Each prices one part alone, so a column of usage takes as long as its slowest part."""
        pools = (np.pad(floor.cards, ((0, 1), (0, 0))) for floor in (self.prefill, self.decode))
        each = zip(PARTS, (*pools, np.ones((USES + 1, 1))), self.sizes, strict=True)
        cards = np.unique(np.hstack([of_part(part, cards) / size for part, cards, size in each]), axis=1)
        return cards[:, cards.any(axis=0)]

    def apart(self, usage: Floats) -> Floats:
        return np.hstack([of_part(part, usage) for part in PARTS])
