"""The fluid simulator. Read `loop.py`, `step.py` and `policies/baselines.py` first."""

from perfmodel.sim.policies import POLICIES, ROUTERS, Policy, load_policy
from perfmodel.sim.run import Outcome, simulate

__all__ = ["POLICIES", "ROUTERS", "Outcome", "Policy", "load_policy", "simulate"]
