"""Where a host pool keeps each page's bytes."""

from typing import Any

import torch

from ..pages import Span


class Pool:
    """Raises ValueError for a pool whose pages cannot be addressed.

    The pool is asked for its pointers once: asking for each batch would cost time in proportion to its tokens.
    """

    def __init__(self, name: str, host: Any) -> None:
        self._host = host  # keeps the memory
        self.page_tokens: int = getattr(host, "logical_page_size", host.page_size)
        self.tokens: int = getattr(host, "logical_size", host.size)
        self._pages = self.tokens // self.page_tokens
        if hasattr(host, "placement"):
            raise ValueError(f"Terrace cannot store SGLang's {name} pool, whose pages are dealt out among ranks")
        try:
            first, second, last = (self._ask(page) for page in (0, min(1, self._pages - 1), self._pages - 1))
        except (NotImplementedError, ValueError) as error:
            raise ValueError(f"Terrace cannot store SGLang's {name} pool: {error}") from error
        self._parts = [(start, after - start, length) for (start, length), (after, _) in zip(first, second, strict=True)]
        if self._spans([self._pages - 1]) != [last]:
            raise ValueError(f"Terrace cannot store SGLang's {name} pool, whose pages are not evenly spaced")
        self.empty = not self._parts
        self.format = (
            type(host).__name__,
            getattr(host, "storage_format_tag", None),
            host.layout,
            str(host.dtype),
            self.page_tokens,
            (getattr(host, "start_layer", 0), getattr(host, "end_layer", 0)),
            [length for _, length in first],
        )

    def _ask(self, page: int) -> list[Span]:
        if getattr(self._host, "slot_state_buffers", None):
            # Qwen4 has more states in each slot, for which SGLang gives no pointers. Each buffer has a row for a slot.
            rows = [buffer[page] for buffer in self._host.get_hybrid_pool_buffer()]
            if not all(row.is_contiguous() for row in rows) or sum(row.nbytes for row in rows) != self._host.size_per_token:
                raise ValueError("its buffers do not hold a whole state in each row")
            return [(row.data_ptr(), row.nbytes) for row in rows if row.nbytes]
        meta = self._host.get_page_buffer_meta(torch.arange(page * self.page_tokens, (page + 1) * self.page_tokens))
        return [(int(address), int(length)) for address, length in zip(*meta, strict=True) if length] if meta else []

    def _spans(self, pages: list[int]) -> list[list[Span]]:
        return [[(start + page * stride, length) for start, stride, length in self._parts] for page in pages]

    def spans(self, slots: Any, count: int) -> list[list[Span]]:
        """Returns the memory of the `count` pages whose tokens have these slots."""
        starts = slots[:: self.page_tokens].tolist()
        pages = [start // self.page_tokens for start in starts if start % self.page_tokens == 0]
        if len(slots) != count * self.page_tokens or len(pages) != count or not all(0 <= page < self._pages for page in pages):
            raise ValueError(f"{len(slots)} slots are not {count} whole pages of the pool")
        return self._spans(pages)
