"""The most that any scheduler could serve, and the fewest replicas that could reach a target."""

from perfmodel.bound.binding import Binding
from perfmodel.bound.certificate import Certificate
from perfmodel.bound.solve import OBJECTIVES, Bound, objective_weights, replica_floor, solve_bound
from perfmodel.bound.usage import RateCard, offered_work_s, rate_card

__all__ = [
    "OBJECTIVES",
    "Binding",
    "Bound",
    "Certificate",
    "RateCard",
    "objective_weights",
    "offered_work_s",
    "rate_card",
    "replica_floor",
    "solve_bound",
]
