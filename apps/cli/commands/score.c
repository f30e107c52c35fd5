#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/ranks.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "--logits writes floats as they lie in memory");

#define NOT_A_LIST "stdin is not one JSON list, such as [1, 2, 3]"

enum { ID_LIMIT = 1 << 21 };

static const cli_flag flags[] = {
    {"ids", CLI_SWITCH, .help = "stdin is a JSON list of token ids"},
    {"logits", CLI_TEXT, "FILE", .help = "write each position's logits, as little-endian f32"},
    {0},
};

typedef struct {
    const int32_t *ids;
    size_t count;
    float *logprobs;
    double perplexity; /* NaN for a single token */
    const char *logits_hash;
} scores;

static void write_logits(void *file, uint32_t position, const float *logits, uint32_t count) {
    (void)position;
    fwrite(logits, sizeof *logits, count, file);
}

static cli_exit read_scores(scores *out, kerf_request *request) {
    double sum = 0;
    const kerf_event *event;
    kerf_error err;
    for (size_t i = 0; i < out->count; i++) {
        CLI_TRY(cli_status(kerf_request_next(&event, request, KERF_FOREVER, &err), &err));
        out->logprobs[i] = event->logprob;
        if (i > 0) sum += event->logprob;
        cli_progress(NULL, "scoring", i + 1, out->count);
    }
    CLI_TRY(cli_status(kerf_request_next(&event, request, KERF_FOREVER, &err), &err));
    out->logits_hash = event->logits_hash;
    out->perplexity = exp(-sum / (double)(out->count - 1));
    return CLI_OK;
}

static void print_json(const scores *result, const cli_session *session) {
    kerf_json *out = cli_json_object();
    cli_put(out, "tokens", cli_json_ids(result->ids, result->count));
    kerf_json *logprobs = cli_put(out, "logprobs", cli_json_list());
    for (size_t i = 0; i < result->count; i++) cli_push(logprobs, cli_json_real(result->logprobs[i]));
    cli_put(out, "perplexity", cli_json_real(result->perplexity));
    cli_put(out, "logits_hash", cli_json_string(result->logits_hash));
    cli_put_reproducibility(out, session->engine);
    cli_print_json(out);
}

/* Quoted, so that a token's spaces show and its control characters do not reach the terminal. */
static void print_token_text(const kerf_model *model, int32_t id) {
    kerf_tokens *token;
    if (kerf_detokenize(&token, model, &id, 1, KERF_TEXT_KEEP_SPECIAL | KERF_TEXT_CONTINUES, NULL) == KERF_OK) {
        fputs("  ", stdout);
        cli_print_json(cli_json_text(token->text, token->text_size));
        kerf_tokens_free(token);
    } else {
        putchar('\n');
    }
}

static void print_text(const scores *result, const cli_session *session) {
    printf("%8s %10s  text\n", "token", "logprob");
    for (size_t i = 0; i < result->count; i++) {
        if (i == 0)
            printf("%8d %10s", result->ids[i], "-");
        else
            printf("%8d %10.4f", result->ids[i], result->logprobs[i]);
        print_token_text(session->model, result->ids[i]);
    }
    if (result->count > 1) printf("perplexity %.4f over %zu tokens\n", result->perplexity, result->count - 1);
    printf("logits_hash %s\n", result->logits_hash);
}

static cli_exit check_length(const cli_session *session, size_t count) {
    const kerf_engine_info *info = kerf_engine_describe(session->engine);
    if (count <= info->context) return CLI_OK;
    return cli_fail("stdin has %zu tokens, and the context holds %u; %s", count, info->context,
                    count <= info->longest_context ? "raise --context" : "score the text in parts that fit");
}

static cli_exit score_tokens(cli_session *session, const int32_t *ids, size_t count) {
    if (count == 0) return cli_fail("stdin has no tokens to score");
    const char *path = cli_text(session->args, "logits", NULL);
    CLI_TRY(cli_open_engine(session));
    CLI_TRY(check_length(session, count));
    FILE *file;
    CLI_TRY(cli_create(&file, path));
    const kerf_request_options options = {
        .size = sizeof options,
        .flags = KERF_REQUEST_PROMPT_LOGPROBS | KERF_REQUEST_LOGITS_HASH | (file ? KERF_REQUEST_LAST_LOGITS : 0),
        .prompt = ids,
        .prompt_count = count,
        .on_logits = file ? write_logits : NULL,
        .user = file,
    };
    scores found = {.ids = ids, .count = count, .logprobs = cli_need(calloc(count, sizeof(float)))};
    kerf_request *request = NULL;
    kerf_error err;
    cli_exit result = cli_status(kerf_request_submit(&request, session->engine, &options, &err), &err);
    if (result == CLI_OK) result = read_scores(&found, request);
    if (cli_close(file, path) != CLI_OK) result = CLI_FAILED;
    if (result == CLI_OK) (cli_has(session->args, "json") ? print_json : print_text)(&found, session);
    kerf_request_free(request);
    free(found.logprobs);
    return result;
}

static cli_exit score_list(cli_session *session, const kerf_json *list) {
    const size_t count = kerf_json_count(list);
    int32_t *ids = cli_need(calloc(count + 1, sizeof *ids));
    cli_exit result = CLI_OK;
    for (size_t i = 0; result == CLI_OK && i < count; i++) {
        const kerf_json *item = kerf_json_at(list, i);
        ids[i] = kerf_json_int32(item);
        if (!kerf_json_is(item, KERF_JSON_INTEGER) || ids[i] < 0 || ids[i] != kerf_json_int64(item))
            result = cli_fail("stdin: item %zu is %.40s, which is not a token id", i, kerf_json_show(item).text);
    }
    if (result == CLI_OK) result = score_tokens(session, ids, count);
    free(ids);
    return result;
}

static cli_exit score_ids(cli_session *session, const char *text, size_t size) {
    /* Parsed, an item takes far more memory than its text, and an object the most. */
    size_t items = 0;
    for (size_t i = 0; i < size; i++) items += text[i] == ',' || text[i] == '[';
    if (items > ID_LIMIT) return cli_fail("stdin has more than the limit of %d ids", ID_LIMIT);
    if (memchr(text, '{', size)) return cli_fail(NOT_A_LIST);
    kerf_json_doc doc = {0};
    const kerf_json *list = NULL;
    kerf_json_parse(&list, &doc, text, size, "stdin", NULL);
    cli_need(doc.failed ? NULL : &doc);
    const cli_exit result = kerf_json_is(list, KERF_JSON_ARRAY) ? score_list(session, list) : cli_fail(NOT_A_LIST);
    kerf_json_doc_free(&doc);
    return result;
}

static cli_exit score_text(cli_session *session, const char *text, size_t size) {
    kerf_tokens *tokens;
    kerf_error err;
    if (size > CLI_LONG_TEXT) CLI_TRY(cli_open_engine(session));
    const uint32_t longest = session->engine ? kerf_engine_describe(session->engine)->longest_context : 0;
    CLI_TRY(cli_status(kerf_tokenize_within(&tokens, session->model, text, size, 0, longest, &err), &err));
    const cli_exit result = score_tokens(session, tokens->ids, tokens->count);
    kerf_tokens_free(tokens);
    return result;
}

static cli_exit score_stdin(cli_session *session) {
    char *text;
    size_t size;
    session->options.max_sequences = 1;
    session->options.flags |= KERF_ENGINE_NO_PREFIX_CACHE;
    const bool has_ids = cli_has(session->args, "ids");
    CLI_TRY((has_ids ? cli_read_stdin : cli_read_exact_text)(&text, &size));
    const cli_exit result = (has_ids ? score_ids : score_text)(session, text, size);
    free(text);
    return result;
}

static cli_exit score(const cli_args *args) { return cli_with_ranks(args, score_stdin); }

const cli_command cli_score = {
    .name = "score",
    .summary = "Print the log-probabilities of the text on stdin",
    .operands = {"MODEL"},
    .text_hint = "the text comes on stdin",
    .sections = {{"Scoring", flags},
                 {"Engine", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags},
                 {"Output", cli_output_flags}},
    .run = score,
};
