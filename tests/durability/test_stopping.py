"""Ctrl-C, SIGTERM and closed pipes. benchmarks/interrupts.py measures the delays."""

import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from perfmodel.sim.run import SECONDS_PER_CALL, call_sizes

SCRIPT = """
import contextlib, hashlib, signal, sys, time
from perfmodel import files, threads
from perfmodel.cli import stopping, terminal
from perfmodel.errors import InputError

def ready():
    print("ready", flush=True)

def in_native_code():
    ready()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

def with_a_thread_in_native_code():
    with contextlib.closing(threads.Threads(1)) as pool:
        pool.submit(in_native_code).result()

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
        "with_a_thread_in_native_code",
        "where_a_library_renames_it",
        "where_a_library_drops_it",
    ],
)
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_command_in_silence(where, number, status, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", SCRIPT, where]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
            process.send_signal(number)
            assert process.communicate(timeout=60) == ("", "")
        finally:
            process.kill()
    assert process.returncode == status
    assert not list(tmp_path.iterdir())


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
