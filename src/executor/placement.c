#include "executor/placement.h"

#include <stdlib.h>
#include <string.h>

#include "circuit/shard_nodes.h"
#include "executor/estimate.h"

/* A device's fullness is a fraction of its room, with FULL for all of it. */
enum { FULL = 1 << 20, MOST_DIGITS = 9 };

typedef struct {
    const kerf_graph *graph;
    const kerf_device_list *list;
    kerf_placement *out;
    kerf_memory_estimate estimates[KERF_DEVICE_LIMIT];
    bool can_start[KERF_LAYER_LIMIT + 1];
    uint32_t expert_rank[KERF_LAYER_LIMIT]; /* among the layers with experts, from 1; else 0 */
    uint32_t expert_layers;
} placer;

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
    return kerf_fail(err, KERF_E_ARGUMENT, "%s: '%s' is not a count of layers%s", name, text,
                     most > 1 ? ", or one for each device" : "");
}

static uint64_t layer_bytes(const placer *p, uint32_t device, uint32_t layer) {
    const kerf_memory_estimate *estimate = &p->estimates[device];
    return estimate->own[layer] + (p->expert_rank[layer] > p->out->cpu_experts ? estimate->experts[layer] : 0);
}

/* From the last device back, each takes the layers from `first` up that fit `fullness` of its room. The host gets the
   rest. Returns whether that is none of them. */
static bool fill(placer *p, uint32_t first, uint64_t fullness) {
    uint32_t end = p->graph->layers;
    for (uint32_t device = p->list->count - 1; device > KERF_HOST; device--) {
        const __uint128_t room = (__uint128_t)p->estimates[device].room * fullness / FULL;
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

static kerf_status count_layers(placer *p, const kerf_placement_options *options, kerf_error *err) {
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
    if (p->list->spills && !kerf_device_list_has_integrated(p->list))
        spill(p, !options->cpu_experts);
    else
        spread(p, 0);
    return KERF_OK;
}

/* The routing node goes to the host with its experts, and so does every node from there to the experts' sum. */
static void own_experts(const placer *p) {
    const kerf_graph *graph = p->graph;
    uint8_t *owners = p->out->owners;
    for (uint32_t i = 0; i < graph->section_start[KERF_EPILOGUE]; i++) {
        const kerf_node *node = &graph->nodes[i];
        if (node->layer < 0 || p->expert_rank[node->layer] > p->out->cpu_experts) continue;
        bool moves = node->op == KERF_OP_ROUTE;
        for (uint32_t j = 0; j < node->input_count; j++) {
            const kerf_node *source = &graph->nodes[node->inputs[j]];
            moves |= owners[node->inputs[j]] == KERF_HOST && source->layer == node->layer &&
                     source->op != KERF_OP_EXPERT_SUM;
        }
        if (moves) owners[i] = KERF_HOST;
    }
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
    kerf_graph_own_layers(out->owners, p->graph, layer_owners);
    own_experts(p);
}

static kerf_status count_weights(const placer *p, kerf_arena *scratch, kerf_error *err) {
    const kerf_graph *graph = p->graph;
    uint64_t *holders = KERF_ARENA_NEW(scratch, uint64_t, graph->weight_count); /* a bit for each device */
    if (!holders) return kerf_fail_memory(err);
    for (uint32_t i = 0; i < graph->section_start[KERF_SECTION_COUNT]; i++)
        for (uint32_t j = 0; j < graph->nodes[i].weight_count; j++) {
            const uint32_t owner = p->out->owners[i], weight = graph->nodes[i].weights[j];
            const kerf_device *device = p->list->devices[owner];
            if (holders[weight] >> owner & 1) continue;
            holders[weight] |= 1ULL << owner;
            p->out->weight_bytes[owner] += kerf_device_weight_bytes(device, &graph->weights[weight]);
        }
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
    return flags && out->cpu_experts ? kerf_arena_printf(arena, "%s --cpu-experts %u", flags, out->cpu_experts) : flags;
}

static kerf_status describe(const placer *p, kerf_arena *arena, const kerf_placement_options *options,
                            kerf_error *err) {
    kerf_placement *out = p->out;
    const uint32_t left = out->layers[KERF_HOST], experts = options->cpu_experts ? 0 : out->cpu_experts;
    out->flags = write_flags(arena, p);
    if (!out->flags) return kerf_fail_memory(err);
    if (options->gpu_layers || p->list->count == 1 || left + experts == 0) return KERF_OK;
    out->overflow = kerf_arena_printf(arena, "GPU memory is too small for %s%u of the %u layers",
                                      left ? "" : "the experts of ", left ? left : experts, p->graph->layers);
    return out->overflow ? KERF_OK : kerf_fail_memory(err);
}

static kerf_status place(placer *p, kerf_arena *arena, kerf_arena *scratch, const kerf_placement_options *options,
                         kerf_error *err) {
    const kerf_graph *graph = p->graph;
    const kerf_device_list *list = p->list;
    kerf_graph_find_boundaries(p->can_start, graph);
    p->can_start[graph->layers] = true;
    for (const kerf_node *node = graph->nodes; node < graph->nodes + graph->section_start[KERF_EPILOGUE]; node++)
        if (node->op == KERF_OP_ROUTE && node->layer >= 0 && !p->expert_rank[node->layer])
            p->expert_rank[node->layer] = ++p->expert_layers;
    for (uint32_t device = 1; device < list->count; device++)
        KERF_TRY(kerf_estimate_memory(&p->estimates[device], scratch, graph, list->devices[device],
                                      list->devices[device]->memory_bytes / kerf_device_list_sharers(list, device),
                                      options, err));
    KERF_TRY(count_layers(p, options, err));
    p->out->owners = KERF_ARENA_NEW(arena, uint8_t, graph->section_start[KERF_SECTION_COUNT]);
    if (!p->out->owners) return kerf_fail_memory(err);
    own_nodes(p);
    KERF_TRY(count_weights(p, scratch, err));
    return describe(p, arena, options, err);
}

kerf_status kerf_place_graph(kerf_placement *out, kerf_arena *arena, const kerf_graph *graph,
                             const kerf_device_list *list, const kerf_placement_options *options, kerf_error *err) {
    *out = (kerf_placement){0};
    placer p = {.graph = graph, .list = list, .out = out};
    kerf_arena scratch = {0};
    const kerf_status status = place(&p, arena, &scratch, options, err);
    kerf_arena_free(&scratch);
    return status;
}
