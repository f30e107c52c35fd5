/* tiktoken's file of ranks: a line for each token, with its bytes in base64 and its rank, which is also its id. */
#include <nettle/base64.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/tokenizer/load/classes.h"

enum { RANK_DIGITS = 9 };

bool kerf_byte_level_spell_base64(kerf_buffer *out, kerf_str text) {
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    out->size = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = 0;
        const int count = base64_decode_single(&decoder, &byte, text.data[i]);
        if (count < 0) return false;
        if (count) kerf_byte_level_spell(out, (kerf_str){(const char *)&byte, 1});
    }
    return base64_decode_final(&decoder) && (out->size || out->failed);
}

/* -1 unless the text is a whole number. */
static int64_t read_rank(kerf_str text) {
    if (text.size == 0 || text.size > RANK_DIGITS) return -1;
    int64_t rank = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9') return -1;
        rank = 10 * rank + (text.data[i] - '0');
    }
    return rank;
}

static kerf_status read_tokens(kerf_vocab *vocab, kerf_str text, kerf_buffer *spelled, kerf_error *err) {
    for (size_t number = 1; text.size; number++) {
        const kerf_str line = kerf_tokenizer_take_line(&text);
        if (line.size == 0) continue;
        const char *space = memchr(line.data, ' ', line.size);
        const size_t size = space ? (size_t)(space - line.data) : 0;
        const int64_t rank = space ? read_rank(kerf_str_cut(line, size + 1, line.size)) : -1;
        if (rank < 0 || !kerf_byte_level_spell_base64(spelled, kerf_str_cut(line, 0, size)))
            return kerf_fail(err, KERF_E_FORMAT, "line %zu is not a token in base64 and its rank", number);
        if (spelled->failed) return kerf_fail_memory(err);
        KERF_TRY(kerf_vocab_set(vocab, rank, kerf_str_in(spelled), err));
    }
    return vocab->count ? KERF_OK : kerf_fail(err, KERF_E_FORMAT, "it has no tokens");
}

/* The ids after the last rank are special. Those that the config does not name are spelled by their ids. */
static kerf_status reserve_ids(kerf_json *added, kerf_json_doc *doc, const kerf_tokenizer_class *kind, size_t first,
                               kerf_error *err) {
    const kerf_json *named = kerf_json_get(kind->config, "added_tokens_decoder");
    for (size_t id = first; id < first + kind->reserved; id++) {
        char text[48];
        snprintf(text, sizeof text, "%zu", id);
        if (kerf_json_get(named, text)) continue;
        snprintf(text, sizeof text, "<|reserved_token_%zu|>", id);
        KERF_TRY(kerf_tokenizer_list_added(added, doc, id, kerf_str_of(text), true, err));
    }
    return KERF_OK;
}

kerf_status kerf_tokenizer_read_tiktoken(kerf_json *added, kerf_json_doc *doc, kerf_bpe *model,
                                         const kerf_tokenizer_class *kind, kerf_str text, kerf_error *err) {
    kerf_buffer spelled = {0};
    const kerf_status status = read_tokens(&model->vocab, text, &spelled, err);
    kerf_buffer_free(&spelled);
    KERF_TRY(status);
    model->ranks = calloc(model->vocab.count, sizeof *model->ranks);
    if (!model->ranks) return kerf_fail_memory(err);
    for (size_t id = 0; id < model->vocab.count; id++) model->ranks[id] = (uint32_t)id;
    return reserve_ids(added, doc, kind, model->vocab.count, err);
}
