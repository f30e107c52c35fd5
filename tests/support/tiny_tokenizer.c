#include "support/tiny_tokenizer.h"

#include "base/os/file.h"
#include "support/test.h"

static const char config[] =
    "{\"eos_token\":\"<|im_end|>\",\"pad_token\":\"<|endoftext|>\",\"tokenizer_class\":\"PreTrainedTokenizerFast\","
    "\"chat_template\":\"{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}\"}";

static void write_in(const char *folder, const char *name, const char *text) {
    kerf_buffer path = {0};
    kerf_buffer_printf(&path, "%s/%s", folder, name);
    assert_ok(kerf_file_write(path.data, text, strlen(text), &err));
    kerf_buffer_free(&path);
}

void tiny_tokenizer_write(const char *folder) {
    static const char *const added[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>",  "<think>",
                                        "</think>",      "<tool_call>",  "</tool_call>"};
    kerf_buffer json = {0};
    kerf_buffer_puts(&json, "{\"version\":\"1.0\",\"added_tokens\":[");
    for (int id = TINY_END_OF_TEXT; id < TINY_TOKENIZER_SIZE; id++)
        kerf_buffer_printf(&json,
                           "%s{\"id\":%d,\"content\":\"%s\",\"special\":%s,\"single_word\":false,\"lstrip\":false,"
                           "\"rstrip\":false,\"normalized\":false}",
                           id > TINY_END_OF_TEXT ? "," : "", id, added[id - TINY_END_OF_TEXT],
                           id < TINY_THINK ? "true" : "false");
    kerf_buffer_puts(&json,
                     "],\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false},"
                     "\"decoder\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":false},"
                     "\"model\":{\"type\":\"BPE\",\"vocab\":{");
    for (int byte = 0, moved = 256; byte < 256; byte++) {
        const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        kerf_buffer_printf(&json, "\"\\u%04x\":%d,", visible ? byte : moved++, byte);
    }
    kerf_buffer_puts(&json, "\"\\u0120t\":256,\"he\":257,\"\\u0120the\":258,\"in\":259},"
                            "\"merges\":[\"\\u0120 t\",\"h e\",\"\\u0120t he\",\"i n\"]}}");
    assert_false(json.failed);
    assert_ok(kerf_make_folders(folder, &err));
    write_in(folder, "tokenizer.json", json.data);
    write_in(folder, "tokenizer_config.json", config);
    kerf_buffer_free(&json);
}
