"""The units of a sweep: one simulation, or one bound. Each has a key for its content, and a JSON result."""

import hashlib
import json
import os
import re
import threading
import warnings
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from perfmodel import progress
from perfmodel.analysis.case import Case
from perfmodel.analysis.ceiling import find_floor, solve
from perfmodel.analysis.comparison import run_policy, tuned
from perfmodel.analysis.planning.summaries import summarise
from perfmodel.analysis.results import plain
from perfmodel.budget.latency_model import LatencyModel
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.files import digest_of
from perfmodel.sim import Policy, load_policy
from perfmodel.spec import Deployment

Found = dict[str, Any]

_SWAP = re.compile(r"(\+\w+=)")
_ONE_AT_A_TIME = threading.Lock()
"""Warnings are caught for a whole process, so a worker's threads would record each other's."""
_CODE = ("analysis", "bound", "budget", "latency", "sim", "spec", "workload")


@dataclass(frozen=True, eq=False)
class Simulation:
    case: Case
    policy: str

    def prepare(self) -> object:
        """Make the fits that a worker would otherwise make again, and return what else decides the result."""
        server = self.case.server
        policy = self._policy()
        fitted = _digest(server.latency_model) if policy.needs_estimators else None
        scenario = server.scenario
        settings = [policy.tuning, scenario.router, scenario.migration, scenario.exact]
        return [self.policy, _sources(self.policy), settings, fitted]

    def compute(self) -> Found:
        return summarise(run_policy(self.case, self._policy()))

    def _policy(self) -> Policy:
        return policy_for(self.case, self.policy)


@dataclass(frozen=True, eq=False)
class Ceiling:
    """The bound at the case's size."""

    case: Case

    def prepare(self) -> object:
        return None

    def compute(self) -> Found:
        bound = solve(self.case)
        return {"share": bound.share, "binding": plain(bound.binding)}


@dataclass(frozen=True, eq=False)
class Floor:
    """Where every class meets the target, so do all requests together, whatever their values."""

    case: Case
    limits: Deployment

    def prepare(self) -> object:
        return [self.case.server.scenario.target, self.limits.model_dump()]

    def compute(self) -> Found:
        return {"replicas": find_floor(replace(self.case, values={}), self.limits)}


Point = Simulation | Ceiling | Floor


def policy_for(case: Case, name: str) -> Policy:
    scenario = case.server.scenario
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
    return hashlib.sha256(json.dumps(model.to_dict(), sort_keys=True).encode()).hexdigest()


@cache
def _code_digest() -> str:
    return digest_of(*(Path(__file__).parents[2] / name for name in _CODE))


def key_of(point: Point) -> str:
    case = point.case
    server, trace = case.server, case.trace
    setting = [
        _code_digest(),
        type(point).__name__,
        point.prepare(),
        server.deployment.model_dump(),
        server.step_model.to_dict(),
        server.scenario.objective,
        None if isinstance(point, Floor) else case.replicas,
        trace.class_names,
        sorted(case.tier_slos),
    ]
    digest = hashlib.sha256(json.dumps(setting, sort_keys=True).encode())
    columns = (trace.arrival_s, trace.input_tokens, trace.output_tokens, trace.class_index, trace.tier)
    limits = (case.ttft_limit_s, case.tpot_limit_s, case.request_values)
    for column in (*columns, *vars(trace.prefixes).values(), *limits):
        digest.update(str(column.shape).encode() + np.ascontiguousarray(column).data)
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Job:
    """A point as a worker gets it, which may be in another folder or on another machine."""

    key: str
    point: Point
    sources: tuple[str, ...]
    code: str | None

    @classmethod
    def of(cls, key: str, point: Point, is_remote: bool) -> "Job":
        sources: tuple[str, ...] = ()
        if isinstance(point, Simulation):
            policy = "".join((file and os.path.abspath(file)) + rest for file, rest in _pieces(point.policy))
            point, sources = replace(point, policy=policy), _sources(policy)
        return cls(key, point, sources, _code_digest() if is_remote else None)

    def run(self) -> tuple[str, str]:
        """The key, and JSON text with the warnings, so that a fresh result and a cached one cannot differ."""
        point = self.point
        if self.code and self.code != _code_digest():
            raise InputError("A Dask worker has another version of perfmodel. Install this one on each.")
        if isinstance(point, Simulation) and _sources(point.policy) != self.sources:
            raise InputError(
                f"A worker cannot find {point.policy} as it is here. Give every worker the same file at "
                "that path, and do not edit it during a run."
            )
        with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught, progress.listening(None):
            warnings.simplefilter("always", PerfmodelWarning)
            found = point.compute()
        said = [str(warning.message) for warning in caught if warning.category is PerfmodelWarning]
        return self.key, json.dumps({"found": found, "warnings": said}, allow_nan=False)
