@ Blocks with sub-block scales. The registers cannot hold a sub-block's accumulators and the block's sums at
@ once, so the work is done in turn:
@
@   unpack the sub-block scales and mins to the buffer, a byte for each
@   for each sub-block: store its accumulators in the buffer
@   for each sub-block: sums += its accumulators x its scale          8 operations for 16 sums
@   with mins: correct the sums for the zero point, and add up min x the sum of the activations

@ Makes signed bytes of one strip's sub-block scales and mins, reading at lr and writing at r12. See
@ `tile::split_quarters`.
.macro lowbit_dot_sub_scales
    .if .Lscale_bits == 8
        .rept 4
            lowbit_dot_load lr, q8, q9
            vst1.8 {{q8, q9}}, [r12]!
        .endr
    .elseif .Lsub_scale_count == 16
        lowbit_dot_load lr, q0, q1
        lowbit_dot_load lr, q2, q3
        lowbit_dot_load lr, q4, q5
        lowbit_dot_quarters q0, q2, q4, q8, q10, q12, q14
        lowbit_dot_quarters q1, q3, q5, q9, q11, q13, q15
        vst1.8 {{q8, q9}}, [r12]!
        vst1.8 {{q10, q11}}, [r12]!
        vst1.8 {{q12, q13}}, [r12]!
        vst1.8 {{q14, q15}}, [r12]!
    .else
        lowbit_dot_load lr, q0, q1
        lowbit_dot_load lr, q2
        lowbit_dot_quarters q0, q1, q2, q8, q9, q10, q11
        vst1.8 {{q8, q9}}, [r12]!
        vst1.8 {{q10, q11}}, [r12]!
    .endif
.endm

.macro lowbit_dot_quarters a, b, c, first, second, third, last
    vand \second, \b, q6
    vsri.8 \b, \a, #2
    vand \first, \a, q6
    vand \third, \c, q6
    vsri.8 \c, \b, #2
    .if .Lscale_offset
        lowbit_dot_each vsub.i8, q7, \second, \first, \third
        vshr.u8 \last, \c, #2
        vsub.i8 \last, \last, q7
    .else
        vshr.u8 \last, \c, #2
    .endif
.endm

@ Loads the next sub-block's scales or mins and widens them to 16 bits: to q0, and for one token the second
@ strip's to q1.
.macro lowbit_dot_next_shorts
    vldr d0, [buffer, #.Lsub_scales + 8 * .Lat]
    .if .Ltokens == 1
        vldr d2, [buffer, #.Lsub_scales + 8 * (.Lsub_scale_count + .Lat)]
    .endif
    vmovl.s8 q0, d0
    .if .Ltokens == 1
        vmovl.s8 q1, d2
    .endif
    .set .Lat, .Lat + 1
.endm

.macro lowbit_dot_times_shorts op, to, by, second
    .if .Ltokens == 1 && \second == 2
        \op \to, d2, \by
    .elseif .Ltokens == 1 && \second == 3
        \op \to, d3, \by
    .elseif \second & 1
        \op \to, d1, \by
    .else
        \op \to, d0, \by
    .endif
.endm

.macro lowbit_dot_scale_sums op, s0, s1, s2, s3
    lowbit_dot_times_shorts \op, q8, \s0, 0
    lowbit_dot_times_shorts \op, q9, \s1, 1
    lowbit_dot_times_shorts \op, q10, \s2, 2
    lowbit_dot_times_shorts \op, q11, \s3, 3
.endm

@ The sum over eight sub-blocks of a scale or min times the sum of its activations, in q4 to q7. Those
@ sums are in q2 and q3. Unless `both`, it leaves out each strip's second vector of rows.
.macro lowbit_dot_times_sums both
    lowbit_dot_times_sum vmull.s16, \both, d4[0], d6[0]
    .irp lane, 1, 2, 3
        lowbit_dot_times_sum vmlal.s16, \both, d4[\lane], d6[\lane]
    .endr
    .irp lane, 0, 1, 2, 3
        lowbit_dot_times_sum vmlal.s16, \both, d5[\lane], d7[\lane]
    .endr
.endm

.macro lowbit_dot_times_sum op, both, a, b
    lowbit_dot_next_shorts
    lowbit_dot_times_shorts \op, q4, \a, 0
    lowbit_dot_times_shorts \op, q6, \b, 2
    .if \both
        lowbit_dot_times_shorts \op, q5, \a, 1
        lowbit_dot_times_shorts \op, q7, \b, 3
    .endif
.endm

@ Leaves the block's sums in q8 to q11, and those of its mins at `.Lsubs` in the buffer.
.macro lowbit_dot_scaled
    ldr lr, [buffer, #16]
    add lr, lr, r3
    add r12, buffer, #.Lsub_scales
    vmov.i8 q6, #63
    vmov.i8 q7, #.Lscale_offset
    .rept 3 - .Ltokens
        lowbit_dot_sub_scales
    .endr
    add lr, buffer, #.Lsubs
3:
    lowbit_dot_skip #.Lactivations
    .rept 32 / .Lsub_len
        .if .Lwide
            lowbit_dot_wide_sub
            vst1.32 {{q8, q9}}, [lr]!
            vst1.32 {{q10, q11}}, [lr]!
        .else
            lowbit_dot_narrow_sub
            vst1.16 {{q4, q5}}, [lr]!
            vst1.16 {{q6, q7}}, [lr]!
        .endif
    .endr
    sub r12, lr, buffer
    cmp r12, #.Lsubs + 64 * 256 / .Lsub_len
    bne 3b

    add lr, buffer, #.Lsubs
    .set .Lat, 0
    .rept 256 / .Lsub_len
        lowbit_dot_next_shorts
        .if .Lwide
            vld1.32 {{q4, q5}}, [lr]!
            vld1.32 {{q6, q7}}, [lr]!
            vmovl.s16 q12, d0
            vmovl.s16 q13, d1
            .if .Ltokens == 1
                vmovl.s16 q14, d2
                vmovl.s16 q15, d3
                lowbit_dot_scale_lanes q14, q15
            .else
                lowbit_dot_scale_lanes q12, q13
            .endif
        .else
            vld2.16 {{q4, q5}}, [lr]!
            vld2.16 {{q6, q7}}, [lr]!
            .if .Lat == 1
                lowbit_dot_scale_sums vmull.s16, d8, d9, d12, d13
            .else
                lowbit_dot_scale_sums vmlal.s16, d8, d9, d12, d13
            .endif
            lowbit_dot_scale_sums vmlal.s16, d10, d11, d14, d15
        .endif
    .endr

    .if .Lmin
        vld1.16 {{q2}}, [r1]
        .if .Ltokens == 1
            vmov q3, q2
        .else
            vld1.16 {{q3}}, [r2]
        .endif
        .set .Lat, 0
        lowbit_dot_times_sums (.Lsecond_zero_point!=0)
        lowbit_dot_each vshl.i32, #(.Lbits-1), q4, q6
        .if .Lsecond_zero_point
            lowbit_dot_each vshl.i32, #(.Lbits-1), q5, q7
        .endif
        lowbit_dot_correct vadd.i32, q4, q5, q6, q7
        lowbit_dot_times_sums 1
        add lr, buffer, #.Lsubs
        vst1.32 {{q4, q5}}, [lr]!
        vst1.32 {{q6, q7}}, [lr]
    .endif
.endm

.macro lowbit_dot_scale_lanes third, fourth
    .if .Lat == 1
        lowbit_dot_four vmul.i32, q4, q5, q6, q7, q12, q13, \third, \fourth
    .else
        lowbit_dot_four vmla.i32, q4, q5, q6, q7, q12, q13, \third, \fourth
    .endif
.endm

@ Applies an operation to each of the sums, with its own two operands.
.macro lowbit_dot_four op, a0, a1, a2, a3, b0, b1, b2, b3
    \op q8, \a0, \b0
    \op q9, \a1, \b1
    \op q10, \a2, \b2
    \op q11, \a3, \b3
.endm

@ Applies an operation to the sums of those vectors of rows whose quants have a zero point.
.macro lowbit_dot_correct op, a0, a1, a2, a3
    .if .Lfirst_zero_point
        \op q8, q8, \a0
        \op q10, q10, \a2
    .endif
    .if .Lsecond_zero_point
        \op q9, q9, \a1
        \op q11, q11, \a3
    .endif
.endm
