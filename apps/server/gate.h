/* Keeps changes of weights and adapters apart from jobs. The engine gives each request one version, but a job is a
   request for each choice, and submits them over time. So a job is inside the gate until it has submitted its last. */
#ifndef KERF_SERVER_GATE_H
#define KERF_SERVER_GATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned inside;
    bool is_closed, is_changing;
    atomic_bool aborts; /* the jobs inside are to give up */
} srv_gate;

/* Those that wait ask `waits` several times a second, and return false once it says no. */
typedef bool srv_waits_fn(void *user);

void srv_gate_init(srv_gate *gate);
void srv_gate_free(srv_gate *gate);

bool srv_gate_enter(srv_gate *gate, srv_waits_fn *waits, void *user);
void srv_gate_leave(srv_gate *gate);

/* Changes take turns. Between these two, one may close the gate, which waits until no job is inside. */
bool srv_gate_begin_change(srv_gate *gate, srv_waits_fn *waits, void *user);
void srv_gate_end_change(srv_gate *gate, bool stays_closed);
bool srv_gate_close(srv_gate *gate, bool aborts, srv_waits_fn *waits, void *user);

#endif
