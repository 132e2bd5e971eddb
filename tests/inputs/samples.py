"""A small, clean, synthetic file of each kind, and a reader that gives its content in a comparable form."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from perfmodel.latency.endpoint.files import has_endpoint_timings, read_endpoint_timings
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.layers.timed_files import GEMMS, read_layer_timings
from perfmodel.latency.links.files import read_transfers
from perfmodel.measurements import read_measurements
from perfmodel.options.scenario import build_scenario
from perfmodel.spec import load_hardware, load_model

SCENARIO = """model = "llama-3.1-8b"
max_batch = 64
kv_tokens = 102400
gpu_memory_utilization = 0.85
prefix_caching = false
duration = "20m"
dram = "512GiB"
slo = ["2s,100ms", "chatbot=1.5s,50ms"]
"""
HARDWARE = """base = "h200"
hbm_mib = 81920
hbm_tb_per_s = 3.35
vllm_chunk = 1024
"""
CONFIG = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 24,
    "hidden_size": 2048,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "intermediate_size": 6144,
    "vocab_size": 32000,
    "tie_word_embeddings": False,
    "num_experts": 16,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 768,
    "sliding_window": 1024,
    "use_sliding_window": False,
}
KERNELS = """format_version,family,dtype,m,n,k,seconds
1,gemm,bf16,1,1024,64,0.0005
1,gemm,fp8,2,2048,64,0.25
"""
TRANSFERS = """format_version,family,link,gpus,mode,bytes,seconds
1,transfer,host_to_device,1,single,1024,0.0005
1,transfer,storage_to_host,4,stream,1048576,0.25
"""
ENDPOINT = """\
format_version,family,kind,point,input_tokens,prefix_tokens,decodes,context,chunk,cached_tokens,seconds
1,endpoint,prefill,a,128,0,0,0,2048,0,0.0125
1,endpoint,prefill,b,1024,512,0,0,2048,512,0.05
1,endpoint,decode,c,0,0,1,1024,2048,0,0.0075
1,endpoint,decode,d,0,0,8,1024,2048,0,0.0085
"""
DENSE = "layer,tokens,time_us\n" + "".join(f"{name},{n},{n + 7.5}\n" for name in GEMMS for n in (1, 16, 1024))
BESIDE_DENSE = {
    "per_sequence.csv": "layer,sequences,time_us\nlm_head,1,5.5\nlm_head,8,9.5\nlm_head,64,19.5\n",
    "attention.csv": "prefill_chunk,kv_prefill,n_decode,kv_decode,time_us\n"
    + "".join(f"{n},{kv},0,0,9.5\n0,0,{n},{kv + 1},7.5\n" for n in (2, 8, 64) for kv in (0, 16, 1024)),
}
SUMMARY = """model,hardware,tp,input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms
qwen3-32b,h100,2,1024,128,8,250.5,20.25
qwen3-32b,h100,2,2048,128,16,480.5,24.75
"""
MEASURED_TRACE = """arrival_s,input_tokens,output_tokens,ttft_s,e2e_s
0,1024,16,0.25,0.75
1.5,2048,32,0.45,1.25
"""


def _layers(path):
    for name, text in BESIDE_DENSE.items():
        path.with_name(name).write_text(text)
    return read_layer_timings([path, *map(path.with_name, BESIDE_DENSE)], 1)


SAMPLES = {
    "scenario.toml": (SCENARIO, lambda path: build_scenario({"scenario": path})),
    "gpu.toml": (HARDWARE, load_hardware),
    "model.json": (json.dumps(CONFIG, indent=1), load_model),
    "kernels.csv": (KERNELS, lambda path: read_timings([path])),
    "transfers.csv": (TRANSFERS, lambda path: read_transfers([path])[0] or read_timings([path])),
    "endpoint.csv": (
        ENDPOINT,
        lambda path: read_endpoint_timings([path]) if has_endpoint_timings([path]) else read_timings([path]),
    ),
    "dense.csv": (DENSE, _layers),
    "summary.csv": (SUMMARY, read_measurements),
    "measured.csv": (MEASURED_TRACE, read_measurements),
}


def read(name, content=None):
    """Write the sample `name`, or `content` in its place, to the working folder, and read it."""
    clean, reader = SAMPLES[name]
    content = clean if content is None else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return _plain(reader(Path(name)))


def _plain(value):
    if is_dataclass(value):
        # Where a row stands in the file is no part of its content.
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.name != "place"}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(each) for each in value]
    return "nan" if isinstance(value, float) and np.isnan(value) else value
