#include "support/json.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "support/test.h"

typedef struct thread_doc {
    kerf_json_doc doc;
    struct thread_doc *next;
} thread_doc;

/* The list keeps the documents of threads that have ended from counting as leaks. */
static _Atomic(thread_doc *) all_docs;
static _Thread_local thread_doc *own;

kerf_json_doc *test_doc(void) {
    if (!own) {
        own = calloc(1, sizeof *own);
        require(own, "out of memory");
        own->next = atomic_exchange(&all_docs, own);
    }
    own->doc.parsed = 0;
    return &own->doc;
}

void test_json_forget(void) { kerf_json_doc_free(test_doc()); }

const kerf_json *test_json(const char *text) {
    const kerf_json *value = NULL;
    kerf_json_parse_strict(&value, test_doc(), text, strlen(text), "", NULL);
    return value;
}

const char *test_json_write(const kerf_json *value) {
    kerf_buffer text = {0};
    kerf_json_write(&text, value);
    const kerf_json *kept = test_string(text.data, text.size);
    kerf_buffer_free(&text);
    return kept->text;
}

const char *test_json_text(const kerf_json *value) {
    return kerf_json_is(value, KERF_JSON_STRING) ? value->text : test_json_write(value);
}
