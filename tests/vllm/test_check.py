"""check.sh, with vLLM's own benchmark, against a stand-in server that answers at once."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from tests.serving.plans import plan, run, write_bursts, write_chats

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")

# The `vllm` program imports every subcommand, and with them more of vLLM's dependencies.
BENCH_SERVE = """
import sys
from vllm.benchmarks.serve import add_cli_args, main
from vllm.utils.argparse_utils import FlexibleArgumentParser

assert sys.argv[1:3] == ["bench", "serve"]
add_cli_args(parser := FlexibleArgumentParser())
main(parser.parse_args(sys.argv[3:]))
"""


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append(asked)
        self.send_response(200)
        self.end_headers()
        usage = {"prompt_tokens": len(asked["prompt"]), "completion_tokens": asked["max_tokens"]}
        for event in [{"choices": [{"text": "t1 "}]}] * asked["max_tokens"] + [
            {"choices": [], "usage": usage}
        ]:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def checkpoint(tmp_path):
    words = Tokenizer(models.WordLevel({f"t{at}": at for at in range(1000)}, unk_token="t0"))
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "checkpoint")


def test_for_the_plugin_each_request_carries_the_limits_of_its_class(tmp_path, server):
    assert plan(
        tmp_path / "out", **write_bursts(tmp_path / "log.csv", count=1), policy="edf"
    ).decision.is_plugged
    url = f"http://127.0.0.1:{server.server_port}/"
    done = run(tmp_path / "out/deploy/check.sh", url, tmp_path / "checkpoint", vllm="")
    assert "The measurements are in" in done.stdout, done.stdout + done.stderr
    sent = Counter((len(asked["prompt"]), *asked["vllm_xargs"].items()) for asked in server.received)
    assert sent == {
        (100, ("ttft_limit_s", 0.2)): 9,
        (2000, ("ttft_limit_s", 5.0)): 8,
    }


def test_the_benchmark_sends_the_workload_and_the_script_reads_its_result(tmp_path, server):
    plan(tmp_path / "out", trace=write_chats(tmp_path / "log.jsonl"), slo="60s,60s")
    url = f"http://127.0.0.1:{server.server_port}/"
    done = run(tmp_path / "out/deploy/check.sh", url, tmp_path / "checkpoint", vllm=BENCH_SERVE)
    assert done.returncode == 0 and "The plan holds" in done.stdout, done.stdout + done.stderr

    sent = sorted(server.received, key=lambda asked: len(asked["prompt"]))
    lengths = [(len(asked["prompt"]), asked["max_tokens"], asked["ignore_eos"]) for asked in sent]
    assert lengths == [(200 + r, 2 + r % 5, True) for r in range(40)]
    for block, prompts in ((64, 2), (80, 40)):
        assert len({tuple(asked["prompt"][:block]) for asked in sent}) == prompts
    (result,) = (tmp_path / "programs").glob("*/result.json")
    # The last request is due at 1.95 s, and none may leave early.
    assert json.loads(result.read_text())["duration"] >= 1.95
