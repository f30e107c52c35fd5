#include "checkpoint/names.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/os/file.h"

enum { DIGITS = 5 };

bool kerf_name_ends_with(const char *name, const char *suffix) {
    const size_t size = strlen(name), tail = strlen(suffix);
    return size >= tail && strcasecmp(name + size - tail, suffix) == 0;
}

bool kerf_name_is_hash(const char *text) {
    const size_t digits = text ? strspn(text, "0123456789abcdef") : 0;
    return (digits == 40 || digits == 64) && !text[digits];
}

bool kerf_name_stays_inside(const char *name) {
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\') return false;
    for (const char *part = name;; part++) {
        const size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false;
        part += size;
        if (!*part) return true;
    }
}

bool kerf_name_has_word(const char *name, const char *word) {
    for (const char *at = name; (at = strcasestr(at, word)); at++)
        if ((at == name || !isalnum((unsigned char)at[-1])) && strchr("-./", at[strlen(word)])) return true;
    return false;
}

kerf_gguf_role kerf_name_gguf_role(const char *path) {
    static const char *const starts[] = {"mtp-", "dflash-", "eagle3-", "dspark-", "imatrix"};
    static const char *const words[] = {"mtp", "dflash", "eagle3", "dspark", "imatrix", "lora", "adapter"};
    const char *name = kerf_path_name(path);
    if (!kerf_name_ends_with(name, ".gguf") || name[0] == '.' || strcasestr(name, "mmproj") ||
        kerf_name_ends_with(name, ".imatrix.gguf"))
        return KERF_GGUF_NO_MODEL;
    for (size_t i = 0; i < KERF_COUNT(starts); i++)
        if (strncasecmp(name, starts[i], strlen(starts[i])) == 0) return KERF_GGUF_NO_MODEL;
    for (size_t i = 0; i < KERF_COUNT(words); i++)
        if (kerf_name_has_word(path, words[i])) return KERF_GGUF_DOUBTFUL;
    return KERF_GGUF_MODEL;
}

/* Whether the name has these letters between any of its marks. */
static bool has_part(const char *name, const char *part, size_t size) {
    for (const char *at = name; *at; at += strcspn(at, "-_."), at += *at != 0)
        if (strcspn(at, "-_.") == size && strncasecmp(at, part, size) == 0) return true;
    return false;
}

bool kerf_name_is_mmproj(const char *path) {
    const char *name = kerf_path_name(path);
    return kerf_name_ends_with(name, ".gguf") && name[0] != '.' && strcasestr(name, "mmproj");
}

uint32_t kerf_name_mmproj_rank(const char *path, const char *model) {
    static const char *const types[] = {"q8_0", "f32", "f16", "bf16"}; /* the best last */
    const char *name = kerf_path_name(path);
    if (!kerf_name_is_mmproj(name)) return 0;
    uint32_t shared = 0, type = 0;
    for (const char *at = name; *at; at += strcspn(at, "-_."), at += *at != 0) {
        const size_t size = strcspn(at, "-_.");
        if (!size || has_part("mmproj-model-gguf-q8_0-f32-f16-bf16-fp32-fp16", at, size)) continue;
        if (!has_part(kerf_path_name(model), at, size)) return 0;
        shared++;
    }
    for (uint32_t i = 0; i < KERF_COUNT(types); i++)
        if (kerf_name_has_word(name, types[i])) type = i + 1;
    return 1 + shared * (uint32_t)(KERF_COUNT(types) + 1) + type;
}

kerf_status kerf_fail_pickle(const char *name, kerf_error *err) {
    return kerf_fail(err, KERF_E_UNSUPPORTED,
                     "its weights are in %s, a PyTorch pickle, which kerf does not read: convert it to safetensors",
                     name);
}

void kerf_other_files_add(kerf_other_files *others, const char *name) {
    if (strcmp(name, KERF_ADAPTER_WEIGHTS) == 0) others->adapter = name;
    if (!others->safetensors && kerf_name_ends_with(name, ".safetensors")) others->safetensors = name;
    const bool is_pickle = kerf_name_ends_with(name, ".bin") || kerf_name_ends_with(name, ".pth") ||
                           kerf_name_ends_with(name, ".pt") || kerf_name_ends_with(name, ".bin.index.json");
    if (is_pickle && (!others->pickle || (strstr(name, "model") && !strstr(others->pickle, "model"))))
        others->pickle = name;
}

kerf_status kerf_fail_no_model(const kerf_other_files *others, kerf_error *err) {
    if (others->adapter && others->pickle && strstr(others->pickle, "model"))
        return kerf_fail_pickle(others->pickle, err);
    if (others->adapter) return kerf_fail(err, KERF_E_UNSUPPORTED, KERF_ONLY_AN_ADAPTER);
    if (others->safetensors)
        return kerf_fail(err, KERF_E_FORMAT, "holds %s, but neither " KERF_SINGLE_WEIGHTS " nor " KERF_SHARD_INDEX "%s",
                         others->safetensors,
                         kerf_starts_with(others->safetensors, "consolidated")
                             ? ": take a copy in the layout of transformers, or a GGUF file"
                             : "");
    if (others->pickle) return kerf_fail_pickle(others->pickle, err);
    return kerf_fail(err, KERF_E_FORMAT, "holds no " KERF_SINGLE_WEIGHTS ", " KERF_SHARD_INDEX " or GGUF file");
}

kerf_part_name kerf_name_part(const char *name) {
    static const char pattern[] = "-#####-of-#####.gguf";
    const size_t size = strlen(name), tail = sizeof pattern - 1;
    const kerf_part_name whole = {size - (kerf_name_ends_with(name, ".gguf") ? strlen(".gguf") : 0), 1, 1};
    if (size < tail) return whole;
    const unsigned char *end = (const unsigned char *)name + size - tail;
    for (size_t i = 0; i < tail; i++)
        if (pattern[i] == '#' ? !isdigit(end[i]) : tolower(end[i]) != pattern[i]) return whole;
    const char *number = name + size - tail + 1, *count = number + DIGITS + strlen("-of-");
    const kerf_part_name part = {size - tail, (unsigned)strtoul(number, NULL, 10), (unsigned)strtoul(count, NULL, 10)};
    return part.number >= 1 && part.number <= part.count ? part : whole;
}

void kerf_name_set_part(char *name, unsigned number) {
    char *digits = name + kerf_name_part(name).stem + 1;
    for (size_t i = DIGITS; i-- > 0; number /= 10) digits[i] = (char)('0' + number % 10);
}
