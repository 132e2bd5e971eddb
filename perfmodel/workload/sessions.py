"""Sessions that have their own clocks and no start times, drawn at a request rate."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from perfmodel.errors import InputError, warn
from perfmodel.limits import MAX_SPAN_S
from perfmodel.workload.reuse import Reuse
from perfmodel.workload.trace import Floats, Ints, Trace

_DEFAULT_RATE = 1.0
_TOLERATED_CUTS = 0.005
"""The share of requests that may lose their history where a session wraps round."""
_MOST_COPIED_REQUESTS = 500_000


@dataclass(frozen=True, eq=False)
class Sessions:
    """Columns beside those of a trace."""

    session: Ints
    """Numbered from 0, with none left out."""
    offset_s: Floats
    """Since the session's first request."""
    reuse: Reuse

    def shortest_window_s(self) -> float:
        """One that holds every session whole, or in which few enough requests lose their history."""
        gaps_s = np.abs(self.offset_s - self.offset_s[self.reuse.source])[self.continues]
        return float(min(self.offset_s.max(), gaps_s.sum() / (_TOLERATED_CUTS * len(self.session))))

    @property
    def continues(self) -> np.ndarray:
        """Per request, whether it reuses a prompt of its own session."""
        return (self.reuse.tokens > 0) & (self.session == self.session[self.reuse.source])


def drawn_sessions(trace: Trace, sessions: Sessions, rate: float | None, rng: Generator) -> Trace:
    """At a high rate, the file is used several times over, so that the window stays long enough."""
    shortest_s = sessions.shortest_window_s()
    if rate is None:
        drawn = sessions_within(trace, sessions, max(len(trace) / _DEFAULT_RATE, shortest_s), rng)
        warn(
            f"{trace.name} does not say when its sessions start, so they are drawn at an assumed "
            f"{_rate(drawn):#.3g} requests a second. Give --request-rate R for your own rate."
        )
        return drawn
    copies = max(1, math.ceil(min(shortest_s * rate / len(trace), _MOST_COPIED_REQUESTS // len(trace))))
    return sessions_within(trace, sessions, copies * len(trace) / rate, rng, copies)


def sessions_within(
    trace: Trace, sessions: Sessions, window_s: float, rng: Generator, copies: int = 1
) -> Trace:
    """Each session once for each copy, at its own pace, from a random start in the window."""
    if window_s > MAX_SPAN_S:
        raise InputError(
            f"The arrivals of {trace.name} would span more than {MAX_SPAN_S:g} s. Raise the rate."
        )
    span_s = np.zeros(sessions.session.max() + 1)
    np.maximum.at(span_s, sessions.session, sessions.offset_s)
    luck = rng.random((copies, len(span_s)))
    if span_s.max() <= window_s:
        start_s = (luck - luck.min()) / (np.ptp(luck) or 1) * (window_s - span_s)
        arrival_s = start_s[:, sessions.session] + sessions.offset_s
        lap = np.zeros_like(arrival_s)
    else:
        # What runs past the end comes back at the start, already under way, so the load stays level.
        lap, arrival_s = np.divmod(luck[:, sessions.session] * window_s + sessions.offset_s, window_s)
    source, tokens = sessions.reuse
    cut = sessions.continues & (lap != lap[:, source])
    copied = source + len(trace) * np.arange(copies)[:, None]
    tree = Reuse(copied.ravel(), np.where(cut, 0, tokens).ravel()).tree()

    order = np.argsort(arrival_s.ravel(), kind="stable")
    drawn = trace.arranged(order % len(trace), arrival_s.ravel()[order])
    note = (
        f"{trace.name} does not say when its {len(span_s):,} sessions start. "
        + f"Each is used {copies:,} times, with nothing shared between the copies. " * (copies > 1)
        + f"Their starts are drawn at random, for {_rate(drawn):#.3g} requests a second. "
        "--request-rate keeps the time between turns, but --load, --offered-load and --margin scale it."
    )
    if cut.any():
        note += (
            f" {cut.mean():.1%} of the requests, mostly early ones, belong to sessions that are already "
            "under way and find their history uncached, so a short --duration understates the reuse."
        )
    return replace(drawn, prefixes=replace(tree, leaf=tree.leaf[order]), notes=(*trace.notes, note))


def _rate(trace: Trace) -> float:
    return len(trace) / trace.duration_s if trace.duration_s else math.inf
