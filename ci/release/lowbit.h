// The release's header without its comments, after the changelog's upgrade steps.
#ifndef LOWBIT_H
#define LOWBIT_H
#include <stddef.h>
#include <stdint.h>
#define LOWBIT_TYPE_F32 0
#define LOWBIT_TYPE_F16 1
#define LOWBIT_TYPE_Q8_0 8
#define LOWBIT_VISIBLE_ALL 0
#define LOWBIT_VISIBLE_CAUSAL 1
#define LOWBIT_VISIBLE_WINDOW 2
#define LOWBIT_VISIBLE_RANGES 3
#define LOWBIT_PRUNING_FULL 0
#define LOWBIT_PRUNING_THRESHOLD 1
#define LOWBIT_PRUNING_MASS 2
#define LOWBIT_GROUPING_TILED 2
#define LOWBIT_GROUPING_ADJACENT 1
#define LOWBIT_SELECT_FULL 0
#define LOWBIT_SELECT_SUBSET 1
#define LOWBIT_SELECT_CUT 2
#define LOWBIT_SELECT_SHORTLIST 3
#define LOWBIT_SCORING_SOFTMAX 0
#define LOWBIT_SCORING_SIGMOID 1
#define LOWBIT_SLOT_NONE 0
#define LOWBIT_SLOT_READY 1
#define LOWBIT_SLOT_READING 2
#define LOWBIT_SLOT_MISSING 3
typedef int32_t lowbit_status;
typedef struct lowbit_cpu {
    uint64_t opaque[4];
} lowbit_cpu;
typedef struct lowbit_kernel_info {
    size_t struct_size;
    size_t block_len;
    size_t block_bytes;
    uint32_t ggml_type;
    uint32_t runs_raw;
} lowbit_kernel_info;
typedef struct lowbit_layout {
    uint64_t opaque[12];
} lowbit_layout;
typedef struct lowbit_sizes {
    size_t struct_size;
    size_t raw_bytes;
    size_t packed_bytes;
    size_t scratch_bytes;
    size_t activation_bytes;
} lowbit_sizes;
typedef struct lowbit_matrix {
    uint64_t opaque[24];
} lowbit_matrix;
typedef struct lowbit_activations {
    uint64_t opaque[20];
} lowbit_activations;
typedef struct lowbit_tokens {
    size_t struct_size;
    const float *input;
    size_t input_len;
    size_t stride;
    size_t batch;
    const uint32_t *rows;
} lowbit_tokens;
typedef struct lowbit_outputs {
    size_t struct_size;
    float *output;
    size_t output_len;
    size_t stride;
    const uint32_t *rows;
} lowbit_outputs;
typedef struct lowbit_attention {
    uint64_t opaque[12];
} lowbit_attention;
typedef struct lowbit_cache {
    const void *data;
    size_t data_bytes;
    size_t position_stride;
    size_t head_stride;
    uint32_t ggml_type;
} lowbit_cache;
typedef struct lowbit_attention_inputs {
    size_t struct_size;
    const float *queries;
    size_t queries_len;
    struct lowbit_cache keys;
    struct lowbit_cache values;
    size_t positions;
    float scale;
    float soft_cap;
    uint32_t pruning;
    float pruning_share;
    uint32_t visible;
    uint32_t window;
    const size_t *ranges;
    size_t ranges_len;
    const float *mask;
    size_t mask_len;
    size_t mask_query_stride;
    size_t mask_head_stride;
    const uint16_t *mask_f16;
    const float *sinks;
    size_t sinks_len;
    size_t batch;
    size_t query_strides[2];
    size_t output_strides[2];
} lowbit_attention_inputs;
typedef struct lowbit_attention_stats {
    size_t struct_size;
    float dropped_mass;
    uint64_t visible;
    uint64_t kept;
} lowbit_attention_stats;
typedef struct lowbit_deltanet {
    uint64_t opaque[12];
} lowbit_deltanet;
typedef struct lowbit_deltanet_inputs {
    size_t struct_size;
    const float *queries;
    size_t queries_len;
    const float *keys;
    size_t keys_len;
    const float *values;
    size_t values_len;
    const float *log_decays;
    size_t log_decays_len;
    const float *betas;
    size_t betas_len;
    float scale;
    uint32_t grouping;
    size_t token_strides[3];
} lowbit_deltanet_inputs;
typedef struct lowbit_selection {
    size_t struct_size;
    uint32_t kind;
    uint32_t sketch_bits;
    size_t candidates;
    size_t vocabulary;
    const uint32_t *ids;
    size_t ids_len;
    const uint32_t *keep;
    size_t keep_len;
} lowbit_selection;
typedef struct lowbit_head {
    uint64_t opaque[64];
} lowbit_head;
typedef struct lowbit_head_job {
    uint64_t opaque[192];
} lowbit_head_job;
typedef struct lowbit_query {
    size_t struct_size;
    const float *hidden;
    size_t hidden_len;
    const uint32_t *extra;
    size_t extra_len;
    const struct lowbit_matrix *uncut;
} lowbit_query;
typedef struct lowbit_head_part {
    uint64_t opaque[64];
} lowbit_head_part;
typedef struct lowbit_scores {
    uint64_t opaque[24];
} lowbit_scores;
typedef struct lowbit_token {
    uint32_t id;
    float logit;
} lowbit_token;
typedef struct lowbit_float_matrix {
    uint64_t opaque[16];
} lowbit_float_matrix;
typedef struct lowbit_router {
    size_t struct_size;
    size_t experts;
    size_t used;
    uint32_t scoring;
    uint32_t normalize;
    float scale;
    float resident_bias;
    const float *selection_bias;
    size_t selection_bias_len;
    size_t groups;
    size_t groups_used;
} lowbit_router;
typedef struct lowbit_slot_cache {
    uint64_t opaque[12];
} lowbit_slot_cache;
typedef struct lowbit_choice {
    uint32_t expert;
    float weight;
} lowbit_choice;
typedef struct lowbit_placement {
    uint32_t content;
    uint32_t expert;
    size_t slot;
} lowbit_placement;
#define LOWBIT_OK 0
#define LOWBIT_ERROR_POINTER 1
#define LOWBIT_ERROR_HANDLE 2
#define LOWBIT_ERROR_SIZE 3
#define LOWBIT_ERROR_RANGE 4
#define LOWBIT_ERROR_UNSUPPORTED 5
#define LOWBIT_ERROR_MISMATCH 6
#define LOWBIT_ERROR_INVALID 7
#define LOWBIT_ERROR_INTERNAL 8
const char *lowbit_status_message(lowbit_status status);
const char *lowbit_last_error(void);
lowbit_status lowbit_cpu_detect(struct lowbit_cpu *cpu);
lowbit_status lowbit_cpu_select(struct lowbit_cpu *cpu, const char *tier);
lowbit_status lowbit_cpu_cap(struct lowbit_cpu *cpu, const char *tier);
lowbit_status lowbit_cpu_set_prefetch(struct lowbit_cpu *cpu, int prefetch);
lowbit_status lowbit_cpu_set_caches(struct lowbit_cpu *cpu, size_t l1_bytes, size_t l2_bytes);
const char *lowbit_cpu_tier(const struct lowbit_cpu *cpu);
const char *lowbit_version(void);
const char *lowbit_tier_name(size_t index);
const char *lowbit_kernel_name(size_t index);
const char *lowbit_kernel_for_type(uint32_t ggml_type);
lowbit_status lowbit_kernel_describe(const char *kernel, struct lowbit_kernel_info *info);
lowbit_status lowbit_quantize(uint32_t ggml_type, const float *values, size_t values_len, void *blocks, size_t blocks_bytes);
lowbit_status lowbit_dequantize(uint32_t ggml_type, const void *blocks, size_t blocks_bytes, float *values, size_t values_len);
lowbit_status lowbit_layout_init(struct lowbit_layout *layout, const struct lowbit_cpu *cpu, const char *kernel, size_t rows, size_t cols);
lowbit_status lowbit_layout_shares_activations(const struct lowbit_layout *layout, const struct lowbit_layout *other, uint32_t *shares);
lowbit_status lowbit_layout_sizes(const struct lowbit_layout *layout, size_t batch, struct lowbit_sizes *sizes);
lowbit_status lowbit_matrix_raw(struct lowbit_matrix *matrix, const struct lowbit_layout *layout, const void *raw, size_t raw_bytes);
lowbit_status lowbit_matrix_pack(struct lowbit_matrix *matrix, const struct lowbit_layout *layout, const void *raw, size_t raw_bytes, void *storage, size_t storage_bytes);
lowbit_status lowbit_matrix_pack_in_place(struct lowbit_matrix *matrix, const struct lowbit_layout *layout, void *storage, size_t storage_bytes, void *scratch, size_t scratch_bytes);
lowbit_status lowbit_matrix_zeroed(struct lowbit_matrix *matrix, const struct lowbit_layout *layout, void *storage, size_t storage_bytes);
lowbit_status lowbit_matrix_set_rows(struct lowbit_matrix *matrix, size_t first, const void *raw, size_t raw_bytes);
lowbit_status lowbit_matrix_set_scaled_rows(struct lowbit_matrix *matrix, size_t first, const int8_t *values, size_t values_len, const float *scales, size_t scales_len);
lowbit_status lowbit_matrix_slice(struct lowbit_matrix *slice, const struct lowbit_matrix *matrix, size_t first, size_t rows);
lowbit_status lowbit_matrix_read_row(const struct lowbit_matrix *matrix, size_t row, void *blocks, size_t blocks_bytes);
lowbit_status lowbit_matrix_dequantize_row(const struct lowbit_matrix *matrix, size_t row, float *values, size_t values_len);
lowbit_status lowbit_prepare(struct lowbit_activations *activations, const struct lowbit_layout *layout, const float *input, size_t input_len, size_t batch, size_t stride, void *buffer, size_t buffer_bytes);
lowbit_status lowbit_prepare_part(struct lowbit_activations *activations, const struct lowbit_layout *layout, const struct lowbit_tokens *tokens, void *buffer, size_t buffer_bytes, size_t part, size_t parts);
lowbit_status lowbit_mul(const struct lowbit_matrix *matrix, const struct lowbit_activations *activations, float *output, size_t output_len, size_t stride, size_t part, size_t parts);
lowbit_status lowbit_mul_into(const struct lowbit_matrix *matrix, const struct lowbit_activations *activations, const struct lowbit_outputs *outputs, size_t part, size_t parts);
lowbit_status lowbit_part_rows(const struct lowbit_matrix *matrix, size_t part, size_t parts, size_t *first, size_t *rows);
lowbit_status lowbit_mul_tokens(const struct lowbit_matrix *matrix, const struct lowbit_tokens *tokens, const struct lowbit_outputs *outputs, void *buffer, size_t buffer_bytes, size_t part, size_t parts);
lowbit_status lowbit_attention_init(struct lowbit_attention *attention, const struct lowbit_cpu *cpu, size_t heads, size_t kv_heads, size_t head_size);
lowbit_status lowbit_attention_set_value_size(struct lowbit_attention *attention, size_t value_size);
lowbit_status lowbit_cache_write(const struct lowbit_cpu *cpu, uint32_t ggml_type, const float *values, size_t values_len, void *data, size_t data_bytes);
lowbit_status lowbit_attention_scratch_bytes(const struct lowbit_attention *attention, size_t positions, size_t batch, size_t *bytes);
lowbit_status lowbit_attention_run(const struct lowbit_attention *attention, const struct lowbit_attention_inputs *inputs, float *output, size_t output_len, void *scratch, size_t scratch_bytes, size_t part, size_t parts, struct lowbit_attention_stats *stats);
lowbit_status lowbit_deltanet_init(struct lowbit_deltanet *deltanet, const struct lowbit_cpu *cpu, size_t heads, size_t key_heads, size_t key_size, size_t value_size);
lowbit_status lowbit_deltanet_scratch_bytes(const struct lowbit_deltanet *deltanet, size_t *bytes);
lowbit_status lowbit_deltanet_run(const struct lowbit_deltanet *deltanet, const struct lowbit_deltanet_inputs *inputs, float *state, size_t state_len, float *output, size_t output_len, void *scratch, size_t scratch_bytes, size_t part, size_t parts);
lowbit_status lowbit_head_storage_bytes(const struct lowbit_layout *layout, const struct lowbit_selection *selection, size_t *bytes);
lowbit_status lowbit_head_init(struct lowbit_head *head, const struct lowbit_matrix *matrix, const struct lowbit_selection *selection, void *storage, size_t storage_bytes);
lowbit_status lowbit_head_scratch_bytes(const struct lowbit_head *head, size_t extra, size_t *bytes);
lowbit_status lowbit_head_arrange(struct lowbit_head *head, void *scratch, size_t scratch_bytes);
lowbit_status lowbit_head_dequantize_row(const struct lowbit_head *head, uint32_t token, float *values, size_t values_len);
lowbit_status lowbit_head_begin(struct lowbit_head_job *job, const struct lowbit_head *head, const struct lowbit_query *query, void *scratch, size_t scratch_bytes, struct lowbit_head_part *parts, size_t parts_len);
lowbit_status lowbit_head_run(struct lowbit_head_part *part);
lowbit_status lowbit_head_finish(struct lowbit_scores *scores, struct lowbit_head_job *job);
lowbit_status lowbit_scores_scatter(const struct lowbit_scores *scores, float *logits, size_t logits_len);
lowbit_status lowbit_scores_top_k(const struct lowbit_scores *scores, struct lowbit_token *top, size_t top_len, size_t *found);
lowbit_status lowbit_top_k(const struct lowbit_cpu *cpu, const float *logits, size_t logits_len, struct lowbit_token *top, size_t top_len, size_t *found);
lowbit_status lowbit_float_matrix_init(struct lowbit_float_matrix *matrix, const struct lowbit_cpu *cpu, uint32_t ggml_type, size_t rows, size_t cols, const void *weights, size_t weights_bytes);
lowbit_status lowbit_float_mul(const struct lowbit_float_matrix *matrix, const float *input, size_t input_len, float *output, size_t output_len, size_t stride, size_t part, size_t parts);
lowbit_status lowbit_float_dequantize_row(const struct lowbit_float_matrix *matrix, size_t row, float *values, size_t values_len);
lowbit_status lowbit_route(const struct lowbit_cpu *cpu, const struct lowbit_router *router, float *logits, size_t logits_len, const struct lowbit_slot_cache *cache, struct lowbit_choice *choices, size_t choices_len);
lowbit_status lowbit_group(const struct lowbit_choice *choices, size_t choices_len, const struct lowbit_slot_cache *cache, uint32_t *order, size_t order_len);
lowbit_status lowbit_slot_cache_storage_bytes(size_t experts, size_t slots, size_t *bytes);
lowbit_status lowbit_slot_cache_init(struct lowbit_slot_cache *cache, size_t experts, size_t slots, void *storage, size_t storage_bytes);
lowbit_status lowbit_slot_cache_record(struct lowbit_slot_cache *cache, const struct lowbit_choice *choices, size_t choices_len, size_t *outside);
lowbit_status lowbit_slot_cache_acquire(struct lowbit_slot_cache *cache, uint32_t expert, struct lowbit_placement *placement);
lowbit_status lowbit_slot_cache_hint(struct lowbit_slot_cache *cache, const struct lowbit_choice *likely, size_t likely_len, struct lowbit_placement *placement);
lowbit_status lowbit_slot_cache_finish_read(struct lowbit_slot_cache *cache, size_t slot, uint32_t succeeded);
lowbit_status lowbit_slot_cache_release(struct lowbit_slot_cache *cache, size_t slot);
#endif  /* LOWBIT_H */
