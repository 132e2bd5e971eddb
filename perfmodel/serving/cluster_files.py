"""The Kubernetes objects of a fleet, and the configuration of the router in front of it."""

import math
from typing import Any

import yaml

from perfmodel.serving.flags import launch_args
from perfmodel.serving.fleet import DRAIN_S, NAME, PORT, Fleet
from perfmodel.serving.gauges import GAUGES
from perfmodel.serving.needs import has_own_dram_tier, nodes_of
from perfmodel.spec import Deployment
from perfmodel.spec.backend import CONFIG_FILE

CONFIG_FOLDER, BUNDLE_FOLDER = "/etc/engine", "/etc/perfmodel/bundle"
PLUGIN_IMAGE = "vllm-perfmodel:plan"
"""The tag that the Dockerfile is built under."""
_SERVING = {"app": NAME}
_LLM_D_ENGINES = {"sglang": "sglang", "trtllm": "trtllm-serve"}

# Assumed, for each GPU and beside the DRAM tier. The engine's processes talk through shared memory.
_CPUS, _MEMORY_GIB, _SHARED_GIB = 4, 32, 4
_STARTUP_S, _PROBE_S = 3600, 10
_ROUTER_BLOCK = 64
"""The fewest tokens by which llm-d matches prefixes."""


def manifest(fleet: Fleet) -> str:
    deployment, nodes = fleet.deployment, nodes_of(fleet.deployment)
    notes = {"perfmodel/model": deployment.model.name, "perfmodel/hardware": deployment.hardware.name}
    metadata = {"name": NAME, "annotations": notes | {"perfmodel/weights": deployment.weights}}
    spec: dict[str, Any] = {"replicas": fleet.replicas}
    if nodes == 1:
        kind = {"apiVersion": "apps/v1", "kind": "Deployment"}
        # The default rollout starts a pod before it stops one, and would wait for GPUs that nobody bought.
        rollout = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        spec |= {
            "selector": {"matchLabels": dict(_SERVING)},
            "strategy": rollout,
            "template": _pod(fleet, []),
        }
    else:
        kind = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
        joining, following = (
            fleet.joining_args(which, "$(LWS_WORKER_INDEX)", "$(LWS_LEADER_ADDRESS)")
            for which in ("every", "others")
        )
        # Its controller makes a Service of the same name, which would replace ours.
        metadata["name"] = f"{NAME}-group"
        spec["leaderWorkerTemplate"] = {
            "size": nodes,
            "restartPolicy": "RecreateGroupOnPodRestart",
            "leaderTemplate": _pod(fleet, joining),
            "workerTemplate": _pod(fleet, [*joining, *following], serves=False),
        }
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": NAME},
        # With no address of its own, its name stands for every ready replica, and the router chooses.
        "spec": {"clusterIP": "None", "selector": dict(_SERVING), "ports": [{"name": "http", "port": PORT}]},
    }
    objects = [kind | {"metadata": metadata, "spec": spec}, service]
    if fleet.serve_config:
        data = {CONFIG_FILE: config_text(fleet)}
        objects.append(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{NAME}-engine"}, "data": data}
        )
    return yaml.safe_dump_all(objects, sort_keys=False)


def config_text(fleet: Fleet) -> str:
    return yaml.safe_dump(fleet.serve_config, sort_keys=False)


def checkpoint_env() -> list[dict[str, Any]]:
    token = {"secretKeyRef": {"name": NAME, "key": "hf-token", "optional": True}}
    return [
        {"name": "CHECKPOINT", "valueFrom": {"configMapKeyRef": {"name": NAME, "key": "checkpoint"}}},
        {"name": "HF_TOKEN", "valueFrom": token},
    ]


def pod_resources(deployment: Deployment) -> dict[str, Any]:
    gpus = deployment.gpus // nodes_of(deployment)
    needed = {"memory": f"{_tier_gib(deployment) + _MEMORY_GIB * gpus}Gi", "nvidia.com/gpu": str(gpus)}
    return {"requests": {"cpu": str(_CPUS * gpus)} | needed, "limits": needed}


def shared_memory(deployment: Deployment) -> str:
    return f"{_tier_gib(deployment) + _SHARED_GIB * deployment.gpus // nodes_of(deployment)}Gi"


def _tier_gib(deployment: Deployment) -> int:
    """The engine keeps its DRAM tier in /dev/shm, which counts toward the pod's memory."""
    return math.ceil(deployment.dram_bytes / 2**30) if has_own_dram_tier(deployment) else 0


def engine_image(deployment: Deployment) -> str:
    return deployment.backend.image.format(version=deployment.backend_version or deployment.backend.newest)


def _pod(fleet: Fleet, extra_args: list[str], serves: bool = True) -> dict[str, Any]:
    deployment = fleet.deployment
    backend = deployment.backend
    flags = launch_args(fleet.case, fleet.policy, BUNDLE_FOLDER)
    args = [f"{CONFIG_FOLDER}/{word}" if word == CONFIG_FILE else word for word in flags]
    container: dict[str, Any] = {
        "name": backend.name,
        "image": PLUGIN_IMAGE if fleet.scheduler else engine_image(deployment),
        "command": list(backend.command),
        "args": ["$(CHECKPOINT)", "--port", str(PORT), *args, *extra_args],
        "env": checkpoint_env(),
        "resources": pod_resources(deployment),
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    if serves:
        container |= {
            "ports": [{"name": "http", "containerPort": PORT}],
            "startupProbe": _probe(_STARTUP_S // _PROBE_S),
            "readinessProbe": _probe(3),
            "livenessProbe": _probe(6),
        }
    shared = {"medium": "Memory", "sizeLimit": shared_memory(deployment)}
    volumes = [{"name": "shm", "emptyDir": shared}]
    if fleet.serve_config:
        volumes.append({"name": "config", "configMap": {"name": f"{NAME}-engine"}})
        container["volumeMounts"].append({"name": "config", "mountPath": CONFIG_FOLDER})
    # llm-d takes a pod without this label for vLLM's, and would read the wrong metrics.
    kind = {"llm-d.ai/engine-type": _LLM_D_ENGINES[backend.name]} if backend.name in _LLM_D_ENGINES else {}
    spec: dict[str, Any] = {"containers": [container], "volumes": volumes}
    if fleet.scales:
        spec["terminationGracePeriodSeconds"] = DRAIN_S
        wait = GAUGES[backend.name].drain_script("localhost" if serves else "${LWS_LEADER_ADDRESS}", PORT)
        # The pause lets the router forget the replica.
        container["lifecycle"] = {"preStop": {"exec": {"command": ["sh", "-c", f"sleep {_PROBE_S}; {wait}"]}}}
    return {"metadata": {"labels": _SERVING | kind if serves else {"app": f"{NAME}-worker"}}, "spec": spec}


def _probe(failures: int) -> dict[str, Any]:
    request = {"path": "/health", "port": PORT}
    return {"httpGet": request, "periodSeconds": _PROBE_S, "timeoutSeconds": 5, "failureThreshold": failures}


def router_values(fleet: Fleet) -> str:
    """For llm-d's standalone Helm chart. The scorers and their weights are llm-d's defaults."""
    deployment = fleet.deployment
    weights = {"prefix-cache-scorer": 3, "queue-scorer": 2, "kv-cache-utilization-scorer": 2}
    plugins: list[dict[str, Any]] = [{"type": name} for name in weights]
    if has_own_dram_tier(deployment):
        # Left to itself, it would forget a prefix once the replica's HBM had lost it.
        tokens = max(deployment.kv_blocks, deployment.dram_blocks) * deployment.block_size
        block = max(_ROUTER_BLOCK, deployment.block_size)
        sizes = {"autoTune": False, "blockSizeTokens": block, "lruCapacityPerServer": -(-tokens // block)}
        plugins.insert(0, {"type": "approx-prefix-cache-producer", "parameters": sizes})
    profile = [{"pluginRef": name, "weight": weight} for name, weight in weights.items()]
    picker = {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": plugins,
        "schedulingProfiles": [{"name": "default", "plugins": profile}],
    }
    custom = {"plan.yaml": _Block(yaml.safe_dump(picker, sort_keys=False))}
    router = {
        "modelServers": {"matchLabels": dict(_SERVING), "targetPorts": [{"number": PORT}]},
        "inferencePool": {"create": False},
        "epp": {"pluginsConfigFile": "plan.yaml", "pluginsCustomConfig": custom},
    }
    return yaml.dump({"router": router}, Dumper=_Dumper, sort_keys=False)


class _Block(str):
    """A file within a file, which is written line by line."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Block, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|")
)
