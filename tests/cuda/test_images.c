/* On a GPU, a prompt with images gives the same logits in any batch, in any chunks and from any cache.
   Arguments name the families to run, which otherwise are all. */
#include "cuda/gpu.h"
#include "support/tiny_tower.h"

static const char *const *families = test_tower_families;

TEST(a_check_covers_images) {
    for (const char *const *family = families; *family; family++)
        test_tower_check(*family, (kerf_engine_options){.device = "cuda", .context = 256, .max_sequences = 4});
}

int main(int argc, char **argv) {
    need_gpu();
    if (argc > 1) families = (const char *const *)argv + 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_check_covers_images)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
