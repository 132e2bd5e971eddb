"""The fluid simulator. Read `engine/loop.py`, `engine/step.py` and `policies/baselines.py` first."""

from perfmodel.sim.policies import POLICIES, ROUTERS, Policy, load_policy
from perfmodel.sim.run import Outcome, simulate
from perfmodel.sim.scaling import Autoscaler, Failure, Scaling, Timeline
from perfmodel.sim.split import DecodePool, split_refusal

__all__ = [
    "POLICIES",
    "ROUTERS",
    "Autoscaler",
    "DecodePool",
    "Failure",
    "Outcome",
    "Policy",
    "Scaling",
    "Timeline",
    "load_policy",
    "simulate",
    "split_refusal",
]
