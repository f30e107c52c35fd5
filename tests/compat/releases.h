/* Each folder here holds what one release promised, and never changes after it. scripts/freeze sets KERF_FREEZE to a
   version, and the tests then write that folder's generated files before they read them. */
#ifndef KERF_TESTS_COMPAT_RELEASES_H
#define KERF_TESTS_COMPAT_RELEASES_H

#include "base/buffer.h"
#include "base/formats/json.h"
#include "support/test.h"

/* The version of the folder that a test is reading. */
extern const char *release;

/* Runs `check` for each folder. */
void for_each_release(void (*check)(void));
bool is_freezing(void);

/* What these return lasts until the tests end. */
const char *release_path(const char *name);
const kerf_json *release_json(const char *name);
/* The lines that are neither empty nor comments, and then NULL. */
char **release_lines(const char *name);

/* Names gather under headings, each once. */
void add_heading(const char *heading);
void add_name(const char *format, ...) KERF_PRINTF(1, 2);
/* A name for each field, as "$.a[].b:type", where `path` is "$". A null or an empty list has no type. */
void add_fields(const char *path, const kerf_json *value);
/* Each name in the release's file must be among those added since the last call. */
void require_names(const char *file);

#endif
