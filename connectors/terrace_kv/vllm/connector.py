"""vLLM's hooks. It makes one connector for the scheduler, and one for each worker."""

import dataclasses
from collections import Counter
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorTransferResults, SupportsHMA
from vllm.logger import init_logger

from ..pages import Found
from ..settings import Settings
from ..store import Store
from .chain import namespace_of
from .layout import Unsupported, check, lanes_of, page_size_of, state_specs
from .memory import layers_of
from .messages import SKIP, Handshake, Saved, Step
from .mover import Mover
from .planner import Planner, param

log = init_logger("vllm.terrace")


class TerraceConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    """Keeps vLLM's KV pages in a Terrace store. Without a planner it finds and saves nothing."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        transfer = vllm_config.kv_transfer_config
        # By default vLLM fails a request whose page was evicted. It reads this after making the connector.
        transfer.kv_load_failure_policy = "recompute"
        settings = Settings.read(transfer.kv_connector_extra_config)
        self._settings = dataclasses.replace(settings, page_size=page_size_of(vllm_config, kv_cache_config, settings.page_size))
        self._planner: Planner | None = None
        self._mover: Mover | None = None
        self._desk: Store | None = None
        self._handshake: Handshake | None = None
        self._bad_blocks: set[int] = set()

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        for side in (self._planner, self._mover, self._desk):
            if side:
                side.close()

    # The scheduler's side.

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[tuple[int, int], Handshake]) -> None:
        config, cache, settings = self._vllm_config, self._kv_cache_manager, self._settings
        workers = [metadata[rank] for rank in sorted(metadata)]
        try:
            check(config)
            cacheable = self._kv_cache_config.prefix_cacheable_group_ids
            lanes = lanes_of(cache.coordinator.single_type_managers, cacheable, settings.page_size)
            if problem := next((worker.problem for worker in workers if worker.problem), ""):
                raise Unsupported(problem)
            if len(workers) != config.parallel_config.world_size:
                raise Unsupported("its executor does not reach every worker")
        except Unsupported as why:
            log.warning("Terrace's cache is off: %s", why)
            self._desk = Store(settings)
            return
        namespace = namespace_of(config, settings, repr((lanes, sorted({(w.shard, w.layout) for w in workers}))))
        name = settings.model_name or config.model_config.served_model_name
        self._planner = Planner(settings, name, namespace, lanes, [worker.shard for worker in workers], cache)
        log.info("Terrace keeps pages of %d tokens at %s, as model %s", settings.page_size, settings.store, namespace.fingerprint)

    def on_new_request(self, request: Any) -> None:
        if self._planner:
            self._planner.add(request)
        elif self._desk and (node_id := param(request, "terrace_request")):
            # Its node would otherwise wait for pages that never come.
            self._desk.tell(node_id, found=Found(miss_reason="store_unavailable"), stored=True)

    def may_load_async(self, request: Any) -> bool:
        return self._planner is not None and bool(request.num_tokens > self._settings.page_size)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int | None, bool]:
        tokens = self._planner.offer(request, num_computed_tokens) if self._planner else 0
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if self._planner:
            self._planner.load(request, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Step:
        if not self._planner:
            return Step()
        preempted = scheduler_output.preempted_req_ids or set()
        offers = scheduler_output.kv_connector_block_state.boundary_state_offloads
        return self._planner.step(scheduler_output.num_scheduled_tokens, preempted, offers)

    def update_connector_output(self, connector_output: Any) -> None:
        if self._planner and connector_output.kv_connector_worker_meta:
            self._planner.saved(connector_output.kv_connector_worker_meta.workers)

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        if self._planner:
            self._planner.finish(request)
        return False, None

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        return self.request_finished(request, block_ids)

    def has_pending_push_work(self) -> bool:
        return self._planner is not None and self._planner.saving

    def has_pending_block_frees(self) -> bool:
        return self.has_pending_push_work()

    def reset_cache(self) -> bool:
        """vLLM asks for this when its weights may have changed."""
        if self._planner:
            self._planner.forget()
            log.warning("Terrace's pages are private to this engine until it restarts, since its cache was reset")
        return True

    # A worker's side.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        config, cache = self._vllm_config, self._kv_cache_config
        shard, replica = divmod(config.parallel_config.rank % config.parallel_config.world_size, cache.kv_tp_replicas)
        try:
            layers = layers_of(cache, kv_caches)
        except Unsupported as why:
            self._handshake = Handshake(shard, problem=str(why))
            return
        groups = [getattr(group, "kv_cache_spec", group) for group in cache.kv_cache_groups]
        page_bytes = sum(t[0].numel() * self._settings.page_size // groups[n].block_size for n in layers for t in layers[n])
        self._mover = Mover(self._settings, layers, page_bytes, shard, saves=replica == 0)
        tensors = [
            (name, kv_caches[name].device.type, kv_caches[name].dtype, tuple(kv_caches[name].shape[1:]))
            for n in layers
            for name in cache.kv_cache_groups[n].layer_names
        ]
        backends = sorted(backend.get_name() for backend in get_current_attn_backends(config))
        # A state's tensor is only bytes, which say nothing of its parts.
        states = [(spec.shapes, spec.dtypes) for spec in state_specs(cache)]
        self._handshake = Handshake(shard, repr((cache.kv_cache_layout, backends, tensors, *states)))

    def get_handshake_metadata(self) -> Handshake | None:
        return self._handshake

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        if self._mover:
            for request_id, copies in self._get_connector_metadata().loads.items():
                self._mover.load(request_id, copies)

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once its whole load has ended."""

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **kwargs: Any) -> None:
        """A page holds many layers, so it is saved after the step."""

    def wait_for_save(self) -> None:
        """It need not wait, since the planner holds the blocks."""
        if self._mover:
            for save in self._get_connector_metadata().saves:
                self._mover.save(save)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        loaded = self._mover.loaded() if self._mover else {}
        # vLLM can shorten a hit by its blocks only if there is one group. Otherwise it looks the prompt up again.
        if len(self._kv_cache_config.kv_cache_groups) > 1:
            return KVConnectorTransferResults(finished_recving=set(loaded), failed_recving={r for r in loaded if loaded[r]})
        self._bad_blocks |= {block for lacking in loaded.values() for copy in lacking for block in copy.blocks[0]} - {SKIP}
        return KVConnectorTransferResults(finished_recving=set(loaded))

    def get_block_ids_with_load_errors(self) -> set[int]:
        bad, self._bad_blocks = self._bad_blocks, set()
        return bad

    def build_connector_worker_meta(self) -> Saved | None:
        done = self._mover.saved() if self._mover else []
        return Saved(Counter(done)) if done else None
