/* SentencePiece's tokenizer.model, which is a protocol buffer. */
#include "text/tokenizer/load/classes.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* A field's number and its wire type, as they stand before it. */
enum {
    MODEL_PIECE = 1 << 3 | WIRE_BYTES,
    MODEL_TRAINER = 2 << 3 | WIRE_BYTES,
    MODEL_NORMALIZER = 3 << 3 | WIRE_BYTES,
    PIECE_TEXT = 1 << 3 | WIRE_BYTES,
    PIECE_SCORE = 2 << 3 | WIRE_FIXED32,
    PIECE_TYPE = 3 << 3 | WIRE_VARINT,
    TRAINER_TYPE = 3 << 3 | WIRE_VARINT,
    NORMALIZER_MAP = 2 << 3 | WIRE_BYTES,
};
enum { TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4, TRAINED_BPE = 2 };

typedef struct {
    uint64_t tag, number;
    kerf_str bytes;
} field;

static bool take_varint(uint64_t *out, kerf_str *rest) {
    *out = 0;
    for (size_t i = 0; i < KERF_MIN(rest->size, 10); i++) {
        const uint8_t byte = (uint8_t)rest->data[i];
        *out |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80) return *rest = kerf_str_cut(*rest, i + 1, rest->size), true;
    }
    return false;
}

static kerf_status take_field(field *out, kerf_str *rest, kerf_error *err) {
    *out = (field){0};
    bool is_whole = take_varint(&out->tag, rest);
    const uint64_t wire = out->tag & 7;
    uint64_t size = wire == WIRE_FIXED64 ? 8 : wire == WIRE_FIXED32 ? 4 : 0;
    if (is_whole && !size)
        is_whole =
            (wire == WIRE_VARINT || wire == WIRE_BYTES) && take_varint(wire == WIRE_BYTES ? &size : &out->number, rest);
    if (!is_whole || size > rest->size)
        return kerf_fail(err, KERF_E_FORMAT, "it is cut short, or is not a SentencePiece model");
    out->bytes = kerf_str_cut(*rest, 0, size);
    *rest = kerf_str_cut(*rest, size, rest->size);
    return KERF_OK;
}

/* `*out` is left as it is if the message has no such field. */
static kerf_status find_field(field *out, kerf_str message, uint64_t tag, kerf_error *err) {
    for (field next; message.size;) {
        KERF_TRY(take_field(&next, &message, err));
        if (next.tag == tag) *out = next;
    }
    return KERF_OK;
}

static kerf_status read_piece(kerf_json *added, kerf_json_doc *doc, kerf_tokenizer *tokenizer, kerf_str message,
                              kerf_error *err) {
    field text = {.bytes = kerf_str_of("")}, score = {0}, type = {0};
    KERF_TRY(find_field(&text, message, PIECE_TEXT, err));
    KERF_TRY(find_field(&score, message, PIECE_SCORE, err));
    KERF_TRY(find_field(&type, message, PIECE_TYPE, err));
    float value = 0;
    if (score.bytes.size) memcpy(&value, score.bytes.data, sizeof value);
    const size_t id = tokenizer->pieces.score_count;
    KERF_TRY(kerf_pieces_add_scored(&tokenizer->pieces, &tokenizer->model.vocab, text.bytes, value, err));
    if (type.number != TYPE_CONTROL && type.number != TYPE_USER_DEFINED) return KERF_OK;
    return kerf_tokenizer_list_added(added, doc, id, text.bytes, type.number == TYPE_CONTROL, err);
}

kerf_status kerf_tokenizer_read_sentencepiece(kerf_json *added, kerf_json_doc *doc, kerf_tokenizer *tokenizer,
                                              kerf_str file, kerf_error *err) {
    field trained = {0}, map = {0};
    for (field next; file.size;) {
        KERF_TRY(take_field(&next, &file, err));
        if (next.tag == MODEL_PIECE) KERF_TRY(read_piece(added, doc, tokenizer, next.bytes, err));
        if (next.tag == MODEL_TRAINER) KERF_TRY(find_field(&trained, next.bytes, TRAINER_TYPE, err));
        if (next.tag == MODEL_NORMALIZER) KERF_TRY(find_field(&map, next.bytes, NORMALIZER_MAP, err));
    }
    if (tokenizer->pieces.score_count == 0) return kerf_fail(err, KERF_E_FORMAT, "it has no pieces");
    if (trained.number != TRAINED_BPE || map.bytes.size)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "only BPE with no normalizer is read from it: add a tokenizer.json");
    return kerf_bpe_rank_by_score(&tokenizer->model, tokenizer->pieces.scores, err);
}
