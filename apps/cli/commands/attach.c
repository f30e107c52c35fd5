/* The images of the user's next message, from --image and /image. */
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/answer.h"

cli_exit cli_attach(cli_conversation *conversation, const char *path) {
    char *bytes;
    size_t size;
    CLI_TRY(cli_read_bytes(&bytes, &size, path));
    char *digits = cli_need(malloc(BASE64_ENCODE_RAW_LENGTH(size) + 1));
    base64_encode_raw(digits, size, (const uint8_t *)bytes);
    kerf_buffer_puts(&conversation->images, "{\"type\":\"image\",\"image\":\"data:;base64,");
    kerf_buffer_append(&conversation->images, digits, BASE64_ENCODE_RAW_LENGTH(size));
    kerf_buffer_puts(&conversation->images, "\"},");
    kerf_buffer_append(&conversation->image_paths, path, strlen(path) + 1);
    free(digits);
    free(bytes);
    cli_need(conversation->images.failed || conversation->image_paths.failed ? NULL : conversation);
    return CLI_OK;
}

cli_exit cli_attach_given(cli_conversation *conversation, const cli_args *args) {
    const char *paths[CLI_GIVEN_LIMIT + 1];
    for (size_t i = 0, count = cli_texts(paths, args, "image"); i < count; i++)
        CLI_TRY(cli_attach(conversation, paths[i]));
    return CLI_OK;
}

void cli_detach(cli_conversation *conversation) {
    kerf_buffer_free(&conversation->images);
    kerf_buffer_free(&conversation->image_paths);
}

/* The library's message starts with "messages[N].content[INDEX] ", and the images are the first parts. */
cli_exit cli_fail_prompt(const cli_conversation *conversation, const kerf_error *err) {
    static const char mark[] = "].content[";
    const char *found = kerf_starts_with(err->message, "messages[") ? strstr(err->message, mark) : NULL;
    const kerf_buffer *paths = &conversation->image_paths;
    char *rest = NULL;
    size_t at = 0;
    for (size_t index = found ? strtoul(found + strlen(mark), &rest, 10) : 0; index > 0 && at < paths->size; index--)
        at += strlen(paths->data + at) + 1;
    return rest && at < paths->size ? cli_fail("%s%s", paths->data + at, rest + 1) : cli_status(err->status, err);
}
