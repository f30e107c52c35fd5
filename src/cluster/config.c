/* Listing and comparing the ranks' configurations. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "checkpoint/residency.h"
#include "cluster/ranks.h"

/* These hashes only name a tensor that differs; model_digest, which is remembered between runs, covers every byte. So
   of a large model, each tensor gets an even share of the samples. */
enum { WHOLE_BYTES = 256 << 20, SAMPLES = 4096, SAMPLE_BYTES = 4096, PIECE_BYTES = 2 << 20, TEXT_LIMIT = 16 << 20 };

static uint64_t hash_range(uint64_t hash, const kerf_tensor *tensor, size_t at, size_t size) {
    hash = XXH3_64bits_withSeed(tensor->data + at, size, hash);
    kerf_tensor_release(tensor, at, at + size);
    return hash;
}

static uint64_t hash_tensor(const kerf_tensor *tensor, size_t samples) {
    uint64_t hash = XXH3_64bits(tensor->dims, tensor->rank * sizeof *tensor->dims);
    if (tensor->bytes / SAMPLE_BYTES <= samples) {
        for (size_t at = 0; at < tensor->bytes; at += PIECE_BYTES)
            hash = hash_range(hash, tensor, at, KERF_MIN(tensor->bytes - at, PIECE_BYTES));
        return hash;
    }
    const size_t last = tensor->bytes - SAMPLE_BYTES;
    for (size_t i = 0; i < samples; i++)
        hash = hash_range(hash, tensor, last - last * i / KERF_MAX(samples - 1, 1), SAMPLE_BYTES);
    return hash;
}

static void list_tensors(kerf_buffer *out, const kerf_checkpoint *checkpoint) {
    const size_t count = checkpoint->tensor_count;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += checkpoint->tensors[i].bytes;
    kerf_buffer_printf(out, "the number of tensors\t%zu\n", count);
    for (size_t i = 0; i < count; i++) {
        const kerf_tensor *tensor = &checkpoint->tensors[i];
        const size_t samples = bytes <= WHOLE_BYTES ? SIZE_MAX : SAMPLES * (i + 1) / count - SAMPLES * i / count;
        kerf_buffer_printf(out, "tensor %.*s\t%s with the hash %016" PRIx64 "\n", (int)strcspn(tensor->name, "\t\n"),
                           tensor->name, tensor->foreign_type ? tensor->foreign_type : kerf_dtypes[tensor->type].name,
                           hash_tensor(tensor, samples));
    }
}

static void list_word(kerf_buffer *out, const char *name, const char *value, const char *absent) {
    kerf_buffer_printf(out, "%s\t", name);
    for (const char *c = value ? value : absent; *c; c++) kerf_buffer_printf(out, "%c", tolower((unsigned char)*c));
    kerf_buffer_puts(out, "\n");
}

/* The levers are sorted, and each is listed once. */
static void list_levers(kerf_buffer *out, const char *const *levers) {
    kerf_buffer_puts(out, "the set of levers\t{");
    for (const char *last = "";;) {
        const char *next = NULL;
        for (const char *const *lever = levers; lever && *lever; lever++)
            if (strcmp(*lever, last) > 0 && (!next || strcmp(*lever, next) < 0)) next = *lever;
        if (!next) break;
        kerf_buffer_printf(out, "%s%s", *last ? ", " : "", next);
        last = next;
    }
    kerf_buffer_puts(out, "}\n");
}

static kerf_status list_file(kerf_buffer *out, const char *name, const char *path, kerf_error *err) {
    kerf_buffer text = {0};
    if (path) KERF_TRY(kerf_file_read_text(&text, path, TEXT_LIMIT, err));
    if (path)
        kerf_buffer_printf(out, "%s\tone with the hash %016" PRIx64 "\n", name,
                           (uint64_t)XXH3_64bits(text.data, text.size));
    else
        kerf_buffer_printf(out, "%s\tnot given\n", name);
    kerf_buffer_free(&text);
    return KERF_OK;
}

kerf_status kerf_config_list(kerf_buffer *out, const kerf_engine_options *options, const kerf_checkpoint *checkpoint,
                             const char *model_digest, const kerf_graph *graph, kerf_error *err) {
    list_word(out, "split", options->split, "layers");
    list_word(out, "quant", options->quant, "not given");
    list_word(out, "the KV cache's type", options->kv_cache_dtype, "f16");
    list_levers(out, options->levers);
    KERF_TRY(list_file(out, "the circuit file", options->circuit_path, err));
    KERF_TRY(list_file(out, "the rules file", options->rules_path, err));
    list_word(out, "the model's architecture", graph->circuit, "");
    list_tensors(out, checkpoint);
    kerf_buffer_printf(out, "the digest of the model's config, at this context,\t%016" PRIx64 "\n", graph->digest);
    kerf_buffer_printf(out, "model_digest\t%s\n", model_digest);
    return out->failed ? kerf_fail_memory(err) : KERF_OK;
}

kerf_status kerf_config_compare(const char *own, const char *other, kerf_error *err) {
    while (*own || *other) {
        const int line = (int)strcspn(own, "\n"), other_line = (int)strcspn(other, "\n");
        const int name = (int)strcspn(own, "\t"), other_name = (int)strcspn(other, "\t");
        if (name != other_name || memcmp(own, other, name) != 0)
            return kerf_fail(err, KERF_E_FORMAT, "it has %.*s, where rank 0 has %.*s", other_name, other, name, own);
        if (line != other_line || memcmp(own, other, line) != 0)
            return kerf_fail(err, KERF_E_FORMAT, "%.*s is %.*s there, and %.*s on rank 0", name, own,
                             other_line - name - 1, other + name + 1, line - name - 1, own + name + 1);
        own += line + 1;
        other += line + 1;
    }
    return KERF_OK;
}
