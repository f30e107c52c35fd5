/* Reading a batch's requests, and the results of an earlier run. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "server/batch/batch.h"

/* Takes the next line off `*rest`, without its LF, CRLF or CR. */
static kerf_str next_line(kerf_str *rest) {
    size_t size = 0;
    while (size < rest->size && rest->data[size] != '\n' && rest->data[size] != '\r') size++;
    const kerf_str line = {rest->data, size};
    size += kerf_str_starts(kerf_str_cut(*rest, size, rest->size), kerf_str_of("\r\n")) ? 2 : size < rest->size;
    *rest = kerf_str_cut(*rest, size, rest->size);
    return line;
}

/* Ctrl-Z is the end mark that some Windows programs add. */
static bool is_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\x1a'; }

static kerf_str trimmed(kerf_str line) {
    while (line.size && is_blank(line.data[0])) line.data++, line.size--;
    while (line.size && is_blank(line.data[line.size - 1])) line.size--;
    return line;
}

static bool parse_object(const kerf_json **out, kerf_json_doc *doc, kerf_str text, srv_problem *problem) {
    kerf_error err;
    const kerf_status status = kerf_json_parse_strict(out, doc, text.data, text.size, "", &err);
    if (status == KERF_E_MEMORY) return srv_fail_memory(problem);
    if (status == KERF_OK && kerf_json_is(*out, KERF_JSON_OBJECT)) return true;
    const char *cause = status == KERF_OK ? NULL : strstr(err.message, ": "); /* after the parser's own line number */
    return srv_fail(problem, 400, "invalid_json_line", "%s", cause ? cause + strlen(": ") : "not a JSON object");
}

bool srv_batch_parse(const kerf_json **custom_id, const char **url, const kerf_json **body, kerf_json_doc *doc,
                     const srv_batch_request *request, srv_problem *problem) {
    srv_field root = {.problem = problem};
    *custom_id = *body = NULL, *url = "";
    if (!parse_object(&root.value, doc, request->text, problem)) return false;
    const srv_field id = srv_required(srv_member(&root, "custom_id")), method = srv_member(&root, "method");
    const srv_field given = srv_required(srv_member(&root, "body"));
    *custom_id = id.value, *body = given.value;
    *url = srv_name(srv_required(srv_member(&root, "url")), "");
    if (!srv_is(id, KERF_JSON_STRING) && !srv_is(id, KERF_JSON_INTEGER)) srv_refuse(id, "must be a string");
    if (strcasecmp(srv_name(method, "POST"), "POST") != 0) srv_refuse(method, "must be POST");
    if (!srv_is(given, KERF_JSON_OBJECT)) srv_refuse(given, "must be an object");
    if (request->earlier_line)
        srv_fail(problem, 400, "duplicate_custom_id", "line %zu has the same custom_id", request->earlier_line);
    return !problem->status;
}

/* `lines` has the line of each custom_id so far. */
static kerf_status identify(srv_batch *batch, kerf_json *lines, const kerf_json *digests, kerf_error *err) {
    srv_batch_request *request = &batch->requests[batch->count - 1];
    kerf_json_doc doc = {0};
    srv_problem problem = {0};
    const kerf_json *custom_id, *body;
    const char *url;
    kerf_buffer text = {0};
    const bool is_sound = srv_batch_parse(&custom_id, &url, &body, &doc, request, &problem);
    kerf_json_write(&text, custom_id);
    if (is_sound && !text.failed) {
        request->earlier_line = kerf_json_uint64(kerf_json_get(lines, text.data));
        if (!request->earlier_line)
            kerf_json_put(&batch->doc, lines, text.data, kerf_json_new_uint(&batch->doc, request->line));
    }
    const kerf_json *chosen = kerf_json_get(digests, kerf_json_text(kerf_json_get(body, "model")));
    kerf_buffer_printf(&text, "\n%s\n%s\n", kerf_json_text(chosen ? chosen : kerf_json_get(digests, "")), url);
    kerf_json_write(&text, body);
    const XXH128_hash_t hash = XXH3_128bits(srv_string(&text), text.size);
    snprintf(request->id, sizeof request->id, SRV_BATCH_ID_PREFIX "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    if (is_sound && !request->earlier_line)
        kerf_json_put(&batch->doc, batch->by_id, request->id, kerf_json_new_uint(&batch->doc, batch->count - 1));
    const bool lacks_memory = text.failed || problem.status >= 500 || batch->doc.failed;
    kerf_buffer_free(&text);
    kerf_json_doc_free(&doc);
    return lacks_memory ? kerf_fail_memory(err) : KERF_OK;
}

/* Every line of such a file would fail, each with a message that misses the cause. */
static kerf_status refuse_other_layout(kerf_str first, const char *name, kerf_error *err) {
    if (first.data[0] != '[' && !kerf_str_is(first, "{")) return KERF_OK;
    return kerf_fail(err, KERF_E_FORMAT, "%s is %s, and must have one request a line, as jq -c '%s' writes them", name,
                     first.data[0] == '[' ? "a JSON array" : "indented JSON", first.data[0] == '[' ? ".[]" : ".");
}

kerf_status srv_batch_read(srv_batch *batch, kerf_str text, const char *name, const kerf_json *digests,
                           kerf_error *err) {
    kerf_json *lines = kerf_json_new_object(&batch->doc);
    batch->by_id = kerf_json_new_object(&batch->doc);
    KERF_TRY(kerf_json_doc_status(&batch->doc, err));
    for (size_t number = 1; text.size; number++) {
        const kerf_str line = trimmed(next_line(&text));
        if (!line.size) continue;
        if (!batch->count) KERF_TRY(refuse_other_layout(line, name, err));
        if (batch->count == SRV_BATCH_LIMIT)
            return kerf_fail(err, KERF_E_LIMIT, "%s has more requests than the limit of %d", name, SRV_BATCH_LIMIT);
        if (!KERF_RESERVE(batch->requests, batch->capacity, batch->count + 1)) return kerf_fail_memory(err);
        batch->requests[batch->count++] = (srv_batch_request){.text = line, .line = number};
        KERF_TRY(identify(batch, lines, digests, err));
    }
    return batch->count ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "%s has no requests", name);
}

/* A result may have more values than a tree may, so it is only scanned. */
typedef struct {
    size_t depth;
    bool is_at_id;
    char id[sizeof((srv_batch_request){0}).id];
} id_finder;

static kerf_status find_id(void *user, kerf_json_type event, const char *text, size_t size, kerf_error *err) {
    (void)err;
    id_finder *self = user;
    if (self->is_at_id && event == KERF_JSON_STRING && size < sizeof self->id) memcpy(self->id, text, size);
    self->is_at_id = event == KERF_JSON_KEY && self->depth == 1 && kerf_str_is((kerf_str){text, size}, "id");
    self->depth += event == KERF_JSON_ARRAY || event == KERF_JSON_OBJECT;
    self->depth -= event == KERF_JSON_END;
    return KERF_OK;
}

/* A machine that loses power may leave zeros in place of the last write. */
static bool is_cut_result(kerf_str line) {
    const kerf_str start = kerf_str_of("{\"id\":\"" SRV_BATCH_ID_PREFIX);
    line.size = strnlen(line.data, line.size);
    return kerf_str_starts(line, start) || kerf_str_starts(start, line);
}

kerf_status srv_batch_resume(size_t *kept, srv_batch *batch, kerf_str results, const char *name, kerf_error *err) {
    *kept = results.size;
    kerf_str rest = results;
    for (size_t number = 1; rest.size; number++) {
        const kerf_str line = next_line(&rest);
        if (!trimmed(line).size) continue;
        id_finder found = {0};
        kerf_error cause;
        const kerf_status status = kerf_json_scan(line.data, line.size, "", find_id, &found, &cause);
        if (status == KERF_E_MEMORY) return kerf_fail_memory(err);
        if (status != KERF_OK && line.data + line.size == results.data + results.size && is_cut_result(line)) {
            *kept -= line.size;
            break;
        }
        if (status != KERF_OK || !kerf_starts_with(found.id, SRV_BATCH_ID_PREFIX))
            return kerf_fail(err, KERF_E_FORMAT, "%s:%zu is not a result of kerf batch: give another --output", name,
                             number);
        const kerf_json *index = kerf_json_get(batch->by_id, found.id);
        if (!index)
            return kerf_fail(
                err, KERF_E_FORMAT,
                "%s:%zu is from another model or adapter, or answers a request that has been changed or removed: "
                "delete that line, or give another --output",
                name, number);
        srv_batch_request *request = &batch->requests[kerf_json_uint64(index)];
        batch->done += !request->is_done;
        request->is_done = true;
    }
    return KERF_OK;
}

void srv_batch_free(srv_batch *batch) {
    free(batch->requests);
    kerf_json_doc_free(&batch->doc);
}
