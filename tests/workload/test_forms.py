"""Every format that is a table, in every form that a spreadsheet may save it in."""

import gzip

import pytest

from perfmodel.workload import load_trace
from tests.workload.oracle import requests
from tests.workload.test_readers import ROWS, TABLES, expected

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")


def text(rows, delimiter=",", ending="\n", spell=str):
    return "".join(delimiter.join(map(spell, row)) + ending for row in rows)


def decimal_comma(cell):
    return str(cell).replace(".", ",")


FORMS = {
    "byte-order mark": lambda rows: "\ufeff" + text(rows),
    "CRLF": lambda rows: text(rows, ending="\r\n"),
    "semicolons": lambda rows: text(rows, ";", spell=decimal_comma),
    "letter case": lambda rows: text([map(str.swapcase, rows[0]), *rows[1:]]),
    "padded": lambda rows: text(rows, spell=lambda cell: f"  {cell} "),
    "empty rows": lambda rows: text(rows, ending="\n\n" + "," * (len(rows[0]) - 1) + "\n"),
    "title": lambda rows: "Requests, week 52\n\n" + text(rows),
    "counts as floats": lambda rows: text(rows, spell=lambda cell: f"{cell}{'.0' * isinstance(cell, int)}"),
    "out of order": lambda rows: text([rows[0], *rows[:0:-1]]),
    "gzip": lambda rows: gzip.compress(text(rows).encode()),
    "all at once": lambda rows: "\ufeffRequests\r\n" + text(rows, " ; ", "\r\n\r\n", decimal_comma),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layout", TABLES)
def test_each_form_gives_the_clean_result(tmp_path, layout, form):
    record, options = TABLES[layout]
    records = [record(*row) for row in ROWS]
    content = FORMS[form]([list(records[0]), *(list(each.values()) for each in records)])
    (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert requests(load_trace(tmp_path / "t", **options)) == expected(ROWS)
