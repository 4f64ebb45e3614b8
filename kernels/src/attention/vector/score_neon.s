// Four f16 keys times up to four vectors of query values, v12 to v15. Each of those has four sums, one
// to a key, from v16 on. With one or two queries a step takes 8 lanes: 8 loads, 8 conversions and 16
// multiply-adds. With three or four it takes 4 lanes and half the conversions.

.macro lowbit_meet query, k0, k1, k2, k3, s0, s1, s2, s3
    fmla v\s0\().4s, v\k0\().4s, v\query\().4s
    fmla v\s1\().4s, v\k1\().4s, v\query\().4s
    fmla v\s2\().4s, v\k2\().4s, v\query\().4s
    fmla v\s3\().4s, v\k3\().4s, v\query\().4s
.endm

.irp sum, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    movi v\sum\().16b, #0
.endr
    mov {turn}, {upcoming}
    mov {offset}, #0
2:
    // Four steps make a cache line, so the upcoming keys take turns to be prefetched.
    prfm pldl1keep, [{turn}, {offset}]
    and {turn}, {steps}, #3
.if {rows} <= 2
    ldr q0, [{key0}, {offset}]
    subs {steps}, {steps}, #1
    ldr q1, [{key1}, {offset}]
    ldr q2, [{key2}, {offset}]
    ldr q3, [{key3}, {offset}]
    madd {turn}, {turn}, {stride}, {upcoming}
  .if {rows} == 2
    ldr q14, [{query}, {query1}]
    ldr q15, [{query}, {query3}]
  .endif
    ldr q13, [{query}, #16]
.else
    ldr d0, [{key0}, {offset}]
    subs {steps}, {steps}, #1
    ldr d1, [{key1}, {offset}]
    ldr d2, [{key2}, {offset}]
    ldr d3, [{key3}, {offset}]
    madd {turn}, {turn}, {stride}, {upcoming}
  .if {rows} == 4
    ldr q15, [{query}, {query3}]
  .endif
    ldr q14, [{query}, {query2}]
    ldr q13, [{query}, {query1}]
.endif
    add {offset}, {offset}, #16
    ldr q12, [{query}]
    add {query}, {query}, #32
    fcvtl v4.4s, v0.4h
    fcvtl v5.4s, v1.4h
    fcvtl v6.4s, v2.4h
    fcvtl v7.4s, v3.4h
.if {rows} <= 2
    fcvtl2 v8.4s, v0.8h
    fcvtl2 v9.4s, v1.8h
    fcvtl2 v10.4s, v2.8h
    fcvtl2 v11.4s, v3.8h
    lowbit_meet 12, 4, 5, 6, 7, 16, 17, 18, 19
    lowbit_meet 13, 8, 9, 10, 11, 20, 21, 22, 23
  .if {rows} == 2
    lowbit_meet 14, 4, 5, 6, 7, 24, 25, 26, 27
    lowbit_meet 15, 8, 9, 10, 11, 28, 29, 30, 31
  .endif
.else
    lowbit_meet 12, 4, 5, 6, 7, 16, 17, 18, 19
    lowbit_meet 13, 4, 5, 6, 7, 20, 21, 22, 23
    lowbit_meet 14, 4, 5, 6, 7, 24, 25, 26, 27
  .if {rows} == 4
    lowbit_meet 15, 4, 5, 6, 7, 28, 29, 30, 31
  .endif
.endif
    b.ne 2b

.if {rows} <= 2
    // Half a step may be left.
    tbz {size}, #2, 3f
    ldr d0, [{key0}, {offset}]
    ldr d1, [{key1}, {offset}]
    ldr d2, [{key2}, {offset}]
    ldr d3, [{key3}, {offset}]
    ldr q12, [{query}]
    fcvtl v4.4s, v0.4h
    fcvtl v5.4s, v1.4h
    fcvtl v6.4s, v2.4h
    fcvtl v7.4s, v3.4h
    lowbit_meet 12, 4, 5, 6, 7, 16, 17, 18, 19
  .if {rows} == 2
    ldr q14, [{query}, {query1}]
    lowbit_meet 14, 4, 5, 6, 7, 24, 25, 26, 27
  .endif
3:
.endif

    faddp v4.4s, v16.4s, v17.4s
    faddp v5.4s, v18.4s, v19.4s
    faddp v6.4s, v20.4s, v21.4s
    faddp v7.4s, v22.4s, v23.4s
    faddp v8.4s, v24.4s, v25.4s
    faddp v9.4s, v26.4s, v27.4s
    faddp v10.4s, v28.4s, v29.4s
    faddp v11.4s, v30.4s, v31.4s
    faddp v0.4s, v4.4s, v5.4s
    faddp v1.4s, v6.4s, v7.4s
    faddp v2.4s, v8.4s, v9.4s
    faddp v3.4s, v10.4s, v11.4s
.purgem lowbit_meet
