"""Measurements of real servers: summary rows, measured traces, and the output of benchmarks."""

from perfmodel.measurements.reader import read_measurements
from perfmodel.measurements.records import Load, MeasuredRun, Measurements, Requests

__all__ = ["Load", "MeasuredRun", "Measurements", "Requests", "read_measurements"]
