/* tool_tiny_adapter FOLDER BASE writes a random LoRA adapter for a tiny model. TMPDIR must be on FOLDER's file system.
 */
#include "support/tiny_adapter.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    if (rename(tiny_adapter_write("adapter", argv[2], &(tiny_adapter){.seed = strlen(argv[1])}), argv[1]) == 0)
        return 0;
    perror(argv[1]);
    return 1;
}
