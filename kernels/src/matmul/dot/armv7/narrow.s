@ Quants of 3 to 6 bits, whose products add up in 16 bits. For each run of 16 columns:
@
@   unpack the bundle's pieces to signed bytes, as `tile::pieces` draws them
@   for each of its four steps:
@       shorts += the low half of the quants x the activations, shuffled as `Pairs` draws them
@       shorts += their high halves
@
@ So 16 multiply-adds take two operations. A lane of q4 to q7 gets half of a sub-block's products, which is
@ at most 16 x 16 x 127, or 8 x 32 x 127 for 6 bits.

@ For one token, every instruction is issued for both strips in turn. Their quants are in x0 to x3 and in y0
@ to y3, and t0 to t3 hold the activations as the four steps need them.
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
    \op y\to, y\from, #\by
.endm

@ Makes signed bytes of the quants at the top of these vectors.
.macro lowbit_dot_lower places:vararg
    .irp place, \places
        lowbit_dot_shift vshr.s8, \place, \place, (8-.Lbits)
    .endr
.endm

@ Loads each strip's next one or two stored vectors.
.macro lowbit_dot_stored first, second
    .ifb \second
        lowbit_dot_load r0, x\first
        lowbit_dot_load r12, y\first
    .else
        lowbit_dot_load r0, x\first, x\second
        lowbit_dot_load r12, y\first, y\second
    .endif
.endm

.macro lowbit_dot_half op, half, sums, others, step, place
    .ifnb \step
        \op \sums, x\place\half, t\step\half
        \op \others, y\place\half, t\step\half
    .endif
.endm

@ Multiplies quants of the first vector of rows, and of the second, each given by its step and place.
.macro lowbit_dot_multiply op, step, place, second_step, second_place
    lowbit_dot_half \op, l, q4, q6, \step, \place
    lowbit_dot_half \op, l, q5, q7, \second_step, \second_place
    lowbit_dot_half vmlal.s8, h, q4, q6, \step, \place
    lowbit_dot_half vmlal.s8, h, q5, q7, \second_step, \second_place
.endm

@ Sixteen columns, from the pieces of `tile::pieces`. `op` starts the sums or adds to them.
.macro lowbit_dot_one_token op
    add r12, r0, #16 * .Lbits
    .if .Lbits == 3
        lowbit_dot_stored 0
    .else
        lowbit_dot_stored 0, 1
    .endif
    vld1.8 {{t0}}, [r1]!
    vrev32.16 t1, t0
    vrev64.16 t2, t0
    vrev64.32 t3, t0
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
        @ A byte is multiplied whole. `lowbit_dot_narrow_sub` takes the high nibble's share out again.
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
.endm

@ For two tokens, all of a strip's bundle is unpacked in q8 to q15, and each token has two of q0 to q3.
.macro lowbit_dot_two_tokens op
    vld1.8 {{q0}}, [r1]!
    vld1.8 {{q2}}, [r2]!
    vrev32.16 q1, q0
    vrev32.16 q3, q2
    .if .Lbits == 4
        lowbit_dot_load r0, q9
        vld1.8 {{q11}}, [r0]!
        lowbit_dot_load r0, q13
        vld1.8 {{q15}}, [r0]!
        vshr.s8 q8, q9, #4
        vshr.s8 q10, q11, #4
        vshr.s8 q12, q13, #4
        vshr.s8 q14, q15, #4
    .else
        lowbit_dot_load r0, q8, q9
        .if .Lbits == 3
            lowbit_dot_load r0, q10
            vshl.i8 q14, q8, #4
            vshl.i8 q15, q8, #5
            vshl.i8 q11, q8, #3
            vshl.i8 q12, q9, #3
            vshl.i8 q13, q10, #3
            vsli.8 q14, q9, #6
            vsli.8 q15, q10, #6
        .elseif .Lbits == 5
            lowbit_dot_load r0, q10, q11
            lowbit_dot_load r0, q12
            vshl.i8 q15, q8, #3
            vshl.i8 q13, q8, #2
            vshl.i8 q14, q10, #2
            vsli.8 q15, q10, #4
            vsli.8 q13, q9, #5
            vsli.8 q14, q11, #5
            vsli.8 q15, q12, #5
        .else
            lowbit_dot_load r0, q10, q11
            lowbit_dot_load r0, q12, q13
            vshl.i8 q14, q8, #2
            vshl.i8 q15, q11, #2
            vsli.8 q14, q9, #4
            vsli.8 q15, q12, #4
            vsli.8 q14, q10, #6
            vsli.8 q15, q13, #6
        .endif
        lowbit_dot_each vshr.s8, #(8-.Lbits), q8, q9, q10, q11, q12, q13, q14, q15
    .endif
    lowbit_dot_step \op, x0, x1, t0, t2
    vrev64.32 q0, q1
    vrev64.32 q2, q3
    lowbit_dot_step vmlal.s8, x2, x3, t1, t3
    vrev32.16 q1, q0
    vrev32.16 q3, q2
    lowbit_dot_step vmlal.s8, y0, y1, t0, t2
    lowbit_dot_step vmlal.s8, y2, y3, t1, t3
.endm

.macro lowbit_dot_step op, first, second, a, b
    lowbit_dot_products \op, \first\()l, \second\()l, , , \a\()l, \b\()l
    lowbit_dot_products vmlal.s8, \first\()h, \second\()h, , , \a\()h, \b\()h
.endm

.macro lowbit_dot_run op
    .if .Ltokens == 1
        lowbit_dot_one_token \op
    .else
        lowbit_dot_two_tokens \op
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
