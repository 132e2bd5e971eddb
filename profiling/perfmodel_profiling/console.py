"""Progress and warnings, on stderr."""

import sys
import time

_LOG_EVERY_S = 10.0


def printable(text: str) -> str:
    """With no control character that a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def flag_of(option: str) -> str:
    return "--" + option.replace("_", "-")


def tell(label: str, text: str) -> None:
    start = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{start}{label}: {printable(text)}", file=sys.stderr, flush=True)


class Progress:
    """One line that is redrawn on a terminal. A batch job's log gets a new line now and then."""

    def __init__(self, what: str, total: int) -> None:
        self.what, self.total = what, total
        self.started_s = self.logged_s = time.monotonic()

    def update(self, done: int) -> None:
        now_s = time.monotonic()
        left_s = (now_s - self.started_s) / max(done, 1) * (self.total - done) * bool(done)
        line = f"{self.what}: {done:,} of {self.total:,}" + (
            f", about {left_s:,.0f} s left" if left_s else ""
        )
        if sys.stderr.isatty() and done < self.total:
            print(f"\r\x1b[K{printable(line)}", end="", file=sys.stderr, flush=True)
        elif done in (0, self.total) or now_s - self.logged_s > _LOG_EVERY_S:
            self.logged_s = now_s
            tell("Working", line)
