/* Ids to text. Each token's bytes are worked out at load, so a stream only has to keep characters whole. */
#include <stdlib.h>

#include "text/tokenizer/field.h"
#include "text/tokenizer/internal.h"

typedef struct {
    kerf_decoder *decoder;
    bool fused; /* the tokens have been joined into one text */
} decoder_parser;

static kerf_status set_marker(decoder_parser *parser, const kerf_json *json, const char *key, kerf_error *err) {
    kerf_decoder *decoder = parser->decoder;
    kerf_str marker;
    KERF_TRY(kerf_field_text(&marker, json, key, err));
    if (decoder->marker[0] || decoder->byte_level || marker.size >= sizeof decoder->marker)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "only one short marker for a space is supported, before ByteLevel");
    memcpy(decoder->marker, marker.data, marker.size);
    return KERF_OK;
}

static bool member_is(const kerf_json *json, const char *key, const char *text) {
    const char *member = kerf_json_string(json, key);
    return member && strcmp(member, text) == 0;
}

static kerf_status add_strip(decoder_parser *parser, const kerf_json *json, kerf_error *err) {
    const kerf_json *start = NULL, *stop = NULL;
    KERF_TRY(kerf_field(&start, json, "start", KERF_JSON_INTEGER, true, err));
    KERF_TRY(kerf_field(&stop, json, "stop", KERF_JSON_INTEGER, true, err));
    if (kerf_json_int64(start) == 0 && kerf_json_int64(stop) == 0) return KERF_OK;
    if (!parser->fused || parser->decoder->strips_space || !member_is(json, "content", " ") ||
        kerf_json_int64(start) != 1 || kerf_json_int64(stop) != 0)
        return kerf_fail(err, KERF_E_UNSUPPORTED, "only stripping one leading space after Fuse is supported");
    parser->decoder->strips_space = true;
    return KERF_OK;
}

static kerf_status add_word_piece(kerf_decoder *decoder, const kerf_json *json, kerf_error *err) {
    decoder->spaced = decoder->strips_space = decoder->cleans_up = true;
    KERF_TRY(kerf_field_flag(&decoder->cleans_up, json, "cleanup", err));
    return kerf_field_short_text(decoder->prefix, sizeof decoder->prefix, json, "prefix", err);
}

static kerf_status add_decoder(void *context, const char *type, const kerf_json *json, kerf_error *err) {
    decoder_parser *parser = context;
    kerf_decoder *decoder = parser->decoder;
    if (strcmp(type, "Strip") == 0) return add_strip(parser, json, err);
    if (strcmp(type, "WordPiece") == 0) return add_word_piece(decoder, json, err);
    if (strcmp(type, "Replace") == 0) {
        if (!member_is(json, "content", " "))
            return kerf_fail(err, KERF_E_UNSUPPORTED, "only replacing a string by a space is supported");
        return set_marker(parser, kerf_json_get(json, "pattern"), "String", err);
    }
    if (strcmp(type, "Metaspace") == 0) {
        decoder->strips_space = !member_is(json, "prepend_scheme", "never");
        if (decoder->strips_space) KERF_TRY(kerf_field_flag(&decoder->strips_space, json, "add_prefix_space", err));
        return set_marker(parser, json, "replacement", err);
    }
    if (strcmp(type, "ByteLevel") == 0)
        decoder->byte_level = parser->fused = true;
    else if (strcmp(type, "ByteFallback") == 0)
        decoder->byte_fallback = true;
    else if (strcmp(type, "Fuse") == 0)
        parser->fused = true;
    else
        return kerf_fail_transform(err);
    return KERF_OK;
}

kerf_status kerf_decoder_parse(kerf_decoder *out, const kerf_json *json, kerf_error *err) {
    *out = (kerf_decoder){.spaced = !json, .strips_space = !json};
    decoder_parser parser = {.decoder = out};
    return kerf_error_within(kerf_field_each_transform(json, "decoders", add_decoder, &parser, err), "decoder", err);
}

/* The byte that a token such as <0x0A> stands for, or -1. */
static int fallback_byte(kerf_str text) {
    const bool has_form = text.size == 6 && kerf_str_starts(text, kerf_str_of("<0x")) && text.data[5] == '>';
    return has_form ? kerf_hex_byte(text.data + 3) : -1;
}

static void append_unmarked(kerf_buffer *out, kerf_str text, kerf_str marker) {
    for (const char *found = NULL; marker.size && (found = memmem(text.data, text.size, marker.data, marker.size));) {
        const size_t before = (size_t)(found - text.data);
        kerf_buffer_append(out, text.data, before);
        kerf_buffer_puts(out, " ");
        text = kerf_str_cut(text, before + marker.size, text.size);
    }
    kerf_buffer_append(out, text.data, text.size);
}

static bool follows_closely(kerf_str text) {
    static const char *const starts[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (size_t i = 0; i < KERF_COUNT(starts); i++)
        if (kerf_str_starts(text, kerf_str_of(starts[i]))) return true;
    return false;
}

static void decode_token(kerf_buffer *out, const kerf_decoder *decoder, kerf_str text, bool added) {
    if (*decoder->prefix && kerf_str_starts(text, kerf_str_of(decoder->prefix)))
        text = kerf_str_cut(text, strlen(decoder->prefix), text.size);
    else if (decoder->spaced && !(decoder->cleans_up && follows_closely(text)))
        kerf_buffer_puts(out, " ");
    const int byte = decoder->byte_fallback ? fallback_byte(text) : -1;
    if (byte >= 0) {
        kerf_buffer_append(out, &(uint8_t){(uint8_t)byte}, 1);
        return;
    }
    const size_t start = out->size;
    if (decoder->byte_level && !added && kerf_byte_level_read(out, text)) return;
    out->size = start;
    append_unmarked(out, text, kerf_str_of(decoder->marker));
}

kerf_status kerf_tokenizer_decode_tokens(kerf_tokenizer *tokenizer, kerf_error *err) {
    const kerf_vocab *vocab = &tokenizer->model.vocab;
    const kerf_added_set *normalized = &tokenizer->added.normalized;
    uint32_t *starts = tokenizer->byte_starts = calloc(vocab->count + 1, sizeof *starts);
    if (!starts) return kerf_fail_memory(err);
    /* A normalized token gives back the text that it matched, a marked space included. A special one keeps its name,
       which templates write. Until a token's end is known, that slot holds its place in the set, plus one. */
    for (size_t i = 0; i < normalized->count; i++)
        if (!vocab->tokens[normalized->items[i].id].special) starts[normalized->items[i].id + 1] = (uint32_t)i + 1;
    for (size_t id = 0; id < vocab->count; id++) {
        const kerf_str text = starts[id + 1] ? normalized->items[starts[id + 1] - 1].text : kerf_vocab_text(vocab, id);
        if (text.size) decode_token(&tokenizer->bytes, &tokenizer->decoder, text, vocab->tokens[id].added);
        starts[id + 1] = (uint32_t)tokenizer->bytes.size;
    }
    return tokenizer->bytes.failed ? kerf_fail_memory(err) : KERF_OK;
}

/* 0 for a byte that starts no character. */
static int character_size(uint8_t lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xc2 || lead > 0xf4) return 0;
    return 2 + (lead >= 0xe0) + (lead >= 0xf0);
}

/* The second byte's range rules out overlong forms, surrogates and values past U+10FFFF. */
static bool continues(const kerf_detokenizer *stream, uint8_t byte) {
    switch (stream->held_count == 1 ? stream->held[0] : 0) {
    case 0xe0: return byte >= 0xa0 && byte <= 0xbf;
    case 0xed: return byte >= 0x80 && byte <= 0x9f;
    case 0xf0: return byte >= 0x90 && byte <= 0xbf;
    case 0xf4: return byte >= 0x80 && byte <= 0x8f;
    default: return byte >= 0x80 && byte <= 0xbf;
    }
}

void kerf_detokenizer_finish(kerf_detokenizer *stream, kerf_buffer *out) {
    if (stream->held_count) kerf_utf8_append(out, 0xfffd);
    stream->held_count = 0;
}

static void push_byte(kerf_detokenizer *stream, uint8_t byte, kerf_buffer *out) {
    if (!continues(stream, byte)) kerf_detokenizer_finish(stream, out);
    stream->held[stream->held_count++] = byte;
    const int size = character_size(stream->held[0]);
    if (size == 0) {
        kerf_detokenizer_finish(stream, out);
    } else if (size == stream->held_count) {
        kerf_buffer_append(out, stream->held, stream->held_count);
        stream->held_count = 0;
    }
}

void kerf_detokenizer_push(kerf_detokenizer *stream, int32_t id, kerf_buffer *out) {
    const kerf_str bytes = kerf_tokenizer_bytes(stream->tokenizer, id);
    if (bytes.size == 0 || (stream->skip_special && kerf_tokenizer_is_special(stream->tokenizer, id))) return;
    const bool strips = !stream->started && stream->tokenizer->decoder.strips_space && bytes.data[0] == ' ';
    stream->started = true;
    for (size_t i = strips; i < bytes.size; i++) push_byte(stream, (uint8_t)bytes.data[i], out);
}
