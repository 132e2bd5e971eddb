"""The floor that holds each group to the target."""

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, objective_weights, replica_floor
from perfmodel.errors import InputError
from tests.bound.cases import deployment, linear_table, make_case, make_trace
from tests.bound.test_validity import SEEDS, tiny


def due_in_ten_seconds(arrival_s, seconds):
    trace = make_trace(arrival_s, np.multiply(seconds, 100), 1)
    return make_case(trace, deployment(), linear_table(token_s=0.01), 10, 1)


def test_no_schedule_serves_every_group_below_the_floor():
    tighter = 0
    for seed in SEEDS:
        (case, servable), rng = tiny(seed), np.random.default_rng(seed)
        objective, target = OBJECTIVES[seed % 2], rng.choice([0.3, 0.5, 0.6])
        groups, weight = (
            [rng.permutation([0, 1, seed % 3]), rng.integers(-1, 1, 3)],
            objective_weights(case.trace, objective),
        )
        judged = [labels == label for labels in groups for label in set(labels) - {-1}]
        floor = replica_floor(*case, target, objective, groups=groups) or np.inf
        for replicas, sets in servable.items():
            for served in (np.isin(range(3), list(each)) for each in sets if replicas < floor):
                assert min(weight[served & each].sum() / weight[each].sum() for each in judged) < target, seed
        together = replica_floor(*case, target, objective) or np.inf
        assert floor >= together, seed
        tighter += together < floor < np.inf
    assert tighter >= 3


def test_a_class_of_long_prompts_cannot_be_given_up():
    # Nine tenths of all are the 90 s of short ones. Nine tenths of each class are 81 + 9 × 8 s.
    case = due_in_ten_seconds(np.zeros(100), [1] * 90 + [8] * 10)
    classes = np.repeat([0, 1], [90, 10])
    assert (replica_floor(*case, 0.9), replica_floor(*case, 0.9, groups=[classes])) == (9, 16)


def test_a_tier_that_cuts_across_the_classes_is_held_too():
    case = due_in_ten_seconds(np.zeros(100), [1] * 90 + [8] * 10)
    classes, tiers = np.arange(100) % 2, np.repeat([-1, 3], [90, 10])
    assert replica_floor(*case, 0.9, groups=[classes]) == 9
    assert replica_floor(*case, 0.9, groups=[classes, tiers]) == 16


def test_a_burst_that_its_class_can_spare_does_not_hide_one_that_cannot():
    # The large class may give up its burst of 150. The small one must serve 45 s of its burst within 10 s.
    arrival_s = np.concatenate([np.zeros(150), np.full(50, 50.0), 100 + 2 * np.arange(3000)])
    case, classes = due_in_ten_seconds(arrival_s, 1), np.repeat([0, 1, 0], [150, 50, 3000])
    assert (replica_floor(*case, 0.9), replica_floor(*case, 0.9, groups=[classes])) == (1, 5)


def test_each_of_ten_thousand_small_classes_needs_all_its_requests():
    case, classes = (
        due_in_ten_seconds(np.zeros(20_000), np.tile([0.01, 0.04], 10_000)),
        np.arange(20_000) // 2,
    )
    assert (replica_floor(*case, 0.6), replica_floor(*case, 0.6, groups=[classes])) == (18, 50)


def test_a_class_that_misses_alone_has_no_floor():
    case, classes = due_in_ten_seconds(np.arange(10) * 20, [1] * 9 + [11]), np.repeat([0, 1], [9, 1])
    assert (replica_floor(*case, 0.9), replica_floor(*case, 0.9, groups=[classes])) == (1, None)


def test_the_search_stops_at_a_floor_that_is_enough():
    case, calls = due_in_ten_seconds(np.zeros(375), 1), {None: [], 5: [], 1: []}
    floors = [
        replica_floor(*case, 0.99, progress=lambda *call, seen=seen: seen.append(call), enough=enough)
        for enough, seen in calls.items()
    ]
    assert floors[0] == 38 >= floors[1] >= 5 > floors[2]
    assert len(calls[None]) > len(calls[5]) > len(calls[1])
    assert replica_floor(*case, 0.99, enough=100) == 38


@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1, 2]])
def test_every_request_needs_a_group_number(labels):
    with pytest.raises(InputError, match="one group number"):
        replica_floor(*due_in_ten_seconds(np.zeros(3), 1), 0.9, groups=[labels])
