// RapidJSON's reader behind a C interface. Its only memory is one string's, and running out of that is an error.
#include "base/formats/json_scan.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <string_view>

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

extern "C" {
#include "base/os/file.h"
}

namespace {

using rapidjson::SizeType;

// RapidJSON's own allocator returns NULL, which its reader then writes to.
struct throwing_allocator : rapidjson::CrtAllocator {
    static void *Realloc(void *old, size_t, size_t size) {
        void *grown = std::realloc(old, size);
        if (!grown) throw std::bad_alloc();
        return grown;
    }
};

struct handler : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, handler> {
    kerf_json_visitor visit;
    void *user;
    kerf_error *err;
    kerf_status status = KERF_OK;
    int depth = 0;

    bool give(kerf_json_type event, std::string_view text = "") {
        status = visit(user, event, text.data(), text.size(), err);
        return status == KERF_OK;
    }
    bool open(kerf_json_type type) {
        if (++depth <= KERF_JSON_DEPTH_LIMIT) return give(type);
        status = kerf_fail(err, KERF_E_LIMIT, "nested deeper than the limit of %d", KERF_JSON_DEPTH_LIMIT);
        return false;
    }
    bool close() { return depth--, give(KERF_JSON_END); }

    bool Null() { return give(KERF_JSON_NULL); }
    bool Bool(bool value) { return give(KERF_JSON_BOOLEAN, value ? "true" : "false"); }
    bool RawNumber(const char *text, SizeType size, bool) {
        const bool is_integer =
            std::all_of(text + (*text == '-'), text + size, [](char c) { return c >= '0' && c <= '9'; });
        return give(is_integer ? KERF_JSON_INTEGER : KERF_JSON_REAL, {text, size});
    }
    bool String(const char *text, SizeType size, bool) { return give(KERF_JSON_STRING, {text, size}); }
    bool Key(const char *text, SizeType size, bool) { return give(KERF_JSON_KEY, {text, size}); }
    bool StartObject() { return open(KERF_JSON_OBJECT); }
    bool StartArray() { return open(KERF_JSON_ARRAY); }
    bool EndObject(SizeType) { return close(); }
    bool EndArray(SizeType) { return close(); }
};

enum class surrogate { none, high, low };

surrogate surrogate_at(std::string_view text, size_t at) {
    unsigned code = 0;
    if (text.size() - at < 6 || text.compare(at, 2, "\\u") != 0) return surrogate::none;
    std::from_chars(&text[at + 2], &text[at + 2] + 4, code, 16);
    return code >> 10 == 0xd800 >> 10 ? surrogate::high : code >> 10 == 0xdc00 >> 10 ? surrogate::low : surrogate::none;
}

// Returns `text`, or `copy` with each lone surrogate's escape overwritten by that of U+FFFD.
std::string_view mend_surrogates(std::string_view text, std::string &copy) {
    for (size_t at = text.find('\\'); at != std::string_view::npos; at = text.find('\\', at + 2)) {
        const surrogate first = surrogate_at(text, at);
        if (first == surrogate::high && surrogate_at(text, at + 6) == surrogate::low) {
            at += 6;
        } else if (first != surrogate::none) {
            if (copy.empty()) copy = text;
            copy.replace(at + 2, 4, "fffd");
        }
    }
    return copy.empty() ? text : copy;
}

kerf_status fail_syntax(rapidjson::ParseErrorCode code, std::string_view rest, kerf_error *err) {
    const char *cause = nullptr;
    switch (code) {
    case rapidjson::kParseErrorStringInvalidEncoding: cause = "not UTF-8"; break;
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
    case rapidjson::kParseErrorStringEscapeInvalid:
        cause = "a bad escape or a raw control character in a string";
        break;
    case rapidjson::kParseErrorNumberTooBig: cause = "a number is too large"; break;
    default:
        if (!rest.empty() && rest[0] > ' ' && rest[0] <= '~')
            return kerf_fail(err, KERF_E_FORMAT, "not valid JSON: unexpected '%c'", rest[0]);
        cause = rest.empty() ? "unexpected end of data" : "unexpected character";
    }
    return kerf_fail(err, KERF_E_FORMAT, "not valid JSON: %s", cause);
}

kerf_status scan(std::string_view text, const char *name, handler &events) {
    constexpr unsigned flags =
        rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
    throwing_allocator allocator;
    rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, throwing_allocator> reader(&allocator);
    rapidjson::MemoryStream stream(text.data(), text.size());
    const rapidjson::ParseResult result = reader.Parse<flags>(stream, events);
    const size_t at = std::min(result ? stream.Tell() : result.Offset(), text.size());
    if (result && at == text.size()) return KERF_OK; // the reader takes a NUL for the end
    const kerf_status status =
        events.status != KERF_OK ? events.status : fail_syntax(result.Code(), text.substr(at), events.err);
    kerf_error_prefix(events.err, "%s:%td", name, 1 + std::count(text.begin(), text.begin() + at, '\n'));
    return status;
}

} // namespace

kerf_status kerf_json_scan(const char *text, size_t size, const char *name, kerf_json_visitor visit, void *user,
                           kerf_error *err) {
    size_t start = 0;
    KERF_TRY(kerf_text_start(&start, text, size, name, err));
    try {
        std::string copy;
        handler events{{}, visit, user, err};
        return scan(mend_surrogates(size ? std::string_view(text + start, size - start) : "", copy), name, events);
    } catch (const std::bad_alloc &) {
        return kerf_fail_memory(err);
    }
}

double kerf_json_real_read(const char *text, size_t size) {
    double value = 0;
    if (std::from_chars(text, text + size, value).ec != std::errc::result_out_of_range) return value;
    const std::string_view written(text, size);
    const size_t exponent = written.find_first_of("eE");
    const bool is_tiny = exponent == std::string_view::npos ? text[*text == '-'] == '0' : text[exponent + 1] == '-';
    return std::copysign(is_tiny ? 0.0 : HUGE_VAL, *text == '-' ? -1.0 : 1.0);
}

void kerf_json_real_write(char out[KERF_JSON_REAL_SIZE], double value) {
    const char *ending = std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    char *end = out;
    if (std::isfinite(value)) {
        end = std::to_chars(out, out + KERF_JSON_REAL_SIZE, value).ptr;
        ending = std::none_of(out, end, [](char c) { return c == '.' || c == 'e'; }) ? ".0" : "";
    }
    std::memcpy(end, ending, std::strlen(ending) + 1);
}

void kerf_json_real_write_python(char out[KERF_JSON_REAL_SIZE], double value) {
    const bool is_fixed = value == 0 || (std::fabs(value) >= 1e-4 && std::fabs(value) < 1e16);
    const auto layout = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
    const char *ending = is_fixed && value == std::trunc(value) ? ".0" : "";
    std::memcpy(std::to_chars(out, out + KERF_JSON_REAL_SIZE, value, layout).ptr, ending, std::strlen(ending) + 1);
}
