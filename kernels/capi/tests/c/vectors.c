// usage: vectors FILE
//
// Runs the test vectors, as examples/dump_vectors.rs wrote them to FILE, through the C interface: on
// every tier, by every way of making a matrix, and split over threads.

#include <math.h>

#include "check.h"

static FILE *stream;
static lowbit_cpu cpu;
static const char *recipe;
static uint64_t expected;
static size_t failures;

// What the current vector has allocated.
static void *allocations[64];
static size_t allocated;

static void *allocate(size_t bytes) {
    CHECK(allocated < COUNT(allocations));
    return allocations[allocated++] = junk(bytes);
}

struct field {
    void *data;
    size_t bytes;
};

static struct field field(void) {
    uint32_t bytes;
    CHECK(fread(&bytes, sizeof bytes, 1, stream) == 1);
    void *data = allocate(bytes);
    CHECK(bytes == 0 || fread(data, bytes, 1, stream) == 1);
    return (struct field){data, bytes};
}

static uint32_t number(void) { return *(uint32_t *)field().data; }

// The digest is FNV-1a over 32-bit words, lowest byte first, with all NaNs as one.
static const uint64_t EMPTY = 0xcbf29ce484222325;

static uint64_t add_word(uint64_t digest, uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) digest = (digest ^ (word >> shift & 255)) * 0x100000001b3;
    return digest;
}

static uint64_t add_floats(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t word = 0x7fc00000;
        if (!isnan(values[i])) memcpy(&word, &values[i], sizeof word);
        digest = add_word(digest, word);
    }
    return digest;
}

static void compare(const char *route, uint64_t digest) {
    if (digest == expected) return;
    fprintf(stderr, "mismatch on %s, %s: %s\n", lowbit_cpu_tier(&cpu), route, recipe);
    failures++;
}

struct matmul {
    size_t rows, cols, batch;
    struct field raw, input;
    lowbit_kernel_info kernel;
    lowbit_layout layout;
    lowbit_sizes sizes;
    lowbit_matrix matrix;
    lowbit_activations activations;
    float *output;
};

// Reads the fields, and packs the matrix.
static struct matmul read_matmul(void) {
    struct matmul m = {.kernel.struct_size = sizeof m.kernel, .sizes.struct_size = sizeof m.sizes};
    const char *kernel = field().data;
    m.rows = number(), m.cols = number(), m.batch = number(), m.raw = field(), m.input = field();
    OK(lowbit_kernel_describe(kernel, &m.kernel));
    OK(lowbit_layout_init(&m.layout, &cpu, kernel, m.rows, m.cols));
    OK(lowbit_layout_sizes(&m.layout, m.batch, &m.sizes));
    OK(lowbit_matrix_pack(&m.matrix, &m.layout, m.raw.data, m.raw.bytes,
                          allocate(m.sizes.packed_bytes), m.sizes.packed_bytes));
    return m;
}

static void multiply_part(void *context, size_t part) {
    struct matmul *m = context;
    OK(lowbit_mul(&m->matrix, &m->activations, m->output, m->batch * m->rows, m->rows, part, PARTS));
}

static void multiply(const char *route, struct matmul *m) {
    m->output = allocate(m->batch * m->rows * sizeof(float));
    in_parallel(multiply_part, m);
    compare(route, add_floats(EMPTY, m->output, m->batch * m->rows));
}

static void check_matmul(void) {
    struct matmul m = read_matmul();
    size_t packed = m.sizes.packed_bytes, scratch = m.sizes.scratch_bytes;
    OK(lowbit_prepare(&m.activations, &m.layout, m.input.data, m.batch * m.cols, m.batch, m.cols,
                      allocate(m.sizes.activation_bytes), m.sizes.activation_bytes));
    multiply("packed", &m);

    void *storage = memcpy(allocate(packed), m.raw.data, m.raw.bytes);
    OK(lowbit_matrix_pack_in_place(&m.matrix, &m.layout, storage, packed, allocate(scratch), scratch));
    multiply("packed in place", &m);

    size_t row_bytes = m.cols / m.kernel.block_len * m.kernel.block_bytes;
    OK(lowbit_matrix_zeroed(&m.matrix, &m.layout, storage, packed));
    for (size_t row = m.rows; row-- > 0;)
        OK(lowbit_matrix_set_rows(&m.matrix, row, (char *)m.raw.data + row * row_bytes, row_bytes));
    multiply("packed by rows", &m);

    if (!m.kernel.runs_raw) return;
    OK(lowbit_matrix_raw(&m.matrix, &m.layout, m.raw.data, m.raw.bytes));
    multiply("raw", &m);
}

struct attention {
    lowbit_attention layer;
    lowbit_attention_inputs inputs;
    float *output, unwritten;
    size_t output_len, scratch_bytes;
    lowbit_attention_stats stats[PARTS];
};

static lowbit_cache read_cache(size_t kv_heads, size_t head_size) {
    uint32_t type = number();
    struct field data = field();
    return (lowbit_cache){data.data, data.bytes, kv_heads * head_size, head_size, type};
}

static void attend_part(void *context, size_t part) {
    struct attention *a = context;
    void *scratch = junk(a->scratch_bytes);
    a->stats[part].struct_size = sizeof a->stats[part];
    OK(lowbit_attention_run(&a->layer, &a->inputs, a->output, a->output_len, scratch,
                            a->scratch_bytes, part, PARTS, &a->stats[part]));
    free(scratch);
}

static void attend(const char *route, struct attention *a) {
    a->output = allocate(a->output_len * sizeof(float));
    for (size_t i = 0; i < a->output_len; i++) a->output[i] = a->unwritten;
    in_parallel(attend_part, a);
    lowbit_attention_stats all = {0};
    for (size_t part = 0; part < PARTS; part++) {
        all.visible += a->stats[part].visible, all.kept += a->stats[part].kept;
        if (a->stats[part].dropped_mass > all.dropped_mass) all.dropped_mass = a->stats[part].dropped_mass;
    }
    uint64_t digest = add_floats(EMPTY, a->output, a->output_len);
    digest = add_word(add_word(digest, (uint32_t)all.visible), (uint32_t)all.kept);
    compare(route, add_floats(digest, &all.dropped_mass, 1));
}

static void check_attention(void) {
    struct attention a = {.inputs.struct_size = sizeof a.inputs};
    lowbit_attention_inputs *in = &a.inputs;
    size_t heads = number(), kv_heads = number(), head_size = number(), value_size = number();
    size_t batch = number();
    in->positions = number(), in->pruning = number(), in->visible = number(), in->window = number();
    const float *settings = field().data;
    in->scale = settings[0], in->soft_cap = settings[1], in->pruning_share = settings[2];
    struct field queries = field(), mask = field(), halves = field(), sinks = field(), rows = field();
    if (rows.bytes) in->rows = rows.data, in->rows_len = rows.bytes / sizeof(int32_t);
    in->queries = queries.data, in->queries_len = queries.bytes / sizeof(float);
    in->mask = mask.data, in->mask_len = mask.bytes / sizeof(float);
    if (halves.bytes) in->mask = NULL, in->mask_f16 = halves.data;
    in->mask_query_stride = in->positions;
    in->sinks = sinks.data, in->sinks_len = sinks.bytes / sizeof(float);
    a.output_len = number();
    uint32_t strided = number();
    a.unwritten = *(float *)field().data;
    if (strided) {
        in->batch = batch, in->query_strides[0] = number(), in->query_strides[1] = number();
        in->output_strides[0] = number(), in->output_strides[1] = number();
    }
    in->keys = read_cache(kv_heads, head_size), in->values = read_cache(kv_heads, value_size);

    OK(lowbit_attention_init(&a.layer, &cpu, heads, kv_heads, head_size));
    OK(lowbit_attention_set_value_size(&a.layer, value_size));
    OK(lowbit_attention_scratch_bytes(&a.layer, in->positions, batch, &a.scratch_bytes));
    attend("as given", &a);

    size_t *ranges = allocate(2 * batch * sizeof *ranges);
    for (size_t query = 0; query < batch; query++) {
        size_t later = in->visible == LOWBIT_VISIBLE_ALL ? 0 : batch - 1 - query;
        size_t end = in->positions > later ? in->positions - later : 0;
        ranges[2 * query] = in->window && end > in->window ? end - in->window : 0;
        ranges[2 * query + 1] = end;
    }
    in->visible = LOWBIT_VISIBLE_RANGES, in->ranges = ranges, in->ranges_len = 2 * batch;
    attend("by ranges", &a);
}

struct deltanet {
    lowbit_deltanet layer;
    lowbit_deltanet_inputs inputs;
    float *state, *output;
    size_t state_len, scratch_bytes;
};

static const float *floats(size_t *len) {
    struct field values = field();
    *len = values.bytes / sizeof(float);
    return values.data;
}

static void deltanet_part(void *context, size_t part) {
    struct deltanet *d = context;
    void *scratch = junk(d->scratch_bytes);
    OK(lowbit_deltanet_run(&d->layer, &d->inputs, d->state, d->state_len, d->output,
                           d->inputs.values_len, scratch, d->scratch_bytes, part, PARTS));
    free(scratch);
}

static void check_deltanet(void) {
    struct deltanet d = {.inputs.struct_size = sizeof d.inputs};
    lowbit_deltanet_inputs *in = &d.inputs;
    size_t heads = number(), key_heads = number(), key_size = number(), value_size = number();
    in->grouping = number() ? LOWBIT_GROUPING_ADJACENT : LOWBIT_GROUPING_TILED;
    in->queries = floats(&in->queries_len), in->keys = floats(&in->keys_len);
    in->values = floats(&in->values_len), in->log_decays = floats(&in->log_decays_len);
    in->betas = floats(&in->betas_len), d.state = (float *)floats(&d.state_len);
    d.output = allocate(in->values_len * sizeof(float));
    OK(lowbit_deltanet_init(&d.layer, &cpu, heads, key_heads, key_size, value_size));
    OK(lowbit_deltanet_scratch_bytes(&d.layer, &d.scratch_bytes));
    CHECK(lowbit_deltanet_run(&d.layer, in, d.state, d.state_len, (float *)in->values, in->values_len,
                              NULL, 0, 0, 1) == LOWBIT_ERROR_INVALID);
    in_parallel(deltanet_part, &d);
    compare("on threads", add_floats(add_floats(EMPTY, d.output, in->values_len), d.state, d.state_len));
}

// Whether `op` is in the list of names, and where.
static int is_among(const char *op, const char *const *names, uint32_t *index) {
    for (*index = 0; names[*index]; ++*index) {
        if (strcmp(op, names[*index]) == 0) return 1;
    }
    return 0;
}

static void check_ops(void) {
    // In the order of their constants.
    static const char *const FUNCTIONS[] = {"exp", "sigmoid", "tanh", "softplus", "silu", "gelu", "gelu_erf", "gelu_quick", NULL};
    static const char *const NORMS[] = {"rms_norm", "layer_norm", "l2_norm", NULL};
    static const char *const PAIRINGS[] = {"rope", "rope_halves", NULL}, *const GATES[] = {"swiglu", "geglu", NULL};
    const char *op = field().data;
    size_t rows = number(), cols = number(), taps = number(), values_len, other_len;
    uint32_t has_sink = number(), ramp = number(), heads = number(), kind;
    int32_t position = (int32_t)number();
    const float *settings = field().data, epsilon = settings[3], factor = settings[4];
    float *values = (float *)floats(&values_len), *output = allocate(rows * cols * sizeof(float));
    const float *other = floats(&other_len);
    if (strcmp(op, "convolve") == 0) {
        OK(lowbit_convolve(&cpu, taps, other, other_len, values, values_len, output, rows * cols, cols));
        compare("whole", add_floats(EMPTY, output, rows * cols));
        return;
    }
    lowbit_rope rope = {.struct_size = sizeof rope, .ramp = ramp, .base = settings[0], .factor = settings[1], .original = settings[2]};
    double *speeds = allocate(cols * sizeof(double)), gain;
    uint64_t digest = EMPTY;
    for (size_t row = 0; row < rows; row++) {
        float *x = values + row * cols;
        size_t width = cols;
        if (is_among(op, FUNCTIONS, &kind)) {
            OK(lowbit_apply(&cpu, kind, x, cols, NULL, 0));
        } else if (is_among(op, GATES, &kind)) {
            OK(lowbit_apply(&cpu, kind ? LOWBIT_FUNCTION_GELU : LOWBIT_FUNCTION_SILU, x, cols, other + row * cols, cols));
        } else if (is_among(op, NORMS, &kind)) {
            OK(lowbit_normalize(&cpu, kind, epsilon, x, cols));
        } else if (is_among(op, PAIRINGS, &kind)) {
            OK(lowbit_rope_speeds(&rope, other, other_len, speeds, cols / 2, &gain));
            OK(lowbit_rope_angles(speeds, cols / 2, position + (int32_t)(row / heads), gain, output, cols));
            OK(lowbit_rotate(&cpu, kind, x, output, cols));
        } else if (strcmp(op, "softmax") == 0) {
            OK(lowbit_softmax(&cpu, x, cols, factor, other + row * cols, cols, has_sink ? 1 : -INFINITY));
        } else if (strcmp(op, "sum") == 0) {
            OK(lowbit_sum(&cpu, x, cols, x));
            width = 1;
        } else if (strcmp(op, "scale") == 0) {
            OK(lowbit_scale(&cpu, x, cols, factor));
        } else {
            OK((strcmp(op, "add") == 0 ? lowbit_add : lowbit_multiply)(&cpu, x, other + row * cols, cols));
        }
        digest = add_floats(digest, x, width);
    }
    compare("by rows", digest);
    CHECK(lowbit_add(&cpu, values, values + 1, 2) == LOWBIT_ERROR_INVALID);
    CHECK(lowbit_apply(&cpu, 99, values, cols, NULL, 0) == LOWBIT_ERROR_UNSUPPORTED);
}

static void run_head_part(void *parts, size_t part) {
    OK(lowbit_head_run((lowbit_head_part *)parts + part));
}

static void check_head(void) {
    struct matmul m = read_matmul();
    lowbit_selection selection = {.struct_size = sizeof selection};
    selection.kind = number(), selection.sketch_bits = number(), selection.candidates = number();
    size_t vocabulary = selection.vocabulary = number(), top_len = number(), bytes, found;
    struct field ids = field(), extra = field();
    selection.ids = ids.data, selection.ids_len = ids.bytes / sizeof(uint32_t);
    lowbit_query query = {sizeof query, m.input.data, m.cols, extra.data, extra.bytes / 4, NULL};

    lowbit_head head;
    OK(lowbit_head_storage_bytes(&m.layout, &selection, &bytes));
    OK(lowbit_head_init(&head, &m.matrix, &selection, allocate(bytes), bytes));
    OK(lowbit_head_scratch_bytes(&head, query.extra_len, &bytes));
    void *scratch = allocate(bytes);
    for (int arranged = 0; arranged < 2; arranged++) {
        lowbit_head_job job;
        lowbit_head_part parts[PARTS];
        lowbit_scores scores;
        if (arranged) OK(lowbit_head_arrange(&head, scratch, bytes));
        OK(lowbit_head_begin(&job, &head, &query, scratch, bytes, parts, arranged ? PARTS : 0));
        if (arranged) in_parallel(run_head_part, parts);
        OK(lowbit_head_finish(&scores, &job));

        float *logits = allocate(vocabulary * sizeof *logits);
        lowbit_token *top = allocate(top_len * sizeof *top);
        OK(lowbit_scores_scatter(&scores, logits, vocabulary));
        OK(lowbit_scores_top_k(&scores, top, top_len, &found));
        uint64_t digest = add_floats(EMPTY, logits, vocabulary);
        for (size_t i = 0; i < found; i++) digest = add_floats(add_word(digest, top[i].id), &top[i].logit, 1);
        compare(arranged ? "arranged, on threads" : "as packed", digest);
    }
}

struct routing {
    lowbit_float_matrix matrix;
    struct field hidden;
    float *logits;
    size_t experts, batch;
};

static void run_router_part(void *context, size_t part) {
    struct routing *r = context;
    OK(lowbit_float_mul(&r->matrix, r->hidden.data, r->hidden.bytes / sizeof(float), r->logits,
                        r->batch * r->experts, r->experts, part, PARTS));
}

static void check_experts(void) {
    lowbit_router router = {.struct_size = sizeof router};
    uint32_t type = number();
    size_t cols = number(), batch = number(), slots = number(), experts = number(), bytes;
    router.experts = experts, router.used = number();
    router.groups = number(), router.groups_used = number();
    router.scoring = number(), router.normalize = number();
    const float *settings = field().data;
    router.scale = settings[0], router.resident_bias = settings[1];
    struct field weights = field(), hidden = field(), bias = field();
    router.selection_bias = bias.data, router.selection_bias_len = bias.bytes / sizeof(float);

    struct routing r = {.hidden = hidden, .experts = experts, .batch = batch};
    r.logits = allocate(batch * experts * sizeof *r.logits);
    OK(lowbit_float_matrix_init(&r.matrix, &cpu, type, experts, cols, weights.data, weights.bytes));
    in_parallel(run_router_part, &r);
    uint64_t digest = add_floats(EMPTY, r.logits, batch * experts);

    lowbit_slot_cache cache;
    OK(lowbit_slot_cache_storage_bytes(experts, slots, &bytes));
    OK(lowbit_slot_cache_init(&cache, experts, slots, allocate(bytes), bytes));
    lowbit_choice *choices = allocate(router.used * sizeof *choices);
    for (size_t token = 0; token < batch; token++) {
        memset(choices, 0, router.used * sizeof *choices);
        float *logits = r.logits + token * experts;
        if (lowbit_route(&cpu, &router, logits, experts, &cache, choices, router.used) == LOWBIT_OK)
            OK(lowbit_slot_cache_record(&cache, choices, router.used, NULL));
        for (size_t i = 0; i < router.used; i++)
            digest = add_floats(add_word(digest, choices[i].expert), &choices[i].weight, 1);
    }
    compare("on threads", digest);
}

static int is_for(const char *kernel) { return strncmp(recipe, kernel, strlen(kernel)) == 0; }

int main(int argc, char **argv) {
    CHECK(argc == 2 && (stream = fopen(argv[1], "rb")));
    size_t passed = 0, failed = 0;
    for (size_t tier = 0; lowbit_tier_name(tier); tier++) {
        OK(lowbit_cpu_detect(&cpu));
        if (lowbit_cpu_select(&cpu, lowbit_tier_name(tier)) != LOWBIT_OK) continue;
        printf("%s ", lowbit_cpu_tier(&cpu));
        rewind(stream);
        for (uint32_t left = number(); left > 0; left--) {
            recipe = field().data, expected = *(uint64_t *)field().data, failures = 0;
            if (is_for("head ")) check_head();
            else if (is_for("experts ")) check_experts();
            else if (is_for("attention ")) check_attention();
            else if (is_for("deltanet ")) check_deltanet();
            else if (is_for("ops ")) check_ops();
            else check_matmul();
            ++*(failures ? &failed : &passed);
            while (allocated > 0) free(allocations[--allocated]);
        }
    }
    fclose(stream);
    printf("\nvectors: %zu passed, %zu failed\n", passed, failed);
    return passed == 0 || failed > 0;
}
