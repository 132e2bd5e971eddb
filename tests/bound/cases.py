"""Hand-made tables and traces."""

from typing import NamedTuple

import numpy as np

from perfmodel.bound.certificate import costs_at
from perfmodel.portable.step_table import Curve, StepTable, Surface
from perfmodel.sim import DecodePool
from perfmodel.spec import Deployment, load_hardware, load_model
from perfmodel.spec.model import LinearLayers
from perfmodel.spec.transfer import LINK_EFFICIENCY
from perfmodel.workload.trace import PrefixTree, Trace

MODEL, HARDWARE = load_model("llama-3.1-8b"), load_hardware("gb200")


class Case(NamedTuple):
    """The leading arguments of `solve_bound`."""

    trace: Trace
    deployment: Deployment
    table: StepTable
    ttft_limit_s: np.ndarray
    tpot_limit_s: np.ndarray


def deployment(**limits):
    return Deployment(model=MODEL, hardware=HARDWARE, **{"kv_tokens": 10**7, "block_size": 1, **limits})


def with_windows(limits, blocks):
    """Half of the layers slide, over a window that takes this many blocks."""
    layers = {"window_layers": limits.model.layers // 2, "window": blocks * limits.block_size}
    return limits.model_copy(update={"model": limits.model.model_copy(update=layers)}) if blocks else limits


def with_states(limits):
    """Half of the layers have linear attention, whose state is as large as two tokens' KV."""
    linear = LinearLayers(layers=limits.model.layers // 2, heads=8, kv_heads=8, head_dim=16, taps=1)
    return changed(limits, model=limits.model.model_copy(update={"linear": linear, "window_layers": 0}))


def changed(limits, **fields):
    """Unchecked, so that a dense model can stand in for one with attention ranks or draft layers."""
    return limits.model_copy(update=fields)


def linear_table(step_s=0.0, token_s=0.0, context_s=0.0, pair_s=0.0):
    """`pair_s` is per pair of a chunk's token and a token cached before the chunk."""
    unit = np.array([0.0, 1.0])
    return StepTable(
        tokens=Curve(unit, unit * token_s),
        sequences=Curve(unit, unit * 0),
        decode=Surface(np.arange(3.0), unit, np.outer([0, 1, 1], unit) * context_s),
        prefill=Surface(unit, unit, np.outer(unit, unit) * pair_s),
        host_step_s=step_s,
    )


def ragged_table(rng, rows, columns):
    """Monotone, neither convex nor concave, and in whole seconds at the knots."""
    rows, columns = np.array(rows, float), np.array(columns, float)

    def curve(most):
        return Curve(rows, np.append(0.0, rng.integers(0, most + 1, len(rows) - 1).cumsum()))

    def surface():
        rises = rng.random((len(rows), len(columns))) < 0.15
        rises[0] = False
        return Surface(rows, columns, rises.cumsum(axis=0).cumsum(axis=1).astype(float))

    return StepTable(
        curve(3), curve(1), surface(), surface(), float(rng.integers(2)), float(rng.integers(1, 4))
    )


def make_trace(arrival_s, input_tokens, output_tokens, prompts=None):
    """`prompts` are strings, one character a token."""
    arrival_s, input_tokens, output_tokens = np.broadcast_arrays(arrival_s, input_tokens, output_tokens)
    prompts = prompts or [""] * len(arrival_s)
    prefixes = sorted({prompt[:end] for prompt in prompts for end in range(1, len(prompt) + 1)})
    node = {"": -1} | {prefix: i for i, prefix in enumerate(prefixes)}
    tree = PrefixTree(
        parent=np.array([node[prefix[:-1]] for prefix in prefixes], np.int64),
        end=np.array([len(prefix) for prefix in prefixes], np.int64),
        leaf=np.array([node[prompt] for prompt in prompts], np.int64),
    )
    zeros = np.zeros(len(arrival_s), np.int64)
    lengths = input_tokens.astype(np.int64), output_tokens.astype(np.int64)
    return Trace("test", arrival_s.astype(float), *lengths, zeros, ("all",), zeros, tree)


def common_tokens(left, right):
    return max(end for end in range(len(left) + 1) if right.startswith(left[:end]))


def make_case(trace, deployment, table, ttft_limit_s, tpot_limit_s):
    ones = np.ones(len(trace))
    return Case(trace, deployment, table, ones * ttft_limit_s, ones * tpot_limit_s)


def tiered(hbm, dram=0, nvme=0, host_link=1e9, nvme_link=1e9, **limits):
    """A deployment with tiers in tokens, and links in tokens a second."""
    token_bytes = deployment(tp=1).kv_bytes_per_token
    rates = {"host_gb_per_s": host_link * token_bytes / 1e9, "nvme_gb_per_s": nvme_link * token_bytes / 1e9}
    sizes = {"kv_tokens": hbm, "dram_bytes": dram * token_bytes, "nvme_bytes": nvme * token_bytes}
    hardware = HARDWARE.model_copy(update=rates)
    return Deployment(model=MODEL, hardware=hardware, tp=1, block_size=1, **sizes, **limits)


def certify(demand, value, *prices, best_for_replicas=None):
    costs = costs_at(demand, *prices)
    return (costs.tightest(value, best_for_replicas) if best_for_replicas else costs).certificate(value)


def split_case(case, decode, decode_table, link_tokens_per_s, replicas=1):
    """The case as a prefill pool's, and its decode pool. Each rank's port has that rate, over a network."""
    gb_per_s = np.broadcast_to(link_tokens_per_s, 2) * decode.kv_bytes_per_token / LINK_EFFICIENCY / 1e9
    prefill, decode = (
        changed(each, hardware=changed(each.hardware, nvlink_gpus=None, network_gb_per_s=rate / each.tp))
        for each, rate in zip((case.deployment, decode), gb_per_s, strict=True)
    )
    return case._replace(deployment=prefill), DecodePool(decode, decode_table, replicas)
