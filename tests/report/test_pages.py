"""The page model in its three renderers, the rounding of shares, and the folders that pages go to."""

import subprocess
import sys
from fractions import Fraction
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from perfmodel import InputError
from perfmodel.papers.reproduction import paper_folder
from perfmodel.report.html import html
from perfmodel.report.markdown import markdown
from perfmodel.report.page import Answer, Bullets, Details, Entries, Fact, Figure, Heading, Marked, Table
from perfmodel.report.pages.accuracy import accuracy_folder
from perfmodel.report.pages.report_folder import report_folder
from perfmodel.report.terminal import show
from perfmodel.report.theme import panel
from perfmodel.report.wording import at_most, percent, relative_error

NAMES = [
    "<script>x</script>",
    "=1+1",
    "[red]a[/red]",
    "[a](b)",
    "_a|b*c*",
    "`a`",
    "# a",
    "- a",
    "1. a",
    "&lt;",
]
SPELLED_OUT = {"a\x1b[2J\nb": "a\\x1b[2J\\nb"}


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def in_a_browser(page):
    """The Markdown as a CommonMark parser reads it, and the body of the HTML."""
    return Parsed(MarkdownIt().enable("table").render(markdown(page))), Parsed(html(page).split("<body>")[1])


def page_of(name):
    blocks = [Heading(name, 1), Answer(name), name, Details([name]), Fact(name, name, name), Bullets([name])]
    return [*blocks, Entries([(name, name), ("", name)]), Table([[name], [name]], [name])]


@pytest.mark.parametrize(("name", "shown"), [*zip(NAMES, NAMES, strict=True), *SPELLED_OUT.items()])
def test_a_users_text_stays_text_in_every_block_and_renderer(name, shown, capsys):
    show(page_of(name))
    assert capsys.readouterr().out.count(shown) == 14
    for found, plain in zip(in_a_browser(page_of(name)), in_a_browser(page_of("plain")), strict=True):
        assert found.text.count(shown) == 14
        assert found.tags == plain.tags


def test_marks_are_obeyed_only_in_marked_text(capsys):
    page = [Marked("**a** `b` [c](d)")]
    show(page)
    assert capsys.readouterr().out == "a b c\n"
    assert all({"strong", "code", "a"} <= set(each.tags) for each in in_a_browser(page))


def test_a_figure_is_drawn_once_and_only_where_it_is_seen(tmp_path, capsys):
    drawn = []
    page = [Figure("figures/load.svg", "The load", lambda: panel(drawn.append))]
    show(page)
    assert (capsys.readouterr().out, drawn) == ("The load\n", [])
    report_folder(tmp_path, "plan").write(page)
    assert len(drawn) == 1 and "<svg" in (tmp_path / "figures/load.svg").read_text()


def test_a_log_axis_has_plain_numbers_though_mathematics_is_off():
    figure = Figure("a.svg", "", lambda: panel(lambda ax: ax.loglog([0.01, 1000], [1, 5])))
    labels = {text.strip() for text in ElementTree.fromstring(figure.image).itertext()}
    assert {"0.01", "1,000", "2"} <= labels and not any("$" in text for text in labels)


def test_a_column_with_no_value_is_left_out():
    table = Table.of([{"a": "1", "b": None, "c": None}, {"a": "2", "b": None, "c": "3"}])
    assert table.rows == [["a", "c"], ["1", "-"], ["2", "3"]]


@pytest.mark.parametrize("requests", [7, 1000, 8897])
def test_a_share_never_reads_as_more_than_it_is(requests):
    for met in range(requests + 1):
        exact = Fraction(100 * met, requests)
        for words in (percent(met / requests), percent(1 - (requests - met) / requests)):
            shown = Fraction(words.strip("<>%"))
            assert 0 < exact < shown if words[0] == "<" else shown <= exact < shown + Fraction(1, 10)
            assert (words == "0.0%", words == "100.0%") == (met == 0, met == requests)


def test_shares_at_the_edges():
    shares = (0.9899, 0.99, 1 - 1e-15, 1e-15, None)
    assert list(map(percent, shares)) == ["98.9%", "99.0%", ">99.9%", "<0.1%", "-"]
    assert [percent(share, decimals=0) for share in (0.996, 0.29, 1)] == [">99%", "29%", "100%"]


def test_a_bound_is_rounded_up():
    assert [at_most(share) for share in (0.98901, 0.29, 0.99999, 0)] == ["99.0%", "29.0%", "100.0%", "0.0%"]


def test_an_error_is_not_rounded_down():
    assert (relative_error(0.0899), relative_error(0.0899, "+")) == ("9.0%", "+9.0%")


@pytest.mark.parametrize(
    ("claim", "name", "opening"),
    [
        (accuracy_folder, "README.md", "<!-- Written by `perfmodel validate`, which replaces it. -->\n\n#"),
        (lambda out: paper_folder("llumnix", out), "results.json", '{"paper":"llumnix","format_version":1,'),
        (
            lambda out: report_folder(out, "plan"),
            "report.html",
            "<!DOCTYPE html>\n<!-- Written by `perfmodel plan`, which replaces it. -->\n<html",
        ),
    ],
)
def test_a_file_of_version_1_is_ours_until_a_user_replaces_it(claim, name, opening, tmp_path):
    (tmp_path / name).write_text(opening)
    folder = claim(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        folder.write(["A page."])
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]


def test_nothing_that_draws_is_loaded_until_a_report_is_written():
    script = "import sys, perfmodel.api, perfmodel.cli; print(*{'matplotlib', 'jinja2'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == ""
