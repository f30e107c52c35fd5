/* Format 1: the file hashes-1/SLOT holds the key, the hash and a checksum of those two, each as 16 bytes. */
#include "store/hashes.h"

#include <inttypes.h>
#include <string.h>

#include "base/os/file.h"
#include "store/store.h"

typedef struct {
    XXH128_hash_t key, hash, checksum;
} entry;

static entry entry_of(XXH128_hash_t key, XXH128_hash_t hash) {
    entry made = {.key = key, .hash = hash};
    made.checksum = XXH3_128bits(&made, offsetof(entry, checksum));
    return made;
}

static bool find_path(kerf_buffer *path, uint64_t slot, bool create) {
    if (!kerf_store_folder(path)) return false;
    kerf_buffer_puts(path, "/hashes-1");
    if (path->failed || (create && kerf_make_folders(path->data, NULL) != KERF_OK)) return false;
    kerf_buffer_printf(path, "/%016" PRIx64, slot);
    return !path->failed;
}

bool kerf_hashes_get(XXH128_hash_t *out, kerf_hash_label label) {
    kerf_buffer path = {0};
    entry found = {0};
    const bool is_whole = find_path(&path, label.slot, false) && kerf_file_read_start(&found, path.data, sizeof found);
    kerf_buffer_free(&path);
    const entry expected = entry_of(label.key, found.hash);
    *out = found.hash;
    return is_whole && memcmp(&found, &expected, sizeof found) == 0;
}

void kerf_hashes_put(kerf_hash_label label, XXH128_hash_t hash) {
    kerf_buffer path = {0};
    const entry made = entry_of(label.key, hash);
    if (find_path(&path, label.slot, true)) kerf_file_write(path.data, &made, sizeof made, NULL);
    kerf_buffer_free(&path);
}
