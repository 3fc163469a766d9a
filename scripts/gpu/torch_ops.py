"""Time in PyTorch what BenchmarkOp times in Terrace. Each line is a name and nanoseconds."""

import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import linear, scaled_dot_product_attention

HEADS, KV_HEADS, HEAD_DIM = 48, 8, 128
# Each copy has its own weights or KV, or they would be read from the L2 cache.
COPIES = 8

Call = Callable[[], object]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def attention(tokens: int, pos: int) -> Call:
    keys, values = random(1, KV_HEADS, pos + tokens, HEAD_DIM), random(1, KV_HEADS, pos + tokens, HEAD_DIM)
    attend = partial(scaled_dot_product_attention, random(1, HEADS, tokens, HEAD_DIM), keys, values, enable_gqa=True)
    if tokens == 1:
        return attend
    return partial(attend, attn_mask=causal_lower_right(tokens, pos + tokens)) if pos else partial(attend, is_causal=True)


def unmasked_cudnn(tokens: int, keys: int) -> Call:
    """Every query sees every key. This is the rate that a long prefill's attention can hope for."""
    inputs = random(1, HEADS, tokens, HEAD_DIM), random(1, KV_HEADS, keys, HEAD_DIM), random(1, KV_HEADS, keys, HEAD_DIM)

    def attend() -> object:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(*inputs, enable_gqa=True)

    return attend


def product(rows: int, cols: int, inner: int) -> Call:
    return partial(linear, random(rows, inner), random(cols, inner))


def nanoseconds(calls: list[Call]) -> float:
    """The median of five replays of a graph, for each call in it."""
    for call in calls:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    times: list[float] = []
    for _ in range(5):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times) * 1e6 / len(calls)


def main() -> int:
    status = 0
    cases: dict[str, Callable[[], Call]] = {}
    for tokens, pos in [(8192, 0), (8192, 122880), (1, 8191), (1, 131071)]:
        cases[f"attention_{tokens}_at_{pos}"] = partial(attention, tokens, pos)
    # As many scores as 8,192 causal queries at position 122,880 have.
    cases["cudnn_8192_by_126976"] = partial(unmasked_cudnn, 8192, 126976)
    for rows in (8192, 1):
        for cols, inner in [(8192, 3072), (3072, 6144), (21504, 3072), (3072, 10752)]:
            cases[f"product_{rows}x{cols}x{inner}"] = partial(product, rows, cols, inner)
    for name, make in cases.items():
        try:
            print(name, round(nanoseconds([make() for _ in range(COPIES)])), flush=True)
        except RuntimeError as error:
            print("failed:", name, error, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
