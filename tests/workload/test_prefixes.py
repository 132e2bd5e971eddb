import json
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfmodel.workload import PrefixTree, compact_prefixes, export_trace, ideal_hit_tokens, load_trace
from tests.workload.oracle import (
    common_length,
    make_trace,
    path_of,
    shared_tokens,
    tokens_of,
    write_json_lines,
)

BLOCK = 6
# Few ids, reused at any position; some differ only in their lowest or highest bits.
IDS = st.sampled_from([0, 1, 2**64 - 2, 2**64 - 3, -(2**63)])


@st.composite
def prompts(draw):
    found = [(0, [])]
    for _ in range(draw(st.integers(1, 12))):
        stem = draw(st.sampled_from(found))[1][: draw(st.integers(0, 6))]
        ids = stem + draw(st.lists(IDS, min_size=0 if stem else 1, max_size=3))
        found.append((len(ids) * BLOCK - draw(st.sampled_from([0, 0, 1, 5])), ids))
    return found[1:]


def load(folder, listed):
    rows = [{"arrival_s": 0, "input_tokens": n, "output_tokens": 1, "hash_ids": ids} for n, ids in listed]
    return load_trace(write_json_lines(folder / "trace.jsonl", rows), hash_block=BLOCK)


@given(prompts(), st.sampled_from([1, 2, 4, 6, 16]))
def test_the_tree_matches_brute_force_and_is_minimal(tmp_path, listed, kv_block):
    trace = load(tmp_path, listed)
    tokens = [tokens_of(length, ids, BLOCK) for length, ids in listed]
    tree = compact_prefixes(trace, kv_block)
    for a, b in combinations(range(len(listed)), 2):
        assert shared_tokens(tree, a, b) == common_length(tokens[a], tokens[b]) // kv_block * kv_block

    users = Counter(node for request in range(len(listed)) for node in path_of(tree, request))
    for node, parent in enumerate(tree.parent):
        assert users[node] >= 2 and parent < node
        assert tree.end[node] > (tree.end[parent] if parent >= 0 else 0)
        assert parent < 0 or users[parent] > users[node]

    for request, hit in enumerate(ideal_hit_tokens(trace, kv_block)):
        longest = max((common_length(tokens[request], earlier) for earlier in tokens[:request]), default=0)
        assert hit == min(longest, len(tokens[request]) - 1) // kv_block * kv_block


@given(prompts(), st.sampled_from(["csv", "jsonl", "parquet"]))
def test_export_keeps_what_every_pair_shares(tmp_path, listed, suffix):
    export_trace(load(tmp_path, listed), tmp_path / f"out.{suffix}")
    tree = load_trace(tmp_path / f"out.{suffix}").prefixes
    tokens = [tokens_of(length, ids, BLOCK) for length, ids in listed]
    for a, b in combinations(range(len(listed)), 2):
        assert shared_tokens(tree, a, b) == common_length(tokens[a], tokens[b])


def test_one_very_long_conversation():
    turns = np.arange(200_000)
    trace = make_trace(16 * (turns + 1), PrefixTree(turns - 1, 16 * (turns + 1), turns))
    assert np.array_equal(ideal_hit_tokens(trace), 16 * turns)
    assert compact_prefixes(trace.select([10, 150_000, 199_999]), 16).end.tolist() == [176, 2_400_016]


@pytest.mark.parametrize("name", ["mooncake_conversation.jsonl", "mooncake_synthetic.jsonl"])
def test_real_hits_match_a_plain_cache(shared_data, name):
    path = shared_data / "traces" / name
    cache, expected = {}, []
    for row in map(json.loads, path.read_text().splitlines()):
        node, hit = cache, 0
        for index, block_id in enumerate(row["hash_ids"]):
            tokens = min(512, row["input_length"] - 512 * index)
            hit += tokens * ((block_id, tokens) in node)
            node = node.setdefault((block_id, tokens), {})
        expected.append(min(hit, row["input_length"] - 1) // 16 * 16)
    assert ideal_hit_tokens(load_trace(path)).tolist() == expected
