/* Members of a request that nothing asked for: near misses, which are refused, and the rest, which are named. */
#include <string.h>

#include "server/json/fields.h"

enum { UNKNOWN_LIST_LIMIT = 512, UNKNOWN_NAME_LIMIT = 64 };

/* Short names such as top_a and top_k are a letter apart, and differ in meaning. */
enum { SHORTEST_MISSED = 4, SHORTEST_MISTYPED = 8 };

/* One setting's names in different APIs. */
static const char *const synonyms[][6] = {
    {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict"},
    {"stop", "stop_sequences"},
    {"response_format", "output_format"},
};

/* Whether one letter was added, dropped, changed, or swapped with the next. */
static bool is_typo(const char *given, const char *key) {
    const size_t size = strlen(key);
    if (size < SHORTEST_MISSED) return false;
    while (*given && *given == *key) given++, key++;
    if ((*given && strcmp(given + 1, key) == 0) || (*key && strcmp(given, key + 1) == 0)) return true;
    if (!*given || !*key) return false;
    if (given[0] == key[1] && given[1] == key[0] && strcmp(given + 2, key + 2) == 0) return true;
    return size >= SHORTEST_MISTYPED && strcmp(given + 1, key + 1) == 0;
}

/* A client that sends a setting under several names has been understood if one of them was read. */
static bool is_synonym(const srv_field *root, const char *given, const char *key) {
    for (size_t i = 0; i < KERF_COUNT(synonyms); i++) {
        if (!kerf_is_listed(given, synonyms[i]) || !kerf_is_listed(key, synonyms[i])) continue;
        for (const char *const *name = synonyms[i]; *name; name++) {
            const kerf_json_member *member = kerf_json_find(root->value, *name);
            if (member && member->value && root->asked->known[member - root->value->members]) return false;
        }
        return true;
    }
    return false;
}

static bool is_unknown(const srv_field *root, const kerf_json_member *member) {
    return member->value && !root->asked->known[member - root->value->members];
}

void srv_refuse_near_misses(const srv_field *root) {
    srv_problem *problem = root->problem;
    for (size_t i = 0; i < root->asked->missing_count; i++) {
        const char *key = root->asked->missing[i];
        if (problem->status && strcmp(problem->param, key) != 0) continue;
        KERF_JSON_EACH(member, root->value) {
            const char *given = member->key;
            if (!is_unknown(root, member) ||
                !(kerf_json_is_respelling(given, key) || is_typo(given, key) || is_synonym(root, given, key)))
                continue;
            *problem = (srv_problem){0};
            srv_refuse((srv_field){.parent = root, .key = given, .problem = problem}, "must be spelled %s", key);
            return;
        }
    }
}

void srv_list_unknown(kerf_buffer *out, const srv_field *root) {
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    KERF_JSON_EACH(member, root->value) {
        if (!is_unknown(root, member) || out->size > UNKNOWN_LIST_LIMIT) continue;
        if (out->size) kerf_buffer_puts(out, ", ");
        for (size_t i = 0; member->key[i] && i < UNKNOWN_NAME_LIMIT; i++)
            kerf_buffer_append(out, strchr(safe, member->key[i]) ? member->key + i : "?", 1);
    }
}
