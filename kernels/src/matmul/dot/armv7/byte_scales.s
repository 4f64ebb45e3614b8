@ The end of a block, or of a run, whose scale is a byte. Each byte is first made the top of a bf16.
@
@ An E8M0, less one, is that number's exponent. A UE4M3 is given 32 more, which raises its exponent by four
@ and leaves room below it. The eight subnormal ones are looked up as normal numbers there, in the buffer.
@ Taken for the exponent and the mantissa of a bf16, the result is 2^115 times too small.

@ `which` counts the rows of 16 scales at r3.
.macro lowbit_dot_byte_end which
    add r12, r3, #16 * \which
    vld1.8 {{q3}}, [r12]
    .if .Lrun_scaled
        vmov.i8 q2, #0x7f
        vmov.i8 q4, #32
        vceq.i8 q1, q3, q2
        vand q2, q3, q2
        vldr d24, [buffer, #.Lsubnormals]
        vbic q2, q2, q1
        vcvt.f32.s32 q8, q8
        vadd.i8 q3, q2, q4
        vcvt.f32.s32 q9, q9
        vtbx.8 d6, {{d24}}, d4
        .if .Ltokens == 1
            vtbx.8 d7, {{d24}}, d5
        .endif
    .else
        vmov.i8 q2, #.Lleast_byte
        vcge.u8 q2, q3, q2
        vcvt.f32.s32 q8, q8
        vadd.i8 q3, q3, q2
        vcvt.f32.s32 q9, q9
        vand q3, q3, q2
    .endif
    vcvt.f32.s32 q10, q10
    vshll.u8 q4, d6, #7 - 3 * .Lrun_scaled
    .if .Ltokens == 1
        vshll.u8 q5, d7, #7 - 3 * .Lrun_scaled
    .endif
    vcvt.f32.s32 q11, q11
    vshll.i16 q1, d8, #16
    vshll.i16 q2, d9, #16
    .if .Ltokens == 1
        vshll.i16 q12, d10, #16
        vshll.i16 q13, d11, #16
    .endif
    .if .Lrun_scaled
        vmov.i32 q3, #(127 + 115) << 23
        lowbit_dot_each vmul.f32, q3, q1, q2
        .if .Ltokens == 1
            lowbit_dot_each vmul.f32, q3, q12, q13
        .endif
    .endif
    lowbit_dot_times_block_scales
    lowbit_dot_add_terms vmla.f32
.endm
