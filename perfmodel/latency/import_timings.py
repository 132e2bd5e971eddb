"""Converts a folder of timings, such as one system of AIConfigurator's, to one Parquet table per family."""

import argparse
import sys
import warnings
from dataclasses import replace
from pathlib import Path

from perfmodel.errors import InputError
from perfmodel.latency.kernels.timings import read_timings, write_timings


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m perfmodel.latency.import_timings", description=__doc__)
    parser.add_argument("src", type=Path, nargs="+", help="one GPU's and engine's tables: files or folders")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--source", help="who measured them, to be recorded in each table")
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            tables = read_timings(options.src)
        for family, table in tables.items():
            path = options.out / f"{family}.parquet"
            write_timings(replace(table, source=options.source or table.source), path)
            print(f"{path}: {len(table):,} rows")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
