/* Picks that ignore speed, to show that no pick moves a bit. What a picker is given must outlive it. */
#ifndef KERF_TUNE_PICKERS_H
#define KERF_TUNE_PICKERS_H

#include "tune/dispatch.h"

typedef struct {
    const kerf_device *device;
    uint64_t state;
    bool takes_reference; /* even where it has faster siblings */
} kerf_random_picks;

kerf_picker kerf_random_picker(kerf_random_picks *random);

/* Takes a sibling whose bits differ from those of the dispatcher's pick, if there is one; else that pick. */
kerf_picker kerf_unlike_picker(kerf_dispatcher *dispatcher);

#endif
