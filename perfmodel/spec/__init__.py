"""Frozen, validated descriptions of a model, a GPU, a deployment and an SLO."""

from perfmodel.spec.deployment import Deployment
from perfmodel.spec.hardware import Hardware, hardware_names, load_hardware
from perfmodel.spec.model import ModelShape
from perfmodel.spec.model_config import load_model, model_names
from perfmodel.spec.slo import Slo

__all__ = [
    "Deployment",
    "Hardware",
    "ModelShape",
    "Slo",
    "hardware_names",
    "load_hardware",
    "load_model",
    "model_names",
]
