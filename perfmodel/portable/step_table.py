"""The step-time model as small monotone tables, which the engine and the bound both read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def _locate(knots: Floats, x: ArrayLike) -> tuple[NDArray[np.intp], Floats]:
    """The segment that serves each x, and how far along it x lies: above 1 past the last knot."""
    at = np.asarray(x, dtype=np.float64)
    segment = np.clip(np.searchsorted(knots, at, side="right") - 1, 0, len(knots) - 2)
    return segment, (at - knots[segment]) / (knots[segment + 1] - knots[segment])


@dataclass(frozen=True, eq=False)
class Curve:
    """Seconds as a non-decreasing piecewise-linear function. The last segment runs on for ever."""

    knots: Floats
    seconds: Floats

    def __call__(self, x: ArrayLike) -> Floats:
        i, along = _locate(self.knots, x)
        return self.seconds[i] + along * (self.seconds[i + 1] - self.seconds[i])


@dataclass(frozen=True, eq=False)
class Surface:
    """Seconds as a bilinear function, non-decreasing along both axes. The last segments run on."""

    rows: Floats
    columns: Floats
    seconds: Floats

    def __call__(self, row: ArrayLike, column: ArrayLike) -> Floats:
        i, down = _locate(self.rows, row)
        j, across = _locate(self.columns, column)
        left = self.seconds[i, j] + down * (self.seconds[i + 1, j] - self.seconds[i, j])
        right = self.seconds[i, j + 1] + down * (self.seconds[i + 1, j + 1] - self.seconds[i, j + 1])
        return left + across * (right - left)

    def rising_for_ever(self) -> "Surface":
        """The same up to the last knots, and non-decreasing past them too.

        Where the last two rows draw closer along the columns, running them on would make them cross. One more
        row, whose distance from the last never shrinks, prevents that. Likewise for the columns.
        """
        columns, transposed = _run_on(self.columns, self.seconds.T)
        rows, seconds = _run_on(self.rows, transposed.T)
        return Surface(rows, columns, np.ascontiguousarray(seconds))


def _run_on(knots: Floats, seconds: Floats) -> tuple[Floats, Floats]:
    gap_s = seconds[-1] - seconds[-2]
    widest_s = np.maximum.accumulate(gap_s)
    if (widest_s == gap_s).all():
        return knots, seconds
    return np.append(knots, 2 * knots[-1] - knots[-2]), np.vstack([seconds, seconds[-1] + widest_s])


def _slowed(part: Any, factor: float) -> Any:
    return (
        replace(part, seconds=part.seconds * factor) if isinstance(part, Curve | Surface) else part * factor
    )


NO_CURVE = Curve(np.array([0.0, 1.0]), np.zeros(2))
NO_SURFACE = Surface(np.array([0.0, 1.0]), np.array([0.0, 1.0]), np.zeros((2, 2)))


@dataclass(frozen=True, eq=False)
class StepTable:
    """The time of one step of one replica, all layers included.

    Every axis has whole-number knots that start at 0. A surface's row 0 is all zeros.
    """

    tokens: Curve
    """Token-wise work (GEMMs, norms, all-reduces), by the step's total tokens."""
    sequences: Curve
    """LM head and sampling, by the requests in the step: decodes plus prefill chunks."""
    decode: Surface
    """Decode attention, by the number of decodes and the tokens that they have cached in total."""
    prefill: Surface
    """What one prefill chunk adds in attention, by its tokens and the tokens cached before it."""
    prefill_launch_s: float = 0.0
    """The fixed cost of prefill attention, paid once by a step that has any chunk."""
    host_step_s: float = 0.0
    """Host time that every step pays."""
    mixed: Surface = NO_SURFACE
    """What decode attention costs on top of `decode`, and by the same axes, in a step that has a chunk."""
    request_delay_s: float = 0.0
    input_token_delay_s: float = 0.0
    """Like `request_delay_s`, host time that delays one request and does not occupy the replica."""
    routing_token_delay_s: float = 0.0
    """What a router that reads the prompt adds to `input_token_delay_s`."""
    experts: Curve = NO_CURVE
    """Under attention DP, the work that the ranks share, by all their tokens.

    The other parts are then one rank's, and a step takes the slowest rank's sum of them, plus this.
    """

    def rising_for_ever(self) -> "StepTable":
        """No step takes less time for holding more, however large. The bound's proof needs that."""
        surfaces: dict[str, Any] = {
            name: part.rising_for_ever() for name, part in vars(self).items() if isinstance(part, Surface)
        }
        return replace(self, **surfaces)

    def behind_router(self) -> "StepTable":
        """As the clients of such a router see it."""
        per_token_s = self.input_token_delay_s + self.routing_token_delay_s
        return replace(self, input_token_delay_s=per_token_s, routing_token_delay_s=0.0)

    def delay_s(self, input_tokens: ArrayLike) -> Floats:
        """How much later a request's client sees its tokens than the replica makes them."""
        return self.request_delay_s + self.input_token_delay_s * np.asarray(input_tokens, dtype=np.float64)

    def slowed(self, factor: float) -> "StepTable":
        """Every time, `factor` times as long."""
        return StepTable(**{name: _slowed(part, factor) for name, part in vars(self).items()})

    def step_s(
        self, decodes: int = 0, context: int = 0, chunks: ArrayLike = (), draft_tokens: int = 0
    ) -> float:
        """One step of `decodes` over `context` cached tokens in total, plus (tokens, cached) chunks.

        Any other ranks are idle. A decode counts as 1 + `draft_tokens` tokens, and as one in the other parts,
        whose times include its drafts.
        """
        tokens, cached = np.asarray(chunks, dtype=np.float64).reshape(-1, 2).T
        total = decodes * (1 + draft_tokens) + tokens.sum()
        return float(
            self.host_step_s
            + self.tokens(total)
            + self.experts(total)
            + self.sequences(decodes + len(tokens))
            + self.decode(decodes, context)
            + (self.prefill_launch_s + self.mixed(decodes, context) if len(tokens) else 0.0)
            + self.prefill(tokens, cached).sum()
        )
