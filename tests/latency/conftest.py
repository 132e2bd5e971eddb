from functools import cache

import pytest

from perfmodel.latency import fit_step_model
from perfmodel.spec import Deployment, load_hardware, load_model

PAPER_MODELS = ("llama-3.1-70b", "qwen2.5-72b-mha", "llama-3.1-405b")


def deploy(model="llama-3.1-70b", **changes):
    settings = {"hardware": load_hardware("gb200"), "tp": 4, "weights": "nvfp4", "kv_dtype": "fp8"}
    return Deployment(model=load_model(model), **settings | changes)


@cache
def fitted(model="llama-3.1-70b", **changes):
    return fit_step_model(deploy(model, **changes))


def write_csv(path, family, columns, rows, device="NVIDIA GB200"):
    lines = [f"format_version,family,device,{columns},seconds"]
    lines += [",".join(map(str, (1, family, device, *row))) for row in rows]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(params=PAPER_MODELS)
def paper_model(request):
    return request.param
