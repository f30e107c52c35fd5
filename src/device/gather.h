/* The link between devices of one process that each have some rows of every matrix. It only copies, so no bit moves. */
#ifndef KERF_DEVICE_GATHER_H
#define KERF_DEVICE_GATHER_H

#include "circuit/shard_tensors.h"
#include "device/pipeline.h"

/* For a pipeline with a stage for each share, in order from `first`'s, whose transfers are all_gathers of at most
   `bytes`. `specs` and the shares must outlive the link. Unless `on_devices`, which needs them all to have one
   `all_gather`, values go by way of the host. */
kerf_status kerf_gather_link_open(kerf_link **out, kerf_device *first, const kerf_shard_spec *specs, kerf_shares shares,
                                  bool on_devices, size_t bytes, kerf_error *err);

#endif
