@ What the element-wise routines share. A chunk is four registers, and an instruction is applied to all
@ four in turn, which hides its latency.
@
@   va, vb, vc   three chunks: q4 to q7, q8 to q11, q12 to q15
@   vp, vq, vr   the three parameters, each in every lane: q0, q1, q2
@   vk           the constant in hand: q3
@   r0 to r3     the arguments of a `Routine`; r12 is free
@
@ NEON's `vmla` and `vrecps` round the product before they add, as the reference does.

.ifndef .Llowbit_chunks
.set .Llowbit_chunks, 1

.macro lowbit_name name, r0, r1, r2, r3
    \name\()0 .req \r0
    \name\()1 .req \r1
    \name\()2 .req \r2
    \name\()3 .req \r3
.endm

@ Applies `op` to each quarter of a chunk. `last` is a chunk, or the word `imm` before a number.
.macro lowbit_each op, to, from, last, number
  .irp i, 0, 1, 2, 3
    .ifb \last
      \op \to\i, \from\i
    .else
      .ifc \last, imm
        \op \to\i, \from\i, #\number
      .else
        \op \to\i, \from\i, \last\i
      .endif
    .endif
  .endr
.endm

.macro lowbit_constant bits
    ldr r12, =\bits
    vdup.32 q3, r12
.endm

@ The same with a constant as the last operand.
.macro lowbit_with op, to, from, bits
    lowbit_constant \bits
    lowbit_each \op, \to, \from, vk
.endm

@ Loads the next chunk from `read`. Byte elements ask for no alignment.
.macro lowbit_read chunk
    vld1.8 {{\chunk\()0, \chunk\()1}}, [r1]!
    vld1.8 {{\chunk\()2, \chunk\()3}}, [r1]!
.endm

@ Loads the chunk that is about to be changed.
.macro lowbit_peek chunk
    mov r12, r0
    vld1.32 {{\chunk\()0, \chunk\()1}}, [r12]!
    vld1.32 {{\chunk\()2, \chunk\()3}}, [r12]
.endm

.macro lowbit_write chunk
    vst1.32 {{\chunk\()0, \chunk\()1}}, [r0]!
    vst1.32 {{\chunk\()2, \chunk\()3}}, [r0]!
.endm

@ Ends the loop that began at label 2.
.macro lowbit_repeat
    subs r2, r2, #1
    bne 2b
.endm

@ Folds vb in halves, and makes that the result.
.macro lowbit_result op, pairwise
    \op q8, q8, q10
    \op q9, q9, q11
    \op q8, q8, q9
    \op d16, d16, d17
    \pairwise d16, d16, d16
    vst1.32 {{d16[0]}}, [r3]
.endm

.macro lowbit_routine body
    mov r12, r3
    vld1.32 {{d0[], d1[]}}, [r12]!
    vld1.32 {{d2[], d3[]}}, [r12]!
    vld1.32 {{d4[], d5[]}}, [r12]
    \body
    b 9f
    .ltorg
9:
.endm

.endif

@ Macros outlast a block, but names do not.
lowbit_name va, q4, q5, q6, q7
lowbit_name vb, q8, q9, q10, q11
lowbit_name vc, q12, q13, q14, q15
lowbit_name vp, q0, q0, q0, q0
lowbit_name vq, q1, q1, q1, q1
lowbit_name vr, q2, q2, q2, q2
lowbit_name vk, q3, q3, q3, q3
