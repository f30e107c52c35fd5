/* Which experts a card holds, under routes that are drawn here. */
#include "executor/offload/costs.h"
#include "executor/offload/hot_experts.h"
#include "support/test.h"

enum { LAYERS = 12, EXPERTS = 64, TOP_K = 4, SMALL = 2 << 20, LARGE = 3 << 20 };

/* Every third layer has larger experts. */
static kerf_hot_experts start(kerf_arena *arena, uint32_t count) {
    kerf_hot_experts hot = {KERF_ARENA_NEW(arena, kerf_hot_layer, LAYERS), LAYERS, .experts = EXPERTS};
    assert_non_null(hot.layers);
    for (uint32_t i = 0; i < LAYERS; i++) hot.layers[i] = (kerf_hot_layer){i, .frame_bytes = i % 3 ? SMALL : LARGE};
    assert_true(kerf_hot_experts_start(&hot, arena, count));
    return hot;
}

/* Each frame has one expert, of its own size. */
static void assert_frames_are_sound(const kerf_hot_experts *hot) {
    bool is_taken[LAYERS * EXPERTS] = {0};
    uint32_t taken = 0;
    for (const kerf_hot_layer *layer = hot->layers; layer < hot->layers + LAYERS; layer++) {
        const uint32_t before = taken;
        for (const uint32_t *frame = layer->frames; frame < layer->frames + EXPERTS; frame++) {
            if (*frame == KERF_NO_FRAME) continue;
            assert_true(*frame < hot->frame_count && !is_taken[*frame]);
            assert_int_equal(hot->frame_bytes[*frame], layer->frame_bytes);
            is_taken[*frame] = true, taken++;
        }
        assert_int_equal(layer->hot_count, taken - before);
    }
    assert_int_equal(taken, hot->frame_count);
}

/* Decodes `steps` rows, and returns the share of hot choices. A choice is a uniform number to the power `skew`, so the
   favoured half of the experts, which starts at `topic`, gets 2^(-1 / skew) of them. */
static double decode(uint32_t *moves, kerf_hot_experts *hot, uint32_t steps, uint32_t skew, uint32_t topic) {
    static uint64_t seed;
    hot->choices = hot->cold_choices = 0, *moves = 0;
    for (uint32_t step = 0; step < steps; step++) {
        for (kerf_hot_layer *layer = hot->layers; layer < hot->layers + LAYERS; layer++) {
            const bool is_read = kerf_hot_layer_is_read(hot, layer);
            if (!is_read) kerf_hot_experts_skip(hot, layer, TOP_K);
            for (uint32_t k = 0; is_read && k < TOP_K; k++) {
                const double uniform = (double)(kerf_mix64(++seed) >> 11) * 0x1p-53;
                double drawn = EXPERTS;
                for (uint32_t i = 0; i < skew; i++) drawn *= uniform;
                kerf_hot_experts_count(hot, layer, ((uint32_t)drawn + topic + 5 * layer->layer) % EXPERTS);
            }
        }
        *moves += kerf_hot_experts_move(hot, 1, 2);
    }
    assert_frames_are_sound(hot);
    return 1 - (double)hot->cold_choices / (double)hot->choices;
}

TEST(frames_start_as_whole_layers_and_never_pass_their_count) {
    for (uint32_t count = 0; count <= LAYERS * EXPERTS + 50; count += 17) {
        kerf_arena arena = {0};
        const kerf_hot_experts hot = start(&arena, count);
        const uint32_t most = KERF_MIN(count, LAYERS * EXPERTS);
        assert_frames_are_sound(&hot);
        assert_true(hot.frame_count <= most && hot.frame_count + 1 >= most);
        assert_true(3 * hot.bytes <= (uint64_t)most * (2 * SMALL + LARGE));
        uint32_t broken = 0;
        for (uint32_t i = 0; i < LAYERS; i++) broken += hot.layers[i].hot_count % EXPERTS != 0;
        assert_true(broken <= 2);
        kerf_arena_free(&arena);
    }
}

TEST(even_routing_moves_nothing_and_leaves_whole_layers_unread) {
    kerf_arena arena = {0};
    kerf_hot_experts hot = start(&arena, LAYERS * EXPERTS / 2);
    uint32_t moves = 0, unread = 0;
    const double share = decode(&moves, &hot, 4000, 1, 0);
    for (uint32_t i = 0; i < LAYERS; i++) unread += !kerf_hot_layer_is_read(&hot, &hot.layers[i]);
    require(moves == 0 && share == 0.5 && unread == LAYERS / 2, "%u moves, %g hot, %u unread", moves, share, unread);
    kerf_arena_free(&arena);
}

/* The best half would have 0.84 of the choices. */
TEST(uneven_routing_is_learnt_and_then_followed_when_it_changes) {
    kerf_arena arena = {0};
    kerf_hot_experts hot = start(&arena, LAYERS * EXPERTS / 2);
    uint32_t moves = 0;
    double share = decode(&moves, &hot, 128, 4, 0);
    require(share > 0.65, "%g of the first choices were hot", share);
    for (uint32_t topic = 0; topic < EXPERTS; topic += EXPERTS / 2) {
        decode(&moves, &hot, 2000, 4, topic);
        share = decode(&moves, &hot, 1000, 4, topic);
        require(share > 0.82 && moves < 100, "%g were hot, with %u moves", share, moves);
    }
    kerf_arena_free(&arena);
}

/* Of a layer's first eight cold choices, as a bit for each. */
static uint32_t taken_by_card(double host_bytes_a_ns, bool reads_cold) {
    kerf_device card = {.upload_bytes_a_ns = 20, .streamed = {.reads_cold = reads_cold}};
    card.streamed.cold_share = kerf_cold_share(&card, &(kerf_hot_experts){.host_ns_a_byte = 1 / host_bytes_a_ns});
    uint32_t bits = 0;
    for (uint32_t nth = 1; nth <= 8; nth++) bits |= (uint32_t)kerf_card_takes(&card.streamed, nth) << (nth - 1);
    return bits;
}

/* The host keeps the first however slow it was, and so goes on being timed. */
TEST(the_card_reads_cold_choices_in_proportion_to_its_link) {
    assert_int_equal(taken_by_card(1000, true), 0);
    assert_int_equal(taken_by_card(59, true), 1 << 2 | 1 << 6);
    assert_int_equal(taken_by_card(0.001, true), 0xaa);
    assert_int_equal(taken_by_card(0.001, false), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_start_as_whole_layers_and_never_pass_their_count),
        cmocka_unit_test(even_routing_moves_nothing_and_leaves_whole_layers_unread),
        cmocka_unit_test(uneven_routing_is_learnt_and_then_followed_when_it_changes),
        cmocka_unit_test(the_card_reads_cold_choices_in_proportion_to_its_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
