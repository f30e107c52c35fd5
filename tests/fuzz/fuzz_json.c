/* A JSON text. What kerf reads strictly must be JSON to another parser too, and must read back the same once written.
 */
#include "fuzz/fuzz.h"

static void seed_file(const char *path) { fuzz_seed_bytes(fuzz_read(path)); }

void fuzz_set_up(void) {
    static const char *const words[] = {"\\ud83d",   "\\ude00", "\\u0000", "\\\\", "NaN",
                                        "-Infinity", "1e-400",  "1e308",   "null", "true"};
    fuzz_each_file("bench/shapes/*.json", seed_file);
    fuzz_seed(
        "[\"\\ud83d\\ude00\\ud83d\\n\xc3\xa9\", -0.5e+3, 123456789012345678901234567890, {\"a\": {}, \"a\": [null]}]");
    for (size_t i = 0; i < KERF_COUNT(words); i++) fuzz_word(kerf_str_of(words[i]));
}

bool fuzz_one(kerf_str input) {
    const kerf_json *value = NULL;
    kerf_json_parse(&value, test_doc(), input.data, input.size, "", NULL);
    kerf_json_int64(value);
    if (kerf_json_parse_strict(&value, test_doc(), input.data, input.size, "", NULL) != KERF_OK) return false;
    const bool has_mark = input.size >= 3 && memcmp(input.data, "\xef\xbb\xbf", 3) == 0;
    fuzz_require_json(kerf_str_cut(input, has_mark ? 3 : 0, input.size));
    const char *written = test_json_write(value);
    fuzz_require_json(kerf_str_of(written));
    require(kerf_json_equal(value, test_json(written)), "%s reads back as another value", written);
    return true;
}
