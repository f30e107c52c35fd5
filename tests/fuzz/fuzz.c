/* libFuzzer's entry points. */
#include "fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <yajl/yajl_parse.h>

#include "base/formats/toml.h"

kerf_arena fuzz_arena;

static size_t seeds_tried, seeds_accepted;

static void try_seed(const char *path) {
    seeds_tried++;
    seeds_accepted += fuzz_one(fuzz_read(path));
    kerf_arena_free(&fuzz_arena);
}

/* Seeds come from files that change, and some are wrong on purpose. If most are refused at the door, the fuzzer finds
   nothing and seems to pass. */
static void check_seeds(void) {
    fuzz_each_file(test_path("seeds/*"), try_seed);
    require(3 * seeds_accepted > seeds_tried, "only %zu of %zu seeds are accepted", seeds_accepted, seeds_tried);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    static kerf_arena lasting;
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("KERF_CACHE", test_path("cache"), 1);
    setenv("SQLITE_TMPDIR", test_path("."), 1);
    fuzz_set_up();
    check_seeds();
    const char **all = KERF_ARENA_NEW(&lasting, const char *, (size_t)*count + 3);
    require(all, "out of memory");
    memcpy((void *)all, (void *)*arguments, (size_t)*count * sizeof *all);
    all[(*count)++] = fuzz_seeds_flag();
    all[(*count)++] = fuzz_words_flag();
    *arguments = (char **)all;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_one((kerf_str){(const char *)data, size});
    kerf_arena_free(&fuzz_arena);
    test_json_forget();
    return 0;
}

kerf_str fuzz_part(kerf_str *input) {
    const char *end = memmem(input->data, input->size, FUZZ_BREAK, strlen(FUZZ_BREAK));
    const size_t size = end ? (size_t)(end - input->data) : input->size;
    const kerf_str part = {kerf_arena_text(&fuzz_arena, input->data, size), size};
    require(part.data, "out of memory");
    *input = kerf_str_cut(*input, end ? size + strlen(FUZZ_BREAK) : size, input->size);
    return part;
}

void fuzz_write(const char *path, kerf_str bytes) {
    unlink(path);
    if (bytes.size == 0) return;
    const int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(write(file, bytes.data, bytes.size) == (ssize_t)bytes.size && close(file) == 0, "cannot write %s", path);
}

void fuzz_require_json(kerf_str text) {
    yajl_handle parser = yajl_alloc(NULL, NULL, NULL);
    const bool parses = yajl_parse(parser, (const unsigned char *)text.data, text.size) == yajl_status_ok &&
                        yajl_complete_parse(parser) == yajl_status_ok;
    yajl_free(parser);
    require(parses && kerf_utf8_prefix(text.data, text.size) == text.size, "not JSON: %.*s", (int)text.size, text.data);
}

/* Parsing the shipped files would take most of each run, so the linker sends the calls here and each is parsed once. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(kerf_toml_parse) __real_kerf_toml_parse;

kerf_status __wrap_kerf_toml_parse(const kerf_toml **out, kerf_arena *arena, const char *text, size_t size,
                                   const char *file, kerf_error *err) {
    static kerf_arena lasting;
    static const kerf_toml *trees[64];
    static size_t sizes[KERF_COUNT(trees)]; /* the ops' own rules are parsed under common.toml's name */
    if (file[0] == '/') return __real_kerf_toml_parse(out, arena, text, size, file, err);
    size_t i = 0;
    while (trees[i] && (strcmp(trees[i]->file, file) != 0 || sizes[i] != size)) i++;
    require(i + 1 < KERF_COUNT(trees), "too many shipped files");
    if (!trees[i]) KERF_TRY(__real_kerf_toml_parse(&trees[i], &lasting, text, size, file, err));
    sizes[i] = size;
    *out = trees[i];
    return KERF_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */
