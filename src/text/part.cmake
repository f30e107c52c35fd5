kerf_embed(kerf_core kerf_gguf_tokenizer_files circuits/text/pretokenizers.toml)
kerf_embed(kerf_core kerf_reply_format_files circuits/text/replies.toml)
