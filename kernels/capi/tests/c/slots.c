// A batch of experts through fewer slots than it needs, and what the slot cache and the router refuse.

#include "check.h"

enum { EXPERTS = 4, SLOTS = 2 };

static lowbit_slot_cache cache;

static void page_a_batch(void) {
    const lowbit_choice choices[] = {{1, 1}, {3, 1}, {0, 1}, {1, 1}};
    size_t outside;
    OK(lowbit_slot_cache_record(&cache, choices, 2, &outside));
    CHECK(outside == 2);
    OK(lowbit_slot_cache_record(&cache, choices + 2, 2, &outside));
    CHECK(outside == 1);
    for (uint32_t expert = 0, is_resident; expert < EXPERTS; expert++) {
        OK(lowbit_slot_cache_is_resident(&cache, expert, &is_resident));
        CHECK(is_resident == (expert < 2));
    }
    uint32_t order[COUNT(choices)];
    OK(lowbit_group(choices, COUNT(choices), &cache, order, COUNT(order)));
    CHECK(memcmp(order, (uint32_t[]){1, 2, 0, 3}, sizeof order) == 0);

    lowbit_placement first, second, third;
    OK(lowbit_slot_cache_acquire(&cache, 3, &first));
    OK(lowbit_slot_cache_acquire(&cache, 0, &second));
    CHECK(first.content == LOWBIT_SLOT_MISSING && second.content == LOWBIT_SLOT_MISSING);
    CHECK(first.slot != second.slot && first.expert == 3);
    OK(lowbit_slot_cache_finish_read(&cache, first.slot, 1));
    OK(lowbit_slot_cache_acquire(&cache, 1, &third));
    CHECK(third.content == LOWBIT_SLOT_NONE);
    OK(lowbit_slot_cache_release(&cache, first.slot));

    OK(lowbit_slot_cache_hint(&cache, choices, 1, &third));
    CHECK(third.content == LOWBIT_SLOT_MISSING && third.expert == 1 && third.slot == first.slot);
    OK(lowbit_slot_cache_acquire(&cache, 1, &third));
    CHECK(third.content == LOWBIT_SLOT_READING);
    OK(lowbit_slot_cache_finish_read(&cache, third.slot, 1));
    OK(lowbit_slot_cache_acquire(&cache, 1, &third));
    CHECK(third.content == LOWBIT_SLOT_READY);

    OK(lowbit_slot_cache_finish_read(&cache, second.slot, 0));
    OK(lowbit_slot_cache_release(&cache, second.slot));
    REFUSED(INVALID, "not held", lowbit_slot_cache_release(&cache, second.slot));
    OK(lowbit_slot_cache_acquire(&cache, 0, &second));
    CHECK(second.content == LOWBIT_SLOT_MISSING);
    REFUSED(RANGE, "expert 4", lowbit_slot_cache_acquire(&cache, EXPERTS, &second));
    REFUSED(POINTER, "placement", lowbit_slot_cache_acquire(&cache, 0, NULL));
}

static void judge_guesses(void) {
    const lowbit_choice guessed[] = {{1, 1}, {2, 1}}, chosen[] = {{3, 1}, {1, 1}};
    lowbit_guess_record record = {{0}};
    size_t trusted;
    OK(lowbit_guess_record_update(&record, guessed, 1, chosen, 2, &trusted));
    CHECK(trusted == 16);
    REFUSED(POINTER, "trusted", lowbit_guess_record_update(&record, guessed, 2, chosen, 2, NULL));
    OK(lowbit_guess_record_update(&record, guessed, 2, chosen, 2, &trusted));
    CHECK(trusted == 1);
}

static void route_with_defaults(void) {
    lowbit_cpu cpu;
    OK(lowbit_cpu_detect(&cpu));
    float logits[EXPERTS] = {7, 7, 7, 7}, row[2];
    lowbit_router router = {.struct_size = sizeof router, .experts = EXPERTS, .used = 1};
    lowbit_choice choice;
    OK(lowbit_route(&cpu, &router, logits, EXPERTS, NULL, &choice, 1));
    CHECK(choice.expert == 0 && choice.weight == 0.25f);
    router.scoring = 9;
    REFUSED(UNSUPPORTED, "scoring", lowbit_route(&cpu, &router, logits, EXPERTS, NULL, &choice, 1));

    lowbit_float_matrix matrix;
    const uint8_t halves[] = {0, 0, 0, 0, 0x00, 0x3c, 0x00, 0xc0};
    REFUSED(UNSUPPORTED, "floats", lowbit_float_matrix_init(&matrix, &cpu, 8, 2, 2, halves, 8));
    OK(lowbit_float_matrix_init(&matrix, &cpu, 1, 2, 2, halves, sizeof halves));
    OK(lowbit_float_dequantize_row(&matrix, 1, row, 2));
    CHECK(row[0] == 1 && row[1] == -2);
    REFUSED(INVALID, "overlap", lowbit_float_mul(&matrix, row, 2, row, 2, 2, 0, 1));
}

int main(void) {
    size_t bytes;
    REFUSED(HANDLE, "lowbit_slot_cache", lowbit_slot_cache_release(&cache, 0));
    REFUSED(INVALID, "slots", lowbit_slot_cache_storage_bytes(EXPERTS, 0, &bytes));
    OK(lowbit_slot_cache_storage_bytes(EXPERTS, SLOTS, &bytes));
    void *storage = junk(bytes);
    REFUSED(SIZE, "storage", lowbit_slot_cache_init(&cache, EXPERTS, SLOTS, storage, bytes - 1));
    OK(lowbit_slot_cache_init(&cache, EXPERTS, SLOTS, storage, bytes));
    page_a_batch();
    judge_guesses();
    route_with_defaults();
    free(storage);
    puts("slots: passed");
}
