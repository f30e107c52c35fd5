/* tool_dtype decode|encode TYPE: converts standard input to or from f32, 256 values at a time. */
#include <stdio.h>
#include <string.h>

#include "checkpoint/dtype.h"

enum { VALUES = 256 };

int main(int argc, char **argv) {
    kerf_dtype type = KERF_F32;
    if (argc != 3 || !kerf_dtype_find(&type, argv[2])) return 2;
    const bool encode = strcmp(argv[1], "encode") == 0;
    if (encode && !kerf_dtype_can_encode(type)) return 2;
    float values[VALUES];
    uint8_t stored[sizeof values];
    const size_t size = kerf_dtype_row_bytes(type, VALUES);
    while (encode ? fread(values, sizeof values, 1, stdin) : fread(stored, size, 1, stdin)) {
        if (encode)
            kerf_dtype_encode(stored, type, values, VALUES);
        else
            kerf_dtype_decode(values, type, stored, VALUES);
        if (!(encode ? fwrite(stored, size, 1, stdout) : fwrite(values, sizeof values, 1, stdout))) return 1;
    }
    return 0;
}
