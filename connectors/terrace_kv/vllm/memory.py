"""Where a page's bytes lie in vLLM's KV tensors: by group, then layer, then block."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from vllm.v1.kv_cache_interface import MambaSpec

from ..pages import Span
from .layout import Unsupported, specs_of
from .messages import SKIP, Copy

_STAGING_BYTES = 32 << 20
_DIRECT_BYTES = 256 << 20


def _block_bytes(name: str, spec: Any) -> int:
    """Leaves out the padding that gives all groups' blocks one size."""
    if isinstance(spec, MambaSpec):
        return int(spec.state_content_size_bytes)
    if not hasattr(spec, "unpadded_page_size_bytes") or getattr(spec, "non_causal", False):
        raise Unsupported(f"layer {name} is not causal attention")
    return int(spec.unpadded_page_size_bytes)


def layers_of(cache_config: Any, caches: dict[str, Any]) -> dict[int, list[Any]]:
    """Returns each group's layers as bytes, with the block first and the other axes in the order of memory."""
    layers: dict[int, list[Any]] = {}
    for n in cache_config.prefix_cacheable_group_ids:
        group, seen = cache_config.kv_cache_groups[n], set()
        layers[n] = []
        for name, spec in specs_of(group).items():
            tensor = caches.get(name)
            if not isinstance(tensor, torch.Tensor) or tensor.dim() != 4:
                raise Unsupported(f"layer {name} has no paged KV tensor")
            if tensor.data_ptr() in seen:  # it reads another layer's
                continue
            seen.add(tensor.data_ptr())
            raw = tensor.view(torch.uint8)
            # A kernel may split each of the scheduler's blocks into several.
            raw = raw.unflatten(0, (-1, _block_bytes(name, spec) // raw[0].numel()))
            layers[n].append(raw.permute(0, *sorted(range(1, raw.dim()), key=lambda axis: -raw.stride(axis))))
        if not layers[n]:
            raise Unsupported("a pipeline stage has no layer of one KV cache group")
    return layers


def _runs(block: Any) -> list[Span]:
    """The offsets and lengths of a block's contiguous parts."""
    axes, length = [(size, stride) for size, stride in zip(block.shape, block.stride(), strict=True) if size > 1], 1
    while axes and axes[-1][1] == length:
        length *= axes.pop()[0]
    return [(sum(at), length) for at in itertools.product(*(range(0, size * stride, stride) for size, stride in axes))]


class Memory:
    """The store copies straight to and from tensors in host memory."""

    def __init__(self, layers: dict[int, list[Any]]) -> None:
        self._layers, self._room = layers, _DIRECT_BYTES
        self._block_bytes = {group: sum(t[0].numel() for t in tensors) for group, tensors in layers.items()}
        self._places = {group: [(t.data_ptr(), t.stride(0), _runs(t[0])) for t in tensors] for group, tensors in layers.items()}
        self._waste = torch.empty(max(t[0].numel() for ts in layers.values() for t in ts), dtype=torch.uint8, device="cpu")

    def _size(self, copy: Copy) -> int:
        return sum(self._block_bytes[group] * len(ids) for group, ids in copy.blocks.items())

    def batches(self, copies: Sequence[Copy]) -> Iterator[list[Copy]]:
        """Each has pages of one lane, and the full lane comes first."""
        for lane in sorted({copy.lane for copy in copies}):
            pages = [copy for copy in copies if copy.lane == lane]
            count = max(self._room // self._size(pages[0]), 1)
            yield from (pages[at : at + count] for at in range(0, len(pages), count))

    def spans(self, batch: list[Copy]) -> list[list[Span]]:
        waste = self._waste.data_ptr()
        return [
            [
                (waste if block == SKIP else base + block * stride + offset, length)
                for group, ids in copy.blocks.items()
                for base, stride, runs in self._places[group]
                for block in ids
                for offset, length in runs
            ]
            for copy in batch
        ]

    def gather(self, batch: list[Copy]) -> None:
        """Fills the spans from the blocks."""

    def scatter(self, batch: list[Copy]) -> None:
        """Fills the blocks from the spans of a batch's leading pages."""


class StagedMemory(Memory):
    """An accelerator's pages cross in one copy a batch, between a buffer of its own and a pinned one."""

    def __init__(self, layers: dict[int, list[Any]], page_bytes: int) -> None:
        super().__init__(layers)
        self._room = max(_STAGING_BYTES, page_bytes)
        self._device = next(iter(layers.values()))[0].device
        self._module = torch.get_device_module(self._device)
        self._stream = self._module.Stream()
        self._far = torch.empty(self._room, dtype=torch.uint8, device=self._device)
        self._near = torch.empty(self._room, dtype=torch.uint8, device="cpu", pin_memory=self._device.type != "cpu")

    def spans(self, batch: list[Copy]) -> list[list[Span]]:
        size = self._size(batch[0])
        return [[(self._near.data_ptr() + n * size, size)] for n in range(len(batch))]

    @contextlib.contextmanager
    def _on_stream(self) -> Iterator[None]:
        self._module.set_device(self._device)
        with torch.inference_mode(), self._module.stream(self._stream):
            try:
                yield
            finally:
                done = self._module.Event()
                done.record(self._stream)
                done.synchronize()

    def _parts(self, batch: list[Copy]) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Yields each layer, its part of the buffer by page and place, the places that are not skipped, and their blocks."""
        size, at = self._size(batch[0]), 0
        rows = self._far[: len(batch) * size].view(len(batch), size)
        for group, ids in batch[0].blocks.items():
            kept = [(n, place, b) for n, copy in enumerate(batch) for place, b in enumerate(copy.blocks[group]) if b != SKIP]
            pages, places, blocks = torch.tensor(kept, dtype=torch.int64, device=self._device).view(-1, 3).unbind(1)
            for layer in self._layers[group]:
                width = len(ids) * layer[0].numel()
                yield layer, rows[:, at : at + width].unflatten(1, (len(ids), *layer.shape[1:])), (pages, places), blocks
                at += width

    def gather(self, batch: list[Copy]) -> None:
        used = len(batch) * self._size(batch[0])
        with self._on_stream():
            for layer, part, places, blocks in self._parts(batch):
                part[places] = layer[blocks]
            self._near[:used].copy_(self._far[:used], non_blocking=True)

    def scatter(self, batch: list[Copy]) -> None:
        used = len(batch) * self._size(batch[0])
        with self._on_stream():
            self._far[:used].copy_(self._near[:used], non_blocking=True)
            for layer, part, places, blocks in self._parts(batch):
                layer[blocks] = part[places]


def memory_for(layers: dict[int, list[Any]], page_bytes: int) -> Memory:
    on_host = all(t.device.type == "cpu" for tensors in layers.values() for t in tensors)
    return Memory(layers) if on_host else StagedMemory(layers, page_bytes)
