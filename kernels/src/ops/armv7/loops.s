@ The routines of the operators, in the notation of simd/armv7/chunks.s. Each follows the body of the same
@ name in loops.rs or formulas.rs, step for step.

@ Macros outlast a block, so they read the number of terms from a symbol that each block sets.
.set .Lterms, {terms}

.ifndef .Llowbit_ops
.set .Llowbit_ops, 1

@ vc = the polynomial in `at`. Its terms lie at the address in vq, highest power first.
.macro lowbit_polynomial at
    ldr r12, [r3, #4]
    vld1.32 {{d6[], d7[]}}, [r12]!
    lowbit_each vmul.f32, vc, \at, vk
  .rept .Lterms - 2
    vld1.32 {{d6[], d7[]}}, [r12]!
    lowbit_each vadd.f32, vc, vc, vk
    lowbit_each vmul.f32, vc, vc, \at
  .endr
    vld1.32 {{d6[], d7[]}}, [r12]
    lowbit_each vadd.f32, vc, vc, vk
.endm

@ va = the sigmoid of va, which has the sign of the chunk in hand.
.macro lowbit_sigmoid_of
    lowbit_logistic_parts
    lowbit_peek vb
    lowbit_each vcge.f32, vb, vb, imm, 0
    lowbit_each vbit, va, vk, vb
    lowbit_each vmul.f32, va, va, vc
.endm

@ Writes a function's value from va, and ends the loop. It is a gate unless it reads where it writes.
.macro lowbit_finish floors=1
    cmp r0, r1
  .if \floors
    lowbit_floored va
  .endif
    beq 3f
  .if \floors == 0
    lowbit_floored va
  .endif
    lowbit_read vb
    lowbit_floored vb
    lowbit_each vmul.f32, va, va, vb
    b 4f
3:  add r1, r1, #64
4:  lowbit_write va
    lowbit_repeat
.endm

@ vp: the highest argument.
.macro lowbit_exp
2:  lowbit_peek va
    lowbit_each vmin.f32, va, va, vp
    lowbit_exp_above {exp_lowest}
    lowbit_finish 0
.endm

.macro lowbit_sigmoid
2:  lowbit_peek va
    lowbit_sigmoid_of
    lowbit_finish
.endm

@ vp: the limit of the series.
.macro lowbit_tanh
2:  lowbit_peek va
    lowbit_each vadd.f32, va, va, va
    lowbit_logistic_parts
    lowbit_peek vb
    lowbit_each vsub.f32, va, vk, va
    lowbit_each vmul.f32, va, va, vc
    lowbit_with vbit, va, vb, 0x80000000
    lowbit_each vmul.f32, vb, vb, vb
    lowbit_polynomial vb
    lowbit_peek vb
    lowbit_each vmul.f32, vc, vc, vb
    lowbit_each vacgt.f32, vb, vp, vb
    lowbit_each vbit, va, vc, vb
    lowbit_finish
.endm

@ vp: zero.
.macro lowbit_softplus
2:  lowbit_peek va
    lowbit_with vorr, va, va, 0x80000000
    lowbit_exp_above {exp_lowest}
    lowbit_peek vb
    lowbit_polynomial va
    lowbit_each vmax.f32, vb, vb, vp
    lowbit_each vmul.f32, va, vc, va
    lowbit_each vadd.f32, va, va, vb
    lowbit_finish
.endm

@ x × sigmoid(x × P(x²)). With one term, P is vp; with none it is 1.
.macro lowbit_self_gated
2:  lowbit_peek va
  .if .Lterms > 1
    lowbit_each vmul.f32, vb, va, va
    lowbit_polynomial vb
    lowbit_each vmul.f32, va, vc, va
  .elseif .Lterms == 1
    lowbit_each vmul.f32, va, va, vp
  .endif
    lowbit_sigmoid_of
    lowbit_peek vb
    lowbit_each vmul.f32, va, va, vb
    lowbit_finish
.endm

@ The next three work in place, and keep the values that they replace at the address in vr.
.macro lowbit_keep chunk
    vst1.32 {{\chunk\()0, \chunk\()1}}, [r3]!
    vst1.32 {{\chunk\()2, \chunk\()3}}, [r3]!
.endm

.macro lowbit_combine op
    ldr r3, [r3, #8]
2:  lowbit_peek va
    lowbit_read vb
    lowbit_each \op, vb, va, vb
    lowbit_keep va
    lowbit_write vb
    lowbit_repeat
.endm

.macro lowbit_add
    lowbit_combine vadd.f32
.endm

.macro lowbit_multiply
    lowbit_combine vmul.f32
.endm

@ vp: the shift. vq: the factor.
.macro lowbit_rescale
    ldr r3, [r3, #8]
2:  lowbit_read va
    lowbit_each vsub.f32, vb, va, vp
    lowbit_each vmul.f32, vb, vb, vq
    lowbit_keep va
    lowbit_write vb
    lowbit_repeat
.endm

@ vp: the shift. vq: zero. With two terms it sums squares.
.macro lowbit_total
    lowbit_each vmov, vb, vq
2:  lowbit_read va
    lowbit_each vsub.f32, va, va, vp
  .if .Lterms == 2
    lowbit_each vmla.f32, vb, va, va
  .else
    lowbit_each vadd.f32, vb, vb, va
  .endif
    lowbit_repeat
    lowbit_result vadd.f32, vpadd.f32
.endm

@ vp: the best score. vq and vr start from zero, and become the two results.
.macro lowbit_weights
2:  lowbit_read va
    lowbit_each vsub.f32, va, va, vp
    lowbit_exp_above {softmax_lowest}
    lowbit_with vadd.f32, vb, va, {coarse}
    lowbit_write va
    lowbit_each vsub.f32, vc, vb, vk
    lowbit_each vsub.f32, vc, va, vc
    lowbit_with vadd.f32, vc, vc, {fine}
  .irp i, 0, 1, 2, 3
    vadd.i32 q1, q1, vb\i
    vadd.i32 q2, q2, vc\i
  .endr
    lowbit_repeat
    vadd.i32 d2, d2, d3
    vadd.i32 d4, d4, d5
    vpadd.i32 d2, d2, d4
    vst1.32 {{d2}}, [r3]
.endm

@ vp: the number of taps, which are what it reads. vq: zero.
.macro lowbit_slide
    ldr r3, [r3]
    push {{r4, r5}}
2:  lowbit_each vmov, vc, vq
    mov r12, r0
    mov r4, r1
    mov r5, r3
3:  vld1.32 {{q4, q5}}, [r12]!
    vld1.32 {{q8, q9}}, [r4]!
    vld1.32 {{q6, q7}}, [r12]!
    vld1.32 {{q10, q11}}, [r4]!
    lowbit_each vmla.f32, vc, va, vb
    subs r5, r5, #1
    bne 3b
    lowbit_write vc
    lowbit_repeat
    pop {{r4, r5}}
.endm

.endif
