/* The endpoints of a server that allows updates: SGLang's for weights, pausing and memory, and vLLM's for adapters. */
#ifndef KERF_SERVER_API_UPDATES_H
#define KERF_SERVER_API_UPDATES_H

#include "server/api/api.h"

extern const srv_api srv_update_weights_api, srv_weight_version_api, srv_flush_cache_api;
extern const srv_api srv_load_adapter_api, srv_unload_adapter_api;
extern const srv_api srv_pause_api, srv_continue_api, srv_release_memory_api, srv_resume_memory_api;

#endif
