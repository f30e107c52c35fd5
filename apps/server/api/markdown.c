/* POST /markdown, for the chat page: a reply's text as HTML, in which any HTML of the text is escaped. */
#include <md4c-html.h>

#include "server/api/api.h"

/* A link's definition can be used many times, so the HTML can grow as the square of the text. */
enum { TEXT_LIMIT = 128 << 10, HTML_LIMIT = 2 << 20 };

static void read_text(srv_job *job) {
    const srv_field text = srv_required(srv_member(&job->body, "text"));
    if (!srv_is(text, KERF_JSON_STRING)) srv_refuse(text, "must be a string");
    if (kerf_json_size(text.value) > TEXT_LIMIT) srv_refuse(text, "is longer than the limit of %d bytes", TEXT_LIMIT);
}

static void add_html(const MD_CHAR *piece, MD_SIZE size, void *user) {
    kerf_buffer *html = user;
    if (html->size <= HTML_LIMIT) kerf_buffer_append(html, piece, size);
}

static void write_html(kerf_buffer *out, srv_job *job) {
    const unsigned flags = MD_FLAG_NOHTML | MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_PERMISSIVEURLAUTOLINKS;
    const kerf_str text = kerf_json_str(kerf_json_get(job->body.value, "text"));
    kerf_buffer html = {0};
    if (md_html(text.data, (MD_SIZE)text.size, add_html, &html, flags, 0) != 0 || html.failed)
        srv_fail_memory(&job->problem);
    else if (html.size > HTML_LIMIT)
        srv_fail(&job->problem, 400, "reply_too_large", "the HTML passes the limit of %d bytes", HTML_LIMIT);
    else
        srv_json(out, "{'html':'%.*s'}", (int)html.size, srv_string(&html));
    kerf_buffer_free(&html);
}

const srv_api srv_markdown_api = {.read = read_text, .needs_model = srv_never, .whole = write_html};
