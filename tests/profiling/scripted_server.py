"""An OpenAI-compatible server on loopback whose delays are known, and which misbehaves on request.

It never sleeps, and only a client on the fake clock can read it.
"""

import json
import math
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.profiling.fake_clock import FRAME

VOCAB = 50_000


class ScriptedServer(ThreadingHTTPServer):
    """TTFT is `first_s` plus `token_s` for each uncached token. Later tokens come `gap_s` apart."""

    request_queue_size = 64

    def __init__(self, first_s=0.01, token_s=0.0, gap_s=0.002, pages=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.first_s, self.token_s, self.gap_s = first_s, token_s, gap_s
        self.pages = {"/v1/models": {"data": [{"id": "scripted", "meta": {"n_vocab": VOCAB}}]}} | (
            pages or {}
        )
        self.fault, self.is_chunked = lambda request: None, True
        self.reports_hits, self.tokens_a_chunk, self.bytes_a_write = True, 1, 2**20
        self.requests, self.hits, self.authorizations, self.redirect_to = [], [], [], ""
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _shared(one, other):
    pairs = list(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.due_s, write = 0.0, self.wfile.write
        self.wfile.write = lambda data: data and write(FRAME.pack(self.due_s, len(data)) + data)
        with suppress(OSError):
            self.handle_one_request()

    def whole(self, status, content, **headers):
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.authorizations.append(self.headers["Authorization"])
        self.whole(200 if self.path in self.server.pages else 404, self.server.pages.get(self.path, {}))

    def event(self, content):
        data = f"data: {content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)}\n\n"
        raw, size = data.encode(), self.server.bytes_a_write
        for piece in (raw[start : start + size] for start in range(0, len(raw), size)):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece) if self.server.is_chunked else piece)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            prompt = request["prompt"]
            shared = (_shared(prompt, each["prompt"]) for each in server.requests)
            cached = min(max(shared, default=0), len(prompt) - 1)
            server.requests.append(request)
            server.hits.append(cached)
            server.authorizations.append(self.headers["Authorization"])
        fault, error = server.fault(request), {"error": {"message": f"bad {self.headers['Authorization']}"}}
        if isinstance(fault, int):
            return self.whole(fault, error, Location=server.redirect_to)
        self.send_response(200)
        if server.is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        first_s = server.first_s + server.token_s * (len(prompt) - cached)
        outputs = request["max_tokens"] // 2 if fault == "cut" else request["max_tokens"]
        for made in range(0, outputs, server.tokens_a_chunk):
            self.due_s = first_s + made * server.gap_s
            self.event({"choices": [{"text": " é", "finish_reason": None}]})
            if fault == "hang":
                self.due_s = math.inf
                break
            if fault == "error":
                self.event(error)
                self.event("[DONE]")
            if fault in ("drop", "error"):
                return None
        self.event({"choices": [{"text": "", "finish_reason": "length"}]})
        usage = {"prompt_tokens": len(prompt), "completion_tokens": outputs}
        usage["prompt_tokens_details"] = {"cached_tokens": cached} if server.reports_hits else None
        if fault != "no usage":
            self.event({"choices": [], "usage": usage})
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n" * server.is_chunked)
        return None
