/* tool_hub MODEL: prints the model's local path, then the number of its tensors. */
#include <stdio.h>

#include "checkpoint/checkpoint.h"
#include "checkpoint/hub/hub.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    kerf_hub_model found = {0};
    kerf_checkpoint *checkpoint = NULL;
    kerf_error err = {0};
    const bool opened = kerf_hub_resolve(&found, argv[1], &(kerf_hub_options){0}, &err) == KERF_OK &&
                        kerf_checkpoint_open(&checkpoint, found.path.data, &err) == KERF_OK;
    if (opened)
        printf("%s\n%zu\n", found.path.data, checkpoint->tensor_count);
    else
        fprintf(stderr, "%s\n", err.message);
    kerf_checkpoint_free(checkpoint);
    kerf_hub_model_free(&found);
    return !opened;
}
