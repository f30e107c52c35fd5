/* One HTTP exchange, from its headers to its last byte, as libmicrohttpd's callbacks. `user` is the server. */
#ifndef KERF_SERVER_HTTP_EXCHANGE_H
#define KERF_SERVER_HTTP_EXCHANGE_H

#include "server/state.h"

enum MHD_Result srv_on_request(void *user, struct MHD_Connection *connection, const char *path, const char *method,
                               const char *version, const char *upload, size_t *upload_size, void **slot);
void srv_on_connection(void *user, struct MHD_Connection *connection, void **slot,
                       enum MHD_ConnectionNotificationCode code);
void srv_on_completed(void *user, struct MHD_Connection *connection, void **slot, enum MHD_RequestTerminationCode code);

#endif
