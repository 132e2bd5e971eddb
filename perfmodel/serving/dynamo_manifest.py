"""The Kubernetes objects of a split cluster, for Dynamo's operator."""

from typing import Any

import yaml

from perfmodel.serving.cluster_files import CONFIG_FOLDER, checkpoint_env, pod_resources, shared_memory
from perfmodel.serving.dynamo import Worker, frontend_args
from perfmodel.serving.fleet import DRAIN_S, NAME, PORT, Fleet
from perfmodel.serving.needs import is_in_rack, nodes_of
from perfmodel.spec.transfer import kv_link

_CHANNEL = f"{NAME}-nvlink"
_WORKING = {"perfmodel/cluster": NAME}


def manifest(fleet: Fleet) -> str:
    workers, in_one_domain = fleet.workers, kv_link(fleet.cluster).kind == "nvlink"
    frontend = {
        "name": "main",
        "image": workers[0].image,
        "command": ["python3", "-m", "dynamo.frontend"],
        "args": ["--http-port", str(PORT), *frontend_args(fleet.router)],
        "env": checkpoint_env(),
    }
    pod = {"spec": {"containers": [frontend]}}
    components = [{"name": "frontend", "type": "frontend", "replicas": 1, "podTemplate": pod}]
    components += [_component(worker, in_one_domain, fleet.scales) for worker in workers]
    graph = {"backendFramework": fleet.deployment.backend_name, "components": components}
    objects = [_object("nvidia.com/v1beta1", "DynamoGraphDeployment", NAME, spec=graph)]
    if files := {each.config_file: config_text(each) for each in workers if each.config}:
        objects.append(_object("v1", "ConfigMap", f"{NAME}-engine", data=files))
    if any(is_in_rack(each.pool.replica) for each in workers):
        # With no count of machines, the domain grows with its pods, which may share a machine.
        domain = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": _CHANNEL}}}
        objects.insert(0, _object("resource.nvidia.com/v1beta1", "ComputeDomain", NAME, spec=domain))
    return yaml.safe_dump_all(objects, sort_keys=False)


def config_text(worker: Worker) -> str:
    return yaml.safe_dump(worker.config, sort_keys=False)


def _object(version: str, kind: str, name: str, **body: Any) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **body}


def _component(worker: Worker, in_one_domain: bool, scales: bool) -> dict[str, Any]:
    """The operator adds the probes, and the flags that join the machines of a replica."""
    pool, deployment = worker.pool, worker.pool.replica
    args = [f"{CONFIG_FOLDER}/{word}" if word == worker.config_file else word for word in worker.args]
    container: dict[str, Any] = {
        "name": "main",
        "image": worker.image,
        "command": worker.command,
        "args": [worker.runtime.model_flag, "$(CHECKPOINT)", *args],
        "env": [*checkpoint_env(), *({"name": name, "value": value} for name, value in worker.env.items())],
        "resources": pod_resources(deployment),
    }
    pod: dict[str, Any] = {"containers": [container]}
    if worker.config:
        pod["volumes"] = [{"name": "config", "configMap": {"name": f"{NAME}-engine"}}]
        container["volumeMounts"] = [{"name": "config", "mountPath": CONFIG_FOLDER}]
    if is_in_rack(deployment):
        pod["resourceClaims"] = [{"name": "nvlink", "resourceClaimTemplateName": _CHANNEL}]
        container["resources"]["claims"] = [{"name": "nvlink"}]
        if in_one_domain:
            same = {"labelSelector": {"matchLabels": dict(_WORKING)}, "topologyKey": "nvidia.com/gpu.clique"}
            pod["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [same]}}
    if scales:  # A worker finishes its requests when it is told to stop.
        pod["terminationGracePeriodSeconds"] = DRAIN_S
    nodes = nodes_of(deployment)
    return {
        "name": pool.role,
        "type": pool.role,
        "replicas": pool.count,
        **({"multinode": {"nodeCount": nodes}} if nodes > 1 else {}),
        **({"scalingAdapter": {}} if scales else {}),
        "sharedMemorySize": shared_memory(deployment),
        "podTemplate": {"metadata": {"labels": dict(_WORKING)}, "spec": pod},
    }
