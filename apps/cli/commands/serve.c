/* `kerf serve`: the flags and signals around apps/server. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/resource.h>
#include <time.h>

#include "base/os/file.h"
#include "cli/ranks.h"
#include "server/server.h"

enum { CONNECTIONS = 2048, BODY_MIB = 64, IDLE_SECONDS = 60, DRAIN_SECONDS = 30 };
enum { MEMORY_MIB = 1024, BODIES_IN_MEMORY = 16, KEEP_ALIVE_MS = 15000, KEY_LIMIT = 4096, UNLOAD_SECONDS = 300 };

static const cli_flag server_flags[] = {
    {"host", CLI_TEXT, "HOST", .help = "the address to listen on (default 127.0.0.1)"},
    {"port", CLI_INTEGER, "PORT", "8080 by default; 0 for any free one", 0, .max = UINT16_MAX},
    {"name", CLI_TEXT, "NAME", .help = "the model's name in requests and replies; one for each MODEL (default: MODEL)"},
    {"api-key", CLI_TEXT, "KEY",
     .help = "a key that clients must give; may be repeated (default: each line of $KERF_API_KEY)"},
    {"share-prefix-cache", CLI_SWITCH,
     .help = "let different keys and users reuse each other's prompts, and so learn of them"},
    {"allow-origin", CLI_TEXT, "ORIGIN",
     .help = "let this site's pages call the server, or * for all; may be repeated"},
    {"allow-host", CLI_TEXT, "HOST", .help = "answer under this name too, or * for all; may be repeated"},
    {"allow-updates", CLI_TEXT, "FOLDER",
     .help = "let clients pause the model, and load weights and adapters from below FOLDER"},
    {"template-date", CLI_TEXT, "YYYY-MM-DD", .help = "the date that the chat template sees (default: today)"},
    {"no-model-defaults", CLI_SWITCH, .help = "ignore the sampling settings in the model's files"},
    {"verbose", CLI_SWITCH, .help = "log settings, and a line for each request", .letter = 'v'},
    {0},
};

static const cli_flag catalog_flags[] = {
    {"unload-after", CLI_INTEGER, "SECONDS", "unload a model that has been idle this long (default 300; 0 never does)",
     0, .max = INT32_MAX},
    {"max-models", CLI_INTEGER, "N", "loaded at once (default: all that fit)", 1, .max = INT32_MAX},
    {"cpu-memory", CLI_INTEGER, "MB", "for all models together (default: the machine's)", 1, .max = INT32_MAX},
    {0},
};

/* Each of these describes one model. */
static const char *const single_flags[] = {"chat-template", "mmproj",        "circuit", "pooling",
                                           "lora",          "allow-updates", "split",   "rank-timeout"};

static const cli_flag limit_flags[] = {
    {"max-sequences", CLI_INTEGER, "N", "replies made at once (default 32, or more on a CUDA card)", 1,
     .max = KERF_SEQUENCE_LIMIT},
    {"max-queue", CLI_INTEGER, "N", "replies that wait (default 256; more on CUDA)", 1, .max = KERF_QUEUE_LIMIT},
    {"no-prefix-cache", CLI_SWITCH, .help = "compute every prompt from its start"},
    {"max-connections", CLI_INTEGER, "N", "open at once (default 2048)", 1, .max = UINT16_MAX},
    {"max-body-mib", CLI_INTEGER, "N", "MiB of a request's body (default 64)", 1, .max = 128},
    {"request-memory-mib", CLI_INTEGER, "N", "MiB for all requests together (default 1024, or 16 bodies if more)", 16,
     .max = 1 << 24},
    {"idle-timeout", CLI_INTEGER, "SECONDS", "drop a client that neither sends nor reads (default 60)", 1,
     .max = 86400},
    {"drain-timeout", CLI_INTEGER, "SECONDS", "how long requests may go on after SIGTERM (default 30)", 0,
     .max = 86400},
    {0},
};

static srv_server *_Atomic serving;

static atomic_bool is_stopping;

/* The names and paths of a catalog, which outlive the server. */
static kerf_arena kept;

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
}

static cli_exit await_end(const srv_config *config) {
    handle_signals(on_signal);
    if (!config->api_keys[0] && !srv_is_loopback(serving))
        cli_note("Warning: with no --api-key, anyone who reaches this address can %s the model.",
                 config->update_folder ? "use and change" : "use");
    cli_note("Listening on %s", srv_url(serving));
    kerf_error err;
    const kerf_status status = srv_wait(serving, &err);
    handle_signals(SIG_IGN);
    return cli_status(status, &err);
}

static cli_exit serve_one(cli_session *session, const srv_config *config) {
    CLI_TRY(cli_open_engine(session));
    kerf_error err;
    CLI_TRY(cli_status(srv_start(serving, session->model, session->engine, &err), &err));
    announce(session, config);
    return await_end(config);
}

/* Downloads the model if it is not cached, so that no request has to. Gives its absolute path. */
static cli_exit find_files(const char **path, const char *name, const kerf_model_options *options) {
    kerf_model *model;
    kerf_error err;
    CLI_TRY(cli_status(kerf_model_open(&model, name, options, &err), &err));
    const char *found = kerf_model_describe(model)->path;
    char *folder = *found == '/' ? NULL : realpath(".", NULL);
    *path = cli_need(kerf_arena_printf(&kept, "%s%s%s", folder ? folder : "", folder ? "/" : "", found));
    free(folder);
    kerf_model_free(model);
    return **path == '/' ? CLI_OK : cli_fail("%s: the current folder has no name", name);
}

static cli_exit read_names(const char *names[CLI_GIVEN_LIMIT + 1], const cli_args *args) {
    const size_t count = args->operand_count, given = cli_texts(names, args, "name");
    if (given > 0 && given != count) return cli_misuse(args->command, "give --name once for each MODEL, or not at all");
    for (size_t i = 0; i < count; i++) {
        if (given == 0) names[i] = args->operands[i];
        for (size_t other = 0; other < i; other++)
            if (strcmp(names[other], names[i]) == 0)
                return cli_misuse(args->command, "two models have the name '%s'", names[i]);
    }
    names[count] = NULL;
    return CLI_OK;
}

static cli_exit serve_catalog(cli_session *session, const srv_config *config) {
    const cli_args *args = session->args;
    const char **names = cli_need(KERF_ARENA_NEW(&kept, const char *, CLI_GIVEN_LIMIT + 1));
    CLI_TRY(read_names(names, args));
    const char **paths = cli_need(KERF_ARENA_NEW(&kept, const char *, args->operand_count + 1));
    const uint64_t idle_seconds = cli_integer(args, "unload-after", UNLOAD_SECONDS);
    srv_catalog catalog = {.names = names,
                           .paths = paths,
                           .model = cli_model_options(session),
                           .engine = session->options,
                           .host_memory_bytes = cli_integer(args, "cpu-memory", 0) * 1000000,
                           .most_loaded = (uint32_t)cli_integer(args, "max-models", 0),
                           .idle_ns = idle_seconds ? idle_seconds * 1000000000 : UINT64_MAX};
    for (size_t i = 0; i < args->operand_count; i++) CLI_TRY(find_files(&paths[i], args->operands[i], &catalog.model));
    cli_console_clear();
    catalog.model.progress = NULL;
    kerf_error err;
    CLI_TRY(cli_status(srv_start_catalog(serving, &catalog, &err), &err));
    cli_note("Serving %s, each loaded when a request names it",
             args->operand_count ? "the models given" : "the models that 'kerf list' shows");
    return await_end(config);
}

static cli_exit read_config(srv_config *config, kerf_engine_options *options, const cli_args *args) {
    options->max_queue = cli_integer(args, "max-queue", 0);
    if (cli_has(args, "no-prefix-cache")) options->flags |= KERF_ENGINE_NO_PREFIX_CACHE;
    *config = (srv_config){
        .host = cli_text(args, "host", "127.0.0.1"),
        .port = (uint16_t)cli_integer(args, "port", 8080),
        .name = cli_text(args, "name", args->operands[0]),
        .shares_prefixes = cli_has(args, "share-prefix-cache"),
        .update_folder = cli_text(args, "allow-updates", NULL),
        .keep_alive_ms = KEEP_ALIVE_MS,
        .max_connections = (uint32_t)cli_integer(args, "max-connections", CONNECTIONS),
        .idle_seconds = (uint32_t)cli_integer(args, "idle-timeout", IDLE_SECONDS),
        .drain_seconds = (uint32_t)cli_integer(args, "drain-timeout", DRAIN_SECONDS),
        .body_limit = cli_integer(args, "max-body-mib", BODY_MIB) << 20,
        .log = cli_has(args, "verbose") ? log_request : NULL,
    };
    if (config->update_folder && !kerf_is_folder(config->update_folder))
        return cli_misuse(args->command, "--allow-updates is '%s', which is no folder", config->update_folder);
    if (config->update_folder) options->flags |= KERF_ENGINE_UPDATES;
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
    const cli_exit result = (session->model ? serve_one : serve_catalog)(session, &config);
    srv_free(server);
    return result;
}

static cli_exit serve(cli_session *session) {
    const char *keys[KEY_LIMIT + 1];
    char *lines = NULL;
    cli_exit result = read_keys(keys, &lines, session->args);
    if (result == CLI_OK) result = serve_with_keys(session, keys);
    free(lines);
    return result;
}

static bool is_draft_of_one_model(const char *draft) {
    return draft && strcasecmp(draft, "none") != 0 && strcasecmp(draft, "ngram") != 0;
}

static cli_exit run(const cli_args *args) {
    const cli_command *command = args->command;
    if (args->operand_count == 1) {
        for (const cli_flag *flag = catalog_flags; flag->name; flag++)
            if (cli_has(args, flag->name))
                return cli_misuse(command, "--%s is for several models: a single one stays loaded", flag->name);
        return cli_with_ranks(args, serve);
    }
    for (size_t i = 0; i < KERF_COUNT(single_flags); i++)
        if (cli_has(args, single_flags[i])) return cli_misuse(command, "--%s needs exactly one MODEL", single_flags[i]);
    if (cli_is_one_of_several_ranks()) return cli_misuse(command, "mpirun needs exactly one MODEL");
    cli_session session;
    cli_session_start(&session, args);
    if (is_draft_of_one_model(session.options.draft))
        return cli_misuse(command, "--draft %s needs exactly one MODEL", session.options.draft);
    return serve(&session);
}

const cli_command cli_serve = {
    .name = "serve",
    .summary = "Serve the OpenAI, Anthropic and Ollama APIs, and a chat page",
    .operands = {"[MODEL...]"},
    .sections = {{"Server", server_flags},
                 {"Several models, or with no MODEL all that are cached", catalog_flags},
                 {"Limits", limit_flags},
                 {"Engine", cli_engine_flags},
                 {"Under mpirun", cli_rank_flags}},
    .chooses_adapters = true,
    .run = run,
};
