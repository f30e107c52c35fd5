/* One [[rule]] table becomes a kerf_rule. */
#ifndef KERF_PLAN_RULE_PARSE_H
#define KERF_PLAN_RULE_PARSE_H

#include "base/formats/toml.h"
#include "plan/rules.h"

/* The rule lives in `arena`, and points into the table. */
kerf_status kerf_rule_parse(kerf_rule *out, kerf_arena *arena, const kerf_toml *table, kerf_error *err);

/* [defaults] may have any field of a rule but its id and its pattern. */
kerf_status kerf_rule_check_defaults(const kerf_toml *table, kerf_error *err);

#endif
