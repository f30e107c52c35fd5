#include "server/budget.h"

#include "base/common.h"

static bool take(atomic_size_t *used, size_t bytes, size_t limit) {
    size_t before = *used;
    while (before + bytes <= limit)
        if (atomic_compare_exchange_weak(used, &before, before + bytes)) return true;
    return false;
}

bool srv_budget_hold(srv_budget *budget, size_t own, size_t more) {
    return srv_budget_could_hold(budget, own + more) && take(&budget->held, more, budget->half - own - more);
}

size_t srv_budget_begin_work(srv_budget *budget, size_t bytes) {
    const size_t taken = KERF_MIN(bytes + 1, budget->half / 4 * 3);
    return take(&budget->working, taken, budget->half - taken / 4) ? taken : 0;
}
