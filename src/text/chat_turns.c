/* Rewrites a conversation into the list of messages that one template accepts. Each change depends only on its message
   and those before it, unless the template itself rewrites earlier turns. So a conversation that grows keeps the start
   of its prompt. Texts are joined as lists of pieces, and never copied. */
#include <stdlib.h>
#include <string.h>

#include "text/chat_form.h"

enum { SHORT_ID_SIZE = 9 };

typedef enum { SYSTEM, DEVELOPER, USER, ASSISTANT, TOOL, OTHER } turn_role;

/* Templates build control tokens from these, as in '<|' + role + '|>', so they count as the template's own text. */
static const char *const role_names[OTHER] = {"system", "developer", "user", "assistant", "tool"};

static const char id_letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
static const char user_filler[] = "Continue.", assistant_filler[] = "OK.", result_filler[] = "(no result)",
                  empty_filler[] = "(empty)";
static const char tools_start[] = "You can call these tools:\n<tools>\n",
                  tools_end[] = "</tools>\n\nTo call one, write its name and its arguments like this:\n<tool_call>\n"
                                "{\"name\": \"NAME\", \"arguments\": {\"KEY\": VALUE}}\n</tool_call>\n"
                                "Its result comes back in the next message.";

typedef struct turn turn;

typedef struct {
    const kerf_chat_part *part;
    const char *id;
    turn *result;
} call;

struct turn {
    turn_role role;
    bool takes_user_text; /* kerf made it the user's, so the user's next message joins it */
    bool is_matched;      /* this tool result has been paired with its call */
    const kerf_chat_message *message;
    const char *call_id;
    kerf_json *text, *reasoning; /* lists of pieces; NULL if there are none */
    call *calls;
    size_t call_count;
};

typedef struct {
    kerf_json_doc *doc;
    uint32_t needs;
    kerf_chat_images *images;
    turn *turns; /* the result so far */
    size_t count, capacity;
    kerf_json *ids; /* an object whose keys are the call ids in use */
    uint64_t ids_made;
    bool has_user;
} rewriter;

static turn_role role_of(const char *name) {
    if (!strcmp(name, "function")) return TOOL; /* its older name */
    turn_role role = SYSTEM;
    while (role < OTHER && strcmp(name, role_names[role]) != 0) role++;
    return role;
}

bool kerf_is_standard_role(const char *role) { return role_of(role) != OTHER; }
static bool is_system(const turn *t) { return t->role <= DEVELOPER; }
static bool is_result(const turn *t) { return t->role == TOOL; }

static const char *media_note(uint32_t kind) {
    if (kind == KERF_CHAT_IMAGE) return "[An image was left out: this model reads only text.]";
    return kind == KERF_CHAT_AUDIO ? "[Audio was left out: this model reads only text.]"
                                   : "[A file was left out: this model reads only text.]";
}

/* A string that borrows its bytes. Only kerf's own words are trusted. */
static const kerf_json *borrow(rewriter *s, const char *text, size_t size, bool is_trusted) {
    kerf_json *string = kerf_json_alloc(s->doc, 1, sizeof *string);
    if (string) *string = (kerf_json){KERF_JSON_STRING, .is_trusted = is_trusted, .size = (uint32_t)size, .text = text};
    return string;
}

static const kerf_json *own(rewriter *s, const char *text) { return borrow(s, text, strlen(text), true); }
static const kerf_json *given(rewriter *s, const char *text) { return borrow(s, text, strlen(text), false); }

static void add_piece(rewriter *s, kerf_json **text, const kerf_json *piece) {
    if (!*text) *text = kerf_json_new_array(s->doc);
    if (*text) (*text)->is_trusted = true;
    kerf_json_push(s->doc, *text, piece);
}

static void join(rewriter *s, kerf_json **text, const char *between, const kerf_json *more) {
    if (*text && more) add_piece(s, text, own(s, between));
    if (more) add_piece(s, text, more);
}

static turn filler(rewriter *s, turn_role role, const char *text) {
    turn made = {.role = role};
    add_piece(s, &made.text, own(s, text));
    return made;
}

static const char *spell_id(rewriter *s, uint64_t hash) {
    char *id = kerf_json_alloc(s->doc, SHORT_ID_SIZE + 1, 1);
    for (size_t i = 0; id && i < SHORT_ID_SIZE; i++, hash /= sizeof id_letters - 1)
        id[i] = id_letters[hash % (sizeof id_letters - 1)];
    return id ? id : "";
}

/* Some templates show only the first result with an id, so an id that is missing or repeated is replaced too. */
static const char *claim_id(rewriter *s, const char *id) {
    const bool is_short = id && strlen(id) == SHORT_ID_SIZE && !id[strspn(id, id_letters)];
    if (s->needs & KERF_NEEDS_SHORT_IDS && !is_short) id = NULL;
    while (!id || (kerf_json_find(s->ids, id) && !s->doc->failed)) id = spell_id(s, kerf_mix64(s->ids_made++));
    kerf_json_put(s->doc, s->ids, id, NULL);
    return id;
}

static turn read_turn(rewriter *s, const kerf_chat_message *message) {
    turn t = {.role = role_of(message->role), .message = message, .call_id = message->call_id};
    if (t.role == DEVELOPER && s->needs & KERF_NEEDS_DEVELOPER_AS_SYSTEM) t.role = SYSTEM;
    size_t calls = 0;
    for (const kerf_chat_part *part = message->parts; part; part = part->next) calls += part->kind == KERF_CHAT_CALL;
    if (calls) t.calls = kerf_json_alloc(s->doc, calls, sizeof *t.calls);
    if (calls && !t.calls) return t;
    for (const kerf_chat_part *part = message->parts; part; part = part->next) {
        if (part->kind == KERF_CHAT_CALL)
            t.calls[t.call_count++] = (call){.part = part};
        else if (part->kind == KERF_CHAT_REASONING)
            add_piece(s, &t.reasoning, borrow(s, part->text, part->text_size, false));
        else if (part->kind == KERF_CHAT_IMAGE && s->images)
            add_piece(s, &t.text, kerf_image_piece(s->doc, s->images, part));
        else if (part->kind != KERF_CHAT_TEXT)
            add_piece(s, &t.text, own(s, media_note(part->kind)));
        else if (part->text_size)
            add_piece(s, &t.text, borrow(s, part->text, part->text_size, false));
    }
    return t;
}

/* Arguments that are no JSON object, as when a call was cut off, are kept as text within one. */
static const kerf_json *parse_arguments(rewriter *s, const kerf_chat_part *part, bool *is_as_given) {
    const kerf_json *parsed = NULL;
    const kerf_status status =
        part->text_size ? kerf_json_parse(&parsed, s->doc, part->text, part->text_size, "", NULL) : KERF_OK;
    s->doc->failed |= status == KERF_E_MEMORY;
    *is_as_given = status == KERF_OK && kerf_json_is(parsed, KERF_JSON_OBJECT);
    if (*is_as_given) return parsed;
    kerf_json *wrapper = kerf_json_new_object(s->doc);
    if (status != KERF_OK || parsed)
        kerf_json_put(s->doc, wrapper, "INVALID_JSON", borrow(s, part->text, part->text_size, false));
    return wrapper;
}

static const kerf_json *write_function(rewriter *s, const kerf_chat_part *part, bool has_text_arguments) {
    bool is_as_given = false;
    const kerf_json *arguments = parse_arguments(s, part, &is_as_given);
    kerf_json *function = kerf_json_new_object(s->doc), *text = NULL;
    if (has_text_arguments)
        add_piece(s, &text, is_as_given ? borrow(s, part->text, part->text_size, false) : arguments);
    kerf_json_put(s->doc, function, "name", given(s, part->name));
    kerf_json_put(s->doc, function, "arguments", has_text_arguments ? text : arguments);
    return function;
}

static void push(rewriter *s, turn t) {
    s->has_user |= t.role == USER;
    if (KERF_RESERVE(s->turns, s->capacity, s->count + 1))
        s->turns[s->count++] = t;
    else
        s->doc->failed = true;
}

static turn *last_turn(const rewriter *s) { return s->count ? &s->turns[s->count - 1] : NULL; }

static void add_user(rewriter *s, turn t) {
    turn *last = last_turn(s);
    if (last && last->role == USER &&
        (last->takes_user_text || t.takes_user_text || s->needs & KERF_NEEDS_USERS_JOINED)) {
        join(s, &last->text, "\n\n", t.text);
        last->takes_user_text = t.takes_user_text;
        return;
    }
    if (last && is_result(last) && s->needs & KERF_NEEDS_ANSWER_AFTER_RESULT)
        push(s, filler(s, ASSISTANT, assistant_filler));
    push(s, t);
}

static void add_as_user(rewriter *s, kerf_json *text) {
    add_user(s, (turn){.role = USER, .takes_user_text = true, .text = text});
}

static void add_system(rewriter *s, turn t, bool is_late) {
    turn *last = last_turn(s);
    const uint32_t joined = t.role == SYSTEM ? KERF_NEEDS_SYSTEMS_JOINED : KERF_NEEDS_DEVELOPERS_JOINED,
                   late = t.role == SYSTEM ? KERF_NEEDS_LATE_SYSTEM_AS_TEXT : KERF_NEEDS_LATE_DEVELOPER_AS_TEXT;
    const bool is_text = s->needs & KERF_NEEDS_SYSTEM_AS_USER || (is_late && s->needs & late);
    /* After a result, a message of the user's would make many templates drop the reasoning before it. */
    if (last && (is_text ? is_result(last) : !is_late && s->needs & joined))
        join(s, &last->text, "\n\n", t.text);
    else if (!is_text)
        push(s, t);
    else if (t.text)
        add_as_user(s, t.text);
}

static void add_assistant(rewriter *s, turn t) {
    turn *last = last_turn(s);
    const bool follows_text = last && last->role == ASSISTANT && !last->call_count;
    if (follows_text && !t.call_count && s->needs & KERF_NEEDS_ASSISTANTS_JOINED) {
        join(s, &last->text, "\n\n", t.text);
        join(s, &last->reasoning, "\n\n", t.reasoning);
        return;
    }
    if (follows_text ? t.call_count && s->needs & KERF_NEEDS_USER_BEFORE_CALL
                     : !s->has_user && s->needs & KERF_NEEDS_USER_FIRST)
        push(s, filler(s, USER, user_filler));
    push(s, t);
}

static void add_result(rewriter *s, turn t) {
    if (!(s->needs & (KERF_NEEDS_RESULTS_AS_TEXT | (t.is_matched ? 0 : KERF_NEEDS_STRAY_RESULTS_AS_TEXT)))) {
        if (!t.is_matched && t.call_id) t.call_id = claim_id(s, t.call_id);
        push(s, t);
        return;
    }
    kerf_json *text = filler(s, USER, "<tool_response>\n").text;
    if (t.text) add_piece(s, &text, t.text);
    add_piece(s, &text, own(s, "\n</tool_response>"));
    add_as_user(s, text);
}

static const kerf_json *places_by_id(rewriter *s, const turn *t) {
    kerf_json *places = kerf_json_new_object(s->doc);
    for (size_t i = 0; i < t->call_count; i++)
        if (t->calls[i].part->id) kerf_json_put(s->doc, places, t->calls[i].part->id, kerf_json_new_uint(s->doc, i));
    return places;
}

/* Clients may leave ids out or repeat them, so the call in a result's own place is tried first. */
static void match_results(rewriter *s, const turn *t, turn *results, size_t count) {
    const kerf_json *places = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *id = results[i].call_id;
        call *found = i < t->call_count ? &t->calls[i] : NULL;
        if (id && (!found || (found->part->id && strcmp(found->part->id, id) != 0))) {
            if (!places) places = places_by_id(s, t);
            const kerf_json *place = kerf_json_get(places, id);
            found = place ? &t->calls[kerf_json_uint64(place)] : NULL;
        }
        if (!found || found->result) continue;
        found->result = &results[i];
        results[i].is_matched = true, results[i].call_id = found->id;
    }
}

static void add_result_of(rewriter *s, const call *c, bool is_due) {
    if (c->result) {
        add_result(s, *c->result);
    } else if (is_due) {
        turn made = filler(s, TOOL, result_filler);
        made.is_matched = true, made.call_id = c->id;
        add_result(s, made);
    }
}

static void move_calls_into_text(rewriter *s, turn *t) {
    for (size_t i = 0; i < t->call_count; i++) {
        join(s, &t->text, "\n", own(s, "<tool_call>\n"));
        add_piece(s, &t->text, write_function(s, t->calls[i].part, false));
        add_piece(s, &t->text, own(s, "\n</tool_call>"));
    }
    t->call_count = 0;
}

/* An assistant's message with calls, and the results that follow it. */
static void add_calls(rewriter *s, turn t, turn *results, size_t result_count, bool is_answered, bool ends) {
    const call *calls = t.calls;
    const size_t count = t.call_count;
    for (size_t i = 0; i < count; i++) t.calls[i].id = claim_id(s, t.calls[i].part->id);
    match_results(s, &t, results, result_count);
    if (s->needs & KERF_NEEDS_CALLS_AS_TEXT) move_calls_into_text(s, &t);
    const uint32_t apart =
        KERF_NEEDS_TEXT_BEFORE_CALL | (is_answered || t.reasoning ? KERF_NEEDS_OLD_TEXT_BEFORE_CALL : 0);
    if (t.call_count && t.text && s->needs & apart) {
        add_assistant(s, (turn){.role = ASSISTANT, .text = t.text});
        t.text = NULL;
    }
    const bool is_split = t.call_count > 1 && s->needs & KERF_NEEDS_ONE_CALL;
    const bool is_sorted = is_split || s->needs & KERF_NEEDS_RESULTS_IN_ORDER;
    /* With no ids in the prompt, a gap among the results would give the later ones to the wrong calls. */
    const bool is_due = (s->needs & KERF_NEEDS_EVERY_RESULT && (result_count || !ends)) || (is_sorted && result_count);
    if (is_split) t.call_count = 1;
    add_assistant(s, t);
    for (size_t i = 0; !is_sorted && i < result_count; i++)
        if (results[i].is_matched) add_result(s, results[i]);
    for (size_t i = 0; i < count; i++) {
        if (is_split && i > 0) add_assistant(s, (turn){.role = ASSISTANT, .calls = t.calls + i, .call_count = 1});
        if (is_sorted || !calls[i].result) add_result_of(s, &calls[i], is_due);
    }
    for (size_t i = 0; i < result_count; i++)
        if (!results[i].is_matched) add_result(s, results[i]);
}

static void describe_tools(rewriter *s, kerf_json **text, const kerf_json *tools) {
    join(s, text, "\n\n", own(s, tools_start));
    for (size_t i = 0; i < kerf_json_count(tools); i++) {
        const kerf_json *tool = kerf_json_at(tools, i), *function = kerf_json_get(tool, "function");
        add_piece(s, text, kerf_json_is(function, KERF_JSON_OBJECT) ? function : tool);
        add_piece(s, text, own(s, "\n"));
    }
    add_piece(s, text, own(s, tools_end));
}

static void move_system_into_last_user(rewriter *s) {
    size_t user = s->count;
    while (user > 0 && s->turns[user - 1].role != USER) user--;
    if (user == 0 || user == s->count || !is_system(s->turns)) return;
    join(s, &s->turns->text, "\n\n", s->turns[user - 1].text);
    s->turns[user - 1].text = s->turns->text;
    memmove(s->turns, s->turns + 1, --s->count * sizeof *s->turns);
}

static void add_all(rewriter *s, turn *turns, size_t count, const kerf_json *tools, bool opens_turn) {
    size_t start = 0, last_answer = 0;
    bool has_user = false;
    for (size_t i = 0; i < count; i++) {
        has_user |= turns[i].role == USER;
        /* Text beside both reasoning and calls may get a message of its own, which then counts as an answer. */
        if (turns[i].role == ASSISTANT && (!turns[i].call_count || (turns[i].text && turns[i].reasoning)))
            last_answer = i;
    }
    if (tools && s->needs & KERF_NEEDS_TOOLS_AS_TEXT) {
        turn first = count && is_system(turns) ? turns[start++] : (turn){.role = SYSTEM};
        describe_tools(s, &first.text, tools);
        add_system(s, first, false);
    }
    for (; start < count && is_system(&turns[start]); start++) add_system(s, turns[start], false);
    if (!has_user && (s->needs & KERF_NEEDS_SOME_USER || (s->count == 0 && start == count)))
        add_user(s, filler(s, USER, user_filler));
    for (size_t i = start, end = 0; i < count; i = end) {
        const turn t = turns[i];
        for (end = i + 1; t.call_count && end < count && is_result(&turns[end]);) end++;
        if (t.call_count)
            add_calls(s, t, turns + i + 1, end - i - 1, i < last_answer, end == count && !opens_turn);
        else if (is_system(&t))
            add_system(s, t, true);
        else
            (t.role == USER ? add_user : t.role == ASSISTANT ? add_assistant : is_result(&t) ? add_result : push)(s, t);
    }
    if (s->count == 0) push(s, (turn){.role = USER});
    if (s->needs & KERF_NEEDS_SYSTEM_IN_LAST_USER) move_system_into_last_user(s);
}

static const kerf_json *write_text(rewriter *s, const turn *t) {
    if (t->text) return t->text;
    if (t->call_count) return s->needs & KERF_NEEDS_NULL_CONTENT ? NULL : own(s, "");
    const uint32_t filled = is_system(t)           ? KERF_NEEDS_SYSTEM_NOT_EMPTY
                            : t->role == ASSISTANT ? KERF_NEEDS_ASSISTANT_NOT_EMPTY
                                                   : KERF_NEEDS_USER_NOT_EMPTY;
    return own(s, s->needs & filled ? empty_filler : "");
}

static const kerf_json *write_content(rewriter *s, const turn *t) {
    const bool splits = s->images && s->images->as_parts && (t->role == USER || is_result(t));
    const kerf_json *with_images = s->images ? kerf_show_images(s->doc, s->images, t->text, splits) : NULL;
    if (with_images) return with_images;
    if (!(s->needs & KERF_NEEDS_PARTS)) return write_text(s, t);
    kerf_json *parts = kerf_json_new_array(s->doc), *part = kerf_json_new_object(s->doc);
    kerf_json_put(s->doc, part, "type", own(s, "text"));
    kerf_json_put(s->doc, part, "text", write_text(s, t));
    kerf_json_push(s->doc, parts, part);
    return parts;
}

static const kerf_json *write_calls(rewriter *s, const turn *t) {
    kerf_json *calls = kerf_json_new_array(s->doc);
    for (size_t i = 0; i < t->call_count; i++) {
        kerf_json *item = kerf_json_new_object(s->doc);
        kerf_json_put(s->doc, item, "id", given(s, t->calls[i].id));
        kerf_json_put(s->doc, item, "type", own(s, "function"));
        kerf_json_put(s->doc, item, "function",
                      write_function(s, t->calls[i].part, s->needs & KERF_NEEDS_TEXT_ARGUMENTS));
        kerf_json_push(s->doc, calls, item);
    }
    return calls;
}

static kerf_status write_turn(rewriter *s, kerf_json *messages, const turn *t, kerf_error *err) {
    kerf_json_doc *doc = s->doc;
    kerf_json *out = kerf_json_new_object(doc);
    kerf_json_push(doc, messages, out);
    kerf_json_put(doc, out, "role", t->role == OTHER ? given(s, t->message->role) : own(s, role_names[t->role]));
    kerf_json_put(doc, out, "content", write_content(s, t));
    if (t->reasoning || (t->role == ASSISTANT && s->needs & KERF_NEEDS_REASONING_FIELD)) {
        kerf_json_put(doc, out, "reasoning_content", t->reasoning ? t->reasoning : own(s, ""));
        kerf_json_put(doc, out, "thinking", kerf_json_get(out, "reasoning_content"));
        kerf_json_put(doc, out, "reasoning", kerf_json_get(out, "reasoning_content"));
    }
    if (t->call_count) kerf_json_put(doc, out, "tool_calls", write_calls(s, t));
    if (t->call_id) kerf_json_put(doc, out, "tool_call_id", given(s, t->call_id));
    if (!t->message || !t->message->fields_size) return KERF_OK;
    const kerf_json *fields = NULL;
    KERF_TRY(kerf_json_parse(&fields, doc, t->message->fields, t->message->fields_size, "a message's fields", err));
    if (!kerf_json_is(fields, KERF_JSON_OBJECT))
        return kerf_fail(err, KERF_E_ARGUMENT, "a message's fields must be a JSON object");
    KERF_JSON_EACH(member, fields)
        if (!kerf_json_find(out, member->key)) kerf_json_put(doc, out, member->key, member->value);
    return KERF_OK;
}

kerf_status kerf_chat_turns(const kerf_json **out, kerf_json_doc *doc, const kerf_conversation *conversation,
                            const kerf_json *tools, const kerf_chat_form *form, kerf_error *err) {
    rewriter s = {.doc = doc, .needs = form->needs, .images = form->images, .ids = kerf_json_new_object(doc)};
    if (s.images) s.images->count = 0;
    size_t count = 0;
    for (const kerf_chat_message *message = conversation->messages; message; message = message->next)
        count += message->next || !(conversation->flags & KERF_CHAT_CONTINUE);
    turn *turns = calloc(count + 1, sizeof *turns);
    if (!turns) return kerf_fail_memory(err);
    const kerf_chat_message *message = conversation->messages;
    for (size_t i = 0; message && i < count; i++, message = message->next) turns[i] = read_turn(&s, message);
    if (!doc->failed) add_all(&s, turns, count, tools, kerf_opens_turn(conversation));
    kerf_json *messages = kerf_json_new_array(doc);
    kerf_status status = KERF_OK;
    for (size_t i = 0; status == KERF_OK && !doc->failed && i < s.count; i++)
        status = write_turn(&s, messages, &s.turns[i], err);
    free(turns);
    free(s.turns);
    *out = messages;
    if (status == KERF_OK && doc->parsed > KERF_JSON_VALUE_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "the calls' arguments have more JSON values than the limit of %d",
                         KERF_JSON_VALUE_LIMIT);
    return status == KERF_OK ? kerf_json_doc_status(doc, err) : status;
}
