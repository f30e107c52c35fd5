#ifndef KERF_STRUCTURE_H
#define KERF_STRUCTURE_H
#include "kerf/request.h"
typedef struct kerf_parser kerf_parser;
enum { KERF_SCHEMA_SIZE_LIMIT = 1 << 20, KERF_TOOLS_SIZE_LIMIT = 4 << 20 };
enum {
    KERF_STRUCTURE_CALL_REQUIRED = 1 << 0,
    KERF_STRUCTURE_ONE_CALL = 1 << 1,
    KERF_STRUCTURE_IGNORE_STRICT = 1 << 2,
};
typedef struct {
    uint32_t size;
    uint32_t flags;
    const char *schema;
    size_t schema_size;
    const char *tools;
    size_t tools_size;
    const char *tool_name;
} kerf_structure_options;
KERF_API kerf_status kerf_structure_compile(kerf_structure **out, const kerf_model *model,
                                            const kerf_structure_options *options, kerf_error *err);
KERF_API void kerf_structure_free(kerf_structure *structure);
typedef enum {
    KERF_PART_CONTENT = 1,
    KERF_PART_REASONING = 2,
    KERF_PART_CALL = 3,
    KERF_PART_ARGUMENTS = 4,
} kerf_part_kind;
typedef struct {
    kerf_part_kind kind;
    uint32_t call;
    const char *text;
    size_t text_size;
} kerf_part;
KERF_API kerf_status kerf_parser_open(kerf_parser **out, const kerf_structure *structure, const int32_t *prompt,
                                      size_t prompt_count, kerf_error *err);
KERF_API kerf_status kerf_parser_push(const kerf_part **parts, size_t *count, kerf_parser *parser, const char *text,
                                      size_t size, kerf_finish finish, kerf_error *err);
KERF_API void kerf_parser_free(kerf_parser *parser);
#endif
