"""Small plans, and ways to run the scripts that they write."""

import json
import os
import subprocess
import sys

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.serving.fleet import Fleet
from perfmodel.study.case import open_case

SMALL = {"model": "llama-3.1-8b", "hardware": "h100", "tp": 1, "weights": "bf16"}


def plan(out, **options):
    quick = {"policy": "fcfs", "samples": 0, "no_bound": True, "preset": "vllm", "jobs": 1}
    return perfmodel.plan(out=out, **SMALL | quick | options)


def split_fleet(router="round-robin", **options):
    """Its size is that of the pools in `options`."""
    traffic = {"preset": "stock", "input_len": 2000, "output_len": 20, "request_rate": 2, "duration": "5s"}
    case = open_case(build_scenario(traffic | options))
    return Fleet(case, case.replicas, router)


def write_chats(path, classes=("chat", "code"), count=40):
    """Requests 50 ms apart. Those of a class open with the same 64 tokens."""
    rows = (
        {"arrival_s": r / 20, "input_tokens": 200 + r, "output_tokens": 2 + r % 5, "hash_block": 64}
        | {"class": classes[r % len(classes)], "hash_ids": [r % len(classes), *range(10 + 3 * r, 13 + 3 * r)]}
        for r in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(script, *arguments, vllm, program="vllm", **variables):
    """With the Python source `vllm` standing for that program, or for another."""
    programs = script.parents[2] / "programs"
    programs.mkdir(exist_ok=True)
    (programs / program).write_text(f"#!{sys.executable}\n{vllm}")
    (programs / program).chmod(0o755)
    path = os.pathsep.join([str(programs), os.path.dirname(sys.executable), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "TMPDIR": str(programs)} | variables
    return subprocess.run([script, *arguments], env=env, cwd=programs, capture_output=True, text=True)


def engine_arguments(script, *arguments, **variables):
    done = run(script, *arguments, vllm="import json, sys; print(json.dumps(sys.argv[1:]))", **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def write_bursts(path, period_s=2.0, count=8):
    """Chats arrive just behind documents, which can wait. The options of a plan in which order matters."""
    burst = [(at / 1000, 2000, "doc") for at in range(8)] + [
        (0.01 + at / 100, 100, "chat") for at in range(9)
    ]
    rows = (
        f"{n * period_s + at_s},{tokens},4,{name}\n" for n in range(count) for at_s, tokens, name in burst
    )
    path.write_text("arrival_s,input_tokens,output_tokens,class\n" + "".join(rows))
    return {"trace": path, "slo": ["chat=200ms,100ms", "doc=5s,"], "chunk": 512, "max_batch": 64}
