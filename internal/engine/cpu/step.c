// Runs a list of operations over a batch, by cutting each into tasks.
#include <stdlib.h>

#include "kernels.h"

enum { PARTIAL_FLOATS = 4 << 20, UNITS_PER_THREAD = 8 };

// A waiting thread fetches this much of each strip at a time, and in all.
enum { FETCH_STEP_BYTES = 4 * LINE, FETCH_MOST_BYTES = 48 << 10 };

// Fetches a little more of the panels that this thread will start the next matmul with. A step of
// few rows is bound by memory, which would otherwise rest between matmuls.
static int fetch_upcoming(void *arg, int thread) {
	const struct engine *e = arg;
	const char *weight = e->upcoming.weight;
	if (!weight) return 0;
	struct scratch *s = &e->scratch[thread];
	if (s->fetched_weight != weight) {
		s->fetched_weight = weight;
		s->fetched_bytes = 0;
	}
	const int64_t panels = e->upcoming.panels, strip_bytes = e->upcoming.strip_bytes;
	const int64_t first = panels * thread / e->threads, end = panels * (thread + 1) / e->threads;
	if (s->fetched_bytes >= FETCH_MOST_BYTES || s->fetched_bytes >= (end - first) * strip_bytes) return 0;
	for (int strip = 0; strip < PANEL / STRIP; strip++) {
		const char *from = weight + (strip * panels + first) * strip_bytes + s->fetched_bytes;
		for (int at = 0; at < FETCH_STEP_BYTES; at += LINE) __builtin_prefetch(from + at, 0, 2);
	}
	s->fetched_bytes += FETCH_STEP_BYTES;
	return 1;
}

// Announces the first matmul of these operations, unless experts come before it, which are not chosen yet.
static void announce_matmul(struct engine *e, const struct op *op, const struct op *end) {
	while (op < end && op->kind != OP_LINEAR && op->kind != OP_GATED && op->kind != OP_EXPERTS_GATED && op->kind != OP_EXPERTS_DOWN) op++;
	const int known = op < end && (op->kind == OP_LINEAR || op->kind == OP_GATED) && e->rows <= MATMUL_ROWS;
	if (known) {
		const int lines = op->codes.kind ? op->codes.blocks * op->codes.block_lines : op->pairs;
		atomic_store_explicit(&e->upcoming.panels, op->panels, memory_order_relaxed);
		atomic_store_explicit(&e->upcoming.strip_bytes, lines * LINE, memory_order_relaxed);
	}
	atomic_store_explicit(&e->upcoming.weight, known ? (const char *)op->packed : NULL, memory_order_release);
}

int64_t cpu_scratch_bytes(int threads) {
	return threads * (int64_t)sizeof(struct scratch) + PARTIAL_FLOATS * (int64_t)sizeof(float);
}

struct engine *cpu_new(int class_id, int integers_id, int threads, const struct geometry *g) {
	struct engine *e = aligned_alloc(LINE, sizeof *e);
	if (!e) return NULL;
	*e = (struct engine){.g = *g, .threads = threads, .kernels = kernels_of(class_id), .integers = integers_of(integers_id)};
	size_t units = (size_t)g->max_rows * g->max_heads / ATTEND_ROWS + (size_t)(g->max_seqs + 1) * g->max_kv_heads;
	e->scratch = aligned_alloc(64, threads * sizeof *e->scratch);
	e->runs = calloc(g->max_rows, sizeof *e->runs);
	e->owners = calloc(g->max_rows, sizeof *e->owners);
	e->units = calloc(units, sizeof *e->units);
	const int narrowest_result = 2 * STRIP;
	e->tasks = calloc(units + PARTIAL_FLOATS / narrowest_result, sizeof *e->tasks);
	e->partials = aligned_alloc(64, PARTIAL_FLOATS * sizeof(float));
	for (int i = 0; i < threads && e->scratch; i++) e->scratch[i].fetched_weight = NULL;
	e->pool = pool_new(threads, fetch_upcoming, e);
	if (e->scratch && e->runs && e->owners && e->units && e->tasks && e->partials && e->pool) return e;
	cpu_free(e);
	return NULL;
}

void cpu_free(struct engine *e) {
	if (e->pool) pool_free(e->pool);
	free(e->scratch);
	free(e->runs);
	free(e->owners);
	free(e->units);
	free(e->tasks);
	free(e->partials);
	free(e);
}

uint64_t cpu_saturated(struct engine *e) { return e->saturated; }

// The tokens of a strip share cache lines, so one thread writes them all.
static void plan_runs(struct engine *e) {
	e->nruns = 0;
	for (const struct seq *s = e->seqs; s < e->seqs + e->nseqs; s++)
		for (int first = 0, count; first < s->count; first += count) {
			count = min_int(STRIP - (s->pos + first) % STRIP, s->count - first);
			e->runs[e->nruns++] = (struct run){s, first, count};
			for (int i = 0; i < count; i++) e->owners[s->row + first + i] = s;
		}
}

// Returns the number of units.
static int plan_units(struct engine *e) {
	const int share = heads_per_kv(e);
	int nunits = 0;
	for (const struct seq *s = e->seqs, *end = e->seqs + e->nseqs, *next; s < end; s = next) {
		for (next = s + 1; next < end && next->shared >= FOLD && !e->op->window && !e->op->group;) next++;
		int rows = (next[-1].row + next[-1].count) * share;
		for (int head = 0; head < e->op->pages.kv_heads; head++)
			for (int row = s->row * share; row < rows; row += ATTEND_ROWS) {
				struct unit *u = &e->units[nunits++];
				*u = (struct unit){.head = head, .row = row, .rows = min_int(rows - row, ATTEND_ROWS)};
				u->first_block = window_start(e->op, last_seen(e, row / share)) / FOLD;
				for (int token = row / share; token <= (row + u->rows - 1) / share; token++)
					u->blocks = max_int(u->blocks, last_seen(e, token) / FOLD + 1 - u->first_block);
			}
	}
	return nunits;
}

// Runs the units, in as many waves as it takes for their partial results to fit.
static void attend(struct engine *e) {
	const int nunits = plan_units(e), split = e->threads > 1 && nunits < e->threads * UNITS_PER_THREAD;
	int ntasks = 0;
	int64_t used = 0;
	for (struct unit *u = e->units; u < e->units + nunits; u++) {
		int64_t floats = (int64_t)u->blocks * u->rows * result_width(e);
		if (!split || u->blocks == 1 || floats > PARTIAL_FLOATS) {
			e->tasks[ntasks++] = (struct attend_task){u, 0};
			continue;
		}
		if (used + floats > PARTIAL_FLOATS) {
			pool_run(e->pool, e->kernels->attend, e, ntasks);
			used = ntasks = 0;
		}
		u->partials = e->partials + used;
		atomic_store_explicit(&u->pending, u->blocks, memory_order_relaxed);
		used += floats;
		for (int block = 0; block < u->blocks; block++) e->tasks[ntasks++] = (struct attend_task){u, block};
	}
	pool_run(e->pool, e->kernels->attend, e, ntasks);
}

// Sorts the rows' choices into slots, by counting.
static void group_by_expert(struct engine *e) {
	const struct routing *r = &e->op->routing;
	const int slots = e->rows * r->active;
	memset(r->first_slot, 0, (r->experts + 1) * sizeof *r->first_slot);
	for (int i = 0; i < slots; i++) r->first_slot[r->choices[i]]++;

	// Each entry becomes its expert's end, and moves back to the start as the slots fill.
	e->nchosen = 0;
	for (int expert = 0, end = 0; expert <= r->experts; expert++) {
		if (r->first_slot[expert]) r->chosen[e->nchosen++] = expert;
		end += r->first_slot[expert];
		r->first_slot[expert] = end;
	}
	for (int i = slots - 1; i >= 0; i--) {
		int slot = --r->first_slot[r->choices[i]];
		r->slot_rows[slot] = i / r->active;
		r->slot_weights[slot] = r->choice_weights[i];
	}
}

static void slice_task(void *arg, int task, int thread) {
	const struct engine *e = arg;
	const struct op *op = e->op;
	(void)thread;
	for (int row = task * ROW_TASK; row < min_int((task + 1) * ROW_TASK, e->rows); row++)
		memcpy(row_of(&op->out, row), (const float *)row_of(&op->in, row) + op->first, op->out.width * sizeof(float));
}

// Scores and chooses the runs of as many rows at a time as there is room for scores.
static void choose_runs(struct engine *e) {
	struct wave *w = &e->wave;
	w->span_pages = ceil_div(SCORE_POSITIONS, e->g.page_size);
	for (w->row = 0; w->row < e->rows; w->row = w->end) {
		w->end = min_int(w->row + CHOOSE_ROWS, e->rows);
		w->bands = ceil_div(w->end - w->row, ROW_TASK);
		int pages = 0;
		for (int row = w->row; row < w->end; row++)
			if (whole_runs(e, row) > e->op->out.width) pages = max_int(pages, last_seen(e, row) / e->g.page_size + 1);
		pool_run(e->pool, e->kernels->score_runs, e, w->bands * ceil_div(pages, w->span_pages));
		pool_run(e->pool, e->kernels->choose_runs, e, w->end - w->row);
	}
}

// A page goes to the store whole, so none of it may keep what another request left in its blocks.
static void clear_state(const struct engine *e) {
	const struct op *op = e->op;
	for (const struct seq *s = e->seqs; s < e->seqs + e->nseqs; s++)
		for (int page = ceil_div(s->pos, e->g.page_size); page * e->g.page_size < s->pos + s->count - s->drafts; page++) {
			if (!has_state_page(e, s, page)) continue;
			for (int part = 0; part < op->parts; part++)
				memset(page_layer(e, s, page, part) + op->used_bytes[part], 0, op->pages.layer_bytes - op->used_bytes[part]);
		}
}

// The copies of all the sequences' drafts follow each other.
static void keep_drafts(const struct engine *e) {
	const struct op *op = e->op;
	int kept = 0;
	for (const struct seq *s = e->seqs; s < e->seqs + e->nseqs; s++)
		for (int row = s->row + s->count - s->drafts; row < s->row + s->count; row++)
			memcpy(row_of(&op->out, kept++), (const float *)row_of(&op->in, row) + op->first, op->out.width * sizeof(float));
}

// Moves the rows that tokens are picked from to the front.
static void select_rows(struct engine *e, const struct value *v) {
	int row = 0;
	for (const struct seq *s = e->seqs; s < e->seqs + e->nseqs; row += s++->picks)
		memmove(row_of(v, row), row_of(v, s->row + s->count - s->picks), s->picks * v->row_bytes);
}

static void select_seqs(struct engine *e) {
	int kept = 0, shared = 0;
	e->rows = 0;
	for (int i = 0; i < e->nseqs; i++) {
		struct seq s = e->seqs[i];
		shared = s.shared = min_int(shared, s.shared);
		if (!s.picks) continue;
		s.pos += s.count - s.picks;
		s.count = s.picks;
		s.row = e->rows;
		e->rows += s.count;
		e->seqs[kept++] = s;
		shared = INT32_MAX;
	}
	e->nseqs = kept;
	plan_runs(e);
}

void cpu_step(struct engine *e, const struct op *ops, int nops, char *kv, const int32_t *tokens,
              struct seq *seqs, int nseqs, const int32_t *blocks) {
	e->kv = kv;
	e->tokens = tokens;
	e->blocks = blocks;
	e->seqs = seqs;
	e->nseqs = nseqs;
	e->rows = seqs[nseqs - 1].row + seqs[nseqs - 1].count;
	plan_runs(e);

	const struct kernel_class *k = e->kernels;
	pool_wake(e->pool);
	for (const struct op *op = ops; op < ops + nops && e->rows; op++) {
		const struct bands bands = bands_of(e);
		e->op = op;
		if (op == ops || op->panels) announce_matmul(e, op + 1, ops + nops);
		// No default, so that the compiler names a kind that has no case.
		switch ((enum op_kind)op->kind) {
		case OP_EMBED: pool_run(e->pool, k->embed, e, ceil_div(e->rows, ROW_TASK)); break;
		case OP_NORM: pool_run(e->pool, k->norm, e, ceil_div(e->rows, ROW_TASK)); break;
		case OP_SLICE: pool_run(e->pool, slice_task, e, ceil_div(e->rows, ROW_TASK)); break;
		case OP_SCALE: pool_run(e->pool, k->scale, e, e->rows); break;
		case OP_GATE: pool_run(e->pool, k->gate, e, ceil_div(e->rows, ROW_TASK)); break;
		case OP_QUANTIZE: pool_run(e->pool, e->integers->quantize, e, ceil_div(quantized_rows(e), QUANTIZE_ROWS)); break;
		case OP_LINEAR:
		case OP_GATED: pool_run(e->pool, k->matmul, e, op->panels * bands.count * bands.parts); break;
		case OP_ANGLES: pool_run(e->pool, k->angles, e, e->nruns); break;
		case OP_WRITE_KV: pool_run(e->pool, k->write_kv, e, e->nruns); break;
		case OP_ATTEND: attend(e); break;
		case OP_SELECT:
			// One operation for each value, and an empty one to finish.
			if (op->out.data) select_rows(e, &op->out);
			else select_seqs(e);
			break;
		case OP_ROUTE:
			pool_run(e->pool, k->route, e, ceil_div(e->rows, ROW_TASK));
			group_by_expert(e);
			break;
		case OP_EXPERTS_GATED: pool_run(e->pool, k->experts_gated, e, e->nchosen * expert_panels(op)); break;
		case OP_EXPERTS_DOWN: {
			const struct down_tasks tasks = down_tasks_of(e);
			pool_run(e->pool, k->experts_down, e, tasks.spans * tasks.bands);
			break;
		}
		case OP_CONV: pool_run(e->pool, k->conv, e, e->nseqs * conv_spans(op)); break;
		case OP_DELTA: pool_run(e->pool, k->delta, e, e->nseqs * op->delta.value_heads); break;
		case OP_CLEAR_STATE: clear_state(e); break;
		case OP_KEEP_DRAFTS: keep_drafts(e); break;
		case OP_WRITE_INDEX: pool_run(e->pool, k->write_index, e, e->nruns); break;
		case OP_CHOOSE_RUNS: choose_runs(e); break;
		case OP_NORM_STREAMS:
		case OP_MIX_STREAMS:
		case OP_SPREAD:
		case OP_MATCH:
		case OP_ACTIVATE:
		case OP_WIDEN: pool_run(e->pool, k->streams, e, ceil_div(e->rows, ROW_TASK)); break;
		}
	}
	pool_rest(e->pool);
}
