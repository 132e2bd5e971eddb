"""Step tables that explain what a server's clients saw, by non-negative least squares.

The tables are linear in their unknowns, and each unknown is a rise or a cost. So any solution is monotone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.portable.step_table import Curve, Floats, StepTable, Surface

_COSTS = 6
# Weak: it settles only what the measurements leave open.
_SMOOTHING = 0.02
_CHUNKS = np.append(0.0, 2.0 ** np.arange(19))
_NOTHING = Curve(np.array([0.0, 1.0]), np.zeros(2))


def seen_s(table: StepTable, rows: Rows) -> Floats:
    """What a client would measure in each row, on a replica with these step times."""
    decodes, context = rows["decodes"], rows["context"]
    beside_s = table.decode(decodes, context)
    step_s = table.tokens(decodes) + beside_s
    # A prompt that arrives among decodes waits, on average, for half of the step under way.
    ttft_s = table.request_delay_s + step_s / 2
    beside_s = beside_s + table.mixed(decodes, context)
    done = rows["cached_tokens"].astype(np.float64)
    while (tokens := np.minimum(rows["input_tokens"] - done, rows["chunk"] - decodes)).any():
        chunk_s = table.tokens(decodes + tokens) + beside_s + table.prefill(tokens, done)
        ttft_s, done = ttft_s + np.where(tokens > 0, chunk_s, 0.0), done + tokens
    return np.where(rows["input_tokens"] > 0, ttft_s, step_s)


def typical(rows: Rows) -> Rows:
    """Each point's median repeat, or its middle two, so that a stall of the machine moves nothing."""
    kept: list[int] = []
    for point in np.unique(rows["point"]):
        members = np.flatnonzero(rows["point"] == point)
        ranked = members[np.argsort(rows["seconds"][members], kind="stable")]
        kept += ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1].tolist()
    return select(rows, np.array(kept))


def step_tokens(rows: Rows) -> int:
    """The largest step among the rows."""
    tokens = rows["decodes"] + rows["input_tokens"] - rows["cached_tokens"]
    return int(np.minimum(tokens, rows["chunk"]).max())


def _knots(first: int, most: int) -> Floats:
    inner = [size for power in range(24) if 1.3 * (size := first * 2**power) < most]
    return np.unique([0.0, 1.0, *inner, most])


@dataclass(frozen=True)
class Form:
    """The knots of the two curves that are free to bend. The other terms are straight."""

    tokens: Floats
    decodes: Floats

    @classmethod
    def of(cls, rows: Rows) -> "Form":
        return cls(_knots(16, max(step_tokens(rows), 2)), _knots(2, max(int(rows["decodes"].max()), 2)))

    @property
    def unknowns(self) -> int:
        return len(self.tokens) - 1 + len(self.decodes) - 2 + _COSTS

    def table(self, values: Floats) -> StepTable:
        """`values` are each curve's slopes, then the costs.

        A lone decode is a step of one token with nothing on top. That tells a step's fixed cost from the
        request's delay, which a TTFT alone cannot.
        """
        token_slopes, decode_slopes, costs = np.split(values, [len(self.tokens) - 1, self.unknowns - _COSTS])
        delay_s, context_s, pair_s, reread_s, mixing_s, mixed_decode_s = costs
        tokens, decodes, unit = _CHUNKS[:, None], self.decodes[:, None], np.array([0.0, 1.0])
        return StepTable(
            tokens=Curve(self.tokens, _risen(self.tokens, token_slopes)),
            sequences=_NOTHING,
            decode=Surface(
                self.decodes,
                unit,
                _risen(self.decodes, np.append(0.0, decode_slopes))[:, None]
                + context_s * unit * (decodes > 0),
            ),
            prefill=Surface(
                _CHUNKS, unit, pair_s * tokens * (unit + tokens / 2) + reread_s * unit * (tokens > 0)
            ),
            mixed=Surface(
                self.decodes, unit, (mixing_s * (decodes > 0) + mixed_decode_s * decodes) * np.ones(2)
            ),
            request_delay_s=float(delay_s),
        )

    def design(self, rows: Rows) -> Floats:
        return np.column_stack([seen_s(self.table(each), rows) for each in np.eye(self.unknowns)])

    def solve(self, design: Floats, rows: Rows) -> Floats:
        """The least relative error, with every point weighing the same."""
        _, point, repeats = np.unique(rows["point"], return_inverse=True, return_counts=True)
        weights = repeats[point] ** -0.5
        matrix = np.vstack([design * (weights / rows["seconds"])[:, None], self._bends(rows)])
        scale = np.linalg.norm(matrix, axis=0)
        scale[scale == 0] = 1.0
        target = np.append(weights, np.zeros(len(matrix) - len(weights)))
        return nnls(matrix / scale, target, maxiter=100 * self.unknowns)[0] / scale

    def _bends(self, rows: Rows) -> Floats:
        """Each change of slope, as a share of the time that a step of that size roughly takes."""
        tokens = rows["decodes"] + rows["input_tokens"] - rows["cached_tokens"]
        step_s, token_s = rows["seconds"].min(), (rows["seconds"] / tokens).min()
        slopes, bends = np.eye(self.unknowns), []
        for first, knots in ((1, self.tokens[2:-1]), (len(self.tokens) - 1, self.decodes[2:-1])):
            for at, knot in enumerate(knots, first):
                bends.append((slopes[at + 1] - slopes[at]) * knot / (step_s + token_s * knot))
        return _SMOOTHING * np.reshape(bends, (-1, self.unknowns))


def _risen(knots: Floats, slopes: Floats) -> Floats:
    return np.append(0.0, np.cumsum(slopes * np.diff(knots)))


def continued(table: StepTable) -> StepTable:
    """Past the largest step, time grows in proportion. A noisy last slope could make large steps free."""
    knots, seconds = table.tokens.knots, table.tokens.seconds
    return replace(table, tokens=Curve(np.append(knots, 2 * knots[-1]), np.append(seconds, 2 * seconds[-1])))
