"""What the store's calls take and return."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

Span = tuple[int, int]
"""An address in host memory, and a length."""

MissReason = Literal["none", "cold", "new_suffix", "diverged", "evicted", "window_evicted", "store_unavailable"]


class Tier(IntEnum):
    """Where a page is. NONE is false."""

    NONE = 0
    DEVICE = 1
    RAM = 2
    DISK = 3
    PEER = 4


class Presence(NamedTuple):
    """What the stores know of a key."""

    tier: Tier = Tier.NONE
    evicted: bool = False
    """It is absent, and a store remembers dropping it."""
    continued: bool = False
    """A full page names it as its parent."""


class Page(NamedTuple):
    """A page to store. Its parent is the full page before it, or for a window page the one at its depth."""

    key: bytes
    spans: Sequence[Span]
    parent: bytes = b""
    depth: int = 0
    window: bool = False


@dataclass(frozen=True)
class Model:
    """What `terrace cache` shows of a page's origin."""

    name: str
    fingerprint: str
    page_tokens: int
    window_pages: int = 0
    pool: str = ""


@dataclass(frozen=True)
class Found:
    """Where a prompt's KV comes from, in tokens."""

    device: int = 0
    ram: int = 0
    disk: int = 0
    peer: int = 0
    matched: int = 0
    """Those whose full pages exist, with or without a window."""
    miss_reason: MissReason = "cold"
    landmarks: Sequence[bytes] = ()
    """The keys of up to eight of its full pages, root first and ending with the last that a cache could supply."""
    page_tokens: int = 0
