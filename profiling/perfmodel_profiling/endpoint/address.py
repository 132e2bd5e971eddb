"""Where the server is, and the credentials that go to it and nowhere else."""

import base64
import http.client
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from perfmodel_profiling import ProfileError

KEY_VARIABLE = "OPENAI_API_KEY"
_TELLING_CHARACTERS = 8
_LONGEST_TEXT = 300
_EXAMPLE = "such as http://127.0.0.1:8000"


@dataclass(frozen=True)
class Address:
    """`http.client` follows no redirect and uses no proxy, so only this host sees the credentials."""

    scheme: str
    host: str
    port: int
    root: str
    """The path before /v1."""
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    @property
    def url(self) -> str:
        """Without credentials."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.scrubbed(self.root)}"

    def connection(self, timeout_s: float) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self.scheme == "https" else http.client.HTTPConnection
        return kind(self.host, self.port, timeout=timeout_s)

    def scrubbed(self, text: object) -> str:
        """A server's words, short and fit to keep. It may echo a secret cut or escaped, so pieces go too."""
        words = str(text)[: 4 * _LONGEST_TEXT]
        letters = list(words)
        for secret in self.secrets:
            size = min(_TELLING_CHARACTERS, len(secret))
            pieces = {secret[start : start + size] for start in range(len(secret) - size + 1)}
            for start in range(len(words)):
                if words[start : start + size] in pieces:
                    letters[start : start + size] = "\0" * size
        kept = " ".join(re.sub("\0+", "[hidden]", "".join(letters)).split())
        return kept[:_LONGEST_TEXT].encode(errors="replace").decode()


def address_of(url: str) -> Address:
    """No message repeats `url`, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        port = parts.port or (443 if parts.scheme == "https" else 80)
        (parts.hostname or "").encode("idna")
    except (ValueError, AttributeError):
        raise ProfileError(f"--url has a bad host or port. Give the server's address, {_EXAMPLE}.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ProfileError(f"--url must start with http:// or https:// and name a host, {_EXAMPLE}.")
    if parts.query or parts.fragment or re.search(r"[^!-~]|@", parts.path) or " " in parts.hostname:
        raise ProfileError(
            f"--url takes a host, a port and a plain path, {_EXAMPLE}. A key goes in {KEY_VARIABLE}."
        )
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if re.search(r"[^ -~]", key):
        raise ProfileError(f"{KEY_VARIABLE} holds a character that no HTTP header can carry. Set it again.")
    headers, secrets = {"Content-Type": "application/json"}, [key]
    if parts.username or parts.password:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers["Authorization"] = f"Basic {encoded}"
        secrets += [encoded, password or user, parts.password or ""]
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    root = re.sub(r"(/v1(/(chat/)?completions)?)?/*$", "", parts.path, count=1)
    return Address(parts.scheme, parts.hostname, port, root, headers, tuple(filter(None, secrets)))
