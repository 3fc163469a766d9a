"""How vLLM's KV cache groups map to pages."""

from dataclasses import dataclass
from typing import Any

_FAR = 1 << 40


class Unsupported(Exception):
    """Why the connector is off."""


@dataclass(frozen=True)
class Lane:
    """The groups that look back equally far. vLLM splits them only to allocate, so they share a page."""

    reach: int
    """The tokens that a window looks back, or 0 for full attention."""
    page_size: int
    block_sizes: dict[int, int]
    """By vLLM's group."""

    @property
    def window_pages(self) -> int:
        return -(-self.reach // self.page_size)

    def needed(self, end: int) -> range:
        """The pages without which a prefix of so many is of no use."""
        return range(max(end - self.window_pages, 0) if self.reach else 0, end)

    def places(self, group: int, depth: int) -> range:
        """A page's entries in a block table. A window shorter than a page needs only its last blocks."""
        size, end = self.block_sizes[group], (depth + 1) * self.page_size
        return range((end - min(self.reach or self.page_size, self.page_size)) // size, end // size)


def lanes_of(managers: Any, cacheable: tuple[int, ...], page_size: int) -> list[Lane]:
    """The full lane comes first. Managers, unlike specs, mean the same in every release."""
    by_reach: dict[int, dict[int, int]] = {}
    for group, manager in enumerate(managers):
        kind = type(manager).__name__
        # vLLM rebuilds a ring buffer after a hit, as it does a window that it does not cache.
        rebuilt = kind == "CircularBufferManager" and group not in cacheable
        if kind not in ("FullAttentionManager", "SlidingWindowManager") and not rebuilt:
            raise Unsupported(f"it cannot store the KV cache of a {kind}")
        if page_size % manager.block_size:
            raise Unsupported(f"page_size {page_size} is not a multiple of vLLM's block size, {manager.block_size}")
        if group in cacheable:
            skipped = manager.get_num_skipped_tokens(_FAR)
            by_reach.setdefault(max(_FAR - skipped, 1) if skipped else 0, {})[group] = manager.block_size
    if 0 not in by_reach:
        raise Unsupported("the model has no full-attention layers")
    return [Lane(reach, page_size, by_reach[reach]) for reach in sorted(by_reach)]


def check(config: Any) -> None:
    parallel, model = config.parallel_config, config.model_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise Unsupported("context parallelism splits pages between ranks")
    if model.runner_type != "generate" or model.is_diffusion:
        raise Unsupported("the model does not generate from left to right")
