#include "compat/releases.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/os/file.h"

#define FOLDER KERF_SOURCE_DIR "/tests/compat/"

enum { FILE_LIMIT = 1 << 20, LINE_LIMIT = 4096 };

const char *release;
static kerf_arena kept;
static kerf_buffer names; /* each line starts with its line break */
static size_t section;    /* where the last heading starts */

void for_each_release(void (*check)(void)) {
    glob_t folders;
    require(glob(FOLDER "[0-9]*", 0, NULL, &folders) == 0, "there is no release in " FOLDER);
    for (size_t i = 0; i < folders.gl_pathc; i++) {
        release = folders.gl_pathv[i] + strlen(FOLDER);
        print_message("release %s\n", release);
        check();
    }
    globfree(&folders);
}

bool is_freezing(void) {
    const char *version = getenv("KERF_FREEZE");
    return version && strcmp(version, release) == 0;
}

const char *release_path(const char *name) { return kerf_arena_printf(&kept, FOLDER "%s/%s", release, name); }

const kerf_json *release_json(const char *name) {
    const kerf_json *value = NULL;
    assert_ok(kerf_json_read(&value, test_doc(), release_path(name), FILE_LIMIT, &err));
    return value;
}

char **release_lines(const char *name) {
    kerf_mapping file;
    assert_ok(kerf_file_map(&file, release_path(name), &err));
    char *text = kerf_arena_printf(&kept, "%.*s", (int)file.size, (const char *)file.data);
    char **lines = KERF_ARENA_NEW(&kept, char *, file.size + 1), **next = lines;
    kerf_file_unmap(&file);
    for (char *line; (line = strsep(&text, "\r\n"));)
        if (*line && *line != '#') *next++ = line;
    require(lines[0], "%s is empty", release_path(name));
    return lines;
}

void add_heading(const char *heading) {
    section = names.size;
    kerf_buffer_printf(&names, "\n[%s]", heading);
}

/* Looks from the heading at `start` to the next. */
static bool has_name(const char *start, const char *name, bool any_type) {
    const size_t size = strlen(name);
    for (const char *at = start; (at = strchr(at + 1, '\n')) && at[1] != '[';)
        if (strncmp(at + 1, name, size) == 0 && (any_type || at[1 + size] == '\n' || !at[1 + size])) return true;
    return false;
}

void add_name(const char *format, ...) {
    char name[LINE_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    if (!has_name(names.data + section, name, false)) kerf_buffer_printf(&names, "\n%s", name);
}

void add_fields(const char *path, const kerf_json *value) {
    if (kerf_json_is(value, KERF_JSON_OBJECT)) {
        KERF_JSON_EACH(member, value) {
            const bool is_token = !*member->key || member->key[strspn(member->key, "abcdefghijklmnopqrstuvwxyz_")];
            add_fields(kerf_arena_printf(&kept, "%s.%s", path, is_token ? "*" : member->key), member->value);
        }
    } else if (kerf_json_is(value, KERF_JSON_ARRAY)) {
        if (kerf_json_count(value) == 0) add_name("%s[]", path);
        for (size_t i = 0; i < kerf_json_count(value); i++)
            add_fields(kerf_arena_printf(&kept, "%s[]", path), kerf_json_at(value, i));
    } else if (!value) {
        add_name("%s", path);
    } else {
        add_name("%s:%s", path, kerf_json_is_number(value) ? "number" : kerf_json_type_name(kerf_json_type_of(value)));
    }
}

/* These depend on the machine or on its timings, and have no members where they are null or empty. */
static bool is_in_empty_part(const char *start, const char *name) {
    static const char *const parts[] = {"physical.", "runner_up.", "gains[]."};
    for (size_t i = 0; i < KERF_COUNT(parts); i++) {
        const char *at = strstr(name, parts[i]);
        if (!at) continue;
        const int size = (int)((size_t)(at - name) + strlen(parts[i]));
        return has_name(start, kerf_arena_printf(&kept, "%.*s", size - 1, name), false) &&
               !has_name(start, kerf_arena_printf(&kept, "%.*s", size, name), true);
    }
    return false;
}

/* An untyped field is still there if it has gained a type, items or members. */
static bool is_kept(const char *start, const char *name) {
    if (has_name(start, name, false)) return true;
    for (const char *next = ":.["; *next && *name == '$' && !strchr(name, ':'); next++)
        if (has_name(start, kerf_arena_printf(&kept, "%s%c", name, *next), true)) return true;
    return is_in_empty_part(start, name);
}

void require_names(const char *file) {
    kerf_buffer_puts(&names, "\n");
    require(!names.failed, "out of memory");
    if (is_freezing()) assert_ok(kerf_file_write(release_path(file), names.data + 1, names.size - 1, &err));
    const char *start = names.data, *heading = "";
    for (char **line = release_lines(file); *line; line++) {
        if (**line == '[') start = strstr(names.data, kerf_arena_printf(&kept, "\n%s\n", heading = *line));
        require(start && (*line == heading || is_kept(start, *line)), "%s: %s has lost %s", release_path(file), heading,
                *line);
    }
    kerf_buffer_free(&names);
}
