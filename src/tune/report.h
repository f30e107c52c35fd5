/* The profile report: a profile as versioned JSON. Hashes are written as 16 hexadecimal digits. */
#ifndef KERF_TUNE_REPORT_H
#define KERF_TUNE_REPORT_H

#include "store/records.h"

enum { KERF_REPORT_SIZE_LIMIT = 64 << 20 };

kerf_status kerf_report_write(const char *path, const kerf_profile *profile, kerf_error *err);

/* Adds to `out`, which the caller frees even after a failure. */
kerf_status kerf_report_read(kerf_profile *out, const char *path, kerf_error *err);

#endif
