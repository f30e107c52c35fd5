#include "cli/session.h"

#include <string.h>
#include <unistd.h>

const cli_flag cli_engine_flags[] = {
    {"device", CLI_TEXT, "NAME",
     .help = "auto (the default), measured, cpu, cuda[:N], vulkan[:N], or a list as cuda:0,cuda:1"},
    {"arithmetic", CLI_CHOICE, "auto|universal|native",
     .help = "the same bits on every device, or CUDA's own (default: native if all is on CUDA)"},
    {"gpu-layers", CLI_TEXT, "N[,N...]", .help = "layers on the GPUs, or on each (default: all that fit)"},
    {"cpu-experts", CLI_TEXT, "N", .help = "layers whose experts stay on the CPU (default: those that must)"},
    {"hot-experts", CLI_TEXT, "N", .help = "of those experts, the most used that the GPU holds too (default: auto)"},
    {"stream-weights", CLI_CHOICE, "auto|never|always", .help = "run the CPU's matmuls on the GPU in prefill"},
    {"gpu-memory", CLI_INTEGER, "MB", "treat each GPU as one with this much memory", 1, .max = INT32_MAX},
    {"threads", CLI_INTEGER, "N", "CPU threads (default: the physical cores that kerf may use)", 1, CLI_THREAD_LIMIT,
     't'},
    {"isa", CLI_CHOICE, "portable|avx2|avx512|neon", .help = "the highest instruction set to use"},
    {"chunk", CLI_INTEGER, "N", "prompt rows a step (default: by device and load)", 1, .max = KERF_CHUNK_LIMIT},
    {"context", CLI_INTEGER, "N", "most tokens of a sequence (default: the longest that fits)", 1, .max = INT32_MAX},
    {"quant", CLI_TEXT, "TYPE", .help = "quantize at load, such as to q8_0 or q4_0"},
    {"lora", CLI_TEXT, "[NAME=]PATH",
     .help = "a LoRA adapter; serve, batch, verify and check take several, each with a NAME"},
    {"mmproj", CLI_TEXT, "FILE|none", .help = "a GGUF model's vision tower (default: the one beside it)"},
    {"load-tower", CLI_SWITCH, .help = "load the vision tower at the start, and not for the first image"},
    {"kv-cache-dtype", CLI_CHOICE, "f16|bf16|f32|q8_0|fp8|q4_0", .help = "how keys and values are kept (default f16)"},
    {"kv-memory", CLI_INTEGER, "MB", "for all KV pages (default: half of what the weights leave)", 1, .max = INT32_MAX},
    {"no-fusion", CLI_SWITCH, .help = "turn off the rules that fuse; levers stay on"},
    {"lever", CLI_TEXT, "NAME", .help = "allow rules that round otherwise; may be repeated"},
    {"prefer", CLI_CHOICE, "fastest|balanced|accurate", .help = "which of the kernels that a lever allows"},
    {"draft", CLI_TEXT, "none|ngram|mtp|MODEL",
     .help = "guess tokens ahead, for the same text sooner (default: mtp or ngram)"},
    {"draft-length", CLI_INTEGER, "N", "tokens of each draft (default: it adapts)", 0, .max = KERF_DRAFT_LIMIT},
    {"bundle", CLI_TEXT, "FILE", .help = "take timings from this bundle, not from the store"},
    {"strict", CLI_SWITCH, .help = "fail if any launch lacks a timing"},
    {"chat-template", CLI_TEXT, "FILE", .help = "a Jinja template in place of the model's"},
    {"pooling", CLI_CHOICE, "cls|last|mean|max|none",
     .help = "embed by this pooling, or generate (default: as the files say)"},
    {"circuit", CLI_TEXT, "FILE", .help = "an architecture of your own"},
    {"rules", CLI_TEXT, "FILE", .help = "fusion rules of your own"},
    {0},
};

static kerf_engine_options engine_options(const cli_args *args, const char *const *levers) {
    return (kerf_engine_options){
        .size = sizeof(kerf_engine_options),
        .flags = (cli_has(args, "no-fusion") ? KERF_ENGINE_NO_FUSION : 0) |
                 (cli_has(args, "strict") ? KERF_ENGINE_STRICT_PICKS : 0) |
                 (cli_has(args, "load-tower") ? KERF_ENGINE_LOAD_TOWER : 0),
        .device = cli_text(args, "device", NULL),
        .arithmetic = cli_text(args, "arithmetic", NULL),
        .gpu_layers = cli_text(args, "gpu-layers", NULL),
        .cpu_experts = cli_text(args, "cpu-experts", NULL),
        .hot_experts = cli_text(args, "hot-experts", NULL),
        .max_sequences = (uint32_t)cli_integer(args, "max-sequences", 0),
        .stream_weights = cli_text(args, "stream-weights", NULL),
        .gpu_memory_bytes = cli_integer(args, "gpu-memory", 0) * 1000000,
        .isa = cli_text(args, "isa", NULL),
        .quant = cli_text(args, "quant", NULL),
        .kv_cache_dtype = cli_text(args, "kv-cache-dtype", NULL),
        .levers = levers,
        .circuit_path = cli_text(args, "circuit", NULL),
        .rules_path = cli_text(args, "rules", NULL),
        .threads = (uint32_t)cli_integer(args, "threads", 0),
        .chunk = (uint32_t)cli_integer(args, "chunk", 0),
        .context = (uint32_t)cli_integer(args, "context", 0),
        .kv_bytes = cli_integer(args, "kv-memory", 0) * 1000000,
        .log = cli_log,
        .progress = cli_progress,
        .prefer = cli_text(args, "prefer", NULL),
        .bundle_path = cli_text(args, "bundle", NULL),
        .draft = cli_text(args, "draft", NULL),
        .draft_length = cli_integer(args, "draft-length", 0),
    };
}

cli_exit cli_with_model(const cli_args *args, cli_exit (*work)(cli_session *session)) {
    return cli_with_named_model(args, args->operands[0], work);
}

cli_exit cli_with_named_model(const cli_args *args, const char *name, cli_exit (*work)(cli_session *session)) {
    cli_session session;
    cli_session_start(&session, args);
    return cli_session_run(&session, name, work);
}

cli_exit cli_with_weightless_model(const cli_args *args, cli_exit (*work)(cli_session *session)) {
    cli_session session;
    cli_session_start(&session, args);
    session.skips_weights = true;
    return cli_session_run(&session, args->operands[0], work);
}

/* An adapter is the model's own unless it has a name, and the command's requests can choose by that. */
static void sort_adapters(cli_session *session) {
    const char *given[CLI_GIVEN_LIMIT + 1], **next = session->adapters;
    cli_texts(given, session->args, "lora");
    for (const char **text = given; *text; text++) {
        const char *equals = access(*text, F_OK) == 0 ? NULL : strchr(*text, '=');
        if (equals && session->args->command->chooses_adapters)
            *next++ = *text;
        else
            session->own_adapter = equals ? equals + 1 : *text, session->own_adapter_count++;
    }
    session->options.adapters = session->adapters;
}

void cli_session_start(cli_session *session, const cli_args *args) {
    *session = (cli_session){.args = args};
    cli_texts(session->levers, args, "lever");
    session->options = engine_options(args, session->levers);
    sort_adapters(session);
}

kerf_model_options cli_model_options(const cli_session *session) {
    return (kerf_model_options){
        .size = sizeof(kerf_model_options),
        .flags = (cli_has(session->args, "no-model-defaults") ? KERF_MODEL_IGNORE_SAMPLING : 0) |
                 (session->skips_weights ? KERF_MODEL_SKIP_WEIGHTS : 0),
        .log = cli_log,
        .progress = cli_progress,
        .chat_template = cli_text(session->args, "chat-template", NULL),
        .circuit_path = session->options.circuit_path,
        .pooling = cli_text(session->args, "pooling", NULL),
        .adapter = session->own_adapter,
        .mmproj = cli_text(session->args, "mmproj", NULL),
    };
}

cli_exit cli_session_run(cli_session *session, const char *name, cli_exit (*work)(cli_session *session)) {
    if (session->own_adapter_count > 1)
        return cli_misuse(session->args->command, session->args->command->chooses_adapters
                                                      ? "give each of several adapters a name, as --lora NAME=PATH"
                                                      : "a reply has one adapter, so give --lora once");
    const kerf_model_options options = cli_model_options(session);
    kerf_error err;
    CLI_TRY(cli_status(kerf_model_open(&session->model, name, &options, &err), &err));
    cli_phase_part("tokenizer", kerf_model_describe(session->model)->tokenizer_ns);
    cli_phase("files");

    const cli_exit result = work(session);
    kerf_engine_free(session->engine);
    kerf_structure_free(session->structure);
    kerf_model_free(session->model);
    return result;
}

cli_exit cli_flag_status(const cli_session *session, kerf_status status, const kerf_error *err) {
    if (status != KERF_E_ARGUMENT) return cli_status(status, err);
    return cli_misuse(session->args->command, "%s", err->message);
}

static cli_exit describe_picks(const kerf_engine *engine) {
    kerf_telemetry *counts;
    kerf_error err;
    CLI_TRY(cli_status(kerf_read_telemetry(&counts, engine, &err), &err));
    cli_detail("picks: %ju timed, %ju from the nearest size, %ju estimated", (uintmax_t)counts->exact,
               (uintmax_t)counts->nearest, (uintmax_t)counts->misses);
    kerf_telemetry_free(counts);
    return CLI_OK;
}

/* Of the one model that a command reports on. */
static const char *model_digest;

cli_exit cli_find_digest(const cli_session *session) {
    if (model_digest || !cli_has(session->args, "json")) return CLI_OK;
    kerf_error err;
    const kerf_status status = kerf_model_digest(&model_digest, session->model, &err);
    if (status != KERF_E_UNSUPPORTED || !session->skips_weights) CLI_TRY(cli_status(status, &err));
    cli_phase("digest");
    return CLI_OK;
}

void cli_put_digest(kerf_json *object) { cli_put(object, "model_digest", cli_json_string(model_digest)); }

cli_exit cli_open_engine(cli_session *session) {
    if (session->engine) return CLI_OK;
    kerf_error err;
    CLI_TRY(
        cli_flag_status(session, kerf_engine_open(&session->engine, session->model, &session->options, &err), &err));
    cli_console_clear();
    const kerf_engine_info *info = kerf_engine_describe(session->engine);
    cli_phase_part("graph", info->graph_ns);
    cli_phase_part("plans", info->plan_ns);
    cli_phase_part("weights", info->weights_ns);
    cli_phase("device");
    CLI_TRY(cli_find_digest(session));
    for (size_t i = 0; i < info->share_count; i++) {
        const kerf_identity *device = info->shares[i]->device;
        cli_detail("device: %s:%u, %s, %s", kerf_backend_name(device->backend), device->index, device->name,
                   device->fingerprint);
    }
    cli_detail("engine: %s --threads %u --chunk %u --context %u --kv-cache-dtype %s; system_fingerprint %s",
               info->placement, info->threads, info->chunk, info->context, info->kv_cache_dtype,
               info->system_fingerprint);
    return cli_has(session->args, "verbose") ? describe_picks(session->engine) : CLI_OK;
}

cli_exit cli_list_digests(const kerf_json **out, cli_session *session) {
    kerf_json *digests = cli_json_object();
    const char *own;
    kerf_error err;
    *out = digests;
    CLI_TRY(cli_status(kerf_model_digest(&own, session->model, &err), &err));
    cli_put(digests, "", cli_json_string(own));
    if (!*session->adapters) return CLI_OK;
    CLI_TRY(cli_open_engine(session));
    char name[KERF_ADAPTER_NAME_LIMIT + 1], digest[KERF_DIGEST_SIZE];
    for (size_t i = 0; kerf_engine_adapter_name(name, session->engine, i); i++) {
        CLI_TRY(cli_status(kerf_engine_digest(digest, session->engine, name, &err), &err));
        cli_put(digests, name, cli_json_string(digest));
    }
    return CLI_OK;
}

void cli_put_reproducibility(kerf_json *object, const kerf_engine *engine) {
    const kerf_engine_info *info = kerf_engine_describe(engine);
    cli_put_digest(object);
    cli_put(object, "system_fingerprint", cli_json_string(info->system_fingerprint));
    cli_put(object, "reproducible", cli_json_bool(info->reproducible));
}
