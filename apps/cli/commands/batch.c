/* `kerf batch`: the flags and the files around apps/server/batch. */
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/file.h"
#include "cli/session.h"
#include "server/batch/batch.h"

enum { SEQUENCES = 32, ERRORS_SHOWN = 20 };
static const size_t input_limit = (size_t)4 << 30;

static const cli_flag flags[] = {
    {"output", CLI_TEXT, "FILE", "append the results here, and skip those that it has (default: stdout)",
     .letter = 'o'},
    {"max-sequences", CLI_INTEGER, "N", "replies made at once (default 32)", 1, .max = KERF_SEQUENCE_LIMIT},
    {"no-model-defaults", CLI_SWITCH, .help = "ignore the sampling settings in the model's files"},
    {"verbose", CLI_SWITCH, .help = "log settings and timings on stderr", .letter = 'v'},
    {0},
};

typedef struct {
    const char *input_path, *output_path;
    char *errors_path; /* NULL with no --output; the file is made at the first error */
    kerf_buffer input;
    srv_batch batch;
    FILE *output, *errors;
    size_t answered, failed;
    kerf_json *warned; /* has the lists of ignored fields that were named */
    cli_exit result;   /* of writing */
} job;

static bool is_same_file(const char *a, const char *b) {
    kerf_file_identity left, right;
    return kerf_file_identify(&left, a) && kerf_file_identify(&right, b) && left.device == right.device &&
           left.inode == right.inode;
}

/* Leaves the file ready for the next line. */
static cli_exit read_results(job *self, size_t size) {
    const char *path = self->output_path;
    kerf_mapping file;
    kerf_error err;
    size_t kept = 0;
    CLI_TRY(cli_status(kerf_file_map(&file, path, &err), &err));
    const kerf_status status =
        srv_batch_resume(&kept, &self->batch, (kerf_str){(const char *)file.data, file.size}, path, &err);
    const bool lacks_ending = status == KERF_OK && kept > 0 && file.data[kept - 1] != '\n';
    kerf_file_unmap(&file);
    CLI_TRY(cli_status(status, &err));
    if (kept < size && ftruncate(fileno(self->output), (off_t)kept) != 0)
        return cli_fail("cannot write %s: %s", path, strerror(errno));
    if (lacks_ending) fputc('\n', self->output);
    cli_note("%s has %zu of the %zu results already.", path, self->batch.done, self->batch.count);
    return CLI_OK;
}

/* The results are only ever appended to, and errors have a file of their own, so that the next run can try those
   requests again without rewriting anything. */
static cli_exit open_output(job *self) {
    const char *path = self->output_path;
    const size_t stem = strlen(path) - (kerf_str_ends(kerf_str_of(path), kerf_str_of(".jsonl")) ? strlen(".jsonl") : 0);
    cli_need(asprintf(&self->errors_path, "%.*s.errors.jsonl", (int)stem, path) < 0 ? NULL : self);
    if (is_same_file(self->input_path, path) || is_same_file(self->input_path, self->errors_path))
        return cli_fail("%s would be written to: give another --output", self->input_path);
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return cli_fail("%s is not a regular file; without --output, the results go to stdout", path);
    self->output = fopen(path, "abe");
    if (!self->output) return cli_fail("cannot write %s: %s", path, strerror(errno));
    if (flock(fileno(self->output), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return cli_fail("another kerf batch is writing %s", path);
    if (fstat(fileno(self->output), &info) != 0) return cli_fail("cannot read %s: %s", path, strerror(errno));
    if (info.st_size > 0) CLI_TRY(read_results(self, (size_t)info.st_size));
    if (unlink(self->errors_path) == 0 || errno == ENOENT) return CLI_OK;
    return cli_fail("cannot replace %s: %s", self->errors_path, strerror(errno));
}

static cli_exit write_line(job *self, kerf_str line, bool is_error) {
    if (!self->output_path) {
        cli_console_clear();
        cli_write(stdout, line.data, line.size);
        return cli_flush();
    }
    if (is_error && !self->errors) CLI_TRY(cli_create(&self->errors, self->errors_path));
    FILE *file = is_error ? self->errors : self->output;
    if (fwrite(line.data, 1, line.size, file) == line.size && fflush(file) == 0) return CLI_OK;
    return cli_fail("cannot write %s: %s", is_error ? self->errors_path : self->output_path, strerror(errno));
}

static void show_progress(const job *self) {
    cli_progress(NULL, "requests", self->batch.done + self->answered + self->failed, self->batch.count);
}

static bool take_result(void *user, const srv_batch_request *request, const srv_result *result, kerf_str line) {
    job *self = user;
    const bool is_error = result->problem.status;
    self->result = write_line(self, line, is_error);
    self->answered += !is_error, self->failed += is_error;
    if (is_error && self->failed <= ERRORS_SHOWN)
        cli_note("%s:%zu: %s", self->input_path, request->line, result->problem.message);
    if (result->ignored.size && !kerf_json_find(self->warned, result->ignored.data) &&
        kerf_json_count(self->warned) < ERRORS_SHOWN) {
        cli_put(self->warned, result->ignored.data, NULL);
        cli_note("%s:%zu: warning: these fields have no effect: %s", self->input_path, request->line,
                 result->ignored.data);
    }
    show_progress(self);
    return self->result == CLI_OK;
}

static cli_exit answer_rest(job *self, cli_session *session) {
    CLI_TRY(cli_open_engine(session));
    srv_server *server;
    kerf_error err;
    const char *name = session->args->operands[0];
    CLI_TRY(cli_status(srv_open_direct(&server, name, session->model, session->engine, &err), &err));
    show_progress(self);
    const kerf_status status =
        srv_batch_run(&self->batch, server, session->options.max_sequences, take_result, self, &err);
    srv_free(server);
    CLI_TRY(cli_status(status, &err));
    return self->result;
}

/* All that can be wrong with the files as a whole shows before any weights load, unless adapters have names. */
static cli_exit run_job(job *self, cli_session *session) {
    const kerf_json *digests;
    kerf_error err;
    CLI_TRY(cli_status(kerf_file_read_text(&self->input, self->input_path, input_limit, &err), &err));
    CLI_TRY(cli_list_digests(&digests, session));
    CLI_TRY(cli_status(srv_batch_read(&self->batch, kerf_str_in(&self->input), self->input_path, digests, &err), &err));
    if (self->output_path) CLI_TRY(open_output(self));
    if (self->batch.done < self->batch.count) CLI_TRY(answer_rest(self, session));
    if (self->output && (fflush(self->output) != 0 || fsync(fileno(self->output)) != 0))
        return cli_fail("cannot write %s: %s", self->output_path, strerror(errno));
    const size_t done = self->batch.done + self->answered;
    if (self->failed == 0) {
        cli_note("%zu of %zu requests are answered.", done, self->batch.count);
        return CLI_OK;
    }
    if (!self->errors_path) return cli_fail("%zu of %zu requests failed", self->failed, self->batch.count);
    return cli_fail("%zu of %zu requests failed, as %s says. The same command tries those again.", self->failed,
                    self->batch.count, self->errors_path);
}

static cli_exit batch_model(cli_session *session) {
    const uint32_t sequences = (uint32_t)cli_integer(session->args, "max-sequences", SEQUENCES);
    session->options.max_sequences = sequences;
    session->options.max_queue = (uint64_t)sequences * sequences; /* each request may queue as many choices as run */
    const char *input = session->args->operands[1];
    job self = {.input_path = strcmp(input, "-") == 0 ? "/dev/stdin" : input,
                .output_path = cli_text(session->args, "output", NULL),
                .warned = cli_json_object()};
    const cli_exit result = run_job(&self, session);
    if (self.output) fclose(self.output);
    if (self.errors) fclose(self.errors);
    free(self.errors_path);
    srv_batch_free(&self.batch);
    kerf_buffer_free(&self.input);
    return result;
}

static cli_exit batch(const cli_args *args) { return cli_with_model(args, batch_model); }

const cli_command cli_batch = {
    .name = "batch",
    .summary = "Answer a file of requests in OpenAI's batch format",
    .operands = {"MODEL", "FILE"},
    .sections = {{"Batch", flags}, {"Engine", cli_engine_flags}},
    .run = batch,
    .chooses_adapters = true,
};
