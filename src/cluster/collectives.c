/* Messages to and from all ranks. */
#include "cluster/cluster.h"

kerf_status kerf_cluster_all_gather(kerf_cluster *cluster, void *all, size_t size, kerf_error *err) {
    kerf_transport *t = cluster->transport;
    kerf_exchange parts[KERF_RANK_LIMIT];
    for (uint32_t rank = 0; rank < t->size; rank++)
        parts[rank] = (kerf_exchange){(char *)all + t->rank * size, (char *)all + rank * size, size, size};
    return t->ops->exchange(t, parts, err);
}

kerf_status kerf_cluster_broadcast(kerf_cluster *cluster, kerf_message command, kerf_error *err) {
    kerf_transport *t = cluster->transport;
    for (uint32_t rank = 1; rank < t->size; rank++)
        KERF_TRY(t->ops->send(t, rank, KERF_CHANNEL_COMMANDS, command, err));
    return KERF_OK;
}
