#include "base/os/hardware.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/file.h"

#if defined(__x86_64__)
bool kerf_hardware_enable_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
bool kerf_hardware_has_neon(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMD; }
bool kerf_hardware_has_neon_dot(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif

static void read_line(char *out, size_t capacity, const char *path) {
    kerf_buffer text;
    const char *line = kerf_file_read_text(&text, path, 64, NULL) == KERF_OK ? text.data : "";
    snprintf(out, capacity, "%.*s", (int)strcspn(line, "\n"), line);
    kerf_buffer_free(&text);
}

void kerf_hardware_arm_id(char *out, size_t capacity) {
    read_line(out, capacity, "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
}

unsigned long kerf_hardware_pci_id(const char *address) {
    char path[96], id[16];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/device", address);
    for (char *c = path; *c; c++)
        if (*c >= 'A' && *c <= 'F') *c += 'a' - 'A';
    read_line(id, sizeof id, path);
    return strtoul(id, NULL, 16);
}
