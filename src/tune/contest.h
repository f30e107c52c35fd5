/* Decides which of several entrants is fastest, from noisy samples. It asks for them in turns, and holds no clock. */
#ifndef KERF_TUNE_CONTEST_H
#define KERF_TUNE_CONTEST_H

#include "device/device.h"

enum { KERF_SAMPLE_LIMIT = 48 };

typedef struct {
    double median, spread; /* the spread is the median distance from the median */
} kerf_timing;

typedef struct {
    double samples[KERF_SAMPLE_LIMIT]; /* rising */
    uint32_t count;
    bool barred;
} kerf_entrant;

typedef struct {
    kerf_entrant entrants[KERF_SIBLING_LIMIT];
    uint32_t count;
    uint32_t favourite; /* the default, which stays unless another beats it */
    uint32_t wanted;    /* samples of each; a winner other than the favourite needs twice as many */
} kerf_contest;

/* Whether the challenger is faster by more than the noise and a fixed margin. */
bool kerf_beats(kerf_timing challenger, kerf_timing holder);

void kerf_entrant_add(kerf_entrant *entrant, double sample);
kerf_timing kerf_entrant_timing(const kerf_entrant *entrant);

/* Returns whether the contest needs another sample, and whose. */
bool kerf_contest_needs(const kerf_contest *contest, uint32_t *entrant);

/* Returns whether a sample that costs nothing would be of use, and whose. */
bool kerf_contest_welcomes(const kerf_contest *contest, uint32_t *entrant);

uint32_t kerf_contest_winner(const kerf_contest *contest);

#endif
