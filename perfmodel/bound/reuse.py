"""What it costs to carry a shared block from one user to the next: Eq. 2's tiers and links."""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound.steps import AREA, PREFILL
from perfmodel.bound.windows import lowest_prices
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Ints

# The rows of every array of reuse prices or capacities. A tier is used in token-seconds, a link in tokens.
HBM, DRAM, NVME, HOST_LINK, NVME_LINK = range(5)
STORES = 5
TIERS = [HBM, DRAM, NVME]
LINKS = [HOST_LINK, NVME_LINK]


@dataclass(frozen=True, eq=False)
class Gaps:
    """One entry for each run of shared blocks and each user that arrives after all earlier ones are due."""

    user: Ints
    """Its place among the feasible requests."""
    node: Ints
    first_token: Floats
    """Where the run begins in the prompt."""
    tokens: Floats
    start_s: Floats
    """The last first-token deadline of the earlier feasible users."""
    arrival_s: Floats
    deadline_s: Floats

    def recomputed(self) -> Floats:
        """The tokens and the causal area of computing each run again."""
        return np.array([self.tokens, self.tokens * (self.first_token + self.tokens / 2)])


def store_capacity(deployment: Deployment) -> Floats:
    """One replica's tokens in each tier, and its tokens a second over each link."""
    blocks = np.array([deployment.kv_blocks, deployment.dram_blocks, deployment.nvme_blocks], np.float64)
    links = deployment.links
    bytes_per_s = np.array([links[name].bytes_per_s if name in links else 0.0 for name in ("host", "nvme")])
    return np.append(blocks * deployment.block_size, bytes_per_s / deployment.kv_bytes_per_token)


def gap_cost(gaps: Gaps, edges_s: Floats, prices: Floats, store_prices: Floats) -> Floats:
    """Per gap, the least that keeping, restoring or recomputing its tokens can cost."""
    if not store_prices[HBM].any():
        return np.zeros(len(gaps.user))
    rows = np.vstack([prices[[PREFILL, AREA]], store_prices[LINKS]])
    prefill, area, host, nvme = lowest_prices(gaps.start_s, gaps.deadline_s, edges_s, rows)
    in_hbm, down_to_dram, down_to_nvme = (
        _holding_cost(gaps, edges_s, cheapest) for cheapest in np.minimum.accumulate(store_prices[TIERS])
    )
    kept = np.minimum(in_hbm, host + np.minimum(down_to_dram, down_to_nvme + nvme))

    # Later tokens cost more to recompute, so a run's head may be recomputed and its tail kept.
    first = prefill + area * gaps.first_token
    all_or_none = np.where(kept > first, np.inf, 0.0)
    with np.errstate(over="ignore"):
        head = np.divide(kept - first, area, out=all_or_none, where=area > 0).clip(0, gaps.tokens)
    return head * (first + area * head / 2) + (gaps.tokens - head) * kept


def _holding_cost(gaps: Gaps, edges_s: Floats, price: Floats) -> Floats:
    """Of one token, throughout each gap."""
    so_far = np.append(0.0, np.cumsum(price * np.diff(edges_s)))
    return np.interp(gaps.arrival_s, edges_s, so_far) - np.interp(gaps.start_s, edges_s, so_far)
