"""What the stores have of a prefix. Lengths are in pages."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..pages import MissReason, Presence, Tier
from ..store import Store
from .chain import page_key
from .layout import Lane


def _worst(shards: Sequence[Presence]) -> Presence:
    tiers = [p.tier for p in shards]
    return Presence(min(tiers) and max(tiers), any(p.evicted for p in shards), any(p.continued for p in shards))


@dataclass(frozen=True)
class Match:
    lanes: list[Lane]
    pages: list[list[Presence]]
    """By lane and depth, for the shard that is worst off."""
    answered: bool

    @classmethod
    def ask(cls, store: Store, lanes: list[Lane], shards: int, links: list[bytes]) -> "Match":
        count = len(links)
        answers: list[list[list[Presence]]] = [[] for _ in lanes]
        for shard in range(shards):
            full, *windows = ([page_key(link, lane, shard) for link in links] for lane in range(len(lanes)))
            found = [store.lookup(full, keys, lane.window_pages) for keys, lane in zip(windows, lanes[1:], strict=True)]
            answers[0].append(found[0][:count] if found else store.lookup(full))
            for lane, both in enumerate(found, 1):
                answers[lane].append(both[count:])
        return cls(lanes, [[_worst(page) for page in zip(*lane, strict=True)] for lane in answers], store.available())

    @classmethod
    def nothing(cls, lanes: list[Lane], count: int) -> "Match":
        return cls(lanes, [[Presence()] * count for _ in lanes], True)

    def tier(self, lane: int, depth: int) -> Tier:
        return self.pages[lane][depth].tier if depth < len(self.pages[lane]) else Tier.NONE

    def matched(self, held: int) -> int:
        """Where the full pages end, if the device holds so many."""
        while self.tier(0, held):
            held += 1
        return held

    def usable(self, held: int) -> int:
        """The longest prefix that has every window too."""
        for end in range(self.matched(held), held, -1):
            windows = enumerate(self.lanes[1:], 1)
            if all(depth < held or self.tier(n, depth) for n, lane in windows for depth in lane.needed(end)):
                return end
        return held

    def reason(self, matched: int, used: int) -> MissReason:
        """Why no more was used, by the rules of the built-in nodes."""
        full = self.pages[0]
        if not full:
            return "cold"
        if used >= len(full):
            return "none"
        if not self.answered:
            return "store_unavailable"
        if matched < len(full) and full[matched].evicted:
            return "evicted"
        if not matched:
            return "cold"
        lost = any(self.pages[n][depth].evicted for n, lane in enumerate(self.lanes[1:], 1) for depth in lane.needed(matched))
        if full[matched - 1].continued and not (used < matched and lost):
            return "diverged"
        return "window_evicted" if used < matched else "new_suffix"
