"""Reproducing any paper. Each has a subpackage whose `reproduce` gives its result and its page."""

import json
from importlib import import_module
from pathlib import Path

from perfmodel.errors import unknown_name
from perfmodel.papers.claims import Reproduction
from perfmodel.papers.pages import PAGE
from perfmodel.report.folder import Folder
from perfmodel.report.page import Marked

PAPERS = ("cascade", "llumnix")
FORMAT_VERSION = 1
_DIGITS = 5


def _rounded(number: str) -> float:
    return float(f"{float(number):.{_DIGITS}g}")


def paper_folder(paper: str, out: str | Path) -> Folder:
    opening = rf'\{{"paper":"{paper}","format_version":'
    return Folder(out, f"reproduce {paper}", [PAGE], {"results.json": opening}, ["figures"])


def reproduce_paper(paper: str, quick: bool, out: str | Path) -> Reproduction:
    if paper not in PAPERS:
        raise unknown_name("paper", paper, PAPERS)
    folder = paper_folder(paper, out)
    result, page = import_module(f"{__package__}.{paper}").reproduce(quick, str(folder.path))
    rounded = json.loads(json.dumps(result.to_dict()), parse_float=_rounded)
    del rounded["out"]
    stored = json.dumps({"paper": paper, "format_version": FORMAT_VERSION} | rounded, separators=(",", ":"))
    # A paper's page holds no user's text, so all of its paragraphs may have marks.
    marked = (Marked(block) if isinstance(block, str) else block for block in page)
    folder.write(marked, {"results.json": stored + "\n"})
    return result
