#include "support/tiny_tower.h"

#include <stdio.h>

#include "support/engine_run.h"
#include "support/test.h"

const char *const test_tower_families[] = {"idefics3", "qwen3_vl", "qwen3_5", "gemma3", "gemma4", NULL};

/* Each family reads the keys that it knows. */
static const char config[] =
    "{\"model_type\": \"%s\", \"dtype\": \"bfloat16\", \"scale_factor\": 2, \"mm_tokens_per_image\": 16,"
    "\"text_config\": {\"vocab_size\": 256, \"hidden_size\": 64, \"intermediate_size\": 64, \"num_hidden_layers\": 2,"
    "\"num_attention_heads\": 2, \"num_key_value_heads\": 1, \"head_dim\": 64, \"global_head_dim\": 64,"
    "\"max_position_embeddings\": 256, %s},"
    "\"vision_config\": {\"hidden_size\": 144, \"intermediate_size\": 80, \"num_hidden_layers\": 1, \"depth\": 1,"
    "\"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"num_heads\": 2, \"head_dim\": 72, \"patch_size\": 2,"
    "\"image_size\": 16, \"num_position_embeddings\": 16, \"position_embedding_size\": 32, \"out_hidden_size\": 64,"
    "\"deepstack_visual_indexes\": [0], \"use_clipped_linears\": true, \"standardize\": true}}";

#define MROPE "\"rope_parameters\": {\"mrope_section\": [3, 3, 2]}"
#define WINDOWS "\"sliding_window\": 100, \"layer_types\": [\"sliding_attention\", \"full_attention\"]"

static const char *const texts[] = {
    "\"model_type\": \"llama\"",
    MROPE,
    MROPE ", \"full_attention_interval\": 2, \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2, "
          "\"linear_key_head_dim\": 32, \"linear_value_head_dim\": 32",
    WINDOWS,
    WINDOWS ", \"use_bidirectional_attention\": \"vision\", \"hidden_size_per_layer_input\": 32, "
            "\"vocab_size_per_layer_input\": 256",
};

kerf_model *test_tower_model(const char *family) {
    size_t index = 0;
    while (strcmp(test_tower_families[index], family) != 0) index++;
    char text[2 * sizeof config], name[64];
    snprintf(text, sizeof text, config, family, texts[index]);
    snprintf(name, sizeof name, "%s.json", family);
    return test_model_open(test_write_text(name, text));
}

void test_tower_check(const char *family, kerf_engine_options options) {
    kerf_model *model = test_tower_model(family);
    kerf_check_report *report = NULL;
    options.size = sizeof options, options.flags |= KERF_ENGINE_LOAD_TOWER;
    assert_ok(kerf_check(&report, model, &options, &(kerf_check_options){.size = sizeof(kerf_check_options)}, &err));
    bool has_images = false;
    for (size_t i = 0; i < report->case_count; i++) {
        const kerf_check_case *item = report->cases[i];
        require(item->result != KERF_CASE_DIFFERENT, "%s, %s: %s", family, item->name, item->detail);
        has_images |= strstr(item->name, "images") != NULL;
    }
    require(has_images, "%s: no case had images", family);
    kerf_check_report_free(report);
    kerf_model_free(model);
}
