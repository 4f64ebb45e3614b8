@ Quants that fill a byte: Q8_0's, or the values of a table. For each step of four columns:
@
@   products = the low half of the quants x the activations, shuffled as `Pairs` draws them
@   products += their high halves
@   sums += each pair of products
@
@ A 16-bit lane holds two products, at most 2 x 128 x 127, so 16 multiply-adds take three operations. With
@ smaller values it holds those of `.Lword_steps` steps. The activations are in q2 and q3, the products in q4
@ to q7 and the sums in q8 to q11.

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

@ The next step's weights in q12 to q15, and each token's activations for it.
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

.macro lowbit_dot_wide_step turn
    .if .Lstep % .Lword_steps == 0
        lowbit_dot_products vmull.s8, d24, d26, d28, d30, d4, d6
    .else
        lowbit_dot_products vmlal.s8, d24, d26, d28, d30, d4, d6
    .endif
    lowbit_dot_products vmlal.s8, d25, d27, d29, d31, d5, d7
    .ifc \turn, load
        add r0, r0, #16 * .Lbits
    .endif
    .ifnb \turn
        lowbit_dot_fetch \turn
    .endif
    .set .Lstep, .Lstep + 1
    .if .Lstep == .Lword_steps
        lowbit_dot_fold vpaddl.s16
    .elseif .Lstep % .Lword_steps == 0
        lowbit_dot_fold vpadal.s16
    .endif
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
    .set .Lstep, 0
    .if .Lsub_len == 32
        .irp turn, vrev32.16, vrev64.32, vrev32.16, load
            lowbit_dot_wide_step \turn
        .endr
    .endif
    .irp turn, vrev32.16, vrev64.32, vrev32.16
        lowbit_dot_wide_step \turn
    .endr
    lowbit_dot_wide_step
    add r0, r0, #16 * .Lbits
.endm
