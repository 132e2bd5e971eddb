"""Sizes a fleet over time: a fixed fleet, a schedule and an autoscaler, simulated on sample hours."""
