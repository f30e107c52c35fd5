/* A release's routes, the fields that their requests take and their replies give, and its metrics. */
#include <stdio.h>

#include "compat/releases.h"
#include "server/harness.h"

static void add_events(const kerf_json *events) {
    for (size_t i = 0; i < kerf_json_count(events); i++) {
        const kerf_json *event = kerf_json_at(events, i);
        const char *type = kerf_json_is(event, KERF_JSON_OBJECT) ? kerf_json_string(event, "type") : NULL;
        char path[128];
        snprintf(path, sizeof path, "$%s", type ? type : "");
        add_fields(path, event);
    }
}

static void add_metrics(const char *text) {
    for (const char *at = text; (at = strstr(at, "# TYPE "));) {
        at += strlen("# TYPE ");
        add_name("%.*s", (int)strcspn(at, "\n"), at);
    }
}

/* A line is a heading that ends with the path, and then perhaps the body and what the model says, parted by " | ". */
static void check_request(char *line) {
    char *body = strstr(line, " | "), *said = body ? strstr(body + 1, " | ") : NULL;
    if (body) *body = '\0', body += 3;
    if (said) *said = '\0', said += 3;
    for (char *at = said; at && *at; at++)
        if (*at >= '1' && *at <= '4') *at -= '0';
    script(said);
    const reply *answer = exchange(strchr(line, '/'), "", body);
    require(!strcasestr(answer->raw.data, "Kerf-Ignored-Fields:"), "%s: %s", line, answer->raw.data);
    add_heading(line);
    add_name("status %d", answer->status);
    if (strstr(answer->raw.data, "text/event-stream"))
        add_events(answer->json);
    else if (answer->json)
        add_fields("$", answer->json);
    else
        add_metrics(answer->body.data);
}

static void check_requests(void) {
    serve(write_tool_model("model"), (kerf_engine_options){.draft = "none"}, (srv_config){0});
    for (char **line = release_lines("requests.txt"); *line; line++) check_request(*line);
    stop();
    require_names("requests.names");
}

TEST(requests_are_served_and_keep_their_fields) { for_each_release(check_requests); }

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(requests_are_served_and_keep_their_fields)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
