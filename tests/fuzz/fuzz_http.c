/* Parts: "SIZE FROM TO" of a request, or "HEAD"; the header lines of its responses; and pieces of the last one's body.
   Only the pieces' sizes count, and their bytes are those of a file from where Content-Range says. */
#include <stdlib.h>

#include "checkpoint/hub/http_reader.h"
#include "fuzz/fuzz.h"

static char file_byte(uint64_t at) { return (char)kerf_mix64(at); }

static kerf_status take(void *user, const void *bytes, size_t size, kerf_error *err) {
    (void)err;
    const kerf_http_request *request = user;
    const uint64_t at = request->from + request->reply.received;
    require(request->reply.code / 100 == 2, "the body of a failure was taken");
    require(!request->size || size <= request->to - at, "bytes past the range were taken");
    for (size_t i = 0; i < size; i++) require(((const char *)bytes)[i] == file_byte(at + i), "a byte is out of place");
    return KERF_OK;
}

void fuzz_set_up(void) {
    static const char *const cases[][2] = {
        {"40 0 40", "HTTP/1.1 200 OK\r\nContent-Length: 40\r\nETag: W/\"ab\"\r\nX-Repo-Commit: 12\r\n"},
        {"40 12 17", "HTTP/2 302\r\nLocation: /a\r\n\r\nHTTP/2 206\r\ncontent-range: bytes 12-16/40\r\n"},
        {"40 12 17", "HTTP/1.1 200 OK\r\n"},
        {"HEAD", "HTTP/1.1 302 Found\r\nX-Linked-Etag: \"ab\"\r\nX-Linked-Size: 40\r\n"},
        {"", "HTTP/2 200\r\nLink: <a?b>; rel=\"prev\", <a?cursor=3>; rel=\"next\"\r\n"},
        {"", "HTTP/2 429\r\nRateLimit: \"api\";r=0;t=55\r\nX-Error-Code: A\r\nX-Error-Message: b\x1b c\r\n"},
    };
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        fuzz_seed("%s" FUZZ_BREAK "%s\r\n" FUZZ_BREAK "%09d" FUZZ_BREAK "%031d", cases[i][0], cases[i][1], 0, 0);
    fuzz_words_from("src/checkpoint/hub/http_reader.c");
}

static kerf_http_request read_request(const char *text) {
    kerf_http_request request = {.is_head = *text == 'H', .take = take};
    char *end = NULL;
    request.size = strtoull(text, &end, 10);
    if (!request.size) return request;
    request.from = strtoull(end, &end, 10) % request.size;
    const uint64_t to = strtoull(end, NULL, 10);
    request.to = to > request.from ? KERF_MIN(to, request.size) : request.size;
    return request;
}

/* A line has memory of its own, with no NUL after it. */
static bool read_headers(kerf_http_reader *reader, kerf_str lines) {
    bool goes_on = true;
    while (goes_on && lines.size) {
        const char *end = memchr(lines.data, '\n', lines.size);
        const size_t size = end ? (size_t)(end - lines.data) + 1 : lines.size;
        char *line = malloc(size);
        require(line, "out of memory");
        goes_on = kerf_http_read_header(reader, memcpy(line, lines.data, size), size);
        free(line);
        lines = kerf_str_cut(lines, size, lines.size);
    }
    return goes_on;
}

static void read_body(kerf_http_reader *reader, kerf_str pieces) {
    bool goes_on = true;
    for (uint64_t at = reader->position; goes_on && pieces.size;) {
        const size_t size = fuzz_part(&pieces).size;
        char *bytes = kerf_arena_alloc(&fuzz_arena, size + 1, 1);
        require(bytes, "out of memory");
        for (size_t i = 0; i < size; i++) bytes[i] = file_byte(at++);
        goes_on = kerf_http_read_body(reader, bytes, size);
    }
}

static void require_printable(const char *text, size_t capacity) {
    require(strnlen(text, capacity) < capacity, "a field has no end");
    for (; *text; text++) require(*text >= ' ' && *text <= '~', "a field has the byte %d", *text);
}

bool fuzz_one(kerf_str input) {
    kerf_http_request request = read_request(fuzz_part(&input).data);
    request.user = &request;
    kerf_http_reader reader = {.request = &request};
    if (read_headers(&reader, fuzz_part(&input))) read_body(&reader, input);
    const kerf_http_reply *reply = &request.reply;
    require_printable(reply->commit, sizeof reply->commit);
    require_printable(reply->etag, sizeof reply->etag);
    require_printable(reply->error_code, sizeof reply->error_code);
    require_printable(reply->error_message, sizeof reply->error_message);
    require_printable(reply->next_query, sizeof reply->next_query);
    return reply->received > 0;
}
