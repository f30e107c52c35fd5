/* The links between devices of one process that each have some rows of every matrix. They only copy, so no bit moves.
   A pipeline has a stage for each share, in order, and its transfers are all_gathers. `specs` and the shares must
   outlive the link. */
#ifndef KERF_DEVICE_GATHER_H
#define KERF_DEVICE_GATHER_H

#include "device/pipeline.h"

/* By way of the host, for all_gathers of at most `bytes`. The first device cannot draw, since the logits reach it after
   its last launch. */
kerf_status kerf_gather_link_open(kerf_link **out, const kerf_device *first, const kerf_shard_spec *specs,
                                  kerf_shares shares, size_t bytes, kerf_error *err);

bool kerf_devices_can_join(kerf_device *const *devices, uint32_t count);

/* For loaded devices that can. Each gets the logits, and draws the same tokens from them. */
kerf_status kerf_joined_link_open(kerf_link **out, kerf_device *const *devices, const kerf_shard_spec *specs,
                                  kerf_shares shares, kerf_error *err);

#endif
