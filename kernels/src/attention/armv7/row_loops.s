@ The routines over one row, in the notation of simd/armv7/chunks.s. `RowLoops` says what each one does.

.ifndef .Llowbit_attention
.set .Llowbit_attention, 1

@ vq: half a step. vr: the bits that stay.
.macro lowbit_shortened
    lowbit_each vadd.i32, va, va, vq
    lowbit_each vand, va, va, vr
.endm

@ vp: the scale.
.macro lowbit_prepare
2:  lowbit_read va
    lowbit_each vmul.f32, va, va, vp
    lowbit_floored va
    lowbit_constant {query_limit}
    lowbit_each vacgt.f32, vc, vk, va
    lowbit_shortened
    lowbit_each vorn, va, va, vc
    lowbit_write va
    lowbit_repeat
.endm

@ vp: 2 / cap. vq: the cap.
.macro lowbit_cap
2:  lowbit_read va
    lowbit_each vmul.f32, va, va, vp
    lowbit_logistic_parts
    lowbit_each vsub.f32, va, vk, va
    lowbit_peek vb
    lowbit_each vmul.f32, va, va, vc
    lowbit_each vmul.f32, va, va, vq
    lowbit_with vbit, va, vb, 0x80000000
    lowbit_write va
    lowbit_repeat
.endm

@ vp: the hidden score. vq: zero, then the counts.
.macro lowbit_mask
2:  lowbit_peek va
    lowbit_read vb
    lowbit_each vadd.f32, va, va, vb
    lowbit_each vceq.i32, vc, vb, vp
    lowbit_each vsub.i32, vq, vq, vc
    lowbit_each vbit, va, vb, vc
    lowbit_write va
    lowbit_repeat
    vadd.i32 d2, d2, d3
    vpadd.i32 d2, d2, d2
    vst1.32 {{d2[0]}}, [r3]
.endm

@ vp: the best score. vq: the limit.
.macro lowbit_estimate
2:  lowbit_read va
    lowbit_each vsub.f32, va, va, vp
    lowbit_with vcge.f32, vb, va, {lowest_gap}
    lowbit_each vcgt.f32, vc, vq, va
    lowbit_with vmul.f32, va, va, {estimate_slope}
    lowbit_each vand, vb, vb, vc
    lowbit_each vcvt.s32.f32, va, va
    lowbit_with vadd.i32, vc, va, {second_bias}
    lowbit_with vadd.i32, va, va, {first_bias}
    lowbit_with vmla.f32, va, vc, {sqrt_2}
    lowbit_with vmul.f32, va, va, {estimate_scale}
    lowbit_each vand, va, va, vb
    lowbit_write va
    lowbit_repeat
.endm

@ vp: the limit. vq: zero.
.macro lowbit_sum_below
    lowbit_each vmov, vb, vq
2:  lowbit_read va
    lowbit_each vcgt.f32, vc, vp, va
    lowbit_each vand, va, va, vc
    lowbit_each vadd.f32, vb, vb, va
    lowbit_repeat
    lowbit_result vadd.f32, vpadd.f32
.endm

@ vp: the offset. vq: the least value. vr: 1, 2, 4 and 8 in the bytes of each lane.
.macro lowbit_pick
    @ The upper four bytes of each eight get 16, 32, 64 and 128.
    vshl.i64 q3, q2, #36
    vshr.u64 q2, q2, #32
    vorr q2, q2, q3
2:  lowbit_read va
    lowbit_each vsub.f32, va, va, vp
    lowbit_each vcge.f32, va, va, vq
    lowbit_narrow_to_bytes
    vand q10, q10, q2
    vpadd.i8 d20, d20, d21
    vpadd.i8 d20, d20, d20
    vpadd.i8 d20, d20, d20
    vst1.16 {{d20[0]}}, [r0]!
    lowbit_repeat
.endm

@ vp: the best score.
.macro lowbit_weigh
2:  lowbit_read va
    lowbit_each vsub.f32, va, va, vp
    lowbit_exp_above {lowest_gap}
    lowbit_shortened
    lowbit_write va
    lowbit_repeat
.endm

@ Adds every chunk to the one at r0.
.macro lowbit_add_up
    lowbit_peek vb
2:  lowbit_read va
    lowbit_each vadd.f32, vb, vb, va
    lowbit_repeat
    lowbit_write vb
.endm

.macro lowbit_scale
2:  lowbit_peek va
    lowbit_read vb
    lowbit_each vmul.f32, va, va, vb
    lowbit_shortened
    lowbit_write va
    lowbit_repeat
.endm

@ vp: infinity. It changes the chunks at r1 too.
.macro lowbit_carry
2:  lowbit_peek va
    lowbit_read vb
    lowbit_each vadd.f32, vc, va, vb
    lowbit_write vc
  .irp i, 0, 1, 2, 3
    vsub.f32 q3, vc\i, va\i
    vsub.f32 vc\i, vc\i, q3
    vsub.f32 vb\i, vb\i, q3
  .endr
    lowbit_each vsub.f32, va, va, vc
    lowbit_each vadd.f32, va, va, vb
    lowbit_each vacgt.f32, vc, vp, va
    lowbit_each vand, va, va, vc
    sub r12, r1, #64
    vstmia r12, {{d8-d15}}
    lowbit_repeat
.endm

@ vp: the factor. vq: zero. The result is zero if every product is finite.
.macro lowbit_normalize
    lowbit_each vmov, vb, vq
2:  lowbit_read va
    lowbit_each vmul.f32, va, va, vp
    lowbit_each vsub.f32, vc, va, va
    lowbit_write va
    lowbit_each vorr, vb, vb, vc
    lowbit_repeat
    lowbit_result vadd.f32, vpadd.f32
.endm

@ Copies a row of an f32 cache.
.macro lowbit_copy_floored
2:  lowbit_read va
    lowbit_floored va
    lowbit_write va
    lowbit_repeat
.endm

@ Mends the f16 values that were widened as if they were normal numbers. A zero or a subnormal has been
@ given a leading one and half its scale, and an infinity or a NaN a finite exponent.
.macro lowbit_mend
2:  lowbit_read va
    lowbit_each vabs.f32, vb, va
    lowbit_constant 0x38800000
    lowbit_each vcgt.f32, vc, vk, vb
    lowbit_each vadd.f32, vb, vb, vb
    lowbit_each vshr.u32, vc, vc, imm, 1
    lowbit_each vsub.f32, vb, vb, vk
    lowbit_each vbit, va, vb, vc
    lowbit_with vacge.f32, vc, va, 0x47800000
    lowbit_constant 0x7f800000
    lowbit_each vand, vc, vc, vk
    lowbit_each vorr, va, va, vc
    lowbit_write va
    lowbit_repeat
.endm

.endif
