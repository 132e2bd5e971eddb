"""Starts one process for each GPU, and has them time collectives together."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from perfmodel_profiling.journal import Outcome, Point

REPLY = "perfmodel-reply "
TIMEOUT_S = 180


class Ranks:
    """They meet through a file and talk over loopback, so nothing listens on the network."""

    def __init__(self, device_type: str, count: int) -> None:
        self.device_type, self.count = device_type, count
        self._running = ExitStack()
        self._inputs: list[Any] = []
        self._replies: queue.Queue[Outcome] = queue.Queue()
        self._has_worked = False
        self._hopeless: Outcome | None = None

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def measure(self, point: Point) -> Outcome:
        """The slowest rank's time. After a failure the ranks start anew, unless they never worked."""
        if self._hopeless:
            return self._hopeless
        outcome = self._ask(point["family"], point["bytes"])
        if "failure" in outcome:
            self._stop()
            self._hopeless = None if self._has_worked else outcome
        self._has_worked = "failure" not in outcome
        return outcome

    def _ask(self, family: str, message_bytes: int) -> Outcome:
        outcomes = []
        try:
            if not self._inputs:
                self._start()
            for pipe in self._inputs:
                with suppress(BrokenPipeError):  # Its reply says why it ended.
                    pipe.write(f"{family} {message_bytes}\n".encode())
            for _ in range(self.count):
                outcomes.append(self._replies.get(timeout=TIMEOUT_S))
                if "failure" in outcomes[-1]:
                    return outcomes[-1]
        except queue.Empty:
            return {"failure": f"a rank gave no answer in {TIMEOUT_S} s"}
        except OSError as error:
            return {"failure": f"the ranks could not be started: {error}"}
        return max(outcomes, key=lambda outcome: outcome["seconds"])

    def _start(self) -> None:
        store = Path(self._running.enter_context(tempfile.TemporaryDirectory()), "store")
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        paths = os.pathsep.join(filter(None, (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH"))))
        settings = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
        self._replies = queue.Queue()
        for rank in range(self.count):
            arguments = map(str, (self.device_type, rank, self.count, store))
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.rank", *arguments],
                env={**os.environ, **settings, "PYTHONPATH": paths},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                # Ctrl-C reaches this process alone, which then ends the ranks.
                start_new_session=True,
            )
            self._running.callback(_end, process)
            self._inputs.append(process.stdin)
            threading.Thread(target=_listen, args=(process.stdout, self._replies), daemon=True).start()

    def _stop(self) -> None:
        self._inputs = []
        self._running.close()


def _listen(output: IO[bytes], replies: "queue.Queue[Outcome]") -> None:
    """NCCL logs to the same stream, so replies are marked."""
    with output:
        for line in output:
            if line.startswith(REPLY.encode()):
                replies.put(json.loads(line[len(REPLY) :]))
            elif line.strip():
                sys.stderr.write(line.decode(errors="replace"))
    replies.put({"failure": "a rank ended early"})


def _end(process: Any) -> None:
    process.kill()
    process.wait()
    process.stdin.close()
