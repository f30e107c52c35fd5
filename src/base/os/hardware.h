/* Facts about processors and GPUs that only the system can give. */
#ifndef KERF_BASE_OS_HARDWARE_H
#define KERF_BASE_OS_HARDWARE_H

#include <stdbool.h>
#include <stddef.h>

/* On x86-64: asks leave to use AMX's tile registers, without which its instructions trap. */
bool kerf_hardware_enable_amx(void);

/* On 64-bit Arm: whether the processor has NEON, and NEON's dot products. */
bool kerf_hardware_has_neon(void);
bool kerf_hardware_has_neon_dot(void);

/* An Arm processor's main ID register, as text; "" if the system does not show it. */
void kerf_hardware_arm_id(char *out, size_t capacity);

/* The PCI device id at an address such as "0000:3B:00.0"; 0 if the system does not show it. */
unsigned long kerf_hardware_pci_id(const char *address);

#endif
