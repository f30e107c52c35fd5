#include "cli/ranks.h"

#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { GRACE_US = 500000 };

const cli_flag cli_rank_flags[] = {
    {"split", CLI_TEXT, "layers|rows",
     .help = "how ranks or GPUs share the model (default layers); layers:10,6 sets the shares"},
    {"rank-timeout", CLI_REAL, "SECONDS", "end the job if a rank is silent this long (default 6)", 0.5, .max = 86400},
    {0},
};

/* The main thread may be idle, or waiting for input. The pause lets running requests tell their clients. */
static void end_job(void *user, const char *message) {
    (void)user;
    fprintf(stderr, "kerf: %s\n", message);
    usleep(GRACE_US);
    _exit(CLI_FAILED);
}

static void log_if_verbose(void *user, kerf_log_level level, const char *message) {
    (void)level;
    cli_detail("rank %u: %s", kerf_cluster_rank(user), message);
}

static cli_exit follow(cli_session *session) {
    kerf_engine_options options = session->options;
    options.log = log_if_verbose;
    options.progress = NULL;
    options.user = options.cluster;
    kerf_error err;
    return cli_status(kerf_cluster_follow(options.cluster, session->args->operands[0], &options, &err), &err);
}

bool cli_is_one_of_several_ranks(void) {
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    return size && strtol(size, NULL, 10) > 1;
}

cli_exit cli_with_ranks(const cli_args *args, cli_exit (*work)(cli_session *session)) {
    const kerf_cluster_options options = {sizeof options, (uint32_t)(1000 * cli_real(args, "rank-timeout", 0)), end_job,
                                          NULL};
    cli_session session;
    cli_session_start(&session, args);
    session.options.split = cli_text(args, "split", NULL);
    kerf_error err;
    CLI_TRY(cli_status(kerf_cluster_join(&session.options.cluster, &options, &err), &err));
    kerf_cluster *cluster = session.options.cluster;
    if (cluster) cli_phase("joining");
    if (!cluster && session.options.split && strcasecmp(session.options.split, "rows") != 0)
        cli_note("kerf: warning: --split has no effect without mpirun");
    const cli_exit result =
        kerf_cluster_rank(cluster) > 0 ? follow(&session) : cli_session_run(&session, args->operands[0], work);
    if (cluster) fflush(stdout);
    /* Leaving fails only for a lost rank, which has been told. */
    return kerf_cluster_leave(cluster, NULL) == KERF_OK ? result : CLI_FAILED;
}
