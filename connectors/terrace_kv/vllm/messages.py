"""What the scheduler and the workers send each other."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from ..pages import Model

SKIP = -1
"""Stands for a block that a load must leave alone: a shared one, or one that is out of its window."""


class Copy(NamedTuple):
    """One page, which each worker moves for its own shard."""

    lane: int
    depth: int
    link: bytes
    previous: bytes
    """The link one page earlier, if there is one."""
    blocks: dict[int, list[int]]
    """By vLLM's group."""


class Save(NamedTuple):
    id: int
    copies: list[Copy]
    model: Model
    tenant: str


@dataclass
class Handshake(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """What only a worker knows. Ranks that hold the same bytes have the same shard."""

    shard: int
    layout: str = ""
    problem: str = ""


@dataclass
class Step(KVConnectorMetadata):  # type: ignore[misc]
    loads: dict[str, list[Copy]] = field(default_factory=dict)
    saves: list[Save] = field(default_factory=list)


@dataclass
class Saved(KVConnectorWorkerMetadata):  # type: ignore[misc]
    """How many workers have finished each save, well or not."""

    workers: Counter[int]

    def aggregate(self, other: "Saved") -> "Saved":
        return Saved(self.workers + other.workers)
