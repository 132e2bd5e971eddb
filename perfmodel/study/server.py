"""A deployment with its fits, which come from a bundle or the cache, or are made when first asked for."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from perfmodel import progress
from perfmodel.cache import cached_fit, code_digest, digest
from perfmodel.errors import InputError, concerning, warn
from perfmodel.estimators.bundle import Bundle, load_bundle
from perfmodel.estimators.latency_model import LatencyModel
from perfmodel.estimators.train import DEFAULT_COVERAGE, fit_latency_model
from perfmodel.latency import StepModel, StepTable, fit_step_model, timings_digest
from perfmodel.latency.calibration import default_host
from perfmodel.options.declared import ROLES, Scenario, flag_of
from perfmodel.sim.split import as_run
from perfmodel.spec import ClusterSpec, Deployment, Pool
from perfmodel.spec.transfer import kv_link
from perfmodel.study.deploying import make_deployment
from perfmodel.study.links import Timings, sort_timings
from perfmodel.study.profiled import profiled_defaults


@dataclass(frozen=True, eq=False)
class Server:
    deployment: Deployment
    bundle: Bundle | None = None
    timings: Timings = field(default_factory=Timings)
    coverage: float | None = None
    in_split: bool = False
    """Whether it is one of a split cluster's pools, which have error bars of their own."""

    def with_fits(self, step_model: StepModel, latency_model: LatencyModel | None = None) -> "Server":
        return replace(self, bundle=Bundle(self.deployment, step_model, latency_model))

    @property
    def table(self) -> StepTable:
        return self.step_model.table

    @cached_property
    def step_model(self) -> StepModel:
        return self._fitted_steps().run_as(self.deployment)

    def _fitted_steps(self) -> StepModel:
        if self.bundle and not self.deployment.shape.differences(self.bundle.deployment.shape):
            return self.bundle.step_model
        shape, timings = self.deployment.shape, self.timings

        def fit() -> object:
            with progress.task("Fitting step times"):
                return fit_step_model(self.deployment, timings.step_paths).to_dict()

        key = [shape.model_dump(), timings_digest(shape, timings.step_files), code_digest("latency")]
        fitted = StepModel.from_dict(cached_fit(key, fit))
        if self.bundle is None:
            # The shipped overheads are no part of the key, so a cached fit may hold older ones.
            return replace(fitted, host=default_host(fitted.basis, shape.backend_name))
        stored = self.bundle.step_model
        carried = ("host", "overlaps_host", "calibrated_on", "error_bars")
        return replace(fitted, **{name: getattr(stored, name) for name in carried})

    @cached_property
    def step_digest(self) -> str:
        """To key what is made from the step times."""
        return digest(self.step_model.to_dict())

    @cached_property
    def latency_model(self) -> LatencyModel:
        trained_on, coverage = _trained_on(self.deployment), self.coverage or DEFAULT_COVERAGE
        if self.bundle and (stored := self.bundle.latency_model):
            coverage = self.coverage or stored.scores.target_coverage
            if (trained_on, coverage) == (_trained_on(self.bundle.deployment), stored.scores.target_coverage):
                return stored
            warn("The bundle of --fitted was trained with other limits, so only its step times are used.")

        def fit() -> object:
            with progress.task("Training the latency estimators") as update:
                return fit_latency_model(trained_on, self.table, coverage, update).to_dict()

        key = [trained_on.model_dump(), coverage, self.step_digest, code_digest("estimators")]
        return LatencyModel.from_dict(cached_fit(key, fit))


def _trained_on(deployment: Deployment) -> Deployment:
    """Training rejects no request, and turns the prefix cache on and off by itself."""
    return deployment.model_copy(update={"max_model_len": None, "prefix_caching": True})


def open_servers(scenario: Scenario, measured: bool = False) -> tuple[Server, Server | None]:
    """The prefill pool's and the decode pool's. Without pools, the one server and None."""
    if not scenario.is_split:
        return open_server(scenario, measured), None
    servers = []
    for role in ROLES:
        with concerning(f"In the {role} pool"):
            servers.append(replace(open_server(scenario.pool(role), measured), in_split=True))
    prefill, decode = servers[0], replace(servers[1], deployment=as_run(servers[1].deployment))
    own = scenario.pool("decode")
    for key in ("dram", "nvme"):
        if key in dict(scenario.decode or ()) and own.parsed(key):
            warn(f"{key} in --decode has no effect: only the prefill pool offloads KV.")
    # Pools that cannot exchange KV are refused before either is fitted.
    kv_link(ClusterSpec((Pool("prefill", prefill.deployment, 1), Pool("decode", decode.deployment, 1))))
    return prefill, decode


def open_server(scenario: Scenario, measured: bool = False) -> Server:
    """A `measured` server is one that a benchmark ran on. Its defaults are a stock server's."""
    if scenario.is_split:
        raise InputError("This command cannot use --prefill and --decode. Leave them out, or use `compare`.")
    if scenario.fitted is None:
        timings = sort_timings(scenario.timings)
        defaults = profiled_defaults(scenario, timings.step_paths)
        return Server(
            make_deployment(scenario, defaults, timings, measured), None, timings, scenario.coverage
        )
    if scenario.timings:
        raise InputError("--fitted has its step times already, so --timings would go unused. Give one.")
    bundle = load_bundle(Path(scenario.fitted))
    deployment = make_deployment(scenario, dict(bundle.deployment), Timings())
    # Calibrated overheads carry over to any deployment that the shipped timings cover.
    if not (bundle.step_model.calibrated_on and bundle.step_model.basis == "shipped"):
        # A new model or GPU brings other defaults with it, so those are the ones to name.
        changed = deployment.shape.differences(bundle.deployment.shape)
        for key in sorted(changed, key=lambda key: getattr(scenario, key) is None):
            asked, fitted = getattr(deployment, key), getattr(bundle.deployment, key)
            raise InputError(
                f"{scenario.fitted} was fitted for {flag_of(key)} {getattr(fitted, 'name', fitted)}, "
                f"not for this {getattr(asked, 'name', asked)}. Leave the option out, or fit again."
            )
    return Server(deployment, bundle, coverage=scenario.coverage)
