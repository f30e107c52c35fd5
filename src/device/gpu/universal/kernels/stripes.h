// Sums in 16 stripes by index, which are joined by halves. Constants: STRIPE_SETS.
#define STRIPES 16u

SHARED float stripes[STRIPE_SETS * STRIPES];

INLINE float join_stripes(uint set) {
    float sums[4];
    UNROLL for (uint i = 0u; i < 4u; i++) {
        const uint at = set * STRIPES + i;
        sums[i] = (stripes[at] + stripes[at + 8u]) + (stripes[at + 4u] + stripes[at + 12u]);
    }
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}
