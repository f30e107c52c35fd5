/* tool_tiny_model FOLDER FAMILY writes a tiny random model that can chat, with a draft head if the family has one.
   TMPDIR must be on FOLDER's file system. */
#include "support/tiny_model.h"

#include <stdio.h>
#include <string.h>

enum { VOCABULARY = 4096, CONTEXT = 256 };

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    const tiny_model options = {
        .family = argv[2], .vocabulary = VOCABULARY, .context = CONTEXT, .draft_head = strcmp(argv[2], "qwen3_5") == 0};
    if (rename(tiny_model_write("model", &options), argv[1]) == 0) return 0;
    perror(argv[1]);
    return 1;
}
