/* A circuit file's expressions. A TOML number or boolean stands for itself, and a string is parsed. */
#ifndef KERF_CIRCUIT_BUILDER_EXPRESSION_H
#define KERF_CIRCUIT_BUILDER_EXPRESSION_H

#include "circuit/builder/scope.h"

enum {
    KERF_EXPRESSION_SIZE_LIMIT = 1024,    /* bytes */
    KERF_EXPRESSION_DEPTH_LIMIT = 64,     /* of brackets, signs and dimensions that name dimensions, together */
    KERF_EXPRESSION_WORK_LIMIT = 2 << 20, /* bytes evaluated for one graph */
};

/* Checks the syntax and the names, and evaluates nothing. */
kerf_status kerf_expression_check(const kerf_toml *expression, const kerf_toml *dimensions, kerf_error *err);

kerf_status kerf_evaluate(kerf_value *out, kerf_scope *scope, const kerf_toml *expression, kerf_error *err);

/* These three leave `out` as it is if `expression` is NULL. */
kerf_status kerf_evaluate_flag(bool *out, kerf_scope *scope, const kerf_toml *expression, kerf_error *err);
kerf_status kerf_evaluate_number(double *out, kerf_scope *scope, const kerf_toml *expression, double least, double most,
                                 kerf_error *err);
kerf_status kerf_evaluate_count(uint32_t *out, kerf_scope *scope, const kerf_toml *expression, uint32_t least,
                                uint32_t most, kerf_error *err);

#endif
