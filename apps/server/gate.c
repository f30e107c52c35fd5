#include "server/gate.h"

#include "base/os/clock.h"

enum { CLIENT_CHECK_NS = 50000000 };

void srv_gate_init(srv_gate *gate) {
    *gate = (srv_gate){0};
    pthread_mutex_init(&gate->lock, NULL);
    pthread_cond_init(&gate->changed, NULL);
}

void srv_gate_free(srv_gate *gate) {
    pthread_cond_destroy(&gate->changed);
    pthread_mutex_destroy(&gate->lock);
}

static bool wait_once(srv_gate *gate, srv_waits_fn *waits, void *user) {
    kerf_cond_wait_until(&gate->changed, &gate->lock, kerf_now_ns() + CLIENT_CHECK_NS);
    return waits(user);
}

bool srv_gate_enter(srv_gate *gate, srv_waits_fn *waits, void *user) {
    bool goes_on = true;
    pthread_mutex_lock(&gate->lock);
    while (gate->is_closed && goes_on) goes_on = wait_once(gate, waits, user);
    gate->inside += goes_on;
    pthread_mutex_unlock(&gate->lock);
    return goes_on;
}

void srv_gate_leave(srv_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    if (--gate->inside == 0 && gate->is_closed) pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}

bool srv_gate_begin_change(srv_gate *gate, srv_waits_fn *waits, void *user) {
    bool goes_on = true;
    pthread_mutex_lock(&gate->lock);
    while (gate->is_changing && goes_on) goes_on = wait_once(gate, waits, user);
    gate->is_changing |= goes_on;
    pthread_mutex_unlock(&gate->lock);
    return goes_on;
}

bool srv_gate_close(srv_gate *gate, bool aborts, srv_waits_fn *waits, void *user) {
    bool goes_on = true;
    pthread_mutex_lock(&gate->lock);
    gate->is_closed = true, gate->aborts = aborts;
    while (gate->inside > 0 && goes_on) goes_on = wait_once(gate, waits, user);
    gate->aborts = false;
    pthread_mutex_unlock(&gate->lock);
    return goes_on;
}

void srv_gate_end_change(srv_gate *gate, bool stays_closed) {
    pthread_mutex_lock(&gate->lock);
    gate->is_changing = false, gate->is_closed = stays_closed;
    pthread_cond_broadcast(&gate->changed);
    pthread_mutex_unlock(&gate->lock);
}
