/* A small byte-level tokenizer with a ChatML template, for tests that need text. */
#ifndef KERF_TESTS_TINY_TOKENIZER_H
#define KERF_TESTS_TINY_TOKENIZER_H

/* Ids 0 to 255 are those bytes. Ids 256 to 259 are " t", "he", " the" and "in". No start token is added. */
enum {
    TINY_END_OF_TEXT = 260, /* <|endoftext|>, the pad_token */
    TINY_IM_START,          /* <|im_start|> */
    TINY_IM_END,            /* <|im_end|>, the eos_token */
    TINY_THINK,             /* <think>: it and the next three are added tokens, but not special */
    TINY_THINK_END,         /* </think> */
    TINY_TOOL_CALL,         /* <tool_call> */
    TINY_TOOL_CALL_END,     /* </tool_call> */
    TINY_TOKENIZER_SIZE,
};

/* Writes tokenizer.json and tokenizer_config.json into `folder`, a path that is made if it is missing. */
void tiny_tokenizer_write(const char *folder);

#endif
