"""One application class of a synthetic trace: its conversations, lengths and system prompts."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from perfmodel.workload.trace import Floats, Ints, PrefixTree

SHARING_TOKENS = 16
"""Prompts are shared in whole blocks of this many tokens, as the traces that these imitate record them."""


@dataclass(frozen=True)
class ClassProfile:
    """A class's statistics. `synthetic.toml` explains each one and names its source."""

    duration_s: float
    arrival_cv: float
    probabilities: list[float]
    input_quantiles: list[int]
    output_quantiles: list[int]
    hit_rate: float
    system_prompts_per_band: int
    continuing_share: float = 0.0
    think_p50_s: float = 1.0
    think_p90_s: float = 1.0


@dataclass(frozen=True)
class ClassRequests:
    """Requests by conversation and then by turn."""

    arrival_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    prefixes: PrefixTree


def generate_class(profile: ClassProfile, count: int, rng: Generator) -> ClassRequests:
    think_s = _think_times_s(profile, count, rng)
    opens = think_s == 0
    conversation = np.cumsum(opens) - 1
    start_s = _start_times_s(profile, int(opens.sum()), rng)

    # A conversation that runs past the end comes back at the start as one already under way, with
    # its own history uncached. That keeps the load level throughout.
    lap, arrival_s = np.divmod(start_s[conversation] + _running_sum(think_s, opens), profile.duration_s)
    follows = ~opens & (lap == np.roll(lap, 1))

    # Ranks put the turns of a conversation in growing order without bending the distribution.
    size = _running_sum(rng.lognormal(size=count), opens)
    input_tokens = np.empty(count, np.int64)
    input_tokens[np.argsort(size)] = _lengths(profile, profile.input_quantiles, count, rng)
    output_tokens = rng.permutation(_lengths(profile, profile.output_quantiles, count, rng))

    prompt, longest_tokens = _choose_system_prompts(profile, input_tokens[opens], rng)
    tree = _prefix_tree(profile.hit_rate, input_tokens, follows, prompt[conversation], longest_tokens)
    return ClassRequests(arrival_s, input_tokens, output_tokens, tree)


def _lengths(profile: ClassProfile, quantiles: list[int], count: int, rng: Generator) -> Ints:
    """Sorted lengths, one from each of `count` equal strata, so that percentiles barely vary by seed."""
    knots = np.array(profile.probabilities)
    drawn = np.clip((np.arange(count) + rng.random(count)) / count, knots[0], knots[-1])
    log_tokens = np.interp(np.log(drawn / (1 - drawn)), np.log(knots / (1 - knots)), np.log(quantiles))
    return np.rint(np.exp(log_tokens)).astype(np.int64)


def _think_times_s(profile: ClassProfile, count: int, rng: Generator) -> Floats:
    """Per request, the log-normal time since its previous turn; 0 where it opens a conversation."""
    sigma = math.log(profile.think_p90_s / profile.think_p50_s) / NormalDist().inv_cdf(0.9)
    think_s = rng.lognormal(math.log(profile.think_p50_s), sigma, count)
    cut_share = np.minimum(think_s / profile.duration_s, 1).mean()
    continuing = round(count * profile.continuing_share / (1 - cut_share))
    opens = np.append(True, rng.permutation(count - 1) >= continuing)
    return np.where(opens, 0.0, think_s)


def _start_times_s(profile: ClassProfile, count: int, rng: Generator) -> Floats:
    """Gamma-distributed gaps, scaled to fill the duration."""
    elapsed = np.cumsum(rng.gamma(profile.arrival_cv**-2, size=count + 1))
    return elapsed[:-1] / elapsed[-1] * profile.duration_s


def _running_sum(values: Floats, opens: np.ndarray) -> Floats:
    """Cumulative sums that start again wherever `opens` is set."""
    total = np.cumsum(values)
    return total - (total - values)[opens][np.cumsum(opens) - 1]


def _choose_system_prompts(
    profile: ClassProfile, opening_tokens: Ints, rng: Generator
) -> tuple[Ints, Floats]:
    """Each conversation's system prompt, and the greatest length that each of those could have.

    Opening prompts fall into bands half an octave wide. A band has its own system prompts, of Zipf
    popularity, so that long prompts can have long shared parts.
    """
    choices = profile.system_prompts_per_band
    band = np.floor(2 * np.log2(opening_tokens)).astype(np.int64)
    popularity = 1 / np.arange(1, choices + 1)
    prompt = band * choices + rng.choice(choices, len(band), p=popularity / popularity.sum())
    return prompt, np.repeat(2 ** (np.arange(band.max() + 1) / 2), choices)


def _prefix_tree(
    hit_rate: float, input_tokens: Ints, follows: np.ndarray, prompt: Ints, longest_tokens: Floats
) -> PrefixTree:
    """System prompts as roots, then a node per request, under its previous turn's if it has one.

    The system prompts are as long as it takes to supply the hits that conversations do not.
    """
    whole_tokens = input_tokens // SHARING_TOKENS * SHARING_TOKENS
    missing_hits = hit_rate * input_tokens.sum() - np.roll(whole_tokens, 1)[follows].sum()
    reuses = np.maximum(np.bincount(prompt[~follows], minlength=len(longest_tokens)) - 1, 0)
    scale = np.clip(missing_hits / (reuses @ longest_tokens), 0, 1)
    blocks = np.minimum(np.rint(scale * longest_tokens / SHARING_TOKENS), longest_tokens // SHARING_TOKENS)

    own_node = len(blocks) + np.arange(len(input_tokens))
    return PrefixTree(
        parent=np.append(np.full(len(blocks), -1), np.where(follows, own_node - 1, prompt)),
        end=np.append(blocks.astype(np.int64) * SHARING_TOKENS, whole_tokens),
        leaf=own_node,
    )
