@ The loops of the dot kernels. A pass holds 16 sums: both strips for one token, or one strip for two.
@ The `.L` symbols describe the format and the pass; `mod.rs` sets them.
@
@   r0       the codes            r1, r2   each token's levels
@   r3       the units            r4, r5   the two runs of eight totals, which stay in the output
@   r8       the blocks left      r10      the distance to prefetch
@   r12, lr  free                 buffer   sums of sub-blocks, then the unpacked sides at `.Lsides`

.ifndef .Llowbit_dot
.set .Llowbit_dot, 1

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

@ Codes of 3 to 6 bits. A 16-bit lane of q4 to q7 gets half of a sub-block's products, at most
@ 16 x 16 x 127 or 8 x 32 x 127, so that 16 multiply-adds take two operations.

@ The first strip's codes are unpacked in x0 to x3. For one token, y0 to y3 have the second strip's and
@ t0 to t3 the four turns of the levels. For two, y0 to y3 have the second token's.
.macro lowbit_dot_name name, whole, low, high
    \name .req \whole
    \name\()l .req \low
    \name\()h .req \high
.endm

.macro lowbit_dot_names
    lowbit_dot_name t0, q0, d0, d1
    lowbit_dot_name t1, q1, d2, d3
    lowbit_dot_name t2, q2, d4, d5
    lowbit_dot_name t3, q3, d6, d7
    lowbit_dot_name x0, q8, d16, d17
    lowbit_dot_name x1, q9, d18, d19
    lowbit_dot_name x2, q10, d20, d21
    lowbit_dot_name x3, q11, d22, d23
    lowbit_dot_name y0, q12, d24, d25
    lowbit_dot_name y1, q13, d26, d27
    lowbit_dot_name y2, q14, d28, d29
    lowbit_dot_name y3, q15, d30, d31
.endm

.macro lowbit_dot_shift op, to, from, by
    \op x\to, x\from, #\by
    .if .Ltokens == 1
        \op y\to, y\from, #\by
    .endif
.endm

@ Makes signed bytes of the codes at the top of these vectors.
.macro lowbit_dot_lower places:vararg
    .irp place, \places
        lowbit_dot_shift vshr.s8, \place, \place, (8-.Lbits)
    .endr
.endm

@ Loads each strip's next one or two stored vectors.
.macro lowbit_dot_stored first, second
    .ifb \second
        lowbit_dot_load r0, x\first
        .if .Ltokens == 1
            lowbit_dot_load r12, y\first
        .endif
    .else
        lowbit_dot_load r0, x\first, x\second
        .if .Ltokens == 1
            lowbit_dot_load r12, y\first, y\second
        .endif
    .endif
.endm

.macro lowbit_dot_half op, half, sums, others, step, place
    .ifnb \step
        \op \sums, x\place\half, t\step\half
        .if .Ltokens == 1
            \op \others, y\place\half, t\step\half
        .else
            \op \others, x\place\half, y\step\half
        .endif
    .endif
.endm

@ Multiplies codes of the first vector of rows, and of the second, each given by its step and place.
.macro lowbit_dot_multiply op, step, place, second_step, second_place
    lowbit_dot_half \op, l, q4, q6, \step, \place
    lowbit_dot_half \op, l, q5, q7, \second_step, \second_place
    lowbit_dot_half vmlal.s8, h, q4, q6, \step, \place
    lowbit_dot_half vmlal.s8, h, q5, q7, \second_step, \second_place
.endm

.macro lowbit_dot_turns name, from
    vld1.8 {{\name\()0}}, [\from]!
    vrev32.16 \name\()1, \name\()0
    vrev64.16 \name\()2, \name\()0
    vrev64.32 \name\()3, \name\()0
.endm

@ Sixteen columns, from the pieces of `tile::pieces`. `op` starts the sums or adds to them.
.macro lowbit_dot_run op
    .if .Ltokens == 1
        add r12, r0, #16 * .Lbits
    .endif
    .if .Lbits == 3
        lowbit_dot_stored 0
    .else
        lowbit_dot_stored 0, 1
    .endif
    lowbit_dot_turns t, r1
    .if .Ltokens == 2
        lowbit_dot_turns y, r2
    .endif
    .if .Lbits == 3
        lowbit_dot_shift vshl.i8, 1, 0, 3
        lowbit_dot_shift vshl.i8, 2, 0, 4
        lowbit_dot_shift vshl.i8, 3, 0, 5
        lowbit_dot_lower 0, 1
        lowbit_dot_multiply \op, 0, 0, 1, 1
        lowbit_dot_stored 0
        lowbit_dot_shift vsli.8, 2, 0, 6
        lowbit_dot_shift vshl.i8, 1, 0, 3
        lowbit_dot_lower 0, 2, 1
        lowbit_dot_multiply vmlal.s8, 3, 2, 0, 0
        lowbit_dot_stored 0
        lowbit_dot_shift vsli.8, 3, 0, 6
        lowbit_dot_shift vshl.i8, 2, 0, 3
        lowbit_dot_lower 0, 3
        lowbit_dot_multiply vmlal.s8, 2, 1, 3, 3
        lowbit_dot_lower 2
        lowbit_dot_multiply vmlal.s8, 1, 0, 2, 2
    .elseif .Lbits == 4
        @ A low nibble stays with the high one, whose sum is taken out later.
        lowbit_dot_shift vshr.s8, 2, 0, 4
        lowbit_dot_shift vshr.s8, 3, 1, 4
        lowbit_dot_multiply \op, 0, 2, 0, 0
        lowbit_dot_multiply vmlal.s8, 1, 3, 1, 1
        lowbit_dot_stored 0, 1
        lowbit_dot_shift vshr.s8, 2, 0, 4
        lowbit_dot_shift vshr.s8, 3, 1, 4
        lowbit_dot_multiply vmlal.s8, 2, 2, 2, 0
        lowbit_dot_multiply vmlal.s8, 3, 3, 3, 1
    .elseif .Lbits == 5
        lowbit_dot_shift vshl.i8, 2, 0, 2
        lowbit_dot_shift vshl.i8, 3, 0, 3
        lowbit_dot_lower 0
        lowbit_dot_shift vsli.8, 2, 1, 5
        lowbit_dot_lower 1, 2
        lowbit_dot_multiply \op, 0, 0, 0, 1
        lowbit_dot_stored 0, 1
        lowbit_dot_multiply vmlal.s8, , , 2, 2
        lowbit_dot_shift vshl.i8, 2, 0, 2
        lowbit_dot_shift vsli.8, 3, 0, 4
        lowbit_dot_shift vsli.8, 2, 1, 5
        lowbit_dot_lower 0, 1, 2
        lowbit_dot_multiply vmlal.s8, 1, 0, 1, 1
        lowbit_dot_stored 0
        lowbit_dot_multiply vmlal.s8, 3, 2
        lowbit_dot_shift vsli.8, 3, 0, 5
        lowbit_dot_lower 0, 3
        lowbit_dot_multiply vmlal.s8, 2, 0, 3, 3
    .else
        lowbit_dot_stored 2
        lowbit_dot_shift vshl.i8, 3, 0, 2
        lowbit_dot_lower 0
        lowbit_dot_shift vsli.8, 3, 1, 4
        lowbit_dot_lower 1
        lowbit_dot_shift vsli.8, 3, 2, 6
        lowbit_dot_lower 2
        lowbit_dot_multiply \op, 0, 0, 0, 1
        lowbit_dot_lower 3
        lowbit_dot_stored 0, 1
        lowbit_dot_multiply vmlal.s8, 1, 2
        lowbit_dot_shift vshl.i8, 2, 0, 2
        lowbit_dot_lower 0
        lowbit_dot_shift vsli.8, 2, 1, 4
        lowbit_dot_lower 1
        lowbit_dot_multiply vmlal.s8, 3, 3, 1, 0
        lowbit_dot_stored 0
        lowbit_dot_shift vsli.8, 2, 0, 6
        lowbit_dot_lower 0, 2
        lowbit_dot_multiply vmlal.s8, 2, 1, 2, 0
        lowbit_dot_multiply vmlal.s8, , , 3, 2
    .endif
    add r0, r0, #16 * .Lbits
.endm

.macro lowbit_dot_narrow_sub
    lowbit_dot_run vmull.s8
    .if .Lsub_len == 32
        lowbit_dot_run vmlal.s8
    .endif
    .if .Lbits == 4
        vshl.i16 q8, q4, #4
        vshl.i16 q9, q6, #4
        vsub.i16 q5, q5, q8
        vsub.i16 q7, q7, q9
    .endif
.endm

@ Levels that fill a byte. A 16-bit lane holds two products, at most 2 x 128 x 127, so 16 multiply-adds
@ take three operations. The levels are in q2 and q3, the products in q4 to q7 and the sums in q8 to q11.

.macro lowbit_dot_take from, even, odd, halves:vararg
    .if .Ltable
        lowbit_dot_load \from, \odd
        vshr.u8 \even, \odd, #4
        vand \odd, \odd, q1
        .irp half, \halves
            vtbl.8 \half, {{q0}}, \half
        .endr
    .else
        lowbit_dot_load \from, \even, \odd
    .endif
.endm

@ The next step's weights in q12 to q15, and each token's levels for it.
.macro lowbit_dot_fetch turn
    .ifc \turn, load
        vld1.8 {{q2}}, [r1]!
        .if .Ltokens == 2
            vld1.8 {{q3}}, [r2]!
        .else
            add r12, r0, #16 * .Lbits
        .endif
    .else
        \turn q2, q2
        .if .Ltokens == 2
            \turn q3, q3
        .endif
    .endif
    lowbit_dot_take r0, q12, q13, d24, d25, d26, d27
    .if .Ltokens == 1
        lowbit_dot_take r12, q14, q15, d28, d29, d30, d31
    .endif
.endm

.macro lowbit_dot_products op, w0, w1, w2, w3, a, b
    \op q4, \w0, \a
    \op q5, \w1, \a
    .if .Ltokens == 1
        \op q6, \w2, \a
        \op q7, \w3, \a
    .else
        \op q6, \w0, \b
        \op q7, \w1, \b
    .endif
.endm

.macro lowbit_dot_wide_step fold, turn
    lowbit_dot_products vmull.s8, d24, d26, d28, d30, d4, d6
    lowbit_dot_products vmlal.s8, d25, d27, d29, d31, d5, d7
    .ifc \turn, load
        add r0, r0, #16 * .Lbits
    .endif
    .ifnb \turn
        lowbit_dot_fetch \turn
    .endif
    lowbit_dot_fold \fold
.endm

.macro lowbit_dot_fold op
    \op q8, q4
    \op q9, q5
    \op q10, q6
    \op q11, q7
.endm

.macro lowbit_dot_wide_sub
    .if .Ltable
        vld1.8 {{q0}}, [buffer]
        vmov.i8 q1, #15
    .endif
    lowbit_dot_fetch load
    lowbit_dot_wide_step vpaddl.s16, vrev32.16
    .irp turn, vrev64.32, vrev32.16, load, vrev32.16, vrev64.32, vrev32.16
        lowbit_dot_wide_step vpadal.s16, \turn
    .endr
    lowbit_dot_wide_step vpadal.s16
    add r0, r0, #16 * .Lbits
.endm

@ Blocks with scales. The sub-blocks' sums wait in the buffer, as the registers cannot hold both kinds.

@ Does what `Tile::unpack_side` does, from lr to r12.
.macro lowbit_dot_side
    .if .Lscale_bits == 8
        .rept 4
            lowbit_dot_load lr, q8, q9
            vst1.8 {{q8, q9}}, [r12]!
        .endr
    .elseif .Lside_len == 16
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

@ The next scales or mins, as shorts: in q0 for the first eight sums and in q1 or q0 for the others.
.macro lowbit_dot_next_shorts
    vldr d0, [buffer, #.Lsides + 8 * .Lat]
    .if .Ltokens == 1
        vldr d2, [buffer, #.Lsides + 8 * (.Lside_len + .Lat)]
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
    add r12, buffer, #.Lsides
    vmov.i8 q6, #63
    vmov.i8 q7, #.Lscale_offset
    .rept 3 - .Ltokens
        lowbit_dot_side
    .endr
    add lr, buffer, #.Lsubs
3:
    lowbit_dot_skip #.Llevels
    .if .Ltable
        lowbit_dot_wide_sub
        vst1.32 {{q8, q9}}, [lr]!
        vst1.32 {{q10, q11}}, [lr]!
    .else
        .rept 32 / .Lsub_len
            lowbit_dot_narrow_sub
            vst1.16 {{q4, q5}}, [lr]!
            vst1.16 {{q6, q7}}, [lr]!
        .endr
    .endif
    sub r12, lr, buffer
    cmp r12, #.Lsubs + 64 * 256 / .Lsub_len
    bne 3b

    add lr, buffer, #.Lsubs
    .set .Lat, 0
    .rept 256 / .Lsub_len
        lowbit_dot_next_shorts
        .if .Ltable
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
        lowbit_dot_times_sums (.Lsecond_excess!=0)
        lowbit_dot_each vshl.i32, #(.Lbits-1), q4, q6
        .if .Lsecond_excess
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

@ Changes those sums whose codes were multiplied with an excess.
.macro lowbit_dot_correct op, a0, a1, a2, a3
    .if .Lfirst_excess
        \op q8, q8, \a0
        \op q10, q10, \a2
    .endif
    .if .Lsecond_excess
        \op q9, q9, \a1
        \op q11, q11, \a3
    .endif
.endm

@ A block's end. d0 and d1 get each token's scale and minus the sum of its levels.

.macro lowbit_dot_headers
    vldr d0, [r1, #-.Lgroup]
    .if .Ltokens == 2
        vldr d1, [r2, #-.Lgroup]
    .endif
.endm

@ Turns the sums into floats and multiplies them by the units, whose f16s are in q12 and q13. Widened
@ units are -2^15 times too large. `vcvt #15` and the last `vmls` make up for that, exactly.
.macro lowbit_dot_times_halves
    .if .Ltokens == 1 || .Lmin
        lowbit_dot_widen_two vcvt.f32.s32 q8, q8, #15
    .else
        lowbit_dot_widen_one vcvt.f32.s32 q8, q8, #15
    .endif
    lowbit_dot_each vcvt.f32.s32, #15, q9, q10, q11
    lowbit_dot_times_units
.endm

.macro lowbit_dot_times_units
    .if .Ltokens == 1
        lowbit_dot_four vmul.f32, q8, q9, q10, q11, q1, q2, q12, q13
    .else
        lowbit_dot_four vmul.f32, q8, q9, q10, q11, q1, q2, q1, q2
    .endif
.endm

@ Subtracts the mins times these min units.
.macro lowbit_dot_mins units:vararg
    .if .Lscaled
        add lr, buffer, #.Lsubs
        vld1.32 {{q4, q5}}, [lr]!
        vld1.32 {{q6, q7}}, [lr]
        lowbit_dot_each vcvt.f32.s32, #15, q4, q5, q6, q7
        lowbit_dot_four vmls.f32, \units, q4, q5, q6, q7
    .elseif .Ltokens == 1
        vcvt.f32.s32 d6, d0, #15
        lowbit_dot_four vmls.f32, \units, d6[1], d6[1], d6[1], d6[1]
    .else
        vcvt.f32.s32 q3, q0, #15
        lowbit_dot_four vmls.f32, \units, d6[1], d6[1], d7[1], d7[1]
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
    vmov.i32 q3, #.Lleast_unit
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
    lowbit_dot_times_units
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
        lowbit_dot_skip #.Llevels
        lowbit_dot_wide_sub
        lowbit_dot_headers
    .else
        lowbit_dot_skip #.Llevels
        lowbit_dot_narrow_sub
        lowbit_dot_headers
        lowbit_dot_fold vpaddl.s16
        .if .Lfirst_excess | .Lsecond_excess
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
    .if .Lf32_unit
        lowbit_dot_f32_end
    .else
        lowbit_dot_f16_end
    .endif
    add r0, r0, #.Lcodes
    add r3, r3, #.Lbytes
    subs r8, r8, #1
    bne 2b
.endm

.macro lowbit_dot_correct_flat later
    .if .Lfirst_excess < 0
        lowbit_dot_correct vsub.i32, q1, q1, \later, \later
    .else
        lowbit_dot_correct vadd.i32, q1, q1, \later, \later
    .endif
.endm

.endif
