#include "device/vulkan/spirv.h"

#include <string.h>

/* An instruction's first word has its length and its opcode. */
enum { HEADER_WORDS = 5, ID_BOUND = 3, NO_CONTRACTION = 42, GLSL_FMA = 50, SUBGROUP_SCOPE = 3 };
enum { OP_EXTENSION = 10, OP_EXTENDED = 12, OP_CAPABILITY = 17, OP_CONSTANT = 43, OP_DECORATE = 71 };
enum { OP_NEGATE = 127, OP_ADD = 129, OP_SUBTRACT = 131, OP_MULTIPLY = 133 };
enum { NV_MATRICES = 5357, OP_NV_MATRIX_TYPE = 5358, KHR_MATRICES = 6022, OP_KHR_MATRIX_TYPE = 4456 };

static uint32_t op_of(const uint32_t *instruction) { return *instruction & 0xffff; }
static uint32_t length_of(const uint32_t *instruction) { return *instruction >> 16; }

static void add(kerf_buffer *code, uint32_t op, const void *operands, size_t bytes) {
    const uint32_t first = (uint32_t)(1 + bytes / sizeof first) << 16 | op;
    kerf_buffer_append(code, &first, sizeof first);
    kerf_buffer_append(code, operands, bytes);
}

#define ADD(code, op, ...) add(code, op, (const uint32_t[]){__VA_ARGS__}, sizeof(const uint32_t[]){__VA_ARGS__})

static bool rounds(const uint32_t *instruction) {
    const uint32_t op = op_of(instruction);
    return op == OP_ADD || op == OP_SUBTRACT || op == OP_MULTIPLY || op == OP_NEGATE ||
           (op == OP_EXTENDED && instruction[4] == GLSL_FMA);
}

/* A contracted multiply-add rounds once where the source rounds twice, so the driver must never choose. GLSL can say
   that only of single variables. This says it of every operation from `at` on. */
static void forbid_contraction(kerf_buffer *code, const uint32_t *at, const uint32_t *end) {
    for (; at < end; at += length_of(at))
        if (rounds(at)) ADD(code, OP_DECORATE, at[2], NO_CONTRACTION);
}

/* matrices.inc gives a type's use, plus one, as its scope. The true scope and use get the two ids from `id` on. */
static void add_matrix_type(kerf_buffer *code, const uint32_t *words, const uint32_t *type, uint32_t id) {
    const uint32_t *scope = words + HEADER_WORDS;
    while (op_of(scope) != OP_CONSTANT || scope[2] != type[3]) scope += length_of(scope);
    ADD(code, OP_CONSTANT, scope[1], id, SUBGROUP_SCOPE);
    ADD(code, OP_CONSTANT, scope[1], id + 1, scope[3] - 1);
    ADD(code, OP_KHR_MATRIX_TYPE, type[1], type[2], id, type[4], type[5], id + 1);
}

void kerf_spirv_amend(kerf_buffer *code, const uint32_t *words, size_t count) {
    static const char extension[28] = "SPV_KHR_cooperative_matrix";
    uint32_t bound = words[ID_BOUND];
    bool is_decorated = false;
    kerf_buffer_append(code, words, HEADER_WORDS * sizeof *words);
    for (const uint32_t *at = words + HEADER_WORDS; at < words + count; at += length_of(at)) {
        const uint32_t op = op_of(at);
        if (op == OP_DECORATE && !is_decorated) forbid_contraction(code, at, words + count), is_decorated = true;
        if (op == OP_CAPABILITY && at[1] == NV_MATRICES)
            ADD(code, op, KHR_MATRICES);
        else if (op == OP_EXTENSION && strcmp((const char *)(at + 1), "SPV_NV_cooperative_matrix") == 0)
            add(code, op, extension, sizeof extension);
        else if (op == OP_NV_MATRIX_TYPE)
            add_matrix_type(code, words, at, bound), bound += 2;
        else
            kerf_buffer_append(code, at, length_of(at) * sizeof *at);
    }
    if (!code->failed) memcpy(code->data + ID_BOUND * sizeof bound, &bound, sizeof bound);
}

/* A module starts with its capabilities. */
bool kerf_spirv_has_matrices(const uint32_t *words, size_t count) {
    for (size_t at = HEADER_WORDS; at + 1 < count && op_of(words + at) == OP_CAPABILITY; at += 2)
        if (words[at + 1] == KHR_MATRICES) return true;
    return false;
}
