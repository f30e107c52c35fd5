/* Templates do not declare what conversations they take: they refuse the others, or leave parts of them out. So each is
   tried on short probes, and what it needs is the first rewrite with which all of a probe reaches the prompt. */
#include <stdio.h>
#include <string.h>

#include "text/chat_form.h"

enum { MESSAGE_LIMIT = 8, PART_LIMIT = 3, TEXT_LIMIT = 24, REMEDY_LIMIT = 7 };

#define NEEDS(name) KERF_NEEDS_##name
#define MARK "SampleText"
#define TOOL_MARK "SampleTool"
#define FIRST_ID "sampleId1"

static const char probe_tools[] =
    "[{\"type\":\"function\",\"function\":{\"name\":\"" TOOL_MARK "\",\"description\":\"d\",\"parameters\":{\"type\":"
    "\"object\",\"properties\":{\"k\":{\"type\":\"string\",\"description\":\"d\"}},\"required\":[\"k\"]}}}]";

/* A probe's shape has a letter for each message. `parts` has t for text, r for reasoning and c for a call. */
static const struct {
    char letter;
    const char *role, *parts, *id;
} letters[] = {
    {'S', "system", "t", NULL},
    {'s', "system", "", NULL},
    {'D', "developer", "t", NULL},
    {'U', "user", "t", NULL},
    {'u', "user", "", NULL},
    {'A', "assistant", "t", NULL},
    {'a', "assistant", "", NULL},
    {'C', "assistant", "c", FIRST_ID},
    {'X', "assistant", "tc", FIRST_ID},
    {'R', "assistant", "rtc", FIRST_ID},
    {'P', "assistant", "cc", FIRST_ID},
    {'L', "assistant", "c", "call_with_a_long_id"},
    {'1', "tool", "t", FIRST_ID},
    {'2', "tool", "t", "sampleId2"},
    {'l', "tool", "t", "call_with_a_long_id"},
    {'?', NULL, "t", NULL},
};

/* In order: each probe is rendered with what the earlier ones needed. */
static const struct {
    const char *shape;
    uint32_t remedies[REMEDY_LIMIT];
} trials[] = {
    {"U",
     {NEEDS(TOOLS_LIST), NEEDS(SYSTEM_AS_USER), NEEDS(ALL_AS_TEXT), NEEDS(ALL_AS_TEXT) | NEEDS(TOOLS_LIST),
      NEEDS(ALL_AS_TEXT) | NEEDS(SYSTEM_AS_USER), NEEDS(PARTS), NEEDS(PARTS) | NEEDS(SYSTEM_AS_USER)}},
    {"UAU", {NEEDS(REASONING_FIELD)}},
    {"SU", {NEEDS(SYSTEM_AS_USER)}},
    {"SUA", {NEEDS(SYSTEM_IN_LAST_USER)}},
    {"DU", {NEEDS(DEVELOPER_AS_SYSTEM)}},
    {"UU", {NEEDS(USERS_JOINED)}},
    {"UAAU", {NEEDS(ASSISTANTS_JOINED)}},
    {"AU", {NEEDS(USER_FIRST)}},
    {"A", {NEEDS(USER_FIRST)}},
    {"SAU", {NEEDS(USER_FIRST)}},
    {"S", {NEEDS(SOME_USER)}},
    {"SSU", {NEEDS(SYSTEMS_JOINED)}},
    {"SDDU", {NEEDS(DEVELOPERS_JOINED)}},
    {"SUSASU", {NEEDS(LATE_SYSTEM_AS_TEXT)}},
    {"UASU", {NEEDS(LATE_SYSTEM_AS_TEXT)}},
    {"USUASAU", {NEEDS(LATE_SYSTEM_AS_TEXT)}},
    {"DUDADU", {NEEDS(LATE_DEVELOPER_AS_TEXT)}},
    {"sU", {NEEDS(SYSTEM_NOT_EMPTY)}},
    {"uAU", {NEEDS(USER_NOT_EMPTY)}},
    {"UaU", {NEEDS(ASSISTANT_NOT_EMPTY)}},
    {"UC1",
     {NEEDS(NULL_CONTENT), NEEDS(TEXT_ARGUMENTS), NEEDS(NULL_CONTENT) | NEEDS(TEXT_ARGUMENTS), NEEDS(CALLS_AS_TEXT),
      NEEDS(CALLS_AS_TEXT) | NEEDS(RESULTS_AS_TEXT)}},
    {"ULl", {NEEDS(SHORT_IDS)}},
    {"UP12", {NEEDS(ONE_CALL)}},
    {"UC1U", {NEEDS(ANSWER_AFTER_RESULT)}},
    {"UAC1A", {NEEDS(USER_BEFORE_CALL)}},
    {"UX1", {NEEDS(TEXT_BEFORE_CALL)}},
    {"UC1X1", {NEEDS(TEXT_BEFORE_CALL)}},
    {"UR1X1AU", {NEEDS(OLD_TEXT_BEFORE_CALL)}},
    {"UCUAU", {NEEDS(EVERY_RESULT)}},
    {"UC", {NEEDS(EVERY_RESULT)}},
    {"C1U", {NEEDS(USER_FIRST)}},
    {"U1A1C12", {NEEDS(STRAY_RESULTS_AS_TEXT)}},
    {"1UA1A", {NEEDS(STRAY_RESULTS_AS_TEXT)}},
};

typedef struct {
    kerf_chat_message messages[MESSAGE_LIMIT];
    kerf_chat_part parts[MESSAGE_LIMIT][PART_LIMIT];
    char texts[MESSAGE_LIMIT][PART_LIMIT][TEXT_LIMIT];
} probe;

typedef struct {
    kerf_chat_form form;
    kerf_conversation conversation; /* each probe fills in the messages */
    const char *other_role;
    const char *wanted; /* more text that must reach the prompt */
    uint64_t *steps;
    kerf_error *err;
} tester;

static void write_message(probe *out, size_t i, char letter, const char *other_role) {
    size_t row = 0;
    while (letters[row].letter != letter) row++;
    const char *kinds = letters[row].parts, *role = letters[row].role ? letters[row].role : other_role;
    out->messages[i] = (kerf_chat_message){.role = role,
                                           .parts = *kinds ? out->parts[i] : NULL,
                                           .call_id = strcmp(role, "tool") == 0 ? letters[row].id : NULL};
    if (i > 0) out->messages[i - 1].next = &out->messages[i];
    for (size_t k = 0; kinds[k]; k++) {
        char *text = out->texts[i][k];
        const bool is_call = kinds[k] == 'c';
        snprintf(text, TEXT_LIMIT, "%s" MARK "%c%c%s", is_call ? "{\"k\":\"" : "", (char)('a' + i), (char)('a' + k),
                 is_call ? "\"}" : "");
        out->parts[i][k] = (kerf_chat_part){.kind = is_call           ? KERF_CHAT_CALL
                                                    : kinds[k] == 'r' ? KERF_CHAT_REASONING
                                                                      : KERF_CHAT_TEXT,
                                            .next = kinds[k + 1] ? &out->parts[i][k + 1] : NULL,
                                            .text = text,
                                            .text_size = strlen(text),
                                            .name = TOOL_MARK,
                                            .id = k > 0 && kinds[k - 1] == 'c' ? "sampleId2" : letters[row].id};
    }
}

/* Reasoning may be left out. A late system message must keep its place, or the prefix cache would miss. */
static bool shows_all(const char *prompt, const probe *s, const char *shape) {
    const char *previous = prompt;
    const size_t first_late = strspn(shape, "SDs");
    for (size_t i = 0; shape[i]; i++) {
        for (const kerf_chat_part *part = s->messages[i].parts; part; part = part->next) {
            if (part->kind == KERF_CHAT_REASONING) continue;
            char mark[sizeof MARK + 2];
            snprintf(mark, sizeof mark, "%.*s", (int)sizeof mark - 1, strstr(part->text, MARK));
            previous = strstr(i > first_late && strchr("SD", shape[i]) ? previous : prompt, mark);
            if (!previous) return false;
        }
    }
    return true;
}

static kerf_status try_probe(bool *passes, const tester *t, const char *shape, uint32_t remedy) {
    probe s = {0};
    for (size_t i = 0; shape[i]; i++) write_message(&s, i, shape[i], t->other_role);
    kerf_chat_form form = t->form;
    kerf_conversation conversation = t->conversation;
    form.needs |= remedy, conversation.messages = s.messages;
    kerf_prompt prompt;
    kerf_error cause = {0};
    const kerf_status status = kerf_form_render(&prompt, &form, &conversation, 0, t->steps, &cause);
    *passes = status == KERF_OK && shows_all(prompt.text.data, &s, shape) && strstr(prompt.text.data, t->wanted);
    kerf_prompt_free(&prompt);
    return status == KERF_E_MEMORY || status == KERF_E_LIMIT ? kerf_fail(t->err, status, "%s", cause.message) : KERF_OK;
}

static kerf_status learn_needs(tester *t) {
    for (size_t i = 0; i < KERF_COUNT(trials); i++) {
        bool passes = false;
        KERF_TRY(try_probe(&passes, t, trials[i].shape, 0));
        for (size_t k = 0; !passes && k < REMEDY_LIMIT && trials[i].remedies[k]; k++) {
            KERF_TRY(try_probe(&passes, t, trials[i].shape, trials[i].remedies[k]));
            if (passes) t->form.needs |= trials[i].remedies[k];
        }
    }
    bool shows_ids = false;
    t->wanted = "sampleId2";
    KERF_TRY(try_probe(&shows_ids, t, "UP12", 0));
    if (!shows_ids) t->form.needs |= KERF_NEEDS_RESULTS_IN_ORDER;
    return KERF_OK;
}

static kerf_status learn_efforts(tester *t) {
    uint32_t refused = 0;
    bool passes = false;
    t->wanted = "";
    KERF_TRY(try_probe(&passes, t, "U", 0));
    for (size_t level = 0; passes && level < KERF_EFFORT_COUNT; level++) {
        bool is_taken = false;
        t->conversation.reasoning_effort = kerf_efforts[level];
        KERF_TRY(try_probe(&is_taken, t, "U", 0));
        refused |= (uint32_t)!is_taken << level;
    }
    t->form.refused_efforts = refused;
    return KERF_OK;
}

kerf_status kerf_form_learn(kerf_chat_form *form, bool has_tools, bool reads_effort, kerf_error *err) {
    uint64_t steps = 0; /* the probes share one budget */
    tester t = {.form = *form, .wanted = has_tools ? TOOL_MARK : "", .steps = &steps, .err = err};
    if (has_tools) t.conversation.tools = probe_tools, t.conversation.tools_size = sizeof probe_tools - 1;
    if (!kerf_jinja_has_literal(form->jinja, "developer")) t.form.needs |= KERF_NEEDS_DEVELOPER_AS_SYSTEM;
    KERF_TRY(learn_needs(&t));
    if (reads_effort) KERF_TRY(learn_efforts(&t));
    *form = t.form;
    return KERF_OK;
}

kerf_status kerf_form_shows_role(bool *out, const kerf_chat_form *form, const char *role, uint64_t *steps,
                                 kerf_error *err) {
    static const char *const probes[] = {"UC?", "U?", "?U"};
    const tester t = {.form = *form, .other_role = role, .wanted = "", .steps = steps, .err = err};
    *out = false;
    if (!*role || !kerf_jinja_has_literal(form->jinja, role)) return KERF_OK;
    for (size_t i = 0; !*out && i < KERF_COUNT(probes); i++) KERF_TRY(try_probe(out, &t, probes[i], 0));
    return KERF_OK;
}
