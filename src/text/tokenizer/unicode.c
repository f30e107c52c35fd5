#include "text/tokenizer/unicode.h"

#include <stdlib.h>

enum { LONGEST_DECOMPOSITION = 18, HANGUL_TRAIL_BASE = 0x11a7 };

size_t kerf_utf8_before(kerf_str text, size_t at) {
    do at--;
    while (at > 0 && kerf_utf8_is_continuation(text.data[at]));
    return at;
}

void kerf_utf8_append(kerf_buffer *out, int32_t code) {
    uint8_t bytes[4];
    kerf_buffer_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

size_t kerf_spaces_after(kerf_str text, size_t at) {
    for (size_t next = at; at < text.size && kerf_is_white_space(kerf_utf8_next(text, &next));) at = next;
    return at;
}

size_t kerf_spaces_before(kerf_str text, size_t at, size_t floor) {
    while (at > floor) {
        const size_t start = kerf_utf8_before(text, at);
        size_t next = start;
        if (!kerf_is_white_space(kerf_utf8_next(text, &next))) break;
        at = start;
    }
    return at;
}

typedef struct {
    int32_t *codes;
    size_t count, capacity;
} code_list;

static bool decompose(code_list *list, kerf_str text, utf8proc_option_t options) {
    list->count = 0;
    for (size_t at = 0; at < text.size;) {
        if (!KERF_RESERVE(list->codes, list->capacity, list->count + LONGEST_DECOMPOSITION)) return false;
        list->count += (size_t)utf8proc_decompose_char(kerf_utf8_next(text, &at), list->codes + list->count,
                                                       LONGEST_DECOMPOSITION, options, NULL);
    }
    return true;
}

static uint8_t combining_class(int32_t code) { return (uint8_t)utf8proc_get_property(code)->combining_class; }

/* A stable counting sort by combining class. utf8proc's own takes quadratic time on a long run of marks. */
static bool sort_marks(int32_t *marks, size_t count) {
    int32_t *sorted = calloc(count, sizeof *sorted);
    if (!sorted) return false;
    uint32_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++) starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < KERF_COUNT(starts); i++) starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++) sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
    free(sorted);
    return true;
}

static bool order_marks(code_list *list) {
    for (size_t start = 0, end = 0; start < list->count; start = ++end) {
        bool in_order = true;
        for (uint8_t last = 0, next = 0; end < list->count && (next = combining_class(list->codes[end])); end++) {
            in_order &= last <= next;
            last = next;
        }
        if (!in_order && !sort_marks(list->codes + start, end - start)) return false;
    }
    return true;
}

static void append_codes(kerf_buffer *out, code_list *list, bool compose) {
    for (size_t start = 0, end = 1; start < list->count; start = end++) {
        /* utf8proc 2.8 would drop this vowel after a syllable, though it composes with nothing. */
        while (end < list->count && list->codes[end] != HANGUL_TRAIL_BASE) end++;
        utf8proc_ssize_t count = (utf8proc_ssize_t)(end - start);
        if (compose) count = utf8proc_normalize_utf32(list->codes + start, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        for (size_t i = 0; i < (size_t)count; i++) kerf_utf8_append(out, list->codes[start + i]);
    }
}

static bool is_ascii(kerf_str text, size_t at) { return at == text.size || (uint8_t)text.data[at] < 0x80; }

/* No form changes ASCII, or joins it to what comes before. So only each run of other characters is worked on,
   with the one character before it. */
void kerf_unicode_normalize(kerf_buffer *out, kerf_str text, bool compose, bool compatible) {
    code_list list = {0};
    const utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0);
    for (size_t done = 0, end = 0; done < text.size && !out->failed; done = end) {
        while (end < text.size && is_ascii(text, end)) end++;
        const size_t start = end > done ? end - 1 : done;
        while (!is_ascii(text, end)) end++;
        kerf_buffer_append(out, text.data + done, start - done);
        if (decompose(&list, kerf_str_cut(text, start, end), options) && order_marks(&list))
            append_codes(out, &list, compose);
        else
            out->failed = true;
    }
    free(list.codes);
}

void kerf_unicode_lower(kerf_buffer *out, kerf_str text) {
    for (size_t at = 0; at < text.size;) {
        const int32_t code = kerf_utf8_next(text, &at);
        kerf_utf8_append(out, utf8proc_tolower(code));
        if (code == 0x130) kerf_utf8_append(out, 0x307); /* the one capital whose lower case is two characters */
    }
}

/* Visible Latin-1 stands for itself. The bytes 0 to 32, 127 to 160 and 173 follow in order from U+0100. */
static int32_t spelling_of(int32_t byte) {
    if (byte <= 32) return 256 + byte;
    if (byte >= 127 && byte <= 160) return 289 + (byte - 127);
    return byte == 173 ? 323 : byte;
}

static int32_t byte_of(int32_t code) {
    if (code < 256) return code >= 0 && spelling_of(code) == code ? code : -1;
    if (code < 289) return code - 256;
    if (code < 323) return 127 + (code - 289);
    return code == 323 ? 173 : -1;
}

void kerf_byte_level_spell(kerf_buffer *out, kerf_str bytes) {
    uint8_t spelled[256];
    for (size_t at = 0, size = 0; at < bytes.size; size = 0) {
        for (; at < bytes.size && size + 2 <= sizeof spelled; at++)
            size += (size_t)utf8proc_encode_char(spelling_of((uint8_t)bytes.data[at]), spelled + size);
        kerf_buffer_append(out, spelled, size);
    }
}

bool kerf_byte_level_read(kerf_buffer *out, kerf_str text) {
    /* No byte is longer than its spelling, so the text is copied and then read in place. */
    size_t size = out->size;
    kerf_buffer_append(out, text.data, text.size);
    for (size_t at = 0; at < text.size && !out->failed;) {
        const int32_t byte = byte_of(kerf_utf8_next(text, &at));
        if (byte < 0) return false;
        out->data[size++] = (char)byte;
    }
    out->size = size;
    return true;
}
