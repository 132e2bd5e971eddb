"""Frozen, validated descriptions of a model, a GPU, an engine, a replica, a cluster and an SLO."""

from perfmodel.portable.slo import Slo
from perfmodel.spec.backend import Backend, load_backend
from perfmodel.spec.cluster import ClusterSpec, Pool
from perfmodel.spec.deployment import Deployment
from perfmodel.spec.hardware import Gpu, Hardware, hardware_names, load_hardware
from perfmodel.spec.model import ModelShape
from perfmodel.spec.model_config import load_model, model_names
from perfmodel.spec.shape import StepShape

__all__ = [
    "Backend",
    "ClusterSpec",
    "Deployment",
    "Gpu",
    "Hardware",
    "ModelShape",
    "Pool",
    "Slo",
    "StepShape",
    "hardware_names",
    "load_backend",
    "load_hardware",
    "load_model",
    "model_names",
]
