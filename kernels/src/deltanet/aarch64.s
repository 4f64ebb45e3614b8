// One pass over four rows of the state. If `writes` is set, it adds the key of the token before to them. If
// `reads` is set, it then decays them and takes their dot products with the key and the query.
//
// The registers hold the sums of 8 of a chunk's 16 lanes, so there are two sweeps. A step takes two groups
// of four lanes from each row. The groups take turns, which keeps every result eight instructions away from
// its use, as an in-order core needs.
//
//     v0 to v3      the first group, a register for each row      v16 to v19, v20 to v23    its sums
//     v4 to v7      the second group, eight lanes further on      v24 to v27, v28 to v31    its sums
//     v8 to v11     products and masks                            v14    the rows' deltas
//     v12, v13      the token's values for each group             v15    LARGE_ENOUGH

// An instruction for each row, on the registers from `to`, `a` and `b` on. If `b_step` is 0, the rows share `b`.
// `.altmacro` lets `%` turn a sum into the digits of a register's name.
.macro lowbit_rows op, lanes, to, a, b, b_step
    .altmacro
    lowbit_row \op, <\lanes>, \to, \a, \b
    lowbit_row \op, <\lanes>, %(\to + 1), %(\a + 1), %(\b + \b_step)
    lowbit_row \op, <\lanes>, %(\to + 2), %(\a + 2), %(\b + 2 * \b_step)
    lowbit_row \op, <\lanes>, %(\to + 3), %(\a + 3), %(\b + 3 * \b_step)
    .noaltmacro
.endm

.macro lowbit_row op, lanes, to, a, b
    \op v\to\().\lanes, v\a\().\lanes, v\b\().\lanes
.endm

// Loads or stores the group at this byte of each row's chunk.
.macro lowbit_move op, byte, a, b, c, d
    \op q\a, [{row0}, #\byte]
    \op q\b, [{row1}, #\byte]
    \op q\c, [{row2}, #\byte]
    \op q\d, [{row3}, #\byte]
.endm

// Stores the second group, and moves each row on to its next chunk.
.macro lowbit_store_and_advance byte:vararg
    str q4, [{row0}, #\byte]
    add {row0}, {row0}, #64
    str q5, [{row1}, #\byte]
    add {row1}, {row1}, #64
    str q6, [{row2}, #\byte]
    add {row2}, {row2}, #64
    str q7, [{row3}, #\byte]
    add {row3}, {row3}, #64
.endm

.macro lowbit_zero register
    movi v\register\().16b, #0
.endm

.macro lowbit_times_deltas key
    fmul v8.4s, \key\().4s, v14.s[0]
    fmul v9.4s, \key\().4s, v14.s[1]
    fmul v10.4s, \key\().4s, v14.s[2]
    fmul v11.4s, \key\().4s, v14.s[3]
.endm

// A sweep over the groups that start at this byte of a chunk, and 32 bytes later.
.macro lowbit_sweep byte
    mov {row0}, {rows}
    add {row1}, {rows}, {pitch}
    add {row2}, {rows}, {pitch}, lsl #1
    add {row3}, {row1}, {pitch}, lsl #1
    mov {token}, {first_token}
    mov {before}, {first_before}
    mov {left}, {pitch}
  .if {reads}
    .irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
      lowbit_zero \sum
    .endr
  .endif
2:
    subs {left}, {left}, #64
  .if {writes}
    ldr q12, [{before}, #{key} + \byte]
    ldr q13, [{before}, #{key} + \byte + 32]
    lowbit_move ldr, \byte, 0, 1, 2, 3
    lowbit_times_deltas v12
    lowbit_move ldr, \byte + 32, 4, 5, 6, 7
    add {before}, {before}, #{channels}
    lowbit_rows fadd, 4s, 0, 0, 8, 1
    .if {reads}
      ldr q12, [{token}, #{decay} + \byte]
    .endif
    lowbit_times_deltas v13
  .else
    ldr q12, [{token}, #{decay} + \byte]
    lowbit_move ldr, \byte, 0, 1, 2, 3
    lowbit_move ldr, \byte + 32, 4, 5, 6, 7
  .endif

  .if {reads}
    ldr q13, [{token}, #{decay} + \byte + 32]
    lowbit_rows fmul, 4s, 0, 0, 12, 0
    .if {writes}
      lowbit_rows fadd, 4s, 4, 4, 8, 1
    .else
      // This is the pass that meets the state in memory. It asks for the same rows of the next band.
      prfm pldl1keep, [{ahead}]
      prfm pldl1keep, [{ahead}, #64]
      add {ahead}, {ahead}, #128
    .endif
    ldr q12, [{token}, #{key} + \byte]
    lowbit_rows cmtst, 4s, 8, 0, 15, 0
    lowbit_rows fmul, 4s, 4, 4, 13, 0
    ldr q13, [{token}, #{query} + \byte]
    lowbit_rows and, 16b, 0, 0, 8, 1
    lowbit_rows cmtst, 4s, 8, 4, 15, 0
    lowbit_move str, \byte, 0, 1, 2, 3
    lowbit_rows and, 16b, 4, 4, 8, 1
    lowbit_rows fmul, 4s, 8, 0, 12, 0
    ldr q12, [{token}, #{key} + \byte + 32]
    lowbit_rows fmul, 4s, 0, 0, 13, 0
    ldr q13, [{token}, #{query} + \byte + 32]
    add {token}, {token}, #{channels}
    lowbit_store_and_advance \byte + 32
    lowbit_rows fadd, 4s, 16, 16, 8, 1
    lowbit_rows fmul, 4s, 8, 4, 12, 0
    lowbit_rows fmul, 4s, 4, 4, 13, 0
    lowbit_rows fadd, 4s, 20, 20, 0, 1
    lowbit_rows fadd, 4s, 24, 24, 8, 1
    lowbit_rows fadd, 4s, 28, 28, 4, 1
  .else
    lowbit_rows fadd, 4s, 4, 4, 8, 1
    lowbit_move str, \byte, 0, 1, 2, 3
    lowbit_store_and_advance \byte + 32
  .endif
    b.ne 2b

  .if {reads}
    lowbit_rows fadd, 4s, 16, 16, 24, 1
    lowbit_rows fadd, 4s, 20, 20, 28, 1
  .endif
.endm

    lowbit_sweep 0
.if {reads}
    st1 {{v16.4s, v17.4s, v18.4s, v19.4s}}, [{sums}], #64
    st1 {{v20.4s, v21.4s, v22.4s, v23.4s}}, [{sums}]
.endif
    lowbit_sweep 16

// The lanes are added in the reference's order. The results are v0 for the key and v1 for the query.
.if {reads}
    ldp q0, q1, [{sums}, #-64]
    ldp q2, q3, [{sums}, #-32]
    ldp q4, q5, [{sums}]
    ldp q6, q7, [{sums}, #32]
    lowbit_rows fadd, 4s, 0, 0, 16, 1
    lowbit_rows fadd, 4s, 4, 4, 20, 1
    faddp v0.4s, v0.4s, v1.4s
    faddp v2.4s, v2.4s, v3.4s
    faddp v4.4s, v4.4s, v5.4s
    faddp v6.4s, v6.4s, v7.4s
    faddp v0.4s, v0.4s, v2.4s
    faddp v1.4s, v4.4s, v6.4s
.endif
.irp name, rows, row, move, store_and_advance, zero, times_deltas, sweep
    .purgem lowbit_\name
.endr
