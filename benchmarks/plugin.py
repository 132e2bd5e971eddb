"""What a step costs vLLM's scheduler with the plug-in, against the stock one, while 1,000 requests wait.

Run it with the Python of `make test-vllm`. A step's cost is the CPU time of `schedule`, of
`update_from_output`, and of `add_request` for the arrivals that keep the queue at that length.
"""

# ruff: noqa: E402
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

# In place of this folder, whose kernels.py would hide a package that vLLM imports.
sys.path[0] = str(Path(__file__).resolve().parents[1])

import tests.vllm.conftest  # noqa: F401 - it sets vLLM's environment

# isort: split
from vllm.v1.outputs import ModelRunnerOutput

from tests.vllm.harness import Sent, request_for
from tests.vllm.replica import DEPLOYMENT, plugin, prompt, stock

WAITING, WARM_UP_STEPS, STEPS, ROUNDS, TARGET = 1000, 200, 10, 40, 1.5
# A step's tokens, its assumed time, a prompt's tokens, an output's mean tokens, and the TTFT limit.
CASES = {
    "all in budget": (512, 0.025, 1000, 300, 3600),
    "most late": (512, 0.025, 1000, 300, 2),
    "few decodes": (512, 0.025, 4000, 100, 20),
    "large steps": (8192, 0.2, 2000, 30, 20),
}


class Server:
    def __init__(
        self, make: Any, chunk: int, step_s: float, tokens: int, output: int, limit_s: float
    ) -> None:
        self.scheduler = make(DEPLOYMENT.model_copy(update={"chunk": chunk}))
        self.step_s, self.tokens, self.output, self.limits = step_s, tokens, output, {"ttft_limit_s": limit_s}
        self.rng, self.sent, self.now_s = np.random.default_rng(0), 0, 0.0

    def _arrival(self) -> Any:
        """Prompts are alike, or the plug-in would admit the short ones and have more decodes to serve."""
        tokens, output = self.tokens, int(self.rng.integers(self.output // 2, 3 * self.output // 2))
        self.sent += 1
        sent = Sent(self.now_s, prompt(self.sent, tokens), output, extra_args=self.limits)
        return request_for(self.sent, sent, DEPLOYMENT.block_size)

    def cost_s(self, steps: int) -> float:
        """The mean of some steps. vLLM builds a request in another thread, so that is left out."""
        scheduler, total_s = self.scheduler, 0.0
        with mock.patch("time.time", lambda: self.now_s):
            for _ in range(steps):
                arrivals = [self._arrival() for _ in range(WAITING - len(scheduler.waiting))]
                total_s -= time.process_time()
                for request in arrivals:
                    scheduler.add_request(request)
                batch = scheduler.schedule()
                total_s += time.process_time()
                names = list(batch.num_scheduled_tokens)
                tokens = [[] if scheduler.requests[name].is_prefill_chunk else [1] for name in names]
                output = ModelRunnerOutput(req_ids=names, sampled_token_ids=tokens)
                total_s -= time.process_time()
                scheduler.update_from_output(batch, output)
                total_s += time.process_time()
                self.now_s += self.step_s
        return total_s / steps


def main() -> None:
    lines = [
        f"{'Case':16}{'Running':>12}{'Stock, µs':>11}{'Plug-in, µs':>13}{'Ratio':>7}   (at most {TARGET})"
    ]
    for name, case in CASES.items():
        servers = [Server(make, *case) for make in (stock, plugin)]
        for server in servers:
            server.cost_s(WARM_UP_STEPS)
        rounds = [[server.cost_s(STEPS) for server in servers] for _ in range(ROUNDS)]
        if servers[1].scheduler._is_stock:
            sys.exit("The plug-in failed, so its cost was not measured.")
        stock_s, ours_s = np.mean(rounds, axis=0)
        running = " / ".join(str(len(server.scheduler.running)) for server in servers)
        ratio = ours_s / stock_s
        lines.append(f"{name:16}{running:>12}{stock_s * 1e6:11.0f}{ours_s * 1e6:13.0f}{ratio:7.2f}")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
