"""Which of vLLM's blocks hold a recurrent state for exactly the end of a page.

vLLM updates a state in place, in the block of a step's last token, and copies it on when a step ends in a later block. So a
block's place in the table does not say which token its state is for. Only where the steps began and ended does.
"""

from collections.abc import Iterable
from typing import Any

from .layout import StateLane
from .messages import SKIP

Offer = tuple[int, int, int]
"""A group, a block, and the number of tokens whose state vLLM says that the block holds."""


def exact_states(
    lane: StateLane, tables: Any, step: range, prompt_tokens: int, offers: Iterable[Offer]
) -> dict[int, dict[int, list[int]]]:
    """Returns the blocks, by depth and group, that hold a page's last state once a step has computed these positions.

    No later step writes to them.
    """
    states: dict[int, dict[int, list[int]]] = {}
    for tokens in (step.start, step.stop):
        # A step with drafts leaves a state for each of them, and the scheduler does not yet know which one counts.
        if not tokens or tokens % lane.page_size or (lane.drafts and tokens > prompt_tokens):
            continue
        depth = tokens // lane.page_size - 1
        blocks = {group: tables[group][depth] for group in lane.block_sizes}
        states[depth] = {group: [SKIP if block.is_null else block.block_id] for group, block in blocks.items()}
    # Some kernels write a state from inside a prompt's last chunk, to a block that may have another place in the table.
    for group, block, tokens in offers:
        if step.start < tokens < min(step.stop, prompt_tokens) and not tokens % lane.page_size:
            state = states.setdefault(tokens // lane.page_size - 1, {other: [SKIP] for other in lane.block_sizes})
            state[group] = [block]
    return states
