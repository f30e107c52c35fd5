/* Replies with a structure: text that fits a schema or a grammar, tool calls, and reasoning.

   Compile a structure, set it in kerf_request_options, and push each event's text to a parser:
       kerf_parser_push(&parts, &count, parser, event->text, event->text_size, event->finish, err); */
#ifndef KERF_STRUCTURE_H
#define KERF_STRUCTURE_H

#include "kerf/request.h"

typedef struct kerf_parser kerf_parser;

enum { KERF_SCHEMA_SIZE_LIMIT = 1 << 20, KERF_TOOLS_SIZE_LIMIT = 4 << 20 };

enum {
    KERF_STRUCTURE_CALL_REQUIRED = 1 << 0, /* the reply is tool calls, and their arguments fit the tools' schemas */
    KERF_STRUCTURE_ONE_CALL = 1 << 1,      /* the reply has at most one call */
    KERF_STRUCTURE_IGNORE_STRICT = 1 << 2, /* a tool's "strict" has no effect */
    KERF_STRUCTURE_KNOWN_NAMES = 1 << 3,   /* calls name only these tools, though the prompt may list more */
};

typedef struct {
    uint32_t size;
    uint32_t flags;
    const char *schema; /* a JSON Schema that the content must fit; {"type":"object"} is any object */
    size_t schema_size;
    /* A JSON array of tools, each {"name", "parameters"}, alone or as the "function" of an object. The calls of one
       with "strict": true fit its parameters. Leave it NULL if the model is not to call any. */
    const char *tools;
    size_t tools_size;
    const char *tool_name; /* the reply is one call of this tool */
    const char *regex;     /* in place of a schema: a regular expression that all of the content must match */
    size_t regex_size;
    const char *grammar; /* in place of a schema: a grammar in GBNF */
    size_t grammar_size;
    uint64_t reasoning_budget; /* most tokens of reasoning, after which it is closed; 0 for no limit */
} kerf_structure_options;

/* A structure is immutable, and requests, parsers and threads may share it. With no constraint and no tools, it only
   separates reasoning from content. Every failure but KERF_E_MEMORY is caused by the options: an unsupported keyword,
   a schema that nothing fits, a limit, or a tool call that cannot be constrained in the model's format. */
KERF_API kerf_status kerf_structure_compile(kerf_structure **out, const kerf_model *model,
                                            const kerf_structure_options *options, kerf_error *err);

/* The structure's approximate size, which grows as it caches the token masks that its requests need. */
KERF_API size_t kerf_structure_bytes(const kerf_structure *structure);

/* Call it at any time before the model is freed: the structure's requests and parsers keep it alive. */
KERF_API void kerf_structure_free(kerf_structure *structure);

typedef enum {
    KERF_PART_CONTENT = 1,
    KERF_PART_REASONING = 2,
    KERF_PART_CALL = 3,      /* a call begins, and the text is the tool's whole name */
    KERF_PART_ARGUMENTS = 4, /* a piece of the JSON of the latest call's arguments */
} kerf_part_kind;

typedef struct {
    kerf_part_kind kind;
    uint32_t call;    /* which call of the reply, from 0 */
    const char *text; /* whole UTF-8, never empty; a NUL follows */
    size_t text_size;
} kerf_part;

/* A parser serves one reply, on one thread at a time. The prompt's end says if the reply starts inside reasoning. */
KERF_API kerf_status kerf_parser_open(kerf_parser **out, const kerf_structure *structure, const int32_t *prompt,
                                      size_t prompt_count, kerf_error *err);

/* Takes whole UTF-8, and gives `*count` parts, valid until the next call. `finish` is KERF_FINISH_NONE until the last
   piece. The parts, with neighbours of one kind joined, do not depend on how the text is split. A reply that is
   malformed or cut off is no error: run a call only if its arguments are a JSON object, which unfinished ones never
   are. Give KERF_FINISH_LENGTH after a stop string, to drop a partial marker. The only error is KERF_E_MEMORY. */
KERF_API kerf_status kerf_parser_push(const kerf_part **parts, size_t *count, kerf_parser *parser, const char *text,
                                      size_t size, kerf_finish finish, kerf_error *err);

KERF_API void kerf_parser_free(kerf_parser *parser);

#endif
