// Where a sequence's recurrent state lies in its pages.
#include "state_args.h"

DEVICE const int* page_of(const state& s, const row* r, int pos) { return s.blocks + r->table[STATE_GROUP] + pos / s.page_size * s.page_blocks; }

// Whether the state after a position is to be stored. A snapshot that nobody wants has no page.
DEVICE bool has_page(const state& s, const row* r, int pos) { return *page_of(s, r, pos) != NO_PAGE; }

// One of the operation's parts, in the page of a position.
DEVICE char* part_of(const state& s, const row* r, int pos, int nth) {
	const int part = s.part + nth;
	return s.pool + page_of(s, r, pos)[part / s.block_parts] * s.block_bytes + (long long)(part % s.block_parts) * s.part_bytes;
}
