import csv

import numpy as np
import pyarrow.parquet
import pytest

from perfmodel.errors import InputError
from perfmodel.workload import export_trace, ideal_hit_tokens, load_trace, synthetic_trace
from tests.workload.oracle import make_trace, requests

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")

SUFFIXES = ["csv", "jsonl", "parquet", "csv.gz", "jsonl.gz"]
NAMES = ("=1+1", "'=1+1", "<script>", "-x", "'tis", 'a,"b"\nc', "007", "2024-05-12", "null", "模型")


@pytest.fixture
def named():
    index = np.arange(len(NAMES))
    return make_trace(index + 1, class_index=index, class_names=NAMES, tier=index % 3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_synthetic_trace_round_trips(tmp_path, suffix):
    # Long enough to take more than one batch.
    trace = synthetic_trace("uniform").first(1200)
    export_trace(trace, tmp_path / f"t.{suffix}")
    again = load_trace(tmp_path / f"t.{suffix}")
    assert again.synthetic and requests(again) == requests(trace)
    assert np.array_equal(ideal_hit_tokens(again, 1), ideal_hit_tokens(trace, 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_class_names_and_tiers_round_trip(tmp_path, named, suffix):
    export_trace(named, tmp_path / f"t.{suffix}")
    again = load_trace(tmp_path / f"t.{suffix}")
    assert not again.synthetic and requests(again) == requests(named)


def test_csv_holds_no_formula(tmp_path, named):
    export_trace(named, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        cells = [row["class"] for row in csv.DictReader(file)]
    assert cells[:5] == ["'=1+1", "''=1+1", "<script>", "'-x", "'tis"]


def test_csv_holds_no_terminal_escape(tmp_path):
    names = ("\x1b]0;title\x07", "\x9b2J", "a\rb")
    export_trace(make_trace([1, 2, 3], class_index=np.arange(3), class_names=names), tmp_path / "t.csv")
    assert load_trace(tmp_path / "t.csv").class_names == (r"\x1b]0;title\x07", r"\x9b2J", r"a\rb")


def test_parquet_has_a_version_and_a_newer_one_is_refused(tmp_path, named):
    path, key = tmp_path / "t.parquet", b"perfmodel.trace.format_version"
    export_trace(named, path)
    table = pyarrow.parquet.read_table(path)
    assert table.schema.metadata[key] == b"1"
    pyarrow.parquet.write_table(table.replace_schema_metadata({key: b"2"}), path)
    with pytest.raises(InputError, match="Upgrade"):
        load_trace(path)


def test_an_unknown_suffix_writes_nothing(tmp_path, named):
    with pytest.raises(InputError, match=r"\.parquet"):
        export_trace(named, tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())
