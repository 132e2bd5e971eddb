"""How much more than the average the busiest GPU's experts get, with redundant slots and without.

The experts' timings are of the busiest GPU under skewed routing, so they hold the imbalance of a server
that has no balancer. This model gives the share of that load which a balancer leaves.
"""

import numpy as np
from scipy.special import ndtri

from perfmodel.portable.step_table import Floats
from perfmodel.spec import StepShape

POPULARITY_RANGE = 2000
"""The most popular expert's tokens over the least's. They are log-uniform, as in the timed routing."""
DRIFT = 0.3
"""Assumed: the deviation of an expert's load, as a share, from what the balancer last saw."""


def busiest_load(shape: StepShape, tokens: Floats, balanced: bool) -> Floats:
    """The expected tokens of the busiest of `ep` groups over the average group's, in one layer."""
    model, groups = shape.model, shape.ep
    popularity = POPULARITY_RANGE ** ((np.arange(model.experts) + 0.5) / model.experts)
    popularity /= popularity.sum()
    if balanced:
        placed, spread = _placed_load(popularity, shape.slots, groups), DRIFT
    else:
        placed, spread = 1.0, popularity.std() / popularity.mean()
    # A group's load varies with which experts it holds, and with which tokens a step happens to have.
    variance = spread**2 * groups / model.experts + groups / (tokens * model.experts_per_token)
    # Blom's estimate of the largest of that many normal draws.
    largest = ndtri((groups - 0.375) / (groups + 0.25))
    return np.minimum(groups, placed + largest * np.sqrt(variance))


def _placed_load(popularity: Floats, slots: int, groups: int) -> float:
    """Each spare slot copies the expert with the busiest copies. The heaviest then go to idle groups."""
    copies = np.ones(len(popularity), dtype=np.int64)
    for _ in range(slots - len(popularity)):
        copies[np.argmax(popularity / copies * (copies < groups))] += 1
    load, held = np.zeros(groups), np.zeros(groups)
    for share in np.sort(np.repeat(popularity / copies, copies))[::-1]:
        group = np.argmin(np.where(held < slots // groups, load, np.inf))
        load[group] += share
        held[group] += 1
    return float(load.max() * groups)


def balanced_tokens(shape: StepShape, tokens: Floats) -> Floats:
    """The tokens that would load the busiest GPU as much with no balancer. Redundant slots imply one."""
    if shape.slots == shape.model.experts:
        return tokens
    share = busiest_load(shape, tokens, balanced=True) / busiest_load(shape, tokens, balanced=False)
    return np.maximum(1, tokens * np.minimum(1, share))
