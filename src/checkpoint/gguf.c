/* GGUF versions 2 and 3: metadata, a list of tensors, then their aligned bytes. A model may be split over files. */
#include <inttypes.h>
#include <string.h>

#include "checkpoint/gguf_values.h"
#include "checkpoint/names.h"

enum { DEFAULT_ALIGNMENT = 32, ALIGNMENT_LIMIT = 1 << 30 };

/* The ggml types that are not kerf's, so that messages name them and their ranges are checked too. NVFP4 and F8_E4M3
   become kerf's once they are linked to their scales. */
static const struct {
    const char *name;
    uint32_t id, block, bytes;
} foreign_types[] = {
    {"Q8_1", 9, 32, 36},    {"Q8_K", 15, 256, 292}, {"I8", 24, 1, 1},      {"I16", 25, 1, 2},
    {"I32", 26, 1, 4},      {"I64", 27, 1, 8},      {"F64", 28, 1, 8},     {"TQ1_0", 34, 256, 54},
    {"TQ2_0", 35, 256, 66}, {"NVFP4", 40, 64, 36},  {"Q1_0", 41, 128, 18}, {"Q2_0", 42, 64, 18},
    {"F8_E4M3", 43, 1, 1},
};

/* What a file's metadata says of its place in the model. */
typedef struct {
    int64_t number, count; /* from 1 */
} split;

static kerf_status set_type(kerf_tensor *tensor, kerf_arena *arena, uint64_t id, kerf_error *err) {
    for (kerf_dtype type = 0; type < KERF_DTYPE_COUNT && id < KERF_OWN_ID; type++) {
        if (kerf_dtypes[type].gguf_id != id) continue;
        tensor->type = type;
        return kerf_tensor_measure(tensor, kerf_dtypes[type].block, kerf_dtypes[type].bytes, err);
    }
    for (size_t i = 0; i < KERF_COUNT(foreign_types); i++) {
        if (foreign_types[i].id != id) continue;
        tensor->foreign_type = foreign_types[i].name;
        return kerf_tensor_measure(tensor, foreign_types[i].block, foreign_types[i].bytes, err);
    }
    tensor->foreign_type = kerf_arena_printf(arena, "ggml type %" PRIu64, id);
    return tensor->foreign_type ? kerf_tensor_measure(tensor, 1, 0, err) : kerf_fail_memory(err);
}

static kerf_status list_tensor(kerf_reader *reader, kerf_gguf_cursor *cursor, size_t alignment) {
    kerf_error *err = cursor->err;
    char name[KERF_GGUF_NAME_LIMIT + 1];
    KERF_TRY(kerf_gguf_name(name, cursor));
    kerf_listed_tensor listed = {.tensor = {.name = kerf_arena_text(&reader->arena, name, strlen(name))}};
    kerf_tensor *tensor = &listed.tensor;
    if (!tensor->name) return kerf_fail_memory(err);
    tensor->file = cursor->path;
    uint64_t rank = 0, type = 0;
    KERF_TRY(kerf_gguf_integer(&rank, cursor, 4));
    if (rank > KERF_COUNT(tensor->dims))
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s has %" PRIu64 " dimensions", cursor->path, name, rank);
    tensor->rank = (uint32_t)rank;
    while (rank-- > 0) KERF_TRY(kerf_gguf_integer(&tensor->dims[rank], cursor, 8));
    KERF_TRY(kerf_gguf_integer(&type, cursor, 4));
    KERF_TRY(set_type(tensor, &reader->arena, type, err));
    KERF_TRY(kerf_gguf_integer(&listed.offset, cursor, 8));
    if (listed.offset % alignment != 0)
        return kerf_fail(err, KERF_E_FORMAT, "%s: tensor %s is not aligned to %zu bytes", cursor->path, name,
                         alignment);
    return kerf_reader_list(reader, &listed, err);
}

static kerf_status read_version(kerf_gguf_cursor *cursor) {
    if (cursor->file.size < 4 || memcmp(cursor->file.data, "GGUF", 4) != 0)
        return kerf_fail(cursor->err, KERF_E_FORMAT, "%s: not a GGUF file", cursor->path);
    cursor->at = 4;
    uint64_t version = 0;
    KERF_TRY(kerf_gguf_integer(&version, cursor, 4));
    if (version == 2 || version == 3) return KERF_OK;
    if (version == 2U << 24 || version == 3U << 24)
        return kerf_fail(cursor->err, KERF_E_UNSUPPORTED, "%s: big-endian GGUF is not supported", cursor->path);
    return kerf_fail(cursor->err, KERF_E_UNSUPPORTED, "%s: GGUF version %" PRIu64 " is not supported, only 2 and 3",
                     cursor->path, version);
}

/* Leaves `*out` alone if the key is absent. */
static kerf_status read_natural(int64_t *out, const kerf_json *config, const char *key, int64_t limit, const char *path,
                                kerf_error *err) {
    const kerf_json *value = kerf_json_get(config, key);
    if (!value) return KERF_OK;
    *out = kerf_json_int64(value);
    if (kerf_json_is(value, KERF_JSON_INTEGER) && *out >= 0 && *out <= limit) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s: %s is not a whole number up to %" PRId64, path, key, limit);
}

static kerf_status read_header(kerf_reader *reader, kerf_gguf_cursor *cursor, kerf_json *config, kerf_json *arrays,
                               split *place) {
    const char *path = cursor->path;
    kerf_error *err = cursor->err;
    uint64_t tensors = 0, pairs = 0;
    KERF_TRY(kerf_reader_need(reader, 4, err));
    KERF_TRY(read_version(cursor));
    KERF_TRY(kerf_gguf_integer(&tensors, cursor, 8));
    KERF_TRY(kerf_gguf_integer(&pairs, cursor, 8));
    for (uint64_t i = 0; i < pairs; i++) KERF_TRY(kerf_gguf_pair(config, arrays, cursor));

    int64_t alignment = DEFAULT_ALIGNMENT, index = 0, count = 1;
    KERF_TRY(read_natural(&alignment, config, "general.alignment", ALIGNMENT_LIMIT, path, err));
    KERF_TRY(read_natural(&count, config, "split.count", KERF_FILE_LIMIT, path, err));
    KERF_TRY(read_natural(&index, config, "split.no", KERF_MAX(count - 1, 0), path, err));
    if (!alignment) return kerf_fail(err, KERF_E_FORMAT, "%s: general.alignment is 0", path);
    *place = (split){index + 1, KERF_MAX(count, 1)}; /* a file merged from parts has a count of 0 */

    const size_t first = reader->listed_count;
    for (uint64_t i = 0; i < tensors; i++) KERF_TRY(list_tensor(reader, cursor, (size_t)alignment));
    return kerf_reader_place(reader, first, kerf_round_up(cursor->at, (size_t)alignment), false, err);
}

/* Lists one file's tensors. The first part's metadata becomes the model's. */
static kerf_status read_part(kerf_reader *reader, const char *path, split *place, kerf_error *err) {
    kerf_gguf_cursor cursor = {
        .path = path, .err = err, .doc = &reader->json, .reader = reader->remote ? reader : NULL};
    KERF_TRY(kerf_reader_map(&cursor.file, reader, path, err));
    kerf_json *config = kerf_json_new_object(&reader->json), *arrays = kerf_json_new_object(&reader->json);
    const kerf_status status =
        config && arrays ? read_header(reader, &cursor, config, arrays, place) : kerf_fail_memory(err);
    kerf_checkpoint *checkpoint = &reader->checkpoint;
    if (status == KERF_OK && place->number == 1 && !checkpoint->config) {
        checkpoint->path = checkpoint->config_name = path;
        checkpoint->config = config;
        reader->gguf_arrays = arrays;
        reader->gguf = cursor.file;
    }
    return status;
}

static kerf_status check_part_name(const char *path, split place, kerf_error *err) {
    const kerf_part_name name = kerf_name_part(path);
    if (name.number == place.number && name.count == place.count) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT,
                     "%s: this is part %" PRId64 " of %" PRId64 ", so its name should end in -%05" PRId64
                     "-of-%05" PRId64 ".gguf",
                     path, place.number, place.count, place.number, place.count);
}

static kerf_status read_other_parts(kerf_reader *reader, const char *path, split given, kerf_error *err) {
    KERF_TRY(check_part_name(path, given, err));
    for (unsigned number = 1; number <= given.count; number++) {
        if (number == given.number) continue;
        char *sibling = kerf_arena_text(&reader->arena, path, strlen(path));
        if (!sibling) return kerf_fail_memory(err);
        kerf_name_set_part(sibling, number);
        split place = {0};
        KERF_TRY(read_part(reader, sibling, &place, err));
        KERF_TRY(check_part_name(sibling, place, err));
    }
    const kerf_checkpoint *checkpoint = &reader->checkpoint;
    int64_t total = (int64_t)reader->listed_count;
    KERF_TRY(read_natural(&total, checkpoint->config, "split.tensors.count", KERF_TENSOR_LIMIT, checkpoint->path, err));
    if ((size_t)total == reader->listed_count) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s: expected %" PRId64 " tensors in all its parts, found %zu",
                     checkpoint->path, total, reader->listed_count);
}

kerf_status kerf_gguf_read(kerf_reader *reader, const char *path, kerf_error *err) {
    reader->checkpoint.format = KERF_CHECKPOINT_GGUF;
    split place = {0};
    KERF_TRY(read_part(reader, path, &place, err));
    if (place.count > 1) KERF_TRY(read_other_parts(reader, path, place, err));
    return kerf_reader_finish(reader, err);
}
