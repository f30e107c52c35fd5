#include "server/http/guard.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum { HOST_LIMIT = 256 };

bool srv_names_loopback(const char *host) {
    struct in_addr four;
    struct in6_addr six;
    if (inet_pton(AF_INET, host, &four) == 1) return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, host, &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
    return strcasecmp(host, "localhost") == 0;
}

static bool is_address(const char *host) {
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

/* An entry may end in a slash, as an origin copied from a browser does. */
static bool is_listed(const char *const *list, const char *value) {
    const size_t size = strlen(value);
    for (; *list; list++) {
        if (strcmp(*list, "*") == 0) return true;
        if (strncasecmp(*list, value, size) == 0 && (!(*list)[size] || strcmp(*list + size, "/") == 0)) return true;
    }
    return false;
}

/* A page whose name was pointed at this server does not have its key, so a server that asks for one needs no list of
   the names that a network gives it. */
static bool allows_host(const srv_server *server, const char *header) {
    if (!server->is_loopback && server->config.api_keys[0]) return true;
    const bool bracketed = header[0] == '[';
    const size_t size = strcspn(header + bracketed, bracketed ? "]" : ":");
    char host[HOST_LIMIT];
    if (size >= sizeof host) return false;
    snprintf(host, sizeof host, "%.*s", (int)size, header + bracketed);
    return srv_names_loopback(host) || strcasecmp(host, server->config.host) == 0 ||
           (!server->is_loopback && is_address(host)) || is_listed(server->config.hosts, host) ||
           is_listed(server->config.hosts, header);
}

static bool allows_origin(const srv_server *server, const char *host, const char *origin) {
    const char *site = strstr(origin, "://");
    return (host && site && strcasecmp(site + 3, host) == 0) || is_listed(server->config.origins, origin);
}

bool srv_guard_site(const srv_server *server, const char *host, const char *origin, srv_problem *problem) {
    if (host && !allows_host(server, host))
        return srv_fail(problem, 403, "foreign_host", "the Host '%.200s' is not allowed: see --allow-host", host);
    if (origin && !allows_origin(server, host, origin))
        return srv_fail(problem, 403, "foreign_origin", "the Origin '%.200s' is not allowed: see --allow-origin",
                        origin);
    return true;
}

/* Its time depends on the lengths alone. */
static bool is_key(const char *key, const char *given) {
    const size_t size = strlen(key), given_size = strlen(given);
    volatile unsigned char difference = size != given_size;
    for (size_t i = 0; i < given_size; i++) difference |= (unsigned char)(given[i] ^ key[i % size]);
    return difference == 0;
}

bool srv_guard_key(size_t *index, const srv_server *server, const char *authorization, const char *api_key,
                   srv_problem *problem) {
    static const char scheme[] = "Bearer ";
    const char *const *keys = server->config.api_keys;
    const bool has_bearer = authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    for (*index = 0; keys[*index]; ++*index)
        if ((api_key && is_key(keys[*index], api_key)) ||
            (has_bearer && is_key(keys[*index], authorization + strlen(scheme))))
            return true;
    if (*index == 0) return true;
    return srv_fail(problem, 401, "invalid_api_key", "the API key is %s",
                    authorization || api_key ? "wrong" : "missing");
}
