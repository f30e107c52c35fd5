#include <signal.h>
#include <sys/stat.h>

#include "cli/io.h"
#include "kerf/kerf.h"

static const cli_flag flags[] = {
    {"quant", CLI_CHOICE, "q4_k_m|q4_k_s|q5_k_m|q5_k_s|q6_k|q8_0|q4_0|q4_1|q5_0|q5_1|f16|bf16|f32",
     .help = "the mix of types (default q4_k_m)"},
    {"threads", CLI_INTEGER, "N", "threads that quantize (default: the physical cores)", 1, 1024, 't'},
    {0},
};

static volatile sig_atomic_t is_stopped;

static void stop(int number) {
    (void)number;
    is_stopped = true;
}

/* A signal cancels the call, which then deletes what it has written. */
static bool go_on(void *user, const char *task, uint64_t done, uint64_t total) {
    return cli_progress(user, task, done, total) && !is_stopped;
}

static cli_exit quantize(const cli_args *args) {
    const char *path = args->operands[1];
    const kerf_quantize_options options = {
        .size = sizeof options,
        .threads = (uint32_t)cli_integer(args, "threads", 0),
        .quant = cli_text(args, "quant", NULL),
        .log = cli_log,
        .progress = go_on,
    };
    const kerf_model_options model_options = {.size = sizeof model_options, .log = cli_log, .progress = cli_progress};
    kerf_model *model = NULL;
    kerf_error err;
    CLI_TRY(cli_status(kerf_model_open(&model, args->operands[0], &model_options, &err), &err));
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < KERF_COUNT(signals); i++)
        if (signal(signals[i], stop) == SIG_IGN) signal(signals[i], SIG_IGN);
    const kerf_status status = kerf_quantize(model, path, &options, &err);
    kerf_model_free(model);
    CLI_TRY(cli_status(status, &err));
    struct stat info = {0};
    stat(path, &info);
    if (!cli_has(args, "json")) {
        printf("%s: %s\n", path, cli_bytes((uint64_t)info.st_size).text);
        return CLI_OK;
    }
    kerf_json *out = cli_json_object();
    cli_put(out, "path", cli_json_string(path));
    cli_put(out, "bytes", cli_json_count((uint64_t)info.st_size));
    cli_print_json(out);
    return CLI_OK;
}

const cli_command cli_quantize = {
    .name = "quantize",
    .summary = "Write a model as a new, quantized GGUF file",
    .operands = {"MODEL", "OUT.gguf"},
    .sections = {{"Quantizing", flags}, {"Output", cli_output_flags}},
    .run = quantize,
};
