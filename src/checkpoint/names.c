#include "checkpoint/names.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { DIGITS = 5 };

bool kerf_name_starts_with(const char *name, const char *prefix) { return strncmp(name, prefix, strlen(prefix)) == 0; }

bool kerf_name_ends_with(const char *name, const char *suffix) {
    const size_t size = strlen(name), tail = strlen(suffix);
    return size >= tail && strcasecmp(name + size - tail, suffix) == 0;
}

bool kerf_name_is_hash(const char *text) {
    const size_t digits = text ? strspn(text, "0123456789abcdef") : 0;
    return (digits == 40 || digits == 64) && !text[digits];
}

bool kerf_name_stays_inside(const char *name) {
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\') return false;
    for (const char *part = name;; part++) {
        const size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false;
        part += size;
        if (!*part) return true;
    }
}

bool kerf_name_is_gguf_model(const char *path) {
    const char *name = basename(path);
    return kerf_name_ends_with(name, ".gguf") && name[0] != '.' && !strcasestr(name, "mmproj") &&
           !kerf_name_ends_with(name, "imatrix.gguf");
}

kerf_part_name kerf_name_part(const char *name) {
    static const char pattern[] = "-#####-of-#####.gguf";
    const size_t size = strlen(name), tail = sizeof pattern - 1;
    const kerf_part_name whole = {size - (kerf_name_ends_with(name, ".gguf") ? strlen(".gguf") : 0), 1, 1};
    if (size < tail) return whole;
    const unsigned char *end = (const unsigned char *)name + size - tail;
    for (size_t i = 0; i < tail; i++)
        if (pattern[i] == '#' ? !isdigit(end[i]) : tolower(end[i]) != pattern[i]) return whole;
    const char *number = name + size - tail + 1, *count = number + DIGITS + strlen("-of-");
    const kerf_part_name part = {size - tail, (unsigned)strtoul(number, NULL, 10), (unsigned)strtoul(count, NULL, 10)};
    return part.number >= 1 && part.number <= part.count ? part : whole;
}

void kerf_name_set_part(char *name, unsigned number) {
    char *digits = name + kerf_name_part(name).stem + 1;
    for (size_t i = DIGITS; i-- > 0; number /= 10) digits[i] = (char)('0' + number % 10);
}
