"""Sends requests to the server, and notes when each piece of an answer comes."""

import http.client
import json
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from perfmodel_profiling.endpoint.address import KEY_VARIABLE, Address
from perfmodel_profiling.endpoint.events import (
    DROPPED,
    HTTP_ERROR,
    NO_CONNECTION,
    TIME_OUT,
    Reply,
    error_text,
    read_reply,
)

_READ_BYTES = 2**16
_LONGEST_PAGE_BYTES = 2**24
_PAGE_TIMEOUT_S = 30.0
_NETWORK_ERRORS = (OSError, http.client.HTTPException, ValueError)


@dataclass(frozen=True)
class Client:
    address: Address
    timeout_s: float
    model: str = ""
    counts_chunks: bool = False
    """Whether the server can put its count of tokens in every chunk."""

    def page(self, path: str) -> tuple[bytes, str]:
        """A page's content, or else what went wrong."""
        try:
            with closing(self.address.connection(min(self.timeout_s, _PAGE_TIMEOUT_S))) as connection:
                connection.request("GET", self.address.root + path, headers=self.address.headers)
                with connection.getresponse() as response:
                    if response.status == 200:
                        return response.read(_LONGEST_PAGE_BYTES), ""
                    return b"", self.address.scrubbed(_refusal(response))
        except _NETWORK_ERRORS as error:
            return b"", self.address.scrubbed(error) or type(error).__name__

    def body(self, prompt: Sequence[int], outputs: int) -> bytes:
        options = {"include_usage": True} | ({"continuous_usage_stats": True} if self.counts_chunks else {})
        fixed = {"temperature": 0, "ignore_eos": True, "stream": True, "stream_options": options}
        named = {"model": self.model} if self.model else {}
        return json.dumps({**named, "prompt": prompt, "max_tokens": outputs, **fixed}).encode()

    def complete(self, body: bytes, outputs: int, on_data: Callable[[], None] = lambda: None) -> Reply:
        """A failure is a reply too. Parsing waits for the end, so that it delays no stream's clock."""
        pieces: list[tuple[float, bytes]] = []
        sent_s, broken, otherwise = time.perf_counter(), None, NO_CONNECTION
        try:
            with closing(self.address.connection(self.timeout_s)) as connection:
                connection.connect()
                otherwise = DROPPED
                if refusal := self._stream(connection, body, sent_s + self.timeout_s, pieces, on_data):
                    broken = Reply(sent_s, HTTP_ERROR, refusal)
        except TimeoutError:
            broken = Reply(sent_s, TIME_OUT, f"not finished in {self.timeout_s:g} s (--timeout)")
        except _NETWORK_ERRORS as error:
            broken = Reply(sent_s, otherwise, f"{type(error).__name__}: {error}")
        reply = read_reply(sent_s, pieces, outputs, broken)
        reply.detail = self.address.scrubbed(reply.detail)
        return reply

    def _stream(
        self,
        connection: http.client.HTTPConnection,
        body: bytes,
        deadline_s: float,
        pieces: list[tuple[float, bytes]],
        on_data: Callable[[], None],
    ) -> str:
        socket = connection.sock
        connection.request("POST", f"{self.address.root}/v1/completions", body, self.address.headers)
        with connection.getresponse() as response:
            if response.status != 200:
                return _refusal(response)
            if "json" in response.getheader("Content-Type", ""):
                return f"200, but no stream: {error_text(response.read(_READ_BYTES))}"
            while not response.isclosed():
                if (left_s := deadline_s - time.perf_counter()) <= 0:
                    raise TimeoutError
                socket.settimeout(left_s)
                if not (piece := response.read1(_READ_BYTES)):
                    break
                pieces.append((time.perf_counter(), piece))
                if b"}" in piece:
                    on_data()
                if piece.endswith(b"data: [DONE]\n\n"):
                    break
        return ""


def _refusal(response: http.client.HTTPResponse) -> str:
    if response.status in (401, 403):
        # The body is left out: it often quotes the key, masked in a way of its own.
        return f"{response.status}, not authorised. Set {KEY_VARIABLE} to the server's key"
    if 300 <= response.status < 400:
        return f"{response.status}, a redirect, which is not followed. Give the final address as --url"
    return f"{response.status}: {error_text(response.read(_READ_BYTES))}"


class Stream(threading.Thread):
    """One request under way. Its thread is a daemon, so that Ctrl-C does not wait for the server."""

    reply: Reply

    def __init__(self, client: Client, prompt: Sequence[int], outputs: int) -> None:
        super().__init__(daemon=True)
        self._client, self._body, self._outputs = client, client.body(prompt, outputs), outputs
        self.answering = threading.Event()
        """Set by the first chunk, or by a failure."""

    def run(self) -> None:
        try:
            self.reply = self._client.complete(self._body, self._outputs, self.answering.set)
        finally:
            self.answering.set()

    def result(self) -> Reply:
        self.join()
        return self.reply
