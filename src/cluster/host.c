/* Sharing a host's cores among its ranks. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/host.h"
#include "cluster/cluster.h"

/* Unless told otherwise, mpirun binds each rank to one core, or to one socket if the job has more than two. */
static bool is_bound_by_default(void) {
    static const char *const choices[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",      "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_rmaps_base_mapping_policy", "OMPI_MCA_rmaps_base_cpus_per_rank", "OMPI_MCA_orte_rankfile",
    };
    for (size_t i = 0; i < KERF_COUNT(choices); i++)
        if (getenv(choices[i])) return false;
    return getenv("OMPI_MCA_orte_bound_at_launch") != NULL;
}

static bool is_neighbour(const kerf_transport *t, uint32_t rank) {
    return strcmp(t->hosts[rank], t->hosts[t->rank]) == 0;
}

/* If the host's ranks together are bound to less than their launcher may use, each takes all of that. */
static void lift_binding(cpu_set_t *masks, const kerf_transport *t) {
    cpu_set_t allowed, used;
    if (!is_bound_by_default() || sched_getaffinity(getppid(), sizeof allowed, &allowed) != 0) return;
    CPU_ZERO(&used);
    for (uint32_t rank = 0; rank < t->size; rank++)
        if (is_neighbour(t, rank)) CPU_OR(&used, &used, &masks[rank]);
    if (CPU_COUNT(&used) < CPU_COUNT(&allowed) && sched_setaffinity(0, sizeof allowed, &allowed) == 0)
        masks[t->rank] = allowed;
}

static void count_threads(kerf_cluster *cluster, const cpu_set_t *masks) {
    const kerf_transport *t = cluster->transport;
    uint32_t neighbours = 1, sharers = 1;
    cpu_set_t all = masks[t->rank], common;
    for (uint32_t rank = 0; rank < t->size; rank++) {
        if (rank == t->rank || !is_neighbour(t, rank)) continue;
        CPU_AND(&common, &masks[rank], &masks[t->rank]);
        CPU_OR(&all, &all, &masks[rank]);
        neighbours++;
        sharers += CPU_COUNT(&common) > 0;
        cluster->host_rank += rank < t->rank;
    }
    const uint32_t cores = kerf_host_limits_of("", &masks[t->rank]).cores;
    const kerf_host_limits host = kerf_host_limits_of("", &all);
    const uint32_t quota = host.threads < host.cores ? host.threads / neighbours : cores;
    if (neighbours > 1) cluster->threads = KERF_MAX(KERF_MIN(cores / sharers, quota), 1);
}

static kerf_status share(kerf_cluster *cluster, cpu_set_t *masks, kerf_error *err) {
    cpu_set_t *own = &masks[cluster->transport->rank];
    if (sched_getaffinity(0, sizeof *own, own) != 0) memset(own, 0xff, sizeof *own); /* too many to list */
    KERF_TRY(kerf_cluster_pool(cluster, masks, sizeof *masks, err));
    lift_binding(masks, cluster->transport);
    KERF_TRY(kerf_cluster_pool(cluster, masks, sizeof *masks, err));
    count_threads(cluster, masks);
    return KERF_OK;
}

kerf_status kerf_cluster_share_host(kerf_cluster *cluster, kerf_error *err) {
    cpu_set_t *masks = calloc(cluster->transport->size, sizeof *masks);
    const kerf_status status = masks ? share(cluster, masks, err) : kerf_fail_memory(err);
    free(masks);
    return status;
}
