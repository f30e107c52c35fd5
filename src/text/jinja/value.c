/* Failure, memory, strings and lists. */
#include "text/jinja/value.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SPARE_BYTES = 48, SPARE_FRACTION = 64, BYTES_PER_STEP = 64 };

/* Spare capacity after a string or list. Only the value that ends at `next` may grow into it, so no copy changes. */
struct jinja_room {
    char *next, *end;
};

void jinja_fail(jinja_run *run, kerf_status status, const char *format, ...) {
    char *message = run->error.message;
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof run->error.message, format, args);
    va_end(args);
    run->error.status = status;
    if (run->line)
        kerf_error_prefix(&run->error, "%s:%u", run->name, run->line);
    else
        kerf_error_prefix(&run->error, "%s", run->name);
    /* A message that was cut short must not end inside a character. */
    size_t size = strlen(message);
    if (size == sizeof run->error.message - 1)
        while (size && (uint8_t)message[size - 1] >= 0x80) message[--size] = 0;
    longjmp(run->escape, 1);
}

const char *jinja_type_name(jinja_value value) {
    static const char *const names[] = {"nothing",  "undefined",   "none",    "a boolean", "an integer",  "a float",
                                        "a string", "a list",      "a tuple", "a range",   "a dict view", "a generator",
                                        "a dict",   "a namespace", "a loop",  "a macro",   "a function"};
    _Static_assert(KERF_COUNT(names) == JINJA_FUNCTION + 1, "name each type");
    return names[value.type];
}

void jinja_mismatch(jinja_run *run, jinja_value value, const char *wanted) {
    if (value.type == JINJA_UNDEFINED && value.length) jinja_refuse(run, "'%s' is undefined", jinja_encode(run, value));
    jinja_refuse(run, "expected %s, not %s", wanted, jinja_type_name(value));
}

void *jinja_alloc(jinja_run *run, size_t count, size_t size) {
    if (run->arena.total + count * size > KERF_JINJA_MEMORY_LIMIT)
        jinja_fail(run, KERF_E_LIMIT, "needs more memory than the limit of %d MiB", KERF_JINJA_MEMORY_LIMIT >> 20);
    jinja_spend(run, count * size / BYTES_PER_STEP);
    void *memory = kerf_arena_alloc(&run->arena, count, size);
    if (!memory) jinja_fail(run, KERF_E_MEMORY, "out of memory");
    return memory;
}

jinja_value jinja_undefined(jinja_value name) {
    if (name.type != JINJA_STRING) return jinja_empty(JINJA_UNDEFINED);
    return (jinja_value){.type = JINJA_UNDEFINED, .length = name.length, .chars = name.chars};
}

bool jinja_truth(jinja_value value) {
    if (value.type <= JINJA_NONE) return false;
    if (jinja_is_integer(value)) return value.integer != 0;
    if (value.type == JINJA_FLOAT) return value.real != 0;
    if (value.type <= JINJA_VIEW) return value.length != 0;
    return value.type != JINJA_DICT || value.dict->count != 0;
}

int64_t jinja_need_int(jinja_run *run, jinja_value value) {
    if (!jinja_is_integer(value)) jinja_mismatch(run, value, "an integer");
    return value.integer;
}

int64_t jinja_optional_int(jinja_run *run, jinja_value value, int64_t fallback) {
    return jinja_is_given(value) ? jinja_need_int(run, value) : fallback;
}

double jinja_need_real(jinja_run *run, jinja_value value) {
    if (!jinja_is_number(value)) jinja_mismatch(run, value, "a number");
    return value.type == JINJA_FLOAT ? value.real : (double)value.integer;
}

jinja_value jinja_need_string(jinja_run *run, jinja_value value) {
    if (value.type != JINJA_STRING) jinja_mismatch(run, value, "a string");
    return value;
}

static size_t item_size(const jinja_value *sequence) {
    return sequence->type == JINJA_STRING ? sizeof(jinja_char) : sizeof(jinja_value);
}

/* Moves the items to a room for `size` bytes. A little more lets a long message take its closing tags with no copy. */
static void move_to_room(jinja_run *run, jinja_value *sequence, size_t size) {
    const size_t held = sequence->length * item_size(sequence);
    size += size / SPARE_FRACTION + SPARE_BYTES;
    struct jinja_room *room = jinja_alloc(run, 1, sizeof *room + size);
    char *data = (char *)(room + 1);
    if (held) memcpy(data, sequence->chars, held);
    *room = (struct jinja_room){data + held, data + size};
    sequence->chars = (const jinja_char *)data;
    sequence->room = room;
}

jinja_value jinja_reserve(jinja_run *run, size_t length) {
    jinja_value text = jinja_empty(JINJA_STRING);
    move_to_room(run, &text, length * sizeof(jinja_char));
    return text;
}

/* Adds `count` items, which is not 0, and returns where to write them. */
static void *extend(jinja_run *run, jinja_value *sequence, size_t count) {
    if (count > KERF_JINJA_LENGTH_LIMIT - sequence->length)
        jinja_fail(run, KERF_E_LIMIT, "%s grew past the limit of %d in length", jinja_type_name(*sequence),
                   KERF_JINJA_LENGTH_LIMIT);
    const size_t held = sequence->length * item_size(sequence), added = count * item_size(sequence);
    struct jinja_room *room = sequence->room;
    if (!room || room->next != (const char *)sequence->chars + held || (size_t)(room->end - room->next) < added) {
        move_to_room(run, sequence, held + added + (room ? held : 0));
        room = sequence->room;
    }
    sequence->length += (uint32_t)count;
    room->next += added;
    return room->next - added;
}

void jinja_append(jinja_run *run, jinja_value *sequence, jinja_value more) {
    if (more.length) memcpy(extend(run, sequence, more.length), more.chars, more.length * item_size(sequence));
}

void jinja_push(jinja_run *run, jinja_value *list, jinja_value item) { *(jinja_value *)extend(run, list, 1) = item; }

void jinja_put(jinja_run *run, jinja_value *text, jinja_char c) { *(jinja_char *)extend(run, text, 1) = c; }

void jinja_puts(jinja_run *run, jinja_value *text, const char *ascii, bool plain) {
    for (; *ascii; ascii++) jinja_put(run, text, (uint8_t)*ascii | (plain ? JINJA_PLAIN : 0));
}

jinja_value jinja_ascii(jinja_run *run, const char *ascii) {
    jinja_value text = jinja_empty(JINJA_STRING);
    jinja_puts(run, &text, ascii, false);
    return text;
}

jinja_value jinja_pair(jinja_run *run, jinja_value first, jinja_value second) {
    jinja_value *items = jinja_alloc(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return (jinja_value){.type = JINJA_TUPLE, .length = 2, .items = items};
}

jinja_value jinja_part(jinja_value sequence, size_t start, size_t end) {
    if (start) sequence.chars = (const jinja_char *)((const char *)sequence.chars + start * item_size(&sequence));
    sequence.length = (uint32_t)(end - start);
    return sequence;
}

jinja_value jinja_element(jinja_value sequence, size_t index) {
    return sequence.type == JINJA_STRING ? jinja_part(sequence, index, index + 1) : sequence.items[index];
}

jinja_value jinja_iterate(jinja_run *run, jinja_value value) {
    jinja_value list = jinja_empty(JINJA_LIST);
    if (jinja_has_items(value)) {
        list = value;
        list.type = JINJA_LIST;
    } else if (value.type == JINJA_STRING) {
        for (size_t i = 0; i < value.length; i++) jinja_push(run, &list, jinja_element(value, i));
    } else if (value.type == JINJA_DICT) {
        for (size_t i = 0; i < value.dict->count; i++) jinja_push(run, &list, value.dict->entries[i].key);
    } else if (value.type != JINJA_UNDEFINED) {
        jinja_mismatch(run, value, "something to loop over");
    }
    return list;
}

bool jinja_spells(jinja_value text, const char *ascii) {
    for (size_t i = 0; i < text.length; i++)
        if (!ascii[i] || jinja_code(text.chars[i]) != ascii[i]) return false;
    return !ascii[text.length];
}

/* Counts the characters, and writes them unless `chars` is NULL. */
static size_t decode(jinja_run *run, jinja_char *chars, const char *utf8, size_t size, bool plain, kerf_status status) {
    size_t length = 0;
    for (size_t at = 0; at < size; length++) {
        const int32_t code = kerf_utf8_next((kerf_str){utf8, size}, &at);
        if (code < 0) jinja_fail(run, status, "text is not valid UTF-8 at byte %zu", at - 1);
        if (length == KERF_JINJA_LENGTH_LIMIT)
            jinja_fail(run, KERF_E_LIMIT, "a text is longer than the limit of %d characters", KERF_JINJA_LENGTH_LIMIT);
        if (chars) chars[length] = (jinja_char)code | (plain ? JINJA_PLAIN : 0);
    }
    return length;
}

jinja_value jinja_decode(jinja_run *run, const char *utf8, size_t size, bool plain, kerf_status status) {
    jinja_char *chars = jinja_alloc(run, size, sizeof *chars);
    const size_t length = decode(run, chars, utf8, size, plain, status);
    return (jinja_value){.type = JINJA_STRING, .length = (uint32_t)length, .chars = chars};
}

void jinja_append_utf8(jinja_run *run, jinja_value *text, const char *utf8, size_t size, bool plain) {
    const size_t length = decode(run, NULL, utf8, size, plain, KERF_E_ARGUMENT);
    if (length) decode(run, extend(run, text, length), utf8, size, plain, KERF_E_ARGUMENT);
}

const char *jinja_encode(jinja_run *run, jinja_value text) {
    uint8_t *utf8 = jinja_alloc(run, (size_t)text.length + 1, 4), *end = utf8;
    for (size_t i = 0; i < text.length; i++) end += utf8proc_encode_char(jinja_code(text.chars[i]), end);
    return (const char *)utf8;
}
