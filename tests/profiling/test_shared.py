import csv
import json
import os
import signal
from types import SimpleNamespace

import pytest
from perfmodel_profiling import ProfileError, cli
from perfmodel_profiling.journal import Journal
from perfmodel_profiling.outputs import Provenance, write_table, write_text

POINTS = [{"size": size} for size in range(4)]


def test_a_journal_resumes_after_a_torn_line_and_retries_failures(tmp_path):
    journal = Journal(tmp_path, "kernels", {"tp": 4})
    journal.record(POINTS[0], {"seconds": 1.0})
    journal.record(POINTS[1], {"failure": "out of memory"})
    with journal.path.open("a") as file:
        file.write('[{"size": 2}, {"sec')
    Journal(tmp_path, "kernels", {"tp": 4}).measure("Timing", POINTS, lambda point: {"seconds": 2.0})
    results = Journal(tmp_path, "kernels", {"tp": 4}).results
    assert results == [(point, {"seconds": s}) for point, s in zip(POINTS, (1, 2, 2, 2), strict=True)]


def test_a_journal_of_other_settings_or_a_damaged_one_is_refused(tmp_path):
    Journal(tmp_path, "kernels", {"tp": 4}).record(POINTS[0], {"seconds": 1.0})
    with pytest.raises(ProfileError, match="another tp: 4, not 8"):
        Journal(tmp_path, "kernels", {"tp": 8})
    (tmp_path / "kernels.journal").write_text("[1]\n")
    with pytest.raises(ProfileError, match="cannot be resumed"):
        Journal(tmp_path, "kernels", {"tp": 4})


def test_tables_carry_their_versions_and_no_formula(tmp_path):
    path = write_table(
        tmp_path, "norm", [{"seconds": 0.5}], Provenance("=1+1", "cuda", "driver 5", "torch 2")
    )
    (row,) = csv.DictReader(path.read_text().splitlines())
    assert (row["format_version"], row["device"], row["libraries"]) == ("1", "'=1+1", "torch 2, driver 5")
    with pytest.raises(ProfileError, match="Cannot write"):
        write_text(path / "under-a-file", "")


def test_json_is_alone_on_stdout_and_errors_exit_with_2(tmp_path, capsys):
    assert cli.main(["kernels", "--out", str(tmp_path / "new"), "--dry-run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tp"] == 4
    assert not (tmp_path / "new").exists()
    assert cli.main(["kernels", "--out", str(tmp_path), "--model", "\x1b[2J"]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "is unknown" in printed.err and "\x1b" not in printed.err


def test_sigterm_unwinds_as_ctrl_c_does(tmp_path, monkeypatch, capsys):
    def run(out):
        assert signal.getsignal(signal.SIGTERM) is not before
        os.kill(os.getpid(), signal.SIGTERM)

    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(cli, "harness", lambda name: SimpleNamespace(add_arguments=id, run=run))
    assert cli.main(["kernels", "--out", str(tmp_path)]) == 130
    assert "resume" in capsys.readouterr().err and signal.getsignal(signal.SIGTERM) is before
