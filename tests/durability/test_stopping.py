"""Ctrl-C and closed pipes. benchmarks/interrupts.py measures the delays."""

import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from perfmodel.sim.run import SECONDS_PER_CALL, call_sizes

SCRIPT = """
import hashlib, signal, sys, time
from perfmodel import files
from perfmodel.cli import stopping, terminal
from perfmodel.errors import InputError

def ready():
    print("ready", flush=True)

def in_native_code():
    ready()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

def in_a_write():
    with files.atomic_path("file") as scratch:
        scratch.write_text("half")
        ready()
        time.sleep(600)

def where_a_library_renames_it():
    try:
        ready()
        time.sleep(600)
    except KeyboardInterrupt:
        raise InputError("it failed")

def where_a_library_drops_it():
    class Callback:
        def __del__(self):
            ready()
            time.sleep(600)
    Callback()
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)
with stopping.cleanly(), terminal.working():
    globals()[sys.argv[1]]()
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


@pytest.mark.parametrize(
    "where",
    [
        "in_native_code",
        "in_a_write",
        "where_a_library_renames_it",
        "where_a_library_drops_it",
    ],
)
def test_ctrl_c_ends_the_command_in_silence(where, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", SCRIPT, where]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "")
        finally:
            process.kill()
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())


def test_workers_do_not_hear_ctrl_c():
    from joblib.externals.loky import ProcessPoolExecutor

    from perfmodel.analysis.planning.sweep import _deaf_children

    with ProcessPoolExecutor(1) as pool:
        with _deaf_children():
            blocked = pool.submit(signal.pthread_sigmask, signal.SIG_BLOCK, [])
        assert signal.SIGINT in blocked.result()
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_the_engine_returns_as_often_when_events_are_slow():
    now_s = 0.0
    sizes = call_sizes(100_000, lambda: now_s)
    for event_s, settled in ((1e-7, 100_000), (1e-3, SECONDS_PER_CALL / 1e-3), (1e-7, 100_000)):
        for events in islice(sizes, 15):
            now_s += events * event_s
        assert events == pytest.approx(settled, abs=1)


def command_writing_to(stdout, *arguments):
    command = [sys.executable, "-m", "perfmodel", *arguments]
    return subprocess.run(command, env=ENVIRONMENT, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["profile", "--help"]], ids=" ".join)
def test_a_closed_pipe_gives_no_traceback(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert command_writing_to(closed, *arguments).stderr == ""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_output_to_a_full_disk_is_an_error_with_a_cause():
    with Path("/dev/full").open("w") as full:
        done = command_writing_to(full, "--version")
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write the output: No space left on device.\n")
