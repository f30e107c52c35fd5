#include "cli/io.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const cli_flag cli_output_flags[] = {
    {"json", CLI_SWITCH, .help = "print the result as one line of JSON"},
    {"verbose", CLI_SWITCH, .help = "log settings and timings on stderr", .letter = 'v'},
    {0},
};

void *cli_need(void *allocation) {
    if (!allocation) exit((int)cli_fail("out of memory"));
    return allocation;
}

static bool starts_with(const char *text, size_t size, const char *prefix) {
    return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

static cli_exit check_input(size_t size, FILE *file, const char *name) {
    if (ferror(file)) return cli_fail("cannot read %s: %s", name, strerror(errno));
    if (size > CLI_INPUT_LIMIT) return cli_fail("%s is longer than the limit of %d bytes", name, CLI_INPUT_LIMIT);
    return CLI_OK;
}

static cli_exit accept_input(char *text, size_t *size, FILE *file, const char *name) {
    CLI_TRY(check_input(*size, file, name));
    if (starts_with(text, *size, "\xff\xfe") || starts_with(text, *size, "\xfe\xff"))
        return cli_fail("%s is UTF-16: save it as UTF-8", name);
    if (starts_with(text, *size, "\xef\xbb\xbf")) memmove(text, text + 3, *size -= 3);
    text[*size] = '\0';
    return CLI_OK;
}

static cli_exit hand_over(char **out, char *text, size_t *size, FILE *file, const char *name) {
    const cli_exit result = accept_input(text, size, file, name);
    if (result != CLI_OK) free(text);
    *out = result == CLI_OK ? text : NULL;
    return result;
}

/* Stops one byte past the limit, and leaves room for a NUL. */
static char *read_rest(size_t *size, FILE *file) {
    char *text = NULL;
    size_t capacity = 0;
    for (*size = 0; *size == capacity && *size <= CLI_INPUT_LIMIT;) {
        capacity = capacity >= CLI_INPUT_LIMIT ? capacity + 1 : capacity ? 2 * capacity : 1 << 16;
        text = cli_need(realloc(text, capacity + 1));
        *size += fread(text + *size, 1, capacity - *size, file);
    }
    return text;
}

static cli_exit read_all(char **out, size_t *size, FILE *file, const char *name) {
    return hand_over(out, read_rest(size, file), size, file, name);
}

cli_exit cli_read_stdin(char **out, size_t *size) {
    if (isatty(STDIN_FILENO)) cli_note("Reading from the terminal; Ctrl-D ends the input.");
    return read_all(out, size, stdin, "stdin");
}

cli_exit cli_read_exact_text(char **out, size_t *size) {
    CLI_TRY(cli_read_stdin(out, size));
    if (memmem(*out, *size, "\r\n", 2)) cli_note("stdin has CRLF line endings, which give other tokens than LF.");
    return CLI_OK;
}

cli_exit cli_read_line(char **out, size_t *size) {
    size_t capacity = 256;
    char *text = cli_need(malloc(capacity));
    *size = 0;
    for (int byte = 0; byte != '\n' && *size <= CLI_INPUT_LIMIT && (byte = getc_unlocked(stdin)) != EOF;) {
        if (*size + 1 == capacity) text = cli_need(realloc(text, capacity *= 2));
        text[(*size)++] = (char)byte;
    }
    if (ferror(stdin) && errno == EINTR) clearerr(stdin), *size = 0;
    return hand_over(out, text, size, stdin, "stdin");
}

cli_exit cli_read_file(char **out, size_t *size, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return cli_fail("cannot read %s: %s", path, strerror(errno));
    const cli_exit result = read_all(out, size, file, path);
    fclose(file);
    return result;
}

cli_exit cli_read_bytes(char **out, size_t *size, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return cli_fail("cannot read %s: %s", path, strerror(errno));
    char *bytes = read_rest(size, file);
    const cli_exit result = check_input(*size, file, path);
    fclose(file);
    if (result != CLI_OK) free(bytes);
    *out = result == CLI_OK ? bytes : NULL;
    return result;
}

cli_exit cli_flush(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return CLI_OK;
    return cli_fail("cannot write to stdout: %s", strerror(errno));
}

cli_exit cli_create(FILE **out, const char *path) {
    *out = path ? fopen(path, "wb") : NULL;
    return path && !*out ? cli_fail("cannot write %s: %s", path, strerror(errno)) : CLI_OK;
}

cli_exit cli_close(FILE *file, const char *path) {
    if (!file) return CLI_OK;
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? cli_fail("cannot write %s: %s", path, strerror(errno)) : CLI_OK;
}

static kerf_json_doc results;

kerf_json *cli_put(kerf_json *object, const char *key, kerf_json *value) {
    kerf_json_put(&results, object, key, value);
    cli_need(results.failed ? NULL : object);
    return value;
}

kerf_json *cli_push(kerf_json *list, kerf_json *value) {
    kerf_json_push(&results, list, value);
    cli_need(results.failed ? NULL : list);
    return value;
}

kerf_json *cli_json_object(void) { return cli_need(kerf_json_new_object(&results)); }
kerf_json *cli_json_list(void) { return cli_need(kerf_json_new_array(&results)); }
kerf_json *cli_json_bool(bool value) { return cli_need(kerf_json_new_bool(&results, value)); }
kerf_json *cli_json_count(uint64_t value) { return cli_need(kerf_json_new_uint(&results, value)); }
kerf_json *cli_json_integer(int64_t value) { return cli_need(kerf_json_new_int(&results, value)); }
kerf_json *cli_json_string(const char *text) { return text ? cli_json_text(text, strlen(text)) : NULL; }

kerf_json *cli_json_text(const char *text, size_t size) {
    return cli_need(kerf_json_new_scalar(&results, KERF_JSON_STRING, text, size));
}

kerf_json *cli_json_real(double value) {
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    return isfinite(value) ? cli_need(kerf_json_new_scalar(&results, KERF_JSON_REAL, text, strlen(text))) : NULL;
}

kerf_json *cli_json_hex(uint64_t value) {
    char text[17];
    snprintf(text, sizeof text, "%016" PRIx64, value);
    return cli_json_string(text);
}

kerf_json *cli_json_ids(const int32_t *ids, size_t count) {
    kerf_json *list = cli_json_list();
    for (size_t i = 0; i < count; i++) cli_push(list, cli_json_count((uint64_t)ids[i]));
    return list;
}

static kerf_json *physical_json(const kerf_identity *identity) {
    char uuid[2 * sizeof identity->physical.uuid + 1];
    for (size_t i = 0; i < sizeof identity->physical.uuid; i++)
        snprintf(uuid + 2 * i, 3, "%02x", identity->physical.uuid[i]);
    kerf_json *out = cli_json_object();
    cli_put(out, "pci_address", cli_json_string(identity->physical.pci_address));
    cli_put(out, "vendor", cli_json_count(identity->physical.vendor));
    cli_put(out, "uuid", cli_json_string(uuid));
    return out;
}

kerf_json *cli_json_identity(const kerf_identity *identity) {
    kerf_json *out = cli_json_object();
    cli_put(out, "backend", cli_json_string(kerf_backend_name(identity->backend)));
    cli_put(out, "index", cli_json_count(identity->index));
    cli_put(out, "name", cli_json_string(identity->name));
    cli_put(out, "fingerprint", cli_json_string(identity->fingerprint));
    cli_put(out, "part", cli_json_string(identity->part));
    cli_put(out, "cores", cli_json_count(identity->cores));
    cli_put(out, "physical", identity->physical.present ? physical_json(identity) : NULL);
    return out;
}

void cli_print_json(const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    cli_console_clear();
    cli_write(stdout, cli_need(text.failed ? NULL : text.data), text.size);
    putchar('\n');
    kerf_buffer_free(&text);
}
