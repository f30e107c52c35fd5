/* Joining a job, and leaving it. */
#include "cluster/cluster.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/os/file.h"
#include "base/os/library.h"
#include "base/os/module.h"
#include "kerf/kerf.h"

#define MODULE KERF_LIBRARY_FILE("kerf_mpi", "")
#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)

enum { DEFAULT_TIMEOUT_MS = 6000, LEAST_TIMEOUT_MS = 500 };

/* The first message of every version of kerf. */
typedef struct {
    char text[64];
} greeting;

static kerf_status open_transport(kerf_transport **out, const kerf_cluster_options *options, kerf_error *err) {
    void *module = kerf_module_open(MODULE);
    kerf_transport_open_fn *open = NULL;
    if (!module || !KERF_LIBRARY_FIND(open, module, SYMBOL(KERF_TRANSPORT_OPEN)))
        return kerf_fail(err, KERF_E_UNSUPPORTED,
                         "running under mpirun needs this build's " MODULE ", which is made if Open MPI's headers "
                         "are installed: %s",
                         dlerror());
    const uint32_t timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    return open(out, &(kerf_transport_options){timeout_ms, options->on_loss, options->user}, err);
}

static kerf_status compare_versions(kerf_cluster *cluster, kerf_error *err) {
    const kerf_transport *t = cluster->transport;
    if (t->size > KERF_RANK_LIMIT)
        return kerf_fail(err, KERF_E_LIMIT, "there are %u ranks, and the limit is %d", t->size, KERF_RANK_LIMIT);
    greeting all[KERF_RANK_LIMIT] = {0};
    snprintf(all[t->rank].text, sizeof all->text, "kerf %s (protocol %d)", kerf_version(), KERF_RANKS_PROTOCOL);
    KERF_TRY(kerf_cluster_all_gather(cluster, all, sizeof *all, err));
    for (uint32_t rank = 1; rank < t->size; rank++)
        if (strcmp(all[rank].text, all[0].text) != 0)
            return kerf_fail(err, KERF_E_UNSUPPORTED, "rank %u on %s runs %s, and rank 0 runs %s", rank, t->hosts[rank],
                             all[rank].text, all[0].text);
    return KERF_OK;
}

/* Separate runs are a usual use of these launchers, so kerf does not join them unasked. mpirun's processes inherit
   Slurm's variables, and are alone only if the user wants that. */
void kerf_cluster_warn_if_alone(const kerf_observer *observer) {
    static const char *const sizes[] = {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < KERF_COUNT(sizes) && !getenv("OMPI_COMM_WORLD_RANK"); i++) {
        const char *text = getenv(sizes[i]);
        const long size = text ? strtol(text, NULL, 10) : 0;
        if (size < 2) continue;
        kerf_log(observer, KERF_LOG_WARNING,
                 "%s is %ld, but each task runs the whole model alone; to split it among them, start kerf with Open "
                 "MPI's mpirun, which works inside a Slurm allocation",
                 sizes[i], size);
        return;
    }
}

kerf_status kerf_cluster_join(kerf_cluster **out, const kerf_cluster_options *given, kerf_error *err) {
    *out = NULL;
    kerf_cluster_options options;
    KERF_TRY(kerf_options_copy(&options, sizeof options, given, "kerf_cluster_options", err));
    if (options.timeout_ms && options.timeout_ms < LEAST_TIMEOUT_MS)
        return kerf_fail(err, KERF_E_ARGUMENT, "timeout_ms is %u, and the least is %d", options.timeout_ms,
                         LEAST_TIMEOUT_MS);
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    if (!size || strtol(size, NULL, 10) < 2) return KERF_OK;

    kerf_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster) return kerf_fail_memory(err);
    kerf_status status = open_transport(&cluster->transport, &options, err);
    if (status == KERF_OK) status = compare_versions(cluster, err);
    const bool all_agree = status != KERF_OK; /* so far, every rank comes to the same end */
    if (status == KERF_OK) status = kerf_cluster_share_host(cluster, err);
    if (status == KERF_OK) {
        *out = cluster;
        return KERF_OK;
    }
    if (cluster->transport) cluster->transport->ops->close(cluster->transport, all_agree, NULL);
    free(cluster);
    return status;
}

uint32_t kerf_cluster_rank(const kerf_cluster *cluster) { return cluster ? cluster->transport->rank : 0; }
uint32_t kerf_cluster_size(const kerf_cluster *cluster) { return cluster ? cluster->transport->size : 1; }

kerf_status kerf_cluster_leave(kerf_cluster *cluster, kerf_error *err) {
    if (!cluster) return KERF_OK;
    kerf_transport *t = cluster->transport;
    if (t->rank == 0 && !cluster->has_failed)
        kerf_cluster_broadcast(cluster, (kerf_message){&(uint32_t){KERF_COMMAND_LEAVE}, sizeof(uint32_t)}, NULL);
    const kerf_status status = t->ops->close(t, !cluster->has_failed, err);
    free(cluster);
    return status;
}
