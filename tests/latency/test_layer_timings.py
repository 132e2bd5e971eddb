"""Per-layer tables, made from formulas so that every step has a closed form."""

import shutil
from itertools import product

import numpy as np
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.latency import StepModel, fit_step_model
from perfmodel.latency.layers.timed_files import has_layer_timings
from perfmodel.spec import Deployment, load_hardware, load_model
from tests.latency.conftest import write_csv

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")

LAYERS, HIDDEN, VOCAB = 32, 4096, 128_256
WEIGHTS_US = {"qkv_proj": 60, "o_proj": 40, "gate_up_proj": 270, "down_proj": 130}
SMALL_US = {"layernorm": 3, "act_fn": 4, "rotary_emb": 5, "embedding": 6, "final_layernorm": 7}
LENGTHS = (16, 256, 1024, 2048, 4096)


def attention_us(chunk, cached, decodes, context, mixed=0.003):
    prefill = 10 + 0.2 * chunk + 1.5e-4 * chunk * cached + 0.005 * cached if chunk else 0
    decode = 8 + decodes * (0.1 + 0.0045 * context) if decodes else 0
    return prefill + decode + (mixed * decodes * context if chunk else 0)


def write_tables(folder, share=1.0, mixed=True):
    """Near the times of Llama-3.1-8B on an RTX 4090. Each GPU has `share` of the work."""
    sizes = (1, 16, 64, 256, 1024)
    shapes = [(0, 0, *batch) for batch in product((1, 4, 16, 64), LENGTHS)]
    shapes += [(*chunk, 0, 0) for chunk in product(sizes[1:], (0, *LENGTHS))]
    shapes += list(product((16, 256), (0, 1024), (1, 4, 16, 64), LENGTHS)) * mixed
    tables = {
        "dense.csv": ["layer,tokens,time_us"]
        + [f"{name},{n},{share * us * (1 + n / 150)}" for name, us in WEIGHTS_US.items() for n in sizes]
        + [f"{name},{n},{us}" for name, us in SMALL_US.items() for n in sizes],
        "per_sequence.csv": ["layer,sequences,time_us"]
        + [f"lm_head,{n},{share * (1100 + 8 * n)}\nsampler,{n},{20 + n}" for n in sizes[:3]],
        "attention.csv": ["prefill_chunk,kv_prefill,n_decode,kv_decode,time_us"]
        + [",".join(map(str, (*shape, share * attention_us(*shape)))) for shape in shapes],
    }
    folder.mkdir(parents=True)
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder


def step_us(chunk, cached, decodes, context, share=1.0):
    layer = share * (500 * (1 + (chunk + decodes) / 150) + attention_us(chunk, cached, decodes, context))
    sequences = decodes + (chunk > 0)
    return LAYERS * (layer + 2 * 3 + 4 + 5) + 6 + 7 + share * (1100 + 8 * sequences) + 20 + sequences


def predicted_us(model, chunk, cached, decodes, context):
    return 1e6 * model.gpu_table.step_s(decodes, decodes * context, [(chunk, cached)] if chunk else [])


def fit(*paths, model="llama-3.1-8b", hardware="rtx-4090", tp=1, **changes):
    deployment = Deployment(model=load_model(model), hardware=load_hardware(hardware), tp=tp, **changes)
    return fit_step_model(deployment, paths)


def edit(file, change):
    file.write_text(change(file.read_text()))


@pytest.fixture
def folder(tmp_path):
    return write_tables(tmp_path / "llama" / "tp1")


def test_a_step_is_the_sum_of_its_layers(folder):
    model = fit(folder)
    measured = [(0, 0, 1, 16), (0, 0, 64, 2048), (256, 0, 0, 0), (1024, 4096, 0, 0), (256, 1024, 16, 2048)]
    for shape in measured:
        assert predicted_us(model, *shape) == pytest.approx(step_us(*shape), rel=1e-4)
    for shape in [(0, 0, 40, 3000), (700, 1500, 0, 0), (100, 300, 50, 700), (100, 300, 128, 8192)]:
        assert predicted_us(model, *shape) == pytest.approx(step_us(*shape), rel=0.01)
    assert model.layers == LAYERS
    assert StepModel.from_dict(model.to_dict()).to_dict() == model.to_dict()


def test_the_model_folder_the_tp_folder_and_the_files_agree(folder):
    write_tables(folder.parent / "tp2", share=0.5)
    expected = fit(folder).to_dict()
    assert fit(folder.parent).to_dict() == expected
    assert fit(*folder.iterdir()).to_dict() == expected
    assert fit(shutil.copytree(folder, folder.parents[1] / "unnamed")).to_dict() == expected


def test_a_spreadsheets_copy_gives_the_same_model(folder):
    expected = fit(folder).to_dict()
    for file in folder.iterdir():
        header, *rows = file.read_text().replace(",", ";").replace(".", ",").splitlines()
        file.write_bytes("\r\n".join(["\ufeff" + header.upper(), *rows[::-1]]).encode())
    assert fit(folder).to_dict() == expected


def test_tensor_parallelism_adds_a_ring_all_reduce(folder):
    write_tables(folder.parent / "tp2", share=0.5)
    model = fit(folder.parent, tp=2)
    hop_us, bytes_per_us = 20, 16e3
    reduce_us = 2 * hop_us + 64 * HIDDEN * 2 / bytes_per_us
    gather_us = 2 * hop_us + 64 * VOCAB / bytes_per_us
    expected_us = step_us(0, 0, 64, 1024, share=0.5) + (2 * LAYERS + 1) * reduce_us + gather_us
    assert predicted_us(model, 0, 0, 64, 1024) == pytest.approx(expected_us, rel=1e-4)
    assert any("ring at 16 GB/s" in note for note in model.notes)


def test_nvlink_all_reduces_come_from_the_shipped_timings(tmp_path):
    model = fit(write_tables(tmp_path / "tp2", share=0.14), hardware="h100", tp=2)
    added_us = predicted_us(model, 0, 0, 1, 16) - step_us(0, 0, 1, 16, share=0.14)
    assert 2 < added_us / (2 * LAYERS + 2) < 20
    assert "H100" in model.kernels["all_reduce"].device.upper()


def test_beyond_the_tables_is_above_the_roofline_monotone_and_flagged(folder):
    model = fit(folder)
    table, sizes = model.gpu_table, np.geomspace(1, 2e5, 80)
    layer_weights, kv_bytes = 218_103_808, 2 * 8 * 128 * 2
    assert (table.tokens(sizes) >= LAYERS * 2 * layer_weights * sizes / 165e12).all()
    assert table.decode(640, 640 * 40_960) >= LAYERS * 640 * 40_960 * kv_bytes / 1.008e12
    assert table.prefill(10_240, 40_960) >= LAYERS * 4 * HIDDEN * 10_240 * (40_960 + 5120) / 165e12
    for surface in (table.decode, table.prefill, table.mixed):
        seconds = surface(sizes[:, None], 100 * sizes)
        assert min(np.diff(seconds, axis=0).min(), np.diff(seconds, axis=1).min()) > -1e-9
    assert not model.range_notes(4096, step_tokens=1024, decodes=64, total_context=64 * 4096)
    assert len(model.range_notes(40_960, step_tokens=10_240, decodes=640, total_context=10**7)) == 5


def test_a_score_sees_a_time_that_its_neighbours_do_not_predict(folder):
    assert fit(folder).kernels["per_sequence"].mape < 1e-9
    edit(folder / "per_sequence.csv", lambda text: text.replace("sampler,16,36", "sampler,16,136"))
    assert fit(folder).kernels["per_sequence"].mape == pytest.approx(100 / (1100 + 8 * 16 + 136))


def test_without_mixed_batches_a_step_is_its_parts(tmp_path):
    model = fit(write_tables(tmp_path / "tp1", mixed=False))
    assert not model.gpu_table.mixed.seconds.any()
    assert any("sum of its parts" in note for note in model.notes)


def test_times_that_are_not_positive_are_left_out_and_counted(folder):
    expected = fit(folder).to_dict()
    edit(folder / "attention.csv", lambda text: text + "0,0,4,16,nan\n0,0,4,16,0\n0,0,999,16,-3\n")
    with pytest.warns(PerfmodelWarning, match=r"attention.csv: 3 of 127 rows are left out.*row 125"):
        assert fit(folder).to_dict() == expected


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("dense.csv", "time_us", "time_ms", "no time_us column"),
        ("dense.csv", "o_proj,16,", "oproj,16,", "row 7 .*'oproj'"),
        ("dense.csv", "o_proj,16,", "o_proj,0,", "row 7 .*at least 1"),
        ("dense.csv", "down_proj", "o_proj", "needs times of down_proj"),
        ("attention.csv", "\n0,0,", "\n16,0,", "needs times of decode alone"),
        ("attention.csv", "\n0,0,1,16,", "\n0,0,0,16,", "row 1 .*n_decode"),
    ],
)
def test_a_damaged_table_is_refused(folder, name, old, new, message):
    edit(folder / name, lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        fit(folder)


def test_the_wrong_files_are_refused(folder):
    with pytest.raises(InputError, match=r"for TP 1, not for TP 2. Use --tp 1"):
        fit(folder.parent, tp=2)
    with pytest.raises(InputError, match=r"no attention.csv or per_sequence.csv"):
        fit(folder / "dense.csv")
    with pytest.raises(InputError, match="has experts"):
        fit(folder, model="qwen3-30b-a3b", hardware="rtx-pro-6000")
    write_tables(folder.parents[1] / "qwen" / "tp2")
    with pytest.raises(InputError, match=r"in 2 folders: .*llama, .*qwen"):
        fit(folder.parents[1])


def test_other_tables_are_named_as_unused(folder):
    (folder / "skew.csv").write_text("a,b\n1,2\n")
    with pytest.warns(PerfmodelWarning, match="skew.csv is not used"):
        fit(folder)


def test_a_kernel_table_may_share_a_name(tmp_path):
    write_csv(tmp_path / "dense.csv", "gemm", "dtype,n,k,m", [("bf16", 8, 8, 8, 1e-5)])
    assert not has_layer_timings([tmp_path])


def test_impossible_timings_are_noticed_and_floored(tmp_path):
    with pytest.warns(PerfmodelWarning, match="cannot be timings of llama-3.1-8b on rtx-4090"):
        model = fit(write_tables(tmp_path / "tp1", share=0.3))
    assert model.gpu_table.tokens(1) >= LAYERS * 2 * 218_103_808 / 1.008e12


@pytest.mark.parametrize(
    ("changes", "option"), [({"weights": "fp8"}, "--weights"), ({"kv_dtype": "fp8"}, "--kv")]
)
def test_timings_of_another_precision_are_noticed(folder, changes, option):
    with pytest.warns(PerfmodelWarning, match=f"unlikely to be .* and {option}"):
        fit(folder, **changes)
