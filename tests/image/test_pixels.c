/* Decoding and resampling give the same pixels on every CPU. tests/conformance compares them with Pillow's. */
#include <inttypes.h>
#include <stdlib.h>

#include "image/layout.h"
#include "support/image_files.h"
#include "support/test.h"

/* Of the picture as it is decoded, and after each filter has stretched it one way and shrunk it the other. */
static kerf_status hash_pixels(uint64_t *out, kerf_str source, kerf_error *err) {
    static const kerf_extent extents[] = {{0, 0}, {130, 17}, {40, 90}, {7, 7}};
    kerf_image_file file;
    kerf_picture picture = {0};
    kerf_status status = kerf_image_open(&file, source, err);
    if (status == KERF_OK) status = kerf_image_decode(&picture, &file, err);
    *out = 0;
    for (size_t filter = 0; filter < KERF_COUNT(extents) && status == KERF_OK; filter++) {
        if (filter) status = kerf_resample(&picture, extents[filter], (kerf_filter)filter, err);
        *out = XXH3_64bits_withSeed(picture.pixels, 3 * kerf_area(picture.extent), *out);
    }
    free(picture.pixels);
    kerf_image_close(&file);
    return status;
}

TEST(pixels_have_their_stored_hashes) {
    /* With no metadata, and with it. A progressive JPEG has the same coefficients as the other. */
    static const uint64_t hashes[TEST_IMAGE_FORMAT_COUNT][2] = {{0x75b3b304d9e9d5b4, 0x84176116f2b9231c},
                                                                {0xaf864c67d0319545, 0x87b293c1b9860603},
                                                                {0xaf864c67d0319545, 0x87b293c1b9860603},
                                                                {0x4ebd9205ad75335d, 0x4ebd9205ad75335d}};
    for (size_t i = 0; i < 2 * KERF_COUNT(hashes); i++) {
        kerf_buffer file = test_image_file((test_image_format)(i / 2), i % 2);
        uint64_t hash = 0;
        assert_ok(hash_pixels(&hash, kerf_str_in(&file), &err));
        kerf_buffer_free(&file);
        require(hash == hashes[i / 2][i % 2], "file %zu gives 0x%016" PRIx64, i, hash);
    }
}

TEST(a_file_that_is_cut_off_is_refused_or_whole) {
    for (test_image_format format = 0; format < TEST_IMAGE_FORMAT_COUNT; format++) {
        kerf_buffer file = test_image_file(format, false);
        uint64_t whole = 0, hash = 0;
        assert_ok(hash_pixels(&whole, kerf_str_in(&file), &err));
        for (size_t size = 1; size < file.size; size++) {
            char *start = malloc(size);
            assert_non_null(start);
            const kerf_status status = hash_pixels(&hash, (kerf_str){memcpy(start, file.data, size), size}, NULL);
            free(start);
            require(status == KERF_OK ? hash == whole : status == KERF_E_FORMAT,
                    "format %d at %zu bytes gives status %d", format, size, status);
        }
        kerf_buffer_free(&file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(pixels_have_their_stored_hashes),
                                       cmocka_unit_test(a_file_that_is_cut_off_is_refused_or_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
