"""The scheduler's side: which pages to load and save, and when their blocks may be reused."""

import itertools
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

from ..keys import Namespace
from ..pages import Found, Model, Tier
from ..settings import Settings
from ..store import Store
from .chain import Chain, page_key
from .layout import Lane, StateLane
from .match import Match
from .messages import SKIP, Copy, Save, Step
from .states import Offer, exact_states

_CHECKPOINT_TOKENS = 8192
_LANDMARKS = 8
_LOADS = 3
"""A request that has tried so many in a row computes its prompt."""
_LOOKUP_SECONDS = 0.002
"""A slower lookup is collected at a later step, so that running streams do not wait for it."""


def param(request: Any, name: str) -> str:
    params = request.kv_transfer_params
    return str(params.get(name) or "") if isinstance(params, dict) else ""


@dataclass
class _State:
    request: Any
    chain: Chain
    tenant: str
    node_id: str
    """The name by which a Terrace node knows the request, if one sent it."""
    match: Match
    lookup: Future[Match] | None = None
    loads: int = 0
    device_tokens: int = 0
    running: bool = False
    """Its blocks hold what its count of computed tokens says."""
    told: bool = False
    cached: int = 0
    """Pages that it did not compute."""
    planned: int = 0
    """Pages that have been considered for saving."""
    checkpoints: set[int] = field(default_factory=set)
    tail: list[Copy] = field(default_factory=list)
    """The reply's latest window, held in case the reply ends there."""
    prompt_saves: int = 0
    prompt_planned: bool = False


class Planner:
    """Only the scheduler's thread calls it."""

    def __init__(
        self, settings: Settings, name: str, namespace: Namespace, lanes: list[Lane], shards: list[int], cache: Any
    ) -> None:
        """There is a shard for each worker, and the cache is vLLM's KVCacheManager."""
        self._settings, self._namespace, self._lanes, self._cache = settings, namespace, lanes, cache
        self._size, self._workers, self._shards = settings.page_size, len(shards), len(set(shards))
        self._state_lane = next((lane for lane in lanes if isinstance(lane, StateLane)), None)
        self._interval = max(_CHECKPOINT_TOKENS // self._size, 1)
        self._model = Model(name, namespace.fingerprint, self._size, lanes[-1].window_pages)
        self._store, self._lookups = Store(settings), ThreadPoolExecutor(4, "terrace-lookup")
        self._states: dict[str, _State] = {}
        self._step, self._ids, self._life = Step(), itertools.count(), ""
        self._saves: dict[int, tuple[list[Copy], _State | None]] = {}
        self._reports: Counter[int] = Counter()

    @property
    def saving(self) -> bool:
        return bool(self._saves)

    def close(self) -> None:
        self._store.close()
        self._lookups.shutdown(cancel_futures=True)

    def forget(self) -> None:
        """Later requests share no page with earlier ones, nor with any other engine."""
        self._life = uuid.uuid4().hex
        for state in self._states.values():
            self._drop_tail(state)
            state.chain = self._chain(state.request, state.tenant)
            state.lookup, state.match = None, Match.nothing(self._lanes, 0)

    def _chain(self, request: Any, tenant: str) -> Chain:
        return Chain(request, self._namespace, tenant, self._size, self._life)

    def add(self, request: Any) -> None:
        tenant = param(request, "terrace_tenant") or self._settings.tenant
        node_id, match = param(request, "terrace_request"), Match.nothing(self._lanes, 0)
        self._states[request.request_id] = _State(request, self._chain(request, tenant), tenant, node_id, match)

    def offer(self, request: Any, device_tokens: int) -> int | None:
        """Returns the tokens that the stores can add to the device's, or None until it is known."""
        state = self._states[request.request_id]
        state.device_tokens, state.running = device_tokens, False
        pages = state.chain.extend(request.num_tokens - 1)
        if not pages or state.loads >= _LOADS:
            state.match = Match.nothing(self._lanes, pages)
            return 0
        if state.lookup is None:
            state.lookup = self._lookups.submit(Match.ask, self._store, self._lanes, self._shards, state.chain.links[:pages])
            wait([state.lookup], _LOOKUP_SECONDS)
        if not state.lookup.done():
            return None
        state.match = state.lookup.result()
        usable = state.match.usable(device_tokens // self._size)
        matched = state.match.matched(device_tokens // self._size)
        if self._state_lane and matched > usable:
            # vLLM ends a chunk there, which leaves a state at the fork for the next request.
            request.shared_prefix_boundary = max(request.shared_prefix_boundary, matched * self._size)
        return max(usable * self._size - device_tokens, 0)

    def load(self, request: Any, tokens: int) -> None:
        """Follows an offer, once blocks are allocated for so many of its tokens."""
        state = self._states[request.request_id]
        state.lookup = None
        if not tokens:
            return
        state.loads += 1
        start, end = state.device_tokens, (state.device_tokens + tokens) // self._size
        tables = self._cache.get_blocks(request.request_id).blocks
        self._step.loads[request.request_id] = [
            self._copy(state, tables, n, depth, start)
            for n, lane in enumerate(self._lanes)
            for depth in lane.needed(end)
            if depth >= start // self._size
        ]

    def _copy(self, state: _State, tables: Any, n: int, depth: int, start: int = 0) -> Copy:
        lane, links = self._lanes[n], state.chain.links
        blocks = {
            group: [
                SKIP if at * size < start or tables[group][at].is_null else tables[group][at].block_id
                for at in lane.places(group, depth)
            ]
            for group, size in lane.block_sizes.items()
        }
        return Copy(n, depth, links[depth], links[depth - 1] if depth else b"", blocks)

    def step(self, scheduled: dict[str, int], preempted: set[str], offers: dict[str, list[Offer]]) -> Step:
        for request_id in preempted & self._states.keys():
            self._states[request_id].running = False
            self._drop_tail(self._states[request_id])
        for request_id, tokens in scheduled.items():
            state = self._states[request_id]
            if not state.running:
                self._start(state)
            start = state.request.num_computed_tokens
            self._advance(state, range(start, start + tokens), offers.get(request_id, ()))
        step, self._step = self._step, Step()
        return step

    def _start(self, state: _State) -> None:
        request, match = state.request, state.match
        tokens = request.num_computed_tokens
        state.running, state.cached, state.planned = True, tokens // self._size, 0
        matched = min(match.matched(state.device_tokens // self._size), len(match.pages[0]))
        prompt = request.num_prompt_tokens // self._size
        # An exact replay recomputes the last token, so it needs the window a page before the end.
        state.checkpoints = {prompt - 1, prompt, matched}
        if state.node_id and not state.told:
            self._store.tell(state.node_id, found=self._found(state, tokens, matched))
        state.told, state.loads = True, 0

    def _found(self, state: _State, tokens: int, matched: int) -> Found:
        match, device, size = state.match, min(state.device_tokens, tokens), self._size
        tiers: Counter[Tier] = Counter()
        for depth in range(device // size, -(-tokens // size)):
            tiers[match.tier(0, depth) or Tier.DEVICE] += min(tokens, (depth + 1) * size) - max(device, depth * size)
        usable = match.usable(state.device_tokens // size)
        reason = match.reason(matched, usable)
        # A load that fell short. A window that vLLM replays is less than a page.
        if (state.loads > 1 and usable < len(match.pages[0])) or (state.loads and tokens <= (usable - 1) * size):
            reason = "evicted" if self._store.available() else "store_unavailable"
        pages = len(match.pages[0])
        count = min(pages, _LANDMARKS)
        return Found(
            device=device + tiers[Tier.DEVICE],
            ram=tiers[Tier.RAM],
            disk=tiers[Tier.DISK],
            peer=tiers[Tier.PEER],
            matched=matched * size,
            miss_reason=reason,
            landmarks=[page_key(state.chain.links[i * pages // count - 1], 0, 0) for i in range(1, count + 1)],
            page_tokens=size,
        )

    def _advance(self, state: _State, step: range, offers: Iterable[Offer] = ()) -> None:
        """Plans the pages that are whole after a step over these positions. Drafts do not count until they are accepted."""
        request, computed = state.request, step.stop
        end = state.chain.extend(min(computed, request.num_tokens))
        if end > state.planned:
            # A state exists only where a chunk ends, so the first end at or after a periodic checkpoint stands for it.
            if self._state_lane and end // self._interval > max(state.planned, state.cached) // self._interval:
                state.checkpoints.add(end)
            copies, reply = [], []
            for copy in self._unsaved(state, end, step, offers):
                if self._wanted(state, copy.lane, copy.depth):
                    copies.append(copy)
                else:
                    reply.append(copy)
            self._save(state, self._hold(copies))
            tail = state.tail + self._hold(reply)
            state.tail = [c for c in tail if c.depth in self._lanes[c.lane].needed(end)]
            self._release([c for c in tail if c.depth not in self._lanes[c.lane].needed(end)])
            state.planned = end
        if computed >= request.num_prompt_tokens:
            self._end_prompt(state)

    def _unsaved(self, state: _State, end: int, step: range, offers: Iterable[Offer]) -> Iterator[Copy]:
        """Yields the pages before `end` that are new to the plan and to the store, and are wanted or in the reply."""
        tables = self._cache.get_blocks(state.request.request_id).blocks
        prompt_tokens = state.request.num_prompt_tokens
        states = exact_states(self._state_lane, tables, step, prompt_tokens, offers) if self._state_lane else {}
        for depth, n in itertools.product(range(state.planned, end), range(len(self._lanes))):
            if depth < state.cached and state.match.tier(n, depth) in (Tier.RAM, Tier.DISK):
                continue
            if not self._wanted(state, n, depth) and depth < prompt_tokens // self._size:
                continue
            if self._lanes[n] is not self._state_lane:
                yield self._copy(state, tables, n, depth)
            elif depth in states:
                yield self._copy(state, tables, n, depth)._replace(blocks=states[depth])

    def _wanted(self, state: _State, n: int, depth: int) -> bool:
        every = self._interval
        return not n or any(depth in self._lanes[n].needed(end) for end in (*state.checkpoints, (depth // every + 1) * every))

    def _blocks(self, copies: list[Copy]) -> list[Any]:
        return [self._cache.block_pool.blocks[block] for copy in copies for ids in copy.blocks.values() for block in ids]

    def _hold(self, copies: list[Copy]) -> list[Copy]:
        """Returns those whose blocks all exist, which then outlive their window and their request."""
        whole = [copy for copy in copies if not any(SKIP in ids for ids in copy.blocks.values())]
        self._cache.block_pool.touch(self._blocks(whole))
        return whole

    def _release(self, copies: list[Copy]) -> None:
        # vLLM evicts in this order, and a prefix should lose its end first.
        self._cache.block_pool.free_blocks(self._blocks(copies)[::-1])

    def _drop_tail(self, state: _State) -> None:
        self._release(state.tail)
        state.tail = []

    def _save(self, state: _State, held: list[Copy]) -> None:
        if held:
            save = Save(next(self._ids), held, self._model, state.tenant)
            self._step.saves.append(save)
            self._saves[save.id] = held, None if state.prompt_planned else state
            state.prompt_saves += not state.prompt_planned

    def _end_prompt(self, state: _State) -> None:
        if not state.prompt_planned:
            state.prompt_planned = True
            self._tell_stored(state)

    def _tell_stored(self, state: _State) -> None:
        if state.node_id and state.prompt_planned and not state.prompt_saves:
            self._store.tell(state.node_id, stored=True)

    def saved(self, workers: Counter[int]) -> None:
        self._reports += workers
        for done in [save for save in workers if self._reports[save] == self._workers]:
            del self._reports[done]
            copies, state = self._saves.pop(done)
            self._release(copies)
            if state:
                state.prompt_saves -= 1
                self._tell_stored(state)

    def finish(self, request: Any) -> None:
        state = self._states.pop(request.request_id)
        if state.running:
            computed = request.num_computed_tokens - request.num_in_flight_tokens
            self._advance(state, range(computed, computed))
        self._end_prompt(state)
        self._save(state, state.tail)
