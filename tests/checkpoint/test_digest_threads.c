/* model_digest: what it covers, what it leaves out, and that remembering it never gives a stale one. */
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/os/file.h"
#include "kerf/kerf.h"
#include "support/model_files.h"
#include "support/test.h"
#include "support/tiny_model.h"

typedef struct {
    char text[33];
} digest;

static digest digest_with(const char *path, const char *template) {
    kerf_model *model;
    const char *text;
    digest out;
    assert_ok(kerf_model_open(&model, path,
                              &(kerf_model_options){sizeof(kerf_model_options), .chat_template = template}, &err));
    assert_ok(kerf_model_digest(&text, model, &err));
    assert_true(strlen(text) == 32 && strspn(text, "0123456789abcdef") == 32);
    memcpy(out.text, text, sizeof out.text);
    kerf_model_free(model);
    return out;
}

static digest digest_of(const char *path) { return digest_with(path, NULL); }
static bool same(digest a, digest b) { return strcmp(a.text, b.text) == 0; }

/* Changes one bit near the end, and puts the file's time back. */
static void flip(const char *path) {
    struct stat info = {0};
    uint8_t byte = 0;
    const int fd = open(path, O_RDWR);
    require(fd >= 0 && fstat(fd, &info) == 0 && pread(fd, &byte, 1, info.st_size - 4) == 1, "cannot read %s", path);
    byte ^= 1;
    require(pwrite(fd, &byte, 1, info.st_size - 4) == 1 &&
                futimens(fd, (struct timespec[]){info.st_atim, info.st_mtim}) == 0,
            "cannot write %s", path);
    close(fd);
}

TEST(each_part_counts) {
    const char *folder = tiny_model_write("parts", NULL);
    digest seen[9];
    size_t count = 0;
    seen[count++] = digest_of(folder);
    seen[count++] = digest_of(test_path("parts/config.json"));
    seen[count++] = digest_of(tiny_model_write("theta", &(tiny_model){.extra_config = "\"rope_theta\": 7"}));
    flip(test_path("parts/model.safetensors"));
    seen[count++] = digest_of(folder);
    const char *const edits[][2] = {{"parts/generation_config.json", "{\"top_k\": 3}"},
                                    {"parts/tokenizer_config.json", "{}"},
                                    {"parts/chat_template.jinja", "a"}};
    for (size_t i = 0; i < KERF_COUNT(edits); i++) {
        test_write_text(edits[i][0], edits[i][1]);
        seen[count++] = digest_of(folder);
    }
    seen[count++] = digest_with(folder, test_write_text("given.jinja", "b"));
    seen[count++] = digest_with(folder, test_write_text("given.jinja", "c"));
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < i; j++) require(!same(seen[i], seen[j]), "models %zu and %zu have one digest", j, i);
}

static const test_tensor tensors[] = {{"a", KERF_F32, 2, {4, 8}, NULL}, {"b", KERF_BF16, 1, {8}, NULL}};

TEST(how_the_files_were_saved_does_not_count) {
    test_write_safetensors("whole/model.safetensors", tensors, 2);
    test_write_text("whole/config.json", "{\"a\": 1e-5, \"b\": [1, 2], \"_name_or_path\": \"/home/a\"}");
    test_write_text("whole/chat_template.jinja", "a\nb");
    test_write_safetensors("shards/1.safetensors", tensors + 1, 1);
    test_write_safetensors("shards/2.safetensors", tensors, 1);
    test_write_text("shards/model.safetensors.index.json",
                    "{\"weight_map\": {\"b\": \"1.safetensors\", \"a\": \"2.safetensors\"}}");
    test_write_text("shards/config.json", "{\r\n\"b\":[1,2],\"a\":0.00001}");
    test_write_text("shards/chat_template.jinja", "a\r\nb");
    assert_true(same(digest_of(test_path("whole")), digest_of(test_path("shards"))));
    test_write_text("shards/config.json", "{\"b\":[2,1],\"a\":0.00001}");
    assert_false(same(digest_of(test_path("whole")), digest_of(test_path("shards"))));
}

static digest gguf_digest(const char *token, bool is_split) {
    test_gguf gguf = {0};
    const char *path = NULL;
    test_gguf_strings(&gguf, "tokenizer.ggml.tokens", &token, 1);
    if (!is_split) return digest_of(test_write_gguf("m.gguf", &gguf, tensors, 2));
    for (uint32_t i = 0; i < 2; i++) {
        test_gguf_u32(&gguf, "split.no", i);
        test_gguf_u32(&gguf, "split.count", 2);
        path = test_write_gguf(i ? "m-00002-of-00002.gguf" : "m-00001-of-00002.gguf", &gguf, tensors + i, 1);
    }
    return digest_of(path);
}

TEST(a_gguf_counts_its_vocabulary_and_not_its_parts) {
    assert_true(same(gguf_digest("a", false), gguf_digest("a", true)));
    assert_false(same(gguf_digest("a", false), gguf_digest("b", false)));
}

static void *ask(void *model) {
    const char *text = NULL;
    kerf_model_digest(&text, model, NULL);
    return (void *)text;
}

TEST(threads_get_one_digest_unless_the_files_were_written_to) {
    kerf_model *model;
    const char *text;
    pthread_t threads[4];
    assert_ok(kerf_model_open(&model, tiny_model_write("shared", NULL), NULL, &err));
    for (size_t i = 0; i < KERF_COUNT(threads); i++) assert_int_equal(pthread_create(&threads[i], NULL, ask, model), 0);
    for (size_t i = 0; i < KERF_COUNT(threads); i++) {
        pthread_join(threads[i], (void **)&text);
        assert_string_equal(text, digest_of(test_path("shared")).text);
    }
    kerf_model_free(model);
    assert_ok(kerf_model_open(&model, test_path("shared"), NULL, &err));
    assert_int_equal(truncate(test_path("shared/model.safetensors"), 100), 0);
    assert_refused(kerf_model_digest(&text, model, &err), KERF_E_IO, "written to after");
    kerf_model_free(model);
}

/* Gives the one remembered entry another hash, in format 1, to see whether it is used. */
static void forge_entry(bool with_checksum) {
    glob_t found;
    require(glob(test_path("cache/hashes-1/*"), 0, NULL, &found) == 0 && found.gl_pathc == 1, "not one entry");
    XXH128_hash_t entry[3];
    FILE *file = fopen(found.gl_pathv[0], "rb");
    require(file && fread(entry, sizeof entry, 1, file) == 1, "cannot read the entry");
    fclose(file);
    entry[1].low64++;
    if (with_checksum) entry[2] = XXH3_128bits(entry, 2 * sizeof *entry);
    assert_ok(kerf_file_write(found.gl_pathv[0], entry, sizeof entry, &err));
    globfree(&found);
}

TEST(a_remembered_hash_is_never_stale) {
    const tiny_model large = {.vocabulary = 20000};
    const char *folder = tiny_model_write("large", &large), *mapped = tiny_model_write("mapped", &large);
    struct statfs system;
    if (statfs(folder, &system) != 0 || system.f_type == TMPFS_MAGIC) skip();
    struct stat info = {0};
    const int fd = open(test_path("mapped/model.safetensors"), O_RDWR);
    require(fd >= 0 && fstat(fd, &info) == 0, "cannot open the weights");
    uint8_t *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(bytes != MAP_FAILED, "cannot map the weights");
    bytes[info.st_size - 4] ^= 1;

    setenv("KERF_CACHE", test_path("cache"), 1);
    const digest first = digest_of(folder);
    nanosleep(&(struct timespec){2, 100000000}, NULL); /* a younger file is not remembered */
    assert_true(same(digest_of(folder), first));
    forge_entry(false);
    assert_true(same(digest_of(folder), first));
    forge_entry(true);
    const digest forged = digest_of(folder);
    assert_false(same(forged, first));
    setenv("KERF_CACHE", test_write_text("not_a_folder", ""), 1);
    assert_true(same(digest_of(folder), first));

    setenv("KERF_CACHE", test_path("cache"), 1);
    flip(test_path("large/model.safetensors"));
    const digest flipped = digest_of(folder);
    assert_true(!same(flipped, first) && !same(flipped, forged) && same(flipped, digest_of(mapped)));
    bytes[info.st_size - 4] ^= 1;
    assert_true(same(digest_of(mapped), first));
    munmap(bytes, (size_t)info.st_size);
    close(fd);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_part_counts),
        cmocka_unit_test(how_the_files_were_saved_does_not_count),
        cmocka_unit_test(a_gguf_counts_its_vocabulary_and_not_its_parts),
        cmocka_unit_test(threads_get_one_digest_unless_the_files_were_written_to),
        cmocka_unit_test(a_remembered_hash_is_never_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
