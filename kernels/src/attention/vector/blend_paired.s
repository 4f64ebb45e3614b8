// The work of blend_neon.s, for cores that pair vector arithmetic with a 64-bit load but not with a
// wider one. While a chunk is multiplied in v4 to v7, the next arrives in v0 to v3. The weights are in
// v12 to v15, and the sums start at v16.

// Calls `action` on the sums of one query's chunk, if the tile has them.
.macro lowbit_on action, query, chunk
  .if \query < {rows} && \chunk < {chunks}
    .if \query * {chunks} + \chunk == 0
      \action \query, \chunk, 16, 17, 18, 19
    .elseif \query * {chunks} + \chunk == 1
      \action \query, \chunk, 20, 21, 22, 23
    .elseif \query * {chunks} + \chunk == 2
      \action \query, \chunk, 24, 25, 26, 27
    .else
      \action \query, \chunk, 28, 29, 30, 31
    .endif
  .endif
.endm

.macro lowbit_load query, chunk, s0, s1, s2, s3
    ldp q\s0, q\s1, [{distance}, #64 * \chunk]
    ldp q\s2, q\s3, [{distance}, #64 * \chunk + 32]
.endm

.macro lowbit_store query, chunk, s0, s1, s2, s3
    stp q\s0, q\s1, [{distance}, #64 * \chunk]
    stp q\s2, q\s3, [{distance}, #64 * \chunk + 32]
.endm

.macro lowbit_all action
    mov {distance}, {sums}
  .irp query, 0, 1, 2, 3
    .if \query > 0 && \query < {rows}
      add {distance}, {distance}, {sums_stride}
    .endif
    .irp chunk, 0, 1, 2, 3
      lowbit_on \action, \query, \chunk
    .endr
  .endr
.endm

// Issues the next of a row's loads and address updates, one of which goes with each vector instruction. The
// last of them moves on to the next row, and so waits for this row's last chunk. After the final row it
// stays where it is.
.macro lowbit_chore chunk
  .if .Llowbit_chore == 0
    ldr s12, [{weights}]
  .elseif .Llowbit_chore == 1 && {listed}
    ldr {next:w}, [{list}, #4]
  .elseif .Llowbit_chore == 1
    add {next}, {row}, {stride}
  .elseif .Llowbit_chore == 2 && {listed}
    ldr {upcoming:w}, [{list}, #4 * {ahead}]
  .elseif .Llowbit_chore == 2 && {rows} > 1
    ldr s13, [{weights}, {weights1}]
  .elseif .Llowbit_chore == 3
    subs {count}, {count}, #1
  .elseif .Llowbit_chore == 4 && {listed}
    madd {next}, {next}, {stride}, {first}
  .elseif .Llowbit_chore == 4 && {rows} > 2
    ldr s14, [{weights}, {weights2}]
  .elseif .Llowbit_chore == 5 && {listed}
    madd {upcoming}, {upcoming}, {stride}, {first}
  .elseif .Llowbit_chore == 5
    add {upcoming}, {row}, {distance}
  .elseif .Llowbit_chore == 6 && {listed}
    add {list}, {list}, #4
  .elseif .Llowbit_chore == 6 && {rows} > 3
    ldr s15, [{weights}, {weights3}]
  .elseif .Llowbit_chore == 7
    add {weights}, {weights}, #4
  .elseif .Llowbit_chore == 8
    prfm pldl1keep, [{upcoming}]
  .elseif .Llowbit_chore == 9 && {chunks} == 4
    prfm pldl1keep, [{upcoming}, #64]
  .elseif .Llowbit_chore == 10 && \chunk + 1 == {chunks}
    csel {row}, {row}, {next}, eq
  .endif
  .if .Llowbit_chore != 10 || \chunk + 1 == {chunks}
    .set .Llowbit_chore, .Llowbit_chore + 1
  .endif
.endm

// In the last query's turn, each instruction goes with a quarter of the chunk after this one.
.macro lowbit_pair query, chunk, quarter
  .if \query + 1 < {rows}
    lowbit_chore \chunk
  .elseif \chunk + 1 < {chunks}
    ldr d\quarter, [{row}, #32 * \chunk + 32 + 8 * \quarter]
  .else
    .rept 11
      lowbit_chore \chunk
    .endr
    ldr d\quarter, [{row}, #8 * \quarter]
  .endif
.endm

.macro lowbit_add query, chunk, s0, s1, s2, s3
    fmla v\s0\().4s, v4.4s, lowbit_weight\query\().s[0]
    lowbit_pair \query, \chunk, 0
    fmla v\s1\().4s, v5.4s, lowbit_weight\query\().s[0]
    lowbit_pair \query, \chunk, 1
    fmla v\s2\().4s, v6.4s, lowbit_weight\query\().s[0]
    lowbit_pair \query, \chunk, 2
    fmla v\s3\().4s, v7.4s, lowbit_weight\query\().s[0]
    lowbit_pair \query, \chunk, 3
.endm

.macro lowbit_chunk chunk
  .if \chunk < {chunks}
    fcvtl v4.4s, v0.4h
    lowbit_chore \chunk
    fcvtl v5.4s, v1.4h
    lowbit_chore \chunk
    fcvtl v6.4s, v2.4h
    lowbit_chore \chunk
    fcvtl v7.4s, v3.4h
    lowbit_chore \chunk
    .irp query, 0, 1, 2, 3
      lowbit_on lowbit_add, \query, \chunk
    .endr
  .endif
.endm

lowbit_weight0 .req v12
lowbit_weight1 .req v13
lowbit_weight2 .req v14
lowbit_weight3 .req v15

.if {listed}
    ldr {row:w}, [{list}]
    madd {row}, {row}, {stride}, {first}
.else
    mov {row}, {first}
.endif
    ldp d0, d1, [{row}]
    ldp d2, d3, [{row}, #16]
    lowbit_all lowbit_load
    mov {distance}, #{ahead}
    mul {distance}, {distance}, {stride}
.set .Llowbit_chore, 0
2:
.irp chunk, 0, 1, 2, 3
    lowbit_chunk \chunk
.endr
    b.ne 2b

    lowbit_all lowbit_store
.irp query, 0, 1, 2, 3
    .unreq lowbit_weight\query
.endr
.irp name, on, load, store, all, chore, pair, add, chunk
    .purgem lowbit_\name
.endr
