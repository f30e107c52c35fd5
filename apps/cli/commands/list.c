#include <time.h>

#include "cli/table.h"
#include "kerf/cache.h"

static void print_json(const kerf_cached_models *cached) {
    kerf_json *list = cli_json_list();
    for (size_t i = 0; i < cached->count; i++) {
        const kerf_cached_model *model = cached->models[i];
        kerf_json *item = cli_push(list, cli_json_object());
        cli_put(item, "name", cli_json_string(model->name));
        cli_put(item, "path", cli_json_string(model->path));
        cli_put(item, "format", cli_json_string(model->format));
        cli_put(item, "commit", cli_json_string(model->commit));
        cli_put(item, "bytes", cli_json_count(model->bytes));
        cli_put(item, "modified", cli_json_integer(model->modified));
    }
    cli_print_json(list);
}

static void print_text(const kerf_cached_models *cached) {
    cli_table table = {.align = "llrl"};
    if (cached->count)
        cli_table_add(&table, "name\tformat\tsize\tdownloaded");
    else
        cli_note("The cache has no models. 'kerf pull MODEL' downloads one.");
    for (size_t i = 0; i < cached->count; i++) {
        const kerf_cached_model *model = cached->models[i];
        char date[32] = "";
        struct tm parts;
        if (localtime_r(&(time_t){model->modified}, &parts)) strftime(date, sizeof date, "%Y-%m-%d", &parts);
        cli_table_add(&table, "%s\t%s\t%s\t%s", model->name, model->format, cli_bytes(model->bytes).text, date);
    }
    cli_table_print(&table);
}

static cli_exit list(const cli_args *args) {
    kerf_cached_models *cached;
    kerf_error err;
    CLI_TRY(cli_status(kerf_cache_list(&cached, &err), &err));
    (cli_has(args, "json") ? print_json : print_text)(cached);
    kerf_cached_models_free(cached);
    return CLI_OK;
}

const cli_command cli_list = {
    .name = "list",
    .summary = "List the models that are downloaded",
    .sections = {{"Output", cli_output_flags}},
    .run = list,
};
