#ifndef KERF_TESTS_PLAN_TEXT_H
#define KERF_TESTS_PLAN_TEXT_H

#include "base/buffer.h"
#include "plan/plan.h"

/* Appends the groups and the layout as text that no pick or time affects. Equal layers in a row are written once. */
void test_plan_text(kerf_buffer *out, const kerf_plan *plan);

#endif
