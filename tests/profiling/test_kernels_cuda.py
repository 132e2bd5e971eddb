"""The CUDA paths, on the CPU. The stand-ins check what each kernel is given, and say nothing of speed."""

import contextlib
import sys
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from perfmodel_profiling import ProfileError  # noqa: E402
from perfmodel_profiling.kernels import attention, bench, dense, machine, timers  # noqa: E402
from perfmodel_profiling.kernels.plan import CPU  # noqa: E402
from perfmodel_profiling.outputs import Provenance  # noqa: E402

MIXED = {"family": "mixed_attention", "heads": 4, "kv_heads": 2, "head_dim": 16, "kv_dtype": "bf16"}
MIXED |= {"batch": 3, "context": 32, "tokens": 20, "cached": 7}
GEMM = {"family": "gemm", "dtype": "fp8", "m": 3, "n": 160, "k": 96}


def host(device="cpu", capability=(0, 0), **libraries):
    return machine.Machine(device, Provenance("CPU", "cpu", "", ""), CPU, capability, libraries, 132, 16)


def reshape_and_cache_flash(key, value, key_cache, value_cache, slots, kv_cache_dtype, k_scale, v_scale):
    assert slots.dtype == torch.int64 and (kv_cache_dtype == "fp8") == (key_cache.element_size() == 1)
    for token, slot in enumerate(slots.tolist()):
        for cache, new in ((key_cache, key), (value_cache, value)):
            cache[divmod(slot, cache.shape[1])] = new[token].to(cache.dtype)


@pytest.mark.parametrize("layout", ["NHD", "HND"])
@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8"])
@pytest.mark.parametrize(
    "libraries", [{}, {"vllm": SimpleNamespace(reshape_and_cache_flash=reshape_and_cache_flash)}]
)
def test_new_tokens_are_written_at_the_end_of_their_own_pages(layout, kv_dtype, libraries):
    point = MIXED | {"kv_dtype": kv_dtype}
    batch = attention.PagedBatch(host(**libraries), point, [(3, 1, 32), (1, 20, 7)], layout)
    batch.write()
    assert sorted(batch.pages.tolist()) == list(range(3 * 3 + 2))
    for cache, fresh in zip((batch.keys, batch.values), batch.fresh, strict=True):
        held = [cache.float()[pages].flatten(0, 1) for pages in batch.page_table]
        written = torch.cat([*(each[32:33] for each in held[:3]), held[3][7:27]])
        assert torch.equal(written, fresh.to(cache.dtype).float())


@pytest.mark.parametrize("kv_dtype", ["bf16", "fp8"])
def test_each_serving_kernel_is_given_the_whole_batch(monkeypatch, kv_dtype):
    seen = []

    def see(queries, starts, lengths, cache, page):
        assert cache.dtype == machine.TYPES[kv_dtype] and cache.shape[-3:] == page
        assert starts.dtype == lengths.dtype == torch.int32 and queries.shape == (starts[-1], 4, 16)
        seen.extend(zip(starts.diff().tolist(), lengths.tolist(), strict=True))

    def flash(q, k, v, max_seqlen_q, cu_seqlens_q, max_seqlen_k, seqused_k, causal, out, fa_version, **rest):
        assert causal and (max_seqlen_q, max_seqlen_k, fa_version) == (20, 33, 3) and q.dtype == k.dtype
        assert rest.pop("scheduler_metadata")["num_splits"] == rest.pop("num_splits") == 32
        assert rest.pop("block_table").shape == (4, 3) and len(rest) == 3 * (kv_dtype == "fp8")
        see(q, cu_seqlens_q, seqused_k, k, (16, 2, 16))

    def decode(
        query, kv_cache, workspace_buffer, block_tables, seq_lens, max_seq_len, bmm1_scale, bmm2_scale, out
    ):
        assert max_seq_len == 33 and out.dtype == torch.bfloat16
        see(query, torch.arange(4).int(), seq_lens, kv_cache, (2, 16, 16))

    def context(query, kv_cache, seq_lens, max_q_len, max_kv_len, batch_size, cum_seq_lens_q, **rest):
        assert (max_q_len, max_kv_len, batch_size) == (20, 27, 1)
        assert rest.keys() == {
            "workspace_buffer",
            "block_tables",
            "bmm1_scale",
            "bmm2_scale",
            "cum_seq_lens_kv",
            "out",
        }
        see(query, cum_seq_lens_q, seq_lens, kv_cache, (2, 16, 16))

    class Prefill:
        def __init__(self, workspace, kv_layout, use_tensor_cores=False):
            assert kv_layout == "NHD"

        def plan(self, starts, indptr, indices, last_page_len, *sizes, q_data_type, kv_data_type, causal):
            assert sizes == (4, 2, 16, 16) and len(indices) == indptr[-1] and causal
            self.batch = starts, (indptr.diff() - 1) * 16 + last_page_len

        def run(self, q, cache):
            see(q, *self.batch, cache, (16, 2, 16))

    class Decode(Prefill):
        def plan(self, indptr, *rest, **types):
            super().plan(torch.arange(len(indptr)).int(), indptr, *rest, **types, causal=True)

    flashinfer = SimpleNamespace(
        decode=SimpleNamespace(trtllm_batch_decode_with_kv_cache=decode),
        prefill=SimpleNamespace(trtllm_batch_context_with_kv_cache=context),
        BatchDecodeWithPagedKVCacheWrapper=Decode,
        BatchPrefillWithPagedKVCacheWrapper=Prefill,
    )
    monkeypatch.setitem(
        sys.modules,
        "vllm.vllm_flash_attn",
        SimpleNamespace(flash_attn_varlen_func=flash, get_scheduler_metadata=dict),
    )
    monkeypatch.setattr(machine, "_WORKSPACE_BYTES", 16)
    for build in (attention.vllm_flash, attention.flashinfer_trtllm, attention.flashinfer_paged):
        seen.clear()
        build(host(capability=(9, 0), flashinfer=flashinfer), MIXED | {"kv_dtype": kv_dtype})()
        assert seen == [(1, 33)] * 3 + [(20, 27)]


@pytest.mark.parametrize(
    ("tokens", "cached", "device"), [(1, 9, "cpu"), (5, 0, "cpu"), (5, 9, "cpu"), (5, 9, "cuda")]
)
def test_pytorchs_attention_sees_the_prefix_and_no_later_token(tokens, cached, device):
    torch.manual_seed(0)
    queries, (keys, values) = torch.randn(2, 4, tokens, 8), torch.randn(2, 2, 2, cached + tokens, 8)
    found = attention.attend_unpaged(queries, keys, values, attention._mask(tokens, cached, device))
    for head in range(4):
        for token in range(tokens):
            k, v = (each[1, head // 2, : cached + token + 1] for each in (keys, values))
            expected = (k @ queries[1, head, token] / 8**0.5).softmax(0) @ v
            assert torch.allclose(found[1, head, token], expected, atol=1e-5)


@pytest.mark.parametrize("build", [dense.torch_fp8, dense.torch_nvfp4])
def test_pytorch_accepts_the_quantised_operands(build):
    product = build(host("meta"), GEMM)()
    assert (product.shape, product.dtype) == ((3, 160), torch.bfloat16)


def test_nvfp4_values_and_the_layout_of_their_scales():
    magnitudes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    values = 2 * torch.tensor([[*magnitudes, *(-m for m in magnitudes)]], dtype=torch.bfloat16)
    codes, scales = dense.to_nvfp4(values, torch.tensor(dense._FP4_EDGES, dtype=torch.bfloat16))
    assert bytes(codes[0].tolist()).hex() == "1032547690badcfe" and scales.float().tolist() == [[2]]
    plain = torch.randint(1, 100, (130, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    tiled = dense.tiled(plain.view(torch.float8_e4m3fn)).view(torch.uint8)
    for row, column in [(0, 0), (33, 1), (127, 5), (129, 4)]:
        tile = row // 128 * 2 + column // 4
        assert tiled[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] == plain[row, column]


def test_vllms_gemms_quantise_their_activations_in_every_call():
    quantised = []

    def quantise(values, scale=None, use_per_token_if_dynamic=False):
        quantised.append(tuple(values.shape))
        return values, torch.ones(len(values), 1)

    def fp8_mm(a, b, scale_a, scale_b, out_dtype):
        assert b.stride() == (1, 96) and b.dtype == torch.float8_e4m3fn
        return a @ b.to(out_dtype)

    ops = SimpleNamespace(scaled_fp8_quant=quantise, scaled_fp4_quant=quantise, cutlass_scaled_mm=fp8_mm)
    ops.cutlass_scaled_fp4_mm = lambda a, b, block_scale_a, block_scale_b, alpha, out_dtype: a @ b.T
    for build in (dense.vllm_fp8, dense.vllm_nvfp4):
        call = build(host(vllm=ops), GEMM)
        quantised.clear()
        assert call().shape == call().shape == (3, 160) and quantised == [(3, 96)] * 2


@pytest.mark.parametrize(
    ("generation", "dtype", "block", "libraries", "first"),
    [
        (9, "fp8", 0, "vllm flashinfer", "vllm cutlass_scaled_mm"),
        (9, "fp8", 128, "vllm", "vllm deep_gemm"),
        (8, "fp8", 128, "vllm", "vllm cutlass_scaled_mm"),
        (10, "fp8", 0, "vllm flashinfer", "vllm flashinfer bmm_fp8"),
        (10, "nvfp4", 0, "vllm flashinfer", "vllm flashinfer mm_fp4"),
        (10, "nvfp4", 0, "vllm", "vllm cutlass_scaled_fp4_mm"),
        (10, "nvfp4", 0, "flashinfer", "torch _scaled_mm"),
    ],
)
def test_a_gemm_runs_on_the_kernel_that_vllm_prefers(generation, dtype, block, libraries, first):
    gpu = host(capability=(generation, 0), **dict.fromkeys(libraries.split()))
    assert next(iter(bench.Bench(gpu, block)._installed("gemm", dtype))) == first


def test_pages_follow_the_version_of_vllm():
    versions = "torch 2.9.0, vllm 0.19.1", "vllm 0.35.0, flashinfer 0.7.6", "torch 2.13.0"
    assert [machine.page_tokens_of(each) for each in versions] == [16, 64, 64]


def test_a_kernel_gives_way_only_before_it_has_worked(capsys):
    def broken(*operands):
        raise TypeError("another signature")

    def picky(inputs, residual, weight, eps):
        if len(inputs) > 1:
            raise RuntimeError("too many")

    flashinfer = SimpleNamespace(norm=SimpleNamespace(fused_add_rmsnorm=picky))
    measure = bench.Bench(
        host(vllm=SimpleNamespace(fused_add_rms_norm=broken), flashinfer=flashinfer)
    ).measure
    norm = {"family": "norm", "dtype": "bf16", "hidden": 8, "tokens": 1}
    assert measure(norm)["kernel"] == measure(norm)["kernel"] == "flashinfer fused_add_rmsnorm"
    assert capsys.readouterr().err.count("vllm fused_add_rms_norm failed") == 1
    assert measure(norm | {"tokens": 2}) == {"failure": "RuntimeError: too many"}


@pytest.fixture
def gpu(monkeypatch):
    """A clock that a call advances by 2 ms, or by 1 ms if its operands are in the cache."""
    state = SimpleNamespace(now_ms=0.0, cache=set(), capture=None, can_capture=True)

    def launch(operands):
        if state.capture is not None:
            return state.capture.append(operands)
        state.now_ms += 1 if operands in state.cache else 2
        state.cache.add(operands)

    def flush():
        state.now_ms += 100
        state.cache.clear()

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at_ms = state.now_ms

        def elapsed_time(self, end):
            return end.at_ms - self.at_ms

    class Graph(list):
        def replay(self):
            for operands in self:
                launch(operands)

    @contextlib.contextmanager
    def graph(captured, capture_error_mode):
        assert state.cache, "capture comes after a warm-up"
        if not state.can_capture:
            raise RuntimeError("operation not permitted when stream is capturing")
        state.capture = captured
        yield
        state.capture = None

    stream = SimpleNamespace(wait_stream=id)
    fakes = {"Event": Event, "CUDAGraph": Graph, "graph": graph, "stream": contextlib.nullcontext}
    fakes |= {"Stream": lambda: stream, "current_stream": lambda: stream, "synchronize": lambda: None}
    fakes["get_device_properties"] = lambda device: SimpleNamespace(L2_cache_size=2**27)
    for name, fake in fakes.items():
        assert hasattr(torch.cuda, name)
        monkeypatch.setattr(torch.cuda, name, fake)
    state.launch, state.timer = launch, timers.CudaTimer("meta")
    assert state.timer._filler.nbytes > 2**27
    state.timer._filler = SimpleNamespace(sum=flush)
    return state


@pytest.mark.parametrize("can_capture", [True, False])
def test_the_cuda_timer_reports_one_cold_call_without_the_flush(gpu, can_capture):
    def build():
        operands = object()
        return lambda: gpu.launch(operands)

    gpu.can_capture = can_capture
    assert gpu.timer.time(build, 1e6, 1e6) == {
        "seconds": pytest.approx(2e-3),
        "spread": 0,
        "graph": can_capture,
    }


def test_a_broken_cuda_context_stops_the_run(gpu, monkeypatch):
    def synchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    with pytest.raises(ProfileError, match="torch linear left the GPU unusable"):
        bench.Bench(host("meta")).measure(GEMM | {"dtype": "bf16"})


@pytest.mark.parametrize(("capability", "weights"), [((8, 0), 1), ((8, 9), 2), ((9, 0), 2), ((10, 0), 3)])
def test_precisions_follow_the_gpu(monkeypatch, capability, weights):
    gpu = SimpleNamespace(name="NVIDIA X", major=capability[0], minor=capability[1], total_memory=2**30)
    gpu.multi_processor_count = 132
    fakes = {"is_available": lambda: True, "device_count": lambda: 2, "set_device": id}
    for name, fake in (fakes | {"get_device_properties": lambda index: gpu}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    abilities = machine.open_machine("cuda:1", serving=False).abilities
    assert (abilities.weights, abilities.kv_dtypes) == (("bf16", "fp8", "nvfp4")[:weights], ("bf16",))
    with pytest.raises(ProfileError, match="last GPU here is cuda:1"):
        machine.open_machine("cuda:2", serving=False)


def test_spread_is_the_interquartile_range():
    assert timers.outcome_of([5, 1, 100, 3, 4]) == {"seconds": 4, "spread": 0.5}
