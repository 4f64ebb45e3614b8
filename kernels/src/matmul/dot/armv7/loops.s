@ The dot kernels on ARMv7. One pass over a tile keeps 16 sums in q8 to q11: those of both strips for one
@ token, or those of one strip for two. The `.L` symbols describe the format and the pass, and `mod.rs` sets
@ them. `lowbit_dot_packed`, at the end, is the whole loop:
@
@   for each block:
@       sums = the products of its columns         narrow.s or wide.s; with sub-blocks, scaled.s
@       sums -= zero point x the sum of the activations
@       totals += (sums x block scale - mins x block min) x activation scale
@
@   r0       the quants            r1, r2   each token's activations
@   r3       the block scales      r4, r5   the two runs of eight totals, which stay in the output
@   r8       the blocks left       r10      the distance to prefetch
@   r12, lr  free                  buffer   a `Buffer` of mod.rs

.macro lowbit_dot_each op, last, registers:vararg
    .irp register, \registers
        \op \register, \register, \last
    .endr
.endm

.macro lowbit_dot_load from, registers:vararg
    pld [\from, r10]
    vld1.8 {{\registers}}, [\from]!
.endm

.macro lowbit_dot_skip bytes
    add r1, r1, \bytes
    .if .Ltokens == 2
        add r2, r2, \bytes
    .endif
.endm

@ A block's end. d0 and d1 get each token's scale and minus the sum of its activations, of
@ which so many are `left` to read.

.macro lowbit_dot_headers left=0
    vldr d0, [r1, #\left - .Lgroup]
    .if .Ltokens == 2
        vldr d1, [r2, #\left - .Lgroup]
    .endif
.endm

@ Turns the sums into floats and multiplies them by the block scales, whose f16s are in q12 and q13.
@ `widen_scales!` gives each scale times -2^15. `vcvt #15` and the final `vmls` undo that, exactly.
.macro lowbit_dot_times_halves
    .if .Ltokens == 1 || .Lmin
        lowbit_dot_widen_two vcvt.f32.s32 q8, q8, #15
    .else
        lowbit_dot_widen_one vcvt.f32.s32 q8, q8, #15
    .endif
    lowbit_dot_each vcvt.f32.s32, #15, q9, q10, q11
    lowbit_dot_times_block_scales
.endm

.macro lowbit_dot_times_block_scales
    .if .Ltokens == 1
        lowbit_dot_four vmul.f32, q8, q9, q10, q11, q1, q2, q12, q13
    .else
        lowbit_dot_four vmul.f32, q8, q9, q10, q11, q1, q2, q1, q2
    .endif
.endm

@ Subtracts the mins times these block mins.
.macro lowbit_dot_mins block_scales:vararg
    .if .Lscaled
        add lr, buffer, #.Lsubs
        vld1.32 {{q4, q5}}, [lr]!
        vld1.32 {{q6, q7}}, [lr]
        lowbit_dot_each vcvt.f32.s32, #15, q4, q5, q6, q7
        lowbit_dot_four vmls.f32, \block_scales, q4, q5, q6, q7
    .elseif .Ltokens == 1
        vcvt.f32.s32 d6, d0, #15
        lowbit_dot_four vmls.f32, \block_scales, d6[1], d6[1], d6[1], d6[1]
    .else
        vcvt.f32.s32 q3, q0, #15
        lowbit_dot_four vmls.f32, \block_scales, d6[1], d6[1], d7[1], d7[1]
    .endif
.endm

.macro lowbit_dot_add_terms op
    vld1.32 {{q4, q5}}, [r4]
    vld1.32 {{q6, q7}}, [r5]
    \op q4, q8, d0[0]
    \op q5, q9, d0[0]
    .if .Ltokens == 1
        \op q6, q10, d0[0]
        \op q7, q11, d0[0]
    .else
        \op q6, q10, d1[0]
        \op q7, q11, d1[0]
    .endif
    vst1.32 {{q4, q5}}, [r4]
    vst1.32 {{q6, q7}}, [r5]
.endm

.macro lowbit_dot_f32_end
    vmov.i32 q3, #.Lleast_scale
    vld1.8 {{q1, q2}}, [r3]
    .if .Ltokens == 1
        add lr, r3, #32
        vld1.8 {{q12, q13}}, [lr]
        vacgt.f32 q6, q3, q12
        vacgt.f32 q7, q3, q13
    .endif
    vacgt.f32 q4, q3, q1
    vacgt.f32 q5, q3, q2
    .irp sums, q8, q9, q10, q11
        vcvt.f32.s32 \sums, \sums
    .endr
    vbic q1, q1, q4
    vbic q2, q2, q5
    .if .Ltokens == 1
        vbic q12, q12, q6
        vbic q13, q13, q7
    .endif
    lowbit_dot_times_block_scales
    lowbit_dot_add_terms vmla.f32
.endm

.macro lowbit_dot_f16_end
    .if .Ltokens == 1
        vld1.8 {{q12, q13}}, [r3]
    .else
        vld1.8 {{q12}}, [r3]
    .endif
    .if .Lmin
        add lr, r3, #32
        .if .Ltokens == 2
            vld1.8 {{q13}}, [lr]
        .endif
    .endif
    lowbit_dot_times_halves
    .if .Lmin && .Ltokens == 1
        vld1.8 {{q12, q13}}, [lr]
        lowbit_dot_widen_two
        lowbit_dot_mins q1, q2, q12, q13
    .elseif .Lmin
        lowbit_dot_mins q12, q13, q12, q13
    .endif
    lowbit_dot_add_terms vmls.f32
.endm

.macro lowbit_dot_packed
    lowbit_dot_names
2:
    pld [r3, r10]
    .if .Lscaled
        lowbit_dot_scaled
        lowbit_dot_headers
        lowbit_dot_skip #.Lsums
    .elseif .Lwide
        lowbit_dot_skip #.Lactivations
        .if .Lrun_scaled
            lowbit_dot_wide_sub
            lowbit_dot_headers 16
            lowbit_dot_byte_end 0
        .endif
        lowbit_dot_wide_sub
        lowbit_dot_headers
    .else
        lowbit_dot_skip #.Lactivations
        lowbit_dot_narrow_sub
        lowbit_dot_headers
        lowbit_dot_fold vpaddl.s16
        .if .Lfirst_zero_point | .Lsecond_zero_point
            vshl.i32 q3, q0, #.Lbits - 1
            vdup.32 q1, d6[1]
            .if .Ltokens == 1
                lowbit_dot_correct_flat q1
            .else
                vdup.32 q2, d7[1]
                lowbit_dot_correct_flat q2
            .endif
        .endif
    .endif
    .if .Lf32_scale
        lowbit_dot_f32_end
    .elseif .Lbyte_scale
        lowbit_dot_byte_end .Lrun_scaled
    .else
        lowbit_dot_f16_end
    .endif
    add r0, r0, #.Lquants
    add r3, r3, #.Lbytes
    subs r8, r8, #1
    bne 2b
.endm

.macro lowbit_dot_correct_flat later
    .if .Lfirst_zero_point < 0
        lowbit_dot_correct vsub.i32, q1, q1, \later, \later
    .else
        lowbit_dot_correct vadd.i32, q1, q1, \later, \later
    .endif
.endm
