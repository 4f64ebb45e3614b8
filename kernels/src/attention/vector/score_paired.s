// Four f16 keys times four queries, for cores that pair vector arithmetic with a 64-bit load but not
// with a wider one. A step is 4 conversions and 16 multiply-adds, among which the next step's operands
// arrive: the keys in v0 to v3, and the queries, half by half, in v12 to v15. The scores end in v8 to v11.

// The loads of the next step, which the last step leaves out.
.macro lowbit_if more, instruction:vararg
  .if \more
    \instruction
  .endif
.endm

.macro lowbit_step op, more
    fcvtl v4.4s, v0.4h
    ldr d15, [{low3}, {column}]
    fcvtl v5.4s, v1.4h
    ldr {half3}, [{high3}, {column}]
    fcvtl v6.4s, v2.4h
    lowbit_if \more, add {column}, {column}, #32
    fcvtl v7.4s, v3.4h
    lowbit_if \more, ldr d0, [{key0}, {offset}]
    \op v16.4s, v4.4s, v12.4s
    mov v14.d[1], {half2}
    \op v17.4s, v5.4s, v12.4s
    mov v15.d[1], {half3}
    \op v18.4s, v6.4s, v12.4s
    lowbit_if \more, ldr d1, [{key1}, {offset}]
    \op v19.4s, v7.4s, v12.4s
    lowbit_if \more, ldr d12, [{low0}, {column}]
    \op v20.4s, v4.4s, v13.4s
    lowbit_if \more, ldr {half2}, [{high0}, {column}]
    \op v21.4s, v5.4s, v13.4s
    lowbit_if \more, ldr d2, [{key2}, {offset}]
    \op v22.4s, v6.4s, v13.4s
    lowbit_if \more, ldr d3, [{key3}, {offset}]
    \op v23.4s, v7.4s, v13.4s
    lowbit_if \more, ldr d13, [{low1}, {column}]
    \op v24.4s, v4.4s, v14.4s
    lowbit_if \more, ldr {half3}, [{high1}, {column}]
    \op v25.4s, v5.4s, v14.4s
    lowbit_if \more, mov v12.d[1], {half2}
    \op v26.4s, v6.4s, v14.4s
    lowbit_if \more, ldr {half2}, [{high2}, {column}]
    \op v27.4s, v7.4s, v14.4s
    lowbit_if \more, ldr d14, [{low2}, {column}]
    \op v28.4s, v4.4s, v15.4s
    lowbit_if \more, mov v13.d[1], {half3}
    \op v29.4s, v5.4s, v15.4s
    lowbit_if \more, add {offset}, {offset}, #16
    \op v30.4s, v6.4s, v15.4s
    lowbit_if \more, cmp {offset}, {bytes}
    \op v31.4s, v7.4s, v15.4s
.endm

// Takes four of every eight lanes, and leaves each query's sums in these registers.
.macro lowbit_sweep lane, s0, s1, s2, s3
    mov {column}, #4 * \lane
    ldr d0, [{key0}, #2 * \lane]
    ldr d1, [{key1}, #2 * \lane]
    ldr d2, [{key2}, #2 * \lane]
    ldr d3, [{key3}, #2 * \lane]
    ldr {half2}, [{high2}, #4 * \lane]
    ldr d14, [{low2}, #4 * \lane]
    ldr q12, [{low0}, #4 * \lane]
    ldr q13, [{low1}, #4 * \lane]
    mov {offset}, #16 + 2 * \lane
    lowbit_step fmul, 1
    b.hs 3f
2:
    lowbit_step fmla, 1
    b.lo 2b
3:
    lowbit_step fmla, 0
    faddp v16.4s, v16.4s, v17.4s
    faddp v18.4s, v18.4s, v19.4s
    faddp v20.4s, v20.4s, v21.4s
    faddp v22.4s, v22.4s, v23.4s
    faddp v24.4s, v24.4s, v25.4s
    faddp v26.4s, v26.4s, v27.4s
    faddp v28.4s, v28.4s, v29.4s
    faddp v30.4s, v30.4s, v31.4s
    faddp \s0\().4s, v16.4s, v18.4s
    faddp \s1\().4s, v20.4s, v22.4s
    faddp \s2\().4s, v24.4s, v26.4s
    faddp \s3\().4s, v28.4s, v30.4s
.endm

    lowbit_sweep 0, v8, v9, v10, v11
    lowbit_sweep 4, v4, v5, v6, v7
    fadd v8.4s, v8.4s, v4.4s
    fadd v9.4s, v9.4s, v5.4s
    fadd v10.4s, v10.4s, v6.4s
    fadd v11.4s, v11.4s, v7.4s
.irp name, if, step, sweep
    .purgem lowbit_\name
.endr
