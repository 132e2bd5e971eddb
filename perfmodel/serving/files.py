"""The files that deploy a fleet and confirm it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from perfmodel.errors import warn
from perfmodel.estimators.bundle import FILE_NAME, Bundle, bundle_text
from perfmodel.serving import check, cluster_files, dynamo_manifest, plugin
from perfmodel.serving.dynamo import frontend_args
from perfmodel.serving.fleet import NAME, PORT, Fleet
from perfmodel.serving.needs import DYNAMO_VERSION, nodes_of
from perfmodel.serving.scaling import Scalers, autoscaler_objects, schedule_objects
from perfmodel.serving.scenario import scenario_text
from perfmodel.spec.backend import CONFIG_FILE
from perfmodel.spec.transfer import kv_link
from perfmodel.study.pools import runs_on

BUNDLE_FILE, STOCK_FOLDER = f"bundle/{FILE_NAME}", "stock"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# As a Python literal, a user's text is one line of ASCII, which ends no comment or here-document.
_TEMPLATES.filters["quoted"] = ascii


def deploy_files(
    fleet: Fleet,
    options: Mapping[str, Any],
    folder: Path,
    scalers: Scalers | None = None,
    cell: Fleet | None = None,
    stock: Fleet | None = None,
) -> dict[str, str]:
    """The texts for `folder`, by name. `options` are the scenario keys of the fleet's choice.

    `cell` is the part of the fleet that takes the case's trace, where that is not all of it. `stock` is the
    fleet to run instead if the plug-in is not wanted.
    """
    trace = fleet.case.trace
    lengths = trace.input_tokens + trace.output_tokens
    if too_long := int(((lengths > fleet.max_model_len) & runs_on(fleet.case.cluster, trace)).sum()):
        warn(
            f"The deployed server will reject {too_long:,} requests that the plan serves, as it takes "
            f"{fleet.max_model_len:,} tokens at most. Plan with --max-model-len {fleet.max_model_len} "
            "to count them as misses."
        )
    purpose = "Repeat the decision"
    if scalers:
        purpose = f"Run the trace at the rate of {'one cell of ' * bool(cell)}the peak"
    texts = {
        "scenario.toml": f"# {purpose} with: perfmodel compare --scenario scenario.toml\n"
        + scenario_text(fleet.case, options, folder),
        **(_split_files(fleet) if fleet.case.is_split else _one_pool_files(fleet)),
    }
    if fleet.scheduler:
        texts |= _plugin_files(fleet, stock)
    if scalers and "kubernetes.yaml" in texts:
        texts |= _scaling_files(fleet, scalers)
    if benchmark := check.make_check(cell or fleet):
        shown = {"check": benchmark, "trace": benchmark.case.trace, "is_cell": bool(cell)}
        texts["check.sh"] = _rendered("check.sh", cell or fleet, **shown)
        texts["check.jsonl"] = check.requests_text(benchmark)
    return texts


def _rendered(name: str, fleet: Fleet, **values: Any) -> str:
    shared = {"fleet": fleet, "deployment": fleet.deployment, "name": NAME, "port": PORT, "plugin": plugin}
    return _TEMPLATES.get_template(f"{name}.jinja").render(shared | values, nodes=nodes_of(fleet.deployment))


def _serve_script(fleet: Fleet) -> str:
    # SGLang has a port of its own.
    port = ["--port", str(PORT)] if "--host" in fleet.serve_args else []
    flags = _script_flags([*fleet.serve_args, *port], CONFIG_FILE)
    # It stands in JSON, within single quotes. The script sets that variable to a JSON string.
    return _rendered("serve.sh", fleet, flags=flags.replace(f'"{plugin.BUNDLE}"', """'"$bundle"'"""))


def _plugin_files(fleet: Fleet, stock: Fleet | None) -> dict[str, str]:
    server = fleet.case.server
    images = {"base": cluster_files.engine_image(fleet.deployment), "image": cluster_files.PLUGIN_IMAGE}
    texts = {"Dockerfile": _rendered("Dockerfile", fleet, bundle=cluster_files.BUNDLE_FOLDER, **images)}
    if fleet.has_bundle:
        texts[BUNDLE_FILE] = bundle_text(Bundle(server.deployment, server.step_model, server.latency_model))
    if stock:
        own = _split_files(stock) if stock.case.is_split else _one_pool_files(stock)
        texts |= {f"{STOCK_FOLDER}/{name}": text for name, text in own.items()}
    return texts


def _one_pool_files(fleet: Fleet) -> dict[str, str]:
    texts = {"serve.sh": _serve_script(fleet)}
    if fleet.serve_config:
        texts[CONFIG_FILE] = cluster_files.config_text(fleet)
    if nodes_of(fleet.deployment) == 1 or fleet.deployment.backend.joining:
        texts["kubernetes.yaml"] = _rendered("kubernetes.yaml", fleet, objects=cluster_files.manifest(fleet))
    if fleet.replicas > 1 and fleet.router == "prefix-aware":
        texts["router.yaml"] = _rendered("router.yaml", fleet, values=cluster_files.router_values(fleet))
    elif fleet.replicas > 1:
        texts["nginx.conf"] = _rendered("nginx.conf", fleet)
    return texts


def _split_files(fleet: Fleet) -> dict[str, str]:
    shared = {"dynamo": DYNAMO_VERSION, "nodes_of": nodes_of, "link": kv_link(fleet.cluster)}
    flags = {each.pool.role: _script_flags(each.args, each.config_file) for each in fleet.workers}
    frontend, objects = frontend_args(fleet.router), dynamo_manifest.manifest(fleet)
    return {
        "serve.sh": _rendered("serve_split.sh", fleet, flags=flags, frontend=frontend, **shared),
        **{each.config_file: dynamo_manifest.config_text(each) for each in fleet.workers if each.config},
        "kubernetes.yaml": _rendered("kubernetes_split.yaml", fleet, objects=objects, **shared),
    }


def _scaling_files(fleet: Fleet, scalers: Scalers) -> dict[str, str]:
    objects = {"autoscaler.yaml": autoscaler_objects(fleet, scalers)}
    if scalers.daily:
        objects["schedule.yaml"] = schedule_objects(fleet, scalers)
    return {
        name: _rendered(name, fleet, objects=text, origin=scalers.origin) for name, text in objects.items()
    }


def _script_flags(args: list[str], config_file: str) -> str:
    beside_script = f'"$(dirname -- "${{BASH_SOURCE[0]}}")/{config_file}"'
    words = (beside_script if word == config_file else shlex.quote(word) for word in args)
    return " ".join(
        f"\\\n  {word}" if word.startswith("--") and at else word for at, word in enumerate(words)
    )
