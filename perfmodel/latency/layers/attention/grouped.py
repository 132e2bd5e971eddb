"""The time of full and sliding-window attention."""

import numpy as np

from perfmodel.latency.layers.attention.base import TimedAttention
from perfmodel.latency.layers.attention.rates import chunk_s
from perfmodel.portable.step_table import Floats

# Kernels work in whole tiles, so they also score the keys of the tiles that a window's edge cuts. These are
# the keys that this adds in prefill, and the values of a head that it adds in decode. They are the powers of
# two that best fit the shipped window rows with heads of 128.
_WINDOW_EDGES = dict.fromkeys(("b200", "b300", "gb200", "gb300"), (256, 0))
_HOPPER_WINDOW_EDGE = (64, 8192)


class TimedGrouped(TimedAttention):
    @property
    def scored_keys(self) -> tuple[float, float]:
        """The most keys that one query scores, in prefill and in decode."""
        window = self.kind.window
        keys, values = _WINDOW_EDGES.get(self.shape.hardware.kind, _HOPPER_WINDOW_EDGE)
        return (window + keys, window + values / self.kind.head_dim) if window else (np.inf, np.inf)

    def decode_s(self, decodes: Floats, total: Floats) -> tuple[Floats, Floats]:
        read = np.minimum(total, decodes * self.scored_keys[1])
        return self.extended_decode_s(decodes, read), self.decode_roofline_s(decodes, read)

    def chunk_s(self, tokens: Floats, cached: Floats) -> Floats:
        return chunk_s(self.rates, self.read_s, tokens, cached, self.scored_keys[0])
