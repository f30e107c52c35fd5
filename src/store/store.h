/* The store: timings and compiled code, in one SQLite file under $KERF_CACHE, $XDG_CACHE_HOME/kerf or ~/.cache/kerf.
   Losing it costs only time, so reads and writes do not fail: a damaged, locked or unwritable file gives one warning,
   and then misses. A damaged one is removed. The file is made by the first write. One thread at a time uses a handle,
   and any number of processes may share the file. */
#ifndef KERF_STORE_STORE_H
#define KERF_STORE_STORE_H

#include "base/buffer.h"
#include "store/records.h"

typedef struct kerf_store kerf_store;

typedef struct {
    const char *bundle_path; /* read in place of the store's timings, and before its code; or NULL */
    bool bundle_only;        /* with a bundle, the store's file is not touched at all */
    bool thorough;           /* checks the whole file first, and waits longer for locks: not for an engine's start */
    const kerf_observer *observer; /* must outlive the handle */
} kerf_store_options;

/* Fails only for lack of memory, or for a bundle that cannot be read. */
kerf_status kerf_store_open(kerf_store **out, const kerf_store_options *options, kerf_error *err);
void kerf_store_close(kerf_store *store);

/* Looks for code->fingerprint and code->key. A hit fills in the rest, with the blob's bytes kept in `bytes`. */
bool kerf_store_get_code(kerf_store *store, kerf_code *code, kerf_buffer *bytes);
void kerf_store_put_code(kerf_store *store, const kerf_code *code);

/* Fills an empty profile with the records of the machine's part, at every thread count. NULL reads all machines'. */
void kerf_store_get_profile(kerf_store *store, const kerf_machine *machine, kerf_profile *out);

/* One transaction. Returns whether it was saved. */
bool kerf_store_put_profile(kerf_store *store, const kerf_profile *profile);

/* These were asked for by name, so they fail where the others would warn. An import is one transaction. */
kerf_status kerf_store_export(kerf_store *store, const char *bundle_path, kerf_error *err);
kerf_status kerf_store_import(kerf_store *store, const char *const *bundle_paths, size_t count, kerf_error *err);

/* Appends the folder of kerf's cache. False if the environment names none. */
bool kerf_store_folder(kerf_buffer *out);

#endif
