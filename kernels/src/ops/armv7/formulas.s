@ The formulas that other kernels share, and the conversions, in the notation of simd/armv7/chunks.s.

.ifndef .Llowbit_math
.set .Llowbit_math, 1

@ Overwrites vc.
.macro lowbit_floored chunk
    lowbit_constant {floor}
    lowbit_each vacgt.f32, vc, vk, \chunk
    lowbit_each vbic, \chunk, \chunk, vc
.endm

@ va = exp(va), or zero below `lowest`. Overwrites vb and vc.
.macro lowbit_exp_above lowest
    lowbit_constant \lowest
    lowbit_each vcgt.f32, vc, vk, va
    lowbit_each vbic, va, va, vc
    lowbit_with vmul.f32, vb, va, {log2_e}
    lowbit_with vadd.f32, vb, vb, {rounder}
    @ There is no register to keep the mask in. A lane that is too low gets a scale of zero instead.
    lowbit_each vshr.u32, vc, vc, imm, 23
    lowbit_each vbic, vb, vb, vc
    lowbit_each vsub.f32, vc, vb, vk
    lowbit_with vmls.f32, va, vc, {ln_2_high}
    lowbit_each vshl.i32, vb, vb, imm, 23
    lowbit_with vmls.f32, va, vc, {ln_2_low}
    lowbit_with vmul.f32, vc, va, {term5}
  .irp term, {term4}, {term3}, {term2}, {term1}
    lowbit_with vadd.f32, vc, vc, \term
    lowbit_each vmul.f32, vc, vc, va
  .endr
    lowbit_with vadd.f32, vc, vc, {term0}
    lowbit_each vmul.f32, va, vc, vb
.endm

@ va = exp(-|va|), vc = 1 / (1 + va) and vk = 1. Overwrites vb.
.macro lowbit_logistic_parts
    lowbit_with vorr, va, va, 0x80000000
    lowbit_exp_above {exp_lowest}
    lowbit_with vadd.f32, vb, va, 0x3f800000
    lowbit_with vmul.f32, vc, vb, {line_slope}
    lowbit_with vadd.f32, vc, vc, {line_intercept}
    lowbit_constant 0x3f800000
  .rept {newton_steps}
    lowbit_each vadd.f32, vb, va, vk
    lowbit_each vrecps.f32, vb, vb, vc
    lowbit_each vmul.f32, vc, vc, vb
  .endr
.endm

@ q8 and q9 = the low 16 bits of each lane of va.
.macro lowbit_narrow_to_words
    vmovn.i32 d16, q4
    vmovn.i32 d17, q5
    vmovn.i32 d18, q6
    vmovn.i32 d19, q7
.endm

@ q10 = the low byte of each lane of va. Overwrites q8 and q9.
.macro lowbit_narrow_to_bytes
    lowbit_narrow_to_words
    vmovn.i16 d20, q8
    vmovn.i16 d21, q9
.endm

@ vp: the least result. `vmax` passes a NaN on.
.macro lowbit_maximum
    lowbit_each vmov, vb, vp
2:  lowbit_read va
    lowbit_each vmax.f32, vb, vb, va
    lowbit_repeat
    lowbit_result vmax.f32, vpmax.f32
.endm

@ vp: zero. The result is the largest magnitude, in the order of the bits.
.macro lowbit_largest
    lowbit_each vmov, vb, vp
2:  lowbit_read va
    lowbit_with vbic, va, va, 0x80000000
    lowbit_each vmax.u32, vb, vb, va
    lowbit_repeat
    lowbit_result vmax.u32, vpmax.u32
.endm

@ vp: the factor. vq: nearly a half. vr: the sign bit.
.macro lowbit_quants
2:  lowbit_read va
    lowbit_each vmul.f32, va, va, vp
    lowbit_each vand, vb, va, vr
    lowbit_each vorr, vb, vb, vq
    lowbit_each vadd.f32, va, va, vb
    lowbit_each vcvt.s32.f32, va, va
    lowbit_narrow_to_bytes
    vst1.8 {{q10}}, [r0]!
    lowbit_repeat
.endm

@ Cortex-A8 cannot convert. A magnitude is split at 2^-14, the least normal f16. The part below is
@ rounded by adding 0.5, whose last bit is worth one subnormal step, and the part above as an integer.
.macro lowbit_to_f16
2:  lowbit_read va
    lowbit_with vbic, vb, va, 0x80000000
    vshrn.i32 d0, q4, #16
    vshrn.i32 d1, q5, #16
    vshrn.i32 d2, q6, #16
    vshrn.i32 d3, q7, #16
    lowbit_with vmin.u32, va, vb, 0x38800000
    lowbit_each vmax.u32, vb, vb, vk
    lowbit_with vadd.f32, va, va, 0x3f000000
    @ Just under half a step, and the step's own bit, round ties to even. The split point is taken off.
    lowbit_each vshl.i32, vc, vb, imm, 18
    lowbit_each vshr.u32, vc, vc, imm, 31
    lowbit_each vadd.i32, vc, vc, vb
    lowbit_with vsub.i32, vc, vc, 0x387ff001
    lowbit_each vshr.u32, vc, vc, imm, 13
    lowbit_with vmin.u32, vc, vc, 0x7800
    lowbit_each vadd.i32, va, va, vc
    @ A NaN has become infinity, and gets a mantissa back.
    lowbit_with vcgt.u32, vb, vb, 0x7f800000
    lowbit_each vsra.u32, va, vb, imm, 22
    lowbit_narrow_to_words
    vmov.i16 q3, #0x8000
    vbit q8, q0, q3
    vbit q9, q1, q3
    vst1.16 {{q8, q9}}, [r0]!
    lowbit_repeat
.endm

.endif
