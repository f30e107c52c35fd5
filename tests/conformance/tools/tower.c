/* tower MODEL DEVICE PROMPT LOGITS writes the logits of each position of a prompt that has images.

   PROMPT holds 32-bit words: the count of ids, the ids, and then for each view its position, its rows and its columns
   of patches, which its pixels follow as bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kerf/kerf.h"
#include "model/model.h"

static void write_logits(void *file, uint32_t position, const float *logits, uint32_t count) {
    (void)position;
    fwrite(logits, sizeof *logits, count, file);
}

static kerf_status read_views(kerf_images *images, FILE *file, kerf_error *err) {
    for (uint32_t head[3]; fread(head, sizeof head, 1, file) == 1;) {
        const size_t bytes = (size_t)3 * images->format.patch_size * images->format.patch_size * head[1] * head[2];
        uint8_t *pixels = malloc(bytes);
        if (!pixels || fread(pixels, bytes, 1, file) != 1) abort();
        KERF_TRY(kerf_images_add(images, pixels, head[1], head[2], head[0], err));
    }
    return KERF_OK;
}

static kerf_status score(kerf_engine *engine, kerf_images *images, FILE *prompt, FILE *logits, kerf_error *err) {
    int32_t ids[1024];
    uint32_t count = 0;
    if (fread(&count, sizeof count, 1, prompt) != 1 || count > KERF_COUNT(ids) ||
        fread(ids, sizeof *ids, count, prompt) != count)
        return kerf_fail(err, KERF_E_FORMAT, "the prompt is cut short");
    KERF_TRY(read_views(images, prompt, err));
    const kerf_request_options options = {sizeof options,
                                          KERF_REQUEST_PROMPT_LOGPROBS | KERF_REQUEST_LAST_LOGITS,
                                          ids,
                                          count,
                                          .on_logits = write_logits,
                                          .user = logits,
                                          .images = images};
    kerf_request *request = NULL;
    const kerf_event *event = NULL;
    kerf_status status = kerf_request_submit(&request, engine, &options, err);
    while (status == KERF_OK && (!event || event->kind != KERF_EVENT_FINISH))
        status = kerf_request_next(&event, request, KERF_FOREVER, err);
    kerf_request_free(request);
    return status;
}

int main(int argc, char **argv) {
    FILE *prompt = argc == 5 ? fopen(argv[3], "rb") : NULL, *logits = prompt ? fopen(argv[4], "wb") : NULL;
    if (!logits) exit(2);
    /* Chunks of this size end inside images, and leave some text to steps that have none. */
    const char *kv = strcmp(argv[2], "cpu") == 0 ? "f32" : "f16";
    const kerf_engine_options options = {sizeof options,       KERF_ENGINE_LOAD_TOWER, argv[2],
                                         .kv_cache_dtype = kv, .threads = 1,           .chunk = 16,
                                         .context = 256,       .max_sequences = 1,     .draft = "none"};
    kerf_error err = {0};
    kerf_model *model = NULL;
    kerf_engine *engine = NULL;
    kerf_status status = kerf_model_open(&model, argv[1], NULL, &err);
    if (status == KERF_OK) status = kerf_engine_open(&engine, model, &options, &err);
    kerf_images *images = status == KERF_OK ? kerf_images_new(&model->image_layout->format) : NULL;
    if (images) status = score(engine, images, prompt, logits, &err);
    if (status != KERF_OK) fprintf(stderr, "%s\n", err.message);
    kerf_images_release(images);
    kerf_engine_free(engine);
    kerf_model_free(model);
    fclose(prompt);
    return fclose(logits) != 0 || status != KERF_OK;
}
