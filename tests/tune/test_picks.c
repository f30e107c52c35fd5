/* From a profile's timings to a pick, and profiles as reports. */
#include <stdio.h>

#include "support/test.h"
#include "tune/bundle_fit.h"
#include "tune/report.h"

enum { X, Y, Z };

static const char source[] = "wide";
static kerf_sibling siblings[4];
static size_t sibling_count;
static kerf_profile profile;

static size_t list_siblings(const kerf_device *self, const kerf_problem *problem,
                            kerf_sibling out[KERF_SIBLING_LIMIT]) {
    (void)self;
    for (size_t i = 0; i < sibling_count; i++) {
        out[i] = siblings[i];
        out[i].estimated_ns *= problem->rows;
    }
    return sibling_count;
}

static const kerf_device_ops ops = {.siblings = list_siblings};
static kerf_device device;

static void start(void) {
    static const char *const names[] = {"x", "y", "z", "scalar"};
    device = (kerf_device){&ops, {KERF_BACKEND_CPU, 0, "A name", "cpu_test", "1:2", .cores = 4}, .threads = 4};
    for (sibling_count = 0; sibling_count < 4; sibling_count++)
        siblings[sibling_count] = (kerf_sibling){{KERF_BACKEND_CPU, 0, source, 10 + sibling_count},
                                                 names[sibling_count],
                                                 sibling_count == 3 ? 1 : 100 + (double)sibling_count,
                                                 sibling_count == 3,
                                                 false};
    kerf_profile_free(&profile);
}

/* Returns the first of the three new entries. */
static kerf_profile_entry *add_timings(uint32_t rows, double x, double y, double z) {
    for (uint32_t i = 0; i < 3; i++) {
        kerf_profile_entry entry = {kerf_machine_of(&device),
                                    "linear",
                                    "q4_0",
                                    64,
                                    32,
                                    rows,
                                    "wide",
                                    {(char)('x' + i)},
                                    10 + i,
                                    "cpu",
                                    .latency_ns = i == X   ? x
                                                  : i == Y ? y
                                                           : z,
                                    .iterations = 5};
        assert_ok(kerf_profile_add(&profile, KERF_TABLE_ENTRIES, &entry, &err));
    }
    return (kerf_profile_entry *)profile.tables[KERF_TABLE_ENTRIES].items + profile.tables[KERF_TABLE_ENTRIES].count -
           3;
}

static kerf_status try_pick(kerf_launch *out, uint32_t rows, kerf_dispatcher how, kerf_error *err) {
    kerf_dispatch table;
    KERF_TRY(kerf_dispatch_build(&table, &device, &profile, err));
    how.table = &table;
    *out = (kerf_launch){.problem = {"linear", KERF_Q4_0, rows, .n = 64, .k = 32}};
    const kerf_picker picker = kerf_dispatch_picker(&how);
    const kerf_status status = picker.pick(picker.user, out, err);
    kerf_dispatch_free(&table);
    return status;
}

static kerf_launch pick(uint32_t rows, kerf_criterion criterion) {
    kerf_launch launch;
    assert_ok(try_pick(&launch, rows, (kerf_dispatcher){.criterion = criterion, .reach = KERF_REACH_NEAREST}, &err));
    return launch;
}

#define assert_picks(rows, criterion, name) assert_string_equal(pick(rows, criterion).chosen.kernel, name)

TEST(timings_decide_beyond_a_margin) {
    start();
    assert_picks(1, KERF_FASTEST, "x");
    assert_false(pick(1, KERF_FASTEST).chosen.measured);
    add_timings(1, 100, 130, 99);
    assert_picks(1, KERF_FASTEST, "x");
    assert_string_equal(pick(1, KERF_FASTEST).runner_up.kernel, "z");
    kerf_profile_entry *entries = add_timings(1, 100, 80, 90);
    const kerf_launch launch = pick(1, KERF_FASTEST);
    assert_true(launch.chosen.measured && launch.chosen.ns == 80 && launch.chosen.pick.kernel_source == source);
    entries[Y].verdict = KERF_VERDICT_OVERRULED;
    assert_picks(1, KERF_FASTEST, "x");
    entries[Y].verdict = entries[X].verdict = KERF_VERDICT_WRONG;
    assert_picks(1, KERF_FASTEST, "z");
    assert_picks(64, KERF_FASTEST, "z");
    entries[Z].verdict = KERF_VERDICT_WRONG;
    assert_picks(1, KERF_FASTEST, "scalar");
}

TEST(the_nearest_class_stands_in) {
    static const uint32_t cases[][2] = {{1, 0}, {2, 8}, {8, 8}, {15, 8}, {16, 32}, {32, 32}, {4096, 32}};
    start();
    add_timings(8, 100, 80, 90);
    add_timings(32, 100, 90, 80);
    for (size_t i = 0; i < KERF_COUNT(cases); i++)
        assert_int_equal(pick(cases[i][0], KERF_FASTEST).measured_rows, cases[i][1]);
    assert_picks(16, KERF_FASTEST, "z");
    assert_near(pick(16, KERF_FASTEST).chosen.ns, 40, 0);
    start();
    add_timings(1, 100, 80, 90);
    assert_false(pick(2, KERF_FASTEST).chosen.measured);
}

TEST(criteria_part_where_bits_differ) {
    start();
    siblings[Y].differs = siblings[Z].differs = true;
    siblings[Z].estimated_ns = 50;
    assert_picks(1, KERF_FASTEST, "z");
    assert_picks(1, KERF_ACCURATE, "x");
    kerf_profile_entry *entries = add_timings(1, 100, 70, 60);
    entries[Y].max_rel_error = 1e-4;
    entries[Z].max_rel_error = 1e-2;
    assert_picks(1, KERF_FASTEST, "z");
    assert_picks(1, KERF_BALANCED, "y");
    assert_picks(1, KERF_ACCURATE, "x");
}

/* The fields in which the profile differs from the device, as "field=theirs/ours ". */
static void assert_misses(const char *differences) {
    kerf_launch launch;
    assert_refused(try_pick(&launch, 1, (kerf_dispatcher){.reach = KERF_REACH_NEAREST, .strict = true}, &err),
                   KERF_E_UNSUPPORTED, "no current timing");
    assert_picks(1, KERF_FASTEST, "x");
    kerf_arena arena = {0};
    kerf_bundle_fit fit = {.arena = &arena, .device = &device};
    assert_ok(kerf_bundle_fit_profile(&fit, &profile, &err));
    const kerf_bundle_section *section = kerf_bundle_fit_closest(&fit);
    assert_int_equal(section->difference_count, 1);
    const kerf_bundle_difference *d = section->differences[0];
    assert_string_equal(kerf_arena_printf(&arena, "%s=%s/%s", d->field, d->bundle, d->machine), differences);
    kerf_arena_free(&arena);
    start();
    add_timings(1, 100, 80, 90);
}

TEST(the_key_is_what_changes_speed_and_no_more) {
    start();
    add_timings(1, 100, 80, 90);
    snprintf(device.identity.name, sizeof device.identity.name, "Renamed");
    device.identity.physical.uuid[3] = 1;
    device.identity.index = siblings[Y].pick.device_index = 3;
    assert_int_equal(pick(1, KERF_FASTEST).chosen.pick.device_index, 3);
    device.identity.cores = 6;
    assert_misses("cores=4/6");
    device.threads = 2;
    assert_misses("threads=4/2");
    device.identity.part[2] = '3';
    assert_misses("part=1:2/1:3");
    device.identity.fingerprint[4] = 'b';
    assert_misses("fingerprint=cpu_test/cpu_best");
    siblings[Z].pick.kernel_revision_hash = 255;
    assert_misses("kernel_revision_hash=000000000000000c for wide z/00000000000000ff");
}

TEST(timings_of_other_experts_or_kv_heads_are_misses) {
    static const uint32_t counts[][3] = {{0, 0, 0}, {8, 2, 0}, {64, 2, 0}, {8, 4, 0}, {0, 0, 2}, {0, 0, 8}};
    for (size_t timed = 0; timed < KERF_COUNT(counts); timed++) {
        start();
        kerf_profile_entry *entries = add_timings(1, 100, 80, 90);
        for (kerf_profile_entry *entry = entries; entry < entries + 3; entry++)
            entry->experts = counts[timed][0], entry->top_k = counts[timed][1], entry->kv_heads = counts[timed][2];
        kerf_dispatch table;
        assert_ok(kerf_dispatch_build(&table, &device, &profile, &err));
        for (size_t i = 0; i < KERF_COUNT(counts); i++) {
            const kerf_problem problem = {"linear", KERF_Q4_0, 1, 64, 32, counts[i][0], counts[i][1], counts[i][2]};
            assert_int_equal(kerf_dispatch_covers(&table, &problem, KERF_REACH_NEAREST), i == timed);
        }
        kerf_dispatch_free(&table);
    }
}

TEST(a_report_reads_back_as_written) {
    start();
    kerf_profile_entry *entries = add_timings(8, 0.1, 1e12, 3);
    entries[Y].kernel_revision_hash = UINT64_MAX - 1;
    entries[Z].verdict = KERF_VERDICT_OVERRULED;
    assert_ok(kerf_profile_add(&profile, KERF_TABLE_PEAKS, &(kerf_peaks){kerf_machine_of(&device), 3e10, 1e11}, &err));
    assert_ok(kerf_report_write(test_path("report.json"), &profile, &err));
    kerf_profile read = {0};
    assert_ok(kerf_report_read(&read, test_path("report.json"), &err));
    assert_int_equal(read.tables[KERF_TABLE_ENTRIES].count, 3);
    const kerf_table *table = &kerf_tables[KERF_TABLE_ENTRIES];
    for (size_t i = 0; i < 3; i++)
        for (const kerf_field *f = table->fields; f < table->fields + table->field_count; f++)
            assert_memory_equal((const char *)kerf_profile_at(&read, KERF_TABLE_ENTRIES, i) + f->offset,
                                (char *)&entries[i] + f->offset, f->size);
    assert_near(kerf_profile_peaks(&read, &entries->machine)->bandwidth, 3e10, 0);
    kerf_profile_free(&read);
}

static kerf_status read_entry(const char *last_members, kerf_error *err) {
    char text[1024];
    snprintf(
        text, sizeof text,
        "{\"format\": \"kerf-profile\", \"version\": 1, \"peaks\": [], \"thread_counts\": [], \"entries\": [{"
        "\"fingerprint\": \"f\", \"part\": \"p\", \"cores\": 1, \"threads\": 1, \"op\": \"o\", \"dtype\": \"f32\", "
        "\"n\": 1, \"k\": 1, \"rows\": 1, \"kernel\": \"k\", \"backend\": \"cpu\", \"device_index\": 0, "
        "\"latency_ns\": 1, \"spread_ns\": 0, \"max_rel_error\": 0, \"iterations\": 1, \"verdict\": \"timed\", "
        "\"experts\": 0, \"top_k\": 0, \"kv_heads\": 0%s}",
        last_members);
    return kerf_report_read(&profile, test_write_text("given.json", text), err);
}

TEST(a_bad_report_names_its_field) {
    start();
    assert_ok(read_entry("}]", &err));
    const kerf_profile_entry *entry = kerf_profile_at(&profile, KERF_TABLE_ENTRIES, 0);
    assert_true(entry->kernel_source[0] == '\0' && entry->kernel_revision_hash == 0);
    assert_refused(read_entry(", \"latency_ns\": -1}]", &err), KERF_E_FORMAT, "given.json: entries[0].latency_ns must");
    assert_refused(read_entry(", \"rows\": 1.5}]", &err), KERF_E_FORMAT, "entries[0].rows must be a whole number");
    assert_refused(read_entry(", \"op\": null}]", &err), KERF_E_FORMAT, "entries[0].op must");
    assert_refused(read_entry(", \"part\": \"\\u001b\"}]", &err), KERF_E_FORMAT, "entries[0].part must");
    assert_refused(read_entry(", \"verdict\": \"good\"}]", &err), KERF_E_FORMAT, "entries[0].verdict must");
    assert_refused(read_entry(", \"kernel_revision_hash\": 12}]", &err), KERF_E_FORMAT, "hexadecimal");
    assert_refused(read_entry("}, 7]", &err), KERF_E_FORMAT, "entries[1].fingerprint must");
    assert_refused(read_entry("}], \"version\": 2", &err), KERF_E_UNSUPPORTED, "its version is 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timings_decide_beyond_a_margin),
        cmocka_unit_test(the_nearest_class_stands_in),
        cmocka_unit_test(criteria_part_where_bits_differ),
        cmocka_unit_test(the_key_is_what_changes_speed_and_no_more),
        cmocka_unit_test(timings_of_other_experts_or_kv_heads_are_misses),
        cmocka_unit_test(a_report_reads_back_as_written),
        cmocka_unit_test(a_bad_report_names_its_field),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kerf_profile_free(&profile);
    return failed;
}
