"""Host overheads on hand-made tables."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.latency.host import HostOverheads, LayerMix
from perfmodel.portable.step_table import Curve
from tests.bound.cases import linear_table

LAYERS, TOKEN_S = 10, 1e-5
KNOTS = np.append(0, 2.0 ** np.arange(15))
GPU = replace(linear_table(context_s=1e-7), tokens=Curve(KNOTS, KNOTS * TOKEN_S))
STEPS = [(1, 100, []), (300, 9000, []), (0, 0, [(700, 0)]), (5, 800, [(40, 0), (2000, 64)])]


def test_a_step_pays_once_and_for_each_of_its_requests():
    table = HostOverheads(step_s=0.002, sequence_s=3e-5).applied_to(GPU, LAYERS)
    for decodes, context, chunks in STEPS:
        extra_s = table.step_s(decodes, context, chunks) - GPU.step_s(decodes, context, chunks)
        assert extra_s == pytest.approx(0.002 + 3e-5 * (decodes + len(chunks)))
    assert table.delay_s(1000) == 0


def test_a_delay_grows_with_the_prompt_and_lengthens_no_step():
    table = HostOverheads(request_s=0.02, input_token_s=1e-6).applied_to(GPU, LAYERS)
    assert table.delay_s([1, 30_000]) == pytest.approx([0.020001, 0.05])
    assert [table.step_s(*step) for step in STEPS] == [GPU.step_s(*step) for step in STEPS]


def test_launches_leave_graphed_and_long_steps_alone():
    table = HostOverheads(eager_launch_s=0.003).applied_to(GPU, LAYERS)
    assert table.tokens([1, 512, 513, 2000, 5000, 10**6]) == pytest.approx(
        [1e-5, 0.00512, 0.03, 0.03, 0.05, 10]
    )


@pytest.mark.parametrize("knots", [KNOTS, np.array([0.0, 1.0]), np.array([0.0, 16_384.0])])
@pytest.mark.parametrize("floor_s", [0.001, 0.006, 0.03, 0.5, 10])
def test_launches_are_a_floor_under_steps_too_large_for_a_graph(knots, floor_s):
    gpu = replace(GPU, tokens=Curve(knots, knots * TOKEN_S))
    table = HostOverheads(eager_launch_s=floor_s / LAYERS).applied_to(gpu, LAYERS)
    tokens = np.append(np.arange(1, 20_000), 2 ** np.arange(15, 24))
    expected_s = np.maximum(tokens * TOKEN_S, np.where(tokens > 512, floor_s, 0))
    np.testing.assert_allclose(table.tokens(tokens), expected_s, rtol=1e-9)
    assert not (table.tokens.knots % 1).any()


def test_async_scheduling_leaves_only_a_gap_between_steps():
    host = HostOverheads(step_s=0.002, sequence_s=3e-5, async_step_s=1e-4)
    table = host.applied_to(GPU, LAYERS, async_scheduling=True)
    assert [table.step_s(*step) - GPU.step_s(*step) for step in STEPS] == pytest.approx([1e-4] * len(STEPS))


def test_experts_and_all_reduces_cost_only_the_models_that_have_them():
    host = HostOverheads(expert_slowdown=0.25, all_reduce_launch_s=0.003, all_reduce_slowdown=0.5)
    assert host.applied_to(GPU, LAYERS).tokens([513, 10**6]) == pytest.approx(GPU.tokens([513, 10**6]))
    table = host.applied_to(GPU, LAYERS, mix=LayerMix(expert_token_s=4e-6, all_reduce_token_s=2e-6))
    assert table.tokens([100, 513, 10**6]) == pytest.approx([0.0012, 0.03, 12])


def test_only_layers_with_compound_attention_pay_for_its_launches():
    host = HostOverheads(eager_launch_s=0.001, attention_launch_s=0.004)
    floors_s = [host.applied_to(GPU, LAYERS, mix=LayerMix(compound_layers=n)).tokens(513) for n in (0, 6)]
    assert floors_s == pytest.approx([0.01, 0.01 + 6 * 0.004])
