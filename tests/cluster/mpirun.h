/* Starting kerf under mpirun, on this host. */
#ifndef KERF_TESTS_CLUSTER_MPIRUN_H
#define KERF_TESTS_CLUSTER_MPIRUN_H

#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/file.h"
#include "support/test.h"

#define KERF_PROGRAM "'" KERF_BINARY_DIR "/kerf'"

static inline pid_t start_shell(const char *command) {
    pid_t process = 0;
    require(posix_spawn(&process, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", (char *)command, NULL}, environ) == 0,
            "cannot start a shell");
    return process;
}

static inline int await_status(pid_t process) {
    int status = 0;
    return waitpid(process, &status, 0) == process && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* False, with the reason printed, if the tests must be skipped. */
static inline bool prepare_mpirun(void) {
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_pml", "ob1"}, /* looking for faster networks takes a second */
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"ASAN_OPTIONS", "detect_leaks=0"}, /* MPI keeps its memory to the end */
        {"HF_HUB_OFFLINE", "1"},
    };
    for (size_t i = 0; i < KERF_COUNT(settings); i++) setenv(settings[i][0], settings[i][1], 1);
    const bool has_mpi = kerf_is_file(KERF_BINARY_DIR "/libkerf_mpi.so") &&
                         await_status(start_shell("command -v mpirun >/dev/null")) == 0;
    if (!has_mpi) puts("skipped: this build or this machine has no Open MPI");
    return has_mpi;
}

/* Its stdin is the scratch file "in", and its output goes to "out" and "err". */
KERF_PRINTF(2, 3) static inline pid_t start_mpirun(const char *input, const char *format, ...) {
    char words[4096], command[8192];
    va_list values;
    va_start(values, format);
    vsnprintf(words, sizeof words, format, values);
    va_end(values);
    snprintf(command, sizeof command, "exec mpirun %s <'%s' >'%s' 2>'%s'", words, test_write_text("in", input),
             test_write_text("out", ""), test_write_text("err", ""));
    return start_shell(command);
}

/* A scratch file's text, which lasts until the next call. */
static inline const char *scratch_text(const char *name) {
    static kerf_buffer text;
    kerf_buffer_free(&text);
    assert_ok(kerf_file_read_text(&text, test_path("%s", name), 1 << 20, &err));
    return text.size ? text.data : "";
}

#endif
