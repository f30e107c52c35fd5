#include "cli/foreign_flags.h"

#include "base/str.h"

typedef struct {
    const char *foreign; /* names, with spaces between them */
    const char *answer;
} row;

static const row flags[] = {
    {"ngl n-gpu-layers num-gpu", "gpu-layers"},
    {"c ctx-size num-ctx", "context"},
    {"temp", "temperature"},
    {"predict n-predict num-predict", "max-tokens"},
    {"repeat-penalty", "repetition-penalty"},
    {"s", "seed"},
    {"sys system-prompt", "system"},
    {"r reverse-prompt", "stop"},
    {"j jf json-schema json-schema-file", "schema"},
    {"grammar-file", "grammar"},
    {"cnv conversation i interactive", "chat"},
    {"no-cnv no-conversation", "raw"},
    {"chat-template-file", "chat-template"},
    {"b ub batch-size ubatch-size", "chunk"},
    {"tb threads-batch", "threads"},
    {"ctk ctv cache-type-k cache-type-v", "kv-cache-dtype"},
    {"dev mg main-gpu", "device"},
    {"ts tensor-split", "gpu-layers"},
    {"cmoe ncmoe cpu-moe n-cpu-moe", "cpu-experts"},
    {"md model-draft", "draft"},
    {"draft-max draft-n", "draft-length"},
    {"np parallel", "max-sequences"},
    {"a alias", "name"},
};

static const row advice[] = {
    {"m model hf hfr hf-repo", "give the model's path or hub name by itself, with no flag"},
    {"f file", "give the file on stdin, as in < FILE"},
    {"fa flash-attn jinja cb cont-batching", "leave it out, since kerf always does that"},
    {"mlock mmap no-mmap no-warmup color no-display-prompt", "leave it out, since kerf needs no such setting"},
};

static const char *look_up(const row *rows, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        for (const char *word = rows[i].foreign; *word; word += strspn(word, " ")) {
            const size_t size = strcspn(word, " ");
            if (kerf_str_is((kerf_str){word, size}, name)) return rows[i].answer;
            word += size;
        }
    return NULL;
}

const char *cli_own_flag(const char *foreign) { return look_up(flags, KERF_COUNT(flags), foreign); }
const char *cli_foreign_advice(const char *foreign) { return look_up(advice, KERF_COUNT(advice), foreign); }
