/* Images in a conversation. Each is a piece of its message's text, so that it survives every rewrite in its place. */
#include <string.h>

#include "text/chat_form.h"

/* It is known by its text's address. */
typedef struct {
    kerf_json text;
    const kerf_chat_part *part;
} image_piece;

static kerf_json trusted(const char *text) {
    return (kerf_json){KERF_JSON_STRING, .is_trusted = true, .size = (uint32_t)strlen(text), .text = text};
}

const kerf_json *kerf_image_piece(kerf_json_doc *doc, const kerf_chat_images *images, const kerf_chat_part *part) {
    image_piece *piece = kerf_json_alloc(doc, 1, sizeof *piece);
    if (piece) *piece = (image_piece){trusted(images->in_text), part};
    return piece ? &piece->text : NULL;
}

typedef struct {
    kerf_json_doc *doc;
    kerf_chat_images *images;
    kerf_json *parts;
    kerf_json *text; /* the pieces of the last part; NULL unless that is a text */
} splitter;

static kerf_json *add_part(splitter *self, const char *type) {
    kerf_json *part = kerf_json_new_object(self->doc);
    kerf_json_put(self->doc, part, "type", kerf_json_new_string(self->doc, type));
    kerf_json_push(self->doc, self->parts, part);
    return part;
}

static void add_pieces(splitter *self, const kerf_json *piece) {
    kerf_chat_images *images = self->images;
    if (kerf_json_is(piece, KERF_JSON_ARRAY) && piece->is_trusted) {
        for (size_t i = 0; i < piece->size; i++) add_pieces(self, kerf_json_at(piece, i));
    } else if (kerf_json_text(piece) == images->in_text && images->count < KERF_IMAGE_COUNT_LIMIT) {
        images->shown[images->count++] = ((const image_piece *)piece)->part;
        add_part(self, "image");
        self->text = NULL;
    } else {
        if (!self->text) {
            self->text = kerf_json_new_array(self->doc);
            if (self->text) self->text->is_trusted = true;
            kerf_json_put(self->doc, add_part(self, "text"), "text", self->text);
        }
        kerf_json_push(self->doc, self->text, piece);
    }
}

static bool has_image(const kerf_json *piece, const kerf_chat_images *images) {
    for (size_t i = 0; i < kerf_json_count(piece) && piece->is_trusted; i++)
        if (has_image(kerf_json_at(piece, i), images)) return true;
    return kerf_json_text(piece) == images->in_text;
}

const kerf_json *kerf_show_images(kerf_json_doc *doc, kerf_chat_images *images, const kerf_json *text, bool splits) {
    if (!has_image(text, images)) return NULL;
    splitter self = {doc, images, .parts = kerf_json_new_array(doc)};
    add_pieces(&self, text);
    return splits ? self.parts : NULL;
}

/* Returns how many placeholders the template wrote. One that has any of a user's text in it does not count. */
static size_t find_places(kerf_chat_images *images, const kerf_prompt *prompt) {
    const kerf_str text = kerf_str_in(&prompt->text), wanted = kerf_str_of(images->placeholder);
    size_t count = 0;
    for (size_t i = 0, at = 0; i <= prompt->plain_count; i++) {
        const kerf_range plain = i < prompt->plain_count ? prompt->plain[i] : (kerf_range){text.size, text.size};
        for (const char *found; (found = memmem(text.data + at, plain.start - at, wanted.data, wanted.size)); count++) {
            if (count < images->count) images->places[count] = (size_t)(found - text.data);
            at = (size_t)(found - text.data) + wanted.size;
        }
        at = plain.end;
    }
    return count;
}

static kerf_status render(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                          int64_t now, uint64_t *steps, kerf_error *err) {
    kerf_chat_images *images = form->images;
    KERF_TRY(kerf_form_render(out, form, conversation, now, steps, err));
    const size_t found = images->count ? find_places(images, out) : 0;
    if (found == images->count) return KERF_OK;
    kerf_prompt_free(out);
    return kerf_fail(err, KERF_E_TEMPLATE, "the chat template writes %s %zu times, for %zu images", images->placeholder,
                     found, images->count);
}

/* A vision model's template spaces an image in its own way if it gets a list of parts. Any other gets text. */
kerf_status kerf_form_render_images(kerf_prompt *out, const kerf_chat_form *form, const kerf_conversation *conversation,
                                    int64_t now, uint64_t *steps, kerf_error *err) {
    kerf_error cause = {0};
    form->images->as_parts = true;
    const kerf_status status = render(out, form, conversation, now, steps, &cause);
    if (status != KERF_E_TEMPLATE || form->images->count == 0)
        return status == KERF_OK ? KERF_OK : kerf_fail(err, status, "%s", cause.message);
    form->images->as_parts = false;
    return render(out, form, conversation, now, steps, err);
}
