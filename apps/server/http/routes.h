/* Which path is which endpoint. */
#ifndef KERF_SERVER_HTTP_ROUTES_H
#define KERF_SERVER_HTTP_ROUTES_H

#include "server/api/api.h"

typedef struct {
    const char *method, *path; /* a last '*' stands for any rest */
    const srv_api *api;
    bool is_open; /* needs no API key */
} srv_route;

/* Records a 404 or a 405 unless the method fits too, and returns NULL if the path does not. */
const srv_route *srv_find_route(const char *method, const char *path, bool allows_updates, srv_problem *problem);

#endif
