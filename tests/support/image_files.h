/* Writers of small images' files. */
#ifndef KERF_TESTS_IMAGE_FILES_H
#define KERF_TESTS_IMAGE_FILES_H

#include "base/str.h"

typedef enum { TEST_PNG, TEST_JPEG, TEST_PROGRESSIVE_JPEG, TEST_WEBP, TEST_IMAGE_FORMAT_COUNT } test_image_format;

enum { TEST_IMAGE_WIDTH = 45, TEST_IMAGE_HEIGHT = 31 };

/* One picture with gradients and noise, whose bytes are the same on every machine; a PNG has some alpha. With
   `has_metadata`, a PNG or JPEG is to be turned a quarter and has a profile of wide colours. Free the buffer. */
kerf_buffer test_image_file(test_image_format format, bool has_metadata);

#endif
