import numpy as np
import pytest

from perfmodel.workload import poisson_trace, with_priorities
from perfmodel.workload.priorities import priority_shares

TRACE = poisson_trace(1000, 10, 10, 50, 0)


@pytest.mark.parametrize(
    ("tiers", "mix", "shares"),
    [
        (4, "uniform", [0.25] * 4),
        (2, "gaussian", [0.5, 0.5]),
        (4, "gaussian", np.array([1, np.e, np.e, 1]) / (2 + 2 * np.e)),
        (1, "enterprise", [1]),
        (2, "enterprise", [0.1, 0.9]),
        (4, "enterprise", [0.1, 0.35, 0.35, 0.2]),
    ],
)
def test_the_draws_follow_the_mix(tiers, mix, shares):
    assert priority_shares(tiers, mix) == pytest.approx(shares)
    assert np.bincount(with_priorities(TRACE, tiers, mix).tier) / len(TRACE) == pytest.approx(
        shares, abs=0.01
    )


def test_draws_are_seeded_and_unrelated_to_arrivals():
    tier = with_priorities(TRACE, 256).tier
    assert set(tier) == set(range(256))
    assert (tier == with_priorities(TRACE, 256).tier).all()
    assert (tier != with_priorities(TRACE, 256, seed=1).tier).any()
    for other in (TRACE.arrival_s, np.diff(TRACE.arrival_s, prepend=0)):
        assert abs(np.corrcoef(tier, other)[0, 1]) < 0.02
