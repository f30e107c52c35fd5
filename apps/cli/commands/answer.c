#include "cli/commands/answer.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/utf8.h"

/* How long an interrupt may wait to be seen, besides the step that is running. */
enum { POLL_MS = 20 };

const cli_flag cli_reply_flags[] = {
    {"max-tokens", CLI_INTEGER, "N", "most tokens of a reply (default: until the context is full)", 1, INT32_MAX, 'n'},
    {"temperature", CLI_REAL, "T", .help = "0 takes the likeliest token"},
    {"top-k", CLI_REAL, "N", .help = "draw from the N likeliest tokens; 0 for all"},
    {"top-p", CLI_REAL, "P", .help = "draw from the likeliest tokens that add up to P"},
    {"min-p", CLI_REAL, "P", .help = "drop tokens less than P times as likely as the best"},
    {"repetition-penalty", CLI_REAL, "X", .help = "divides the logits of tokens seen before; 1 for none"},
    {"presence-penalty", CLI_REAL, "X", .help = "is taken once from the logits of the reply's tokens"},
    {"frequency-penalty", CLI_REAL, "X", .help = "is taken for each time that the reply has a token"},
    {"seed", CLI_INTEGER, "S", .help = "replays a run (default: a fresh one, which is reported)"},
    {"stop", CLI_TEXT, "TEXT", .help = "end the reply before this text; may be repeated"},
    {"ignore-eos", CLI_SWITCH, .help = "go on past the model's end tokens"},
    {"no-model-defaults", CLI_SWITCH, .help = "ignore the sampling settings in the model's files"},
    {0},
};

/* The real flags above are the library's settings, with '-' for '_'. */
cli_exit cli_read_sampling(kerf_sampling *out, const cli_args *args) {
    *out = (kerf_sampling){.size = sizeof *out, .seed = cli_integer(args, "seed", 0)};
    if (cli_has(args, "seed")) out->given = KERF_GIVEN_SEED;
    for (const cli_flag *flag = cli_reply_flags; flag->name; flag++) {
        if (flag->kind != CLI_REAL || !cli_has(args, flag->name)) continue;
        char name[32];
        snprintf(name, sizeof name, "%s", flag->name);
        for (char *dash = name; (dash = strchr(dash, '-'));) *dash = '_';
        kerf_error err;
        if (kerf_sampling_set(out, name, cli_real(args, flag->name, 0), &err) != KERF_OK)
            return cli_misuse(args->command, "--%s is out of range: %s", flag->name, err.message);
    }
    return CLI_OK;
}

/* Writes the flags that replay a reply. They are shown unasked if the seed or the model's files decided anything. */
static void log_sampling(const cli_session *session, uint32_t given, kerf_sampling in_force) {
    const struct {
        const char *flag;
        double value;
    } reals[] = {{"temperature", in_force.temperature},
                 {"top-p", in_force.top_p},
                 {"min-p", in_force.min_p},
                 {"repetition-penalty", in_force.repetition_penalty},
                 {"presence-penalty", in_force.presence_penalty},
                 {"frequency-penalty", in_force.frequency_penalty}};
    char flags[512];
    int size = 0;
    for (size_t i = 0; i < KERF_COUNT(reals); i++) {
        const double value = reals[i].value;
        char digits[32];
        snprintf(digits, sizeof digits, "%.*g", DBL_DIG, value);
        if (strtod(digits, NULL) != value) snprintf(digits, sizeof digits, "%.*g", DBL_DECIMAL_DIG, value);
        size += snprintf(flags + size, sizeof flags - (size_t)size, " --%s %s", reals[i].flag, digits);
    }
    const bool uses_files = kerf_model_describe(session->model)->sampling->given & ~given;
    if (!uses_files && in_force.temperature > 0 && !(given & KERF_GIVEN_SEED))
        cli_note("seed: %" PRIu64, in_force.seed);
    (uses_files ? cli_note : cli_detail)("sampling%s:%s --top-k %" PRId64 " --seed %" PRIu64,
                                         uses_files ? ", with the model's defaults" : "", flags,
                                         in_force.top_k > 0 ? in_force.top_k : 0, in_force.seed);
}

const char *cli_structure_flag(const cli_args *args) {
    return cli_has(args, "schema")    ? "schema"
           : cli_has(args, "regex")   ? "regex"
           : cli_has(args, "grammar") ? "grammar"
                                      : NULL;
}

/* JSON would hide bytes that are not UTF-8. */
static cli_exit check_encoding(const char *text, size_t size) {
    const size_t valid = kerf_utf8_prefix(text, size);
    return valid == size ? CLI_OK : cli_fail("the text is not UTF-8 at byte %zu", valid);
}

static void write_message(kerf_buffer *out, const char *role, const char *text, size_t size) {
    kerf_buffer_printf(out, "{\"role\":\"%s\",\"content\":\"", role);
    kerf_json_escape(out, text, size);
    kerf_buffer_puts(out, "\"},");
}

static void write_question(kerf_buffer *out, const cli_conversation *conversation, const char *text, size_t size) {
    if (conversation->images.size == 0) {
        write_message(out, "user", text, size);
        return;
    }
    kerf_buffer_puts(out, "{\"role\":\"user\",\"content\":[");
    kerf_buffer_append(out, conversation->images.data, conversation->images.size);
    kerf_buffer_puts(out, "{\"type\":\"text\",\"text\":\"");
    kerf_json_escape(out, text, size);
    kerf_buffer_puts(out, "\"}]},");
}

void cli_conversation_clear(cli_conversation *conversation) {
    cli_detach(conversation);
    kerf_buffer_free(&conversation->messages);
    kerf_buffer_free(&conversation->request);
}

cli_exit cli_make_prompt(kerf_tokens **out, const cli_session *session, cli_conversation *conversation,
                         const char *text, size_t size) {
    kerf_error err;
    const uint32_t context = session->engine ? kerf_engine_describe(session->engine)->context : 0;
    if (cli_has(session->args, "raw"))
        return cli_status(kerf_tokenize_within(out, session->model, text, size, 0, context, &err), &err);

    const char *system = cli_text(session->args, "system", NULL);
    CLI_TRY(check_encoding(text, size));
    if (system) CLI_TRY(check_encoding(system, strlen(system)));
    kerf_buffer *request = &conversation->request;
    kerf_buffer_clear(request);
    kerf_buffer_puts(request, "{\"messages\":[");
    if (system) write_message(request, "system", system, strlen(system));
    kerf_buffer_append(request, conversation->messages.data, conversation->messages.size);
    write_question(request, conversation, text, size);
    request->size--; /* the last comma */
    kerf_buffer_puts(request, "]}");
    cli_need(request->failed || conversation->messages.failed ? NULL : request->data);
    conversation->time = time(NULL);
    const kerf_status status =
        kerf_tokenize_chat_within(out, session->model, request->data, request->size, conversation->time, context, &err);
    return status == KERF_OK ? CLI_OK : cli_fail_prompt(conversation, &err);
}

static cli_exit submit(kerf_request **out, const cli_session *session, cli_conversation *conversation,
                       const kerf_tokens *prompt) {
    const cli_args *args = session->args;
    const char *stops[CLI_GIVEN_LIMIT + 1];
    kerf_sampling sampling;
    CLI_TRY(cli_read_sampling(&sampling, args));
    if (conversation->has_seed) sampling.seed = conversation->seed, sampling.given |= KERF_GIVEN_SEED;
    const kerf_request_options options = {
        .size = sizeof options,
        .flags = (cli_has(args, "json") ? KERF_REQUEST_LOGITS_HASH : 0) |
                 (cli_has(args, "ignore-eos") ? KERF_REQUEST_IGNORE_EOS : 0),
        .prompt = prompt->ids,
        .prompt_count = prompt->count,
        .sampling = &sampling,
        .max_tokens = (uint32_t)cli_integer(args, "max-tokens", 0),
        .text_flags = cli_has(args, "raw") ? KERF_TEXT_CONTINUES : 0,
        .stop = stops,
        .stop_count = cli_texts(stops, args, "stop"),
        .structure = session->structure,
        .images = prompt->images,
    };
    kerf_error err;
    CLI_TRY(cli_flag_status(session, kerf_request_submit(out, session->engine, &options, &err), &err));
    if (!conversation->has_seed) log_sampling(session, sampling.given, *kerf_request_sampling(*out));
    conversation->has_seed = true;
    conversation->seed = kerf_request_sampling(*out)->seed;
    return CLI_OK;
}

typedef struct {
    FILE *stream; /* grows `text` */
    char *text;
    size_t size;
    kerf_json *tokens;
    const kerf_event *finish;
    kerf_parser *parser; /* NULL if all the text is the answer */
} reply_output;

static void put_text(const reply_output *out, const char *text, size_t size, bool streams) {
    fwrite(text, 1, size, out->stream);
    if (streams) cli_write(stdout, text, size);
}

/* Reasoning goes to stderr, so that stdout has the JSON alone. */
static cli_exit put_parts(const reply_output *out, const kerf_event *event, bool streams) {
    const kerf_part *parts;
    size_t count;
    kerf_error err;
    CLI_TRY(cli_status(
        kerf_parser_push(&parts, &count, out->parser, event->text, event->text_size, event->finish, &err), &err));
    for (size_t i = 0; i < count; i++) {
        if (parts[i].kind == KERF_PART_CONTENT)
            put_text(out, parts[i].text, parts[i].text_size, streams);
        else if (streams)
            cli_write(stderr, parts[i].text, parts[i].text_size);
    }
    return CLI_OK;
}

static cli_exit read_reply(reply_output *out, kerf_request *request, const cli_conversation *conversation,
                           bool streams) {
    for (bool is_first = true; !out->finish;) {
        if (conversation->interrupted && *conversation->interrupted) kerf_request_cancel(request);
        const kerf_event *event;
        kerf_error err;
        CLI_TRY(cli_status(kerf_request_next(&event, request, POLL_MS, &err), &err));
        if (!event) continue;
        if (is_first) cli_phase("first token");
        is_first = false;
        if (event->kind == KERF_EVENT_TOKEN) cli_push(out->tokens, cli_json_count((uint64_t)event->token));
        if (event->kind == KERF_EVENT_FINISH) out->finish = event;
        if (out->parser)
            CLI_TRY(put_parts(out, event, streams));
        else
            put_text(out, event->text, event->text_size, streams);
        CLI_TRY(cli_flush());
    }
    cli_need(fflush(out->stream) == 0 && !ferror(out->stream) ? out->text : NULL);
    return CLI_OK;
}

static void print_json(const reply_output *done, const cli_session *session, const cli_conversation *conversation,
                       const kerf_tokens *prompt, const kerf_sampling *in_force) {
    kerf_json *out = cli_json_object();
    cli_put(out, "text", cli_json_text(done->text, done->size));
    cli_put(out, "tokens", done->tokens);
    cli_put(out, "prompt_tokens", cli_json_ids(prompt->ids, prompt->count));
    cli_put(out, "finish_reason", cli_json_string(kerf_finish_name(done->finish->finish)));
    cli_put(out, "seed", cli_json_count(in_force->seed));
    cli_put(out, "logits_hash", cli_json_string(done->finish->logits_hash));
    cli_put(out, "drafted_tokens", cli_json_count(done->finish->drafted_tokens));
    cli_put(out, "accepted_tokens", cli_json_count(done->finish->accepted_tokens));
    cli_put_reproducibility(out, session->engine);
    kerf_json_doc doc = {0};
    cli_put_receipt(out, &doc, session, in_force, prompt->images ? conversation : NULL);
    cli_print_json(out);
    kerf_json_doc_free(&doc);
}

/* A script that asked for a few tokens is not told that it got them. */
static void log_finish(const kerf_event *finish, const cli_session *session, bool is_chat) {
    const uint32_t context = kerf_engine_describe(session->engine)->context;
    if (finish->finish == KERF_FINISH_LENGTH && finish->prompt_tokens + finish->generated_tokens >= context)
        cli_note("kerf: warning: the reply ends because the context of %u tokens is full%s", context,
                 is_chat ? "; /clear starts afresh" : "");
    else if (finish->finish == KERF_FINISH_LENGTH && (is_chat || isatty(STDOUT_FILENO)))
        cli_note("[The reply was cut off at %u tokens; %smax-tokens allows more.]", finish->generated_tokens,
                 is_chat ? "/set " : "--");
    else if (finish->finish == KERF_FINISH_CANCELLED)
        cli_note("[The reply was cut off by Ctrl-C.]");
    if (cli_structure_flag(session->args) && (finish->finish != KERF_FINISH_STOP || finish->stop_index >= 0))
        cli_note("kerf: warning: the reply was cut off, and may not fit the %s", cli_structure_flag(session->args));
    cli_phase("reply");
    const double rate =
        finish->generated_tokens > 1 ? (finish->generated_tokens - 1) * 1e9 / (double)finish->reply_ns : 0;
    cli_detail("tokens: %u in the prompt (%u cached), %u in the reply (%.1f a second); finish: %s",
               finish->prompt_tokens, finish->cached_tokens, finish->generated_tokens, rate,
               kerf_finish_name(finish->finish));
    if (finish->drafted_tokens > 0)
        cli_detail("drafts: %u of %u tokens accepted", finish->accepted_tokens, finish->drafted_tokens);
}

cli_exit cli_answer(const cli_session *session, cli_conversation *conversation, const kerf_tokens *prompt,
                    const char *text, size_t size) {
    kerf_request *request;
    CLI_TRY(submit(&request, session, conversation, prompt));
    const bool streams = !cli_has(session->args, "json");
    reply_output done = {.tokens = cli_json_list()};
    done.stream = cli_need(open_memstream(&done.text, &done.size));
    cli_exit result = CLI_OK;
    kerf_error err;
    if (cli_structure_flag(session->args))
        result = cli_status(kerf_parser_open(&done.parser, session->structure, prompt->ids, prompt->count, &err), &err);
    if (result == CLI_OK) result = read_reply(&done, request, conversation, streams);
    if (result == CLI_OK) {
        if (streams)
            putchar('\n');
        else
            print_json(&done, session, conversation, prompt, kerf_request_sampling(request));
        result = cli_flush();
        log_finish(done.finish, session, conversation->interrupted != NULL);
        write_question(&conversation->messages, conversation, text, size);
        write_message(&conversation->messages, "assistant", done.text, done.size);
    }
    fclose(done.stream);
    free(done.text);
    kerf_parser_free(done.parser);
    kerf_request_free(request);
    return result;
}
