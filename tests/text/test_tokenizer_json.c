/* What tokenizer.json and its config declare. The files here are written with ' for ". */
#include "tokenizer_checks.h"

#define ABC "'vocab':{'a':0,'b':1,'c':2,'ab':3,'abc':4,' ':5,'a ':6}"
#define MODEL "'model':{" ABC ",'merges':['a b']}"
#define PIECES                                                                                            \
    "'model':{'byte_fallback':true,'unk_token':'?','fuse_unk':true,'merges':[['▁','x']],"                 \
    "'vocab':{'?':0,'▁':1,'x':2,'▁x':3,'<0x0A>':4,'<0xC3>':5,'<0xA9>':6,'<':7,'s':8,'>':9}},"             \
    "'decoder':{'type':'Sequence','decoders':[{'type':'Replace','pattern':{'String':'▁'},'content':' '}," \
    "{'type':'ByteFallback'},{'type':'Fuse'},{'type':'Strip','content':' ','start':1,'stop':0}]}"
#define LEGACY                                                                         \
    "'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'▁'}," \
    "{'type':'Replace','pattern':{'String':' '},'content':'▁'}]}"

static kerf_tokenizer *loaded;

static void write_json(const char *name, const char *text) {
    char *json = strdup(text);
    for (char *quote = json; (quote = strchr(quote, '\''));) *quote = '"';
    test_write_text(name, json);
    free(json);
}

static int unload(void **state __attribute__((unused))) {
    kerf_tokenizer_free(loaded);
    loaded = NULL;
    return 0;
}

static kerf_status try_load(const char *tokenizer, const char *config, kerf_error *err) {
    unload(NULL);
    write_json("model/tokenizer.json", tokenizer);
    write_json("model/tokenizer_config.json", config);
    const kerf_checkpoint checkpoint = {.path = test_path("model")};
    return kerf_tokenizer_load(&loaded, &checkpoint, err);
}

static const kerf_tokenizer *load(const char *tokenizer) {
    assert_ok(try_load(tokenizer, "{}", &err));
    return loaded;
}

TEST(reads_merges_in_any_shape_and_order) {
    assert_ids(load("{" MODEL "}"), "abc", "3 2");
    assert_ids(load("\xef\xbb\xbf{\r\n'model':{'merges':[['a','b'],['a',' ']]," ABC ",'type':'BPE'}}\r\n"), "aba ",
               "3 6");
    assert_ids(load("{'model':{" ABC ",'merges':['#version: 0.2','a b'],'ignore_merges':true}}"), "abc", "4");
}

TEST(applies_the_declared_normalizer) {
#define MARKS "'model':{'merges':[],'vocab':{'e':0,'\u0301':1,'é':2,'한':3,'\u1ea1':4}}"
    assert_ids(load("{" MARKS "}"), "e\u0301", "0 1");
    load("{'normalizer':{'type':'NFC'}," MARKS "}");
    assert_ids(loaded, "e\u0301\u1112\u1161\u11ab", "2 3");
    assert_ids(loaded, "a\u0301\u0323a\u0323\u0301", "4 1 4 1");
}

TEST(tells_strings_from_patterns) {
#define SPLIT(pattern) "{'pre_tokenizer':{'type':'Split','behavior':'Removed','pattern':" pattern "}," MODEL "}"
    assert_ids(load(SPLIT("{'String':'[b]'}")), "ab[b]c", "3 2");
    assert_ids(load(SPLIT("{'Regex':'[b]'}")), "abc", "0 2");
}

TEST(marks_spaces_and_falls_back_to_bytes) {
    load("{" LEGACY "," PIECES "}");
    assert_ids(loaded, "x", "3");
    assert_ids(loaded, "  x\né一一", "1 1 3 4 5 6 0");
    assert_ids(loaded, "<0x0A>", "1 7 0 2 0 9");
    assert_stream((kerf_detokenizer){.tokenizer = loaded}, "1 1 3 4 5 6", "| | x|\n||é|");
    assert_stream((kerf_detokenizer){.tokenizer = loaded, .started = true}, "3", " x|");
}

TEST(follows_users_text_through_the_normalizer) {
    load("{'added_tokens':[{'id':10,'content':'<s>','special':true,'normalized':true},{'id':11,'content':'ss'}]," LEGACY
         "," PIECES "}");
    assert_ids(loaded, "<s> x <s> ss <s>", "10 3 10 11 10");
    const kerf_encode_options options = {.plain = &(kerf_range){4, 12}, .plain_count = 1};
    assert_ids_with(loaded, "<s> x <s> ss <s>", options, "10 3 1 7 8 9 11 10");
    assert_stream((kerf_detokenizer){.tokenizer = loaded}, "10 3 11", "<s>| x| ss|");
}

TEST(never_merges_its_way_to_a_control_token) {
    load("{'added_tokens':[{'id':3,'content':'ab','special':true}],"
         "'model':{" ABC ",'merges':['a b'],'ignore_merges':true}}");
    assert_ids(loaded, "ab", "3");
    assert_ids_with(loaded, "ab", (kerf_encode_options){.plain = &(kerf_range){0, 2}, .plain_count = 1}, "0 1");
}

TEST(adds_the_start_token_only_when_asked) {
    load("{" MODEL ",'post_processor':{'type':'TemplateProcessing','special_tokens':{'S':{'ids':[2]}},"
         "'single':[{'SpecialToken':{'id':'S'}},{'Sequence':{'id':'A'}}]}}");
    assert_ids(loaded, "a", "0");
    assert_ids_with(loaded, "a", (kerf_encode_options){.add_special = true}, "2 0");
}

TEST(takes_tokens_from_the_config) {
    assert_ok(try_load("{'added_tokens':[{'id':7,'content':'<e>'}]," MODEL "}",
                       "{'added_tokens_decoder':{'7':{'content':'<e>','rstrip':true},'9':{'content':'<f>'}},"
                       "'eos_token':{'content':'<f>'},'bos_token':'c','pad_token':'absent','unk_token':null}",
                       &err));
    assert_ids(loaded, "<e>  a<f>", "7 0 9");
    assert_ends(loaded, "9");
    assert_true(kerf_tokenizer_is_special(loaded, 2));
    assert_int_equal(kerf_tokenizer_named(loaded, "pad_token"), -1);
    assert_int_equal(kerf_tokenizer_bytes(loaded, 8).size, 0);
    assert_refused(try_load("{" MODEL "}", "{'added_tokens_decoder':{'1':{'content':'<e>'}}}", &err), KERF_E_FORMAT,
                   "tokenizer_config.json: added_tokens_decoder: the id 1 is given to both 'b' and '<e>'");
}

TEST(refuses_by_name) {
    static const struct {
        const char *json;
        kerf_status status;
        const char *words;
    } files[] = {
        {"", KERF_E_FORMAT, "tokenizer.json: the file is empty"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", KERF_E_FORMAT, "LFS pointer"},
        {"{\n" MODEL, KERF_E_FORMAT, "tokenizer.json:2: not valid JSON"},
        {"[]", KERF_E_FORMAT, "'model' is missing"},
        {"{'model':{'vocab':{'a':0},'type':'WordLevel'}}", KERF_E_UNSUPPORTED, "WordLevel"},
        {"{'model':{'vocab':[['a',-1.5]],'unk_id':1}}", KERF_E_FORMAT, "no unknown token"},
        {"{'model':{'vocab':[['a']],'unk_id':0}}", KERF_E_FORMAT, "must be [\"text\", score]"},
        {"{'model':{" ABC ",'merges':['b c']}}", KERF_E_FORMAT, "merge 1 needs 'bc'"},
        {"{'model':{" ABC ",'merges':[['a']]}}", KERF_E_FORMAT, "a merge must be"},
        {"{'model':{" ABC ",'merges':[],'end_of_word_suffix':'</w>'}}", KERF_E_UNSUPPORTED, "end_of_word_suffix"},
        {"{'model':{" ABC ",'merges':[],'fuse_unk':'no'}}", KERF_E_FORMAT, "'fuse_unk' must be of type boolean"},
        {"{'model':{'vocab':{'a':'0'}}}", KERF_E_FORMAT, "the id of 'a'"},
        {"{'model':{'vocab':{'a':4000000000}}}", KERF_E_LIMIT, "4000000000"},
        {"{'normalizer':{'type':'Precompiled','precompiled_charsmap':'CAAAAAAA'}," MODEL "}", KERF_E_FORMAT,
         "is damaged"},
        {"{'pre_tokenizer':{'type':'Zigzag'}," MODEL "}", KERF_E_UNSUPPORTED, "pre_tokenizer: Zigzag"},
        {"{'post_processor':{'type':'Zigzag'}," MODEL "}", KERF_E_UNSUPPORTED, "post_processor: Zigzag"},
        {"{'decoder':{'type':'CTC'}," MODEL "}", KERF_E_UNSUPPORTED, "decoder: CTC"},
        {SPLIT("{'Regex':'(a'}"), KERF_E_FORMAT, "'(a' is not valid"},
    };
    for (size_t i = 0; i < KERF_COUNT(files); i++)
        assert_refused(try_load(files[i].json, "{}", &err), files[i].status, files[i].words);
    char deep[1000] = {0};
    memset(deep, '[', sizeof deep - 1);
    assert_refused(try_load(deep, "{}", &err), KERF_E_LIMIT, "nested deeper");
}

TEST(bounds_the_work_of_a_pattern) {
    load(SPLIT("{'Regex':'(a|aa)+\\\\1[bc]'}"));
    char text[200];
    memset(text, 'a', sizeof text);
    kerf_id_list list = {0};
    assert_refused(kerf_tokenizer_encode(&list, loaded, text, sizeof text, NULL, &err), KERF_E_LIMIT, "steps a byte");
}

TEST(survives_damaged_files) {
    static const char whole[] = "{'added_tokens':[{'id':10,'content':'<s>','single_word':true}]," LEGACY "," PIECES "}";
    uint64_t seed = 1;
    size_t accepted = 0;
    for (int i = 0; i < 600; i++) {
        char json[sizeof whole];
        memcpy(json, whole, sizeof whole);
        const size_t at = test_random(&seed) % (sizeof whole - 1);
        json[at] = whole[test_random(&seed) % sizeof whole];
        if (try_load(json, "{}", NULL) != KERF_OK) continue;
        kerf_id_list list = {0};
        assert_ok(kerf_tokenizer_encode(&list, loaded, "x <s> é\n", 9, NULL, &err));
        for (size_t j = 0; j < list.count; j++) assert_true((uint32_t)list.ids[j] < kerf_tokenizer_size(loaded));
        free(list.ids);
        accepted++;
    }
    assert_true(accepted > 0);
}

static kerf_status load_folder(const char *name, kerf_error *err) {
    unload(NULL);
    return kerf_tokenizer_load(&loaded, &(kerf_checkpoint){.path = test_path("%s", name)}, err);
}

TEST(an_old_folder_keeps_its_tokens_in_two_more_files) {
    write_json("old/tokenizer.json", "{" MODEL "}");
    write_json("old/tokenizer_config.json", "{'eos_token':'c','sep_token':'<s>','add_bos_token':true}");
    write_json("old/special_tokens_map.json", "{'eos_token':'<e>'}");
    write_json("old/added_tokens.json", "{'<e>':7,'<s>':8,'cab':9,'stale':1}");
    assert_ok(load_folder("old", &err));
    assert_ids(loaded, "<e>cab<s>", "7 9 8");
    assert_ends(loaded, "7");
    assert_true(kerf_tokenizer_is_special(loaded, 8) && !kerf_tokenizer_is_special(loaded, 9));
    assert_string_equal(kerf_tokenizer_name_at(loaded, 4), "sep_token");
    assert_int_equal(kerf_tokenizer_named(loaded, "sep_token"), 8);
    assert_null(kerf_tokenizer_name_at(loaded, 5));
    write_json("old/tokenizer_config.json", "{'eos_token':'c','added_tokens_decoder':{}}");
    assert_ok(load_folder("old", &err));
    assert_ids(loaded, "cab", "2 3");
    assert_ends(loaded, "2");
}

TEST(other_formats_are_refused_by_name) {
    test_write_text("pieces/tokenizer.model", "x");
    assert_refused(load_folder("pieces", &err), KERF_E_IO, "no class that reads its tokenizer.model");
    test_write_text("pairs/vocab.json", "{}");
    assert_refused(load_folder("pairs", &err), KERF_E_IO, "no class that reads its vocab.json");
}

TEST(a_class_completes_a_bare_vocabulary) {
    write_json("words/tokenizer_config.json", "{'tokenizer_class':'BertTokenizerFast'}");
    test_write_text("words/vocab.txt", "\uFEFF[UNK]\n[CLS]\r\n[SEP]\na\n##b");
    assert_ok(load_folder("words", &err));
    assert_ids(loaded, "Ab c", "3 4 0");
    test_write_text("words/vocab.txt", "[UNK]\n");
    assert_refused(load_folder("words", &err), KERF_E_IO, "lacks the 'cls_token'");
    test_write_text("words/vocab.txt", "\xff\xfe[");
    assert_refused(load_folder("words", &err), KERF_E_IO, "vocab.txt: it is UTF-16");

    write_json("merged/tokenizer_config.json", "{'tokenizer_class':'GPT2Tokenizer'}");
    write_json("merged/vocab.json", "{'a':0,'b':1,'ab':2}");
    test_write_text("merged/merges.txt", "\uFEFF#version: 0.2\na b\n");
    assert_ok(load_folder("merged", &err));
    assert_ids(loaded, "aba", "2 0");
    test_write_text("merged/merges.txt", "ab\n");
    assert_refused(load_folder("merged", &err), KERF_E_IO, "merges.txt: line 1");
    write_json("merged/vocab.json", "[]");
    assert_refused(load_folder("merged", &err), KERF_E_IO, "an object of ids");
}

#define PROTO "\n\t\n\5<unk>\30\2\n\3\n\1a\n\3\n\1b\n\5\n\3▁\n\t\n\2ab\25\1\1\200\277"

TEST(sentencepiece_models_are_read_whole_or_refused) {
    write_json("scored/tokenizer_config.json", "{'tokenizer_class':'LlamaTokenizer'}");
    test_write_text("scored/tokenizer.model", PROTO "\22\2\30\2");
    assert_ok(load_folder("scored", &err));
    assert_ids(loaded, "ab ac", "3 4 3 1 0");
    test_write_text("scored/tokenizer.model", PROTO "\22\2\30");
    assert_refused(load_folder("scored", &err), KERF_E_IO, "cut short");
    test_write_text("scored/tokenizer.model", PROTO "\22\2\30\1");
    assert_refused(load_folder("scored", &err), KERF_E_IO, "only BPE");
}

TEST(tiktoken_ranks_are_read_whole_or_refused) {
    write_json("ranks/tokenizer_config.json",
               "{'tokenizer_class':'TikTokenTokenizer','added_tokens_decoder':{'6':{'content':'[EOS]'}}}");
    test_write_text("ranks/tiktoken.model", "YQ== 0\nYg== 1\nIA== 2\nYWI= 4\nYmE= 3");
    assert_ok(load_folder("ranks", &err));
    assert_ids(loaded, "aba ab[EOS]<|reserved_token_5|>", "0 3 2 4 6 5");
    static const char *const bad[] = {"YQ== 0\nYg==\n", "YQ== 0\nYg 1\n", "YQ== 0\nYg== -1\n", "YQ== 0\n 1\n"};
    for (size_t i = 0; i < KERF_COUNT(bad); i++) {
        test_write_text("ranks/tiktoken.model", bad[i]);
        assert_refused(load_folder("ranks", &err), KERF_E_IO, "tiktoken.model: line 2");
    }
}

/* "a", "b", " ", "ba", "ab" and " ab", of which the last lies past a size of 9. */
#define RANKED                                                                                                   \
    "'vocab':[{'rank':0,'token_bytes':'YQ==','token_str':'a'},{'rank':1,'token_bytes':'Yg==','token_str':null}," \
    "{'token_bytes':'IA==','rank':2},{'rank':3,'token_bytes':'YmE='},{'rank':4,'token_bytes':'YWI='},"           \
    "{'rank':5,'token_bytes':'IGFi'}]"
#define TEKKEN(version, size)                                                                                        \
    "'config':{'pattern':' ?[ab]+','default_vocab_size':" size ",'default_num_special_tokens':4,'version':'" version \
    "'}"

static kerf_status load_tekken(const char *json, kerf_error *err) {
    write_json("tekken/tekken.json", json);
    return load_folder("tekken", err);
}

TEST(reads_tekken) {
    assert_ok(load_tekken("{" RANKED "," TEKKEN("v3", "9") "}", &err));
    assert_ids_with(loaded, "[INST]aba ab</s>", (kerf_encode_options){.add_special = true}, "1 3 4 7 6 8 2");
    assert_ends(loaded, "2");
    assert_stream((kerf_detokenizer){.tokenizer = loaded, .skip_special = true}, "1 6 8 9", "| |ab||");
    assert_ok(
        load_tekken("{" TEKKEN("v13", "10") "," RANKED ",'special_tokens':[{'rank':1,'token_str':'[A]'}]}", &err));
    assert_ids(loaded, "[A] ab<SPECIAL_3>", "1 9 3");

    static const char *const faults[][2] = {
        {"{" TEKKEN("v13", "9") "," RANKED "}", "tekken.json: 'special_tokens' is missing"},
        {"{" TEKKEN("v3", "11") "," RANKED "}", "'default_vocab_size' is 11, and must be from 5 to 10"},
        {"{" TEKKEN("v3", "9") "," RANKED ",'special_tokens':[{'rank':4,'token_str':'x'}]}", "'rank' is 4"},
        {"{'vocab':[{'rank':1,'token_bytes':'YQ=='}]}", "vocab[0] must"},
        {"{'vocab':[{'rank':0,'token_bytes':'Y!=='}]}", "vocab[0] must"},
        {"{'vocab':[{'rank':0}]}", "vocab[0] must"},
        {"{'vocab':[[]]}", "vocab[0] must"},
        {"[[]]", "'config' is missing"},
    };
    for (size_t i = 0; i < KERF_COUNT(faults); i++)
        assert_refused(load_tekken(faults[i][0], &err), KERF_E_FORMAT, faults[i][1]);
}

/* Each pair of neighbours is a token, and later pairs merge first. So the word's end settles its first token. */
TEST(a_long_word_merges_as_a_whole) {
    enum { FIRST = 0x4e00, LENGTH = 12000 };
    kerf_buffer json = {0}, word = {0};
    kerf_buffer_puts(&json, "{'model':{'vocab':{'x':0");
    for (int i = 0; i < LENGTH; i++)
        kerf_buffer_printf(&json, ",'\\u%x':%d,'\\u%x\\u%x':%d", FIRST + i, 1 + i, FIRST + i, FIRST + i + 1,
                           1 + LENGTH + i);
    kerf_buffer_puts(&json, "},'merges':[");
    for (int i = LENGTH - 1; i-- > 0;)
        kerf_buffer_printf(&json, "'\\u%x \\u%x'%s", FIRST + i, FIRST + i + 1, i ? "," : "]}}");
    load(json.data);
    for (int32_t i = 0; i < LENGTH; i++) {
        const kerf_str character = kerf_tokenizer_spelling(loaded, 1 + i);
        kerf_buffer_append(&word, character.data, character.size);
    }
    for (size_t odd = 0; odd < 2; odd++) {
        kerf_id_list list = {0};
        assert_ok(kerf_tokenizer_encode(&list, loaded, word.data, word.size - 3 * odd, NULL, &err));
        assert_int_equal(list.count, LENGTH / 2);
        for (size_t i = odd; i < list.count; i++) assert_int_equal(list.ids[i], 1 + LENGTH + 2 * i - odd);
        free(list.ids);
    }
    kerf_buffer_free(&json);
    kerf_buffer_free(&word);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_merges_in_any_shape_and_order),
        cmocka_unit_test(applies_the_declared_normalizer),
        cmocka_unit_test(tells_strings_from_patterns),
        cmocka_unit_test(marks_spaces_and_falls_back_to_bytes),
        cmocka_unit_test(follows_users_text_through_the_normalizer),
        cmocka_unit_test(never_merges_its_way_to_a_control_token),
        cmocka_unit_test(adds_the_start_token_only_when_asked),
        cmocka_unit_test(takes_tokens_from_the_config),
        cmocka_unit_test(refuses_by_name),
        cmocka_unit_test(bounds_the_work_of_a_pattern),
        cmocka_unit_test(survives_damaged_files),
        cmocka_unit_test(an_old_folder_keeps_its_tokens_in_two_more_files),
        cmocka_unit_test(other_formats_are_refused_by_name),
        cmocka_unit_test(a_class_completes_a_bare_vocabulary),
        cmocka_unit_test(sentencepiece_models_are_read_whole_or_refused),
        cmocka_unit_test(tiktoken_ranks_are_read_whole_or_refused),
        cmocka_unit_test(reads_tekken),
        cmocka_unit_test(a_long_word_merges_as_a_whole),
    };
    return cmocka_run_group_tests(tests, NULL, unload);
}
