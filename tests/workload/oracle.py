"""Slow, plain answers about prefixes, and small builders, for the tests to compare with."""

import json

import numpy as np

from perfmodel.workload import PrefixTree, Trace


def make_trace(input_tokens, tree=None, **fields):
    count = len(input_tokens)
    defaults = {
        "name": "test",
        "arrival_s": np.arange(count, dtype=float),
        "input_tokens": np.array(input_tokens),
        "output_tokens": np.full(count, 5),
        "class_index": np.zeros(count, np.int64),
        "class_names": ("default",),
        "tier": np.zeros(count, np.int64),
        "prefixes": tree or PrefixTree.empty(count),
    }
    return Trace(**defaults | fields)


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def requests(trace):
    names = [trace.class_names[index] for index in trace.class_index]
    columns = (trace.arrival_s, trace.input_tokens, trace.output_tokens, trace.tier)
    return list(zip(*(column.tolist() for column in columns), names, strict=True))


def tokens_of(length, ids, block):
    """A prompt as a list in which equal items, with equal items before them, are the same token."""
    return [(ids[at // block], min(block, length - at // block * block)) for at in range(length)]


def common_length(a, b):
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def path_of(tree, request):
    node, path = tree.leaf[request], []
    while node >= 0:
        path.append(int(node))
        node = tree.parent[node]
    return path


def shared_tokens(tree, a, b):
    return max((tree.end[node] for node in set(path_of(tree, a)) & set(path_of(tree, b))), default=0)
