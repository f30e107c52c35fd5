#include "cli/table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void cli_table_add(cli_table *table, const char *format, ...) {
    va_list values;
    va_start(values, format);
    char *row;
    const int size = vasprintf(&row, format, values);
    va_end(values);
    cli_need(size < 0 ? NULL : row);
    if (!table->rows) table->rows = cli_json_list();
    cli_push(table->rows, cli_json_string(row));
    free(row);
}

static void measure_row(int *widths, const char *cell) {
    for (int column = 0; cell && column < CLI_COLUMN_LIMIT; column++) {
        const int size = (int)strcspn(cell, "\t");
        if (size > widths[column]) widths[column] = size;
        cell = cell[size] ? cell + size + 1 : NULL;
    }
}

/* Padding is owed until a cell needs it, so that no line ends in spaces. */
static void print_row(const char *align, const int *widths, const char *cell) {
    for (int column = 0, owed = 0; cell && align[column]; column++) {
        const int size = (int)strcspn(cell, "\t"), spare = widths[column] - size;
        if (align[column] == 'r') owed += spare;
        if (size > 0) printf("%*s%.*s", owed, "", size, cell);
        owed = (size > 0 ? 0 : owed) + (align[column] == 'r' ? 0 : spare) + (widths[column] ? 2 : 0);
        cell = cell[size] ? cell + size + 1 : NULL;
    }
}

void cli_table_print(cli_table *table) {
    const size_t count = table->rows ? kerf_json_count(table->rows) : 0;
    int widths[CLI_COLUMN_LIMIT] = {0};
    for (size_t i = 0; i < count; i++) {
        const char *row = kerf_json_text(kerf_json_at(table->rows, i));
        if (strchr(row, '\t')) measure_row(widths, row);
    }
    cli_console_clear();
    for (size_t i = 0; i < count; i++) {
        const char *row = kerf_json_text(kerf_json_at(table->rows, i));
        if (strchr(row, '\t'))
            print_row(table->align, widths, row);
        else
            fputs(row, stdout);
        putchar('\n');
    }
    table->rows = NULL;
}
