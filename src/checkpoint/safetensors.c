/* safetensors: a 64-bit length, a JSON header of that length, then the tensors' bytes with no gaps. */
#include <inttypes.h>
#include <string.h>

#include "checkpoint/names.h"
#include "checkpoint/reader.h"

/* Fails unless `list` holds whole numbers alone. It keeps the first `capacity`. */
static bool read_naturals(uint64_t *out, size_t capacity, size_t *count, const kerf_json *list) {
    if (!kerf_json_is(list, KERF_JSON_ARRAY)) return false;
    *count = kerf_json_count(list);
    for (size_t i = 0; i < *count; i++) {
        const kerf_json *item = kerf_json_at(list, i);
        if (!kerf_json_is(item, KERF_JSON_INTEGER) || kerf_json_int64(item) < 0) return false;
        if (i < capacity) out[i] = (uint64_t)kerf_json_int64(item);
    }
    return true;
}

static kerf_status list_tensor(kerf_reader *reader, const char *path, const char *name, const kerf_json *entry,
                               kerf_error *err) {
    kerf_listed_tensor listed = {.tensor = {.name = kerf_arena_text(&reader->arena, name, strlen(name)), .file = path}};
    kerf_tensor *tensor = &listed.tensor;
    if (!tensor->name) return kerf_fail_memory(err);
    const char *type = kerf_json_string(entry, "dtype");
    uint64_t range[2] = {0};
    size_t rank = 0, ends = 0;
    if (!type) return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has no dtype", path, name);
    uint64_t dims[KERF_COUNT(tensor->dims) + 1] = {0};
    if (!read_naturals(dims, KERF_COUNT(dims), &rank, kerf_json_get(entry, "shape")))
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s: shape is not a list of whole numbers", path, name);
    if (!read_naturals(range, 2, &ends, kerf_json_get(entry, "data_offsets")) || ends != 2 || range[0] > range[1])
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s: data_offsets is not [begin, end]", path, name);
    listed.offset = range[0];
    /* A convolution over frames has five dimensions, and its last two count as one. */
    if (rank == KERF_COUNT(dims) && !__builtin_mul_overflow(dims[rank - 2], dims[rank - 1], &dims[rank - 2])) rank--;
    memcpy(tensor->dims, dims, sizeof tensor->dims);
    tensor->rank = (uint32_t)KERF_MIN(rank, KERF_COUNT(tensor->dims));

    if (tensor->rank < rank || !kerf_dtype_find(&tensor->type, type) || kerf_dtype_is_quantized(tensor->type)) {
        tensor->foreign_type = tensor->rank < rank ? kerf_arena_printf(&reader->arena, "%.32s of rank %zu", type, rank)
                                                   : kerf_arena_printf(&reader->arena, "%.32s", type);
        tensor->bytes = range[1] - range[0];
        return tensor->foreign_type ? kerf_reader_list(reader, &listed, err) : kerf_fail_memory(err);
    }
    KERF_TRY(kerf_tensor_measure(tensor, 1, kerf_dtypes[tensor->type].bytes, err));
    if (tensor->bytes != range[1] - range[0])
        return kerf_fail(err, KERF_E_FORMAT,
                         "%s: tensor %s: its shape takes %zu bytes, but data_offsets gives %" PRIu64, path, name,
                         tensor->bytes, range[1] - range[0]);
    return kerf_reader_list(reader, &listed, err);
}

static kerf_status list_tensors(kerf_reader *reader, const char *path, const kerf_json *header, kerf_error *err) {
    if (header->has_repeats)
        return kerf_fail(err, KERF_E_FORMAT, "%s: a tensor's name appears twice in the header", path);
    KERF_JSON_EACH(member, header) {
        if (strcmp(member->key, "__metadata__") != 0)
            KERF_TRY(list_tensor(reader, path, member->key, member->value, err));
    }
    return KERF_OK;
}

static kerf_status read_file(kerf_reader *reader, const char *path, kerf_error *err) {
    kerf_mapping file;
    KERF_TRY(kerf_reader_map(&file, reader, path, err));
    uint64_t size = 0;
    KERF_TRY(kerf_reader_need(reader, sizeof size + 1, err));
    if (file.size <= sizeof size || file.data[sizeof size] != '{')
        return kerf_fail(err, KERF_E_FORMAT, "%s: not a safetensors file", path);
    memcpy(&size, file.data, sizeof size);
    if (size > KERF_TENSOR_LIST_SIZE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "%s: a header of %" PRIu64 " bytes is over the limit of %d", path, size,
                         KERF_TENSOR_LIST_SIZE_LIMIT);
    const size_t data_start = sizeof size + size, first = reader->listed_count;
    if (data_start > file.size)
        return kerf_fail(err, KERF_E_FORMAT, "%s: the file is cut short: expected at least %zu bytes, found %zu", path,
                         data_start, file.size);
    KERF_TRY(kerf_reader_need(reader, data_start, err));
    const char *text = (const char *)file.data + sizeof size;
    const kerf_json *header = NULL;
    kerf_json_doc doc = {0};
    kerf_status status = kerf_json_parse(&header, &doc, text, size, path, err);
    if (status == KERF_OK) status = list_tensors(reader, path, header, err);
    kerf_json_doc_free(&doc);
    KERF_TRY(status);
    return kerf_reader_place(reader, first, data_start, true, err);
}

kerf_status kerf_safetensors_read(kerf_reader *reader, const char *path, kerf_error *err) {
    KERF_TRY(read_file(reader, path, err));
    return kerf_reader_finish(reader, err);
}

static kerf_status check_weight_map(const kerf_json *weight_map, const char *path, kerf_error *err) {
    if (!kerf_json_is(weight_map, KERF_JSON_OBJECT) || !kerf_json_count(weight_map))
        return kerf_fail(err, KERF_E_FORMAT, "%s: weight_map is missing or empty", path);
    KERF_JSON_EACH(member, weight_map) {
        if (!kerf_json_is(member->value, KERF_JSON_STRING) || !kerf_name_stays_inside(kerf_json_text(member->value)))
            return kerf_fail(err, KERF_E_FORMAT, "%s: the shard of %s is not a file inside the model's folder", path,
                             member->key);
    }
    return KERF_OK;
}

kerf_status kerf_shard_index_read(const kerf_json **weight_map, kerf_json_doc *doc, const char *path, kerf_error *err) {
    const kerf_json *index = NULL;
    KERF_TRY(kerf_json_read(&index, doc, path, KERF_TENSOR_LIST_SIZE_LIMIT, err));
    *weight_map = kerf_json_get(index, "weight_map");
    return check_weight_map(*weight_map, path, err);
}

/* Keeps the tensors that the index expects in this shard: any others are stale copies. */
static kerf_status read_shard(kerf_reader *reader, const char *shard, const kerf_json *weight_map, kerf_error *err) {
    const char *path = kerf_arena_printf(&reader->arena, "%s/%s", reader->checkpoint.path, shard);
    if (!path) return kerf_fail_memory(err);
    size_t kept = reader->listed_count;
    KERF_TRY(read_file(reader, path, err));
    for (size_t i = kept; i < reader->listed_count; i++) {
        const char *home = kerf_json_string(weight_map, reader->listed[i].tensor.name);
        if (home && strcmp(home, shard) == 0) reader->listed[kept++] = reader->listed[i];
    }
    reader->listed_count = kept;
    return KERF_OK;
}

static kerf_status read_shards(kerf_reader *reader, kerf_json_doc *doc, const char *index_path, kerf_error *err) {
    const kerf_json *weight_map = NULL;
    KERF_TRY(kerf_shard_index_read(&weight_map, doc, index_path, err));
    kerf_json *shards = kerf_json_new_object(doc);
    KERF_JSON_EACH(entry, weight_map) kerf_json_put(doc, shards, kerf_json_text(entry->value), NULL);
    KERF_TRY(kerf_json_doc_status(doc, err));
    KERF_JSON_EACH(shard, shards) KERF_TRY(read_shard(reader, shard->key, weight_map, err));
    KERF_TRY(kerf_reader_finish(reader, err));
    KERF_JSON_EACH(entry, weight_map) {
        if (!kerf_checkpoint_tensor(&reader->checkpoint, entry->key))
            return kerf_fail(err, KERF_E_FORMAT, "%s/%s: the index expects tensor %s here, but it is missing",
                             reader->checkpoint.path, kerf_json_text(entry->value), entry->key);
    }
    return KERF_OK;
}

kerf_status kerf_safetensors_read_shards(kerf_reader *reader, const char *index_path, kerf_error *err) {
    kerf_json_doc doc = {0};
    const kerf_status status = read_shards(reader, &doc, index_path, err);
    kerf_json_doc_free(&doc);
    return status;
}
