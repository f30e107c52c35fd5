#include "server/http/routes.h"

#include <string.h>

#include "base/embedded.h"
#include "server/api/updates.h"

extern const kerf_embedded srv_page_files[];

static void write_file(kerf_buffer *out, srv_job *job) {
    const char *name = strcmp(job->path, "/") == 0 ? "/index.html" : job->path;
    for (size_t i = 0; srv_page_files[i].name; i++)
        if (strcmp(strrchr(srv_page_files[i].name, '/'), name) == 0)
            kerf_buffer_append(out, srv_page_files[i].text, srv_page_files[i].size);
}

#define FILE_OF(type) &(const srv_api){.whole = write_file, .content_type = type "; charset=utf-8"}, true

static const srv_route routes[] = {
    {"POST", "/v1/chat/completions", &srv_chat_api, false},
    {"POST", "/v1/completions", &srv_completions_api, false},
    {"POST", "/v1/responses", &srv_responses_api, false},
    {"POST", "/v1/messages", &srv_messages_api, false},
    {"POST", "/v1/messages/count_tokens", &srv_count_tokens_api, false},
    {"POST", "/v1/embeddings", &srv_embeddings_api, false},
    {"POST", "/v1/rerank", &srv_rerank_api, false},
    {"POST", "/v2/rerank", &srv_rerank_api, false},
    {"GET", "/v1/models", &srv_models_api, false},
    {"GET", "/v1/models/*", &srv_model_api, false},
    {"POST", "/tokenize", &srv_tokenize_api, false},
    {"POST", "/detokenize", &srv_detokenize_api, false},
    {"POST", "/api/chat", &srv_ollama_chat_api, false},
    {"POST", "/api/generate", &srv_ollama_generate_api, false},
    {"POST", "/api/embed", &srv_ollama_embed_api, false},
    {"POST", "/api/embeddings", &srv_ollama_embeddings_api, false},
    {"POST", "/api/show", &srv_ollama_show_api, false},
    {"GET", "/api/tags", &srv_ollama_tags_api, false},
    {"GET", "/api/ps", &srv_ollama_ps_api, false},
    {"GET", "/api/version", &srv_ollama_version_api, false},
    {"POST", "/markdown", &srv_markdown_api, false},
    {"GET", "/metrics", &srv_metrics_api, false},
    {"GET", "/health", &srv_health_api, true},
    {"GET", "/", FILE_OF("text/html")},
    {"GET", "/chat.css", FILE_OF("text/css")},
    {"GET", "/chat.js", FILE_OF("text/javascript")},
    {"GET", "/client.js", FILE_OF("text/javascript")},
    {"GET", "/images.js", FILE_OF("text/javascript")},
    {"GET", "/saved.js", FILE_OF("text/javascript")},
    {"GET", "/text.js", FILE_OF("text/javascript")},
    {"GET", "/icon.svg", FILE_OF("image/svg+xml")},
};

/* These exist only on a server that allows updates. */
static const srv_route update_routes[] = {
    {"POST", "/update_weights_from_disk", &srv_update_weights_api, false},
    {"GET", "/get_weight_version", &srv_weight_version_api, false},
    {"GET", "/flush_cache", &srv_flush_cache_api, false},
    {"POST", "/flush_cache", &srv_flush_cache_api, false},
    {"POST", "/v1/load_lora_adapter", &srv_load_adapter_api, false},
    {"POST", "/v1/unload_lora_adapter", &srv_unload_adapter_api, false},
    {"POST", "/pause_generation", &srv_pause_api, false},
    {"POST", "/continue_generation", &srv_continue_api, false},
    {"POST", "/release_memory_occupation", &srv_release_memory_api, false},
    {"POST", "/resume_memory_occupation", &srv_resume_memory_api, false},
};

static bool matches(const char *pattern, const char *path) {
    const size_t size = strcspn(pattern, "*");
    return strncmp(pattern, path, size) == 0 && (pattern[size] || !path[size]);
}

static const srv_route *find_among(const srv_route *list, size_t count, const char *method, const char *path,
                                   srv_problem *problem) {
    const srv_route *other = NULL;
    for (const srv_route *route = list; route < list + count; route++) {
        if (!matches(route->path, path)) continue;
        if (strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0) return route;
        other = route;
    }
    if (other) srv_fail(problem, 405, "wrong_method", "%s takes %s", other->path, other->method);
    return other;
}

const srv_route *srv_find_route(const char *method, const char *path, bool allows_updates, srv_problem *problem) {
    const srv_route *route = find_among(routes, KERF_COUNT(routes), method, path, problem);
    if (!route && allows_updates) route = find_among(update_routes, KERF_COUNT(update_routes), method, path, problem);
    if (route) return route;
    kerf_buffer known = {0};
    for (size_t i = 0; i < KERF_COUNT(routes); i++)
        if (!strchr(routes[i].path, '.'))
            kerf_buffer_printf(&known, "%s%s %s", i ? ", " : "", routes[i].method, routes[i].path);
    srv_fail(problem, 404, "unknown_path", "there is no %.100s; this server has %s", path, srv_string(&known));
    kerf_buffer_free(&known);
    return NULL;
}
