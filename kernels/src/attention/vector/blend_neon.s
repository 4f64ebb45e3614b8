// Adds weighted rows to up to four chunks of sums: four of one query, two each of two, or one each of four.
// The rows are f16, or if `quants` is set up to two chunks of int8. Two chunks of a row are widened into
// v4 to v11, its weights are in v12 to v15, and the sums start at v16.

// Calls `action` on each chunk of sums that the tile has, with its query, its place in that query's
// row, the register of its weight, and those of its values and of itself.
.macro lowbit_chunks action
    \action 0, 0, 12, 4, 5, 6, 7, 16, 17, 18, 19
  .if {chunks} > 1
    \action 0, 64, 12, 8, 9, 10, 11, 24, 25, 26, 27
  .endif
  .if {rows} > 1
    \action 1, 0, 13, 4, 5, 6, 7, 20, 21, 22, 23
  .endif
  .if {rows} > 1 && {chunks} > 1
    \action 1, 64, 13, 8, 9, 10, 11, 28, 29, 30, 31
  .endif
  .if {rows} > 2
    \action 2, 0, 14, 4, 5, 6, 7, 24, 25, 26, 27
  .endif
  .if {rows} > 3
    \action 3, 0, 15, 4, 5, 6, 7, 28, 29, 30, 31
  .endif
.endm

// The same for a lone query's third and fourth chunks, which reuse the registers of the values.
.macro lowbit_later_chunks action
  .if {chunks} == 4
    \action 0, 128, 12, 4, 5, 6, 7, 20, 21, 22, 23
    \action 0, 192, 12, 8, 9, 10, 11, 28, 29, 30, 31
  .endif
.endm

// Calls `action` on each eight values of a row. It gets their place, which is also the register that they are
// loaded into, and the two registers that they are widened into.
.macro lowbit_eights action
    \action 0, 4, 5
    \action 1, 6, 7
  .if {chunks} > 1
    \action 2, 8, 9
    \action 3, 10, 11
  .endif
.endm

.macro lowbit_read place, low, high
  .if {quants}
    ldr d\place, [{next}, #8 * \place]
  .else
    ldr q\place, [{next}, #16 * \place]
  .endif
.endm

.macro lowbit_from_f16 place, low, high
    fcvtl v\low\().4s, v\place\().4h
    fcvtl2 v\high\().4s, v\place\().8h
.endm

// A lookup puts each quant at the top of a lane, and the conversion divides by 2²⁴.
.macro lowbit_to_i32 place, low, high
    tbl v\low\().16b, {{v\place\().16b}}, lowbit_first_four.16b
    tbl v\high\().16b, {{v\place\().16b}}, lowbit_last_four.16b
.endm

.macro lowbit_to_f32 place, low, high
    scvtf v\low\().4s, v\low\().4s, #24
    scvtf v\high\().4s, v\high\().4s, #24
.endm

.macro lowbit_widen
  .if {quants}
    lowbit_eights lowbit_to_i32
    lowbit_eights lowbit_to_f32
  .else
    lowbit_eights lowbit_from_f16
  .endif
.endm

.macro lowbit_move pair, query, place, s0, s1, s2, s3
  .if \query == 0
    mov {next}, {sums}
  .elseif \place == 0
    add {next}, {next}, {sums_stride}
  .endif
    \pair q\s0, q\s1, [{next}, #\place]
    \pair q\s2, q\s3, [{next}, #\place + 32]
.endm

.macro lowbit_load query, place, weight, v0, v1, v2, v3, s0, s1, s2, s3
    lowbit_move ldp, \query, \place, \s0, \s1, \s2, \s3
.endm

.macro lowbit_store query, place, weight, v0, v1, v2, v3, s0, s1, s2, s3
    lowbit_move stp, \query, \place, \s0, \s1, \s2, \s3
.endm

.macro lowbit_add query, place, weight, v0, v1, v2, v3, s0, s1, s2, s3
    fmla v\s0\().4s, v\v0\().4s, v\weight\().s[0]
    fmla v\s1\().4s, v\v1\().4s, v\weight\().s[0]
    fmla v\s2\().4s, v\v2\().4s, v\weight\().s[0]
    fmla v\s3\().4s, v\v3\().4s, v\weight\().s[0]
.endm

// The indices of the lookups take two registers that the tile leaves free.
.if {rows} <= 2
lowbit_first_four .req v14
lowbit_last_four .req v15
.else
lowbit_first_four .req v8
lowbit_last_four .req v9
.endif
.if {quants}
    ld1 {{lowbit_first_four.16b, lowbit_last_four.16b}}, [{indices}]
.endif

    lowbit_chunks lowbit_load
    lowbit_later_chunks lowbit_load
.if {listed}
    ldr {next:w}, [{list}]
    madd {next}, {next}, {stride}, {first}
    mov {upcoming}, {next}
.else
    mov {next}, {first}
    mov {distance}, #{ahead}
    mul {distance}, {distance}, {stride}
.endif
2:
    // Addresses are worked out one turn before they are needed.
.if {chunks} == 4
    mov {row}, {next}
.endif
    subs {count}, {count}, #1
    lowbit_eights lowbit_read
.if {listed}
    prfm pldl1keep, [{upcoming}]
    ldr {next:w}, [{list}, #4]
    ldr {distance:w}, [{list}, #4 * {ahead}]
    add {list}, {list}, #4
.else
    prfm pldl1keep, [{next}, {distance}]
  .if {chunks} == 4
    add {upcoming}, {next}, {distance}
  .endif
    add {next}, {next}, {stride}
.endif
.if {chunks} == 4
    prfm pldl1keep, [{upcoming}, #64]
.endif
.if {rows} > 3
    ldr s15, [{weights}, {weights3}]
.endif
.if {rows} > 2
    ldr s14, [{weights}, {weights2}]
.endif
.if {rows} > 1
    ldr s13, [{weights}, {weights1}]
.endif
    ldr s12, [{weights}]
    add {weights}, {weights}, #4
    lowbit_widen
.if {listed}
    madd {next}, {next}, {stride}, {first}
    madd {upcoming}, {distance}, {stride}, {first}
.endif
.if {chunks} == 4
    ldr q0, [{row}, #64]
    ldr q1, [{row}, #80]
    ldr q2, [{row}, #96]
    ldr q3, [{row}, #112]
.endif
    lowbit_chunks lowbit_add
.if {chunks} == 4
    lowbit_widen
    lowbit_later_chunks lowbit_add
.endif
    b.ne 2b

    lowbit_chunks lowbit_store
    lowbit_later_chunks lowbit_store
.unreq lowbit_first_four
.unreq lowbit_last_four
.irp name, chunks, later_chunks, eights, read, from_f16, to_i32, to_f32, widen, move, load, store, add
    .purgem lowbit_\name
.endr
