/* A user's program: program MODEL BUNDLE OUTPUT. It writes what it learns, and fails at the first surprise. */
#include <kerf/kerf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kerf_error err;
static FILE *out;

static void expect(bool holds, int line) {
    if (holds) return;
    fprintf(stderr, "program.c:%d failed; the last error is '%s'\n", line, err.message);
    exit(1);
}

#define EXPECT(condition) expect(condition, __LINE__)
#define OK(call) EXPECT((call) == KERF_OK)

static void count_logits(void *calls, uint32_t position, const float *logits, uint32_t count) {
    EXPECT(position > 0 && logits && count == 320);
    ++*(uint32_t *)calls;
}

static void generate(kerf_engine *engine, const kerf_tokens *prompt) {
    const kerf_sampling sampling = {sizeof sampling, KERF_GIVEN_SEED, .temperature = 0.75, .top_k = 20};
    const kerf_token_value bias[] = {{'A', -50}, {'B', 50}};
    uint32_t calls = 0;
    const kerf_request_options options = {sizeof options,
                                          KERF_REQUEST_LOGPROBS | KERF_REQUEST_LOGITS_HASH,
                                          prompt->ids,
                                          prompt->count,
                                          &sampling,
                                          .max_tokens = 3,
                                          .top_logprobs = 2,
                                          .logit_bias = bias,
                                          .logit_bias_count = 2,
                                          .on_logits = count_logits,
                                          .user = &calls};
    kerf_request *request;
    const kerf_event *event;
    OK(kerf_request_submit(&request, engine, &options, &err));
    for (int i = 0; i < 3; i++) {
        OK(kerf_request_next(&event, request, KERF_FOREVER, &err));
        EXPECT(event->kind == KERF_EVENT_TOKEN && event->token == 'B' && strcmp(event->text, "B") == 0);
        EXPECT(event->top_count == 2 && event->top[0].value >= event->top[1].value && event->logprob < 0);
        fprintf(out, "%a %d\n", event->logprob, event->top[1].token);
    }
    OK(kerf_request_next(&event, request, KERF_FOREVER, &err));
    EXPECT(event->finish == KERF_FINISH_LENGTH && event->prompt_tokens == prompt->count && calls == 3);
    EXPECT(kerf_request_sampling(request)->seed == 0 && kerf_request_sampling(request)->top_k == 20);
    fprintf(out, "%s %s\n", kerf_finish_name(event->finish), event->logits_hash);
    kerf_request_free(request);
}

static void follow_schema(kerf_engine *engine, const kerf_model *model, const kerf_tokens *prompt) {
    static const char schema[] = "{\"const\": 12}";
    const kerf_structure_options wanted = {sizeof wanted, .schema = schema, .schema_size = sizeof schema - 1};
    kerf_structure *structure;
    OK(kerf_structure_compile(&structure, model, &wanted, &err));
    const kerf_sampling greedy = {sizeof greedy, .given = KERF_GIVEN_TEMPERATURE};
    const kerf_request_options options = {sizeof options, 0,       prompt->ids,
                                          prompt->count,  &greedy, .structure = structure};
    kerf_request *request;
    kerf_parser *parser;
    OK(kerf_request_submit(&request, engine, &options, &err));
    OK(kerf_parser_open(&parser, structure, prompt->ids, prompt->count, &err));
    char content[64] = "";
    const kerf_event *event;
    do {
        const kerf_part *parts;
        size_t count;
        OK(kerf_request_next(&event, request, KERF_FOREVER, &err));
        OK(kerf_parser_push(&parts, &count, parser, event->text, event->text_size, event->finish, &err));
        for (size_t i = 0, used; i < count; i++)
            if (used = strlen(content), parts[i].kind == KERF_PART_CONTENT)
                snprintf(content + used, sizeof content - used, "%s", parts[i].text);
    } while (event->kind != KERF_EVENT_FINISH);
    EXPECT(strtol(content, NULL, 10) == 12);
    kerf_parser_free(parser);
    kerf_request_free(request);
    kerf_structure_free(structure);
}

static void inspect(kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    EXPECT(info->layers == 2 && info->threads == 1 && info->context == 128 && info->reproducible && info->fits);
    EXPECT(strcmp(info->kv_cache_dtype, "bf16") == 0 && info->share_count == 1 && info->shares[0]->layers == 2);
    kerf_identity cpu;
    EXPECT(kerf_devices(&cpu, 1) >= 1 && cpu.backend == KERF_BACKEND_CPU && kerf_identity_equal(&cpu, info->device));
    fprintf(out, "%s %s\n", info->circuit, info->system_fingerprint);

    struct {
        kerf_engine_stats stats;
        uint64_t after;
    } room = {{.size = sizeof room.stats}, 77};
    kerf_engine_read_stats(&room.stats, engine);
    EXPECT(room.stats.submitted == 2 && room.stats.finished == 2 && room.after == 77);

    kerf_plan_report *plan;
    OK(kerf_inspect_plan(&plan, engine, &(kerf_plan_options){sizeof(kerf_plan_options), .rows = 4}, &err));
    EXPECT(strcmp(plan->mode, "prefill") == 0 && plan->rows == 4 && plan->launches > 0);
    for (uint32_t g = 0; g < plan->group_count; g++)
        for (uint32_t i = 0; i < plan->groups[g]->pick_count; i++)
            fprintf(out, "%s %s\n", plan->groups[g]->rule, plan->groups[g]->picks[i]->chosen->pick.kernel_source);
    kerf_plan_report_free(plan);
}

static void show_bundle(const char *path, const kerf_engine_options *options) {
    kerf_bundle_report *report;
    uint64_t entries = 0, kernels = 0;
    OK(kerf_bundle_show(&report, path, options, &err));
    for (size_t i = 0; i < report->section_count; i++)
        entries += report->sections[i]->entries, kernels += report->sections[i]->compiled_kernels;
    EXPECT(report->fingerprint_count == 3 && entries == 5 && kernels == 2);
    kerf_bundle_report_free(report);
}

int main(int argc, char **argv) {
    static const char chat[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
    EXPECT(argc == 4 && (out = fopen(argv[3], "w")));
    kerf_model *model;
    EXPECT(kerf_model_open(&model, argv[2], NULL, &err) != KERF_OK && err.status != KERF_OK && err.message[0]);
    OK(kerf_model_open(&model, argv[1], &(kerf_model_options){.size = sizeof(kerf_model_options)}, &err));
    EXPECT(kerf_model_describe(model)->has_chat_template && kerf_model_describe(model)->end_token_count == 1);
    kerf_tokens *prompt, *text;
    OK(kerf_tokenize_chat(&prompt, model, chat, sizeof chat - 1, 0, &err));
    OK(kerf_detokenize(&text, model, prompt->ids, prompt->count, KERF_TEXT_KEEP_SPECIAL, &err));
    EXPECT(strstr(text->text, "user\nHi<|im_end|>") && text->text_size == prompt->text_size);

    const kerf_engine_options options = {
        sizeof options, KERF_ENGINE_NO_PREFIX_CACHE, "cpu", .kv_cache_dtype = "bf16", .threads = 1, .context = 128,
        .draft = "none"};
    kerf_engine *engine;
    OK(kerf_engine_open(&engine, model, &options, &err));
    generate(engine, prompt);
    follow_schema(engine, model, prompt);
    inspect(engine);
    show_bundle(argv[2], &options);

    kerf_engine_free(engine);
    kerf_tokens_free(text);
    kerf_tokens_free(prompt);
    kerf_model_free(model);
    fputs("the end\n", out);
    return fclose(out) != 0;
}
