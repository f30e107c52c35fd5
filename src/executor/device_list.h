/* The devices that a model may be placed on. */
#ifndef KERF_EXECUTOR_DEVICE_LIST_H
#define KERF_EXECUTOR_DEVICE_LIST_H

#include "device/device.h"

enum { KERF_DEVICE_LIMIT = 33, KERF_HOST = 0 };

/* devices[KERF_HOST] is the CPU, which takes what the others leave. They take layers in their order. */
typedef struct {
    kerf_device *devices[KERF_DEVICE_LIMIT];
    uint32_t count;
    bool spills;        /* what does not fit the others may go to the host unasked */
    bool by_speed;      /* the last device is the fastest, and is filled first */
    const char *reason; /* why some device is not in the list, or is there on an estimate; or NULL */
    bool is_warning;    /* the reason is a fault that the user can mend */
    bool left_out_room; /* a card was left out as too full for its part, but has room for a smaller one */
} kerf_device_list;

/* `options->name` is "auto", "measured", or names parted by commas. The caller closes the list even on failure. */
kerf_status kerf_device_list_open(kerf_device_list *out, kerf_arena *arena, const kerf_device_options *options,
                                  kerf_error *err);

/* Orders the devices by the time that their picks give a decoding step, and closes any that the host beats. */
kerf_status kerf_device_list_sort(kerf_device_list *list, kerf_arena *arena, const kerf_graph *graph,
                                  kerf_policy policy, const kerf_device_options *options, kerf_error *err);

/* Closes the devices that are not NULL. */
void kerf_device_list_close(kerf_device_list *list);

/* The name that opens the device. NULL if memory runs out. */
const char *kerf_device_name(kerf_arena *arena, const kerf_device *device);

#endif
