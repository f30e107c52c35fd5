/* What llama.cpp and Ollama call kerf's flags. Names have no leading dashes, and '-' between their words. */
#ifndef KERF_CLI_FOREIGN_FLAGS_H
#define KERF_CLI_FOREIGN_FLAGS_H

/* kerf's flag for the same setting, or NULL. */
const char *cli_own_flag(const char *foreign);

/* What to do about a flag that kerf has no like of, or NULL. */
const char *cli_foreign_advice(const char *foreign);

#endif
