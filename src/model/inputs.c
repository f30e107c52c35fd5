#include "model/inputs.h"

#include <stdlib.h>

#include "base/thread_pool.h"
#include "text/tokenizer/unicode.h"

/* An input that exceeds the context by less than this is counted in full, so that a caller can tell how much to cut. */
enum { COUNTED_EXCESS = 1 << 14 };

enum { PART_BYTES = 8 << 10, PART_LIMIT = 16 }; /* less text than that is not worth a thread */

typedef struct {
    kerf_encoded_inputs *out;
    const kerf_input_settings *how;
    const kerf_task_settings *task;
    const kerf_tokenizer *tokenizer;
    kerf_template template;
    kerf_str prompt;
    size_t skipped;
    bool renders;          /* through the chat template */
    kerf_id_list texts[2]; /* the template's first and second */
    kerf_buffer joined;
    kerf_error *err;
} input_encoder;

static kerf_str text_of(const kerf_input *input) { return (kerf_str){input->size ? input->text : "", input->size}; }
static bool truncates(const input_encoder *e) { return e->how->options->flags & KERF_EMBED_TRUNCATE; }
static size_t enough(const input_encoder *e) { return (size_t)e->how->context + (truncates(e) ? 0 : COUNTED_EXCESS); }

static kerf_status refuse_prompt_name(const input_encoder *e, const char *name) {
    kerf_buffer names = {0};
    KERF_JSON_EACH(prompt, e->task->prompts) kerf_buffer_printf(&names, "%s%s", names.size ? ", " : "", prompt->key);
    kerf_error_set(e->err, KERF_E_ARGUMENT, "the model has no prompt named '%.60s'; it has %s", name,
                   names.size ? names.data : "none");
    kerf_buffer_free(&names);
    return KERF_E_ARGUMENT;
}

/* Models have several names for the prompt of documents. */
static kerf_status choose_prompt(input_encoder *e) {
    static const char *const documents[] = {"document", "passage", "corpus", NULL};
    const kerf_embed_options *options = e->how->options;
    if (options->prompt && options->prompt_name)
        return kerf_fail(e->err, KERF_E_ARGUMENT, "give a prompt or a prompt's name, not both");
    const char *name = options->prompt_name ? options->prompt_name : e->task->default_prompt;
    e->prompt = kerf_str_of(options->prompt ? options->prompt : "");
    if (options->prompt || !name) return KERF_OK;
    const bool is_for_documents = kerf_is_listed(name, documents);
    e->prompt = kerf_json_str(kerf_json_get(e->task->prompts, name));
    for (size_t i = 0; is_for_documents && documents[i] && !e->prompt.size; i++)
        e->prompt = kerf_json_str(kerf_json_get(e->task->prompts, documents[i]));
    const bool is_known = is_for_documents || strcmp(name, "query") == 0 || kerf_json_find(e->task->prompts, name);
    return is_known ? KERF_OK : refuse_prompt_name(e, name);
}

static kerf_status append_text(input_encoder *e, kerf_str text) {
    const size_t valid = kerf_utf8_prefix(text.data, text.size);
    if (valid < text.size) return kerf_fail(e->err, KERF_E_ARGUMENT, "the text is not UTF-8 at byte %zu", valid);
    if (e->task->lowers)
        kerf_unicode_lower(&e->joined, text);
    else
        kerf_buffer_append(&e->joined, text.data, text.size);
    return e->joined.failed ? kerf_fail_memory(e->err) : KERF_OK;
}

/* Only a prompt from the model's files may name control tokens. */
static kerf_status tokenize(kerf_id_list *out, input_encoder *e, kerf_str prompt, kerf_str text) {
    kerf_buffer_clear(&e->joined);
    KERF_TRY(append_text(e, prompt));
    kerf_range plain = {.start = e->how->options->prompt ? 0 : e->joined.size};
    KERF_TRY(append_text(e, text));
    plain.end = e->joined.size;
    out->count = 0;
    const kerf_encode_options options = {.plain = &plain, .plain_count = 1, .enough = enough(e)};
    return kerf_tokenizer_encode(out, e->tokenizer, e->joined.data, e->joined.size, &options, e->err);
}

static kerf_status append_ids(input_encoder *e, const int32_t *ids, size_t count, uint8_t type) {
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)ids[i] >= e->how->vocabulary)
            return kerf_fail(e->err, KERF_E_ARGUMENT, "the id %d is outside the model's %u tokens", ids[i],
                             e->how->vocabulary);
        KERF_TRY(kerf_id_list_push(&e->out->ids, ids[i], e->err));
        kerf_buffer_append(&e->out->types, &type, 1);
    }
    return e->out->types.failed ? kerf_fail_memory(e->err) : KERF_OK;
}

/* Fails unless `count` tokens fit, or may be cut. `fixed` of them cannot be. */
static kerf_status check_fit(input_encoder *e, size_t count, size_t fixed) {
    const uint32_t context = e->how->context;
    if (count <= context) return KERF_OK;
    e->out->truncated++;
    if (truncates(e) && fixed < context) return KERF_OK;
    return kerf_fail(e->err, KERF_E_CONTEXT, "%s %s%zu tokens, and the context holds %u%s",
                     e->how->query ? "with the query it has" : "it has", count > enough(e) ? "over " : "",
                     KERF_MIN(count, enough(e)), context, truncates(e) ? "" : "; shorten it, or ask for truncation");
}

/* As the tokenizers package does, it cuts the longer text first, and then both alike. */
static void share_room(size_t kept[2], size_t room) {
    const bool shorter = kept[0] > kept[1];
    kept[shorter] = KERF_MIN(kept[shorter], room / 2);
    kept[!shorter] = KERF_MIN(kept[!shorter], room - kept[shorter]);
}

static kerf_status add_templated(input_encoder *e, const kerf_input *input) {
    const kerf_template *t = &e->template;
    const bool is_pair = e->how->query != NULL;
    KERF_TRY(tokenize(&e->texts[is_pair], e, is_pair ? kerf_str_of("") : e->prompt, text_of(input)));
    const size_t fixed = t->count - 1 - is_pair;
    size_t kept[2] = {e->texts[0].count, e->texts[1].count};
    KERF_TRY(check_fit(e, fixed + kept[0] + kept[1], fixed));
    if (fixed + kept[0] + kept[1] > e->how->context) share_room(kept, e->how->context - fixed);
    for (uint32_t i = 0; i < t->count; i++) {
        const bool text = t->ids[i] == KERF_SECOND_TEXT;
        KERF_TRY(t->ids[i] < 0 ? append_ids(e, e->texts[text].ids, kept[text], t->types[i])
                               : append_ids(e, &t->ids[i], 1, t->types[i]));
    }
    return KERF_OK;
}

/* Truncation keeps the last `end_count` ids, which are at `end`. */
static kerf_status add_whole(input_encoder *e, const int32_t *ids, size_t count, const int32_t *end, size_t end_count) {
    KERF_TRY(check_fit(e, count, end_count));
    if (count <= e->how->context) return append_ids(e, ids, count, 0);
    KERF_TRY(append_ids(e, ids, e->how->context - end_count, 0));
    return append_ids(e, end, end_count, 0);
}

/* Clients for other services send the ids of another tokenizer, which would give a vector with no meaning. */
static kerf_status add_ids(input_encoder *e, const kerf_input *input) {
    const kerf_template *t = &e->template;
    const size_t count = input->id_count;
    size_t before = 0;
    while (t->ids[before] >= 0) before++;
    const size_t after = t->count - 1 - before;
    if (count >= before + after && memcmp(input->ids, t->ids, before * sizeof *t->ids) == 0 &&
        memcmp(input->ids + count - after, t->ids + before + 1, after * sizeof *t->ids) == 0)
        return add_whole(e, input->ids, count, t->ids + before + 1, after);
    return kerf_fail(
        e->err, KERF_E_ARGUMENT,
        "its ids lack the start or end token of the model's tokenizer, so they may be another's; send text "
        "(in LangChain, set check_embedding_ctx_length=False)");
}

static void push_message(kerf_json_doc *doc, kerf_json *messages, const char *role, kerf_str text, bool has_parts) {
    kerf_json *message = kerf_json_new_object(doc),
              *content = kerf_json_new_scalar(doc, KERF_JSON_STRING, text.data, text.size);
    kerf_json *name = kerf_json_new_string(doc, role);
    if (name) name->is_trusted = true;
    if (has_parts) {
        kerf_json *part = kerf_json_new_object(doc);
        kerf_json_put(doc, part, "type", kerf_json_new_string(doc, "text"));
        kerf_json_put(doc, part, "text", content);
        kerf_json_push(doc, content = kerf_json_new_array(doc), part);
    }
    kerf_json_put(doc, message, "role", name);
    kerf_json_put(doc, message, "content", content);
    kerf_json_push(doc, messages, message);
}

static kerf_status render(kerf_prompt *out, const input_encoder *e, kerf_str text) {
    const kerf_input *query = e->how->query;
    const bool has_parts =
        kerf_str_is(kerf_json_str(kerf_json_pointer(e->task->modalities, "/message/format")), "structured");
    kerf_json_doc doc = {0};
    kerf_json *messages = kerf_json_new_array(&doc), *variables = kerf_json_new_object(&doc);
    if (e->prompt.size) push_message(&doc, messages, "system", e->prompt, has_parts);
    if (query) push_message(&doc, messages, "query", text_of(query), has_parts);
    push_message(&doc, messages, query ? "document" : "user", text, has_parts);
    KERF_JSON_EACH(variable, e->task->variables) kerf_json_put(&doc, variables, variable->key, variable->value);
    kerf_json_put(&doc, variables, "messages", messages);
    const kerf_status status = kerf_chat_render_as_given(out, e->how->model->chat, &doc, variables, e->err);
    kerf_json_doc_free(&doc);
    return status;
}

/* What follows the last of the caller's texts is the template's own, and truncation keeps it. */
static kerf_status encode_rendered(input_encoder *e, const kerf_prompt *prompt) {
    const kerf_str text = kerf_str_in(&prompt->text);
    const size_t end = prompt->plain_count ? prompt->plain[prompt->plain_count - 1].end : text.size;
    const kerf_encode_options options = {
        .plain = prompt->plain, .plain_count = prompt->plain_count, .enough = enough(e)};
    kerf_id_list *all = &e->texts[0], *last = &e->texts[1];
    all->count = last->count = 0;
    KERF_TRY(kerf_tokenizer_encode(all, e->tokenizer, text.data, text.size, &options, e->err));
    if (all->count > e->how->context)
        KERF_TRY(kerf_tokenizer_encode(last, e->tokenizer, text.data + end, text.size - end, NULL, e->err));
    return add_whole(e, all->ids, all->count, last->ids, last->count);
}

static kerf_status add_rendered(input_encoder *e, const kerf_input *input) {
    kerf_prompt prompt;
    KERF_TRY(append_text(e, text_of(input))); /* only to check it */
    kerf_buffer_clear(&e->joined);
    KERF_TRY(render(&prompt, e, text_of(input)));
    const kerf_status status = encode_rendered(e, &prompt);
    kerf_prompt_free(&prompt);
    return status;
}

static kerf_status add_input(input_encoder *e, const kerf_input *input) {
    kerf_encoded_inputs *out = e->out;
    const size_t start = out->ids.count;
    if (input->ids && e->how->query) return kerf_fail(e->err, KERF_E_ARGUMENT, "a reranker takes texts, not token ids");
    if (!input->ids) KERF_TRY(kerf_model_need_tokenizer(e->how->model, e->err));
    KERF_TRY((input->ids ? add_ids : e->renders ? add_rendered : add_templated)(e, input));
    const size_t count = out->ids.count - start;
    if (count == 0) return kerf_fail(e->err, KERF_E_ARGUMENT, "it has no tokens");
    const size_t skipped = input->ids ? 0 : KERF_MIN(e->skipped, count - 1);
    out->items[out->count++] = (kerf_encoded_input){start, (uint32_t)count, (uint32_t)skipped};
    return KERF_OK;
}

/* A reranker's template is one that looks for the roles of a pair. */
static kerf_status choose_template(input_encoder *e) {
    const kerf_model *model = e->how->model;
    const bool shows_pair = model->chat && kerf_chat_has_literal(model->chat, "query");
    const bool needs_chat = kerf_json_get(e->task->modalities, "message") || e->task->head.kind == KERF_HEAD_LOGITS;
    e->renders = needs_chat || (e->how->query && shows_pair);
    if (needs_chat && (!model->chat || (e->how->query && !shows_pair)))
        return kerf_fail(e->err, KERF_E_UNSUPPORTED, "%s has no chat template%s; give one with --chat-template",
                         model->info.name, e->how->query ? " for the roles 'query' and 'document'" : "");
    if (e->renders && e->task->skips_prompt && e->prompt.size)
        return kerf_fail(e->err, KERF_E_UNSUPPORTED, "pooling cannot leave out a prompt that a chat template writes");
    if (!e->renders) e->template = kerf_tokenizer_template(e->tokenizer, e->how->query != NULL);
    if (e->template.count) return KERF_OK;
    return kerf_fail(e->err, KERF_E_UNSUPPORTED, "%s: its tokenizer has no template for a pair of texts",
                     model->info.name);
}

/* Does what all the inputs share. */
static kerf_status prepare(input_encoder *e) {
    const kerf_input *query = e->how->query;
    KERF_TRY(choose_prompt(e));
    if (!e->tokenizer) return KERF_OK;
    KERF_TRY(choose_template(e));
    if (e->task->skips_prompt && e->prompt.size) {
        KERF_TRY(tokenize(&e->texts[0], e, e->prompt, kerf_str_of("")));
        while (e->template.ids[e->skipped] >= 0) e->skipped++;
        e->skipped += e->texts[0].count;
    }
    if (query && query->ids) return kerf_fail(e->err, KERF_E_ARGUMENT, "query: a reranker takes texts, not token ids");
    return query ? kerf_error_within(tokenize(&e->texts[0], e, e->prompt, text_of(query)), "query", e->err) : KERF_OK;
}

/* Inputs [first, end), into an `out` that has room for the items of `room`. */
static kerf_status encode_range(kerf_encoded_inputs *out, size_t room, const kerf_input_settings *how,
                                const kerf_input *inputs, size_t first, size_t end, kerf_error *err) {
    out->items = calloc(KERF_MAX(room, 1), sizeof *out->items);
    if (!out->items) return kerf_fail_memory(err);
    input_encoder e = {out, how, &how->model->task, how->model->tokenizer, {1, {KERF_FIRST_TEXT}, {0}}, .err = err};
    kerf_status status = prepare(&e);
    for (size_t i = first; i < end && status == KERF_OK; i++) {
        status = add_input(&e, &inputs[i]);
        if (status != KERF_OK) kerf_error_prefix(err, "%s %zu", how->query ? "document" : "input", i);
    }
    free(e.texts[0].ids);
    free(e.texts[1].ids);
    kerf_buffer_free(&e.joined);
    return status;
}

/* One thread's share of the inputs. The first part's tokens take in the others'. */
typedef struct {
    const kerf_input_settings *how;
    const kerf_input *inputs;
    size_t first, end, room;
    kerf_encoded_inputs encoded;
    kerf_error error;
} input_part;

static void encode_part(const void *parts, uint32_t item, uint32_t thread) {
    (void)thread;
    input_part *p = (input_part *)parts + item;
    encode_range(&p->encoded, p->room, p->how, p->inputs, p->first, p->end, &p->error);
}

static kerf_status append_part(kerf_encoded_inputs *out, const input_part *part, kerf_error *err) {
    const kerf_encoded_inputs *more = &part->encoded;
    if (part->error.status != KERF_OK) return kerf_fail_again(err, &part->error);
    kerf_buffer_append(&out->types, more->types.data, more->types.size);
    if (out->types.failed || !KERF_RESERVE(out->ids.ids, out->ids.capacity, out->ids.count + more->ids.count))
        return kerf_fail_memory(err);
    for (size_t i = 0; i < more->count; i++) {
        out->items[out->count] = more->items[i];
        out->items[out->count++].start += out->ids.count;
    }
    memcpy(out->ids.ids + out->ids.count, more->ids.ids, more->ids.count * sizeof *more->ids.ids);
    out->ids.count += more->ids.count, out->truncated += more->truncated;
    return KERF_OK;
}

kerf_status kerf_inputs_encode(kerf_encoded_inputs *out, const kerf_input_settings *how, const kerf_input *inputs,
                               size_t count, kerf_error *err) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += inputs[i].ids ? 0 : inputs[i].size;
    const size_t most = KERF_MIN(how->threads, PART_LIMIT);
    const uint32_t threads = (uint32_t)KERF_MIN(KERF_MIN(bytes / PART_BYTES, count), most);
    if (threads < 2) return encode_range(out, count, how, inputs, 0, count, err);

    input_part parts[PART_LIMIT];
    for (size_t i = 0; i < threads; i++) {
        const size_t first = count * i / threads, end = count * (i + 1) / threads;
        parts[i] = (input_part){how, inputs, first, end, .room = i ? end - first : count};
    }
    kerf_thread_pool *pool = NULL;
    KERF_TRY(kerf_thread_pool_open(&pool, threads, true, err));
    kerf_thread_pool_run(pool, &(kerf_phase){encode_part, parts, .items = threads}, 1, NULL);
    kerf_thread_pool_close(pool);
    *out = parts->encoded;
    kerf_status status = parts->error.status == KERF_OK ? KERF_OK : kerf_fail_again(err, &parts->error);
    for (input_part *part = parts + 1; part < parts + threads; part++) {
        if (status == KERF_OK) status = append_part(out, part, err);
        kerf_encoded_inputs_free(&part->encoded);
    }
    return status;
}

void kerf_encoded_inputs_free(kerf_encoded_inputs *inputs) {
    free(inputs->ids.ids);
    kerf_buffer_free(&inputs->types);
    free(inputs->items);
}
