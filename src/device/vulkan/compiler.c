#include "device/vulkan/compiler.h"

#include <xxhash.h>

#include "base/os/host.h"
#include "base/os/library.h"
#include "base/os/module.h"
#include "device/gpu/universal/universal.h"

#define MODULE KERF_LIBRARY_FILE("kerf_glslang", "")

extern const kerf_embedded kerf_vulkan_files[];

enum { METHOD_VERSION = 1 }; /* raise it with any change here that changes the code */

/* Of SPIR-V. An instruction's first word has its length and its opcode. */
enum { HEADER_WORDS = 5, NO_CONTRACTION = 42, GLSL_FMA = 50 };
enum { OP_EXTENDED = 12, OP_DECORATE = 71, OP_NEGATE = 127, OP_ADD = 129, OP_SUBTRACT = 131, OP_MULTIPLY = 133 };

static const kerf_embedded *const file_sets[] = {kerf_universal_files, kerf_vulkan_files};

kerf_status kerf_vulkan_compiler_open(kerf_glsl_compile_fn **out, kerf_error *err) {
    const char *path = kerf_environment("KERF_GLSLANG");
    void *module = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : kerf_module_open(MODULE);
    if (module && KERF_LIBRARY_FIND(*out, module, KERF_GLSL_COMPILE)) return KERF_OK;
    return kerf_fail(err, KERF_E_IO, "compiling them needs " MODULE ", which is built if glslang-dev is installed: %s",
                     dlerror());
}

static const char *find_include(const char *name) {
    for (size_t set = 0; set < KERF_COUNT(file_sets); set++)
        for (const kerf_embedded *file = file_sets[set]; file->name; file++)
            if (strcmp(strrchr(file->name, '/') + 1, name) == 0) return file->text;
    return NULL;
}

static bool rounds(const uint32_t *instruction) {
    const uint32_t op = *instruction & 0xffff;
    return op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_NEGATE ||
           (op == OP_EXTENDED && instruction[4] == GLSL_FMA);
}

/* A contracted multiply-add rounds once where the source rounds twice, so the driver must never choose. GLSL can say
   that only of single variables. This says it of every operation, before the module's first decoration. */
static void forbid_contraction(kerf_buffer *code, const uint32_t *words, size_t count) {
    size_t split = HEADER_WORDS;
    while (split < count && (words[split] & 0xffff) != OP_DECORATE) split += words[split] >> 16;
    kerf_buffer_append(code, words, split * sizeof *words);
    for (size_t at = split; at < count; at += words[at] >> 16)
        if (rounds(words + at))
            kerf_buffer_append(code, (const uint32_t[]){3 << 16 | OP_DECORATE, words[at + 2], NO_CONTRACTION},
                               3 * sizeof *words);
    kerf_buffer_append(code, words + split, (count - split) * sizeof *words);
}

typedef struct {
    kerf_buffer *code;
    kerf_error *err;
    kerf_status status;
} outcome;

static void take(void *user, const void *bytes, size_t size, bool is_code) {
    outcome *o = user;
    if (is_code)
        forbid_contraction(o->code, bytes, size / sizeof(uint32_t));
    else
        o->status = kerf_fail(o->err, KERF_E_DEVICE, "glslang: %.*s", (int)size, (const char *)bytes);
}

kerf_status kerf_vulkan_compiler_run(kerf_buffer *code, kerf_glsl_compile_fn *compiler, const char *source,
                                     kerf_error *err) {
    outcome o = {code, err, KERF_OK};
    return compiler(&(kerf_glsl_job){source, find_include, take, &o}) && !code->failed ? o.status
                                                                                       : kerf_fail_memory(err);
}

uint64_t kerf_vulkan_revision(void) {
    uint64_t hash = METHOD_VERSION;
    for (size_t set = 0; set < KERF_COUNT(file_sets); set++)
        for (const kerf_embedded *file = file_sets[set]; file->name; file++)
            hash = XXH3_64bits_withSeed(file->text, file->size, hash);
    return hash;
}
