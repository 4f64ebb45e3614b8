// A program built against the release's header. It passes every struct that may grow, at its old size.

#include <stdio.h>
#include <stdlib.h>

#include "lowbit.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: %s\n", #condition, lowbit_last_error()), exit(1)))
#define OK(call) CHECK((call) == LOWBIT_OK)

enum { ROWS = 64, COLS = 32, Q8_0 = 8 };

static lowbit_cpu cpu;
static float values[ROWS * COLS];
static unsigned char raw[ROWS * 34], storage[1 << 16], scratch[1 << 20];

// The rows grow with their number, so the best of a subset is its last.
static void score(void) {
    lowbit_kernel_info info = {.struct_size = sizeof info};
    lowbit_sizes sizes = {.struct_size = sizeof sizes};
    lowbit_layout layout;
    lowbit_matrix matrix;
    OK(lowbit_kernel_describe("q8_0.dot", &info));
    OK(lowbit_layout_init(&layout, &cpu, "q8_0.dot", ROWS, COLS));
    OK(lowbit_layout_sizes(&layout, 1, &sizes));
    CHECK(info.ggml_type == Q8_0 && sizes.raw_bytes == sizeof raw);
    OK(lowbit_quantize(Q8_0, values, ROWS * COLS, raw, sizeof raw));
    OK(lowbit_matrix_raw(&matrix, &layout, raw, sizeof raw));

    float row[ROWS];
    lowbit_tokens tokens = {sizeof tokens, values, COLS, COLS, 1, NULL};
    lowbit_outputs outputs = {sizeof outputs, row, ROWS, ROWS, NULL};
    OK(lowbit_mul_tokens(&matrix, &tokens, &outputs, scratch, sizeof scratch, 0, 1));

    lowbit_router router = {.struct_size = sizeof router, .experts = ROWS, .used = 1};
    lowbit_choice choice;
    OK(lowbit_route(&cpu, &router, row, ROWS, NULL, &choice, 1));
    CHECK(choice.expert == ROWS - 1);

    const uint32_t ids[] = {40, 3};
    lowbit_selection selection = {
        .struct_size = sizeof selection, .kind = LOWBIT_SELECT_SUBSET, .ids = ids, .ids_len = 2};
    lowbit_query query = {.struct_size = sizeof query, .hidden = values, .hidden_len = COLS};
    lowbit_head head;
    lowbit_head_job job;
    lowbit_scores scores;
    lowbit_token best;
    size_t found;
    OK(lowbit_head_init(&head, &matrix, &selection, storage, sizeof storage));
    OK(lowbit_head_begin(&job, &head, &query, scratch, sizeof scratch, NULL, 0));
    OK(lowbit_head_finish(&scores, &job));
    OK(lowbit_scores_top_k(&scores, &best, 1, &found));
    CHECK(found == 1 && best.id == 40);
}

// With one key, the output is its value.
static void attend(void) {
    lowbit_cache cache = {values, sizeof values, COLS, 0, LOWBIT_TYPE_F32};
    lowbit_attention_inputs inputs = {.struct_size = sizeof inputs, .queries = values,
                                      .queries_len = COLS, .keys = cache, .values = cache, .positions = 1};
    lowbit_attention_stats stats = {.struct_size = sizeof stats};
    lowbit_attention attention;
    float output[COLS];
    OK(lowbit_attention_init(&attention, &cpu, 1, 1, COLS));
    OK(lowbit_attention_run(&attention, &inputs, output, COLS, scratch, sizeof scratch, 0, 1, &stats));
    CHECK(stats.kept == 1 && output[COLS - 1] == 1);
}

// From an empty state, with ones everywhere, the output is the key's length times the scale.
static void recur(void) {
    static float state[16 * 16], output[16];
    lowbit_deltanet_inputs inputs = {sizeof inputs, values, 16, values, 16, values, 16, values, 1, values, 1,
                                     .scale = 0.25f};
    lowbit_deltanet layer;
    OK(lowbit_deltanet_init(&layer, &cpu, 1, 1, 16, 16));
    OK(lowbit_deltanet_run(&layer, &inputs, state, 16 * 16, output, 16, scratch, sizeof scratch, 0, 1));
    CHECK(output[15] == 4);
}

int main(void) {
    for (int i = 0; i < ROWS * COLS; i++) values[i] = (float)(i / COLS + 1);
    OK(lowbit_cpu_detect(&cpu));
    score();
    attend();
    recur();
    return 0;
}
