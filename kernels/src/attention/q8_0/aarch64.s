// Four Q8_0 keys times one or two rounded queries, a block at a time. The steps that turn a block's sums
// into floats wait for each other, so the next block's loads go between them.
//
//     v0 to v3, v4 to v7    the first and the second half of each key's quants
//     v8, v9, v10, v11      the halves of the two queries
//     v12, v13              each query's four scores so far
//     v14                   the keys' scales
//     v16 to v23            sums of two products, which are at most 2 × 128 × 127
//     v24 to v27            the first query's sums of 8 products, a register for each key
//     v28 to v31            the second query's

// An instruction that the last block leaves out.
.macro lowbit_if more, instruction:vararg
  .if \more
    \instruction
  .endif
.endm

// Multiplies the low or the high eight of each 16 quants into words.
.macro lowbit_words op, lanes, first, second
    \op v16.8h, v0.\lanes, \first\().\lanes
    \op v17.8h, v1.\lanes, \first\().\lanes
    \op v18.8h, v2.\lanes, \first\().\lanes
    \op v19.8h, v3.\lanes, \first\().\lanes
    \op v20.8h, v4.\lanes, \second\().\lanes
    \op v21.8h, v5.\lanes, \second\().\lanes
    \op v22.8h, v6.\lanes, \second\().\lanes
    \op v23.8h, v7.\lanes, \second\().\lanes
.endm

// A query's sums with each key. The scales of two keys, from `lane` on, arrive meanwhile.
.macro lowbit_query first, second, s0, s1, s2, s3, lane, key_a, key_b
    ld1 {{v14.h}}[\lane], [\key_a]
  .if {dotprod}
    movi \s0\().16b, #0
    movi \s1\().16b, #0
    movi \s2\().16b, #0
    movi \s3\().16b, #0
    sdot \s0\().4s, v0.16b, \first\().16b
    sdot \s1\().4s, v1.16b, \first\().16b
    sdot \s2\().4s, v2.16b, \first\().16b
    sdot \s3\().4s, v3.16b, \first\().16b
    ld1 {{v14.h}}[\lane + 1], [\key_b]
    sdot \s0\().4s, v4.16b, \second\().16b
    sdot \s1\().4s, v5.16b, \second\().16b
    sdot \s2\().4s, v6.16b, \second\().16b
    sdot \s3\().4s, v7.16b, \second\().16b
  .else
    lowbit_words smull, 8b, \first, \second
    lowbit_words smlal2, 16b, \first, \second
    saddlp \s0\().4s, v16.8h
    saddlp \s1\().4s, v17.8h
    saddlp \s2\().4s, v18.8h
    saddlp \s3\().4s, v19.8h
    ld1 {{v14.h}}[\lane + 1], [\key_b]
    sadalp \s0\().4s, v20.8h
    sadalp \s1\().4s, v21.8h
    sadalp \s2\().4s, v22.8h
    sadalp \s3\().4s, v23.8h
  .endif
.endm

.macro lowbit_key key, first, second
    ldur \first, [\key, #2]
    ldur \second, [\key, #18]
    prfm pldl1keep, [\key, {ahead}]
.endm

.macro lowbit_block more
    lowbit_query v8, v9, v24, v25, v26, v27, 0, {key0}, {key1}
  .if {rows} == 2
    lowbit_query v10, v11, v28, v29, v30, v31, 2, {key2}, {key3}
  .else
    ld1 {{v14.h}}[2], [{key2}]
    ld1 {{v14.h}}[3], [{key3}]
  .endif
    ldr s16, [{query0}, #{scale}]
    ldr s17, [{query1}, #{scale}]
  .if \more
    .irp key, {key0}, {key1}, {key2}, {key3}
      add \key, \key, #{block_bytes}
    .endr
    add {query0}, {query0}, #{rounded_bytes}
    add {query1}, {query1}, #{rounded_bytes}
    subs {blocks}, {blocks}, #1
  .endif
    addp v24.4s, v24.4s, v25.4s
    addp v26.4s, v26.4s, v27.4s
    addp v28.4s, v28.4s, v29.4s
    addp v30.4s, v30.4s, v31.4s
    fcvtl v14.4s, v14.4h
    addp v24.4s, v24.4s, v26.4s
    addp v28.4s, v28.4s, v30.4s
    lowbit_if \more, lowbit_key {key0}, q0, q4
    scvtf v24.4s, v24.4s
    scvtf v28.4s, v28.4s
    lowbit_if \more, lowbit_key {key1}, q1, q5
    fmul v24.4s, v24.4s, v14.4s
    fmul v28.4s, v28.4s, v14.4s
    lowbit_if \more, lowbit_key {key2}, q2, q6
    lowbit_if \more, ldp q8, q9, [{query0}]
    fmul v24.4s, v24.4s, v16.s[0]
    fmul v28.4s, v28.4s, v17.s[0]
    lowbit_if \more, lowbit_key {key3}, q3, q7
  .if {rows} == 2
    lowbit_if \more, ldp q10, q11, [{query1}]
  .endif
    fadd v12.4s, v12.4s, v24.4s
    fadd v13.4s, v13.4s, v28.4s
.endm

    ldp q8, q9, [{query0}]
    lowbit_key {key0}, q0, q4
    lowbit_key {key1}, q1, q5
    lowbit_key {key2}, q2, q6
    lowbit_key {key3}, q3, q7
.if {rows} == 2
    ldp q10, q11, [{query1}]
.else
    // With one query, the second's steps work on zeros.
  .irp sum, 28, 29, 30, 31
    movi v\sum\().16b, #0
  .endr
.endif
    subs {blocks}, {blocks}, #1
    // Adding the first block's terms to -0 leaves their bits as they are.
    movi v12.4s, #0x80, lsl #24
    movi v13.4s, #0x80, lsl #24
    b.eq 3f
2:
    lowbit_block 1
    b.ne 2b
3:
    lowbit_block 0
.irp name, if, words, query, key, block
    .purgem lowbit_\name
.endr
