"""The harness's latent attention on a CPU, from a config to a fitted table."""

import pytest
from perfmodel_profiling import kernels
from perfmodel_profiling.kernels.plan import CPU
from perfmodel_profiling.outputs import Provenance

from perfmodel.options.declared import Scenario
from perfmodel.study.server import open_server
from tests.profiling.test_kernels import rows_of, tiny_config

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*Was the machine busy")
LATENT = {
    "kv_lora_rank": 64,
    "q_lora_rank": 96,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
}


def test_its_timings_fit_and_give_back_what_was_timed(tmp_path):
    model = tiny_config(tmp_path, **LATENT)
    summary = kernels.run(tmp_path / "out", model=model, tp=1, device="cpu", quick=True, backend="torch")
    assert summary["rows"].keys() == {"gemm", "norm", "prefill_mla", "decode_mla", "mla_bmm"}
    assert not summary["failures"]
    fitted = open_server(Scenario(timings=(str(tmp_path / "out"),))).step_model
    assert fitted.kernels.keys() == summary["rows"].keys()
    assert all(score.device.startswith("CPU") for score in fitted.kernels.values())
    timed_s = [float(row["seconds"]) for row in rows_of(tmp_path / "out" / "decode_mla.csv")]
    assert fitted.gpu_table.decode(4, 1024) > 0.9 * 2 * min(timed_s)


def test_absorbed_attention_equals_attention_over_expanded_keys():
    from perfmodel_profiling.kernels.latent import attend_absorbed

    torch.manual_seed(0)
    latent, rotated, to_keys, to_values = torch.randn(9, 8), torch.randn(9, 2), *torch.randn(2, 3, 8, 4)
    queries = torch.randn(3, 1, 6)
    keys = torch.cat([latent @ to_keys, rotated.expand(3, -1, -1)], -1)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, latent @ to_values)
    absorbed = torch.cat([queries[..., :4] @ to_keys.mT, queries[..., 4:]], -1).transpose(0, 1)
    found = attend_absorbed(absorbed, torch.cat([latent, rotated], -1)[None], 8, 6**-0.5)
    assert torch.allclose(found.transpose(0, 1) @ to_values, expected, atol=1e-4)


def test_a_decodes_vector_is_written_after_its_context():
    from perfmodel_profiling.kernels.latent import LatentBatch
    from perfmodel_profiling.kernels.machine import Machine

    point = {"batch": 3, "context": 130, "kv_dtype": "bf16", "kv_rank": 8, "rope_dim": 2, "head_dim": 6}
    batch = LatentBatch(Machine("cpu", Provenance("CPU", "cpu", "", ""), CPU), point)
    batch.write()
    assert torch.equal(batch.cache[batch.page_table.long()].flatten(1, 2)[:, 130], batch.fresh)


@pytest.mark.parametrize(("model", "kind"), [("glm-5", "Sparse"), ("qwen3.5-397b-a17b", "Linear")])
def test_it_says_which_attention_it_leaves_out(tmp_path, model, kind):
    assert f"{kind} attention is not timed" in " ".join(
        kernels.run(tmp_path, model=model, dry_run=True)["notes"]
    )
