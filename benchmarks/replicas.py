"""What a request of `mixed` costs under `fcfs` on 1,000 replicas, against one on 4, for each router."""

import argparse
import warnings

from running import parse_cases

import perfmodel

FEW, MANY = 4, 1000
REPEATS = 3


def request_s(**options: object) -> float:
    """The least engine time of a few runs, for each request."""
    runs = (perfmodel.compare(trace="mixed", policy="fcfs", no_bound=True, **options) for _ in range(REPEATS))
    return min(run.policies["fcfs"].engine_s / run.trace.requests for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", help="simulate only this much of the trace, to try the script")
    arguments = parse_cases(parser, perfmodel.catalog()["routers"])
    warnings.simplefilter("ignore", perfmodel.PerfmodelWarning)  # They concern accuracy, not speed.
    print(f"{'Router':16}{'Load':10}{f'{FEW}, µs':>9}{f'{MANY:,}, µs':>11}{'Ratio':>7}")
    for router in arguments.cases:
        options = {"router": router, "duration": arguments.duration}
        few_s = request_s(replicas=FEW, **options)
        for name, load in (("scaled", MANY / FEW), ("unscaled", 1)):
            many_s = request_s(replicas=MANY, load=load, **options)
            print(
                f"{router:16}{name:10}{few_s * 1e6:9.1f}{many_s * 1e6:11.1f}{many_s / few_s:7.2f}", flush=True
            )


if __name__ == "__main__":
    main()
