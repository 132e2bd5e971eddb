"""Where each engine tells how many requests it holds."""

from typing import NamedTuple


class Gauges(NamedTuple):
    path: str
    names: tuple[str, str]
    """Of the requests that run, and of those that wait."""

    def drain_script(self, host: str, port: int) -> str:
        """Ends once the replica has no requests. An engine that is told to stop may drop those it has."""
        busy = f"^({'|'.join(self.names)})([{{].*[}}])? [1-9]"
        return f"while curl -sfL http://{host}:{port}{self.path} | grep -Eq '{busy}'; do sleep 1; done"


GAUGES = {
    "vllm": Gauges("/metrics", ("vllm:num_requests_running", "vllm:num_requests_waiting")),
    "sglang": Gauges("/metrics", ("sglang:num_running_reqs", "sglang:num_queue_reqs")),
    "trtllm": Gauges("/prometheus/metrics", ("trtllm_num_requests_running", "trtllm_num_requests_waiting")),
}
