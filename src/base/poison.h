/* AddressSanitizer sees neither the pieces of an arena nor the end of a mapped file, unless it is told. */
#ifndef KERF_BASE_POISON_H
#define KERF_BASE_POISON_H

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define KERF_POISONS
#endif
#endif

#if defined(KERF_POISONS) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define KERF_POISON(bytes, size) __asan_poison_memory_region(bytes, size)
#define KERF_UNPOISON(bytes, size) __asan_unpoison_memory_region(bytes, size)
enum { KERF_RED_ZONE = 16 };
#else
#define KERF_POISON(bytes, size) ((void)(bytes), (void)(size))
#define KERF_UNPOISON(bytes, size) ((void)(bytes), (void)(size))
enum { KERF_RED_ZONE = 0 };
#endif

#endif
