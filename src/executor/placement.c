#include "executor/placement.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "circuit/shard_experts.h"
#include "circuit/shard_nodes.h"

/* A device's fullness is a fraction of its room, with FULL for all of it. */
enum { FULL = 1 << 20, MOST_DIGITS = 9 };

/* These stand in for the batch options, which must not move a layer to another device. */
enum { LOGIT_ROWS = 32, USUAL_SLOTS = 8 };

/* What each layer of a model would take of one device's memory, estimated without a plan. */
typedef struct {
    uint64_t room; /* the device's memory, less its reserve and a bound on its scratch */
    /* By layer: weights, and one sequence's keys, values and states. The first has the prologue's weights too, and the
       last the epilogue's. */
    uint64_t *own;
    uint64_t *experts;  /* by layer: its experts, which `own` leaves out */
    uint64_t *matrices; /* by layer: those of `own` that could be streamed */
    /* Of `room`: what other programs hold or may soon take, if that can move layers; and what is kept for streaming. */
    uint64_t taken, streaming_room;
} memory_estimate;

typedef struct {
    const kerf_graph *graph;
    const kerf_device_list *list;
    const kerf_engine_options *options;
    kerf_dtype kv_type;
    bool may_stream;
    kerf_placement *out;
    kerf_streaming streaming;
    memory_estimate estimates[KERF_DEVICE_LIMIT];
    bool can_start[KERF_LAYER_LIMIT + 1];
    uint32_t expert_rank[KERF_LAYER_LIMIT]; /* among the layers with experts, from 1; else 0 */
    uint32_t expert_layers;
} placer;

static uint32_t layer_of(const kerf_graph *graph, const kerf_node *node) {
    return KERF_MIN((uint32_t)KERF_MAX(node->layer, 0), graph->layers - 1);
}

/* The scratch if all values of the prologue and of a layer were live at once, beside all of the epilogue. */
uint64_t kerf_scratch_bound(const kerf_graph *graph) {
    uint64_t prologue = 0, layer = 0, widest = 0, epilogue = 0;
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++) {
        const kerf_node *node = &graph->nodes[i];
        if (i > 0 && node->layer != node[-1].layer) layer = node[-1].width;
        *(node->layer < 0 ? &prologue : i < graph->section_start[KERF_EPILOGUE] ? &layer : &epilogue) += node->width;
        widest = KERF_MAX(widest, layer);
    }
    return ((prologue + widest) * KERF_USUAL_CHUNK + epilogue * LOGIT_ROWS) * sizeof(float);
}

static uint64_t cache_bytes(const placer *p, const kerf_device *device, size_t index) {
    const kerf_graph *graph = p->graph;
    kerf_graph alone = *graph;
    alone.caches += index, alone.cache_count = 1;
    const uint32_t group = alone.caches->group, window = graph->windows[group];
    const uint32_t context =
        KERF_MIN(p->options->context ? p->options->context : KERF_USUAL_CONTEXT, graph->max_context);
    const uint64_t held =
        window ? KERF_MIN(context, (uint64_t)window + KERF_USUAL_CHUNK + device->page_positions) : context;
    return kerf_div_up(held, device->page_positions) * kerf_device_page_bytes(device, &alone, group, p->kv_type);
}

static uint64_t state_bytes(const kerf_graph *graph, const kerf_device *device, size_t index) {
    kerf_graph alone = *graph;
    alone.states += index, alone.state_count = 1;
    return USUAL_SLOTS * kerf_device_slot_bytes(device, &alone);
}

static uint64_t sequence_bytes(const placer *p, const kerf_device *device, const kerf_node *node) {
    if (kerf_node_opens_cache(node)) return cache_bytes(p, device, node->params.cache);
    return kerf_op_has_state(node->op) ? state_bytes(p->graph, device, node->params.state) : 0;
}

/* A budget larger than one sequence needs is parted among the layers in proportion. */
static void add_sequences(memory_estimate *estimate, const placer *p, const kerf_device *device) {
    const kerf_graph *graph = p->graph;
    const kerf_node *end = graph->nodes + graph->section_start[KERF_EPILOGUE];
    uint64_t total = 0;
    for (const kerf_node *node = graph->nodes; node < end; node++) total += sequence_bytes(p, device, node);
    for (const kerf_node *node = graph->nodes; node < end && total > 0; node++) {
        const __uint128_t bytes = sequence_bytes(p, device, node);
        const __uint128_t scaled = (bytes * KERF_MAX(total, p->options->kv_bytes) + total - 1) / total;
        estimate->own[layer_of(graph, node)] += (uint64_t)KERF_MIN(scaled, UINT64_MAX / KERF_NODE_LIMIT / 2);
    }
}

static kerf_status estimate_memory(memory_estimate *out, kerf_arena *arena, const placer *p, const kerf_device *device,
                                   kerf_error *err) {
    const kerf_graph *graph = p->graph;
    uint32_t sharers = 1;
    for (uint32_t i = 1; i < p->list->count; i++)
        sharers +=
            p->list->devices[i] != device && kerf_identity_equal(&p->list->devices[i]->identity, &device->identity);
    const uint64_t memory_bytes = device->memory_bytes / sharers;
    out->room = memory_bytes - KERF_MIN(KERF_RESERVED_BYTES + kerf_scratch_bound(graph), memory_bytes);
    const uint64_t free_bytes = (device->free_bytes - KERF_MIN(device->margin_bytes, device->free_bytes)) / sharers;
    if (kerf_device_is_universal(device) && !device->uses_host_memory)
        out->taken = KERF_MIN(memory_bytes - KERF_MIN(free_bytes, memory_bytes), out->room);
    out->own = KERF_ARENA_NEW(arena, uint64_t, graph->layers);
    out->experts = KERF_ARENA_NEW(arena, uint64_t, graph->layers);
    out->matrices = KERF_ARENA_NEW(arena, uint64_t, graph->layers);
    bool *counted = KERF_ARENA_NEW(arena, bool, graph->weight_count);
    if (!out->own || !out->experts || !out->matrices || !counted) return kerf_fail_memory(err);
    /* Backwards, so that a tied table counts with the epilogue. */
    for (uint32_t i = graph->section_start[KERF_SECTION_COUNT]; i-- > 0;)
        for (uint32_t j = 0; j < graph->nodes[i].weight_count; j++) {
            const kerf_node *node = &graph->nodes[i];
            const kerf_weight *weight = &graph->weights[node->weights[j]];
            if (counted[node->weights[j]]) continue;
            counted[node->weights[j]] = true;
            const uint64_t bytes = kerf_device_weight_bytes(device, weight);
            (weight->experts ? out->experts : out->own)[layer_of(graph, node)] += bytes;
            if (!weight->experts && weight->use == KERF_WEIGHT_MATRIX && (uint32_t)node->layer < graph->layers)
                out->matrices[node->layer] += bytes;
        }
    add_sequences(out, p, device);
    return KERF_OK;
}

static kerf_status read_counts(uint32_t *out, uint32_t *count, uint32_t most, const char *name, const char *text,
                               kerf_error *err) {
    const char *at = text;
    for (*count = 0; *count < most; at++) {
        at += strspn(at, " ");
        const size_t digits = strspn(at, "0123456789");
        if (digits < 1 || digits > MOST_DIGITS) break;
        out[(*count)++] = (uint32_t)strtoul(at, NULL, 10);
        at += digits + strspn(at + digits, " ");
        if (!*at) return KERF_OK;
        if (*at != ',') break;
    }
    return kerf_fail(err, KERF_E_ARGUMENT, "%s: '%s' is not a count%s", name, text,
                     most > 1 ? ", or one for each device" : "");
}

static uint64_t layer_bytes(const placer *p, uint32_t device, uint32_t layer) {
    const memory_estimate *estimate = &p->estimates[device];
    return estimate->own[layer] + (p->expert_rank[layer] > p->out->cpu_experts ? estimate->experts[layer] : 0);
}

/* From the last device back, each takes the layers from `first` up that fit `fullness` of its room. The host gets the
   rest. Returns whether that is none of them. */
static bool fill(placer *p, uint32_t first, uint64_t fullness) {
    uint32_t end = p->graph->layers;
    for (uint32_t device = p->list->count - 1; device > KERF_HOST; device--) {
        const memory_estimate *estimate = &p->estimates[device];
        const __uint128_t room =
            (__uint128_t)(estimate->room - estimate->taken - estimate->streaming_room) * fullness / FULL;
        uint32_t start = end;
        __uint128_t bytes = 0;
        for (uint32_t layer = end; layer > first && (bytes += layer_bytes(p, device, layer - 1)) <= room; layer--)
            if (p->can_start[layer - 1]) start = layer - 1;
        p->out->layers[device] = end - start;
        end = start;
    }
    p->out->layers[KERF_HOST] = end;
    return end == first;
}

/* Places all layers from `first` up, with the fullest device as empty as it can be. */
static void spread(placer *p, uint32_t first) {
    if (p->list->by_speed && fill(p, first, FULL)) return;
    uint64_t low = 0, high = UINT64_MAX / 2;
    while (low < high) {
        const uint64_t middle = low + (high - low) / 2;
        if (fill(p, first, middle))
            high = middle;
        else
            low = middle + 1;
    }
    if (fill(p, first, low)) return;
    p->out->layers[p->list->count - 1] += p->out->layers[KERF_HOST] - first; /* none has any room */
    p->out->layers[KERF_HOST] = first;
}

/* A token reads few of the experts, so they leave the GPUs before whole layers do. */
static void spill(placer *p, bool moves_experts) {
    kerf_placement *out = p->out;
    while (!fill(p, 0, FULL) && moves_experts && out->cpu_experts < p->expert_layers) out->cpu_experts++;
    if (out->layers[KERF_HOST] == 0) spread(p, 0);
}

kerf_status kerf_streaming_find(kerf_streaming *out, const char *name, kerf_error *err) {
    static const char *const names[] = {"auto", "never", "always"};
    for (*out = 0; *out < KERF_COUNT(names); ++*out)
        if (!name || strcmp(name, names[*out]) == 0) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT, "stream-weights is '%s', not auto, never or always", name);
}

/* Gives each card room for the scratch of a longer step, and those that may stream for the most that the host has of
   one layer, and for its vectors. False if that is not worth the memory. */
static bool keep_streaming_room(placer *p) {
    enum { LONGER_STEPS = 2, VECTOR_SHARE = 1024, MOST_SHARE = 3 };
    const memory_estimate *sizes = &p->estimates[1];
    uint64_t all = 0, most = 0;
    for (uint32_t layer = 0; layer < p->graph->layers; layer++) {
        const bool is_hosts = layer < p->out->layers[KERF_HOST];
        const bool has_experts = is_hosts || p->expert_rank[layer] <= p->out->cpu_experts;
        const uint64_t bytes = (is_hosts ? sizes->matrices[layer] : 0) + (has_experts ? sizes->experts[layer] : 0);
        all += bytes, most = KERF_MAX(most, bytes);
    }
    const uint64_t scratch = LONGER_STEPS * kerf_scratch_bound(p->graph), room = most + all / VECTOR_SHARE + scratch;
    if (all < KERF_LEAST_STREAMED_BYTES) return false;
    for (uint32_t device = 1; device < p->list->count; device++) {
        const uint64_t free_room = p->estimates[device].room - p->estimates[device].taken;
        if (!kerf_can_stream_to(p->list->devices[device]) || room > free_room / MOST_SHARE) return false;
    }
    for (uint32_t device = 1; device < p->list->count; device++)
        p->estimates[device].streaming_room = device == 1 || p->out->cpu_experts ? room : scratch;
    return true;
}

/* What leaves to make that room may be a larger layer than any before, and so need more. */
static void spill_to_stream(placer *p) {
    spill(p, !p->options->cpu_experts);
    for (int round = 0; round < 2 && p->streaming != KERF_STREAM_NEVER && keep_streaming_room(p); round++)
        spill(p, !p->options->cpu_experts);
}

static kerf_status check_cut(const placer *p, uint32_t layer, kerf_error *err) {
    uint32_t before = layer, after = layer;
    while (!p->can_start[before]) before--;
    while (!p->can_start[after]) after++;
    if (before == after) return KERF_OK;
    return kerf_fail(err, KERF_E_ARGUMENT,
                     "gpu-layers: layers %u to %u share keys and values, so these %u must be on one device", before,
                     after - 1, after - before);
}

static kerf_status pin(placer *p, const char *text, kerf_error *err) {
    const uint32_t devices = p->list->count - 1, layers = p->graph->layers;
    uint32_t *counts = p->out->layers, given = 0;
    KERF_TRY(read_counts(counts + 1, &given, KERF_DEVICE_LIMIT - 1, "gpu-layers", text, err));
    if (given == 1) {
        const uint32_t first = layers - KERF_MIN(counts[1], layers);
        KERF_TRY(check_cut(p, first, err));
        spread(p, first);
        return KERF_OK;
    }
    if (given != devices)
        return kerf_fail(err, KERF_E_ARGUMENT, "gpu-layers: '%s' has %u counts, for %u device%s", text, given, devices,
                         devices == 1 ? "" : "s");
    counts[KERF_HOST] = layers;
    for (uint32_t device = devices; device > KERF_HOST; device--) {
        if (counts[device] > counts[KERF_HOST])
            return kerf_fail(err, KERF_E_ARGUMENT, "gpu-layers: '%s' comes to more than the model's %u", text, layers);
        KERF_TRY(check_cut(p, counts[KERF_HOST] -= counts[device], err));
    }
    return KERF_OK;
}

/* Whether some card's memory is the host's, so that moving layers to the host would free none. */
static bool has_integrated(const kerf_device_list *list) {
    for (uint32_t i = 1; i < list->count; i++)
        if (list->devices[i]->identity.backend != KERF_BACKEND_CPU && list->devices[i]->uses_host_memory) return true;
    return false;
}

static kerf_status count_layers(placer *p, kerf_error *err) {
    const kerf_engine_options *options = p->options;
    kerf_placement *out = p->out;
    uint32_t given = 0, unused[KERF_DEVICE_LIMIT];
    if (options->cpu_experts)
        KERF_TRY(read_counts(&out->cpu_experts, &given, 1, "cpu-experts", options->cpu_experts, err));
    if (out->cpu_experts > 0 && p->expert_layers == 0)
        return kerf_fail(err, KERF_E_ARGUMENT, "cpu-experts: this %s model has no experts", p->graph->circuit);
    out->cpu_experts = KERF_MIN(out->cpu_experts, p->expert_layers);
    if (p->list->count == 1) {
        out->layers[KERF_HOST] = p->graph->layers;
        if (!options->gpu_layers) return KERF_OK;
        KERF_TRY(read_counts(unused, &given, KERF_DEVICE_LIMIT - 1, "gpu-layers", options->gpu_layers, err));
        if (p->list->reason || (given == 1 && unused[0] == 0)) return KERF_OK;
        return kerf_fail(err, KERF_E_ARGUMENT, "gpu-layers is %s, but the only device is the CPU", options->gpu_layers);
    }
    if (options->gpu_layers) return pin(p, options->gpu_layers, err);
    if (p->list->spills && !has_integrated(p->list))
        spill_to_stream(p);
    else
        spread(p, 0);
    return KERF_OK;
}

uint64_t kerf_host_room(uint64_t memory_bytes, const kerf_device *card) {
    const uint64_t room = KERF_MIN(memory_bytes, card->only_compiles ? UINT64_MAX : kerf_host_available_bytes(""));
    return room - KERF_MIN(memory_bytes / 4, room);
}

static const char *refuse_hot_experts(const placer *p, const kerf_device *card) {
    const kerf_graph *graph = p->graph;
    if (p->out->cpu_experts == 0 || p->out->hot_device == KERF_HOST)
        return "no layer of a GPU has its experts on the CPU";
    if (!p->may_stream) return "streamed weights are turned off, or do not fit";
    for (uint32_t device = 1; device < p->list->count; device++)
        if (!kerf_can_stream_to(p->list->devices[device])) return "some device is no GPU with the universal arithmetic";
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++)
        if (!card->ops->has_kernel(graph, &graph->nodes[i])) return "the GPU lacks some of the model's ops";
    return kerf_graph_can_share_experts(graph) ? NULL : "the experts are in activation order, or of an unusual form";
}

/* How many of the listed layers can have hot experts. The host has the experts of the first `taken` already, and needs
   room for each layer's copy, and for the experts of any further one. */
static uint32_t count_affordable(const placer *p, uint32_t taken) {
    const kerf_placement *out = p->out;
    const memory_estimate *sizes = &p->estimates[out->hot_device];
    const kerf_device *card = p->list->devices[out->hot_device];
    const uint64_t room = kerf_host_room(p->list->devices[KERF_HOST]->memory_bytes, card);
    uint64_t held = 0;
    for (uint32_t layer = 0; layer < p->graph->layers; layer++) {
        const bool is_hosts = layer < out->layers[KERF_HOST];
        held += is_hosts ? sizes->own[layer] : 0;
        held += is_hosts || p->expert_rank[layer] <= out->cpu_experts ? sizes->experts[layer] : 0;
    }
    for (uint32_t i = 0; i < out->hot.layer_count; i++) {
        const kerf_hot_layer *layer = &out->hot.layers[i];
        const uint64_t copy = layer->frame_bytes * out->hot.experts;
        held += copy + (i < taken ? 0 : sizes->experts[layer->layer]);
        if (held > room || !kerf_can_buffer(card, copy)) return i;
    }
    return out->hot.layer_count;
}

/* Takes more layers' experts to the host, as far as it has room to hold them twice, and returns how many hot ones fit
   where they were. The first `taken` are there already. */
static uint32_t trade_layers(placer *p, uint32_t *taken, uint32_t most) {
    const kerf_hot_experts *hot = &p->out->hot;
    const uint32_t first = *taken, end = count_affordable(p, first);
    uint64_t all = 0, freed = 0, largest = 0;
    for (uint32_t i = 0; i < end && i < first + most / hot->experts; i++) {
        const uint64_t bytes = hot->layers[i].frame_bytes * hot->experts;
        if (i >= first) freed += KERF_MIN(bytes, largest), ++*taken; /* the streaming buffer grows by the rest */
        all += bytes, largest = KERF_MAX(largest, bytes);
    }
    return freed ? (uint32_t)KERF_MIN((__uint128_t)freed * *taken * hot->experts / all, most) : 0;
}

/* Experts leave the first card first, so that is the one which holds hot ones. Where flags place the layers, it does so
   only if it is told how many. */
static kerf_status choose_hot_experts(placer *p, kerf_arena *arena, kerf_error *err) {
    const kerf_engine_options *options = p->options;
    kerf_placement *out = p->out;
    const bool is_given = options->hot_experts && strcmp(options->hot_experts, "auto") != 0;
    const bool is_pinned = options->cpu_experts || options->gpu_layers;
    uint32_t count = is_pinned ? 0 : INT32_MAX, given = 0, taken = 0;
    if (is_given) KERF_TRY(read_counts(&count, &given, 1, "hot-experts", options->hot_experts, err));
    if (count == 0) return KERF_OK;
    for (uint32_t device = p->list->count - 1; device > KERF_HOST; device--)
        if (out->layers[device]) out->hot_device = device;
    const kerf_device *card = p->list->devices[out->hot_device];
    const char *refusal = refuse_hot_experts(p, card);
    const uint32_t first = out->layers[KERF_HOST], end = first + out->layers[out->hot_device];
    if (!refusal && !kerf_hot_experts_list(&out->hot, arena, p->graph, card, first, end)) return kerf_fail_memory(err);
    while (taken < out->hot.layer_count && p->expert_rank[out->hot.layers[taken].layer] <= out->cpu_experts) taken++;
    if (!is_pinned) {
        count = p->estimates[out->hot_device].streaming_room ? trade_layers(p, &taken, count) : 0;
    } else if (taken && p->streaming != KERF_STREAM_ALWAYS) {
        const uint32_t affordable = count_affordable(p, taken);
        if (affordable < taken) taken = affordable, out->hot_refusal = "there is no room to hold all the experts twice";
    }
    out->hot.layer_count = count ? taken : 0;
    if (out->hot.layer_count && !kerf_hot_experts_start(&out->hot, arena, count)) return kerf_fail_memory(err);
    if (out->hot.frame_count) {
        out->cpu_experts = KERF_MAX(out->cpu_experts, p->expert_rank[out->hot.layers[taken - 1].layer]);
        return KERF_OK;
    }
    out->hot = (kerf_hot_experts){0};
    if (is_given && !out->hot_refusal)
        out->hot_refusal = refusal ? refusal : "there are too few of them, or the GPU or the host has no room";
    return KERF_OK;
}

/* The routing node goes to the host with its experts, and so does every node from there to the experts' sum. */
static void own_experts(const placer *p) {
    const kerf_graph *graph = p->graph;
    uint8_t *owners = p->out->owners;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *node = &graph->nodes[i];
        if (node->layer < 0 || p->expert_rank[node->layer] > p->out->cpu_experts) continue;
        if (kerf_hot_layer_of(&p->out->hot, node->layer)) continue;
        bool moves = kerf_op_is(node->op, KERF_CLASS_ROUTE);
        for (uint32_t j = 0; j < node->input_count; j++) {
            const kerf_node *source = &graph->nodes[node->inputs[j]];
            moves |= owners[node->inputs[j]] == KERF_HOST && source->layer == node->layer &&
                     source->op != KERF_OP_EXPERT_SUM;
        }
        if (moves) owners[i] = KERF_HOST;
    }
}

/* Moves a node to the host, and returns whether it was elsewhere. */
static bool take_node(const placer *p, bool *taken, uint32_t index) {
    if (p->out->owners[index] == KERF_HOST) return false;
    p->out->owners[index] = KERF_HOST;
    return taken[p->graph->nodes[index].op] = true;
}

/* The host takes the body's nodes that their device has no kernel for. A cache's writers and readers go together. */
static kerf_status own_missing_ops(const placer *p, kerf_arena *arena, kerf_error *err) {
    const kerf_graph *graph = p->graph;
    const uint8_t *owners = p->out->owners;
    bool taken[KERF_OP_COUNT] = {0}, moved = false;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_device_ops *ops = p->list->devices[owners[i]]->ops;
        if (kerf_node_is_step_input(&graph->nodes[i])) continue;
        if (ops->has_kernel && !ops->has_kernel(graph, &graph->nodes[i])) moved |= take_node(p, taken, i);
    }
    while (moved) {
        moved = false;
        for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++)
            for (uint32_t j = 0; j < graph->nodes[i].input_count; j++) {
                const uint32_t source = graph->nodes[i].inputs[j];
                if (graph->nodes[source].width || (owners[i] != KERF_HOST && owners[source] != KERF_HOST)) continue;
                moved |= take_node(p, taken, i);
                moved |= take_node(p, taken, source);
            }
    }
    for (kerf_op op = 0; op < KERF_OP_COUNT; op++) {
        const char *before = p->out->taken_ops;
        if (!taken[op]) continue;
        p->out->taken_ops =
            kerf_arena_printf(arena, "%s%s%s", before ? before : "", before ? ", " : "", kerf_ops[op].name);
        if (!p->out->taken_ops) return kerf_fail_memory(err);
    }
    return KERF_OK;
}

static void own_nodes(placer *p) {
    kerf_placement *out = p->out;
    uint8_t layer_owners[KERF_LAYER_LIMIT + 1] = {0};
    uint32_t layer = 0;
    for (uint32_t device = 0; device < p->list->count; device++) {
        out->spare[device] = p->estimates[device].room;
        for (uint32_t i = 0; i < out->layers[device]; i++, layer++) {
            layer_owners[layer] = layer_owners[layer + 1] = (uint8_t)device;
            if (device != KERF_HOST) out->spare[device] -= KERF_MIN(layer_bytes(p, device, layer), out->spare[device]);
        }
    }
    out->spare[out->hot_device] -= KERF_MIN(out->hot.bytes, out->spare[out->hot_device]);
    kerf_graph_own_layers(out->owners, p->graph, layer_owners);
    own_experts(p);
}

static kerf_status count_weights(const placer *p, kerf_arena *scratch, kerf_error *err) {
    const kerf_graph *graph = p->graph;
    uint64_t *holders = KERF_ARENA_NEW(scratch, uint64_t, graph->weight_count); /* a bit for each device */
    if (!holders) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++)
        for (uint32_t j = 0; j < graph->nodes[i].weight_count; j++) {
            const kerf_node *node = &graph->nodes[i];
            const bool is_shared = node->op == KERF_OP_EXPERT_LINEAR && kerf_hot_layer_of(&p->out->hot, node->layer);
            const uint32_t owner = is_shared ? KERF_HOST : p->out->owners[i], weight = node->weights[j];
            const kerf_device *device = p->list->devices[owner];
            if (holders[weight] >> owner & 1) continue;
            holders[weight] |= 1ULL << owner;
            p->out->weight_bytes[owner] += kerf_device_weight_bytes(device, &graph->weights[weight]);
        }
    p->out->weight_bytes[p->out->hot_device] += p->out->hot.bytes;
    return KERF_OK;
}

static const char *join(kerf_arena *arena, const char *items, const char *item) {
    return items && item ? kerf_arena_printf(arena, "%s%s%s", items, *items ? "," : "", item) : NULL;
}

static const char *write_flags(kerf_arena *arena, const placer *p) {
    const kerf_placement *out = p->out;
    const char *names = "", *counts = "";
    if (out->layers[KERF_HOST] == p->graph->layers) return "--device cpu";
    for (uint32_t device = 1; device < p->list->count; device++) {
        if (out->layers[device] == 0) continue;
        names = join(arena, names, kerf_device_name(arena, p->list->devices[device]));
        counts = join(arena, counts, kerf_arena_printf(arena, "%u", out->layers[device]));
    }
    if (!names || !counts) return NULL;
    if (strcmp(names, "cpu") == 0) return "--device cpu";
    const bool is_split = out->layers[KERF_HOST] > 0 || strchr(names, ',');
    const char *flags =
        kerf_arena_printf(arena, "--device %s%s%s", names, is_split ? " --gpu-layers " : "", is_split ? counts : "");
    if (flags && out->cpu_experts) flags = kerf_arena_printf(arena, "%s --cpu-experts %u", flags, out->cpu_experts);
    return flags && out->hot.count ? kerf_arena_printf(arena, "%s --hot-experts %u", flags, out->hot.count) : flags;
}

static kerf_status describe(const placer *p, kerf_arena *arena, kerf_error *err) {
    kerf_placement *out = p->out;
    const uint32_t left = out->layers[KERF_HOST], experts = p->options->cpu_experts ? 0 : out->cpu_experts;
    out->flags = write_flags(arena, p);
    if (!out->flags) return kerf_fail_memory(err);
    if (p->options->gpu_layers || p->list->count == 1 || left + experts == 0) return KERF_OK;
    bool is_crowded = false;
    for (uint32_t device = 1; device < p->list->count; device++)
        is_crowded |= p->estimates[device].taken > p->list->devices[device]->margin_bytes;
    const char *memory = is_crowded ? "the GPU memory that other programs leave" : "GPU memory";
    if (out->hot.count && !left && experts)
        out->overflow =
            kerf_arena_printf(arena, "%s is too small for %u of the %u experts", memory,
                              experts * out->hot.experts - out->hot.frame_count, p->expert_layers * out->hot.experts);
    else
        out->overflow = kerf_arena_printf(arena, "%s is too small for %s%u of the %u layers", memory,
                                          left ? "" : "the experts of ", left ? left : experts, p->graph->layers);
    return out->overflow ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status place(placer *p, kerf_arena *arena, kerf_arena *scratch, kerf_error *err) {
    const kerf_graph *graph = p->graph;
    const kerf_device_list *list = p->list;
    KERF_TRY(kerf_streaming_find(&p->streaming, p->options->stream_weights, err));
    kerf_graph_find_boundaries(p->can_start, graph);
    p->can_start[graph->layers] = true;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++)
        if (kerf_op_is(node->op, KERF_CLASS_ROUTE) && node->layer >= 0 && !p->expert_rank[node->layer])
            p->expert_rank[node->layer] = ++p->expert_layers;
    for (uint32_t device = 1; device < list->count; device++)
        KERF_TRY(estimate_memory(&p->estimates[device], scratch, p, list->devices[device], err));
    KERF_TRY(count_layers(p, err));
    KERF_TRY(choose_hot_experts(p, arena, err));
    p->out->owners = KERF_ARENA_NEW(arena, uint8_t, graph->section_start[KERF_SECTION_COUNT]);
    if (!p->out->owners) return kerf_fail_memory(err);
    own_nodes(p);
    KERF_TRY(own_missing_ops(p, arena, err));
    KERF_TRY(count_weights(p, scratch, err));
    return describe(p, arena, err);
}

kerf_status kerf_place_graph(kerf_placement *out, kerf_arena *arena, const kerf_graph *graph,
                             const kerf_device_list *list, const kerf_engine_options *options,
                             kerf_placement_limits limits, kerf_error *err) {
    *out = (kerf_placement){0};
    placer p = {graph, list, options, limits.kv_type, limits.may_stream, .out = out};
    kerf_arena scratch = {0};
    const kerf_status status = place(&p, arena, &scratch, err);
    kerf_arena_free(&scratch);
    return status;
}
