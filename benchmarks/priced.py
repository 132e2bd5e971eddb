"""`priced` beside the best other policy and the bound, on `mixed` at offered load 1.25, as Markdown."""

import argparse
import warnings
from typing import Any

import perfmodel
from perfmodel.sim import POLICIES
from perfmodel.study.metrics import PolicyMetrics

MODELS = ("qwen2.5-72b-mha", "llama-3.1-70b", "llama-3.1-405b")
PROTECTED_MODEL, PROTECTED_SHARES = "llama-3.1-70b", (0.5, 0.6, 0.7, 0.8)
OBJECTIVES = {"tokens": "token_attainment", "requests": "attainment"}
COLUMNS = ("Model", "Objective", "Policy", "Attained", "Bound", "Of the bound", "Good tokens/s")
FAIRNESS = ("Jain, length", "Jain, class", "Worst length", "Worst class")


def simulated(policy: str, **options: Any) -> PolicyMetrics:
    return perfmodel.compare(policy=policy, no_bound=True, **options).policies[policy]


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def show_run(model: str, objective: str, label: str, run: PolicyMetrics, bound: float) -> None:
    attained = getattr(run, OBJECTIVES[objective])
    shares = (f"{share:.1%}" for share in (attained, bound, attained / bound))
    worst = min(run.attainment_by_length.values()), min(each.attainment for each in run.classes.values())
    fairness = f"{run.jain_length:.3f}", f"{run.jain_class:.3f}", *(f"{share:.0%}" for share in worst)
    show(f"`{model}`", objective, f"`{label}`", *shares, f"{run.goodput_tps:,.0f}", *fairness)


def show_model(model: str, seed: int, alone: bool) -> None:
    case: dict[str, Any] = {
        "model": model,
        "seed": seed,
        "trace": "mixed",
        "offered_load": 1.25,
        "slo": "paper",
    }
    # Only `priced` reads the objective, so one run of another policy serves for both.
    others = {} if alone else {name: simulated(name, **case) for name in POLICIES if name != "priced"}
    for objective, field in OBJECTIVES.items():
        runs = {"priced": simulated("priced", objective=objective, **case)}
        for share in PROTECTED_SHARES if model == PROTECTED_MODEL and not alone else ():
            runs[f"priced --protect {share}"] = simulated(
                "priced", objective=objective, protect=share, **case
            )
        if others:
            _, best = max((getattr(run, field), name) for name, run in others.items())
            runs[best] = others[best]
        bound = perfmodel.upper_bound(objective=objective, **case).share
        for label, run in runs.items():
            show_run(model, objective, label, run, bound)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", action="append", choices=MODELS, help="repeatable; by default all three")
    parser.add_argument("--alone", action="store_true", help="only `priced` and the bound")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", perfmodel.PerfmodelWarning)  # They concern every policy alike.
    show(*COLUMNS, *FAIRNESS)
    show(*["---"] * len(COLUMNS + FAIRNESS))
    for model in arguments.model or MODELS:
        show_model(model, arguments.seed, arguments.alone)


if __name__ == "__main__":
    main()
