/* Commands under mpirun, and what `kerf plan --ranks` shows. */
#ifndef KERF_CLI_RANKS_H
#define KERF_CLI_RANKS_H

#include "cli/session.h"

/* --split and --rank-timeout. */
extern const cli_flag cli_rank_flags[];
extern const cli_flag cli_forecast_flags[];

/* Like cli_with_model. Under mpirun only rank 0 calls `work`, and the others do their part of its engines. */
cli_exit cli_with_ranks(const cli_args *args, cli_exit (*work)(cli_session *session));

/* Whether cli_with_ranks would join others. */
bool cli_is_one_of_several_ranks(void);

cli_exit cli_forecast(cli_session *session);

#endif
