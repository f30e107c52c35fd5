/* `kerf serve`: the flags and signals around apps/server. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "cli/ranks.h"
#include "server/server.h"

enum { SEQUENCES = 32, QUEUE = 256, CONNECTIONS = 1024, BODY_MIB = 16, IDLE_SECONDS = 60, DRAIN_SECONDS = 30 };
enum { MEMORY_MIB = 1024, BODIES_IN_MEMORY = 64, KEEP_ALIVE_MS = 15000, KEY_LIMIT = 4096 };

static const cli_flag server_flags[] = {
    {"host", CLI_TEXT, "HOST", .help = "the address to listen on (default 127.0.0.1)"},
    {"port", CLI_INTEGER, "PORT", "8080 by default; 0 for any free one", 0, .max = UINT16_MAX},
    {"name", CLI_TEXT, "NAME", .help = "the model's name in replies (default: MODEL)"},
    {"api-key", CLI_TEXT, "KEY",
     .help = "a key that clients must give; may be repeated (default: each line of $KERF_API_KEY)"},
    {"share-prefix-cache", CLI_SWITCH,
     .help = "let different keys and users reuse each other's prompts, and so learn of them"},
    {"allow-origin", CLI_TEXT, "ORIGIN",
     .help = "let this site's pages call the server, or * for all; may be repeated"},
    {"allow-host", CLI_TEXT, "HOST", .help = "answer under this name too, or * for all; may be repeated"},
    {"template-date", CLI_TEXT, "YYYY-MM-DD", .help = "the date that the chat template sees (default: today)"},
    {"no-model-defaults", CLI_SWITCH, .help = "ignore the sampling settings in the model's files"},
    {"verbose", CLI_SWITCH, .help = "log settings, and a line for each request", .letter = 'v'},
    {0},
};

static const cli_flag limit_flags[] = {
    {"max-sequences", CLI_INTEGER, "N", "replies made at once (default 32)", 1, .max = KERF_SEQUENCE_LIMIT},
    {"max-queue", CLI_INTEGER, "N", "replies that wait besides (default 256)", 1, .max = KERF_QUEUE_LIMIT},
    {"no-prefix-cache", CLI_SWITCH, .help = "compute every prompt from its start"},
    {"max-connections", CLI_INTEGER, "N", "open at once (default 1024)", 1, .max = UINT16_MAX},
    {"max-body-mib", CLI_INTEGER, "N", "MiB of a request's body (default 16)", 1, .max = 128},
    {"request-memory-mib", CLI_INTEGER, "N", "MiB for all requests together (default 1024, or 64 bodies if more)", 16,
     .max = 1 << 24},
    {"idle-timeout", CLI_INTEGER, "SECONDS", "drop a client that neither sends nor reads (default 60)", 1,
     .max = 86400},
    {"drain-timeout", CLI_INTEGER, "SECONDS", "how long requests may go on after SIGTERM (default 30)", 0,
     .max = 86400},
    {0},
};

static srv_server *_Atomic serving;

static atomic_bool is_stopping;

/* SIGHUP never aborts requests: a closed terminal may send two, and a service manager may send one after SIGTERM. */
static void on_signal(int number) {
    if (!atomic_exchange(&is_stopping, true) || number != SIGHUP) srv_interrupt(serving);
}

static void handle_signals(void (*handler)(int)) {
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    struct sigaction hangup;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* as nohup leaves it */
        sigaction(SIGHUP, &action, NULL);
}

static void log_request(void *user, kerf_log_level level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

/* Reads the date that templates see, as noon in UTC. */
static cli_exit read_date(int64_t *out, const cli_args *args) {
    const char *text = cli_text(args, "template-date", NULL);
    if (!text) return CLI_OK;
    struct tm date = {.tm_hour = 12};
    const char *end = strptime(text, "%Y-%m-%d", &date);
    const int day = date.tm_mday;
    *out = timegm(&date);
    if (end && !*end && date.tm_mday == day && *out > 0) return CLI_OK;
    return cli_misuse(args->command, "--template-date is '%s', and must be a date such as 2025-01-31", text);
}

/* Warns of a missing tokenizer or template, which the operator would otherwise learn of from clients' errors. */
static void warn_of_missing_text(const kerf_model *model) {
    static const char chat[] = "{\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}";
    kerf_tokens *tokens = NULL;
    kerf_error err;
    if (kerf_tokenize_chat(&tokens, model, chat, sizeof chat - 1, 0, &err) != KERF_OK)
        cli_note("Warning: only %s can be served: %s",
                 kerf_model_describe(model)->token_count ? "text completions" : "completions of token ids",
                 err.message);
    kerf_tokens_free(tokens);
}

static void announce(const cli_session *session, const srv_config *config) {
    const kerf_engine_info *info = kerf_engine_describe(session->engine);
    const kerf_sampling *sampling = kerf_model_describe(session->model)->sampling;
    cli_note("%s on %s: context %u, %u sequences at once, system_fingerprint %s", config->name, info->device->name,
             info->context, info->max_sequences, info->system_fingerprint);
    cli_note("Sampling defaults (%s): temperature %g, top_k %d, top_p %g, min_p %g, repetition_penalty %g",
             sampling->given ? "from the model's files" : "built in", sampling->temperature, (int)sampling->top_k,
             sampling->top_p, sampling->min_p, sampling->repetition_penalty);
    warn_of_missing_text(session->model);
    if (!config->api_keys[0] && !srv_is_loopback(serving))
        cli_note("Warning: with no --api-key, anyone who reaches this address can use the model.");
    cli_note("Listening on %s", srv_url(serving));
}

static cli_exit serve(cli_session *session, const srv_config *config) {
    CLI_TRY(cli_open_engine(session));
    kerf_error err;
    CLI_TRY(cli_status(srv_start(serving, session->model, session->engine, &err), &err));
    handle_signals(on_signal);
    announce(session, config);
    const kerf_status status = srv_wait(serving, &err);
    handle_signals(SIG_IGN);
    return cli_status(status, &err);
}

static cli_exit read_config(srv_config *config, kerf_engine_options *options, const cli_args *args) {
    options->max_sequences = (uint32_t)cli_integer(args, "max-sequences", SEQUENCES);
    options->max_queue = cli_integer(args, "max-queue", QUEUE);
    if (cli_has(args, "no-prefix-cache")) options->flags |= KERF_ENGINE_NO_PREFIX_CACHE;
    *config = (srv_config){
        .host = cli_text(args, "host", "127.0.0.1"),
        .port = (uint16_t)cli_integer(args, "port", 8080),
        .name = cli_text(args, "name", args->operands[0]),
        .shares_prefixes = cli_has(args, "share-prefix-cache"),
        .keep_alive_ms = KEEP_ALIVE_MS,
        .max_connections = (uint32_t)cli_integer(args, "max-connections", CONNECTIONS),
        .idle_seconds = (uint32_t)cli_integer(args, "idle-timeout", IDLE_SECONDS),
        .drain_seconds = (uint32_t)cli_integer(args, "drain-timeout", DRAIN_SECONDS),
        .body_limit = cli_integer(args, "max-body-mib", BODY_MIB) << 20,
        .log = cli_has(args, "verbose") ? log_request : NULL,
    };
    const uint64_t memory_mib = KERF_MAX(MEMORY_MIB, BODIES_IN_MEMORY * (config->body_limit >> 20));
    config->memory_limit = cli_integer(args, "request-memory-mib", memory_mib) << 20;
    return read_date(&config->template_time, args);
}

/* The keys from the environment lie in `*lines`, which the caller frees. */
static cli_exit read_keys(const char *keys[KEY_LIMIT + 1], char **lines, const cli_args *args) {
    cli_texts(keys, args, "api-key");
    const char *variable = getenv("KERF_API_KEY");
    if (!keys[0] && variable) {
        size_t count = 0;
        char *rest = *lines = cli_need(strdup(variable));
        while ((keys[count] = strtok_r(rest, "\r\n", &rest)))
            if (count++ == KEY_LIMIT) return cli_misuse(args->command, "KERF_API_KEY has more than %d keys", KEY_LIMIT);
        if (count == 0) keys[0] = "";
    }
    for (; *keys; keys++)
        if (!**keys) return cli_misuse(args->command, "the API key is empty");
    return CLI_OK;
}

/* The usual soft limit, 1,024 files, leaves no room for the default number of connections. */
static void allow_many_files(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

static cli_exit serve_with_keys(cli_session *session, const char *const *keys) {
    srv_config config;
    const char *origins[CLI_GIVEN_LIMIT + 1], *hosts[CLI_GIVEN_LIMIT + 1];
    CLI_TRY(read_config(&config, &session->options, session->args));
    cli_texts(origins, session->args, "allow-origin");
    cli_texts(hosts, session->args, "allow-host");
    config.api_keys = keys, config.origins = origins, config.hosts = hosts;
    allow_many_files();
    srv_server *server;
    kerf_error err;
    CLI_TRY(cli_status(srv_open(&server, &config, &err), &err));
    serving = server;
    const cli_exit result = serve(session, &config);
    srv_free(server);
    return result;
}

static cli_exit serve_model(cli_session *session) {
    const char *keys[KEY_LIMIT + 1];
    char *lines = NULL;
    cli_exit result = read_keys(keys, &lines, session->args);
    if (result == CLI_OK) result = serve_with_keys(session, keys);
    free(lines);
    return result;
}

static cli_exit run(const cli_args *args) { return cli_with_ranks(args, serve_model); }

const cli_command cli_serve = {
    .name = "serve",
    .summary = "Serve the OpenAI and Anthropic APIs, and a chat page",
    .operands = {"MODEL"},
    .sections = {{"Server", server_flags},
                 {"Limits", limit_flags},
                 {"Engine", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags}},
    .run = run,
};
