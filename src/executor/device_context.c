#include "executor/device_context.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/options.h"

struct kerf_device_context {
    atomic_uint holders;
    pthread_mutex_t lock; /* guards `reservations` and the list of `members`; a parent's is taken first */
    kerf_reservation *reservations;
    kerf_thread_pools thread_pools;
    kerf_device_context *parent, *members, *next_member;
    bool only_plans;
    uint64_t host_memory_bytes; /* a parent's limit; or 0 */
};

static kerf_device_context *new_context(void) {
    kerf_device_context *context = calloc(1, sizeof *context);
    if (!context) return NULL;
    pthread_mutex_init(&context->lock, NULL);
    pthread_mutex_init(&context->thread_pools.lock, NULL);
    return context;
}

kerf_device_context *kerf_device_context_hold(kerf_device_context *context) {
    if (!context) context = new_context();
    if (context) context->holders++;
    return context;
}

kerf_device_context *kerf_device_context_join(kerf_device_context *parent, bool only_plans) {
    kerf_device_context *member = new_context();
    if (!member) return NULL;
    member->parent = kerf_device_context_hold(parent);
    member->only_plans = only_plans;
    pthread_mutex_lock(&parent->lock);
    member->next_member = parent->members;
    parent->members = member;
    pthread_mutex_unlock(&parent->lock);
    return member;
}

bool kerf_device_context_is_member(const kerf_device_context *context) { return context->parent != NULL; }

static void leave_parent(kerf_device_context *member) {
    kerf_device_context *parent = member->parent, **link = &parent->members;
    pthread_mutex_lock(&parent->lock);
    while (*link != member) link = &(*link)->next_member;
    *link = member->next_member;
    pthread_mutex_unlock(&parent->lock);
    kerf_device_context_release(parent);
}

void kerf_device_context_release(kerf_device_context *context) {
    if (!context || --context->holders > 0) return;
    if (context->parent) leave_parent(context);
    pthread_mutex_destroy(&context->lock);
    pthread_mutex_destroy(&context->thread_pools.lock);
    free(context);
}

kerf_status kerf_device_context_open(kerf_device_context **out, const kerf_device_context_options *given,
                                     kerf_error *err) {
    *out = NULL;
    kerf_device_context_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_device_context_options", err));
    if (options.flags) return kerf_flags_check(options.flags, 0, "kerf_device_context_options.flags", err);
    *out = kerf_device_context_hold(NULL);
    if (!*out) return kerf_fail_memory(err);
    (*out)->host_memory_bytes = options.host_memory_bytes;
    return KERF_OK;
}

void kerf_device_context_free(kerf_device_context *context) { kerf_device_context_release(context); }

void kerf_device_context_reserve(kerf_device_context *context, kerf_reservation *reservation) {
    pthread_mutex_lock(&context->lock);
    reservation->next = context->reservations;
    context->reservations = reservation;
    pthread_mutex_unlock(&context->lock);
}

void kerf_device_context_unreserve(kerf_device_context *context, const void *owner) {
    pthread_mutex_lock(&context->lock);
    for (kerf_reservation **link = &context->reservations; *link;) {
        if ((*link)->owner == owner)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
    pthread_mutex_unlock(&context->lock);
}

static bool is_same_hardware(const kerf_device *a, const kerf_device *b) {
    return kerf_identity_equal(&a->identity, &b->identity) || kerf_is_same_card(&a->identity, &b->identity);
}

static bool share_memory(const kerf_device *a, const kerf_device *b) {
    return (a->uses_host_memory && b->uses_host_memory) || is_same_hardware(a, b);
}

uint64_t kerf_device_context_reserved(kerf_device_context *context, const kerf_device *device) {
    uint64_t bytes = 0;
    pthread_mutex_lock(&context->lock);
    for (const kerf_reservation *r = context->reservations; r; r = r->next)
        if (share_memory(r->device, device)) bytes += r->bytes;
    pthread_mutex_unlock(&context->lock);
    return bytes;
}

uint64_t kerf_device_context_reserved_by_others(kerf_device_context *context, const kerf_device *device) {
    kerf_device_context *parent = context->parent;
    if (!parent) return 0;
    uint64_t bytes = 0;
    pthread_mutex_lock(&parent->lock);
    for (kerf_device_context *other = parent->members; other; other = other->next_member)
        if (other != context && !other->only_plans) bytes += kerf_device_context_reserved(other, device);
    pthread_mutex_unlock(&parent->lock);
    return bytes;
}

/* Engines take more of a card than they reserve, for code and recordings, so adding their reservations back falls short
   of what was free without them. Where it comes within the margin of what one of them found, that figure holds. */
static uint64_t agreed_free_bytes(kerf_device_context *parent, const kerf_device *device) {
    uint64_t bytes = device->free_bytes;
    pthread_mutex_lock(&parent->lock);
    for (kerf_device_context *other = parent->members; other; other = other->next_member) {
        if (other->only_plans) continue;
        pthread_mutex_lock(&other->lock);
        for (const kerf_reservation *r = other->reservations; r; r = r->next) {
            const uint64_t found = r->device->free_bytes, now = device->free_bytes;
            if (is_same_hardware(r->device, device) &&
                KERF_MAX(found, now) - KERF_MIN(found, now) <= device->margin_bytes)
                bytes = found;
        }
        pthread_mutex_unlock(&other->lock);
    }
    pthread_mutex_unlock(&parent->lock);
    return bytes;
}

void kerf_device_context_adopt(kerf_device_context *context, kerf_device *device) {
    const uint64_t limit = context->parent ? context->parent->host_memory_bytes : 0;
    const uint64_t reserved =
        kerf_device_context_reserved(context, device) + kerf_device_context_reserved_by_others(context, device);
    device->free_bytes += KERF_MIN(reserved, UINT64_MAX - device->free_bytes);
    if (context->parent) device->free_bytes = agreed_free_bytes(context->parent, device);
    if (limit && device->uses_host_memory) device->memory_bytes = KERF_MIN(device->memory_bytes, limit);
}

kerf_device_options kerf_device_options_in(kerf_device_context *context, const kerf_engine_options *options,
                                           const kerf_observer *observer) {
    kerf_device_context *owner = context->parent ? context->parent : context;
    kerf_arithmetic_choice arithmetic = KERF_ARITHMETIC_AUTO;
    kerf_arithmetic_find(&arithmetic, options->arithmetic, NULL); /* the executor has checked the name */
    return (kerf_device_options){
        options->device,           options->isa,         options->threads, observer, options->bundle_path,
        options->gpu_memory_bytes, &owner->thread_pools, arithmetic};
}
