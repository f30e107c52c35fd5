#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "checkpoint/weight.h"
#include "support/model_files.h"
#include "support/test.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"

static const float six[] = {1, 2, 3, 4, 5, 6}, stale[] = {9, 9, 9, 9, 9, 9};
static const test_tensor a = {"a", KERF_F32, 2, {2, 3}, six}, b = {"b", KERF_BF16, 1, {5}, NULL};

static kerf_checkpoint *opened(const char *path) {
    kerf_checkpoint *checkpoint = NULL;
    assert_ok(kerf_checkpoint_open(&checkpoint, path, &err));
    return checkpoint;
}

#define assert_open_refused(path, status, words)                                   \
    do {                                                                           \
        kerf_checkpoint *refused = NULL;                                           \
        assert_refused(kerf_checkpoint_open(&refused, path, &err), status, words); \
    } while (0)

static void assert_has_a(const kerf_checkpoint *checkpoint) {
    const kerf_tensor *tensor = kerf_checkpoint_tensor(checkpoint, "a");
    require(tensor && tensor->rank == 2 && tensor->dims[0] == 2 && tensor->dims[1] == 3, "a is missing or misshapen");
    assert_int_equal(tensor->bytes, sizeof six);
    assert_memory_equal(tensor->data, six, sizeof six);
}

static kerf_buffer bytes_of(const char *path) {
    kerf_buffer bytes;
    assert_ok(kerf_file_read_text(&bytes, path, 1 << 20, &err));
    return bytes;
}

static const char *folder_with_header(const char *header, size_t data_size) {
    kerf_buffer file = {0};
    const uint64_t size = strlen(header);
    kerf_buffer_append(&file, &size, sizeof size);
    kerf_buffer_printf(&file, "%s%*s", header, (int)data_size, "");
    test_write("raw/model.safetensors", file.data, file.size);
    test_write_text("raw/config.json", "{}");
    kerf_buffer_free(&file);
    return test_path("raw");
}

static const char *write_rich_gguf(const char *name, uint32_t alignment) {
    test_gguf gguf = {.alignment = alignment};
    test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_f32(&gguf, "llama.epsilon", 1e-5F);
    test_gguf_bool(&gguf, "tokenizer.ggml.add_bos_token", true);
    test_gguf_raw(&gguf, "small", 1, &(int8_t){-3}, 1);
    test_gguf_i32s(&gguf, "llama.heads", (int32_t[]){4, -2}, 2);
    test_gguf_strings(&gguf, "tokenizer.ggml.tokens", (const char *[]){"", "hello"}, 2);
    test_gguf_f32s(&gguf, "tokenizer.ggml.scores", six, 6);
    return test_write_gguf(name, &gguf, (test_tensor[]){b, {"k", KERF_Q4_K, 2, {1, 256}, NULL}, a}, 3);
}

static const char *write_part(const char *name, uint32_t index, const test_tensor *tensor) {
    test_gguf gguf = {0};
    if (index == 0) test_gguf_string(&gguf, "general.architecture", "llama");
    test_gguf_u32(&gguf, "split.no", index);
    test_gguf_u32(&gguf, "split.count", 2);
    test_gguf_u32(&gguf, "split.tensors.count", 2);
    return test_write_gguf(name, &gguf, tensor, tensor ? 1 : 0);
}

TEST(a_folder_gives_its_configs_and_tensors) {
    test_write_safetensors("one/model.safetensors", (test_tensor[]){b, a}, 2);
    assert_open_refused(test_path("one"), KERF_E_IO, "one/config.json");
    const char *config = test_write_text("one/config.json", "\xef\xbb\xbf{\r\n\"model_type\": \"llama\"}\r\n");
    test_write_text("one/generation_config.json", "{\"top_k\": 20}");
    kerf_checkpoint *checkpoint = opened(test_path("one/"));
    assert_int_equal(checkpoint->format, KERF_CHECKPOINT_SAFETENSORS);
    assert_string_equal(kerf_json_string(checkpoint->config, "model_type"), "llama");
    assert_int_equal(kerf_json_int32(kerf_json_get(checkpoint->generation_config, "top_k")), 20);
    assert_has_a(checkpoint);
    assert_int_equal(kerf_checkpoint_tensor(checkpoint, "b")->type, KERF_BF16);
    assert_null(kerf_checkpoint_tensor(checkpoint, "c"));
    kerf_checkpoint_free(checkpoint);

    checkpoint = opened(config);
    assert_int_equal(checkpoint->format, KERF_CHECKPOINT_BARE_CONFIG);
    assert_string_equal(checkpoint->path, test_path("one"));
    assert_null(kerf_checkpoint_tensor(checkpoint, "a"));
    kerf_checkpoint_free(checkpoint);
    assert_open_refused(test_path("one/model.safetensors"), KERF_E_ARGUMENT, "name the folder");
}

TEST(the_index_says_what_to_load) {
    const char *folder = test_path("shards"), *index = "shards/model.safetensors.index.json";
    const test_tensor stale_a = {"a", KERF_F32, 2, {2, 3}, stale};
    test_write_text("shards/config.json", "{}");
    test_write_safetensors("shards/consolidated.safetensors", &stale_a, 1);
    assert_open_refused(folder, KERF_E_FORMAT, "holds consolidated.safetensors, but neither");
    test_write_safetensors("shards/1.safetensors", &a, 1);
    test_write_text(index, "{\"weight_map\": {\"a\": \"1.safetensors\", \"b\": \"2.safetensors\"}}");
    assert_open_refused(folder, KERF_E_IO, "2.safetensors: No such file");
    test_write_safetensors("shards/2.safetensors", &stale_a, 1);
    assert_open_refused(folder, KERF_E_FORMAT, "2.safetensors: the index expects tensor b");
    test_write_safetensors("shards/2.safetensors", (test_tensor[]){stale_a, b}, 2);
    kerf_checkpoint *checkpoint = opened(folder);
    assert_int_equal(checkpoint->tensor_count, 2);
    assert_has_a(checkpoint);
    kerf_checkpoint_free(checkpoint);

    const char *outside[] = {
        "../shards/1.safetensors",  "x/../../shards/1.safetensors",  "", test_path("shards/1"), "..\\\\1.safetensors",
        "..\\u0000x/1.safetensors", "\\u002e\\u002e\\/1.safetensors"};
    for (size_t i = 0; i < KERF_COUNT(outside); i++) {
        char text[1024];
        snprintf(text, sizeof text, "{\"weight_map\": {\"a\": \"%s\"}}", outside[i]);
        test_write_text(index, text);
        assert_open_refused(folder, KERF_E_FORMAT, "inside the model's folder");
    }
}

TEST(a_folders_files_must_be_regular) {
    static const char *const names[] = {"generation_config.json", "config.json", "model.safetensors.index.json"};
    test_write_text("piped/config.json", "{}");
    test_write_text("piped/model.safetensors.index.json", "{}");
    for (size_t i = 0; i < KERF_COUNT(names); i++) {
        const char *path = test_path("piped/%s", names[i]);
        unlink(path);
        assert_int_equal(mkfifo(path, 0600), 0);
        assert_open_refused(test_path("piped"), KERF_E_IO, test_path("piped/%s: not a regular file", names[i]));
    }
}

#define ENTRY(name, type, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

TEST(a_bad_safetensors_header_is_explained) {
    static const char *const cases[][2] = {
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("a", "F16", "[4]", "[0,8]") "}", "appears twice"},
        {"{" ENTRY("a", "F32", "[2]", "[0,8]") "," ENTRY("b", "F32", "[1]", "[4,8]") "}", "a and b overlap"},
        {"{" ENTRY("a", "F32", "[1]", "[4,8]") "}", "belong to no tensor"},
        {"{" ENTRY("a", "F32", "[1]", "[0,4]") "}", "too long"},
        {"{" ENTRY("a", "F32", "[3]", "[0,8]") "}", "takes 12 bytes"},
        {"{" ENTRY("a", "F32", "[-2]", "[0,8]") "}", "shape is not"},
        {"{" ENTRY("a", "F32", "[2]", "[8,0]") "}", "data_offsets is not"},
        {"{" ENTRY("a", "F32", "[4294967296,4294967296]", "[0,0]") "}", "impossible shape"},
        {"{" ENTRY("a", "U8", "[8]", "[0,99999999999999999999]") "}", "outside the file"},
        {"{\"a\":3}", "no dtype"},
        {"<html>not found</html>", "not a safetensors file"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_open_refused(folder_with_header(cases[i][0], 8), KERF_E_FORMAT, cases[i][1]);
}

TEST(foreign_types_are_named_and_refused_only_when_read) {
    kerf_checkpoint *checkpoint = opened(folder_with_header(
        "{" ENTRY("a:\\\"{", "F8_E4M3", "[4]", "[0,4]") "," ENTRY("b", "F32", "[1,1,1,1,1,1]", "[4,8]") "}  ", 8));
    assert_string_equal(checkpoint->tensors[1].foreign_type, "F32 of rank 6");
    const kerf_weight weight = {.name = "a", .rows = 1, .cols = 1, .tensor = &checkpoint->tensors[0]};
    float value = 0;
    assert_refused(kerf_weight_read(&value, &weight, 0, 1, &err), KERF_E_UNSUPPORTED, "F8_E4M3");
    kerf_checkpoint_free(checkpoint);

    const char *path =
        test_write_gguf("foreign.gguf", &(test_gguf){0}, &(test_tensor){"a", KERF_Q4_K, 1, {256}, NULL}, 1);
    kerf_buffer bytes = bytes_of(path);
    const size_t type_at = 24 + 9 + 4 + 8;
    for (int known = 0; known < 2; known++) {
        bytes.data[type_at] = known ? 34 : 99;
        checkpoint = opened(test_write("foreign.gguf", bytes.data, bytes.size));
        assert_string_equal(checkpoint->tensors[0].foreign_type, known ? "TQ1_0" : "ggml type 99");
        kerf_checkpoint_free(checkpoint);
    }
    kerf_buffer_free(&bytes);
}

TEST(pointers_pickles_and_cut_files_are_named) {
    const char *folder = test_path("bad");
    test_write_text("bad/config.json", "{}");
    assert_open_refused(folder, KERF_E_FORMAT, "holds no model.safetensors");
    test_write_text("bad/pytorch_model.bin", "PK");
    test_write_text("bad/training_args.bin", "PK");
    assert_open_refused(folder, KERF_E_UNSUPPORTED, "pytorch_model.bin, a PyTorch pickle");
    test_write_text("bad/model.safetensors", LFS_POINTER);
    assert_open_refused(folder, KERF_E_FORMAT, "model.safetensors: this is a Git LFS pointer, run git lfs pull");
    assert_open_refused(test_write_text("pointer.gguf", LFS_POINTER), KERF_E_FORMAT, "LFS pointer");
    assert_open_refused(test_write_text("empty.gguf", ""), KERF_E_FORMAT, "empty");

    const char *files[] = {test_write_safetensors("bad/model.safetensors", &a, 1), write_rich_gguf("cut.gguf", 0)};
    for (size_t i = 0; i < 2; i++) {
        kerf_buffer whole = bytes_of(files[i]);
        char words[100];
        snprintf(words, sizeof words, "cut short: expected %zu bytes, found %zu", whole.size, whole.size - 1);
        for (size_t size = whole.size - 1; size > 8; size--) {
            assert_int_equal(truncate(files[i], (off_t)size), 0);
            assert_open_refused(i ? files[i] : folder, KERF_E_FORMAT, size == whole.size - 1 ? words : "cut short");
        }
        kerf_buffer_free(&whole);
    }
}

TEST(gguf_gives_its_metadata_arrays_and_tensors) {
    for (uint32_t alignment = 0; alignment <= 256; alignment += 256) {
        kerf_checkpoint *checkpoint = opened(write_rich_gguf("rich.GGUF", alignment));
        assert_has_a(checkpoint);
        assert_int_equal(kerf_checkpoint_tensor(checkpoint, "k")->bytes, 144);
        assert_near(kerf_json_number(kerf_json_get(checkpoint->config, "llama.epsilon")), 1e-5F, 0);
        assert_string_equal(test_json_text(kerf_json_get(checkpoint->config, "llama.heads")), "[4,-2]");
        assert_string_equal(test_json_text(kerf_json_get(checkpoint->config, "small")), "-3");
        assert_true(kerf_json_is_true(kerf_json_get(checkpoint->config, "tokenizer.ggml.add_bos_token")));
        assert_null(kerf_json_get(checkpoint->config, "tokenizer.ggml.tokens"));

        kerf_str *strings = NULL;
        double *numbers = NULL;
        size_t count = 0;
        assert_ok(kerf_checkpoint_strings(&strings, &count, checkpoint, "tokenizer.ggml.tokens", &err));
        assert_true(count == 2 && !strings[0].size && strings[1].size == 5 && !memcmp(strings[1].data, "hello", 5));
        free(strings);
        assert_ok(kerf_checkpoint_numbers(&numbers, &count, checkpoint, "llama.heads", &err));
        assert_true(count == 2 && numbers[0] == 4 && numbers[1] == -2);
        free(numbers);
        assert_ok(kerf_checkpoint_numbers(&numbers, &count, checkpoint, "absent", &err));
        assert_true(!numbers && !count);
        assert_refused(kerf_checkpoint_strings(&strings, &count, checkpoint, "tokenizer.ggml.scores", &err),
                       KERF_E_FORMAT, "not an array of strings");
        assert_refused(kerf_checkpoint_numbers(&numbers, &count, checkpoint, "small", &err), KERF_E_FORMAT,
                       "not an array of numbers");
        kerf_checkpoint_free(checkpoint);
    }
}

TEST(a_bad_gguf_header_is_explained) {
    test_gguf gguf = {0};
    test_gguf_u32(&gguf, "tokenizer.x", 1);
    test_gguf_f32s(&gguf, "tokenizer.x", six, 6);
    assert_open_refused(test_write_gguf("x.gguf", &gguf, &a, 1), KERF_E_FORMAT, "key tokenizer.x appears twice");
    assert_open_refused(test_write_gguf("x.gguf", &gguf, (test_tensor[]){a, a}, 2), KERF_E_FORMAT, "a appears twice");
    test_gguf_u32(&gguf, "general.alignment", 0);
    assert_open_refused(test_write_gguf("x.gguf", &gguf, &a, 1), KERF_E_FORMAT, "general.alignment");
    test_gguf_raw(&gguf, "huge", 8, &(uint64_t){UINT64_MAX}, 8);
    assert_open_refused(test_write_gguf("x.gguf", &gguf, &a, 1), KERF_E_LIMIT, "bytes in a string");
    uint32_t nested[30][3];
    for (size_t i = 0; i < KERF_COUNT(nested); i++) memcpy(nested[i], (uint32_t[]){9, 1, 0}, sizeof nested[i]);
    test_gguf_raw(&gguf, "deep", 9, nested, sizeof nested);
    assert_open_refused(test_write_gguf("x.gguf", &gguf, &a, 1), KERF_E_LIMIT, "nested arrays");
    assert_open_refused(test_write_gguf("x.gguf", &gguf, &(test_tensor){"q", KERF_Q4_0, 2, {2, 16}, NULL}, 1),
                        KERF_E_FORMAT, "not whole blocks of 32");
    assert_open_refused(test_write("x.gguf", "GGUF\1\0\0\0", 8), KERF_E_UNSUPPORTED, "version 1");
    assert_open_refused(test_write("x.gguf", "GGUF\0\0\0\3", 8), KERF_E_UNSUPPORTED, "big-endian");
}

TEST(a_split_gguf_opens_from_any_part_or_its_folder) {
    const char *second = "split/m-00002-of-00002.gguf", *first = write_part("split/m-00001-of-00002.gguf", 0, &b);
    assert_open_refused(first, KERF_E_IO, "m-00002-of-00002.gguf: No such file");
    assert_open_refused(write_part(second, 0, &a), KERF_E_FORMAT, "this is part 1 of 2");
    assert_open_refused(write_part(second, 1, NULL), KERF_E_FORMAT, "expected 2 tensors");
    test_write_text("split/mmproj-f16.gguf", "another kind of file");
    const char *paths[] = {first, write_part(second, 1, &a), test_path("split")};
    for (size_t i = 0; i < KERF_COUNT(paths); i++) {
        kerf_checkpoint *checkpoint = opened(paths[i]);
        assert_string_equal(checkpoint->path, first);
        assert_string_equal(kerf_json_string(checkpoint->config, "general.architecture"), "llama");
        assert_int_equal(checkpoint->tensor_count, 2);
        assert_has_a(checkpoint);
        kerf_checkpoint_free(checkpoint);
    }
    assert_open_refused(write_part("split/renamed.gguf", 0, &b), KERF_E_FORMAT, "should end in -00001-of-00002.gguf");
    assert_open_refused(test_path("split"), KERF_E_ARGUMENT, "several models");
}

static void assert_tensors_lie_in(const kerf_checkpoint *checkpoint, const kerf_buffer *file) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const kerf_tensor *tensor = &checkpoint->tensors[i];
        require(memmem(file->data, file->size, tensor->data, tensor->bytes), "%s is not in the file", tensor->name);
    }
    kerf_str *strings = NULL;
    size_t count = 0;
    if (kerf_checkpoint_strings(&strings, &count, checkpoint, "tokenizer.ggml.tokens", NULL) != KERF_OK) return;
    for (size_t i = 0; i < count; i++)
        assert_non_null(memmem(file->data, file->size, strings[i].data, strings[i].size));
    free(strings);
}

static void mutate(const char *file, const char *model) {
    static const uint8_t telling[] = {0, 1, 8, 9, 0x7f, 0x80, 0xff, '0', '9', '-', '"', '[', '}', ','};
    kerf_buffer original = bytes_of(file), bytes = bytes_of(file);
    FILE *stream = fopen(file, "r+b");
    require(stream, "cannot open %s", file);
    size_t accepted = 0, refused = 0;
    for (uint64_t round = 0, seed = 1; round < 4000; round++) {
        memcpy(bytes.data, original.data, bytes.size);
        for (uint64_t edit = 0; edit <= round % 3; edit++) {
            const uint64_t bits = test_random(&seed);
            const uint8_t value = bits & 1 ? telling[(bits >> 8) % sizeof telling] : (uint8_t)(bits >> 8);
            const size_t at = (bits >> 32) % bytes.size;
            memset(bytes.data + at, value, bits & 14 ? 1 : KERF_MIN(8, bytes.size - at));
        }
        assert_int_equal(pwrite(fileno(stream), bytes.data, bytes.size, 0), bytes.size);
        kerf_checkpoint *checkpoint = NULL;
        kerf_error err = {0};
        if (kerf_checkpoint_open(&checkpoint, model, &err) == KERF_OK)
            accepted++, assert_tensors_lie_in(checkpoint, &bytes);
        else
            refused++, require(strstr(err.message, file), "round %d: '%s' lacks the file", (int)round, err.message);
        kerf_checkpoint_free(checkpoint);
    }
    assert_true(accepted > 50 && refused > 50);
    fclose(stream);
    kerf_buffer_free(&original);
    kerf_buffer_free(&bytes);
}

TEST(mutated_files_open_within_bounds_or_are_refused_by_name) {
    test_write_text("mutant/config.json", "{}");
    mutate(test_write_safetensors("mutant/model.safetensors", (test_tensor[]){a, b}, 2), test_path("mutant"));
    const char *gguf = write_rich_gguf("mutant.gguf", 8);
    mutate(gguf, gguf);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_gives_its_configs_and_tensors),
        cmocka_unit_test(the_index_says_what_to_load),
        cmocka_unit_test(a_folders_files_must_be_regular),
        cmocka_unit_test(a_bad_safetensors_header_is_explained),
        cmocka_unit_test(foreign_types_are_named_and_refused_only_when_read),
        cmocka_unit_test(pointers_pickles_and_cut_files_are_named),
        cmocka_unit_test(gguf_gives_its_metadata_arrays_and_tensors),
        cmocka_unit_test(a_bad_gguf_header_is_explained),
        cmocka_unit_test(a_split_gguf_opens_from_any_part_or_its_folder),
        cmocka_unit_test(mutated_files_open_within_bounds_or_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
