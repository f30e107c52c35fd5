/* An all_gather among cards, as copies on their streams. Events order those, so the host waits for nothing. */
#include "device/cuda/cuda.h"

#define CALL(cuda, entry, ...) KERF_CU(&(cuda)->driver, entry, __VA_ARGS__)

static kerf_cuda *card_of(const kerf_gather *gather, uint32_t index) {
    return (kerf_cuda *)gather->members[index].device;
}

/* Between cards that cannot reach each other's memory, the driver copies by way of the host's. */
static kerf_status meet(kerf_cuda *cuda, const kerf_gather *gather, kerf_error *err) {
    for (uint32_t i = 0; i < gather->count; i++)
        if (card_of(gather, i)->context != cuda->context)
            (void)cuda->driver.CtxEnablePeerAccess(card_of(gather, i)->context, 0);
    KERF_TRY(CALL(cuda, EventCreate, &cuda->gathered, KERF_CU_EVENT_UNTIMED));
    return CALL(cuda, EventCreate, &cuda->produced, KERF_CU_EVENT_UNTIMED);
}

/* A value of several parts has no padding in its rows, so each part counts as a row. */
static kerf_status take_columns(const kerf_gather *gather, const kerf_gather_member *to, const kerf_gather_member *from,
                                kerf_error *err) {
    const kerf_cuda *cuda = (const kerf_cuda *)to->device, *source = (const kerf_cuda *)from->device;
    const kerf_gpu_rows own = kerf_gpu_rows_of(&source->gpu, from->program->plan, from->own);
    const kerf_gpu_rows whole = kerf_gpu_rows_of(&cuda->gpu, to->program->plan, to->whole);
    const kerf_cu_copy copy = {
        .from = {.memory = KERF_CU_MEMORY_UNIFIED, .address = own.address, .pitch = own.stride / gather->parts},
        .to = {.memory = KERF_CU_MEMORY_UNIFIED,
               .address = whole.address + from->first * sizeof(float),
               .pitch = whole.stride / gather->parts},
        .row_bytes = from->size * sizeof(float),
        .rows = (size_t)gather->rows * gather->parts,
    };
    if (source != cuda) KERF_TRY(CALL(cuda, StreamWaitEvent, cuda->stream, source->produced, 0));
    return CALL(cuda, Memcpy2DAsync, &copy, cuda->stream);
}

kerf_status kerf_cuda_all_gather(const kerf_gather *gather, kerf_error *err) {
    for (uint32_t i = 0; i < gather->count; i++) {
        kerf_cuda *cuda = card_of(gather, i);
        KERF_TRY(kerf_gpu_enter(&cuda->gpu, err));
        if (!cuda->produced) KERF_TRY(meet(cuda, gather, err));
        KERF_TRY(CALL(cuda, EventRecord, cuda->produced, cuda->stream));
    }
    for (uint32_t i = 0; i < gather->takers; i++) {
        kerf_cuda *cuda = card_of(gather, i);
        KERF_TRY(kerf_gpu_enter(&cuda->gpu, err));
        for (uint32_t turn = 0; turn < gather->count; turn++) { /* its own first, which need no wait */
            const kerf_gather_member *from = &gather->members[(i + turn) % gather->count];
            if (from->size) KERF_TRY(take_columns(gather, &gather->members[i], from, err));
        }
        KERF_TRY(CALL(cuda, EventRecord, cuda->gathered, cuda->stream));
    }
    /* A card's next launch may overwrite its columns. */
    for (uint32_t i = 0; i < gather->count; i++) {
        kerf_cuda *cuda = card_of(gather, i);
        KERF_TRY(kerf_gpu_enter(&cuda->gpu, err));
        for (uint32_t taker = 0; taker < gather->takers; taker++)
            if (taker != i) KERF_TRY(CALL(cuda, StreamWaitEvent, cuda->stream, card_of(gather, taker)->gathered, 0));
    }
    return KERF_OK;
}
