/* The seeds and the dictionary, which a fuzzer writes to its scratch folder as it starts. */
#include <glob.h>
#include <stdio.h>

#include "base/os/file.h"
#include "fuzz/fuzz.h"

enum { LONGEST_WORD = 48, MOST_WORDS = 4096 };

static kerf_arena lasting;
static kerf_buffer seeds_flag;
static kerf_str words[MOST_WORDS];
static size_t word_count;

static const char *in_source(const char *path) {
    return path[0] == '/' ? path : kerf_arena_printf(&lasting, KERF_SOURCE_DIR "/%s", path);
}

kerf_str fuzz_read(const char *path) {
    kerf_mapping file;
    assert_ok(kerf_file_map(&file, in_source(path), &err));
    const kerf_str copy = {kerf_arena_text(&lasting, (const char *)file.data, file.size), file.size};
    kerf_file_unmap(&file);
    return copy;
}

void fuzz_seed_bytes(kerf_str bytes) {
    static unsigned count;
    const char *path = test_path("seeds/%04u", count);
    fuzz_write(path, bytes);
    kerf_buffer_printf(&seeds_flag, "%s%s", count++ ? "," : "-seed_inputs=", path);
}

void fuzz_seed(const char *format, ...) {
    static char text[1 << 16];
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    require(size < sizeof text, "a seed has %zu bytes", size);
    fuzz_seed_bytes((kerf_str){text, size});
}

void fuzz_each_file(const char *pattern, void (*visit)(const char *path)) {
    glob_t found;
    require(glob(in_source(pattern), GLOB_BRACE, NULL, &found) == 0, "no file is like %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++) visit(found.gl_pathv[i]);
    globfree(&found);
}

void fuzz_word(kerf_str word) {
    if (word.size == 0 || word.size > LONGEST_WORD) return;
    for (size_t i = 0; i < word_count; i++)
        if (kerf_str_equal(words[i], word)) return;
    require(word_count < MOST_WORDS, "too many words");
    words[word_count++] = (kerf_str){kerf_arena_text(&lasting, word.data, word.size), word.size};
}

/* Messages have spaces, and paths end in .h. */
static void take_words(const char *path) {
    for (const char *at = strchr(fuzz_read(path).data, '"'); at; at = strchr(at + 1, '"')) {
        const size_t size = strcspn(at + 1, "\" \n\\");
        if (at[size + 1] != '"') continue;
        if (size < 2 || memcmp(at + size - 1, ".h", 2) != 0) fuzz_word((kerf_str){at + 1, size});
        at += size + 1;
    }
}

void fuzz_words_from(const char *pattern) { fuzz_each_file(pattern, take_words); }

kerf_str fuzz_any_word(uint64_t *random) {
    return word_count ? words[test_random(random) % word_count] : kerf_str_of("");
}

const char *fuzz_seeds_flag(void) {
    require(seeds_flag.size > 0, "there are no seeds");
    return seeds_flag.data;
}

const char *fuzz_words_flag(void) {
    kerf_buffer text = {0};
    for (size_t i = 0; i < word_count; i++) {
        kerf_buffer_puts(&text, "\"");
        for (size_t j = 0; j < words[i].size; j++) kerf_buffer_printf(&text, "\\x%02x", (uint8_t)words[i].data[j]);
        kerf_buffer_puts(&text, "\"\n");
    }
    const char *path = test_write("words", text.data, text.size);
    kerf_buffer_free(&text);
    return kerf_arena_printf(&lasting, "-dict=%s", path);
}
