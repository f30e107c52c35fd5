#include <string.h>
#include <strings.h>

#include "cli/session.h"

static const cli_flag flags[] = {
    {"output", CLI_TEXT, "FILE", "the bundle that merge writes", .letter = 'o'},
    {0},
};

static const cli_flag compile_flags[] = {
    {"for", CLI_TEXT, "FINGERPRINT", .help = "compile for this kind of GPU, such as cuda_sm90a; none need be here"},
    {"model", CLI_TEXT, "MODEL", .help = "whose kernels to compile"},
    {"arithmetic", CLI_CHOICE, "auto|universal|native", .help = "as the model will be run"},
    {"quant", CLI_TEXT, "TYPE", .help = "as the model will be run"},
    {"kv-cache-dtype", CLI_CHOICE, "f16|bf16|q8_0|fp8|q4_0", .help = "as the model will be run"},
    {"gpu-layers", CLI_TEXT, "N[,N...]", .help = "as the model will be run"},
    {"cpu-experts", CLI_TEXT, "N", .help = "as the model will be run"},
    {"chunk", CLI_INTEGER, "N", "as the model will be run", 1, .max = KERF_CHUNK_LIMIT},
    {"max-sequences", CLI_INTEGER, "N", "as the model will be run", 1, .max = KERF_SEQUENCE_LIMIT},
    {"draft", CLI_TEXT, "none|ngram|mtp", .help = "as the model will be run"},
    {0},
};

/* What a bundle is compared with. */
static const cli_flag machine_flags[] = {
    {"device", CLI_TEXT, "NAME", .help = "auto (the default), cpu, cuda or cuda:N"},
    {"threads", CLI_INTEGER, "N", "CPU threads", 1, CLI_THREAD_LIMIT, 't'},
    {"isa", CLI_CHOICE, "portable|avx2|avx512|neon", .help = "the highest instruction set to use"},
    {0},
};

static kerf_json *section_json(const kerf_bundle_section *section) {
    kerf_json *out = cli_json_object();
    cli_put(out, "fingerprint", cli_json_string(section->fingerprint));
    cli_put(out, "part", cli_json_string(section->part));
    cli_put(out, "cores", cli_json_count(section->cores));
    cli_put(out, "threads", cli_json_count(section->threads));
    cli_put(out, "entries", cli_json_count(section->entries));
    cli_put(out, "stale_entries", cli_json_count(section->stale_entries));
    cli_put(out, "compiled_kernels", cli_json_count(section->compiled_kernels));
    cli_put(out, "fits", cli_json_bool(section->fits));
    kerf_json *differences = cli_put(out, "differences", cli_json_list());
    for (size_t i = 0; i < section->difference_count; i++) {
        kerf_json *item = cli_push(differences, cli_json_object());
        cli_put(item, "field", cli_json_string(section->differences[i]->field));
        cli_put(item, "bundle", cli_json_string(section->differences[i]->bundle));
        cli_put(item, "machine", cli_json_string(section->differences[i]->machine));
    }
    return out;
}

static void print_section(const kerf_bundle_section *section) {
    if (section->compiled_kernels)
        printf("  %s: %ju compiled kernels", section->fingerprint, (uintmax_t)section->compiled_kernels);
    else
        printf("  %s, part %s, cores %u, threads %u: %ju timings", section->fingerprint, section->part, section->cores,
               section->threads, (uintmax_t)section->entries);
    if (section->stale_entries) printf(", %ju stale", (uintmax_t)section->stale_entries);
    puts(section->fits ? "; fits" : "; does not fit");
    for (size_t i = 0; i < section->difference_count; i++) {
        const kerf_bundle_difference *difference = section->differences[i];
        printf("    %s is %s there and %s here\n", difference->field, difference->bundle, difference->machine);
    }
}

static void add_json(kerf_json *fingerprints, kerf_json *sections, const kerf_bundle_report *report) {
    for (size_t i = 0; i < report->fingerprint_count; i++) {
        bool listed = false;
        for (size_t j = 0; j < kerf_json_count(fingerprints); j++)
            listed |= !strcmp(kerf_json_text(kerf_json_at(fingerprints, j)), report->fingerprints[i]);
        if (!listed) cli_push(fingerprints, cli_json_string(report->fingerprints[i]));
    }
    for (size_t i = 0; i < report->section_count; i++) cli_push(sections, section_json(report->sections[i]));
}

static cli_exit show(const cli_args *args, const char *const *paths, size_t count, const kerf_engine_options *options) {
    kerf_json *out = cli_json_object();
    kerf_json *fingerprints = cli_put(out, "fingerprints", cli_json_list());
    kerf_json *sections = cli_put(out, "sections", cli_json_list());
    cli_exit result = CLI_OK;
    for (size_t i = 0; i < count; i++) {
        kerf_bundle_report *report;
        kerf_error err;
        result = cli_status(kerf_bundle_show(&report, paths[i], options, &err), &err);
        if (result != CLI_OK) break;
        if (cli_has(args, "json")) {
            add_json(fingerprints, sections, report);
        } else {
            printf("%s (format %u)\n", paths[i], report->version);
            for (size_t j = 0; j < report->section_count; j++) print_section(report->sections[j]);
        }
        kerf_bundle_report_free(report);
    }
    if (result == CLI_OK && cli_has(args, "json")) cli_print_json(out);
    return result;
}

static cli_exit compile(cli_session *session) {
    kerf_error err;
    session->options.device = cli_text(session->args, "for", NULL);
    CLI_TRY(cli_flag_status(session, kerf_bundle_compile(session->model, &session->options, &err), &err));
    cli_console_clear();
    return CLI_OK;
}

static cli_exit bundle(const cli_args *args) {
    const char *action = args->operands[0], *output = cli_text(args, "output", NULL);
    const char *const *paths = args->operands + 1;
    const size_t count = args->operand_count - 1;
    const char *kinds = cli_text(args, "for", "");
    char first_kind[sizeof(kerf_identity){0}.fingerprint];
    snprintf(first_kind, sizeof first_kind, "%.*s", (int)strcspn(kinds, ", "), kinds);
    const kerf_engine_options options = {
        .size = sizeof options,
        .device = cli_text(args, "device", cli_has(args, "for") ? first_kind : NULL),
        .isa = cli_text(args, "isa", NULL),
        .threads = (uint32_t)cli_integer(args, "threads", 0),
        .log = cli_log,
    };
    const bool compiles = strcasecmp(action, "export") == 0 && cli_has(args, "for") && cli_has(args, "model");
    for (const cli_flag *flag = compile_flags; flag->name && !compiles; flag++)
        if (cli_has(args, flag->name))
            return cli_misuse(args->command, "--%s is for export, with both --for and --model", flag->name);
    kerf_error err;
    if (strcasecmp(action, "merge") == 0) {
        if (!output) return cli_misuse(args->command, "merge needs --output FILE");
        CLI_TRY(cli_status(kerf_bundle_merge(output, paths, count, &err), &err));
        return show(args, &output, 1, &options);
    }
    if (output) return cli_misuse(args->command, "only merge takes --output");
    if (strcasecmp(action, "export") == 0) {
        if (count > 1) return cli_misuse(args->command, "export writes one file");
        if (compiles) CLI_TRY(cli_with_named_model(args, cli_text(args, "model", NULL), compile));
        CLI_TRY(cli_status(kerf_bundle_export(paths[0], &options, &err), &err));
    } else if (strcasecmp(action, "import") == 0) {
        CLI_TRY(cli_status(kerf_bundle_import(paths, count, &options, &err), &err));
    } else if (strcasecmp(action, "show") != 0) {
        return cli_misuse(args->command, "the action is export, import, merge or show, not '%s'", action);
    }
    return show(args, paths, count, &options);
}

const cli_command cli_bundle = {
    .name = "bundle",
    .summary = "Export, import, merge or show files of timings and compiled kernels",
    .operands = {"export|import|merge|show", "FILE..."},
    .sections = {{"Compiling before an export", compile_flags},
                 {"Merging", flags},
                 {"Machine to compare with", machine_flags},
                 {"Output", cli_output_flags}},
    .run = bundle,
};
