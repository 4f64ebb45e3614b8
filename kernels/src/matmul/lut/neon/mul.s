// Multiplies a tile of 64 rows by one to four tokens. This is a Rust assembly template, so braces are
// doubled and single ones name constants. The macros come first, and the routine is at the end.
//
//   for each block:
//       sums = the token's bias
//       for each table:
//           indices = the low or the high nibbles of the next byte of every row
//           sums += tbl(table, indices), widened to 16 bits
//       totals += sums x block scale x activation scale
//
// With sub-scales, the sums of each eight tables are stored, and `lut_sub_scale` combines them.
//
// The unit of work is a slot: 32 rows for one token. A lone token has two slots, which share its tables.
// Several tokens have one each, which share the indices, and take the tile in two passes. For one table, a
// slot takes 2 lookups and 4 widening adds, and its indices take 2 masks or shifts. With their bias, the
// 16-bit sums end within 128 x 169 of zero.
//
// No result is used within six instructions. Loads are single, as ldp is slow on a Cortex-A55. That core
// also stops its vector unit for two cycles to load 128 bits, but not to load 64 or to insert them, so with
// `halves` most vectors are loaded that way.
//
// x0 the task         x1 weights                  x2 to x5 each token's prepared block
// x6 blocks left      x7 the pass's first row     x8 to x15 scratch
// x16 running sums, [slot][32] f32                x17 sums of entries, [sub-block][slot][32] i16
// x19 the lines to prefetch                       x20 how far those move on for eight tables

.set lut_slots, {tokens} + 1 / {tokens}
// Whether v24 to v31 are free to keep the first slot's running sums.
.set lut_resident, (2 / lut_slots) * (1 - {sub_scaled})

// Applies an operation to each slot: its number, the registers of its sums, entries, table and
// indices, and those of its token's prepared block and biases.
.macro lut_each_slot operation, argument=0
  .if {tokens} == 1
    \operation  \argument, 0, 16, 17, 18, 19, 0, 1, 4, 8, 9, x2, x12
    \operation  \argument, 1, 20, 21, 22, 23, 2, 3, 4, 10, 11, x2, x12
  .else
    \operation  \argument, 0, 16, 17, 18, 19, 0, 1, 10, 8, 9, x2, x12
    \operation  \argument, 1, 20, 21, 22, 23, 2, 3, 11, 8, 9, x3, x13
    .if {tokens} > 2
      \operation \argument, 2, 24, 25, 26, 27, 4, 5, 14, 8, 9, x4, x14
    .endif
    .if {tokens} > 3
      \operation \argument, 3, 28, 29, 30, 31, 6, 7, 7, 8, 9, x5, x15
    .endif
  .endif
.endm

// Applies an operation to each token's registers, as above.
.macro lut_each_token operation
  .if {tokens} == 1
    \operation  4, 23, x2, x12
  .else
    \operation  10, 19, x2, x12
    \operation  11, 23, x3, x13
    .if {tokens} > 2
      \operation 14, 27, x4, x14
    .endif
    .if {tokens} > 3
      \operation 7, 31, x5, x15
    .endif
  .endif
.endm

.macro lut_begin_token table, last, prepared, biases
    add         \biases, \prepared, #{summary_at} + {bias} + {sub_scaled} * ({sub_biases} - {bias})
    ldr         q\table, [\prepared]
.endm

// A token's bias goes in the last of its sums, and the first adds read it from there.
.macro lut_load_bias table, last, prepared, biases
    ld1r        {{v\last\().8h}}, [\biases]
.endm

.macro lut_next_octet table, last, prepared, biases
    add         \prepared, \prepared, #128
  .if {sub_scaled}
    add         \biases, \biases, #2
  .endif
.endm

.macro lut_next_block table, last, prepared, biases
    add         \prepared, \prepared, #{summary_bytes}
.endm

.macro lut_look_up unused, slot, a, b, c, d, first, second, table, low, high, prepared, biases
    tbl         v\first\().16b, {{v\table\().16b}}, v\low\().16b
    tbl         v\second\().16b, {{v\table\().16b}}, v\high\().16b
.endm

.macro lut_add_half fresh, sum, bias, entries, suffix, width
  .if \fresh && {tokens} == 1
    uaddw\suffix v\sum\().8h, v23.8h, v\entries\().\width
  .elseif \fresh
    uaddw\suffix v\sum\().8h, v\bias\().8h, v\entries\().\width
  .else
    uaddw\suffix v\sum\().8h, v\sum\().8h, v\entries\().\width
  .endif
.endm

// One part of a load: the high half to an integer register, the low half, or their joining.
// Without `halves`, the low part loads it all.
.macro lut_load part, vector, half, base, offset
  .if \part == lut_whole || (\part == lut_low && {halves} == 0)
    ldr         q\vector, [\base, #\offset]
  .elseif \part == lut_low
    ldr         d\vector, [\base, #\offset]
  .elseif \part == lut_high && {halves}
    ldr         \half, [\base, #\offset + 8]
  .elseif {halves}
    mov         v\vector\().d[1], \half
  .endif
.endm
.set lut_whole, 0
.set lut_high, 1
.set lut_low, 2
.set lut_join, 3

// These two load what a later step needs, if lut_at is `place` and the block has that step.
.macro lut_table place, part, vector, prepared
  .if lut_at == \place && lut_step + 1 < lut_steps
    lut_load    \part, \vector, x10, \prepared, 16*(lut_step+1)
  .endif
.endm

.macro lut_codes place, part, vector, half, offset
  .if lut_at == \place && lut_step + 2 + lut_step % 2 < lut_steps
    lut_load    \part, \vector, \half, x1, 64*((lut_step+3)/2)+\offset
  .endif
.endm

.macro lut_prefetch place, line
  .if lut_at == \place && 64 * (\line) < {octet_bytes}
    prfm        pldl1keep, [x19, #64 * (\line)]
  .endif
.endm

// What is issued beside add number lut_at of a step. Even steps load the codes for the next two.
.macro lut_beside slot, table, prepared
  .if {tokens} == 1
    lut_table   0, lut_high, 4, x2
    lut_table   1, lut_low, 4, x2
    .if lut_step % 2 == 0
      lut_codes 2, lut_low, 12, x3, 0
      lut_codes 3, lut_low, 13, x4, 16
      lut_codes 4, lut_low, 5, x5, 32
      lut_codes 5, lut_whole, 6, x5, 48
      lut_codes 5, lut_join, 12, x3, 0
      lut_codes 6, lut_join, 13, x4, 16
      lut_codes 7, lut_join, 5, x5, 32
    .else
      lut_codes 2, lut_high, 12, x3, 0
      lut_codes 3, lut_high, 13, x4, 16
      lut_codes 4, lut_high, 5, x5, 32
      lut_prefetch 5, lut_step/2+4
    .endif
    lut_table   4, lut_join, 4, x2
  .else
    .if \slot < 3
      lut_table 4*\slot, lut_high, \table, \prepared
      lut_table 4*\slot+1, lut_low, \table, \prepared
      lut_table 4*\slot+3, lut_join, \table, \prepared
    .else
      lut_table 15, lut_whole, \table, \prepared
    .endif
    .if lut_step % 2
      lut_prefetch 2, lut_step/2+4
    .elseif {tokens} == 4
      lut_codes 2, lut_whole, 13, x10, 16
      lut_codes 12, lut_high, 12, x10, 0
      lut_codes 13, lut_low, 12, x10, 0
      lut_codes 15, lut_join, 12, x10, 0
    .else
      lut_codes 2, lut_whole, 13, x10, 16
      lut_codes 6, lut_whole, 12, x10, 0
    .endif
  .endif
  .if lut_step % 2
    lut_prefetch 6, lut_step/2
  .endif
  .set lut_at, lut_at + 1
.endm

// Adds a slot's entries. Fresh sums start from their bias.
.macro lut_add fresh, slot, a, b, c, d, first, second, table, low, high, prepared, biases
    lut_add_half \fresh, \a, \d, \first, , 8b
    lut_beside  \slot, \table, \prepared
    lut_add_half \fresh, \b, \d, \first, 2, 16b
    lut_beside  \slot, \table, \prepared
    lut_add_half \fresh, \c, \d, \second, , 8b
    lut_beside  \slot, \table, \prepared
    lut_add_half \fresh, \d, \d, \second, 2, 16b
    lut_beside  \slot, \table, \prepared
.endm

.macro lut_indices operation, operand
    \operation  v8.16b, v12.16b, \operand
    \operation  v9.16b, v13.16b, \operand
  .if {tokens} == 1
    \operation  v10.16b, v5.16b, \operand
    \operation  v11.16b, v6.16b, \operand
  .endif
.endm

// Eight tables, counted down in x8. Unless they are known to be a block's last, the loads run ahead,
// and so may reach its sub-scales and its summary.
.macro lut_octet fresh, last
  .set lut_steps, 16 - 8 * \last
  .irp step, 0, 1, 2, 3, 4, 5, 6, 7
    .set lut_step, \step
    .set lut_at, 0
    lut_each_slot lut_look_up
    .if \step % 2 == 0
      lut_indices ushr, #4
    .elseif \step + 1 < lut_steps
      lut_indices and, v15.16b
    .endif
    lut_each_slot lut_add, (\fresh/(\step+1))
  .endr
    subs        x8, x8, #1
    add         x1, x1, #256
    add         x19, x19, x20
    lut_each_token lut_next_octet
.endm

.macro lut_store_entries unused, slot, a, b, c, d, rest:vararg
    stp         q\a, q\b, [x9, #64 * \slot]
    stp         q\c, q\d, [x9, #64 * \slot + 32]
.endm

.macro lut_update operation, vector, operand
  .ifb \operand
    \operation  v\vector\().4s, v\vector\().4s
  .else
    \operation  v\vector\().4s, v\vector\().4s, \operand
  .endif
.endm

.macro lut_clear vector
    movi        v\vector\().16b, #0
.endm

// Loads 32 f16 values into v0 to v7.
.macro lut_load_scales from, offset
  .irp vector, 0, 1, 2, 3, 4, 5, 6, 7
    ldr         d\vector, [\from, #\offset + 8 * \vector]
  .endr
  .irp vector, 0, 1, 2, 3, 4, 5, 6, 7
    lut_from_f16 \vector
  .endr
.endm

.macro lut_from_f16 vector
    fcvtl       v\vector\().4s, v\vector\().4h
.endm

.macro lut_widen operation, low, high, from
    \operation  v\low\().4s, v\from\().4h
    \operation\()2 v\high\().4s, v\from\().8h
.endm

// Converts eight vectors of integers to floats, and multiplies them by v0 to v7. The vectors c, d, g and h
// are fixed-point numbers with `fraction` bits after the point, if that is given.
.macro lut_times_scales a, b, c, d, e, f, g, h, fraction
  .irp dots, \a, \b, \e, \f
    lut_update  scvtf, \dots
  .endr
  .irp dots, \c, \d, \g, \h
    lut_update  scvtf, \dots, \fraction
  .endr
    fmul        v\a\().4s, v\a\().4s, v0.4s
    fmul        v\b\().4s, v\b\().4s, v1.4s
    fmul        v\e\().4s, v\e\().4s, v4.4s
    fmul        v\f\().4s, v\f\().4s, v5.4s
    fmul        v\c\().4s, v\c\().4s, v2.4s
    fmul        v\d\().4s, v\d\().4s, v3.4s
    fmul        v\g\().4s, v\g\().4s, v6.4s
    fmul        v\h\().4s, v\h\().4s, v7.4s
.endm

// Adds v8 to v15, times the scale in register a, to a slot's running sums.
.macro lut_accumulate slot, a, b, c, d
  .irp dots, 8, 9, 10, 11, 12, 13, 14, 15
    lut_update  fmul, \dots, v\a\().s[0]
    .if \dots == 12
      ldr       q\b, [x16, #128 * \slot]
    .elseif \dots == 13
      ldr       q\c, [x16, #128 * \slot + 16]
    .elseif \dots == 14
      ldr       q\d, [x16, #128 * \slot + 32]
    .endif
  .endr
    ldr         q\a, [x16, #128 * \slot + 48]
    fadd        v8.4s, v8.4s, v\b\().4s
    ldr         q\b, [x16, #128 * \slot + 64]
    fadd        v9.4s, v9.4s, v\c\().4s
    ldr         q\c, [x16, #128 * \slot + 80]
    fadd        v10.4s, v10.4s, v\d\().4s
    ldr         q\d, [x16, #128 * \slot + 96]
    fadd        v11.4s, v11.4s, v\a\().4s
    ldr         q\a, [x16, #128 * \slot + 112]
    fadd        v12.4s, v12.4s, v\b\().4s
    fadd        v13.4s, v13.4s, v\c\().4s
    fadd        v14.4s, v14.4s, v\d\().4s
    fadd        v15.4s, v15.4s, v\a\().4s
    lut_store_vectors x16, 128*\slot
.endm

.macro lut_load_vectors from, offset
    ldr         q8, [\from, #\offset]
  .irp vector, 9, 10, 11, 12, 13, 14, 15
    ldr         q\vector, [\from, #\offset + 16 * (\vector - 8)]
  .endr
.endm

.macro lut_store_vectors to, offset
    stp         q8, q9, [\to, #\offset]
    stp         q10, q11, [\to, #\offset + 32]
    stp         q12, q13, [\to, #\offset + 64]
    stp         q14, q15, [\to, #\offset + 96]
.endm

// Finishes a block for one slot. x8 points to the scales of the pass's first row.
.macro lut_scale unused, slot, a, b, c, d, first, second, table, low, high, prepared, biases
  .if \slot == 0 || {tokens} == 1
    lut_load_scales x8, 64*\slot
  .endif
    lut_widen   sxtl, 8, 9, \a
    lut_widen   sxtl, 10, 11, \b
    lut_widen   sxtl, 12, 13, \c
    lut_widen   sxtl, 14, 15, \d
    ldr         s\a, [\prepared, #{scale}]
    lut_times_scales 8, 9, 10, 11, 12, 13, 14, 15
  .if lut_resident && \slot == 0
    .irp dots, 8, 9, 10, 11, 12, 13, 14, 15
      lut_update fmul, \dots, v\a\().s[0]
    .endr
    fadd        v24.4s, v24.4s, v8.4s
    fadd        v25.4s, v25.4s, v9.4s
    fadd        v26.4s, v26.4s, v10.4s
    fadd        v27.4s, v27.4s, v11.4s
    fadd        v28.4s, v28.4s, v12.4s
    fadd        v29.4s, v29.4s, v13.4s
    fadd        v30.4s, v30.4s, v14.4s
    fadd        v31.4s, v31.4s, v15.4s
  .else
    lut_accumulate \slot, \a, \b, \c, \d
  .endif
.endm

.macro lut_multiply_add low, high, wide, half, whole, a, b
    smlal       v\low\().\wide, v\a\().\half, v\b\().\half
    smlal2      v\high\().\wide, v\a\().\whole, v\b\().\whole
.endm

.macro lut_mask_scales from, low, high
    and         v\low\().16b, v\from\().16b, v30.16b
    and         v\high\().16b, v\from\().16b, v31.16b
.endm

// Applies one sub-block's mins (to v24 to v27) and widened scales (to v16 to v23).
.macro lut_sub_block offset, mins, more_mins, half_sum, a, b, c, d
    ldr         q4, [x9, #\offset]
    lut_multiply_add 24, 25, 8h, 8b, 16b, \mins, \half_sum
    ldr         q5, [x9, #\offset + 16]
    lut_multiply_add 26, 27, 8h, 8b, 16b, \more_mins, \half_sum
    ldr         q6, [x9, #\offset + 32]
    lut_multiply_add 16, 17, 4s, 4h, 8h, 4, \a
    ldr         q7, [x9, #\offset + 48]
    lut_multiply_add 18, 19, 4s, 4h, 8h, 5, \b
    lut_multiply_add 20, 21, 4s, 4h, 8h, 6, \c
    lut_multiply_add 22, 23, 4s, 4h, 8h, 7, \d
.endm

// lut_scale with sub-scales, which x1 points to: 18 operations for each sub-block. The 16-bit sums
// by min are at most 16 x 15 x 127. The scales of every other eight rows stay in their high byte, which
// makes their sums 256 times too large, but still under 2^28.
.macro lut_sub_scale unused, slot, a, b, c, d, first, second, table, low, high, prepared, biases
  .irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
    lut_clear   \sum
  .endr
    movi        v30.8h, #15
    movi        v31.8h, #15, lsl #8
    add         x9, x17, #64 * \slot
    add         x10, x1, #32 * \slot * (1 / {tokens})
    add         x11, \prepared, #{half_sums}
    add         x12, x11, #16
7:  ldr         q0, [x10]
    ldr         q1, [x10, #16]
    ldr         q2, [x10, #64]
    ldr         q3, [x10, #80]
    ld2r        {{v28.16b, v29.16b}}, [x11]
    add         x11, x11, #2
    lut_mask_scales 0, 8, 9
    lut_mask_scales 1, 10, 11
    lut_mask_scales 2, 12, 13
    lut_mask_scales 3, 14, 15
  .irp mins, v0.16b, v1.16b, v2.16b, v3.16b
    ushr        \mins, \mins, #4
  .endr
    lut_sub_block 0, 0, 1, 28, 8, 9, 10, 11
    lut_sub_block 64*lut_slots, 2, 3, 29, 12, 13, 14, 15
    cmp         x11, x12
    add         x9, x9, #128 * lut_slots
    add         x10, x10, #128
    b.ne        7b

    ldr         w9, [\prepared, #{step}]
    lsl         w9, w9, #1
    dup         v31.8h, w9
    uzp1        v28.8h, v24.8h, v25.8h
    uzp2        v29.8h, v24.8h, v25.8h
    uzp1        v24.8h, v26.8h, v27.8h
    uzp2        v25.8h, v26.8h, v27.8h
    lut_load_scales x8, 64*\slot*(1/{tokens})
    smull       v8.4s, v28.4h, v31.4h
    smull2      v9.4s, v28.8h, v31.8h
    smull       v10.4s, v29.4h, v31.4h
    smull2      v11.4s, v29.8h, v31.8h
    smull       v12.4s, v24.4h, v31.4h
    smull2      v13.4s, v24.8h, v31.8h
    smull       v14.4s, v25.4h, v31.4h
    smull2      v15.4s, v25.8h, v31.8h
    lut_times_scales 16, 17, 18, 19, 20, 21, 22, 23, #8
    lut_load_scales x8, 128+64*\slot*(1/{tokens})
    ldr         s24, [\prepared, #{scale}]
    lut_times_scales 8, 9, 10, 11, 12, 13, 14, 15
    fsub        v8.4s, v16.4s, v8.4s
    fsub        v9.4s, v17.4s, v9.4s
    fsub        v10.4s, v18.4s, v10.4s
    fsub        v11.4s, v19.4s, v11.4s
    fsub        v12.4s, v20.4s, v12.4s
    fsub        v13.4s, v21.4s, v13.4s
    fsub        v14.4s, v22.4s, v14.4s
    fsub        v15.4s, v23.4s, v15.4s
    lut_accumulate \slot, 24, 25, 26, 27
.endm

// Points x8 to the first slot's output, sets x9 to the distance to the next's, and zeroes v0.
.macro lut_find_output
    ldr         x8, [x0, #{output}]
  .if {tokens} == 1
    mov         x9, #32
  .else
    ldr         x9, [x0, #{output_stride}]
    add         x8, x8, x7, lsl #2
  .endif
    movi        v0.16b, #0
.endm

.macro lut_begin unused, slot, rest:vararg
  .if lut_resident && \slot == 0
    .irp sum, 24, 25, 26, 27, 28, 29, 30, 31
      lut_clear \sum
    .endr
  .else
    .irp offset, 0, 32, 64, 96
      stp       q0, q0, [x16, #128 * \slot + \offset]
    .endr
  .endif
.endm

.macro lut_resume unused, slot, rest:vararg
  .if lut_resident && \slot == 0
    .irp sum, 24, 25, 26, 27, 28, 29, 30, 31
      ldr       q\sum, [x8, #16 * (\sum - 24)]
    .endr
  .else
    lut_load_vectors x8, 0
    lut_store_vectors x16, 128*\slot
  .endif
    add         x8, x8, x9, lsl #2
.endm

// Adding zero times a sum turns an infinity into NaN.
.macro lut_finish unused, slot, rest:vararg
  .if lut_resident && \slot == 0
    .irp sum, 24, 25, 26, 27, 28, 29, 30, 31
      lut_update fmla, \sum, v0.4s
    .endr
    stp         q24, q25, [x8]
    stp         q26, q27, [x8, #32]
    stp         q28, q29, [x8, #64]
    stp         q30, q31, [x8, #96]
  .else
    lut_load_vectors x16, 128*\slot
    .irp sum, 8, 9, 10, 11, 12, 13, 14, 15
      lut_update fmla, \sum, v0.4s
    .endr
    lut_store_vectors x8, 0
  .endif
    add         x8, x8, x9, lsl #2
.endm

    stp         d8, d9, [sp, #-80]!
    stp         d10, d11, [sp, #16]
    stp         d12, d13, [sp, #32]
    stp         d14, d15, [sp, #48]
    stp         x19, x20, [sp, #64]
    mov         x19, x1
    mov         x20, x2
    sub         sp, sp, #128 * lut_slots
    mov         x16, sp
  .if {sub_scaled}
    ldr         x7, [sp]                // Windows commits the stack one page at a time.
    sub         sp, sp, #1024 * lut_slots
    mov         x17, sp
  .endif
    mov         x7, #0

2:  // Each pass.
    lut_find_output
    ldrb        w10, [x0, #{resume}]
    cbz         w10, 3f
    lut_each_slot lut_resume
    b           4f
3:  lut_each_slot lut_begin
4:  ldr         x1, [x0, #{weights}]
    ldr         x2, [x0, #{prepared}]
    ldr         x8, [x0, #{prepared_stride}]
    ldr         x6, [x0, #{blocks}]
    add         x1, x1, x7
    add         x3, x2, x8
    add         x4, x2, x8, lsl #1
    add         x5, x3, x8, lsl #1

5:  // Each block.
    movi        v15.16b, #15
    ldr         q12, [x1]
    ldr         q13, [x1, #16]
  .if {tokens} == 1
    ldr         q5, [x1, #32]
    ldr         q6, [x1, #48]
    lut_load    lut_high, 12, x3, x1, 64
    lut_load    lut_high, 13, x4, x1, 80
    lut_load    lut_high, 5, x5, x1, 96
  .endif
    mov         x8, #{code_bytes} / 4 - 1 + {sub_scaled}
    lut_each_token lut_begin_token
    lut_indices and, v15.16b
  .if {sub_scaled}
    mov         x9, x17
6:  lut_each_token lut_load_bias
    lut_octet   1, 0
    lut_each_slot lut_store_entries
    add         x9, x9, #64 * lut_slots
    b.ne        6b
    add         x8, x1, x7
    add         x8, x8, #1024
    lut_each_slot lut_sub_scale
  .else
    lut_each_token lut_load_bias
    lut_octet   1, 0
6:  lut_octet   0, 0
    b.ne        6b
    lut_octet   0, 1
    add         x8, x1, x7
    lut_each_slot lut_scale
  .endif
    subs        x6, x6, #1
    add         x1, x1, #128 + {sub_scaled} * (1024 + 128)
    lut_each_token lut_next_block
    b.ne        5b

    lut_find_output
    lut_each_slot lut_finish
  .if {tokens} > 1
    mov         x20, #0                 // The second pass reads the same lines.
    eor         x7, x7, #32
    cbnz        x7, 2b
  .endif
    add         sp, x16, #128 * lut_slots
    ldp         d10, d11, [sp, #16]
    ldp         d12, d13, [sp, #32]
    ldp         d14, d15, [sp, #48]
    ldp         x19, x20, [sp, #64]
    ldp         d8, d9, [sp], #80
    ret

// The template is assembled once for each format and token count.
.irp name, each_slot, each_token, begin_token, load_bias, next_octet, next_block, look_up, add_half
  .purgem lut_\name
.endr
.irp name, add, indices, octet, store_entries, load_scales, widen, times_scales, accumulate, scale
  .purgem lut_\name
.endr
.irp name, load_vectors, store_vectors, multiply_add, sub_block, sub_scale, find_output, resume
  .purgem lut_\name
.endr
.irp name, update, clear, begin, finish, load, table, codes, prefetch, beside, from_f16, mask_scales
  .purgem lut_\name
.endr
