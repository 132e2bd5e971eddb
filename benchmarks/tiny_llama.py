"""A real `llama-server` on loopback, with a small model of random weights."""

import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np

OWN_BIN = Path(__file__).resolve().parents[1] / ".venv" / "llama" / "bin"
MISSING = "llama-server is neither in .venv/llama/bin nor on PATH. Run `make .venv/llama/bin/llama-server`."
CHUNK, SLOTS, SLOT_TOKENS = 512, 4, 2048
_WORDS, _HEAD_DIM, _START_S = 2000, 64, 120


def find_server() -> str | None:
    return shutil.which("llama-server", path=OWN_BIN) or shutil.which("llama-server")


def write_model(path: Path, layers: int = 4, hidden: int = 256) -> None:
    import gguf

    others = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kind = gguf.TokenType
    kinds = [kind.UNKNOWN, kind.CONTROL, kind.CONTROL, *[kind.BYTE] * 256, *[kind.NORMAL] * _WORDS]
    tokens, inner = [*others, *(f"▁w{number}" for number in range(_WORDS))], 3 * hidden
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(SLOT_TOKENS)
    writer.add_embedding_length(hidden)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(hidden // _HEAD_DIM)
    writer.add_head_count_kv(hidden // _HEAD_DIM)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(_HEAD_DIM)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(kinds)
    rng, ones = np.random.default_rng(0), np.ones(hidden, np.float32)

    def matrix(rows: int, columns: int) -> np.ndarray:
        return 0.02 * rng.standard_normal((rows, columns), np.float32)

    output = matrix(len(tokens), hidden)
    # A lone byte token is invalid UTF-8, which fails the stream. At a logit of 0 it is never the greediest.
    output[: len(others)] = 0
    tensors = {"token_embd": matrix(len(tokens), hidden), "output_norm": ones, "output": output}
    for layer in range(layers):
        parts = {f"attn_{name}": matrix(hidden, hidden) for name in ("q", "k", "v", "output")}
        parts |= {f"ffn_{name}": matrix(inner, hidden) for name in ("gate", "up")}
        parts |= {"ffn_down": matrix(hidden, inner), "attn_norm": ones, "ffn_norm": ones}
        tensors |= {f"blk.{layer}.{name}": values for name, values in parts.items()}
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _is_ready(port: int) -> bool:
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection,
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(program: str, model: Path) -> Iterator[str]:
    """The server's URL, while it runs. Its log lies beside the model."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --alias tiny-llama -t 1 -np {SLOTS} -c {SLOTS * SLOT_TOKENS}"
    flags += f" -b {CHUNK} -ub {CHUNK} -fa off -ctk f32 -ctv f32 --cache-ram 0"
    log = model.with_suffix(".log")
    with log.open("wb") as file:
        server = subprocess.Popen([program, "-m", str(model), *flags.split()], stdout=file, stderr=file)
    try:
        deadline_s = time.monotonic() + _START_S
        while not _is_ready(port):
            if server.poll() is not None or time.monotonic() > deadline_s:
                raise RuntimeError(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
