"""A worker's side: it moves pages in the background, one thread each way."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from vllm.logger import init_logger

from ..pages import Page
from ..settings import Settings
from ..store import Store
from .chain import page_key
from .memory import memory_for
from .messages import Copy, Save

log = init_logger("vllm.terrace")


class Mover:
    """Only the worker's thread calls it."""

    def __init__(self, settings: Settings, layers: dict[int, list[Any]], page_bytes: int, shard: int, saves: bool) -> None:
        """One rank of a shard saves its pages, so that they arrive in order."""
        self._shard, self._saves_pages = shard, saves
        self._device = torch.get_device_module(next(iter(layers.values()))[0].device)
        self._inward, self._outward = memory_for(layers, page_bytes), memory_for(layers, page_bytes)
        self._store = Store(settings)
        self._loader, self._saver = ThreadPoolExecutor(1, "terrace-load"), ThreadPoolExecutor(1, "terrace-save")
        self._loads: dict[str, Future[list[Copy]]] = {}
        self._saves: dict[int, Future[None]] = {}

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
        self._saver.shutdown()
        self._store.close()

    def _mark(self) -> Any:
        """An event that follows the work that the engine has queued on the device."""
        event = self._device.Event()
        event.record(self._device.current_stream())
        return event

    def load(self, request_id: str, copies: list[Copy]) -> None:
        self._loads[request_id] = self._loader.submit(self._load, copies, self._mark())

    def save(self, save: Save) -> None:
        self._saves[save.id] = self._saver.submit(self._save, save, self._mark())

    def loaded(self) -> dict[str, list[Copy]]:
        """Returns the loads that have ended, each with the pages that it lacks."""
        return {name: self._loads.pop(name).result() for name in [name for name, job in self._loads.items() if job.done()]}

    def saved(self) -> list[int]:
        done = [save for save, job in self._saves.items() if job.done()]
        for save in done:
            del self._saves[save]
        return done

    def _key(self, copy: Copy) -> bytes:
        return page_key(copy.link, copy.lane, self._shard)

    def _load(self, copies: list[Copy], ready: Any) -> list[Copy]:
        """Copies come by lane, and then by depth."""
        count = 0
        try:
            ready.synchronize()
            for batch in self._inward.batches(copies):
                tiers = self._store.get([self._key(copy) for copy in batch], self._inward.spans(batch))
                good = next((n for n, tier in enumerate(tiers) if not tier), len(batch))
                if good:
                    self._inward.scatter(batch[:good])
                count += good
                if good < len(batch):
                    break
        except Exception:
            log.exception("Terrace could not load pages, so they are misses")
        return copies[count:]

    def _save(self, save: Save, ready: Any) -> None:
        try:
            ready.synchronize()
            for batch in self._outward.batches(save.copies if self._saves_pages else ()):
                if not self._store.available():
                    return
                self._outward.gather(batch)
                pages = [
                    Page(self._key(copy), spans, self._parent(copy), copy.depth, window=copy.lane > 0)
                    for copy, spans in zip(batch, self._outward.spans(batch), strict=True)
                ]
                self._store.put(pages, save.model, save.tenant)
        except Exception:
            log.exception("Terrace could not save pages")

    def _parent(self, copy: Copy) -> bytes:
        link = copy.link if copy.lane else copy.previous
        return link and page_key(link, 0, self._shard)
