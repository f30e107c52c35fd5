/* The receipt in the JSON of `kerf run`: writing one, and working its reply out again. */
#include "server/receipt.h"

#include "cli/commands/answer.h"

static const char *const constraints[] = {"schema", "regex", "grammar"};

/* The text of the one structure that a run has, or NULL. */
static kerf_json *constraint;

kerf_status cli_compile_structure(kerf_structure **out, const kerf_model *model, const char *flag, kerf_str text,
                                  kerf_error *err) {
    kerf_structure_options options = {.size = sizeof options};
    constraint = cli_json_text(text.data, text.size);
    if (strcmp(flag, "regex") == 0)
        options.regex = text.data, options.regex_size = text.size;
    else if (strcmp(flag, "schema") == 0)
        options.schema = text.data, options.schema_size = text.size;
    else
        options.grammar = text.data, options.grammar_size = text.size;
    return kerf_structure_compile(out, model, &options, err);
}

void cli_put_receipt(kerf_json *result, kerf_json_doc *doc, const cli_session *session, const kerf_sampling *in_force,
                     const cli_conversation *with_images) {
    const cli_args *args = session->args;
    kerf_json *receipt = srv_receipt_new(doc, in_force, kerf_engine_describe(session->engine)->context);
    cli_put(result, "receipt", cli_need(doc->failed ? NULL : receipt));
    cli_put(receipt, "max_tokens", cli_json_count(cli_integer(args, "max-tokens", INT32_MAX)));
    cli_put(receipt, "ignore_eos", cli_json_bool(cli_has(args, "ignore-eos")));
    cli_put(receipt, "raw", cli_json_bool(cli_has(args, "raw")));
    const char *stops[CLI_GIVEN_LIMIT + 1];
    kerf_json *list = cli_put(receipt, "stop", cli_json_list());
    for (size_t i = 0, count = cli_texts(stops, args, "stop"); i < count; i++)
        cli_push(list, cli_json_string(stops[i]));
    if (constraint) cli_put(receipt, cli_structure_flag(args), constraint);
    if (!with_images) return;
    cli_put(receipt, "chat", cli_json_text(with_images->request.data, with_images->request.size));
    cli_put(receipt, "time", cli_json_integer(with_images->time));
}

typedef struct {
    kerf_buffer prompt, text;
    kerf_tokens *with_images; /* the same prompt; NULL if it has none */
    kerf_structure *structure;
    kerf_parser *parser; /* NULL if all the text is the answer */
    kerf_request *request;
} replayed;

/* As `run` chooses it. */
static kerf_status open_structure(replayed *self, const kerf_model *model, const kerf_json *receipt, kerf_error *err) {
    for (size_t i = 0; i < KERF_COUNT(constraints); i++) {
        const kerf_json *text = kerf_json_get(receipt, constraints[i]);
        if (!text) continue;
        KERF_TRY(cli_compile_structure(&self->structure, model, constraints[i], kerf_json_str(text), err));
        return kerf_parser_open(&self->parser, self->structure, (const int32_t *)self->prompt.data,
                                self->prompt.size / sizeof(int32_t), err);
    }
    if (!kerf_json_count(kerf_json_get(receipt, "stop")) || kerf_json_is_true(kerf_json_get(receipt, "raw")))
        return KERF_OK;
    return kerf_structure_compile(&self->structure, model, NULL, err);
}

static kerf_status decode_images(replayed *self, const kerf_model *model, const kerf_json *receipt, kerf_error *err) {
    const kerf_str chat = kerf_json_str(kerf_json_get(receipt, "chat"));
    if (chat.size == 0) return KERF_OK;
    const int64_t time = kerf_json_int64(kerf_json_get(receipt, "time"));
    KERF_TRY(kerf_tokenize_chat(&self->with_images, model, chat.data, chat.size, time, err));
    const kerf_str ids = {(const char *)self->with_images->ids, self->with_images->count * sizeof(int32_t)};
    if (kerf_str_equal(ids, kerf_str_in(&self->prompt))) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "the receipt's chat does not give its prompt_tokens");
}

static kerf_status start(replayed *self, const cli_session *session, const kerf_json *saved, const char *adapter,
                         kerf_error *err) {
    const kerf_json *receipt = kerf_json_get(saved, "receipt"), *listed = kerf_json_get(receipt, "stop");
    const char *stops[KERF_STOP_COUNT_LIMIT];
    if (kerf_json_count(listed) > KERF_COUNT(stops))
        return kerf_fail(err, KERF_E_LIMIT, "the receipt has more than %zu stop strings", KERF_COUNT(stops));
    for (size_t i = 0; i < kerf_json_count(listed); i++) stops[i] = kerf_json_text(kerf_json_at(listed, i));
    kerf_sampling sampling = {.size = sizeof sampling};
    KERF_TRY(srv_receipt_complete(&sampling, saved, err));
    KERF_TRY(srv_receipt_read_ids(&self->prompt, kerf_json_get(saved, "prompt_tokens"), err));
    KERF_TRY(decode_images(self, session->model, receipt, err));
    KERF_TRY(open_structure(self, session->model, receipt, err));
    const bool ignores_ends = kerf_json_is_true(kerf_json_get(receipt, "ignore_eos"));
    const kerf_request_options options = {
        .size = sizeof options,
        .flags = KERF_REQUEST_LOGITS_HASH | (ignores_ends ? KERF_REQUEST_IGNORE_EOS : 0),
        .prompt = (const int32_t *)self->prompt.data,
        .prompt_count = self->prompt.size / sizeof(int32_t),
        .sampling = &sampling,
        .max_tokens = (uint32_t)kerf_json_int32(kerf_json_get(receipt, "max_tokens")),
        .text_flags = kerf_json_is_true(kerf_json_get(receipt, "raw")) ? KERF_TEXT_CONTINUES : 0,
        .stop = stops,
        .stop_count = kerf_json_count(listed),
        .structure = self->structure,
        .adapter = adapter,
        .images = self->with_images ? self->with_images->images : NULL,
    };
    return srv_receipt_replay(&self->request, session->engine, options, receipt, kerf_json_get(saved, "tokens"), err);
}

static kerf_status add_text(replayed *self, const kerf_event *event, kerf_error *err) {
    const kerf_part all = {.kind = KERF_PART_CONTENT, .text = event->text, .text_size = event->text_size},
                    *parts = &all;
    size_t count = 1;
    if (self->parser)
        KERF_TRY(kerf_parser_push(&parts, &count, self->parser, event->text, event->text_size, event->finish, err));
    for (size_t i = 0; i < count; i++)
        if (parts[i].kind == KERF_PART_CONTENT) kerf_buffer_append(&self->text, parts[i].text, parts[i].text_size);
    return self->text.failed ? kerf_fail_memory(err) : KERF_OK;
}

static kerf_status read_events(kerf_json *out, replayed *self, kerf_error *err) {
    kerf_json *tokens = cli_put(out, "tokens", cli_json_list());
    const kerf_event *event = NULL;
    do {
        KERF_TRY(kerf_request_next(&event, self->request, KERF_FOREVER, err));
        KERF_TRY(add_text(self, event, err));
        if (event->kind == KERF_EVENT_TOKEN) cli_push(tokens, cli_json_count((uint64_t)event->token));
    } while (event->kind != KERF_EVENT_FINISH);
    cli_put(out, "text", cli_json_text(kerf_str_in(&self->text).data, self->text.size));
    cli_put(out, "finish_reason", cli_json_string(kerf_finish_name(event->finish)));
    cli_put(out, "logits_hash", cli_json_string(event->logits_hash));
    return KERF_OK;
}

kerf_status cli_replay_answer(const kerf_json **out, const cli_session *session, const kerf_json *saved,
                              const char *adapter, kerf_error *err) {
    replayed self = {0};
    kerf_json *result = cli_json_object();
    kerf_status status = start(&self, session, saved, adapter, err);
    if (status == KERF_OK) status = read_events(result, &self, err);
    kerf_request_free(self.request);
    kerf_parser_free(self.parser);
    kerf_structure_free(self.structure);
    kerf_tokens_free(self.with_images);
    kerf_buffer_free(&self.text);
    kerf_buffer_free(&self.prompt);
    *out = result;
    return status;
}
