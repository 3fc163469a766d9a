"""How vLLM's KV cache groups map to pages."""

from dataclasses import dataclass
from typing import Any

from vllm.v1.kv_cache_interface import MambaSpec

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


@dataclass(frozen=True)
class StateLane(Lane):
    """The recurrent groups. Their state after a page's last token is a window of one page."""

    drafts: bool
    """Whether the engine speculates."""


def specs_of(group: Any) -> dict[str, Any]:
    """Returns the spec of each of a group's layers."""
    # From release 0.35 a group holds its layers' specs itself.
    common = getattr(group, "kv_cache_spec", group)
    specs = getattr(common, "kv_cache_specs", {})
    return {name: specs.get(name, common) for name in group.layer_names}


def state_specs(cache_config: Any) -> list[Any]:
    """Returns the specs of the recurrent layers."""
    return [spec for group in cache_config.kv_cache_groups for spec in specs_of(group).values() if isinstance(spec, MambaSpec)]


def page_size_of(config: Any, cache_config: Any, setting: int) -> int:
    """A recurrent model's page is vLLM's block, whose size follows from the state's: only there does vLLM stop for a state."""
    states = state_specs(cache_config)
    return int(states[0].block_size) if states and config.cache_config.enable_prefix_caching else setting


def _state_lane(managers: dict[int, Any], page_size: int) -> StateLane:
    for manager in managers.values():
        # Such a manager gives a request one block, which every step overwrites.
        if manager.has_positionally_stable_blocks:
            raise Unsupported("vLLM keeps no recurrent state at the ends of blocks. Set --enable-prefix-caching")
        if manager.block_size != page_size:
            raise Unsupported(f"its recurrent states have blocks of both {page_size} and {manager.block_size} tokens")
        if manager.has_prefill_checkpoint_blocks and manager.cache_hit_alignment_tokens < page_size:
            raise Unsupported(f"vLLM keeps a prompt's recurrent state inside a block. Set --prefix-match-unit {page_size}")
    drafts = any(manager.num_speculative_blocks for manager in managers.values())
    return StateLane(1, page_size, dict.fromkeys(managers, page_size), drafts)


def lanes_of(managers: Any, cacheable: tuple[int, ...], page_size: int) -> list[Lane]:
    """The full lane comes first, and the longest window last. Managers, unlike specs, mean the same in every release."""
    recurrent = {group: manager for group, manager in enumerate(managers) if type(manager).__name__ == "MambaManager"}
    states = [_state_lane(recurrent, page_size)] if recurrent else []
    by_reach: dict[int, dict[int, int]] = {}
    for group, manager in enumerate(managers):
        if group in recurrent:
            continue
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
    full, *windows = (Lane(reach, page_size, by_reach[reach]) for reach in sorted(by_reach))
    return [full, *states, *windows]


def check(config: Any) -> None:
    parallel, model = config.parallel_config, config.model_config
    if parallel.decode_context_parallel_size > 1 or parallel.prefill_context_parallel_size > 1:
        raise Unsupported("context parallelism splits pages between ranks")
    if model.runner_type != "generate" or model.is_diffusion:
        raise Unsupported("the model does not generate from left to right")
    if getattr(config.cache_config, "use_replayssm", False):
        raise Unsupported("ReplaySSM keeps recent tokens outside the recurrent state. Leave out --use-replayssm")
