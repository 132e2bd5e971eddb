"""The process that compiles policies beside a plan's first run."""

import os
import subprocess
import sys


def test_it_ends_with_its_parent_before_its_work_is_done(tmp_path):
    """A closed pipe is all that a parent leaves behind, whatever ended it."""
    command = [sys.executable, "-m", "perfmodel.planning.compiling", "cascade", "priced"]
    subprocess.run(command, input=b"", env=os.environ | {"PERFMODEL_CACHE_DIR": str(tmp_path)}, check=True)
    assert not list(tmp_path.glob("compiled/*/*priced*"))
