/* Parts: a batch's requests, and the results of an earlier run. What resuming keeps must resume to the same state. */
#include "fuzz/fuzz.h"
#include "server/batch/batch.h"

#define REQUEST(id) "{\"custom_id\":" id ",\"method\":\"POST\",\"url\":\"/v1/completions\",\"body\":{\"prompt\":\"a\"}}"

void fuzz_set_up(void) {
    static const char requests[] = REQUEST("\"a\"") "\r\n\n" REQUEST("2") "\n" REQUEST("2") "\r{\"url\":1}";
    srv_batch batch = {0};
    assert_ok(srv_batch_read(&batch, kerf_str_of(requests), "", NULL, &err));
    fuzz_seed("%s", requests);
    fuzz_seed("%s" FUZZ_BREAK "{\"id\":\"%s\",\"response\":{\"id\":[1]}}\n{\"id\":\"%s\",\"cu", requests,
              batch.requests[0].id, batch.requests[1].id);
    srv_batch_free(&batch);
    fuzz_words_from("apps/server/batch/*.c");
}

static size_t count_done(const srv_batch *batch) {
    size_t done = 0;
    for (size_t i = 0; i < batch->count; i++) done += batch->requests[i].is_done;
    return done;
}

bool fuzz_one(kerf_str input) {
    const kerf_str requests = fuzz_part(&input), results = fuzz_part(&input);
    srv_batch batch = {0};
    size_t kept = 0, again = 0;
    const bool accepted = srv_batch_read(&batch, requests, "", NULL, NULL) == KERF_OK &&
                          srv_batch_resume(&kept, &batch, results, "", NULL) == KERF_OK;
    if (accepted) {
        const size_t done = count_done(&batch);
        assert_ok(srv_batch_resume(&again, &batch, kerf_str_cut(results, 0, kept), "", &err));
        require(again == kept && batch.done == done, "resuming twice kept %zu bytes, and then %zu", kept, again);
    }
    srv_batch_free(&batch);
    return accepted;
}
