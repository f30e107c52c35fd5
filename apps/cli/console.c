#include "cli/console.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/os/clock.h"

enum { BAR_CELLS = 24, LINE_LIMIT = 256 };

/* Tasks that count past this count bytes, and show them. */
enum { BYTE_TASK_TOTAL = 1 << 20 };

/* In seconds. A task that ends within the delay shows nothing. */
static const double bar_delay = 0.2, bar_period = 0.1, line_period = 5;

static struct {
    bool verbose, has_terminal, bar_shows;
    char task[LINE_LIMIT];
    double started_at, next_at;
    uint64_t started_from;
    double first_phase_at, phase_at;
} console;

static double now_seconds(void) { return (double)kerf_now_ns() * 1e-9; }

void cli_console_start(bool verbose) {
    const char *terminal = getenv("TERM");
    console.verbose = verbose;
    console.first_phase_at = console.phase_at = now_seconds();
    console.has_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void cli_console_clear(void) {
    if (console.bar_shows) fputs("\r\033[K", stderr);
    console.bar_shows = false;
}

/* Writes text with its control characters escaped, including U+0080 to U+009F, which terminals also obey. */
static void write_inert(FILE *stream, const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    size_t written = 0;
    for (size_t i = 0; i < size; i++) {
        const bool is_wide = bytes[i] == 0xc2 && i + 1 < size && (bytes[i + 1] & 0xe0) == 0x80;
        if (!is_wide && bytes[i] != 0x7f && (bytes[i] >= ' ' || bytes[i] == '\n' || bytes[i] == '\t')) continue;
        fprintf(stream, "%.*s\\u%04x", (int)(i - written), text + written, bytes[i + is_wide]);
        written = i + is_wide + 1;
    }
    fwrite(text + written, 1, size - written, stream);
}

void cli_write(FILE *stream, const char *text, size_t size) {
    if (isatty(fileno(stream)))
        write_inert(stream, text, size);
    else
        fwrite(text, 1, size, stream);
}

/* A message may quote a model's files, and a log may be shown on a terminal later. */
static void print_line(const char *prefix, const char *format, va_list values) {
    cli_console_clear();
    char line[8192];
    const size_t start = (size_t)snprintf(line, sizeof line, "%s", prefix);
    vsnprintf(line + start, sizeof line - start, format, values);
    const size_t size = strlen(line);
    line[size] = '\n';
    write_inert(stderr, line, size + 1);
}

void cli_note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line("", format, values);
    va_end(values);
}

void cli_detail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (console.verbose) print_line("", format, values);
    va_end(values);
}

cli_exit cli_fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_line("kerf: ", format, values);
    va_end(values);
    return CLI_FAILED;
}

cli_exit cli_status(kerf_status status, const kerf_error *err) {
    return status == KERF_OK ? CLI_OK : cli_fail("%s", err->message);
}

void cli_phase_part(const char *name, uint64_t ns) {
    console.phase_at += (double)ns * 1e-9;
    cli_detail("phase: %-12s %10.3f ms", name, (double)ns * 1e-6);
}

static void end_phase(const char *name, double now) {
    cli_phase_part(name, (uint64_t)(fmax(now - console.phase_at, 0) * 1e9));
}

void cli_phase(const char *name) { end_phase(name, now_seconds()); }

void cli_phases_end(const char *name) {
    const double now = now_seconds();
    end_phase(name, now);
    cli_detail("wall time: %19.3f ms", (now - console.first_phase_at) * 1e3);
}

void cli_log(void *user, kerf_log_level level, const char *message) {
    (void)user;
    if (level == KERF_LOG_WARNING)
        cli_note("kerf: warning: %s", message);
    else
        (level == KERF_LOG_INFO ? cli_note : cli_detail)("%s", message);
}

cli_size cli_bytes(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 999.95; unit++) value /= 1000;
    cli_size size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, value, units[unit]);
    return size;
}

static void describe_amount(char *out, size_t capacity, uint64_t done, uint64_t total, double now) {
    const double rate = (double)(done - console.started_from) / (now - console.started_at);
    if (total == 0)
        snprintf(out, capacity, "%s", cli_bytes(done).text);
    else if (total < BYTE_TASK_TOTAL)
        snprintf(out, capacity, "%" PRIu64 " of %" PRIu64, done, total);
    else
        snprintf(out, capacity, "%s of %s, %s/s", cli_bytes(done).text, cli_bytes(total).text,
                 cli_bytes((uint64_t)rate).text);
}

/* A line that wrapped could not be erased, so the task's name gives way first, and then the amount. */
static void draw_bar(const char *amount, double share) {
    struct winsize window = {0};
    const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col - 1 : 79;
    char cells[BAR_CELLS + 1] = {0}, line[2 * LINE_LIMIT];
    for (int i = 0; i < BAR_CELLS; i++) cells[i] = i + 1 <= share * BAR_CELLS ? '#' : '-';
    const int room = columns - BAR_CELLS - (int)strlen(" [] 100% ") - (int)strlen(amount);
    snprintf(line, sizeof line, "%.*s [%s] %3d%% %s", room > 0 ? room : 0, console.task, cells, (int)(100 * share),
             amount);
    fputc('\r', stderr);
    write_inert(stderr, line, strnlen(line, (size_t)columns));
    fputs("\033[K", stderr);
    console.bar_shows = true;
}

bool cli_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user;
    const double now = now_seconds();
    if (strncmp(task, console.task, sizeof console.task - 1) != 0 || done < console.started_from) {
        snprintf(console.task, sizeof console.task, "%s", task);
        console.started_at = now;
        console.started_from = done;
        console.next_at = now + (console.has_terminal ? bar_delay : line_period);
    }
    if (total > 0 && done >= total) {
        cli_console_clear();
        console.task[0] = '\0';
    } else if (now >= console.next_at) {
        console.next_at = now + (console.has_terminal ? bar_period : line_period);
        char amount[96];
        describe_amount(amount, sizeof amount, done, total, now);
        if (console.has_terminal)
            draw_bar(amount, total ? (double)done / (double)total : 0);
        else
            cli_note("%s: %s", task, amount);
    }
    return true;
}
