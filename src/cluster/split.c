#include "cluster/split.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "circuit/shard_nodes.h"
#include "plan/microbatch.h"

enum { USUAL_CONTEXT = 8192, SLACK_BYTES = 80000000 };

/* Of a rank's memory, the weights and one context may take this much. */
static const double most_fill = 0.9;

/* Rank 0 has at most this many times its share of all weights, and the slack. */
static const double most_unfairness = 1.2;

static kerf_status parse_shares(kerf_split *out, const char *at, kerf_error *err) {
    uint32_t count = 0;
    for (char *end = NULL; *at == (count ? ',' : ':') && isdigit((unsigned char)at[1]); at = end, count++) {
        const unsigned long share = strtoul(at + 1, &end, 10);
        if (share > KERF_WHOLE_SHARE)
            return kerf_fail(err, KERF_E_ARGUMENT, "split: a share is past the limit of %d", KERF_WHOLE_SHARE);
        if (count < out->count) out->starts[count + 1] = out->starts[count] + (uint32_t)share;
    }
    if (*at) return kerf_fail(err, KERF_E_ARGUMENT, "split: the shares are not whole numbers parted by commas");
    if (count != out->count)
        return kerf_fail(err, KERF_E_ARGUMENT, "split: there are %u shares for %u ranks", count, out->count);
    const uint64_t total = out->starts[count];
    if (total == 0) return kerf_fail(err, KERF_E_ARGUMENT, "split: every share is 0");
    for (uint32_t rank = 1; out->by_rows && rank <= count; rank++)
        out->starts[rank] = (uint32_t)((uint64_t)out->starts[rank] * KERF_WHOLE_SHARE / total);
    return KERF_OK;
}

kerf_status kerf_split_parse(kerf_split *out, const char *text, uint32_t count, kerf_error *err) {
    if (!text) text = "layers";
    const size_t size = strcspn(text, ":");
    *out = (kerf_split){.by_rows = size == strlen("rows") && strncasecmp(text, "rows", size) == 0,
                        .is_given = text[size] != '\0',
                        .count = count};
    if (!out->by_rows && (size != strlen("layers") || strncasecmp(text, "layers", size) != 0))
        return kerf_fail(err, KERF_E_ARGUMENT, "split is '%.40s', not layers or rows", text);
    return out->is_given ? parse_shares(out, text + size, err) : KERF_OK;
}

void kerf_split_print(kerf_buffer *out, const kerf_split *split) {
    uint32_t divisor = split->by_rows ? KERF_WHOLE_SHARE : 1;
    for (uint32_t rank = 0; rank < split->count; rank++)
        while (split->starts[rank] % divisor) divisor /= 2;
    kerf_buffer_puts(out, split->by_rows ? "rows" : "layers");
    for (uint32_t rank = 0; rank < split->count; rank++)
        kerf_buffer_printf(out, "%c%u", rank ? ',' : ':', kerf_split_size(split, rank) / divisor);
}

/* Each is a sum over the layers before an index. */
typedef struct {
    double bytes[KERF_LAYER_LIMIT + 1]; /* of weights, and of one context's keys and values */
    double weights[KERF_LAYER_LIMIT + 1];
    double work[KERF_LAYER_LIMIT + 1]; /* bytes of weights that a row reads */
    double outside;                    /* the bytes before and after the layers, which rank 0 holds */
    double first_share;                /* of all the ranks' speed, rank 0's */
    bool can_start[KERF_LAYER_LIMIT + 1];
    uint32_t layers;
} layer_sums;

static double cache_bytes(const kerf_graph *graph, const kerf_node *write, kerf_dtype kv_type, uint32_t context) {
    const kerf_cache *cache = &graph->caches[write->params.cache];
    const uint32_t window = graph->windows[cache->group];
    return (double)kerf_cache_width(cache) * kerf_dtypes[kv_type].bytes / kerf_dtypes[kv_type].block *
           (window ? KERF_MIN(window, context) : context);
}

static void sum_layers(layer_sums *out, const kerf_graph *graph, kerf_dtype kv_type, uint32_t context) {
    out->layers = graph->layers;
    kerf_graph_find_boundaries(out->can_start, graph);
    out->can_start[graph->layers] = true;
    for (const kerf_weight *w = graph->weights; w < graph->weights + graph->weight_count; w++)
        out->outside += (double)kerf_weight_bytes(w);
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++) {
        if (node->layer < 0) continue;
        for (uint32_t j = 0; j < node->weight_count; j++) {
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            const double bytes = (double)kerf_weight_bytes(weight);
            out->outside -= bytes;
            out->bytes[node->layer + 1] += bytes;
            out->weights[node->layer + 1] += bytes;
            out->work[node->layer + 1] += weight->experts ? bytes * node->params.top_k / weight->experts : bytes;
        }
        if (kerf_node_opens_cache(node)) out->bytes[node->layer + 1] += cache_bytes(graph, node, kv_type, context);
    }
    for (uint32_t layer = 0; layer < graph->layers; layer++) {
        out->bytes[layer + 1] += out->bytes[layer];
        out->weights[layer + 1] += out->weights[layer];
        out->work[layer + 1] += out->work[layer];
    }
}

static double room_of(const kerf_rank_info *info) {
    return fmax(most_fill * (double)info->memory_bytes - (double)info->scratch_bytes, 1);
}

/* The split follows the first of these aims that can be met. */
typedef enum { BY_SPEED_AND_FAIRLY, BY_SPEED, BY_MEMORY } aim;

/* The embedding and the head add nothing to a prompt's work, but may outweigh many layers. */
static bool overloads_first(const layer_sums *sums, uint32_t end) {
    const double fair = sums->first_share * (sums->weights[sums->layers] + sums->outside);
    return end > 0 && sums->weights[end] + sums->outside > most_unfairness * fair + SLACK_BYTES;
}

/* A sum of squared loads, each over its rank's capacity, is least where the loads follow the capacities. */
static double imbalance(const layer_sums *sums, const kerf_rank_info *infos, uint32_t rank, uint32_t first,
                        uint32_t end, aim goal) {
    const double bytes = sums->bytes[end] - sums->bytes[first] + (rank == 0 ? sums->outside : 0);
    if (goal == BY_MEMORY) return bytes * bytes / room_of(&infos[rank]);
    if (bytes > room_of(&infos[rank]) || (goal == BY_SPEED_AND_FAIRLY && rank == 0 && overloads_first(sums, end)))
        return INFINITY;
    /* Between equals, a spare layer goes to a rank that has not the head as well. */
    const double work = (sums->work[end] - sums->work[first]) * (rank == 0 ? 1.0001 : 1);
    return work * work * infos[rank].row_ns;
}

typedef struct {
    double imbalance; /* the least, of the ranks so far if they hold all layers before this */
    uint32_t first;   /* the last of those ranks' first layer */
} choice;

static bool split_layers(kerf_split *split, choice *table, const layer_sums *sums, const kerf_rank_info *infos,
                         aim goal) {
    const size_t width = sums->layers + 1;
    for (uint32_t rank = 0; rank < split->count; rank++)
        for (uint32_t end = 0; end < width; end++) {
            choice *best = &table[rank * width + end];
            *best = (choice){INFINITY, 0};
            for (uint32_t first = 0; first <= (rank ? end : 0) && sums->can_start[end]; first++) {
                const double before = rank ? table[(rank - 1) * width + first].imbalance : 0;
                const double total = before + imbalance(sums, infos, rank, first, end, goal);
                if (total < best->imbalance) *best = (choice){total, first};
            }
        }
    split->starts[split->count] = sums->layers;
    for (uint32_t rank = split->count; rank-- > 0;)
        split->starts[rank] = table[rank * width + split->starts[rank + 1]].first;
    return isfinite(table[split->count * width - 1].imbalance);
}

static kerf_status check_layers(const kerf_split *split, const layer_sums *sums, kerf_error *err) {
    if (split->starts[split->count] != sums->layers)
        return kerf_fail(err, KERF_E_ARGUMENT, "split: the shares add up to %u layers, and the model has %u",
                         split->starts[split->count], sums->layers);
    return KERF_OK;
}

/* Ranks fill in proportion to their speed, and each stops when its memory is full. */
static void split_rows(kerf_split *split, const layer_sums *sums, const kerf_rank_info *infos) {
    enum { HALVINGS = 100 };
    const double bytes = sums->bytes[sums->layers] + sums->outside;
    double low = 0, high = 0, ends[KERF_RANK_LIMIT + 1] = {0};
    for (uint32_t rank = 0; rank < split->count; rank++)
        high = fmax(high, room_of(&infos[rank]) * infos[rank].decode_ns);
    for (int i = 0; i < HALVINGS; i++) {
        const double level = (low + high) / 2;
        for (uint32_t rank = 0; rank < split->count; rank++)
            ends[rank + 1] = ends[rank] + fmin(level / infos[rank].decode_ns, room_of(&infos[rank]));
        *(ends[split->count] < bytes ? &low : &high) = level;
    }
    for (uint32_t rank = 1; rank <= split->count; rank++)
        split->starts[rank] = (uint32_t)lround(ends[rank] / ends[split->count] * KERF_WHOLE_SHARE);
}

/* The slowest stage sets the pipeline's rate. */
static void measure_stages(kerf_split *split, const kerf_rank_info *infos) {
    double slowest = 0;
    for (uint32_t rank = 0; rank < split->count; rank++) {
        const double ns = kerf_split_size(split, rank) * infos[rank].row_ns;
        split->stages += kerf_split_size(split, rank) > 0;
        if (ns > slowest) slowest = ns, split->break_even = fmax(infos[rank].decode_ns / infos[rank].row_ns, 1);
    }
}

static kerf_status balance(kerf_split *split, choice *table, layer_sums *sums, const kerf_rank_info *infos,
                           kerf_error *err) {
    if (split->by_rows) {
        if (!split->is_given) split_rows(split, sums, infos);
        return KERF_OK;
    }
    double speed = 0;
    for (uint32_t rank = 0; rank < split->count; rank++) speed += 1 / infos[rank].row_ns;
    sums->first_share = 1 / infos[0].row_ns / speed;
    for (aim goal = 0; !split->is_given && !split_layers(split, table, sums, infos, goal);) goal++;
    measure_stages(split, infos);
    return check_layers(split, sums, err);
}

kerf_status kerf_split_balance(kerf_split *split, const kerf_graph *graph, const kerf_rank_info *infos,
                               kerf_dtype kv_type, uint32_t context, kerf_error *err) {
    layer_sums *sums = calloc(1, sizeof *sums);
    choice *table = calloc((size_t)split->count * (graph->layers + 1), sizeof *table);
    if (sums) sum_layers(sums, graph, kv_type, context ? context : KERF_MIN(graph->max_context, USUAL_CONTEXT));
    const kerf_status status = sums && table ? balance(split, table, sums, infos, err) : kerf_fail_memory(err);
    free(sums);
    free(table);
    return status;
}

uint32_t kerf_split_microbatch_rows(const kerf_split *split, uint32_t rows) {
    return kerf_microbatch_rows(split->stages, split->break_even, rows);
}
