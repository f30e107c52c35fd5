/* See stubs.h. A context is its card, and an address is its allocation's size, with the card in the lowest bit. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/stubs.h"
#include "device/cuda/driver.h"

/* This holds each entry to the parameters that kerf calls it with. */
#define DECLARE(name, suffix, ...) int cu##name(__VA_ARGS__) __asm__("cu" #name suffix);
KERF_CU_ENTRIES(DECLARE)

stub_driver stub;
static _Thread_local stub_card *current;
static _Thread_local bool is_capturing, is_opening;

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

static int take(stub_card *card, size_t bytes) {
    if (bytes > card->total - card->used) return KERF_CU_OUT_OF_MEMORY;
    card->used += bytes;
    return 0;
}

static int give_handle(void **out) { return *out = &stub, 0; }
static int refuse(void) { return stub.refusals++, KERF_CU_OUT_OF_MEMORY; }

int cuDriverGetVersion(int *out) { return *out = stub.version, 0; }
int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int error, const char **out) { return *out = "the stub's refusal", 0; }
int cuDeviceGetCount(int *out) { return *out = stub.card_count, 0; }
int cuDeviceGet(int *out, int index) { return *out = index, 0; }
int cuDeviceGetName(char *out, int size, int card) { return snprintf(out, (size_t)size, "stub"), 0; }
int cuDeviceGetUuid(uint8_t *out, int card) { return memset(out, 1 + card, 16), 0; }
int cuDeviceGetPCIBusId(char *out, int size, int card) { return snprintf(out, (size_t)size, "ffff:0%d:00.0", card), 0; }
int cuDeviceTotalMem(size_t *out, int card) { return *out = stub.cards[card].total, 0; }

int cuDeviceGetAttribute(int *out, int attribute, int card) {
    *out = attribute == KERF_CU_MAJOR        ? stub.capability / 10
           : attribute == KERF_CU_MINOR      ? stub.capability % 10
           : attribute == KERF_CU_INTEGRATED ? stub.cards[card].is_integrated
                                             : 24;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **out, int index) {
    stub_card *card = &stub.cards[index];
    if (card->is_unavailable) return KERF_CU_UNAVAILABLE;
    if (!card->retained && take(card, STUB_CONTEXT_BYTES) != 0) return KERF_CU_OUT_OF_MEMORY;
    card->retained++;
    return *out = card, 0;
}

int cuDevicePrimaryCtxRelease(int index) {
    if (--stub.cards[index].retained == 0) stub.cards[index].used -= STUB_CONTEXT_BYTES;
    return 0;
}

int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxEnablePeerAccess(void *context, unsigned flags) { return 0; }
int cuMemGetInfo(size_t *left, size_t *total) {
    return *left = current->total - current->used, *total = current->total, 0;
}

int cuMemAlloc(kerf_cuda_address *out, size_t bytes) {
    if (take(current, bytes) != 0) return KERF_CU_OUT_OF_MEMORY;
    stub.allocations++;
    return *out = bytes << 1 | (size_t)(current - stub.cards), 0;
}

int cuMemFree(kerf_cuda_address address) { return stub.cards[address & 1].used -= address >> 1, 0; }
int cuMemAllocHost(void **out, size_t bytes) {
    is_opening = false;
    return (*out = calloc(1, bytes)) ? 0 : KERF_CU_OUT_OF_MEMORY;
}
int cuMemFreeHost(void *memory) { return free(memory), 0; }
int cuMemcpyHtoDAsync(kerf_cuda_address to, const void *from, size_t bytes, void *stream) { return 0; }
int cuMemcpyDtoHAsync(void *to, kerf_cuda_address from, size_t bytes, void *stream) {
    memset(to, 0, bytes);
    if (is_opening && stub.answer_probe) stub.answer_probe(to);
    return 0;
}
int cuMemcpyDtoDAsync(kerf_cuda_address to, kerf_cuda_address from, size_t bytes, void *stream) { return 0; }
int cuMemsetD8Async(kerf_cuda_address to, unsigned char value, size_t bytes, void *stream) { return 0; }

int cuStreamCreate(void **out, unsigned flags) { return is_opening = true, give_handle(out); }
int cuStreamDestroy(void *stream) { return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuEventCreate(void **out, unsigned flags) { return give_handle(out); }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuEventSynchronize(void *event) { return 0; }
int cuEventDestroy(void *event) { return 0; }

int cuStreamBeginCapture(void *stream, int mode) { return is_capturing = true, 0; }
int cuStreamEndCapture(void *stream, void **out) { return is_capturing = false, give_handle(out); }
int cuGraphInstantiateWithFlags(void **out, void *graph, unsigned long long flags) {
    return stub.refuses_graphs ? refuse() : give_handle(out);
}
int cuGraphUpload(void *graph, void *stream) { return 0; }
int cuGraphLaunch(void *graph, void *stream) {
    if (stub.refuses_graph_launches) return refuse();
    stub.graph_launches++;
    return 0;
}
int cuGraphDestroy(void *graph) { return 0; }
int cuGraphExecDestroy(void *graph) { return 0; }

int cuModuleLoadData(void **out, const void *code) {
    enum { INVALID_IMAGE = 200 };
    return stub.refuses_models && !is_opening ? INVALID_IMAGE : give_handle(out);
}
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(void **out, void *module, const char *name) { return give_handle(out); }
int cuFuncSetAttribute(void *function, int attribute, int value) { return 0; }
int cuLaunchKernelEx(const kerf_cu_launch *launch, void *function, const void **parameters, void **extra) {
    stub.launches += !is_capturing;
    return 0;
}
int cuTensorMapEncodeTiled(void *map, int type, unsigned rank, kerf_cuda_address address, const uint64_t *sizes,
                           const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave,
                           int swizzle, int promotion, int fill) {
    return 0;
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
