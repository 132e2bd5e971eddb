"""On a first run, compiles the other policies on a second core while the plan compiles the engine.

numba compiles under one lock, so that takes a second process. Nothing waits for it: it only fills the cache.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from perfmodel.cache import code_folder
from perfmodel.options.scenario import build_scenario
from perfmodel.sim import load_policy
from perfmodel.sim.compiled import JIT_ENABLED
from perfmodel.sim.run import compile_parts
from perfmodel.study.case import open_case
from perfmodel.threads import core_count

_SLOW_TO_COMPILE = ("cascade", "priced", "cascade-vllm")
_ANY_CASE = {"request_rate": 10, "input_len": 100, "output_len": 10, "duration": "2s"}


@contextmanager
def compiling_ahead(policies: Collection[str], jobs: int | None) -> Iterator[None]:
    names = [name for name in _SLOW_TO_COMPILE if name in policies]
    is_wanted = names and JIT_ENABLED and (jobs or core_count()) > 1 and not os.path.exists(code_folder())
    if not (is_wanted and sys.executable):
        yield
        return
    command, unheard = [sys.executable, "-P", "-m", __name__, *names], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=unheard, stderr=unheard) as child:
        try:
            yield
        finally:
            child.kill()


def _end_with_parent() -> None:
    """The pipe closes however the parent ends."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    case = open_case(build_scenario(_ANY_CASE))
    for name in sys.argv[1:]:
        compile_parts(case.trace, case.server.deployment, case.server.table, load_policy(name))
