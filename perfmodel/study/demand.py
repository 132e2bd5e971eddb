"""The demand that a scenario names."""

from perfmodel.options.declared import Scenario
from perfmodel.workload import Trace
from perfmodel.workload.demand import OWN_DEMAND, Demand, demand_of_trace


def demand_file(scenario: Scenario) -> Demand | None:
    """None without --demand, and where the trace is its own demand."""
    if scenario.demand in (None, OWN_DEMAND):
        return None
    from perfmodel.workload.demand_reader import read_demand  # It loads pyarrow.

    return read_demand(
        str(scenario.demand), scenario.demand_column, scenario.demand_unit, scenario.date_order
    )


def open_demand(scenario: Scenario, trace: Trace) -> Demand:
    """For a scenario with --demand. `trace` is at its final pace."""
    return demand_file(scenario) or demand_of_trace(trace)
