#include "support/test.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/os/file.h"

static kerf_arena paths;
static char *scratch;

void test_fail(const char *file, int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vprint_error(format, args);
    va_end(args);
    print_error("\n");
    _fail(file, line);
    abort();
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch(void) {
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    kerf_arena_free(&paths);
}

const char *test_path(const char *format, ...) {
    if (!scratch) {
        scratch = kerf_arena_printf(&paths, "%s/kerf-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        require(scratch && mkdtemp(scratch), "cannot make a scratch folder");
        atexit(remove_scratch);
    }
    char name[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    char *path = kerf_arena_printf(&paths, "%s/%s", scratch, name);
    require(path, "out of memory");
    char *slash = strrchr(path, '/');
    *slash = 0;
    assert_ok(kerf_make_folders(path, &err));
    *slash = '/';
    return path;
}

const char *test_write(const char *name, const void *data, size_t size) {
    const char *path = test_path("%s", name);
    FILE *file = fopen(path, "wb");
    require(file, "cannot create %s", path);
    const bool written = !size || fwrite(data, size, 1, file) == 1;
    require(fclose(file) == 0 && written, "cannot write %s", path);
    return path;
}

const char *test_write_text(const char *name, const char *text) { return test_write(name, text, strlen(text)); }

bool test_write_within(size_t bytes, bool kills, bool (*write)(void)) {
    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGXFSZ, kills ? SIG_DFL : SIG_IGN);
        _exit(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}) != 0 ? 2 : !write());
    }
    int status = 0;
    require(child > 0 && waitpid(child, &status, 0) == child, "cannot run a process");
    const bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ;
    require(was_killed ? kills : WIFEXITED(status) && WEXITSTATUS(status) < 2, "the writer's status is %#x", status);
    return status == 0;
}
