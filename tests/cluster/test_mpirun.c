/* The program under mpirun. tests/server/test_ranks.c loses ranks. */
#include <sys/stat.h>

#include "cli/program.h"
#include "cluster/mpirun.h"
#include "device/device.h"
#include "kerf/kerf.h"

#define PROMPT "The quick brown fox jumps over the lazy dog, and then it does so again, and then once more."
#define REPLY "--device cpu --raw -p '" PROMPT "' -n 6 --seed 1 --ignore-eos --json"

static const char *model, *expected_hash;

static outcome ended(pid_t job) {
    const int status = await_status(job);
    return (outcome){status, read_file(test_path("out"), NULL), read_file(test_path("err"), NULL), 0};
}

#define MPIRUN(input, ...) ended(start_mpirun(input, __VA_ARGS__))
#define MPIRUN_JSON(input, ...) parsed(succeeded(MPIRUN(input, __VA_ARGS__)).out)

TEST(any_number_of_ranks_gives_one_hash) {
    for (int ranks = 2; ranks <= 4; ranks++)
        for (int by_rows = 0; by_rows < 2; by_rows++) {
            const kerf_json *reply = MPIRUN_JSON("", "-n %d " KERF_PROGRAM " run '%s' " REPLY " --split %s", ranks,
                                                 model, by_rows ? "rows" : "layers");
            assert_string_equal(text_of(reply, "logits_hash"), expected_hash);
        }
}

TEST(ranks_on_different_instruction_sets_give_that_hash) {
    const char *isas[KERF_ISA_LIMIT];
    const size_t count = kerf_device_isas(isas);
    if (count < 2) skip();
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        const char *words = "";
        for (size_t i = 0; i < count; i++)
            words = kerf_arena_printf(
                &kept_texts, "%s%s -n 1 " KERF_PROGRAM " run '%s' " REPLY " -v --isa %s --split %s:%s", words,
                i ? " :" : "", model, isas[i], by_rows ? "rows" : "layers", count == 2 ? "2,2" : "2,1,1");
        const outcome result = succeeded(MPIRUN("", "%s", words));
        assert_string_equal(text_of(parsed(result.out), "logits_hash"), expected_hash);
        assert_has(result.err, "rank 1 on ");
    }
}

/* They take the machine's GPUs in turn, and so share one that is alone. */
TEST(ranks_on_gpus_equal_one_gpu) {
    const bool has_gpu = kerf_devices(NULL, 0) > 1;
    require(has_gpu || !getenv("KERF_NEED_GPU"), "there is no GPU");
    if (!has_gpu) skip();
    const char *path =
        tiny_model_write("gpu", &(tiny_model){.type = KERF_BF16, .layers = 4, .head_dim = 64, .tied = true});
    const kerf_json *alone = MPIRUN_JSON("", "-n 1 " KERF_PROGRAM " run '%s' " REPLY " --device cuda", path);
    const kerf_json *two =
        MPIRUN_JSON("", "-n 2 " KERF_PROGRAM " run '%s' " REPLY " --device cuda --split layers:2,2", path);
    assert_string_equal(text_of(two, "logits_hash"), text_of(alone, "logits_hash"));
    assert_string_equal(text_of(two, "system_fingerprint"), text_of(alone, "system_fingerprint"));
    const kerf_json *mixed = MPIRUN_JSON(
        "",
        "-n 1 " KERF_PROGRAM " check '%s' --plans 0 --split layers:1,3 --device cpu --json : -n 1 " KERF_PROGRAM
        " check '%s' --split layers:1,3 --device cuda",
        path, path);
    assert_true(truth_of(mixed, "identical"));
}

TEST(a_cpu_rank_beside_a_gpu_rank_has_the_cpus_bits) {
    const bool has_gpu = kerf_devices(NULL, 0) > 1;
    require(has_gpu || !getenv("KERF_NEED_GPU"), "there is no GPU");
    if (!has_gpu) skip();
    const kerf_json *alone = MPIRUN_JSON("", "-n 1 " KERF_PROGRAM " run '%s' " REPLY, model);
    for (int gpu = 0; gpu < 2; gpu++) {
        const char *rank =
            kerf_arena_printf(&kept_texts, "-n 1 " KERF_PROGRAM " run '%s' " REPLY " --split layers:2,2", model);
        const kerf_json *mixed =
            MPIRUN_JSON("", "%s --device %s : %s --device %s", rank, gpu ? "cpu" : "auto", rank, gpu ? "auto" : "cpu");
        assert_string_equal(text_of(mixed, "logits_hash"), expected_hash);
        assert_string_equal(text_of(mixed, "system_fingerprint"), text_of(alone, "system_fingerprint"));
    }
}

TEST(only_rank_0_reads_and_prints) {
    const kerf_json *alone = KERF_JSON(PROMPT, "score", model, "--device", "cpu");
    const kerf_json *scored = MPIRUN_JSON(PROMPT, "-n 2 " KERF_PROGRAM " score '%s' --device cpu --json", model);
    assert_string_equal(text_of(scored, "logits_hash"), text_of(alone, "logits_hash"));
    const outcome chat =
        succeeded(MPIRUN("one\ntwo\n", "-n 2 " KERF_PROGRAM " run '%s' --device cpu --chat -n 2 --json", model));
    assert_int_equal(occurrences(chat.out, "\"logits_hash\":"), 2);
}

TEST(check_and_bench_run) {
    assert_true(truth_of(MPIRUN_JSON("", "-n 2 " KERF_PROGRAM " check '%s' --device cpu --plans 1 --json", model),
                         "identical"));
    const kerf_json *bench = MPIRUN_JSON(
        "", "-n 2 " KERF_PROGRAM " bench '%s' --split rows:1,1 -p 8 -n 2 --batch 2 --repeat 1 --json", model);
    assert_true(number_of(bench, "decode_tok_s") > 0);
    assert_string_equal(text_of(bench, "split"), "rows:1,1");
}

/* A copy of the program, installed with its module, in which the version has a 9 for each digit. */
static const char *other_version(void) {
    size_t size;
    char *bytes = (char *)read_file(PROGRAM, &size);
    const size_t length = strlen(kerf_version()) + 1;
    for (char *at; (at = memmem(bytes, size, kerf_version(), length));)
        for (; *at; at++) *at = *at == '.' ? '.' : '9';
    const char *path = test_write("other/bin/kerf", bytes, size);
    require(chmod(path, 0700) == 0, "cannot make %s a program", path);
    require(symlink(KERF_BINARY_DIR "/libkerf_mpi.so", test_path("other/lib/libkerf_mpi.so")) == 0,
            "cannot link the module");
    return path;
}

TEST(unlike_ranks_refuse_to_start) {
    const char *other = tiny_model_write("other", &(tiny_model){.layers = 4, .kv_heads = 4, .seed = 1});
    assert_exits(
        1, "differs from rank 0: tensor ",
        MPIRUN("", "-n 1 " KERF_PROGRAM " run '%s' " REPLY " : -n 1 " KERF_PROGRAM " run '%s' " REPLY, model, other));
    assert_exits(1, "runs kerf 9.9.9",
                 MPIRUN("", "-n 1 " KERF_PROGRAM " run '%s' " REPLY " : -n 1 '%s' run '%s' " REPLY, model,
                        other_version(), model));
    assert_exits(2, "3 shares for 2 ranks",
                 MPIRUN("", "-n 2 " KERF_PROGRAM " run '%s' " REPLY " --split layers:1,1,2", model));
}

int main(void) {
    if (!prepare_mpirun()) return 77;
    model = tiny_model_write("model", &(tiny_model){.layers = 4, .kv_heads = 4});
    const kerf_json *alone =
        KERF_JSON("", "run", model, "--device", "cpu", "--raw", "-p", PROMPT, "-n", "6", "--seed", "1", "--ignore-eos");
    expected_hash = text_of(alone, "logits_hash");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_ranks_gives_one_hash),
        cmocka_unit_test(ranks_on_different_instruction_sets_give_that_hash),
        cmocka_unit_test(ranks_on_gpus_equal_one_gpu),
        cmocka_unit_test(a_cpu_rank_beside_a_gpu_rank_has_the_cpus_bits),
        cmocka_unit_test(only_rank_0_reads_and_prints),
        cmocka_unit_test(check_and_bench_run),
        cmocka_unit_test(unlike_ranks_refuse_to_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
