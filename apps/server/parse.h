/* From a body's bytes to strict JSON of a bounded size. */
#ifndef KERF_SERVER_PARSE_H
#define KERF_SERVER_PARSE_H

#include "fields.h"

/* Keys count as values, and an object or a list as many, by the memory that each takes. */
enum { SRV_DEPTH_LIMIT = 100, SRV_VALUE_LIMIT = 1 << 20, SRV_CONTAINER_WEIGHT = 10 };

/* One JSON object in UTF-8, or NULL. */
json_object *srv_parse(const srv_text *text, srv_problem *problem);

#endif
