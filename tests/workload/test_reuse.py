"""Reuse that is inferred from cached-token counts or sessions, and sessions that are drawn at a rate."""

import numpy as np
import pytest

import perfmodel
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.options.scenario import build_scenario
from perfmodel.report.pages.lookups import trace_summary
from perfmodel.study.case import assumptions, open_case
from perfmodel.workload import describe_trace, export_trace, ideal_hit_tokens, load_trace
from perfmodel.workload.prefixes import end_of
from perfmodel.workload.reuse import Reuse
from tests.workload.oracle import write_json_lines
from tests.workload.test_readers import write_csv

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")

TURNS = [
    {"session_id": "s1", "timestamp": 0, "input_length": 1000, "output_length": 200, "hash_ids": [1, 2]},
    {"session_id": "s2", "timestamp": 500, "input_length": 600, "output_length": 100, "hash_ids": [3, 4]},
    {"session_id": "s1", "timestamp": 9000, "input_length": 100, "output_length": 200, "hash_ids": [5]},
    {"session_id": "s2", "timestamp": 12000, "input_length": 50, "output_length": 100, "hash_ids": [6]},
    {"session_id": "s1", "timestamp": 20000, "input_length": 100, "output_length": 200, "hash_ids": [7]},
]


@pytest.fixture
def log(tmp_path):
    def write(inputs, outputs=50, **columns):
        rows = [
            {"arrival_s": at, "input_tokens": tokens, "output_tokens": outputs}
            | {name: cells[at] for name, cells in columns.items()}
            for at, tokens in enumerate(inputs)
        ]
        return write_csv(tmp_path / "log.csv", rows)

    return write


@pytest.fixture
def turns(tmp_path):
    def read(rows, **options):
        write_json_lines(tmp_path / "turns.jsonl", rows)
        return load_trace(tmp_path / "turns.jsonl", **options)

    return read


@pytest.fixture
def agents(tmp_path):
    """40 sessions of 25 turns, 10 s apart. A request's output tells its session, and its input its turn."""
    rows = [
        {"session": session, "t_s": 10 * turn, "input_tokens": 64 * turn + 100, "output_tokens": session}
        | {"prefix_of_previous": 64 * turn}
        for session in range(1, 41)
        for turn in range(25)
    ]
    return write_csv(tmp_path / "agents.csv", rows)


def hits(trace):
    return ideal_hit_tokens(trace).tolist()


def without(row, key):
    return {name: value for name, value in row.items() if name != key}


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_shares_what_prompts_copied_token_by_token_share(seed):
    rng, prompts, sources, lengths = np.random.default_rng(seed), [], [], []
    for at in range(40):
        sources.append(int(rng.integers(at)) if at else -1)
        lengths.append(int(rng.integers(len(prompts[sources[-1]]) + 1)) if at else 0)
        prompts.append((prompts[sources[-1]][: lengths[-1]] if at else []) + [at] * int(rng.integers(1, 6)))
    tree = Reuse(np.array(sources), np.array(lengths)).tree()
    assert (tree.parent < np.arange(len(tree.parent))).all()

    def path(node):
        return {node} | (path(tree.parent[node]) if node >= 0 else set())

    for one in range(40):
        for other in range(one):
            common = sum(a == b for a, b in zip(prompts[one], prompts[other], strict=False))
            assert end_of(tree, max(path(tree.leaf[one]) & path(tree.leaf[other]))) == common


def test_cached_counts_become_hits_and_stay_labelled(log, tmp_path):
    path = log([4000] * 5, cached_tokens=[0, 3200, 3200, 3200, 3200])
    facts = perfmodel.show_trace(trace=path)
    assert facts["ideal_hit_rate"] == 0.64
    assert "(inferred reuse)" in str(next(iter(trace_summary(facts))))
    assert any("is inferred" in line for line in assumptions(open_case(build_scenario({"trace": str(path)}))))
    for name in ("again.csv", "again.jsonl", "again.parquet"):
        export_trace(load_trace([path, f"more={path}"]), tmp_path / name)
        again = describe_trace(load_trace(tmp_path / name))
        assert (again["ideal_hit_rate"], again["inferred_reuse"]) == (0.64, True)
        assert "inferred" in again["assumptions"][0]


def test_interleaved_conversations_are_told_apart_by_their_counts(log):
    trace = load_trace(log([2000, 5000, 2500, 5600, 3000], cached_tokens=[0, 0, 1920, 4992, 2432]))
    assert hits(trace) == [0, 0, 1920, 4992, 2432]
    assert hits(trace.select([0, 2, 4])) == [0, 1920, 2432]
    assert hits(trace.select([0, 1, 3])) == [0, 0, 4992]


def test_a_prefix_cached_before_the_log_began_is_no_hit_and_the_note_says_so(log):
    trace = load_trace(log([4000] * 4, cached_tokens=[3200] * 4))
    assert hits(trace) == [0, 3200, 3200, 3200]
    assert "80.0% of their prompts' tokens were cached, and 60.0%" in trace.notes[0]


def test_a_count_is_found_in_its_own_session_and_a_blank_one_follows_the_session(log):
    path = log([1600, 1600, 2000, 2400, 900], session=list("abaac"), cached_tokens=[0, 0, 1632, "", 512])
    assert hits(load_trace(path)) == [0, 0, 1600, 2000, 512]
    assert hits(load_trace(path).select([1, 2])) == [0, 0]


@pytest.mark.parametrize("more", [{}, {"cached_tokens": [0] * 6}])
def test_a_longer_turn_reuses_the_previous_prompt_of_its_session(log, more):
    path = log([160, 320, 480, 640, 100, 800], session=["a", "", "a", "", "a", "a"], **more)
    assert hits(load_trace(path)) == [0, 0, 160, 0, 0, 96]


def test_block_ids_override_counts_and_nothing_is_labelled(log):
    path = log([32, 32], hash_ids=["1 2", "3 4"], hash_block=[16, 16], cached_tokens=[0, 16])
    assert (hits(load_trace(path)), load_trace(path).inferred_reuse) == ([0, 0], False)


@pytest.mark.parametrize(("count", "cause"), [(900, "outside the input"), (-1, "whole"), ("x", "number")])
def test_a_bad_count_is_refused_by_row(log, count, cause):
    with pytest.raises(InputError, match=f"row 2.*{cause}"):
        load_trace(log([100, 100], cached_tokens=[0, count]))


@pytest.mark.parametrize("rows", [TURNS, TURNS[::-1]])
def test_aiperf_turns_add_to_their_session(turns, rows):
    trace = turns(rows)
    assert trace.input_tokens.tolist() == [1000, 600, 1300, 750, 1600]
    assert trace.arrival_s.tolist() == [0, 0.5, 9, 12, 20]
    assert (hits(trace), trace.inferred_reuse, trace.timed) == ([0, 0, 992, 592, 1296], True, True)


def test_only_first_turns_share_by_their_ids(turns):
    rows = [TURNS[0], TURNS[1] | {"hash_ids": [1, 4]}, TURNS[2], TURNS[3] | {"hash_ids": [5]}]
    assert hits(turns(rows)) == [0, 512, 992, 592]


def test_a_delay_follows_the_previous_answer(turns):
    rows = [*TURNS[:2], *(without(row, "timestamp") | {"delay": 3000} for row in TURNS[2:])]
    trace = turns(rows)
    # Answers of 200 and 100 tokens take 4 s and 2 s.
    assert trace.arrival_s.tolist() == [0, 0.5, 5.5, 7, 14]
    assert trace.input_tokens.tolist() == [1000, 600, 750, 1300, 1600]
    assert trace.rows.tolist() == [0, 1, 3, 2, 4]
    assert "assumed to take 20 ms" in trace.notes[0]
    with pytest.raises(InputError, match=r"row 2.*first turn of every session"):
        turns([rows[0], without(rows[1], "timestamp"), *rows[2:]])


def test_sessions_with_only_delays_are_drawn(turns):
    trace = turns([without(row, "timestamp") | {"delay": 3000} for row in TURNS], request_rate=0.1)
    assert trace.duration_s == pytest.approx(50)
    assert np.diff(trace.arrival_s[trace.output_tokens == 200]) == pytest.approx([7, 7])
    assert sum(hits(trace)) == 992 + 592 + 1296


def test_rows_whose_ids_show_whole_prompts_are_not_added_up(turns):
    rows = [TURNS[0], TURNS[2] | {"input_length": 1300, "hash_ids": [1, 8, 9]}]
    with pytest.warns(PerfmodelWarning, match="read as a whole prompt"):
        trace = turns(rows)
    assert (trace.input_tokens.tolist(), hits(trace), trace.inferred_reuse) == ([1000, 1300], [0, 512], False)


@pytest.mark.parametrize(("cached", "expected"), [(None, [0, 160, 0]), ([0, 128, 64], [0, 128, 64])])
def test_an_aiperf_export_reuses_within_each_playing_of_a_conversation(turns, cached, expected):
    def record(at, turn, tokens):
        counts = {"input_sequence_length": tokens, "output_sequence_length": 5}
        counts |= {"usage_prompt_cache_read_tokens": cached[at]} if cached else {}
        return {
            "metadata": {"request_start_ns": at * 10**9, "conversation_id": "c", "turn_index": turn},
            "metrics": {name: {"value": value, "unit": "tokens"} for name, value in counts.items()},
        }

    assert hits(turns([record(0, 0, 160), record(1, 1, 320), record(2, 0, 480)])) == expected


@pytest.mark.parametrize("rate", [0.1, 1, 4])
def test_a_rate_changes_when_sessions_start_and_not_their_think_times(agents, rate):
    trace = load_trace(agents, request_rate=rate)
    assert len(trace) / trace.duration_s == pytest.approx(rate)
    assert sum(hits(trace)) == 40 * 64 * sum(range(25))
    for session in range(1, 41):
        assert np.diff(trace.arrival_s[trace.output_tokens == session]) == pytest.approx(10, abs=1e-5)
    assert np.array_equal(trace.arrival_s, load_trace(agents, request_rate=rate).arrival_s)
    assert not np.array_equal(trace.arrival_s, load_trace(agents, request_rate=rate, seed=1).arrival_s)


def test_a_high_rate_takes_copies_that_share_nothing(agents):
    trace = load_trace(agents, request_rate=10)
    assert (len(trace), trace.duration_s) == (3000, pytest.approx(300))
    assert sum(hits(trace)) == 3 * 40 * 64 * sum(range(25))


def test_a_session_that_wraps_round_loses_its_history_once_a_lap(agents, log):
    trace = load_trace([agents, log([5] * 101)], request_rate=1)
    cold = (ideal_hit_tokens(trace) == 0) & (trace.input_tokens > 100)
    assert trace.duration_s == 100
    # A session of 240 s crosses the end of a window of 100 s two or three times.
    assert set(np.bincount(trace.output_tokens[cold])[1:]) == {2, 3}
    assert trace.arrival_s[cold].max() < 10


def test_a_sub_agent_has_its_own_clock_and_history(tmp_path):
    (tmp_path / "a.csv").write_text(
        "session,agent,agent_start_s,t_s,input_tokens,output_tokens,prefix_of_previous\n"
        "1,0,,0,640,1,0\n1,0.1,20,0,320,1,0\n1,0.1,20,5,400,1,320\n1,0.10,22,0,99,1,0\n1,0,,30,700,1,640\n"
    )
    with pytest.warns(PerfmodelWarning, match="assumed .* Give --request-rate"):
        trace = load_trace(tmp_path / "a.csv")
    assert (trace.arrival_s.tolist(), hits(trace)) == ([0, 20, 22, 25, 30], [0, 0, 0, 320, 640])


def test_a_prefix_with_no_previous_prompt_is_warned_of(tmp_path):
    (tmp_path / "a.csv").write_text(
        "session,t_s,input_tokens,output_tokens,prefix_of_previous\n1,0,640,1,0\n2,5,700,1,640\n"
    )
    with pytest.warns(PerfmodelWarning, match="not used in 1 of 2 rows.*row 2"):
        assert hits(load_trace(tmp_path / "a.csv", request_rate=1)) == [0, 0]


def test_real_agent_sessions_keep_their_reuse(shared_data):
    with pytest.warns(PerfmodelWarning, match="(left out 27|not used in 1) of 49,334"):
        facts = describe_trace(load_trace(shared_data / "traces/agentic_sessions.csv", request_rate=5))
    # The file's prefix_of_previous sums to 96.26% of its input.
    assert 0.955 < facts["ideal_hit_rate"] < 0.9626
    assert facts["requests"] / facts["duration_s"] == pytest.approx(5, rel=1e-3)
    assert facts["input_tokens"]["p50"] == pytest.approx(103_659, rel=1e-3)
