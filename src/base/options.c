#include "base/options.h"

#include <string.h>

#include "kerf/kerf.h"

/* No version of any struct comes near this, so a larger size was never set. */
enum { OPTIONS_SIZE_LIMIT = 4096 };

const char *kerf_version(void) { return KERF_VERSION; }

kerf_status kerf_options_copy(void *out, size_t size, const void *given, const char *name, kerf_error *err) {
    memset(out, 0, size);
    if (given) {
        const uint32_t given_size = *(const uint32_t *)given;
        if (given_size == 0 || given_size % 8 != 0 || given_size > OPTIONS_SIZE_LIMIT)
            return kerf_fail(err, KERF_E_ARGUMENT, "%s: size is %u; set it to sizeof(%s)", name, given_size, name);
        for (size_t i = size; i < given_size; i++)
            if (((const uint8_t *)given)[i])
                return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: it sets a field that kerf %s lacks", name, KERF_VERSION);
        memcpy(out, given, KERF_MIN(size, given_size));
    }
    *(uint32_t *)out = (uint32_t)size;
    return KERF_OK;
}

kerf_status kerf_flags_check(uint32_t flags, uint32_t last, const char *name, kerf_error *err) {
    if (flags < 2 * last) return KERF_OK;
    return kerf_fail(err, KERF_E_UNSUPPORTED, "%s: 0x%x has a flag that kerf %s lacks", name, flags, KERF_VERSION);
}
