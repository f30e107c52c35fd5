/* `kerf verify`: works a saved reply out again from its receipt, and compares the two. */
#include <stdarg.h>
#include <stdlib.h>

#include "cli/commands/answer.h"
#include "server/direct.h"
#include "server/receipt.h"

typedef struct {
    cli_session *session;
    srv_server *server;       /* NULL until a server's reply comes */
    const kerf_json *digests; /* by adapter */
    kerf_json_doc doc;
    char place[512];    /* the file, and the line if it has several replies */
    size_t tokens;      /* of the reply at hand that were found equal */
    kerf_json *verdict; /* on it, for --json */
} verifier;

static cli_exit KERF_PRINTF(3, 4) mismatch(verifier *self, const char *what, const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    cli_put(self->verdict, "mismatch", cli_json_string(what));
    cli_put(self->verdict, "message", cli_json_string(message));
    return cli_fail("%s: %s", self->place, message);
}

static cli_exit check_status(verifier *self, kerf_status status, const kerf_error *err) {
    return status == KERF_OK ? CLI_OK : mismatch(self, "receipt", "%s", err->message);
}

static cli_exit compare_origin(verifier *self, const kerf_json *saved, const char *key, const char *own,
                               const char *advice) {
    const char *given = kerf_json_string(saved, key);
    if (given && strcmp(given, own) == 0) return CLI_OK;
    return mismatch(self, key, "the reply's %s is %.64s, and here it is %s: %s", key, given ? given : "missing", own,
                    advice);
}

static kerf_json_excerpt show_token(const verifier *self, const kerf_json *id) {
    kerf_json_excerpt shown = {"the end"};
    size_t size = 0;
    const char *bytes = kerf_token_bytes(self->session->model, kerf_json_int32(id), &size);
    if (id)
        snprintf(shown.text, sizeof shown.text, "%d %.64s", kerf_json_int32(id),
                 kerf_json_show(cli_json_text(bytes, size)).text);
    return shown;
}

/* `own` ends with the first token that differs. `which` names the choice. */
static cli_exit compare_tokens(verifier *self, const kerf_json *saved, const kerf_json *own, const char *which) {
    for (size_t i = 0; i < KERF_MAX(kerf_json_count(saved), kerf_json_count(own)); i++, self->tokens++) {
        if (kerf_json_equal(kerf_json_at(saved, i), kerf_json_at(own, i))) continue;
        cli_put(self->verdict, "index", cli_json_count(i));
        return mismatch(self, "token", "token %zu of %s is %s, and the model gives %s", i, which,
                        show_token(self, kerf_json_at(saved, i)).text, show_token(self, kerf_json_at(own, i)).text);
    }
    return CLI_OK;
}

/* A null counts as absent, since clients add and drop them. A call's id is random. */
static cli_exit compare_values(verifier *self, const kerf_json *saved, const kerf_json *own, const char *path) {
    kerf_arena *arena = &self->doc.arena;
    const bool is_call = kerf_json_get(own, "function") || kerf_json_get(own, "custom");
    if (kerf_json_is(saved, KERF_JSON_OBJECT) && kerf_json_is(own, KERF_JSON_OBJECT)) {
        KERF_JSON_EACH(member, own)
            if (!is_call || strcmp(member->key, "id") != 0)
                CLI_TRY(compare_values(self, kerf_json_get(saved, member->key), member->value,
                                       cli_need(kerf_arena_printf(arena, "%s.%s", path, member->key))));
        KERF_JSON_EACH(member, saved)
            if (member->value && !kerf_json_find(own, member->key))
                return mismatch(self, "reply", "%s has %.64s, which the model does not give", path, member->key);
        return CLI_OK;
    }
    if (kerf_json_is(saved, KERF_JSON_ARRAY) && kerf_json_is(own, KERF_JSON_ARRAY)) {
        for (size_t i = 0; i < KERF_MAX(kerf_json_count(saved), kerf_json_count(own)); i++)
            CLI_TRY(compare_values(self, kerf_json_at(saved, i), kerf_json_at(own, i),
                                   cli_need(kerf_arena_printf(arena, "%s[%zu]", path, i))));
        return CLI_OK;
    }
    if (kerf_json_equal(saved, own)) return CLI_OK;
    return mismatch(self, "reply", "%s is %s, and the model gives %s", path, kerf_json_show(saved).text,
                    kerf_json_show(own).text);
}

static cli_exit compare_members(verifier *self, const kerf_json *saved, const kerf_json *own, const char *const *keys) {
    for (; *keys; keys++) CLI_TRY(compare_values(self, kerf_json_get(saved, *keys), kerf_json_get(own, *keys), *keys));
    return CLI_OK;
}

static cli_exit compare_served(verifier *self, const kerf_json *saved, const srv_result *result) {
    if (result->problem.status) return mismatch(self, "receipt", "%s", result->problem.message);
    const kerf_json *own;
    kerf_error err;
    const kerf_buffer *text = &result->reply;
    CLI_TRY(check_status(self, kerf_json_parse(&own, &self->doc, text->data, text->size, "the reply", &err), &err));
    const kerf_json *claimed = kerf_json_pointer(saved, "/receipt/tokens");
    const kerf_json *drawn = kerf_json_pointer(own, "/receipt/tokens");
    for (size_t i = 0; i < KERF_MAX(kerf_json_count(claimed), kerf_json_count(drawn)); i++) {
        char which[48];
        snprintf(which, sizeof which, kerf_json_count(drawn) > 1 ? "choice %zu" : "the reply", i);
        CLI_TRY(compare_tokens(self, kerf_json_at(claimed, i), kerf_json_at(drawn, i), which));
    }
    CLI_TRY(compare_values(self, kerf_json_pointer(saved, "/receipt/sampling"),
                           kerf_json_pointer(own, "/receipt/sampling"), "receipt.sampling"));
    return compare_members(self, saved, own, (const char *[]){"model_digest", "seed", "choices", NULL});
}

static cli_exit verify_served(verifier *self, const kerf_json *saved) {
    const cli_session *session = self->session;
    kerf_error err;
    if (!self->server)
        CLI_TRY(cli_status(
            srv_open_direct(&self->server, session->args->operands[0], session->model, session->engine, &err), &err));
    srv_result result = {0};
    srv_replay(&result, self->server, saved);
    const cli_exit verdict = compare_served(self, saved, &result);
    srv_result_free(&result);
    return verdict;
}

static cli_exit verify_run(verifier *self, const kerf_json *saved, const char *adapter) {
    const kerf_json *own = NULL;
    kerf_error err;
    CLI_TRY(check_status(self, cli_replay_answer(&own, self->session, saved, *adapter ? adapter : NULL, &err), &err));
    CLI_TRY(compare_tokens(self, kerf_json_get(saved, "tokens"), kerf_json_get(own, "tokens"), "the reply"));
    return compare_members(self, saved, own, (const char *[]){"finish_reason", "text", "logits_hash", NULL});
}

/* A server had to use the adapter that the request names, whatever its reply says. Of `run`'s, only the digest tells.
   It is "" for none. */
static const char *find_adapter(verifier *self, const kerf_json *saved) {
    const bool is_served = kerf_json_pointer(saved, "/receipt/url");
    const kerf_str text = kerf_json_str(kerf_json_pointer(saved, "/receipt/request"));
    const kerf_json *request = NULL;
    if (is_served && kerf_json_parse(&request, &self->doc, text.data, text.size, "", NULL) != KERF_OK) return "";
    KERF_JSON_EACH(digest, self->digests)
        if (is_served ? kerf_str_is(kerf_json_str(kerf_json_get(request, "model")), digest->key)
                      : kerf_json_equal(kerf_json_get(saved, "model_digest"), digest->value))
            return digest->key;
    return "";
}

static cli_exit verify_reply(verifier *self, const kerf_json *saved) {
    const kerf_json *receipt = kerf_json_get(saved, "receipt"), *version = kerf_json_get(receipt, "format_version");
    if (!version)
        return mismatch(self, "receipt",
                        "there is no receipt: save the output of kerf run --json, or the reply to a request with "
                        "\"receipt\": true");
    if (kerf_json_number(version) != SRV_RECEIPT_VERSION)
        return mismatch(self, "receipt", "the receipt has format %s, and this kerf reads format %d",
                        kerf_json_show(version).text, SRV_RECEIPT_VERSION);
    if (kerf_json_get(saved, "reproducible") && !kerf_json_is_true(kerf_json_get(saved, "reproducible")))
        return mismatch(self, "receipt", "the reply was made with a lever, so its bits cannot be repeated");
    if (!self->digests) CLI_TRY(cli_list_digests(&self->digests, self->session));
    const char *adapter = find_adapter(self, saved);
    CLI_TRY(compare_origin(self, saved, "model_digest", kerf_json_text(kerf_json_get(self->digests, adapter)),
                           "it is from another model, adapter, tokenizer or chat template"));
    CLI_TRY(cli_open_engine(self->session));
    CLI_TRY(compare_origin(self, saved, "system_fingerprint",
                           kerf_engine_describe(self->session->engine)->system_fingerprint,
                           "use the kerf release, the kind of device and the flags, such as --quant, that made it"));
    return kerf_json_get(receipt, "url") ? verify_served(self, saved) : verify_run(self, saved, adapter);
}

static cli_exit report(verifier *self, const kerf_json *value) {
    const kerf_json *in_batch = kerf_json_pointer(value, "/response/body");
    self->verdict = cli_json_object(), self->tokens = 0;
    cli_put(self->verdict, "verified", NULL);
    const cli_exit result = verify_reply(self, in_batch ? in_batch : value);
    cli_put(self->verdict, "verified", cli_json_bool(result == CLI_OK));
    cli_put(self->verdict, "tokens", cli_json_count(self->tokens));
    if (cli_has(self->session->args, "json"))
        cli_print_json(self->verdict);
    else if (result == CLI_OK)
        printf("%s: verified, %zu tokens\n", self->place, self->tokens);
    return result;
}

/* The file is one JSON value, or else one on each line, as a chat and `kerf batch` write them. */
static cli_exit verify_text(verifier *self, const char *path, char *text, size_t size) {
    const kerf_json *value;
    kerf_error whole, err;
    snprintf(self->place, sizeof self->place, "%s", path);
    if (kerf_json_parse(&value, &self->doc, text, size, path, &whole) == KERF_OK) return report(self, value);
    size_t count = 0;
    for (size_t number = 1, at = 0, length = 0; at < size; number++, at += length + 1) {
        length = strcspn(text + at, "\n");
        if (strspn(text + at, " \t\r") >= length) continue;
        kerf_json_doc_free(&self->doc);
        self->doc = (kerf_json_doc){0};
        snprintf(self->place, sizeof self->place, "%s:%zu", path, number);
        if (kerf_json_parse(&value, &self->doc, text + at, length, "", &err) != KERF_OK)
            return count ? cli_fail("%s is not a line of JSON", self->place) : cli_fail("%s", whole.message);
        CLI_TRY(report(self, value));
        count++;
    }
    return count ? CLI_OK : cli_fail("%s has no reply", path);
}

static cli_exit verify_file(cli_session *session) {
    const char *path = session->args->operands[1];
    const bool is_stdin = strcmp(path, "-") == 0;
    char *text;
    size_t size;
    CLI_TRY(is_stdin ? cli_read_stdin(&text, &size) : cli_read_file(&text, &size, path));
    session->options.max_sequences = 1;
    verifier self = {.session = session};
    const cli_exit result = verify_text(&self, is_stdin ? "stdin" : path, text, size);
    srv_free(self.server);
    kerf_json_doc_free(&self.doc);
    free(text);
    return result;
}

static cli_exit verify(const cli_args *args) { return cli_with_model(args, verify_file); }

const cli_command cli_verify = {
    .name = "verify",
    .summary = "Check that this model gives exactly a saved reply",
    .operands = {"MODEL", "FILE"},
    .sections = {{"Engine", cli_engine_flags}, {"Output", cli_output_flags}},
    .run = verify,
    .chooses_adapters = true,
};
