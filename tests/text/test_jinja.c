/* The interpreter's marks, errors and limits. Its agreement with Jinja is tested in conformance/test_templates.py. */
#include <pthread.h>

#include "support/test.h"
#include "text/jinja/jinja.h"

/* The address sanitizer pads every frame. */
#ifdef __SANITIZE_ADDRESS__
enum { STACK_SIZE = 8 << 20 };
#else
enum { STACK_SIZE = 512 << 10 };
#endif

static kerf_buffer shown;

/* Renders into `shown`, with each plain range between ‹ and ›. */
static kerf_status render(const char *source, kerf_error *err) {
    static const char json[] = "{\"u\":\" aÉ<b \",\"n\":7,\"d\":{\"k\":[1,\"\\n\"]},\"f\":\"%Y%%\"}";
    const kerf_json *variables = NULL;
    kerf_jinja *jinja = NULL;
    kerf_prompt prompt = {0};
    kerf_status status = kerf_json_parse(&variables, test_doc(), json, strlen(json), "variables", err);
    if (status == KERF_OK) status = kerf_jinja_parse(&jinja, source, strlen(source), "t", err);
    if (status == KERF_OK) status = kerf_jinja_render(&prompt, jinja, variables, 1750000000, &(uint64_t){0}, err);
    kerf_buffer_free(&shown);
    size_t at = 0;
    for (size_t i = 0; i < prompt.plain_count; at = prompt.plain[i++].end) {
        const kerf_range range = prompt.plain[i];
        kerf_buffer_printf(&shown, "%.*s‹%.*s›", (int)(range.start - at), prompt.text.data + at,
                           (int)(range.end - range.start), prompt.text.data + range.start);
    }
    if (status == KERF_OK) kerf_buffer_puts(&shown, prompt.text.data + at);
    kerf_prompt_free(&prompt);
    kerf_jinja_free(jinja);
    return status;
}

static void check_all(const char *const cases[][2], size_t count) {
    for (size_t i = 0; i < count; i++) {
        assert_ok(render(cases[i][0], &err));
        require(!strcmp(shown.data, cases[i][1]), "%s gave '%s', not '%s'", cases[i][0], shown.data, cases[i][1]);
    }
}

TEST(renders_as_python_does) {
    static const char *const cases[][2] = {
        {"", ""},
        {"{{ [1,2,3][::-1]|join }}", "321"},
        {"{{ \"xxay\".lstrip(\"x\").split(\"a\")|last }}", "y"},
        {"{% generation %}k{% endgeneration %}", "k"},
        {"{{ {\"z\":\"<ñ>\",\"a\":[1,2.0]}|tojson }}", "{\"z\": \"<ñ>\", \"a\": [1, 2.0]}"},
        {"{{ {'z':'ñ','a':[]}|tojson(indent=1, ensure_ascii=true, sort_keys=true) }}",
         "{\n \"a\": [],\n \"z\": \"\\u00f1\"\n}"},
        {"{{ [2 ** -24, 1e-4, 9e-5, 1e15, -0.0, 5e-324, 1.5e300] }}",
         "[5.960464477539063e-08, 0.0001, 9e-05, 1000000000000000.0, -0.0, 5e-324, 1.5e+300]"},
        {"{{ [1e16, 0.1 + 0.2, -7 // 2, none, \"it's\", (true,)] }}",
         "[1e+16, 0.30000000000000004, -4, None, \"it's\", (True,)]"},
        {"a\r\n  {% if 1 %}\r\nb\r\n  {% endif %}\r\n {{- 1 }}\r\n", "a\nb\n1"},
        {"{% set a = 0 %}{% set s = namespace(a=0) %}{% for x in range(9) if x is odd %}{% set a = x %}"
         "{% set s.a = s.a + x %}{% if loop.index == 3 %}{% break %}{% endif %}{% endfor %}{{ a }} {{ s.a }}",
         "0 9"},
        {"{% macro m(k, c='.') %}{{ k ~ c }}{{ m(k - 1, c=c) if k }}{% endmacro %}{{ m(2) }}", "2.1.0."},
        {"{% set a = 'x' + 'y' %}{% set b = a + '1' %}{{ a + '2' }} {{ b }} {{ a }}", "xy2 xy1 xy"},
        {"{{ strftime_now('%d %b %Y') }}", "15 Jun 2025"},
    };
    check_all(cases, KERF_COUNT(cases));
}

TEST(marks_follow_each_character) {
    static const char *const cases[][2] = {
        {"{{ '<' + u + '>' ~ n }}", "<‹ aÉ<b ›>‹7›"},
        {"{{ ('x' + u + 'y')[::-2] }}", "y‹bÉ ›"},
        {"{{ ('x' + u).strip().split('<') | join('|') }}", "x‹ aÉ›|‹b›"},
        {"{{ u | trim | replace('É', '-') | upper }}", "‹A›-‹<B›"},
        {"{{ u.rsplit('<', 1)[0] | title }}{{ u | list | sort | last | lower }}", "‹ Aéé›"},
        {"{{ '[%s]' % u[1] }}{{ '[{:d}]'.format(n + 1) }}{{ u[3] | e }}", "[‹a›][‹8›]‹&lt;›"},
        {"{{ {'own': d} | tojson }}", "{\"own\": ‹{\"k\": [1, \"\\n\"]}›}"},
        {"{{ [u[1], 'x'] }}{{ d | first }}", "[‹'a'›, 'x']‹k›"},
        {"{{ ('a' + d.k[1] + 'b') | indent(1) }}", "a‹\n› b"},
        {"{% macro m(a) %}({{ a }}){% endmacro %}{% set b %}{{ m(u[1]) }}{% endset %}{{ b * 2 }}", "(‹a›)(‹a›)"},
        {"{{ strftime_now(f) }}", "‹2025%›"},
    };
    check_all(cases, KERF_COUNT(cases));
}

TEST(errors_give_the_line_and_the_cause) {
    assert_refused(render("\n\n{% wobble %}", &err), KERF_E_FORMAT,
                   "t:3: expected a tag that starts a statement, not 'wobble'");
    assert_refused(render("\r\n{% if 1 %}\n\n", &err), KERF_E_FORMAT, "t:2: this block is not closed");
    assert_refused(render("{% if 1 %}\n{% endfor %}", &err), KERF_E_FORMAT, "t:2: expected 'endif', not 'endfor'");
    assert_refused(render("{{ 1 +\n}}", &err), KERF_E_FORMAT, "t:2: expected an expression");
    assert_refused(render("\n{{ 'a }}", &err), KERF_E_FORMAT, "t:2: a string is not closed");
    assert_refused(render("a\xff", &err), KERF_E_FORMAT, "UTF-8 at byte 1");
    assert_refused(render("\n{{ u | wobble }}", &err), KERF_E_UNSUPPORTED, "t:2: unknown filter 'wobble'");
    assert_refused(render("\n{{ gone.x }}", &err), KERF_E_TEMPLATE, "t:2: 'gone' is undefined");
    assert_refused(render("{{ u + n }}", &err), KERF_E_TEMPLATE, "t:1: expected a string, not an integer");
    assert_refused(render("\n{{ raise_exception('Roles must alternate') }}", &err), KERF_E_TEMPLATE,
                   "t:2: Roles must alternate");
}

TEST(work_is_bounded) {
    assert_refused(
        render("{% set r = range(9999) %}{% for i in r %}{% for k in r %}{{ 0.5 }}{% endfor %}{% endfor %}", &err),
        KERF_E_LIMIT, "steps");
    assert_refused(render("{{ 'ab' * 100000000 }}", &err), KERF_E_LIMIT, "length");
    assert_refused(render("{{ range(10 ** 9) }}", &err), KERF_E_LIMIT, "range");
    assert_refused(render("{{ 2 ** 64 }}", &err), KERF_E_LIMIT, "64 bits");
}

/* Copying the string or the list at each turn would pass the limits of memory and steps many times over. */
TEST(appending_in_a_loop_is_linear) {
    assert_ok(
        render("{% set s = namespace(text='', list=[]) %}{% for i in range(50000) %}{% set s.text = s.text + u ~ '.' %}"
               "{% set s.list = s.list + [i] %}{% endfor %}{{ s.text | length }} {{ s.list | length }}",
               &err));
    assert_string_equal(shown.data, "350000 50000");
}

typedef struct {
    kerf_buffer source;
    kerf_error error;
} threaded_job;

static void *render_job(void *data) {
    threaded_job *job = data;
    render(job->source.data, &job->error);
    return NULL;
}

TEST(depth_is_bounded_within_a_small_stack) {
    /* Each is a start, a part that is repeated, and an end. */
    static const char *const cases[][3] = {
        {"{{ ", "(", " }}"},
        {"{{ ", "f(a=[b[", " }}"},
        {"{{ ", "-", "1 }}"},
        {"{{ ", "not ", "1 }}"},
        {"{{ 1", " + 1", " }}"},
        {"{{ u", " | trim", " }}"},
        {"{{ 1", " if 0 else 1", " }}"},
        {"", "{% if 1 %}", ""},
        {"{{ u | map(", "'map', ", "'trim') }}"},
        {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "", ""},
        {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "", ""},
        {"{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "", ""},
        {"{% set a = [] %}", "{% set a = [a] %}", "{{ a }}"},
        {"{% set a = [] %}", "{% set a = {'k': a} %}", "{{ a | tojson }}"},
        {"{% set a = [] %}", "{% set a = [a] %}", "{{ a < a }}"},
        {"{% set a, b = 1, 2 %}", "{% set a, b = {'k': a}, {'k': b} %}", "{{ a == b }}"},
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_SIZE), 0);
    for (size_t i = 0; i < KERF_COUNT(cases); i++) {
        threaded_job job = {0};
        kerf_buffer_puts(&job.source, cases[i][0]);
        for (int k = 0; k < 2 * KERF_JINJA_DEPTH_LIMIT; k++) kerf_buffer_puts(&job.source, cases[i][1]);
        kerf_buffer_puts(&job.source, cases[i][2]);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, &attributes, render_job, &job), 0);
        pthread_join(thread, NULL);
        require(job.error.status == KERF_E_LIMIT && strstr(job.error.message, "deeper"), "case %zu gave '%s'", i,
                job.error.message);
        kerf_buffer_free(&job.source);
    }
    pthread_attr_destroy(&attributes);
}

TEST(damaged_templates_render_or_name_a_line) {
    static const char whole[] =
        "{% macro m(a, b='\\x41') -%}{{ '%3s' % a ~ '{0}'.format(b) }}{% endmacro %}{# c #}{% raw %}{{{% endraw %}"
        "{% for k, v in d | dictsort if k is ne 1 %}{{ m(u.split('<', 1)[-1][1::2]) + v | tojson(indent=1) | indent }}"
        "{{ loop.last, u.rfind('a', 1), v | map('string') | join, n // 2 ** 1.5, u.center(9).partition('') }}{% endfor "
        "%}";
    assert_ok(render(whole, &err));
    uint64_t seed = 1;
    for (int i = 0; i < 5000; i++) {
        char source[sizeof whole];
        memcpy(source, whole, sizeof whole);
        source[test_random(&seed) % (sizeof whole - 1)] = whole[test_random(&seed) % sizeof whole];
        kerf_error error = {0};
        require(render(source, &error) == KERF_OK || !strncmp(error.message, "t:1: ", 5), "%s gave '%s'", source,
                error.message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renders_as_python_does),
        cmocka_unit_test(marks_follow_each_character),
        cmocka_unit_test(errors_give_the_line_and_the_cause),
        cmocka_unit_test(work_is_bounded),
        cmocka_unit_test(appending_in_a_loop_is_linear),
        cmocka_unit_test(depth_is_bounded_within_a_small_stack),
        cmocka_unit_test(damaged_templates_render_or_name_a_line),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_buffer_free(&shown);
    return failed;
}
