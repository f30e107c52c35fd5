/* Sharing a host's cores among its ranks. */
#include <stdlib.h>
#include <string.h>

#include "base/os/host.h"
#include "base/os/topology.h"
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
static void lift_binding(kerf_affinity *masks, const kerf_transport *t) {
    kerf_affinity allowed, used = {0};
    if (!is_bound_by_default() || !kerf_affinity_of_parent(&allowed)) return;
    for (uint32_t rank = 0; rank < t->size; rank++)
        if (is_neighbour(t, rank)) kerf_affinity_add(&used, &masks[rank]);
    if (kerf_affinity_count(&used) < kerf_affinity_count(&allowed) && kerf_affinity_bind(pthread_self(), &allowed))
        masks[t->rank] = allowed;
}

static void count_threads(kerf_cluster *cluster, const kerf_affinity *masks) {
    const kerf_transport *t = cluster->transport;
    uint32_t neighbours = 1, sharers = 1;
    kerf_affinity all = masks[t->rank];
    for (uint32_t rank = 0; rank < t->size; rank++) {
        if (rank == t->rank || !is_neighbour(t, rank)) continue;
        kerf_affinity_add(&all, &masks[rank]);
        neighbours++;
        sharers += kerf_affinity_overlaps(&masks[rank], &masks[t->rank]);
        cluster->host_rank += rank < t->rank;
    }
    if (neighbours == 1) return;
    kerf_topology own, host;
    kerf_topology_of(&own, &masks[t->rank]);
    kerf_topology_of(&host, &all);
    const uint32_t cores = own.fast_cores, host_cpus = kerf_host_limits_of("", &all).cpus;
    const uint32_t quota = host_cpus < host.fast_cores ? host_cpus / neighbours : cores;
    cluster->threads = KERF_MAX(KERF_MIN(cores / sharers, quota), 1);
}

static kerf_status share(kerf_cluster *cluster, kerf_affinity *masks, kerf_error *err) {
    masks[cluster->transport->rank] = kerf_affinity_own();
    KERF_TRY(kerf_cluster_all_gather(cluster, masks, sizeof *masks, err));
    lift_binding(masks, cluster->transport);
    KERF_TRY(kerf_cluster_all_gather(cluster, masks, sizeof *masks, err));
    count_threads(cluster, masks);
    return KERF_OK;
}

kerf_status kerf_cluster_share_host(kerf_cluster *cluster, kerf_error *err) {
    kerf_affinity *masks = calloc(cluster->transport->size, sizeof *masks);
    const kerf_status status = masks ? share(cluster, masks, err) : kerf_fail_memory(err);
    free(masks);
    return status;
}
