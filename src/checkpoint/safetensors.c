/* safetensors: a 64-bit length, a JSON header of that length, then the tensors' bytes with no gaps. */
#include <inttypes.h>
#include <string.h>

#include "checkpoint/names.h"
#include "checkpoint/reader.h"

/* json-c keeps the last of two equal keys without a word, so the header's members are counted in its text. */
static size_t count_members(const char *text, size_t size) {
    size_t members = 0, depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '"') quoted = !quoted;
        if (text[i] == '\\')
            i++;
        else if (!quoted) {
            members += text[i] == ':' && depth == 1;
            depth += (size_t)(text[i] == '{') - (size_t)(text[i] == '}');
        }
    }
    return members;
}

/* Fails unless `list` holds whole numbers alone. It keeps the first `capacity`. */
static bool read_naturals(uint64_t *out, size_t capacity, size_t *count, const json_object *list) {
    if (!json_object_is_type(list, json_type_array)) return false;
    *count = json_object_array_length(list);
    for (size_t i = 0; i < *count; i++) {
        const json_object *item = json_object_array_get_idx(list, i);
        if (!json_object_is_type(item, json_type_int) || json_object_get_int64(item) < 0) return false;
        if (i < capacity) out[i] = (uint64_t)json_object_get_int64(item);
    }
    return true;
}

static kerf_status list_tensor(kerf_reader *reader, const char *path, const char *name, const json_object *entry,
                               kerf_error *err) {
    kerf_listed_tensor listed = {.tensor = {.name = kerf_arena_text(&reader->arena, name, strlen(name)), .file = path}};
    kerf_tensor *tensor = &listed.tensor;
    if (!tensor->name) return kerf_fail_memory(err);
    const char *type = kerf_json_string(entry, "dtype");
    uint64_t range[2] = {0};
    size_t rank = 0, ends = 0;
    if (!type) return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has no dtype", path, name);
    if (!read_naturals(tensor->dims, KERF_COUNT(tensor->dims), &rank, kerf_json_get(entry, "shape")))
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s: shape is not a list of whole numbers", path, name);
    if (!read_naturals(range, 2, &ends, kerf_json_get(entry, "data_offsets")) || ends != 2 || range[0] > range[1])
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s: data_offsets is not [begin, end]", path, name);
    listed.offset = range[0];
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

static kerf_status list_tensors(kerf_reader *reader, const char *path, json_object *header, size_t members,
                                kerf_error *err) {
    if ((size_t)json_object_object_length(header) != members)
        return kerf_fail(err, KERF_E_FORMAT, "%s: a tensor's name appears twice in the header", path);
    json_object_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") != 0) KERF_TRY(list_tensor(reader, path, name, entry, err));
    }
    return KERF_OK;
}

static kerf_status read_file(kerf_reader *reader, const char *path, kerf_error *err) {
    kerf_mapping file;
    KERF_TRY(kerf_reader_map(&file, reader, path, err));
    uint64_t size = 0;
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
    const char *text = (const char *)file.data + sizeof size;
    json_object *header = NULL;
    KERF_TRY(kerf_json_parse(&header, text, size, path, err));
    const kerf_status status = list_tensors(reader, path, header, count_members(text, size), err);
    json_object_put(header);
    KERF_TRY(status);
    return kerf_reader_place(reader, first, path, file, data_start, true, err);
}

kerf_status kerf_safetensors_read(kerf_reader *reader, const char *path, kerf_error *err) {
    KERF_TRY(read_file(reader, path, err));
    return kerf_reader_finish(reader, err);
}

static kerf_status check_weight_map(json_object *weight_map, const char *path, kerf_error *err) {
    if (!json_object_is_type(weight_map, json_type_object) || !json_object_object_length(weight_map))
        return kerf_fail(err, KERF_E_FORMAT, "%s: weight_map is missing or empty", path);
    json_object_object_foreach(weight_map, name, shard) {
        if (!json_object_is_type(shard, json_type_string) || !kerf_name_stays_inside(json_object_get_string(shard)))
            return kerf_fail(err, KERF_E_FORMAT, "%s: the shard of %s is not a file inside the model's folder", path,
                             name);
    }
    return KERF_OK;
}

kerf_status kerf_shard_index_read(json_object **index, json_object **weight_map, const char *path, kerf_error *err) {
    KERF_TRY(kerf_json_read(index, path, KERF_TENSOR_LIST_SIZE_LIMIT, err));
    *weight_map = kerf_json_get(*index, "weight_map");
    const kerf_status status = check_weight_map(*weight_map, path, err);
    if (status == KERF_OK) return status;
    json_object_put(*index);
    *index = *weight_map = NULL;
    return status;
}

/* Keeps the tensors that the index expects in this shard: any others are stale copies. */
static kerf_status read_shard(kerf_reader *reader, const char *shard, const json_object *weight_map, kerf_error *err) {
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

static kerf_status read_shards(kerf_reader *reader, json_object *weight_map, json_object *seen, kerf_error *err) {
    struct json_object_iter entry;
    json_object_object_foreachC(weight_map, entry) {
        const char *shard = json_object_get_string(entry.val);
        if (json_object_object_get_ex(seen, shard, NULL)) continue;
        if (json_object_object_add(seen, shard, NULL) != 0) return kerf_fail_memory(err);
        KERF_TRY(read_shard(reader, shard, weight_map, err));
    }
    KERF_TRY(kerf_reader_finish(reader, err));
    json_object_object_foreachC(weight_map, entry) {
        if (!kerf_checkpoint_tensor(&reader->checkpoint, entry.key))
            return kerf_fail(err, KERF_E_FORMAT, "%s/%s: the index expects tensor %s here, but it is missing",
                             reader->checkpoint.path, json_object_get_string(entry.val), entry.key);
    }
    return KERF_OK;
}

kerf_status kerf_safetensors_read_shards(kerf_reader *reader, const char *index_path, kerf_error *err) {
    json_object *index = NULL, *weight_map = NULL;
    KERF_TRY(kerf_shard_index_read(&index, &weight_map, index_path, err));
    json_object *seen = json_object_new_object();
    const kerf_status status = seen ? read_shards(reader, weight_map, seen, err) : kerf_fail_memory(err);
    json_object_put(seen);
    json_object_put(index);
    return status;
}
