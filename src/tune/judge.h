/* The judge checks and times siblings in place: it walks the model's real layers, and lets another sibling do each.
   So the weights are as cold as in use, the data are real, and one pass samples every cell. */
#ifndef KERF_TUNE_JUDGE_H
#define KERF_TUNE_JUDGE_H

#include "tune/cell.h"

typedef struct {
    kerf_bout *bout;
    kerf_dispatcher *dispatcher; /* for the launches that are not being judged */
    kerf_pass usual;
    kerf_cell **cells;
    size_t cell_count;
} kerf_judge;

/* Makes a cell of each problem in the bout that the table does not cover. All of it lives in the bout's arena. */
kerf_status kerf_judge_start(kerf_judge *out, kerf_bout *bout, kerf_dispatcher *dispatcher, kerf_reach reach,
                             kerf_error *err);

/* If it stops early, some cells may still be decided. */
kerf_status kerf_judge_run(kerf_judge *judge, kerf_error *err);

bool kerf_cell_is_decided(const kerf_cell *cell);

#endif
