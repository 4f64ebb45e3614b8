// The rules of the header: what is refused, with which status, and that a refusal writes nothing.

#include <math.h>

#include "check.h"

enum { ROWS = 70, COLS = 256, Q8_0 = 8, Q1_0 = 41, ROW_BYTES = COLS / 128 * 18, HEAD = 32 };

static lowbit_cpu cpu;
static lowbit_layout layout;
static lowbit_sizes sizes = {.struct_size = sizeof sizes};
static lowbit_matrix matrix;
static unsigned char raw[ROWS * ROW_BYTES];
static float ones[COLS];
static unsigned char storage[128 * ROW_BYTES], buffer[1 << 18];

// Every weight of row r is r + 1.
static void make_matrix(void) {
    float row[COLS];
    for (int r = 0; r < ROWS; r++) {
        for (int i = 0; i < COLS; i++) row[i] = (float)r + 1, ones[i] = 1;
        OK(lowbit_quantize(Q1_0, row, COLS, raw + r * ROW_BYTES, ROW_BYTES));
    }
    OK(lowbit_layout_init(&layout, &cpu, "q1_0.lut", ROWS, COLS));
    OK(lowbit_layout_sizes(&layout, 1, &sizes));
    OK(lowbit_matrix_pack(&matrix, &layout, raw, sizeof raw, storage, sizes.packed_bytes));
}

static int is_product_of_row(float value, int row) {
    return fabsf(value / (float)((row + 1) * COLS) - 1) < 1e-5f;
}

static void statuses(void) {
    CHECK(*lowbit_last_error() == 0 && strchr(lowbit_version(), '.'));
    for (lowbit_status status = LOWBIT_OK; status <= LOWBIT_ERROR_INTERNAL; status++)
        CHECK(strcmp(lowbit_status_message(status), lowbit_status_message(-1)) != 0);
}

static void dispatch(void) {
    REFUSED(POINTER, "lowbit_cpu", lowbit_cpu_detect(NULL));
    REFUSED(HANDLE, "lowbit_cpu", lowbit_cpu_select(&cpu, "scalar"));
    CHECK(!lowbit_cpu_tier(&cpu) && !lowbit_cpu_tier(NULL));
    OK(lowbit_cpu_detect(&cpu));
    lowbit_cpu lower = cpu;
    REFUSED(POINTER, "tier", lowbit_cpu_select(&lower, NULL));
    REFUSED(UNSUPPORTED, "mmx", lowbit_cpu_cap(&lower, "mmx"));
    REFUSED(UNSUPPORTED, "no tier", lowbit_cpu_cap(&lower, "\xff"));
    OK(lowbit_cpu_cap(&lower, "scalar"));
    OK(lowbit_cpu_cap(&lower, "neon"));
    REFUSED(UNSUPPORTED, "neon", lowbit_cpu_select(&lower, "neon"));
    OK(lowbit_cpu_set_prefetch(&lower, 0));
    OK(lowbit_cpu_set_in_order(&lower, 1));
    OK(lowbit_cpu_set_caches(&lower, 16 << 10, 0));
    REFUSED(POINTER, "lowbit_cpu", lowbit_cpu_set_caches(NULL, 0, 0));
    CHECK(strcmp(lowbit_cpu_tier(&lower), "scalar") == 0);
}

static void catalog(void) {
    CHECK(strcmp(lowbit_kernel_for_type(Q8_0), "q8_0.dot") == 0 && !lowbit_kernel_for_type(99));
    CHECK(!lowbit_kernel_name(SIZE_MAX) && !lowbit_tier_name(SIZE_MAX));
    lowbit_kernel_info info = {.struct_size = sizeof info};
    OK(lowbit_kernel_describe("q1_0.addsub", &info));
    CHECK(info.ggml_type == Q1_0 && info.block_len == 128 && info.block_bytes == 18 && info.runs_raw);

    float values[COLS];
    REFUSED(UNSUPPORTED, "type 99", lowbit_dequantize(99, raw, ROW_BYTES, values, COLS));
    REFUSED(SIZE, "blocks", lowbit_dequantize(Q1_0, raw, ROW_BYTES - 1, values, COLS));
    REFUSED(INVALID, "overlap", lowbit_quantize(Q1_0, values, COLS, values, ROW_BYTES));
    OK(lowbit_dequantize(Q1_0, raw + ROW_BYTES, ROW_BYTES, values, COLS));
    CHECK(values[COLS - 1] == 2);
}

static void growing_structs(void) {
    struct {
        lowbit_sizes known;
        size_t later;
    } newer = {.later = 7};
    REFUSED(SIZE, "struct_size", lowbit_layout_sizes(&layout, 1, &newer.known));
    newer.known.struct_size = sizeof newer;
    OK(lowbit_layout_sizes(&layout, 1, &newer.known));
    CHECK(newer.known.struct_size == sizeof newer && newer.known.raw_bytes == sizeof raw);
    CHECK(newer.later == 0);

    struct {
        lowbit_selection known;
        size_t later;
    } selection = {.known.struct_size = sizeof selection};
    size_t bytes;
    OK(lowbit_head_storage_bytes(&layout, &selection.known, &bytes));
    selection.later = 1;
    REFUSED(UNSUPPORTED, "field", lowbit_head_storage_bytes(&layout, &selection.known, &bytes));
}

static void packing(void) {
    lowbit_layout other;
    REFUSED(SIZE, "multiple of 128", lowbit_layout_init(&other, &cpu, "q1_0.lut", 1, 100));
    REFUSED(SIZE, "address space", lowbit_layout_init(&other, &cpu, "q1_0.lut", SIZE_MAX / 2, COLS));
    REFUSED(UNSUPPORTED, "q9_k", lowbit_layout_init(&other, &cpu, "q9_k", 1, COLS));

    lowbit_matrix made = {{0}};
    size_t bytes = sizes.packed_bytes;
    memset(buffer, 7, bytes);
    REFUSED(POINTER, "lowbit_matrix", lowbit_matrix_zeroed(NULL, &layout, buffer, bytes));
    REFUSED(POINTER, "storage", lowbit_matrix_zeroed(&made, &layout, NULL, bytes));
    REFUSED(SIZE, "storage", lowbit_matrix_zeroed(&made, &layout, buffer, bytes - 1));
    REFUSED(SIZE, "storage", lowbit_matrix_zeroed(&made, &layout, buffer, SIZE_MAX));
    REFUSED(HANDLE, "lowbit_layout", lowbit_matrix_zeroed(&made, (void *)&matrix, buffer, bytes));
    REFUSED(POINTER, "raw", lowbit_matrix_pack(&made, &layout, NULL, sizeof raw, buffer, bytes));
    REFUSED(SIZE, "raw", lowbit_matrix_pack(&made, &layout, raw, sizeof raw - 1, buffer, bytes));
    REFUSED(INVALID, "overlap", lowbit_matrix_pack(&made, &layout, buffer, sizeof raw, buffer, bytes));
    REFUSED(SIZE, "scratch", lowbit_matrix_pack_in_place(&made, &layout, buffer, bytes, NULL, 0));
    REFUSED(UNSUPPORTED, "packed", lowbit_matrix_raw(&made, &layout, raw, sizeof raw));
    REFUSED(HANDLE, "lowbit_matrix", lowbit_matrix_set_rows(&made, 0, raw, ROW_BYTES));
    for (size_t i = 0; i < bytes; i++) CHECK(buffer[i] == 7);

    OK(lowbit_matrix_zeroed(&made, &layout, buffer, bytes));
    REFUSED(RANGE, "row", lowbit_matrix_set_rows(&made, 1, raw, sizeof raw));
    REFUSED(INVALID, "overlap", lowbit_matrix_set_rows(&made, 0, buffer, ROW_BYTES));
    OK(lowbit_matrix_set_rows(&made, 60, raw, 10 * ROW_BYTES));
    OK(lowbit_matrix_slice(&made, &made, 65, 5));
    REFUSED(INVALID, "read-only", lowbit_matrix_set_rows(&made, 0, raw, ROW_BYTES));
    REFUSED(RANGE, "row", lowbit_matrix_slice(&made, &made, 1, SIZE_MAX));

    unsigned char blocks[ROW_BYTES];
    float values[COLS];
    REFUSED(RANGE, "row 5", lowbit_matrix_read_row(&made, 5, blocks, ROW_BYTES));
    REFUSED(SIZE, "row", lowbit_matrix_dequantize_row(&made, 0, values, COLS - 1));
    OK(lowbit_matrix_read_row(&made, 4, blocks, ROW_BYTES));
    OK(lowbit_matrix_dequantize_row(&made, 4, values, COLS));
    CHECK(memcmp(blocks, raw + 9 * ROW_BYTES, ROW_BYTES) == 0 && values[0] == 10);
}

static void multiplying(void) {
    lowbit_activations x;
    size_t bytes = sizes.activation_bytes;
    const float *misaligned = (const float *)((uintptr_t)ones + 1);
    REFUSED(POINTER, "input", lowbit_prepare(&x, &layout, NULL, COLS, 1, COLS, buffer, bytes));
    REFUSED(POINTER, "misaligned", lowbit_prepare(&x, &layout, misaligned, 1, 1, COLS, buffer, bytes));
    REFUSED(SIZE, "input", lowbit_prepare(&x, &layout, ones, COLS, 2, COLS, buffer, sizeof buffer));
    REFUSED(SIZE, "buffer", lowbit_prepare(&x, &layout, ones, COLS, 1, COLS, buffer, bytes - 1));

    lowbit_layout narrow;
    float output[ROWS] = {0};
    OK(lowbit_layout_init(&narrow, &cpu, "q1_0.lut", ROWS, 128));
    OK(lowbit_prepare(&x, &narrow, ones, 128, 1, 128, buffer, bytes));
    REFUSED(MISMATCH, "prepared", lowbit_mul(&matrix, &x, output, ROWS, ROWS, 0, 1));
    OK(lowbit_prepare(&x, &layout, ones, COLS, 1, COLS, buffer + 1, bytes));
    REFUSED(POINTER, "lowbit_activations", lowbit_mul(&matrix, NULL, output, ROWS, ROWS, 0, 1));
    REFUSED(POINTER, "output", lowbit_mul(&matrix, &x, NULL, ROWS, ROWS, 0, 1));
    REFUSED(SIZE, "output", lowbit_mul(&matrix, &x, output, ROWS - 1, ROWS, 0, 1));
    REFUSED(RANGE, "part", lowbit_mul(&matrix, &x, output, ROWS, ROWS, 0, 0));
    OK(lowbit_mul(&matrix, &x, output, ROWS, ROWS, 999, 1000));
    for (int row = 0; row < ROWS; row++) CHECK(output[row] == 0);

    OK(lowbit_mul(&matrix, &x, output, ROWS, ROWS, 0, 2));
    CHECK(output[0] != 0 && output[ROWS - 1] == 0);
    OK(lowbit_mul(&matrix, &x, output, ROWS, ROWS, 1, 2));
    for (int row = 0; row < ROWS; row++) CHECK(is_product_of_row(output[row], row));
}

static void attending(void) {
    lowbit_attention attention;
    size_t bytes;
    REFUSED(INVALID, "head size", lowbit_attention_init(&attention, &cpu, 1, 1, 33));
    OK(lowbit_attention_init(&attention, &cpu, 1, 1, HEAD));
    REFUSED(POINTER, "bytes", lowbit_attention_scratch_bytes(&attention, 2, 1, NULL));
    OK(lowbit_attention_scratch_bytes(&attention, 2, 1, &bytes));

    float output[HEAD] = {0};
    lowbit_cache cache = {ones, 2 * HEAD * sizeof(float), HEAD, HEAD, LOWBIT_TYPE_F32};
    const lowbit_attention_inputs good = {.struct_size = sizeof good, .queries = ones,
        .queries_len = HEAD, .keys = cache, .values = cache, .positions = 2};
    lowbit_attention_inputs inputs;
#define ATTEND(change) \
    (inputs = good, change, \
     lowbit_attention_run(&attention, &inputs, output, HEAD, buffer, bytes, 0, 1, NULL))
    REFUSED(POINTER, "keys", ATTEND(inputs.keys.data = NULL));
    REFUSED(SIZE, "values", ATTEND(inputs.values.data_bytes--));
    REFUSED(UNSUPPORTED, "cache type", ATTEND(inputs.keys.ggml_type = 12));
    const size_t ranges[] = {0, 2, 2};
    const uint16_t zeros[2] = {0};
    REFUSED(SIZE, "even", ATTEND((inputs.visible = LOWBIT_VISIBLE_RANGES, inputs.ranges = ranges, inputs.ranges_len = 3)));
    REFUSED(INVALID, "not both", ATTEND((inputs.mask = ones, inputs.mask_f16 = zeros, inputs.mask_len = 2)));
    REFUSED(SIZE, "sinks", ATTEND(inputs.sinks = ones));
    REFUSED(SIZE, "queries", ATTEND((inputs.batch = 2, inputs.query_strides[0] = 1)));
    REFUSED(INVALID, "head size", lowbit_attention_set_value_size(&attention, 33));
    REFUSED(UNSUPPORTED, "pruning", ATTEND(inputs.pruning = 9));
    REFUSED(UNSUPPORTED, "visible", ATTEND(inputs.visible = 9));
    REFUSED(SIZE, "ranges", ATTEND(inputs.visible = LOWBIT_VISIBLE_RANGES));
    REFUSED(SIZE, "mask", ATTEND(inputs.mask = ones));
    REFUSED(INVALID, "scale", ATTEND(inputs.scale = NAN));
    REFUSED(INVALID, "overlap", ATTEND(inputs.queries = output));
    REFUSED(SIZE, "scratch", lowbit_attention_run(&attention, &good, output, HEAD, NULL, 0, 0, 1, NULL));
    CHECK(output[0] == 0);
    OK(ATTEND(inputs.positions = 1));
    CHECK(output[HEAD - 1] == 1);
    REFUSED(SIZE, "struct_size", ATTEND(inputs.struct_size = offsetof(lowbit_attention_inputs, rows) - 1));
    // The rows may be left out of the struct, and are then not read.
    const int32_t beyond[] = {0, 2};
    REFUSED(SIZE, "keys", ATTEND((inputs.rows = beyond, inputs.rows_len = 2)));
    OK(ATTEND((inputs.rows = beyond, inputs.struct_size = offsetof(lowbit_attention_inputs, rows))));

    uint16_t halves[32];
    REFUSED(SIZE, "data", lowbit_cache_write(&cpu, LOWBIT_TYPE_F16, ones, 32, halves, 63));
    REFUSED(UNSUPPORTED, "cache type", lowbit_cache_write(&cpu, 2, ones, 32, halves, 18));
    OK(lowbit_cache_write(&cpu, LOWBIT_TYPE_F16, ones, 32, halves, 64));
    CHECK(halves[31] == 0x3c00);
    OK(lowbit_cache_write(&cpu, LOWBIT_TYPE_Q8_0, ones, 32, halves, 34));
    CHECK(halves[16] == 0x7f7f && halves[17] == 0x3c00);
}

static void scoring(void) {
    const uint32_t ids[] = {40, 3}, keep[] = {ROWS}, extra[] = {50};
    uint32_t kept[3];
    lowbit_head head;
    lowbit_selection subset = {.struct_size = sizeof subset, .kind = LOWBIT_SELECT_SUBSET,
                               .ids = ids, .ids_len = 2, .keep = keep, .keep_len = 1};
    REFUSED(RANGE, "70", lowbit_head_init(&head, &matrix, &subset, kept, sizeof kept));
    subset.keep_len = 0;
    REFUSED(SIZE, "storage", lowbit_head_init(&head, &matrix, &subset, kept, 7));
    OK(lowbit_head_init(&head, &matrix, &subset, kept, sizeof kept));
    REFUSED(SIZE, "scratch", lowbit_head_arrange(&head, buffer, 1));
    OK(lowbit_head_arrange(&head, buffer, sizeof buffer));
    float values[COLS];
    OK(lowbit_head_dequantize_row(&head, 40, values, COLS));
    CHECK(values[0] == 41);

    lowbit_head_job job;
    lowbit_head_part part;
    lowbit_scores scores;
    lowbit_query query = {sizeof query, ones, COLS, extra, 1, NULL};
    REFUSED(SIZE, "scratch", lowbit_head_begin(&job, &head, &query, buffer, 1, NULL, 0));
    REFUSED(POINTER, "parts", lowbit_head_begin(&job, &head, &query, buffer, sizeof buffer, NULL, 1));
    OK(lowbit_head_begin(&job, &head, &query, buffer, sizeof buffer, &part, 1));
    REFUSED(INVALID, "parts have not run", lowbit_head_finish(&scores, &job));
    OK(lowbit_head_run(&part));
    REFUSED(HANDLE, "lowbit_head_part", lowbit_head_run(&part));
    REFUSED(POINTER, "lowbit_scores", lowbit_head_finish(NULL, &job));
    OK(lowbit_head_finish(&scores, &job));
    REFUSED(HANDLE, "lowbit_head_job", lowbit_head_finish(&scores, &job));

    lowbit_token top[5];
    size_t found;
    REFUSED(SIZE, "logits", lowbit_scores_scatter(&scores, values, ROWS - 1));
    REFUSED(POINTER, "found", lowbit_scores_top_k(&scores, top, 5, NULL));
    OK(lowbit_scores_scatter(&scores, values, ROWS));
    OK(lowbit_top_k(&cpu, values, ROWS, top, 5, &found));
    CHECK(found == 3 && top[0].id == 50 && top[1].id == 40 && is_product_of_row(top[2].logit, 3));
}

static void scaled_rows(void) {
    int8_t values[2 * 32];
    for (size_t i = 0; i < COUNT(values); i++) values[i] = (int8_t)(4 * (int)i - 128);
    const float scales[2] = {0.1f, 3e-9f};
    unsigned char storage[64 * 36];
    lowbit_layout rows;
    lowbit_matrix made;
    OK(lowbit_layout_init(&rows, &cpu, "int8", 3, 32));
    OK(lowbit_matrix_zeroed(&made, &rows, storage, sizeof storage));
    REFUSED(SIZE, "scales", lowbit_matrix_set_scaled_rows(&made, 0, values, 64, scales, 1));
    REFUSED(RANGE, "row", lowbit_matrix_set_scaled_rows(&made, 2, values, 64, scales, 2));
    REFUSED(INVALID, "overlap", lowbit_matrix_set_scaled_rows(&made, 0, (int8_t *)storage, 64, scales, 2));
    OK(lowbit_matrix_set_scaled_rows(&made, 1, values, 64, scales, 2));

    float row[32];
    OK(lowbit_matrix_dequantize_row(&made, 2, row, COUNT(row)));
    for (size_t i = 0; i < COUNT(row); i++) CHECK(row[i] == values[32 + i] * scales[1]);
}

// A zeroed struct does not stand for either grouping.
static void grouping(void) {
    static float state[4 * 16 * 16], output[4 * 16];
    lowbit_deltanet layer;
    lowbit_deltanet_inputs in = {.struct_size = sizeof in, .queries = ones, .keys = ones, .values = ones,
                                 .log_decays = ones, .betas = ones};
    in.queries_len = in.keys_len = 2 * 16, in.values_len = COUNT(output), in.log_decays_len = in.betas_len = 4;
    OK(lowbit_deltanet_init(&layer, &cpu, 4, 2, 16, 16));
#define RUN lowbit_deltanet_run(&layer, &in, state, COUNT(state), output, COUNT(output), buffer, sizeof buffer, 0, 1)
    REFUSED(INVALID, "grouping", RUN);
    in.grouping = LOWBIT_GROUPING_TILED;
    OK(RUN);
#undef RUN
}

int main(void) {
    void (*const tests[])(void) = {statuses, dispatch,    make_matrix, catalog, growing_structs,
                                   packing,  multiplying, attending,   scoring, scaled_rows,
                                   grouping};
    for (size_t i = 0; i < COUNT(tests); i++) tests[i]();
    printf("contract: %zu passed, 0 failed\n", COUNT(tests));
    return 0;
}
