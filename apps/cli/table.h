/* Text tables whose columns are as wide as their contents. */
#ifndef KERF_CLI_TABLE_H
#define KERF_CLI_TABLE_H

#include "cli/io.h"

enum { CLI_COLUMN_LIMIT = 12 };

typedef struct {
    const char *align; /* a letter a column: 'l' or 'r' */
    kerf_json *rows;
} cli_table;

/* Tabs separate a row's cells. A row with no tab is a heading, which may be of any width. */
void cli_table_add(cli_table *table, const char *format, ...) KERF_PRINTF(2, 3);

/* Prints the rows, and releases them. */
void cli_table_print(cli_table *table);

#endif
