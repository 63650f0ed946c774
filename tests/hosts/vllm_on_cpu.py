"""Import this before vLLM, or run it in place of the `vllm` command, and the GPU package runs on a CPU.

Triton's interpreter runs the kernels of the model runner and the samplers. The few compiled kernels that the package
lacks, all of them in the model's forward pass or its setup, are written here in torch.
"""

import os

os.environ.update(
    CUDA_VISIBLE_DEVICES="",
    TRITON_INTERPRET="1",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_NO_USAGE_STATS="1",
    VLLM_TARGET_DEVICE="cpu",
)

import torch
from vllm import _cpu_ops

ENGINE_OPTIONS = {
    "compilation_config": {"custom_ops": ["none"]},
    "distributed_executor_backend": "uni",
    "dtype": "float32",
    "enforce_eager": True,
    "kernel_config": {"enable_jit_warmup": False},
    "kv_cache_memory_bytes": 128 << 20,
}


def store(key, value, key_cache, value_cache, slots, *_, **__):
    block_size = key_cache.shape[2]
    for cache, states in (key_cache, key), (value_cache, value):
        cache[slots // block_size, :, slots % block_size] = states[: len(slots)]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    starts = query_start_loc.tolist()
    for start, end, length, blocks in zip(starts, starts[1:], seq_lens.tolist(), block_table, strict=False):
        key, value = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        is_visible = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), key, value, is_visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)


torch.ops._C.init_cpu_memory_env = lambda nodes: None
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
_cpu_ops.cpu_attn_reshape_and_cache = store
_cpu_ops.cpu_attention_with_kv_cache = attend

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
