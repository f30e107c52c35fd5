/* What a machine with no usable GPU is told. */
#include <dlfcn.h>
#include <stdio.h>

#include "cuda/stubs.h"
#include "device/device.h"
#include "support/test.h"

typedef struct {
    kerf_log_level level;
    char text[512];
} message;

static void keep(void *user, kerf_log_level level, const char *text) {
    message *kept = user;
    kept->level = level;
    snprintf(kept->text, sizeof kept->text, "%s", text);
}

static kerf_status open_named(const char *name, kerf_error *err) {
    kerf_device *device = NULL;
    KERF_TRY(kerf_device_open(&device, &(kerf_device_options){.name = name}, err));
    device->ops->close(device);
    return KERF_OK;
}

static void assert_auto_takes_the_cpu(kerf_log_level level, const char *words) {
    message kept = {0};
    kerf_device *device = NULL;
    const kerf_observer observer = {.log = keep, .user = &kept};
    assert_ok(kerf_device_open(&device, &(kerf_device_options){.observer = &observer}, &err));
    assert_int_equal(device->identity.backend, KERF_BACKEND_CPU);
    device->ops->close(device);
    require(kept.level == level && strstr(kept.text, words), "the message is '%s'", kept.text);
    assert_int_equal(kerf_devices(NULL, 0), 1);
}

TEST(wrong_names_are_refused) {
    static const char *const names[] = {"cuda:",     "cuda:x",      "cuda:-1",    "cuda0",   "cuda:99999",
                                        "cuda_sm75", "cuda_sm120a", "cuda_sm090", "cuda_sm", "cuda_"};
    for (size_t i = 0; i < KERF_COUNT(names); i++)
        assert_refused(open_named(names[i], &err), KERF_E_ARGUMENT, names[i]);
    assert_ok(open_named("CUDA_SM90A", &err));
}

/* Once the stub is loaded, it answers to the driver's name. */
TEST(no_driver_and_an_old_one_name_the_fix) {
    void *real = dlopen("libcuda.so.1", RTLD_LAZY);
    if (real) skip();
    assert_refused(open_named("cuda", &err), KERF_E_IO, "no CUDA driver (libcuda.so.1); install");
    assert_auto_takes_the_cpu(KERF_LOG_DEBUG, "using the CPU: there is no CUDA driver");

    stub_driver_load()->version = 11040;
    assert_refused(open_named("cuda:0", &err), KERF_E_UNSUPPORTED, "CUDA 11.4, and kerf needs 12.3; install");
    assert_auto_takes_the_cpu(KERF_LOG_WARNING, "using the CPU: the driver supports CUDA 11.4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_names_are_refused),
        cmocka_unit_test(no_driver_and_an_old_one_name_the_fix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
