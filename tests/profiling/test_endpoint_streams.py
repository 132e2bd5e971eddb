"""One request: its bytes, its failures, and its credentials."""

import json

import pytest
from perfmodel_profiling import ProfileError, endpoint
from perfmodel_profiling.cli import main
from perfmodel_profiling.endpoint.address import address_of
from perfmodel_profiling.endpoint.client import Client
from perfmodel_profiling.endpoint.events import Reply, read_reply
from perfmodel_profiling.endpoint.sweep import step_of

from tests.profiling.scripted_server import ScriptedServer

pytestmark = pytest.mark.usefixtures("clock")

KEY = "sk-Zq8w7Lm3/Xv5Tb1Nc9Ry"
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}


def event(text=None, finish=None, end="\n\n", **more):
    choices = [] if text is None else [{"text": text, "finish_reason": finish}]
    return f"data: {json.dumps({'choices': choices, **more}, ensure_ascii=False)}{end}".encode()


def ask(server, outputs=4, timeout_s=30.0):
    client = Client(address_of(server.url), timeout_s, "scripted")
    return client.complete(client.body([5, 6, 7], outputs), outputs)


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n"])
def test_a_token_counts_when_its_last_byte_comes_wherever_the_stream_is_split(end):
    # The middle token has no text, as with part of a character. The closing chunk is no token.
    tokens = [b": ping\n\n" + event("é", end=end), event("", end=end), event("z", end=end)]
    raw = b"".join(tokens) + event("", "length", end, usage=USAGE) + f"data: [DONE]{end}".encode()
    ends = [len(b"".join(tokens[:count])) for count in (1, 2, 3)]
    for cut in range(len(raw)):
        reply = read_reply(0.0, [(1.0, raw[:cut]), (2.0, raw[cut:])], 3, None)
        assert (reply.failure, reply.input_tokens, reply.cached_tokens) == ("", 7, 2)
        assert reply.marks == [(1.0 if at <= cut else 2.0, made) for made, at in enumerate(ends, 1)]


def test_a_count_in_every_chunk_is_believed():
    pieces = [
        (at_s, event("x", usage={"prompt_tokens": 7, "completion_tokens": made}))
        for at_s, made in ((1.0, 3), (2.0, 4), (3.0, 9))
    ]
    assert read_reply(0.0, [*pieces, (4.0, b"data: [DONE]\n\n")], 9, None).marks == [(1, 3), (2, 4), (3, 9)]


@pytest.mark.parametrize(
    ("tail", "failure"),
    [
        (b'error: {"code": 500, "message": "bad UTF-8"}\n\n', "error in the stream"),
        (b'data: {"object": "error", "message": "no memory"}\n\n', "error in the stream"),
        (b"data: {not json\n\n", "error in the stream"),
        (event("", "abort", usage=USAGE), "error in the stream"),
        (event("y", usage=USAGE), "dropped stream"),
        (event("y", "length", usage=USAGE)[:-9], "dropped stream"),
        (event(usage={"prompt_tokens": "7"}) + b"data: [DONE]\n\n", "no usage"),
    ],
)
def test_a_stream_that_goes_wrong_has_no_times(tail, failure):
    reply = read_reply(0.0, [(1.0, event("x")), (2.0, tail)], 3, None)
    assert (reply.failure, reply.marks) == (failure, [])


def test_a_step_is_timed_only_while_every_stream_decodes():
    alone, together = [(0.1 * n, n + 1) for n in range(10)], [(1 + 0.5 * n, 11 + n) for n in range(9)]
    late = [(1 + 0.5 * n, 1 + n) for n in range(9)] + [(5 + 0.1 * n, 9 + n) for n in range(1, 9)]
    replies = [Reply(0, input_tokens=100, marks=marks) for marks in (alone + together, late)]
    assert step_of(replies) == {"seconds": 0.5, "context": 200 + 15 + 5}
    assert step_of([Reply(0, marks=alone), Reply(0, marks=late)])["failure"] == "not run together"


def test_split_chunks_of_several_tokens_over_a_socket():
    with ScriptedServer() as server:
        server.bytes_a_write, server.tokens_a_chunk = 3, 4
        reply = ask(server, outputs=9)
    assert (reply.failure, reply.output_tokens) == ("", 9)
    assert [made for _, made in reply.marks] == [1, 5, 9]
    assert [at_s - reply.sent_s for at_s, _ in reply.marks] == pytest.approx([0.01, 0.018, 0.026])


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (None, ""),
        (500, "HTTP error"),
        ("error", "error in the stream"),
        ("drop", "dropped stream"),
        ("cut", "cut output"),
        ("no usage", "no usage"),
        ("hang", "time-out"),
    ],
)
@pytest.mark.parametrize("is_chunked", [True, False])
def test_failures_are_named(fault, failure, is_chunked):
    with ScriptedServer() as server:
        server.fault, server.is_chunked = lambda _: fault, is_chunked
        assert ask(server).failure == failure


@pytest.mark.parametrize("fault", [None, "hang"])
def test_a_stream_that_trickles_on_or_stalls_ends_at_the_time_limit(fault, clock):
    with ScriptedServer(gap_s=7) as server:
        server.fault = lambda _: fault
        reply = ask(server, outputs=50, timeout_s=30)
    assert (reply.failure, clock.now_s - reply.sent_s) == ("time-out", pytest.approx(30))


@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_reach_the_server_and_no_file_or_screen(in_url, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "" if in_url else KEY)
    (trace := tmp_path / "t.csv").write_text("arrival_s,input_tokens,output_tokens\n0,9,2\n0,32,2\n0,33,2\n")
    models = {"data": [{"id": "scripted", "owned_by": "sglang"}]}
    pages = {"/v1/models": models, "/get_server_info": {"version": "0.5", "api_key": KEY}}
    with ScriptedServer(pages=pages) as server:
        server.fault = lambda request: {32: 400, 33: "error", 64: 401, 128: 500}.get(len(request["prompt"]))
        url = server.url.replace("//", f"//me:{KEY.replace('/', '%2F')}@") if in_url else server.url
        for more in (["--quick", "--max-input", "128"], ["--trace", str(trace)], ["--dry-run"]):
            assert main(["endpoint", "--url", url, "--out", str(tmp_path), *more]) == 0
    (sent,) = set(server.authorizations)
    assert sent == ("Basic bWU6c2stWnE4dzdMbTMvWHY1VGIxTmM5Unk=" if in_url else f"Bearer {KEY}")
    kept = "".join([*capsys.readouterr(), *(path.read_text() for path in tmp_path.iterdir())])
    assert "[hidden]" in kept
    assert not any(piece in kept for piece in (KEY[3:11], KEY[-8:], sent[-16:]))


def test_a_key_that_is_echoed_cut_or_escaped_is_hidden_too(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = address_of("http://127.0.0.1:1")
    assert address.scrubbed(f"key {KEY[:12]}...") == "key [hidden]..."
    assert address.scrubbed(KEY.replace("/", "\\/")) == "[hidden]\\[hidden]"
    assert KEY not in repr(address)


def test_a_redirect_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ScriptedServer() as server, ScriptedServer() as elsewhere:
        server.fault, server.redirect_to = lambda _: 307, f"{elsewhere.url}/v1/completions"
        with pytest.raises(ProfileError, match="redirect"):
            endpoint.run(tmp_path, url=server.url)
    assert elsewhere.authorizations == []


@pytest.mark.parametrize("url", ["me:{}@host", "http://me:{}@host:port", "http://host/?key={}", "http://[{}"])
def test_a_bad_url_is_not_repeated(url):
    with pytest.raises(ProfileError, match="--url") as caught:
        address_of(url.format(KEY))
    assert KEY[:8] not in str(caught.value)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/completions"])
def test_a_url_may_end_as_clients_write_it(path):
    assert address_of(f"https://host/llm{path}").url == "https://host:443/llm"
