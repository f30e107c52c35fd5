/* Ranks as threads of this process, on a transport of queues: all but MPI itself, which test_mpirun.c tries. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/embedded.h"
#include "cluster/ranks.h"
#include "engine/engine.h"
#include "support/engine_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

enum { MOST_RANKS = 4, SWAP_CHANNEL = KERF_CHANNEL_LIMIT };

typedef struct letter {
    struct letter *next;
    uint32_t from, channel;
    size_t size;
    max_align_t data[];
} letter;

typedef struct {
    kerf_transport transport;
    kerf_cluster cluster;
    letter *waiting, *latest;
    uint64_t sent_bytes; /* by transfers */
    const char *model;
    kerf_engine_options options;
    pthread_t thread;
    kerf_error error;
} member;

static member members[MOST_RANKS];
static bool are_running;
static char hosts[MOST_RANKS][KERF_HOST_NAME_BYTES] = {"a", "b", "c", "d"};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t posted = PTHREAD_COND_INITIALIZER;

static kerf_status post(kerf_transport *t, uint32_t peer, uint32_t channel, kerf_message message, kerf_error *err) {
    letter *made = malloc(sizeof *made + message.size);
    if (!made) return kerf_fail_memory(err);
    *made = (letter){NULL, t->rank, channel, message.size};
    memcpy(made->data, message.data, message.size);
    pthread_mutex_lock(&lock);
    letter **end = &members[peer].waiting;
    while (*end) end = &(*end)->next;
    *end = made;
    if (channel != KERF_CHANNEL_COMMANDS) members[t->rank].sent_bytes += message.size;
    pthread_cond_broadcast(&posted);
    pthread_mutex_unlock(&lock);
    return KERF_OK;
}

static kerf_status collect(kerf_transport *t, kerf_message *out, uint32_t peer, uint32_t channel, kerf_wait wait,
                           kerf_error *err) {
    (void)wait, (void)err;
    member *self = &members[t->rank];
    pthread_mutex_lock(&lock);
    letter **at = &self->waiting;
    while (!*at || (*at)->from != peer || (*at)->channel != channel)
        if (*at)
            at = &(*at)->next;
        else
            pthread_cond_wait(&posted, &lock);
    free(self->latest);
    self->latest = *at;
    *at = self->latest->next;
    pthread_mutex_unlock(&lock);
    *out = (kerf_message){self->latest->data, self->latest->size};
    return KERF_OK;
}

static kerf_status exchange(kerf_transport *t, const kerf_exchange *swaps, kerf_error *err) {
    for (uint32_t peer = 0; peer < t->size; peer++)
        if (peer != t->rank && swaps[peer].out_size)
            KERF_TRY(post(t, peer, SWAP_CHANNEL, (kerf_message){swaps[peer].out, swaps[peer].out_size}, err));
    for (uint32_t peer = 0; peer < t->size; peer++) {
        if (peer == t->rank || !swaps[peer].in_size) continue;
        kerf_message message;
        KERF_TRY(collect(t, &message, peer, SWAP_CHANNEL, KERF_WAIT_BOUNDED, err));
        if (message.size != swaps[peer].in_size) abort();
        memcpy(swaps[peer].in, message.data, message.size);
    }
    return KERF_OK;
}

static void *follow(void *argument) {
    member *self = argument;
    kerf_cluster_follow(&self->cluster, self->model, &self->options, &self->error);
    return NULL;
}

/* The last rank has `odd_model` and `odd_options`. */
static kerf_cluster *start_unlike(uint32_t count, const char *model, kerf_engine_options options, const char *odd_model,
                                  kerf_engine_options odd_options) {
    static const kerf_transport_ops ops = {post, collect, exchange, NULL};
    require(!are_running, "a test that failed has left its ranks running");
    are_running = true;
    for (uint32_t rank = 0; rank < count; rank++) {
        member *m = &members[rank];
        const bool is_odd = rank + 1 == count;
        *m = (member){{&ops, rank, count, hosts},
                      {.transport = &m->transport, .threads = 1},
                      .model = is_odd ? odd_model : model,
                      .options = is_odd ? odd_options : options};
        m->options.size = sizeof options;
        m->options.device = "cpu";
    }
    for (member *m = members + 1; m < members + count; m++)
        assert_int_equal(pthread_create(&m->thread, NULL, follow, m), 0);
    return &members[0].cluster;
}

static kerf_cluster *start(uint32_t count, const char *model, kerf_engine_options options) {
    return start_unlike(count, model, options, model, options);
}

static void stop(kerf_cluster *cluster) {
    assert_ok(kerf_cluster_broadcast(cluster, (kerf_message){&(uint32_t){KERF_COMMAND_LEAVE}, sizeof(uint32_t)}, &err));
    for (member *m = members; m < members + cluster->transport->size; m++) {
        if (m > members) pthread_join(m->thread, NULL);
        require(m->error.status == KERF_OK && !m->waiting, "rank %u did not end well: %s", m->transport.rank,
                m->error.message);
        free(m->latest);
    }
    are_running = false;
}

typedef struct {
    uint32_t ranks;
    const char *split;
} spread;

static void compare(const char *name, const char *path, kerf_engine_options options, const spread *spreads) {
    static test_result expected[TEST_MIX];
    kerf_model *model = test_model_open(path);
    options.context = 128;
    options.max_sequences = TEST_MIX;
    kerf_engine *alone = test_engine_open(model, options);
    test_mix_run(expected, alone, true);
    for (; spreads->ranks; spreads++) {
        options.split = spreads->split;
        options.cluster = start(spreads->ranks, path, options);
        kerf_engine *engine = test_engine_open(model, options);
        char what[96];
        snprintf(what, sizeof what, "%s on %u ranks, %s", name, spreads->ranks, engine->info.split);
        test_mix_compare(expected, engine, true, what);
        if (options.draft) assert_true(test_engine_stats(engine).drafted_tokens > 0);
        assert_string_equal(engine->info.system_fingerprint, alone->info.system_fingerprint);
        kerf_engine_free(engine);
        stop(options.cluster);
        require(members[0].sent_bytes + members[1].sent_bytes > 0, "%s: nothing crossed", what);
    }
    kerf_engine_free(alone);
    kerf_model_free(model);
}

#define SPREADS(...) ((const spread[]){__VA_ARGS__, {0}})

TEST(every_shipped_circuit_gives_the_same_bits) {
    extern const kerf_embedded kerf_circuit_files[];
    for (const kerf_embedded *file = kerf_circuit_files; file->name; file++) {
        const char *name = strchr(file->name, '/') + 1;
        char family[32];
        snprintf(family, sizeof family, "%.*s", (int)strcspn(name, "."), name);
        const char *path = tiny_model_write(family, &(tiny_model){.family = family, .layers = 3});
        /* The tiny models have no fused projections, so its config runs on random weights. */
        if (strcmp(family, "phi3") == 0) path = test_path("%s/config.json", family);
        compare(family, path, (kerf_engine_options){0}, SPREADS({2, "rows"}, {3, "layers"}));
    }
}

TEST(awkward_shapes_give_the_same_bits) {
    static const tiny_model families[] = {
        {.family = "llama", .type = KERF_BF16, .tied = true, .kv_heads = 4, .vocabulary = 333},
        {.family = "qwen2", .window = 24, .head_dim = 24, .heads = 6, .kv_heads = 6, .ffn = 100},
        {.family = "gemma3", .kv_heads = 1, .window = 24},
        {.family = "gemma4", .layers = 4, .window = 24, .shared_layers = 2, .input_width = 32, .k_eq_v = true},
        {.family = "qwen3_moe", .fused_experts = true, .ffn = 64},
    };
    for (const tiny_model *family = families; family < families + KERF_COUNT(families); family++)
        compare(family->family, tiny_model_write(family->family, family), (kerf_engine_options){0},
                SPREADS({3, "rows"}, {2, "layers"}));
}

TEST(any_shares_give_the_same_bits) {
    compare("llama", tiny_model_write("shares", &(tiny_model){.layers = 3, .tied = true}),
            (kerf_engine_options){.quant = "q4_0", .kv_cache_dtype = "q8_0", .chunk = 50},
            SPREADS({4, "layers"}, {4, "rows"}, {3, "layers:0,1,2"}, {3, "layers:2,0,1"}, {3, "layers:1,2,0"},
                    {3, "rows:0,5,1"}, {3, "rows:1,0,0"}));
}

/* A draft model that is the model itself is always right, and one with other weights is mostly wrong. */
TEST(drafts_give_the_same_bits) {
    const char *path = tiny_model_write("drafted", &(tiny_model){.family = "qwen3_5", .layers = 4});
    const char *drafts[] = {path, tiny_model_write("drafter", NULL)};
    for (size_t i = 0; i < KERF_COUNT(drafts); i++)
        compare("drafts", path, (kerf_engine_options){.draft = drafts[i], .draft_length = i ? 12 : 3},
                SPREADS({3, "layers"}, {2, "rows"}));
}

TEST(the_check_passes_and_reuses_pages) {
    const char *path = tiny_model_write("checked", &(tiny_model){.family = "lfm2", .layers = 3});
    kerf_model *model = test_model_open(path);
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        kerf_engine_options options = {sizeof options, .device = "cpu", .split = by_rows ? "rows" : "layers"};
        options.cluster = start(2, path, options);
        kerf_check_report *report;
        assert_ok(kerf_check(&report, model, &options, NULL, &err));
        assert_true(report->identical);
        size_t tried = 0;
        for (size_t i = 0; i < report->case_count; i++) {
            const kerf_check_case *item = report->cases[i];
            if (!strstr(item->name, "cache") && !strstr(item->name, "accepted") && !strstr(item->name, "batch"))
                continue;
            require(item->result == KERF_CASE_IDENTICAL, "%s: %s", item->name, item->detail);
            tried++;
        }
        assert_true(tried >= 8);
        kerf_check_report_free(report);
        stop(options.cluster);
    }
    kerf_model_free(model);
}

static void expect_refusal(const char *path, const char *odd_path, kerf_engine_options odd_options, kerf_status status,
                           const char *words) {
    kerf_model *model = test_model_open(path);
    kerf_engine_options options = {0};
    options.cluster = start_unlike(3, path, options, odd_path, odd_options);
    assert_refused(test_engine_try(model, options, &err), status, words);
    stop(options.cluster);
    kerf_model_free(model);
}

/* The file's last byte is one of a weight's. */
static const char *with_one_bit_flipped(const char *name) {
    const char *folder = tiny_model_write(name, NULL);
    FILE *file = fopen(test_path("%s/model.safetensors", name), "r+b");
    require(file && fseek(file, -1, SEEK_END) == 0, "cannot open the weights");
    const int byte = fgetc(file);
    require(fseek(file, -1, SEEK_END) == 0 && fputc(byte ^ 1, file) != EOF && fclose(file) == 0,
            "cannot write the weights");
    return folder;
}

TEST(a_rank_that_differs_is_named_with_the_difference) {
    const char *path = tiny_model_write("usual", NULL);
    const kerf_engine_options usual = {0};
    expect_refusal(path, with_one_bit_flipped("flipped"), usual, KERF_E_FORMAT,
                   "rank 2 on c differs from rank 0: tensor ");
    expect_refusal(path, tiny_model_write("halved", &(tiny_model){.type = KERF_BF16}), usual, KERF_E_FORMAT,
                   "is bf16 with the hash");
    expect_refusal(path, tiny_model_write("deeper", &(tiny_model){.layers = 3}), usual, KERF_E_FORMAT,
                   "the number of tensors is 30 there, and 21 on rank 0");
    expect_refusal(path, tiny_model_write("turned", &(tiny_model){.extra_config = "\"rope_theta\": 500"}), usual,
                   KERF_E_FORMAT, "the model's config");
    expect_refusal(path, tiny_model_write("ended", &(tiny_model){.extra_config = "\"eos_token_id\": 7"}), usual,
                   KERF_E_FORMAT, "differs from rank 0: model_digest is");
    expect_refusal(path, test_path("absent"), usual, KERF_E_IO, "rank 2 on c: ");
    expect_refusal(path, path, (kerf_engine_options){.quant = "q8_0"}, KERF_E_FORMAT,
                   "quant is q8_0 there, and not given on rank 0");
    expect_refusal(path, path, (kerf_engine_options){.kv_cache_dtype = "f32"}, KERF_E_FORMAT, "KV cache's type is f32");
    expect_refusal(path, path, (kerf_engine_options){.levers = (const char *[]){"fast_exp", NULL}}, KERF_E_FORMAT,
                   "levers is {fast_exp} there");
    expect_refusal(path, path, (kerf_engine_options){.split = "rows"}, KERF_E_FORMAT, "split is rows there");
    expect_refusal(path, path, (kerf_engine_options){.rules_path = KERF_SOURCE_DIR "/examples/scaled_product.toml"},
                   KERF_E_FORMAT, "the rules file");
}

TEST(a_second_engine_tuning_and_a_draft_head_are_refused) {
    const char *path = tiny_model_write("single", NULL);
    kerf_model *model = test_model_open(path);
    kerf_engine_options options = {0};
    options.cluster = start(2, path, options);
    kerf_engine *first = test_engine_open(model, options);
    assert_refused(test_engine_try(model, options, &err), KERF_E_ARGUMENT, "has an engine");
    kerf_engine_free(first);
    const kerf_engine_options planned = {sizeof planned, .device = "cpu", .ranks = 2};
    assert_refused(kerf_tune(&(kerf_tune_report *){NULL}, model, &planned, NULL, &err), KERF_E_ARGUMENT, "no ranks");
    options.draft = "mtp";
    assert_refused(test_engine_try(model, options, &err), KERF_E_UNSUPPORTED, "does not work across ranks");
    stop(options.cluster);
    kerf_model_free(model);
}

/* With one token in and one out, a request is one step of one row. Each of three tokens is in another rank's share of
 * the vocabulary. */
TEST(the_forecast_counts_the_bytes_that_are_sent) {
    const char *path = tiny_model_write("counted", &(tiny_model){.layers = 3, .kv_heads = 4, .vocabulary = 384});
    kerf_model *model = test_model_open(path);
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        kerf_engine_options options = {.split = by_rows ? "rows" : "layers"}, planning = options;
        planning.flags = KERF_ENGINE_PLAN_ONLY;
        planning.ranks = 3;
        kerf_engine *planner = test_engine_open(model, planning);
        kerf_forecast *forecast;
        assert_ok(kerf_forecast_ranks(&forecast, planner, NULL, &err));
        options.cluster = start(3, path, options);
        kerf_engine *engine = test_engine_open(model, options);
        static test_result result;
        for (int32_t token = 0; token < 384; token += 128)
            test_run(&result, engine, (kerf_request_options){.prompt = &token, .prompt_count = 1, .max_tokens = 1});
        for (uint32_t rank = 0; rank < 3; rank++)
            assert_int_equal(forecast->ranks[rank]->weight_bytes, engine->executor->shards[rank].weight_bytes);
        kerf_engine_free(engine);
        stop(options.cluster);
        for (uint32_t rank = 0; rank < 3; rank++)
            assert_near((double)members[rank].sent_bytes / 3, (double)forecast->ranks[rank]->sent_bytes, 1);
        kerf_forecast_free(forecast);
        kerf_engine_free(planner);
    }
    kerf_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shipped_circuit_gives_the_same_bits),
        cmocka_unit_test(awkward_shapes_give_the_same_bits),
        cmocka_unit_test(any_shares_give_the_same_bits),
        cmocka_unit_test(drafts_give_the_same_bits),
        cmocka_unit_test(the_check_passes_and_reuses_pages),
        cmocka_unit_test(a_rank_that_differs_is_named_with_the_difference),
        cmocka_unit_test(a_second_engine_tuning_and_a_draft_head_are_refused),
        cmocka_unit_test(the_forecast_counts_the_bytes_that_are_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
