/* Reading a request's JSON, and saying what is wrong with it. */
#ifndef KERF_SERVER_JSON_FIELDS_H
#define KERF_SERVER_JSON_FIELDS_H

#include "kerf/status.h"
#include "server/json/writer.h"

/* A request's error; zeroed at first. The first one stays, so a reader may go on with defaults and check at its end. */
typedef struct {
    unsigned status; /* of HTTP; 0 while all is well */
    const char *code;
    char param[96], message[1024];
} srv_problem;

/* Each returns false. srv_refuse gives a 400 whose message starts with the field's name. */
bool srv_fail(srv_problem *problem, unsigned status, const char *code, const char *format, ...) KERF_PRINTF(4, 5);
bool srv_fail_memory(srv_problem *problem);
bool srv_fail_busy(srv_problem *problem); /* the memory budget has no room now */

/* True for KERF_OK; else records the library's error. */
bool srv_check(srv_problem *problem, kerf_status status, const kerf_error *err);

enum { SRV_MISSING_LIMIT = 128 };

/* Which top-level keys of a request have been looked up, so that the others can be reported. */
typedef struct {
    bool *known;                            /* for each member */
    const char *missing[SRV_MISSING_LIMIT]; /* keys that would have had an effect, had they been there */
    size_t missing_count;
} srv_asked;

/* A value and its place in the request. It must not outlive its parent. A null counts as absent. */
typedef struct srv_field {
    const kerf_json *value;
    const struct srv_field *parent;
    const char *key; /* NULL for the root and for a list's item */
    size_t index;
    srv_problem *problem;
    srv_asked *asked; /* NULL unless it is the root, or is watched */
} srv_field;

/* The root of a request's body, which must be one JSON object. */
srv_field srv_parse(kerf_json_doc *doc, const kerf_buffer *body, srv_problem *problem);

/* The same field, which from now on notes which of its members are looked up, as the root does. */
srv_field srv_watch(kerf_json_doc *doc, srv_field field);

bool srv_refuse(srv_field field, const char *format, ...) KERF_PRINTF(2, 3);

/* A parent that is present but no object is refused. Asking for a member of the root marks it as known, and
   then `key` must last as long as the root. */
srv_field srv_member(const srv_field *parent, const char *key);
srv_field srv_item(const srv_field *list, size_t index);

static inline bool srv_is(srv_field field, kerf_json_type type) { return kerf_json_is(field.value, type); }

/* Each refuses another type or a value out of range, and then gives what it gives for an absent field. */
size_t srv_length(srv_field list);
bool srv_bool(srv_field field, bool absent);
int64_t srv_integer(srv_field field, int64_t least, int64_t most, int64_t absent);
double srv_real(srv_field field, double least, double most, double absent);
const char *srv_name(srv_field field, const char *absent); /* a string without NUL */
srv_field srv_required(srv_field field);

/* Appends a required string, which may hold NUL. */
void srv_copy_string(kerf_buffer *out, srv_field field);

/* A field that kerf cannot honour, unless its value is `neutral`, in JSON. A list of these ends with a zeroed row. */
typedef struct {
    const char *key, *neutral;
} srv_unsupported;

void srv_refuse_unsupported(const srv_field *object, const srv_unsupported *fields);

/* Marks members of the root that cannot change a reply. `keys` ends with NULL. */
void srv_accept(const srv_field *root, const char *const *keys);

/* Refuses a member of the root that nothing asked for, if it looks like a key that was missed. */
void srv_refuse_near_misses(const srv_field *root);

/* Lists the members of the root that nothing asked for, in a form that is safe in a header. */
void srv_list_unknown(kerf_buffer *out, const srv_field *root);

#endif
