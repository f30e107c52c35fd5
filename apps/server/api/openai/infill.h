/* Fill-in-the-middle: a completion's prompt when the request has a `suffix`. */
#ifndef KERF_SERVER_API_OPENAI_INFILL_H
#define KERF_SERVER_API_OPENAI_INFILL_H

#include "server/job.h"

/* Writes the ids of the two strings between the model's own marks, and adds the tokens that end such a reply. */
void srv_read_infill(srv_prompt *prompt, srv_job *job, srv_field prefix, srv_field suffix);

#endif
