import gzip

import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.tabular import read_table

CLEAN = "time_s,size,name\n0.5,1024,café\n1234.125,7,b\n"
LINES = '{"time_s": 0.5, "size": 1024, "name": "café"}\n{"time_s": 1234.125, "size": 7, "name": "b"}\n'
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "time_s;size;name\n0,5;1.024;café\n1.234,125;7;b\n",
    "thousands commas": 'time_s,size,name\n0.5,"1,024",café\n"1,234.125",7,b\n',
    "other case": CLEAN.replace("time_s,size", "Time S,SIZE"),
    "padded": CLEAN.replace(",", " , ").replace("café", '"café"'),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": 'Sizes, "as" measured,,\n\n' + CLEAN,
    "whole floats": CLEAN.replace("1024", "1024.0"),
    "trailing delimiters": CLEAN.replace("café", "café,"),
    "notes on two lines": 'time_s,size,name,note\n0.5,1024,café,"a,b,\nc,d"\n1234.125,7,b,\n',
    "json": LINES,
    "json, cr": LINES.replace("\n", "\r"),
    "json, loose": "\n" + LINES.replace("1024", '"1024"').replace('"size": 7', '"Size": 7.0'),
    "json array": "[" + LINES.replace("}\n{", "},\n{") + "]",
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t", ["time_s", "size", "name", "ids"], ["name", "ids"])

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, form):
    table = read(FORMS[form])
    assert table.numbers("time_s").tolist() == [0.5, 1234.125]
    assert table.counts("size", 9999).tolist() == [1024, 7]
    index, names = table.labels("name")
    assert (index.tolist(), names) == ([1, 0], ("b", "café"))


@pytest.mark.parametrize("name", ["café", "€", "Größe", "œuvre"])
def test_windows_1252_is_flagged_and_utf_8_is_never_taken_for_it(read, name, recwarn):
    text = CLEAN.replace("café", name)
    assert set(read(text).labels("name")[1]) == {"b", name} and not recwarn
    with pytest.warns(PerfmodelWarning, match=r"windows-1252"):
        assert set(read(text.encode("cp1252")).labels("name")[1]) == {"b", name}


def test_names_in_an_unknown_encoding_stay_distinct(read):
    with pytest.warns(PerfmodelWarning, match="not UTF-8"):
        assert len(read(b"size,name\n1,\x81\n2,\x8d\n").labels("name")[1]) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\ntime_s,size\n1,2\n\n3\n", r"row 2 \(line 5\): its cell count is 1"),
        ("time_s,size\n1,2\n3,4,5\n", r"row 2 \(line 3\): its cell count is 3"),
        ("time_s,size\n,\n1,2\n3,many\n", r"row 2 \(line 4\): size is 'many'"),
        ('time_s,size,note\n1,2,"a\n3,4,b\n', r"row 1 \(line 2\): a quote is not closed"),
        ("time_s;size\n1;2.000\n", "decimals or thousands"),
        ("time_s,size,Size\n1,2,3\n", "more than one size"),
        ('{"size": 1}\n\n{"size": true}\n', r"row 2 \(line 3\): size is 'true'"),
        ('{"size": 1}\n{"size": [1]}\n', r"row 2 \(line 2\): size"),
        ('{"size": 1}\n{}\n', r"row 2 \(line 2\): size is missing"),
        ('{"size": 1}\nnull\n', r"row 2 \(line 2\)"),
        ('# note\n{"size": 1}\n', "line 1.*not valid JSON"),
        ("", "is empty"),
        ("time_s,size\n", "no rows"),
        (CLEAN.encode("utf-16")[:-1], "not text"),
        (b"PK\x03\x04\0\0", "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).counts("size", 9999)


@pytest.mark.parametrize(
    "stamps",
    [
        ("2024-05-13T09:00:00Z", "2024-05-13T11:00:01.5+02:00"),
        ("2024/5/13 9:00:00", "2024/5/13 9:00:01.5"),
        ("13.05.2024 09:00:00", "13.05.2024 09:00:01,5"),
        ("5/13/2024 9:00:00", "5/13/2024 9:00:01.500"),
    ],
)
def test_date_stamps(read, stamps):
    table = read("time_s;size\n" + "".join(f"{stamp};1\n" for stamp in stamps))
    assert table.instants_ns("time_s").tolist() == [1_715_590_800 * 10**9, 17_155_908_015 * 10**8]


@pytest.mark.parametrize(
    "stamps", [("01/02/2024 09:00:00",), ("2024-05-13 09:00:00", "2024-05-13 09:00:01Z")]
)
def test_ambiguous_date_stamps_are_refused(read, stamps):
    with pytest.raises(InputError, match=f"row {len(stamps)} "):
        read("time_s,size\n" + "".join(f"{stamp},1\n" for stamp in stamps)).instants_ns("time_s")


@pytest.mark.parametrize("cell", ['"[1, -2]"', "1 18446744073709551614", "1.0;-2"])
def test_id_lists(read, cell):
    counts, ids = read(f"size,ids\n1,[]\n1,{cell}\n1,\n").id_lists("ids")
    assert (counts.tolist(), ids.tolist()) == ([0, 2, 0], [1, 2**64 - 2])


@pytest.mark.parametrize(
    "ids", ["[1.5]", "[1.2e18]", "[18446744073709551616]", "[null]", '"abc"', "[[1], [2]]"]
)
def test_ids_that_may_have_lost_bits_are_refused(read, ids):
    with pytest.raises(InputError, match=r"row 2 .*64-bit"):
        read(f'{{"ids": [1, 2]}}\n{{"ids": {ids}}}\n').id_lists("ids")
