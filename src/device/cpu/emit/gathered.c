/* The emitter of attention on a gathered cache. A unit is up to KERF_HEAD_LANES query heads of one KV head in one row.
   The positions that it sees are dealt to stripes, a batch at a time. An item is a unit or, where those are too few for
   the threads, a share of its stripes. */
#include "device/cpu/emit/gathered.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "checkpoint/types/scaled.h"

enum { STRIPES = 16 };

typedef struct {
    kerf_cpu_launch launch;
    const kerf_gathered_kernels *kernels;
    const kerf_node *node;
    const kerf_cache *cache;
    uint32_t heads, units;       /* query heads a KV head, and units a row */
    uint32_t key_dim, value_dim; /* a latent is the start of its key */
    kerf_place in[KERF_NODE_INPUTS], y;
} gathered;

/* One unit, in the hands of one thread. */
typedef struct {
    const gathered *a;
    const kerf_cpu *cpu;
    const kerf_step_row *row;
    uint32_t kv_head, first_head;
    /* It sees `seen` positions: those of the blocks that are `listed`, and then all from `tail` on. */
    const float *blocks;
    uint32_t listed, tail, seen;
    float *queries, *widened, *partials; /* in the scratch, which has room for two partial results */
    kerf_gathered batch;
} unit;

void kerf_heads_to_lines(float *lines, const float *heads, size_t count, size_t dim, float scale) {
    for (size_t d = 0; d < dim; d++, lines += KERF_HEAD_LANES) {
        for (size_t h = 0; h < count; h++) lines[h] = kerf_floored(heads[h * dim + d] * kerf_floored(scale));
        memset(lines + count, 0, (KERF_HEAD_LANES - count) * sizeof *lines);
    }
}

/* A block that passes the type's range is stored as NaN, which has all bits set in every type. */
static void write_block(uint8_t *to, kerf_dtype type, const float *x, size_t n) {
    float block[KERF_Q8_BLOCK] = {0};
    bool fits = true;
    for (size_t i = 0; i < n; i++) block[i] = x[i], fits &= fabsf(x[i]) < 0x1.ffp127F;
    if (type == KERF_FP8) {
        for (size_t i = 0; i < KERF_Q8_BLOCK; i++) to[i] = kerf_f32_to_e4m3_or_nan(block[i]);
        return;
    }
    if (fits) kerf_dtype_encode(to, type, block, KERF_Q8_BLOCK);
    if (!fits || kerf_dtype_overflowed(to, type, KERF_Q8_BLOCK))
        memset(to, 0xff, kerf_dtype_row_bytes(type, KERF_Q8_BLOCK));
}

void kerf_gathered_write(const kerf_tile_op *op, const kerf_tile *tile, uint32_t row) {
    const kerf_cpu *cpu = tile->cpu;
    if (tile->column > 0) return;
    uint8_t *to = kerf_cpu_position(cpu, op->cache, cpu->rows[row].span, kerf_row_position(&cpu->rows[row]), 0);
    for (uint32_t j = 0; j < op->node->input_count; j++) {
        const float *x = kerf_operand_at(&op->in[j], tile, row);
        const size_t width = cpu->device.graph->nodes[op->node->inputs[j]].width;
        for (size_t i = 0; i < width; i += KERF_Q8_BLOCK, to += kerf_gathered_bytes(cpu->kv_type, KERF_Q8_BLOCK))
            write_block(to, cpu->kv_type, x + i, KERF_MIN(width - i, KERF_Q8_BLOCK));
    }
}

static uint32_t value_dim_of(const kerf_cache *cache) { return cache->latent ? cache->latent : cache->head_dim; }

size_t kerf_gathered_units(const kerf_graph *graph, const kerf_node *node) {
    const kerf_cache *cache = &graph->caches[node->params.cache];
    return cache->heads * kerf_div_up(node->width / value_dim_of(cache) / cache->heads, KERF_HEAD_LANES);
}

size_t kerf_gathered_shared_floats(const kerf_graph *graph, const kerf_node *node) {
    return kerf_gathered_units(graph, node) * STRIPES *
           kerf_gathered_floats(value_dim_of(&graph->caches[node->params.cache]));
}

static size_t stride_of(const gathered *a) {
    return kerf_widened_stride(a->cache->latent ? a->key_dim : a->key_dim + a->value_dim);
}

/* `factor` is the shares of a unit. */
static uint32_t divide(kerf_cpu_call *call) {
    const uint32_t units = call->part.rows * ((const gathered *)call->launch)->units,
                   threads = call->cpu->device.threads;
    const bool is_shared = threads > 1 && call->part.rows <= KERF_SHARED_ATTENTION_ROWS;
    call->factor = is_shared ? (uint32_t)KERF_MIN(kerf_div_up((size_t)2 * threads, units), STRIPES) : 1;
    return units * call->factor;
}

/* Returns false if the selection has failed, and names no blocks. */
static bool find_seen(unit *u) {
    const kerf_params *p = &u->a->node->params;
    u->seen = kerf_row_position(u->row) + 1;
    if (!p->block) return true;
    const uint32_t complete = u->seen / p->block, chosen = KERF_MIN(complete, p->top_k);
    u->blocks = kerf_body_row(u->cpu, u->a->in[2], u->row->row);
    u->listed = chosen * p->block, u->tail = complete * p->block;
    u->seen = u->listed + u->seen - u->tail;
    for (uint32_t i = 0; i < chosen; i++)
        if (!(u->blocks[i] >= 0 && u->blocks[i] < (float)complete)) return false;
    return true;
}

static uint32_t position_at(const unit *u, uint32_t index) {
    const uint32_t block = u->a->node->params.block;
    return index < u->listed ? (uint32_t)u->blocks[index / block] * block + index % block : u->tail + index - u->listed;
}

static void lay_out(unit *u, float *scratch) {
    const gathered *a = u->a;
    u->queries = scratch;
    u->batch.scores = u->queries + (size_t)a->key_dim * KERF_HEAD_LANES;
    u->widened = u->batch.scores + (size_t)KERF_BATCH_POSITIONS * KERF_HEAD_LANES;
    u->partials = u->widened + KERF_BATCH_POSITIONS * stride_of(a);
    u->batch.queries = u->queries, u->batch.keys = u->widened;
    u->batch.values = u->widened + (a->cache->latent ? 0 : a->key_dim);
    u->batch.stride = stride_of(a), u->batch.key_dim = a->key_dim, u->batch.value_dim = a->value_dim;
}

static void read_queries(const unit *u) {
    const gathered *a = u->a;
    const size_t dims[] = {a->value_dim, a->key_dim - a->value_dim};
    for (size_t j = 0; j < 2 && dims[j]; j++)
        kerf_heads_to_lines(u->queries + j * dims[0] * KERF_HEAD_LANES,
                            kerf_body_row(u->cpu, a->in[j], u->row->row) + u->first_head * dims[j], u->batch.heads,
                            dims[j], a->node->params.scale);
}

static void widen(const unit *u, float *out, uint32_t position) {
    const gathered *a = u->a;
    const size_t n = kerf_round_up(a->key_dim, KERF_Q8_BLOCK), parts = a->cache->latent ? 1 : 2;
    for (size_t part = 0; part < parts; part++) {
        const size_t column = (part * a->cache->heads + u->kv_head) * n;
        a->kernels->widen(out + part * n,
                          kerf_cpu_position(u->cpu, a->node->params.cache, u->row->span, position, column),
                          u->cpu->kv_type, n);
    }
}

static void sum_stripe(float *partial, unit *u, uint32_t stripe) {
    const uint32_t start = stripe * KERF_BATCH_POSITIONS;
    for (uint32_t first = start; first < u->seen; first += STRIPES * KERF_BATCH_POSITIONS) {
        u->batch.count = KERF_MIN(u->seen - first, KERF_BATCH_POSITIONS);
        for (uint32_t i = 0; i < u->batch.count; i++)
            widen(u, u->widened + i * u->batch.stride, position_at(u, first + i));
        u->a->kernels->score(&u->batch);
        u->a->kernels->fold(partial, &u->batch, first == start);
    }
}

/* With no result, the outputs are NaN. */
static void write_outputs(const unit *u, const float *joined) {
    const size_t dim = u->a->value_dim;
    float *y = kerf_body_row(u->cpu, u->a->y, u->row->row) + u->first_head * dim;
    for (size_t h = 0; h < u->batch.heads; h++, y += dim) {
        const float inverse = joined ? 1 / joined[(dim + KERF_TOTAL_LINE) * KERF_HEAD_LANES + h] : NAN;
        for (size_t d = 0; d < dim; d++) y[d] = joined ? kerf_floored(joined[d * KERF_HEAD_LANES + h] * inverse) : NAN;
    }
}

static void run_whole(unit *u, uint32_t stripes) {
    float *next = u->partials + kerf_gathered_floats(u->a->value_dim);
    read_queries(u);
    for (uint32_t s = 0; s < stripes; s++) {
        sum_stripe(s ? next : u->partials, u, s);
        if (s) u->a->kernels->join(u->partials, next, &u->batch);
    }
    write_outputs(u, u->partials);
}

/* The last share to end joins all the stripes. */
static void run_share(unit *u, uint32_t stripes, uint32_t index, uint32_t share, uint32_t shares) {
    const size_t floats = kerf_gathered_floats(u->a->value_dim);
    float *partials = (float *)u->cpu->partials.data + floats * STRIPES * index;
    read_queries(u);
    for (uint32_t s = share; s < stripes; s += shares) sum_stripe(partials + s * floats, u, s);
    if (atomic_fetch_add(&u->cpu->finished_parts[index], 1) + 1 < shares) return;
    atomic_store(&u->cpu->finished_parts[index], 0);
    for (uint32_t s = 1; s < stripes; s++) u->a->kernels->join(partials, partials + s * floats, &u->batch);
    write_outputs(u, partials);
}

static void run_item(const void *argument, uint32_t item, uint32_t thread) {
    const kerf_cpu_call *call = argument;
    const gathered *a = (const gathered *)call->launch;
    const uint32_t index = item / call->factor, share = item % call->factor, each = a->units / a->cache->heads;
    const uint32_t kv_head = index % a->units / each, before = index % each * KERF_HEAD_LANES;
    unit u = {a,
              call->cpu,
              &call->cpu->rows[call->part.first.row + index / a->units],
              kv_head,
              .first_head = kv_head * a->heads + before,
              .batch.heads = KERF_MIN(a->heads - before, KERF_HEAD_LANES)};
    if (!find_seen(&u)) {
        if (share == 0) write_outputs(&u, NULL);
        return;
    }
    lay_out(&u, (float *)kerf_cpu_scratch(call->cpu, thread));
    const uint32_t stripes = (uint32_t)KERF_MIN(kerf_div_up(u.seen, KERF_BATCH_POSITIONS), STRIPES);
    const uint32_t shares = KERF_MIN(call->factor, stripes);
    if (share < shares && shares > 1) run_share(&u, stripes, index, share, shares);
    if (share == 0 && shares == 1) run_whole(&u, stripes);
}

static kerf_status check(const kerf_plan *plan, const kerf_group *group, kerf_family_kind kernel, kerf_error *err) {
    const kerf_op op = kerf_group_node(plan, group, 0)->op;
    if (group->node_count == 1 && (op == KERF_OP_LATENT_ATTENTION || op == KERF_OP_INDEXED_ATTENTION) &&
        kernel == KERF_FAMILY_GATHERED)
        return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "this emitter takes one latent or indexed attention, and its kernel");
}

static const kerf_cpu_launch *emit(const kerf_cpu_binding *b) {
    const kerf_node *node = kerf_group_node(b->plan, b->group, 0);
    const kerf_cache *cache = &b->plan->graph->caches[node->params.cache];
    gathered *a = KERF_ARENA_NEW(b->arena, gathered, 1);
    if (!a) return NULL;
    *a = (gathered){
        .launch = {.divide = divide, .run = run_item},
        .kernels = b->kernel.gathered,
        .node = node,
        .cache = cache,
        .heads = node->width / value_dim_of(cache) / cache->heads,
        .units = (uint32_t)kerf_gathered_units(b->plan->graph, node),
        .key_dim = cache->latent + cache->head_dim,
        .value_dim = value_dim_of(cache),
        .y = b->plan->places[b->group->nodes[0]],
    };
    for (uint32_t j = 0; j < node->input_count; j++) a->in[j] = b->plan->places[node->inputs[j]];
    a->launch.scratch_bytes =
        sizeof(float) * (((size_t)a->key_dim + KERF_BATCH_POSITIONS) * KERF_HEAD_LANES +
                         KERF_BATCH_POSITIONS * stride_of(a) + 2 * kerf_gathered_floats(a->value_dim));
    return &a->launch;
}

const kerf_cpu_emitter kerf_cpu_gathered = {check, emit};
