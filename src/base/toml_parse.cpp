// The one C++ file: it copies toml++'s tree into a kerf_toml tree.
#include "base/toml.h"

#include <new>
#include <string>
#include <string_view>

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

namespace {

constexpr int depth_limit = 32;
constexpr int dots_limit = 256;

[[noreturn]] void refuse_past(const char *what, int limit, toml::source_position at) {
    throw toml::parse_error((what + std::to_string(limit)).c_str(), at);
}

const char *copy_text(kerf_arena *arena, std::string_view text) {
    const char *copy = kerf_arena_text(arena, text.data(), text.size());
    if (!copy) throw std::bad_alloc();
    return copy;
}

kerf_toml *new_values(kerf_arena *arena, size_t count) {
    kerf_toml *values = KERF_ARENA_NEW(arena, kerf_toml, count);
    if (!values) throw std::bad_alloc();
    return values;
}

void convert(kerf_toml *to, const toml::node &from, const char *file, const char *key, kerf_arena *arena, int depth) {
    if (depth > depth_limit) refuse_past("nested deeper than the limit of ", depth_limit, from.source().begin);
    to->file = file;
    to->line = from.source().begin.line;
    to->key = key;
    if (const auto *table = from.as_table()) {
        kerf_toml *items = new_values(arena, table->size());
        for (const auto &[name, item] : *table)
            convert(&items[to->count++], item, file, copy_text(arena, name.str()), arena, depth + 1);
        to->type = KERF_TOML_TABLE;
        to->items = items;
    } else if (const auto *array = from.as_array()) {
        kerf_toml *items = new_values(arena, array->size());
        for (const auto &item : *array) convert(&items[to->count++], item, file, key, arena, depth + 1);
        to->type = KERF_TOML_ARRAY;
        to->items = items;
    } else if (const auto *text = from.as_string()) {
        to->type = KERF_TOML_STRING;
        to->string = copy_text(arena, text->get());
    } else if (const auto *integer = from.as_integer()) {
        to->type = KERF_TOML_INTEGER;
        to->number = static_cast<double>(integer->get());
    } else if (const auto *real = from.as_floating_point()) {
        to->type = KERF_TOML_FLOAT;
        to->number = real->get();
    } else if (const auto *flag = from.as_boolean()) {
        to->type = KERF_TOML_BOOLEAN;
        to->number = flag->get() ? 1 : 0;
    } else {
        throw toml::parse_error("dates and times have no meaning here", from.source());
    }
}

// toml++ bounds nested brackets but not dotted keys, and frees its tree by recursion.
void refuse_deep_keys(std::string_view text) {
    toml::source_position at{1, 1};
    int dots = 0;
    for (const char c : text) {
        if (c == '\n') at.line++, dots = 0;
        if (c == '.' && ++dots > dots_limit) refuse_past("too many dots in one line: the limit is ", dots_limit, at);
    }
}

} // namespace

kerf_status kerf_toml_parse(const kerf_toml **out, kerf_arena *arena, const char *text, size_t size, const char *file,
                            kerf_error *err) {
    try {
        refuse_deep_keys({text, size});
        kerf_toml *root = new_values(arena, 1);
        convert(root, toml::parse(std::string_view(text, size)), copy_text(arena, file), "", arena, 0);
        *out = root;
        return KERF_OK;
    } catch (const toml::parse_error &error) {
        return kerf_fail(err, KERF_E_FORMAT, "%s:%u: %s", file, error.source().begin.line, error.what());
    } catch (const std::bad_alloc &) {
        return kerf_fail_memory(err);
    }
}
