"""Every `perfmodel` command and Python example in the docs runs, and every link leads somewhere.

A page's examples run in order, in one empty folder. A fenced block whose first line is `# NAME.toml`,
`# NAME.py` or `# NAME.csv` is saved there first.
"""

import re
import shlex
from pathlib import Path

import pytest

from tests.cli.running import run

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "profiling" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Inside a sentence, a command with no options is only a name.
IN_PROSE = re.compile(r"^ {4}(perfmodel .*)$|`(perfmodel [^`]*--[^`]*)`", re.MULTILINE)
IN_BLOCK = re.compile(r"^(?:\$ )?(?:\.venv/bin/)?(perfmodel .*)$", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def commands_in(text):
    blocks = "".join(body for _, body in FENCED.findall(text)).replace("\\\n", " ")
    prose = ["".join(groups) for groups in IN_PROSE.findall(FENCED.sub("", text))]
    return list(dict.fromkeys(IN_BLOCK.findall(blocks) + prose))


def shortened(command):
    """The command's arguments, on the first seconds of its trace."""
    words = shlex.split(command, comments=True)[1:]
    if words[0] in ("bound", "compare", "plan", "trace") and "--clients" not in words:
        words += ["--duration", "20s"]
    return shlex.join(words)


def test_commands_are_found_wherever_they_are_written():
    text = "Try `perfmodel --a`.\n\n    perfmodel b\n\n```sh\n$ .venv/bin/perfmodel c \\\n--d\n```\n"
    assert commands_in(text) == ["perfmodel c  --d", "perfmodel --a", "perfmodel b"]


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    blocks = FENCED.findall(text)
    for _, body in blocks:
        if named := re.match(r"# (\S+\.(?:toml|py|csv))\n", body):
            Path(named[1]).write_text(body, encoding="utf-8")
    for command in commands_in(text):
        assert run(shortened(command)).stdout
    names = {}
    for language, body in blocks:
        if language == "python":
            exec(compile(body, page.name, "exec"), names)


@each_page
def test_links_lead_somewhere(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
