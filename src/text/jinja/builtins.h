/* Filters, tests, methods and global functions. */
#ifndef KERF_TEXT_JINJA_BUILTINS_H
#define KERF_TEXT_JINJA_BUILTINS_H

#include "text/jinja/value.h"

enum { JINJA_PARAMETER_LIMIT = 4 };

typedef struct {
    jinja_value positional; /* a tuple */
    jinja_dict named;
} jinja_arguments;

typedef struct {
    jinja_value self;                       /* what is filtered or tested, or a method's object */
    jinja_value arg[JINJA_PARAMETER_LIMIT]; /* in the order of the parameters; absent if not given */
    const jinja_arguments *all;
    int variant;
} jinja_call;

typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(jinja_run *run, const jinja_call *call);
    const char *parameters; /* names between spaces, or NULL to take any arguments through `all` */
    int variant;            /* tells apart the rows that share a function */
} jinja_builtin;

/* Each table ends with a row that has no name. */
extern const jinja_builtin jinja_text_filters[], jinja_value_filters[], jinja_list_filters[], jinja_tests[],
    jinja_globals[];
extern const jinja_builtin jinja_string_methods[], jinja_list_methods[], jinja_dict_methods[], jinja_loop_methods[];

/* builtins.c. Each search gives NULL if there is no such name. */
const jinja_builtin *jinja_find_builtin(const jinja_builtin *table, jinja_value name);
const jinja_builtin *jinja_find_filter(jinja_value name);
jinja_value jinja_invoke(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                         const jinja_arguments *arguments);
_Noreturn void jinja_unknown(jinja_run *run, const char *kind, jinja_value name);
/* `whole.name` tries a method first, and `whole[key]` an item. */
jinja_value jinja_attribute(jinja_run *run, jinja_value whole, jinja_value name);
jinja_value jinja_item(jinja_run *run, jinja_value whole, jinja_value key);

/* strings.c */
jinja_value jinja_join(jinja_run *run, jinja_value separator, jinja_value strings);
jinja_value jinja_strip(jinja_run *run, jinja_value text);

/* letters.c */
typedef enum { JINJA_LOWER, JINJA_UPPER, JINJA_CAPITALIZE, JINJA_TITLE_METHOD, JINJA_TITLE_FILTER } jinja_case;
typedef enum {
    JINJA_ALL_SPACE,
    JINJA_ALL_DIGITS,
    JINJA_ALL_LETTERS,
    JINJA_ALL_ALPHANUMERIC,
    JINJA_ALL_LOWER,
    JINJA_ALL_UPPER
} jinja_class;
jinja_value jinja_change_case(jinja_run *run, jinja_value text, jinja_case wanted);
bool jinja_is_of_class(jinja_run *run, jinja_value text, jinja_class wanted);

/* loop.c: absent if there is no such attribute. */
jinja_value jinja_loop_attribute(jinja_run *run, struct jinja_loop *loop, jinja_value name);

#endif
