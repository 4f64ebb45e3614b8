// Batches as runtimes have them: prepared on threads, listed, longer than their buffer, with outliers.

#include "check.h"

enum { ROWS = 150, COLS = 512, BATCH = 53, Q2_K = 10, ROW_BYTES = COLS / 256 * 84, LISTED = 5 };

static lowbit_cpu cpu;
static lowbit_layout layout;
static lowbit_matrix matrix;
static unsigned char storage[192 * ROW_BYTES];
static float weights[ROWS * COLS], input[BATCH * COLS], expected[BATCH * ROWS], output[BATCH * ROWS];
static const lowbit_tokens all = {sizeof all, input, COUNT(input), COLS, BATCH, NULL};
static const lowbit_outputs in_order = {sizeof in_order, output, COUNT(output), ROWS, NULL};
static void *buffer;
static size_t buffer_bytes;

static size_t activation_bytes(size_t batch) {
    lowbit_sizes sizes = {.struct_size = sizeof sizes};
    OK(lowbit_layout_sizes(&layout, batch, &sizes));
    return sizes.activation_bytes;
}

static float noise(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 23) - 1;
}

// The squared error of one product, which is left in `expected`.
static double multiply(void) {
    lowbit_activations x;
    OK(lowbit_prepare(&x, &layout, input, COUNT(input), BATCH, COLS, buffer, buffer_bytes));
    OK(lowbit_mul(&matrix, &x, expected, COUNT(expected), ROWS, 0, 1));
    double error = 0;
    for (int at = 0; at < 4 * ROWS; at++) {
        double miss = expected[at];
        for (int i = 0; i < COLS; i++) miss -= weights[at % ROWS * COLS + i] * input[at / ROWS * COLS + i];
        error += miss * miss;
    }
    return error;
}

static void outliers(void) {
    static unsigned char raw[ROWS * ROW_BYTES];
    for (size_t i = 0; i < COUNT(weights); i++) weights[i] = noise();
    for (size_t i = 0; i < COUNT(input); i++) input[i] = i % 700 == 9 ? 100 : noise();
    OK(lowbit_quantize(Q2_K, weights, COUNT(weights), raw, sizeof raw));
    OK(lowbit_dequantize(Q2_K, raw, sizeof raw, weights, COUNT(weights)));
    OK(lowbit_cpu_detect(&cpu));
    OK(lowbit_layout_init(&layout, &cpu, "q2_k.lut", ROWS, COLS));
    OK(lowbit_matrix_pack(&matrix, &layout, raw, sizeof raw, storage, sizeof storage));
    buffer = junk(buffer_bytes = activation_bytes(BATCH));
    // Rounded with their neighbours, the outliers would leave an error of hundreds.
    CHECK(multiply() < 2);
}

static void sharing(void) {
    lowbit_layout other;
    uint32_t shares = 7;
    OK(lowbit_layout_init(&other, &cpu, "q2_k.lut", 1, COLS));
    REFUSED(POINTER, "shares", lowbit_layout_shares_activations(&layout, &other, NULL));
    OK(lowbit_layout_shares_activations(&layout, &other, &shares));
    CHECK(shares == 1);
    OK(lowbit_layout_init(&other, &cpu, "q8_0.dot", ROWS, COLS));
    OK(lowbit_layout_shares_activations(&layout, &other, &shares));
    CHECK(shares == 0);
}

static void prepare_part(void *handles, size_t part) {
    lowbit_activations *own = (lowbit_activations *)handles + part;
    OK(lowbit_prepare_part(own, &layout, &all, buffer, buffer_bytes, part, PARTS));
}

static void preparing_on_threads(void) {
    lowbit_activations x[PARTS];
    memset(buffer, 0xa5, buffer_bytes);
    REFUSED(RANGE, "part", lowbit_prepare_part(x, &layout, &all, buffer, buffer_bytes, 1, 1));
    REFUSED(POINTER, "tokens", lowbit_prepare_part(x, &layout, NULL, buffer, buffer_bytes, 0, 1));
    in_parallel(prepare_part, x);
    for (size_t part = 0, end = 0; part < PARTS; part++) {
        size_t first, rows;
        OK(lowbit_part_rows(&matrix, part, PARTS, &first, &rows));
        OK(lowbit_mul_into(&matrix, &x[part], &in_order, part, PARTS));
        CHECK(first == end && rows > 0);
        end += rows;
        CHECK(output[end - 1] != 0 && (end == ROWS || output[end] == 0));
    }
    CHECK(memcmp(output, expected, sizeof output) == 0);
}

static void listed_rows(void) {
    uint32_t from[LISTED] = {52, 0, 7, 7, 1}, to[LISTED] = {1, 2, 5, 30, 52};
    lowbit_tokens tokens = {sizeof tokens, input, COUNT(input), COLS, LISTED, from};
    lowbit_outputs outputs = {sizeof outputs, output, COUNT(output), ROWS, to};
    lowbit_activations x;
    memset(output, 0, sizeof output);
    OK(lowbit_prepare_part(&x, &layout, &tokens, buffer, buffer_bytes, 0, 1));
    OK(lowbit_mul_into(&matrix, &x, &outputs, 0, 1));
    for (int i = 0; i < LISTED; i++)
        CHECK(memcmp(output + to[i] * ROWS, expected + from[i] * ROWS, ROWS * sizeof(float)) == 0);
    CHECK(output[ROWS - 1] == 0 && output[3 * ROWS] == 0);

    to[4] = from[0] = BATCH;
    REFUSED(RANGE, "input row 53", lowbit_prepare_part(&x, &layout, &tokens, buffer, buffer_bytes, 0, 1));
    REFUSED(RANGE, "output row 53", lowbit_mul_into(&matrix, &x, &outputs, 0, 1));
    to[4] = to[3];
    REFUSED(INVALID, "ascend", lowbit_mul_into(&matrix, &x, &outputs, 0, 1));
}

static void stream_part(void *unused, size_t part) {
    (void)unused;
    size_t bytes = activation_bytes(part + 1);
    void *own = junk(bytes);
    OK(lowbit_mul_tokens(&matrix, &all, &in_order, own, bytes, part, PARTS));
    free(own);
}

static void a_small_buffer(void) {
    memset(output, 0, sizeof output);
    REFUSED(SIZE, "buffer", lowbit_mul_tokens(&matrix, &all, &in_order, buffer, activation_bytes(1) - 1, 0, 1));
    CHECK(output[0] == 0);
    in_parallel(stream_part, NULL);
    CHECK(memcmp(output, expected, sizeof output) == 0);
}

static void overlaps(void) {
    lowbit_activations x;
    size_t used = activation_bytes(1);
    float *after = (float *)buffer + (used + 3) / 4;
    OK(lowbit_prepare(&x, &layout, input, COLS, 1, COLS, buffer, buffer_bytes));
    REFUSED(INVALID, "activations overlap", lowbit_mul(&matrix, &x, after - 20, ROWS, ROWS, 0, 1));
    OK(lowbit_mul(&matrix, &x, after, ROWS, ROWS, 0, 1));
    float *in_weights = (float *)(((uintptr_t)storage + 3) / 4 * 4);
    REFUSED(INVALID, "weights overlap", lowbit_mul(&matrix, &x, in_weights, ROWS, ROWS, 0, 1));

    lowbit_outputs outputs = in_order;
    outputs.output = input;
    REFUSED(INVALID, "input and output", lowbit_mul_tokens(&matrix, &all, &outputs, buffer, used, 0, 1));
    outputs.output = buffer;
    REFUSED(INVALID, "output and buffer", lowbit_mul_tokens(&matrix, &all, &outputs, buffer, used, 0, 1));
    REFUSED(INVALID, "input and buffer", lowbit_mul_tokens(&matrix, &all, &in_order, input, used, 0, 1));
}

int main(void) {
    void (*const tests[])(void) = {outliers, sharing, preparing_on_threads, listed_rows, a_small_buffer, overlaps};
    for (size_t i = 0; i < COUNT(tests); i++) tests[i]();
    free(buffer);
    printf("batches: %zu passed, 0 failed\n", COUNT(tests));
    return 0;
}
