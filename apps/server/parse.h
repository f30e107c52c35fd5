/* From a body's bytes to strict JSON of a bounded size. */
#ifndef KERF_SERVER_PARSE_H
#define KERF_SERVER_PARSE_H

#include "fields.h"

enum { SRV_DEPTH_LIMIT = 100, SRV_CONTAINER_LIMIT = 1 << 17, SRV_VALUE_LIMIT = 1 << 21 };

/* One JSON object in UTF-8, or NULL. */
json_object *srv_parse(const srv_text *text, srv_problem *problem);

#endif
