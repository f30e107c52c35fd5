/* Comparing and hashing the public identities and picks. */
#include <string.h>
#include <xxhash.h>

#include "device/device.h"

/* The same value, with zeros wherever bytes mean nothing. */
static void normalize(kerf_identity *out, const kerf_identity *in) {
    memset(out, 0, sizeof *out);
    out->backend = in->backend, out->index = in->index, out->cores = in->cores;
    memcpy(out->name, in->name, strnlen(in->name, sizeof in->name));
    memcpy(out->fingerprint, in->fingerprint, strnlen(in->fingerprint, sizeof in->fingerprint));
    memcpy(out->part, in->part, strnlen(in->part, sizeof in->part));
    if (!in->physical.present) return;
    out->physical.present = true, out->physical.vendor = in->physical.vendor;
    memcpy(out->physical.pci_address, in->physical.pci_address,
           strnlen(in->physical.pci_address, sizeof in->physical.pci_address));
    memcpy(out->physical.uuid, in->physical.uuid, sizeof in->physical.uuid);
}

bool kerf_identity_equal(const kerf_identity *a, const kerf_identity *b) {
    kerf_identity left, right;
    normalize(&left, a);
    normalize(&right, b);
    return memcmp(&left, &right, sizeof left) == 0;
}

bool kerf_is_same_card(const kerf_identity *a, const kerf_identity *b) {
    return a->physical.present && b->physical.present &&
           memcmp(a->physical.uuid, b->physical.uuid, sizeof a->physical.uuid) == 0;
}

uint64_t kerf_identity_hash(const kerf_identity *identity) {
    kerf_identity normal;
    normalize(&normal, identity);
    return XXH3_64bits(&normal, sizeof normal);
}

bool kerf_pick_equal(kerf_pick a, kerf_pick b) {
    return a.backend == b.backend && a.device_index == b.device_index &&
           a.kernel_revision_hash == b.kernel_revision_hash &&
           (a.kernel_source == b.kernel_source ||
            (a.kernel_source && b.kernel_source && strcmp(a.kernel_source, b.kernel_source) == 0));
}
