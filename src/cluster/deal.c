#include "cluster/deal.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "circuit/shard_nodes.h"

enum { USUAL_CONTEXT = 8192, PIECE_GRAIN = 16, SLACK_BYTES = 80000000 };

/* Of a rank's memory, the weights and one context may take this much. */
static const double most_fill = 0.9;

/* Rank 0 has at most this many times its share of all weights, and the slack. */
static const double most_unfairness = 1.2;

static kerf_status parse_shares(kerf_deal *out, const char *at, kerf_error *err) {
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

kerf_status kerf_deal_parse(kerf_deal *out, const char *text, uint32_t count, kerf_error *err) {
    if (!text) text = "layers";
    const size_t size = strcspn(text, ":");
    *out = (kerf_deal){.by_rows = size == strlen("rows") && strncasecmp(text, "rows", size) == 0,
                       .is_given = text[size] != '\0',
                       .count = count};
    if (!out->by_rows && (size != strlen("layers") || strncasecmp(text, "layers", size) != 0))
        return kerf_fail(err, KERF_E_ARGUMENT, "split is '%.40s', not layers or rows", text);
    return out->is_given ? parse_shares(out, text + size, err) : KERF_OK;
}

void kerf_deal_print(kerf_buffer *out, const kerf_deal *deal) {
    uint32_t divisor = deal->by_rows ? KERF_WHOLE_SHARE : 1;
    for (uint32_t rank = 0; rank < deal->count; rank++)
        while (deal->starts[rank] % divisor) divisor /= 2;
    kerf_buffer_puts(out, deal->by_rows ? "rows" : "layers");
    for (uint32_t rank = 0; rank < deal->count; rank++)
        kerf_buffer_printf(out, "%c%u", rank ? ',' : ':', kerf_deal_size(deal, rank) / divisor);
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
} ledger;

static double cache_bytes(const kerf_graph *graph, const kerf_node *write, kerf_dtype kv_type, uint32_t context) {
    const kerf_cache *cache = &graph->caches[write->params.cache];
    const uint32_t window = graph->windows[cache->group];
    return (double)kerf_dtype_row_bytes(kv_type, (size_t)cache->heads * cache->head_dim) *
           (window ? KERF_MIN(window, context) : context);
}

static void fill_ledger(ledger *out, const kerf_graph *graph, kerf_dtype kv_type, uint32_t context) {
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
        if (node->op == KERF_OP_KEY_WRITE || node->op == KERF_OP_VALUE_WRITE)
            out->bytes[node->layer + 1] += cache_bytes(graph, node, kv_type, context);
    }
    for (uint32_t layer = 0; layer < graph->layers; layer++) {
        out->bytes[layer + 1] += out->bytes[layer];
        out->weights[layer + 1] += out->weights[layer];
        out->work[layer + 1] += out->work[layer];
    }
}

static double room_of(const kerf_card *card) {
    return fmax(most_fill * (double)card->memory_bytes - (double)card->scratch_bytes, 1);
}

/* The first of these that can be met decides. */
typedef enum { BY_SPEED_AND_FAIRLY, BY_SPEED, BY_MEMORY } aim;

/* The embedding and the head add nothing to a prompt's work, but may outweigh many layers. */
static bool overloads_first(const ledger *books, uint32_t end) {
    const double fair = books->first_share * (books->weights[books->layers] + books->outside);
    return end > 0 && books->weights[end] + books->outside > most_unfairness * fair + SLACK_BYTES;
}

/* A sum of squared loads, each over its rank's capacity, is least where the loads follow the capacities. */
static double strain(const ledger *books, const kerf_card *cards, uint32_t rank, uint32_t first, uint32_t end,
                     aim goal) {
    const double bytes = books->bytes[end] - books->bytes[first] + (rank == 0 ? books->outside : 0);
    if (goal == BY_MEMORY) return bytes * bytes / room_of(&cards[rank]);
    if (bytes > room_of(&cards[rank]) || (goal == BY_SPEED_AND_FAIRLY && rank == 0 && overloads_first(books, end)))
        return INFINITY;
    /* Between equals, a spare layer goes to a rank that has not the head as well. */
    const double work = (books->work[end] - books->work[first]) * (rank == 0 ? 1.0001 : 1);
    return work * work * cards[rank].row_ns;
}

typedef struct {
    double strain;  /* the least, of the ranks so far if they hold all layers before this */
    uint32_t first; /* the last of those ranks' first layer */
} choice;

static bool deal_layers(kerf_deal *deal, choice *table, const ledger *books, const kerf_card *cards, aim goal) {
    const size_t width = books->layers + 1;
    for (uint32_t rank = 0; rank < deal->count; rank++)
        for (uint32_t end = 0; end < width; end++) {
            choice *best = &table[rank * width + end];
            *best = (choice){INFINITY, 0};
            for (uint32_t first = 0; first <= (rank ? end : 0) && books->can_start[end]; first++) {
                const double before = rank ? table[(rank - 1) * width + first].strain : 0;
                const double total = before + strain(books, cards, rank, first, end, goal);
                if (total < best->strain) *best = (choice){total, first};
            }
        }
    deal->starts[deal->count] = books->layers;
    for (uint32_t rank = deal->count; rank-- > 0;)
        deal->starts[rank] = table[rank * width + deal->starts[rank + 1]].first;
    return isfinite(table[deal->count * width - 1].strain);
}

static kerf_status check_layers(const kerf_deal *deal, const ledger *books, kerf_error *err) {
    if (deal->starts[deal->count] != books->layers)
        return kerf_fail(err, KERF_E_ARGUMENT, "split: the shares add up to %u layers, and the model has %u",
                         deal->starts[deal->count], books->layers);
    return KERF_OK;
}

/* Ranks fill in proportion to their speed, and each stops when its memory is full. */
static void deal_rows(kerf_deal *deal, const ledger *books, const kerf_card *cards) {
    enum { HALVINGS = 100 };
    const double bytes = books->bytes[books->layers] + books->outside;
    double low = 0, high = 0, ends[KERF_RANK_LIMIT + 1] = {0};
    for (uint32_t rank = 0; rank < deal->count; rank++)
        high = fmax(high, room_of(&cards[rank]) * cards[rank].decode_ns);
    for (int i = 0; i < HALVINGS; i++) {
        const double level = (low + high) / 2;
        for (uint32_t rank = 0; rank < deal->count; rank++)
            ends[rank + 1] = ends[rank] + fmin(level / cards[rank].decode_ns, room_of(&cards[rank]));
        *(ends[deal->count] < bytes ? &low : &high) = level;
    }
    for (uint32_t rank = 1; rank <= deal->count; rank++)
        deal->starts[rank] = (uint32_t)lround(ends[rank] / ends[deal->count] * KERF_WHOLE_SHARE);
}

/* The slowest stage sets the pipeline's pace. */
static void measure_stages(kerf_deal *deal, const kerf_card *cards) {
    double slowest = 0;
    for (uint32_t rank = 0; rank < deal->count; rank++) {
        const double ns = kerf_deal_size(deal, rank) * cards[rank].row_ns;
        deal->stages += kerf_deal_size(deal, rank) > 0;
        if (ns > slowest) slowest = ns, deal->break_even = fmax(cards[rank].decode_ns / cards[rank].row_ns, 1);
    }
}

static kerf_status deal_with(kerf_deal *deal, choice *table, ledger *books, const kerf_card *cards, kerf_error *err) {
    if (deal->by_rows) {
        if (!deal->is_given) deal_rows(deal, books, cards);
        return KERF_OK;
    }
    double speed = 0;
    for (uint32_t rank = 0; rank < deal->count; rank++) speed += 1 / cards[rank].row_ns;
    books->first_share = 1 / cards[0].row_ns / speed;
    for (aim goal = 0; !deal->is_given && !deal_layers(deal, table, books, cards, goal);) goal++;
    measure_stages(deal, cards);
    return check_layers(deal, books, err);
}

kerf_status kerf_deal_out(kerf_deal *deal, const kerf_graph *graph, const kerf_card *cards, kerf_dtype kv_type,
                          uint32_t context, kerf_error *err) {
    ledger *books = calloc(1, sizeof *books);
    choice *table = calloc((size_t)deal->count * (graph->layers + 1), sizeof *table);
    if (books) fill_ledger(books, graph, kv_type, context ? context : KERF_MIN(graph->max_context, USUAL_CONTEXT));
    const kerf_status status = books && table ? deal_with(deal, table, books, cards, err) : kerf_fail_memory(err);
    free(books);
    free(table);
    return status;
}

/* Each of P pieces reads the weights again, so the step takes as long as (P + stages - 1) * (break_even + rows / P)
   rows, which is least at this P. */
uint32_t kerf_deal_piece_rows(const kerf_deal *deal, uint32_t rows) {
    if (deal->stages < 2) return rows;
    const size_t pieces = (size_t)lround(sqrt((deal->stages - 1.0) * rows / deal->break_even));
    const size_t each = kerf_div_up(rows, KERF_MAX(pieces, 1));
    return (uint32_t)KERF_MIN(each > PIECE_GRAIN ? kerf_round_up(each, PIECE_GRAIN) : each, rows);
}
