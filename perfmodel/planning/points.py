"""The units of a sweep: simulations and bounds. Each has a key for its content, and a JSON result."""

import hashlib
import os
import re
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from perfmodel.bound.usage import Role
from perfmodel.cache import code_digest, digest, record
from perfmodel.errors import InputError
from perfmodel.estimators.latency_model import LatencyModel
from perfmodel.options.declared import keys_of
from perfmodel.options.option import PACE, PLANNING, POOLS, REQUESTS, SERVER
from perfmodel.planning.shortfall import unreachable
from perfmodel.planning.summaries import Found, meets, summarise, worst_attainment
from perfmodel.planning.verdicts import run_unless_failing
from perfmodel.portable.forests import Forest
from perfmodel.sim import Policy, load_policy
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.ceiling import find_floor, find_pool_floor, solve
from perfmodel.study.comparison import run_policy, tuned
from perfmodel.study.results import plain
from perfmodel.study.server import Server
from perfmodel.workload import Trace

_SWAP = re.compile(r"(\+\w+=)")
_RESOLVED = keys_of(SERVER, POOLS, REQUESTS, PACE, PLANNING) - {"clients"} | {
    "alternatives",
    "policy",
    "slo",
    "value",
    "bound",
    "target",
}
"""Options that are in a point's key through its case, or that only choose among points."""

# Priorities. What other points wait for starts first, and then what takes longest.
_PLAIN_RUN, _ESTIMATING_RUN, _BOUND, _GATE = range(4)

_FEW_GROUPS = 100

_trace_digests: WeakKeyDictionary[Trace, str] = WeakKeyDictionary()
_server_digests: WeakKeyDictionary[Server, str] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Simulation:
    case: Case
    policy: str

    @property
    def priority(self) -> int:
        return _ESTIMATING_RUN if self._policy().needs_estimators else _PLAIN_RUN

    def prepare(self) -> object:
        """Make the fits that a worker would otherwise make again, and return what else decides the result."""
        fitted = _digest(self.case.server.latency_model) if self._policy().needs_estimators else None
        return [self.policy, _sources(self.policy), fitted]

    def compute(self) -> Found:
        return summarise(run_policy(self.case, self._policy()))

    def _policy(self) -> Policy:
        return policy_for(self.case, self.policy)


@dataclass(frozen=True, eq=False)
class Verdict(Simulation):
    """Only whether every judged group meets the target, which a run that fails tells early."""

    def prepare(self) -> object:
        return [super().prepare(), self.case.scenario.target]

    def compute(self) -> Found:
        """A run that finishes gives its summary, unless that would take longer than running it again."""
        run = run_unless_failing(self.case, self._policy())
        if run and len(self.case.slos) + len(self.case.tier_slos) <= _FEW_GROUPS:
            return summarise(run)
        return {"meets": run is not None and worst_attainment(run) >= self.case.scenario.target}

    def given(self, found: Found) -> Found:
        """From its own result, or that of the whole simulation."""
        return found if "meets" in found else {"meets": meets(self.case, found)}


@dataclass(frozen=True, eq=False)
class Proof:
    """The bound under `limits`. Its certificate is linear in the replicas, and holds for every count."""

    case: Case
    limits: Deployment
    priority = _BOUND

    def prepare(self) -> object:
        return self.limits.model_dump()

    def compute(self) -> Found:
        bound = solve(self.case, self.limits)
        none, single = (float(bound.certificate.share(replicas)) for replicas in (0, 1))
        line = {"intercept": none, "slope": single - none, "most": bound.feasible_alone_share}
        return line | {"binding": plain(bound.binding)}


@dataclass(frozen=True, eq=False)
class Floor:
    """The count below which some judged group misses the target under any scheduler within `limits`."""

    case: Case
    limits: Deployment
    enough: int | None = None
    """Once the floor is known to be at least this, no higher one is sought."""
    role: Role = "both"
    """That of one pool of a split, whose floor then holds whatever the other pool is."""
    priority = _BOUND

    def prepare(self) -> object:
        return [self.case.scenario.target, _limits_key(self.limits), self.enough, self.role]

    def compute(self) -> Found:
        if self.role != "both":
            return {"replicas": find_pool_floor(self.case, self.role, self.enough, deployment=self.limits)}
        return {"replicas": find_floor(self.case, self.limits, self.enough)}


@dataclass(frozen=True, eq=False)
class OutOfReach(Floor):
    """The judged groups for which no count is enough."""

    priority = _GATE

    def compute(self) -> Found:
        return {"groups": [asdict(each) for each in unreachable(self.case, self.limits)]}


Point = Simulation | Proof | Floor


def policy_for(case: Case, name: str) -> Policy:
    scenario = case.scenario
    return tuned(_loaded(name, scenario.router, _sources(name)), scenario)


@lru_cache(maxsize=64)
def _loaded(name: str, router: str | None, sources: tuple[str, ...]) -> Policy:
    """A user's policy is compiled once for as long as its `sources` stay the same."""
    return load_policy(name, router)


def _pieces(policy: str) -> list[tuple[str, str]]:
    """Its name in pieces, each as the file that it names, if any, and the rest."""
    files = ((piece, piece.rpartition(":")[0]) for piece in _SWAP.split(policy))
    return [(file, piece[len(file) :]) if file.endswith(".py") else ("", piece) for piece, file in files]


def _sources(policy: str) -> tuple[str, ...]:
    files = (Path(file) for file, _ in _pieces(policy) if file)
    return tuple(hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.is_file())


@lru_cache(maxsize=16)
def _digest(model: LatencyModel) -> str:
    hashed = hashlib.sha256()
    for field in model.estimators:
        for part in (
            (field.feature, field.threshold, field.leaf, field.base, field.largest)
            if isinstance(field, Forest)
            else [field]
        ):
            hashed.update(f"{np.shape(part)}".encode() + np.asarray(part).tobytes())
    return hashed.hexdigest()


def _trace_digest(trace: Trace) -> str:
    if trace not in _trace_digests:
        hashed = hashlib.sha256(digest(trace.class_names).encode())
        for array in (*vars(trace).values(), *vars(trace.prefixes).values()):
            if isinstance(array, np.ndarray):
                hashed.update(str(array.shape).encode())
                hashed.update(np.ascontiguousarray(array).data)
        _trace_digests[trace] = hashed.hexdigest()
    return _trace_digests[trace]


def _limits_key(deployment: Deployment) -> object:
    """Without KV tiers, their kind decides nothing."""
    return deployment.model_dump(exclude=None if deployment.offloads else {"offload"})


def _server_digest(server: Server) -> str:
    if server not in _server_digests:
        _server_digests[server] = digest([_limits_key(server.deployment), server.step_model.to_dict()])
    return _server_digests[server]


def key_of(point: Point) -> str:
    case = point.case
    return digest(
        [
            code_digest("planning"),
            type(point).__name__,
            point.prepare(),
            list(map(_server_digest, case.servers)),
            _trace_digest(case.trace),
            case.scenario.model_dump(exclude=_RESOLVED),
            None if isinstance(point, Floor) else [pool.count for pool in case.cluster.pools],
            [
                {name: (slo.ttft_s, slo.tpot_s) for name, slo in each.items()}
                for each in (case.slos, case.tier_slos)
            ],
            case.values,
        ]
    )


@dataclass(frozen=True)
class Job:
    """A point as a worker gets it, which may be in another folder or on another machine."""

    key: str
    point: Point
    sources: tuple[str, ...]
    code: str | None

    @classmethod
    def of(cls, key: str, point: Point, is_remote: bool) -> "Job":
        if is_remote and isinstance(point, Simulation):
            policy = "".join((file and os.path.abspath(file)) + rest for file, rest in _pieces(point.policy))
            point = replace(point, policy=policy)
        sources = _sources(point.policy) if isinstance(point, Simulation) else ()
        return cls(key, point, sources, code_digest("planning") if is_remote else None)

    def run(self) -> bytes:
        point = self.point
        if self.code and self.code != code_digest("planning"):
            raise InputError("A Dask worker has another version of perfmodel. Install this one on each.")
        if isinstance(point, Simulation) and _sources(point.policy) != self.sources:
            raise InputError(
                f"A worker cannot find {point.policy} as it is here. Give every worker the same file at "
                "that path, and do not edit it during a run."
            )
        return record(point.compute)
