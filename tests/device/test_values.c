#include "device/device.h"
#include "support/test.h"

TEST(identities_copy_compare_hash_and_print) {
    kerf_identity cpu, copy, empty = {0};
    assert_true(kerf_devices(&cpu, 1) >= 1);
    assert_int_equal(cpu.backend, KERF_BACKEND_CPU);
    assert_false(cpu.physical.present);
    copy = cpu;
    copy.name[sizeof copy.name - 1] = 'x'; /* after the name's end */
    assert_true(kerf_identity_equal(&copy, &cpu));
    assert_int_equal(kerf_identity_hash(&copy), kerf_identity_hash(&cpu));
    copy.index++;
    assert_false(kerf_identity_equal(&copy, &cpu));
    assert_int_not_equal(kerf_identity_hash(&copy), kerf_identity_hash(&cpu));

    char text[256];
    assert_int_equal(kerf_identity_print(text, sizeof text, &empty), strlen("no device"));
    assert_string_equal(text, "no device");
    kerf_identity_print(text, sizeof text, &cpu);
    assert_non_null(strstr(text, cpu.fingerprint));
}

TEST(picks_compare_and_print) {
    char name[] = "portable", text[64];
    const kerf_pick pick = {KERF_BACKEND_CPU, 0, "portable", 0xabc};
    assert_true(kerf_pick_equal(pick, (kerf_pick){KERF_BACKEND_CPU, 0, name, 0xabc}));
    assert_false(kerf_pick_equal(pick, (kerf_pick){KERF_BACKEND_CPU, 0, name, 0xabd}));
    kerf_pick_print(text, sizeof text, pick);
    assert_string_equal(text, "cpu:0 portable@0000000000000abc");
}

TEST(an_instruction_set_is_in_the_fingerprint_and_an_absent_one_is_refused) {
    kerf_device *device = NULL;
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.name = "CPU", .isa = "Portable"}, &err));
    assert_non_null(strstr(device->identity.fingerprint, "_portable"));
    const char *foreign = strstr(device->identity.fingerprint, "x86") ? "neon" : "avx2";
    device->ops->close(device);
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "cpu", .isa = foreign}, &err),
                   KERF_E_UNSUPPORTED, foreign);
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "cpu", .isa = "mmx"}, &err),
                   KERF_E_ARGUMENT, "'mmx'");
    assert_refused(kerf_device_open(&device, &(kerf_device_options){.name = "tpu"}, &err), KERF_E_ARGUMENT, "'tpu'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(identities_copy_compare_hash_and_print),
        cmocka_unit_test(picks_compare_and_print),
        cmocka_unit_test(an_instruction_set_is_in_the_fingerprint_and_an_absent_one_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
