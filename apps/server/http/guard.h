/* Who may use the server. */
#ifndef KERF_SERVER_HTTP_GUARD_H
#define KERF_SERVER_HTTP_GUARD_H

#include "server/json/fields.h"
#include "server/state.h"

/* Whether a name or an address, without port or brackets, can mean only this machine. */
bool srv_names_loopback(const char *host);

/* These take the values of headers, or NULL for absent ones. A page of another site reaches a local server under its
   own Origin, or under its own Host once its name resolves to here. */
bool srv_guard_site(const srv_server *server, const char *host, const char *origin, srv_problem *problem);
/* `*index` says which of the keys was given. */
bool srv_guard_key(size_t *index, const srv_server *server, const char *authorization, const char *api_key,
                   srv_problem *problem);

#endif
