import numpy as np
import pandas as pd
import pytest

from perfmodel.latency import fit_step_model
from perfmodel.latency.kernels.collectives import all_reduce_s
from perfmodel.latency.sources import SHIPPED
from perfmodel.spec import load_hardware
from tests.latency.conftest import deploy


def test_b200s_bump_does_not_reach_the_token_curve(tmp_path):
    """On 8 GPUs, 16 and 32 tokens of Llama-70B were timed half as slow again as 64."""
    path = SHIPPED / "b200" / "all_reduce.parquet"
    rows = pd.read_parquet(path).query("backend == 'custom' and gpus == 8")
    bump, after_s = rows.bytes.isin([2**18, 2**19]), rows.seconds[rows.bytes == 2**20].item()
    assert (rows.seconds[bump] > 1.4 * after_s).all()
    rows.to_parquet(tmp_path / "bumped.parquet", index=False)
    rows.assign(seconds=rows.seconds.mask(bump, after_s)).to_parquet(tmp_path / "level.parquet", index=False)
    bumped_s, level_s = (
        fit_step_model(deploy(tp=8), [tmp_path / name]).gpu_table.tokens([8, 16, 32, 64])
        for name in ("bumped.parquet", "level.parquet")
    )
    assert bumped_s == pytest.approx(level_s, rel=0.02)


def test_a_stated_link_is_a_ring():
    """Four GPUs take six hops, each of 20 µs and a quarter of the message at 16 GB/s."""
    served = deploy(hardware=load_hardware("rtx-pro-6000"))
    assert all_reduce_s(None, np.array([0.0, 64e6]), served) == pytest.approx([120e-6, 120e-6 + 6e-3])
