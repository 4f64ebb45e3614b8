@ The codebook kernels on ARMv7. A row's block is taken a quarter at a time. Each four or eight levels, and each
@ eight signs, are one load from a table. Addresses are made two at a time, around the loads from the last two:
@
@   take two numbers from the block | load from the two addresses before | add the table to the numbers
@
@   r0        the block                 r1          the activations, or where the levels go
@   r2, r3    the grid, the signs       r4          the sub-block scales' table
@   r5, r8    windows of the block      r6          the list of blocks
@   r10, r11  addresses in the grid     r7, r9      two more, if an entry has four levels
@   r12, lr   addresses of signs
@
@   q0 to q3     64 levels              q4 to q7    their signs, then their activations
@   q8 to q11    the products, at most 4 x 62 x 127 in a word
@   d24 to d27   the sub-block scales, in every word
@   q14, q15     the row's sums

.ifndef .Llowbit_codebook
.set .Llowbit_codebook, 1

@ Gives the symbols of one `Field` their values. `next` is the column of the number that is taken next.
.macro lowbit_codebook_field name, first, width, columns, step, in_group, group_bits
    .set .L\name\()_first, \first
    .set .L\name\()_width, \width
    .set .L\name\()_columns, \columns
    .set .L\name\()_step, \step
    .set .L\name\()_in_group, \in_group
    .set .L\name\()_group_bits, \group_bits
    .set .L\name\()_next, 0
.endm

@ Sets .Lbit to where a field has its next number. Unless that is a whole byte, or the register `window` has it,
@ that is loaded with four bytes. Its symbols say which of the block's bits it holds.
.macro lowbit_codebook_find name, window
    .set .Lnumber, .L\name\()_next / .L\name\()_columns
    .set .Lbit, .L\name\()_first + .Lnumber / .L\name\()_in_group * .L\name\()_group_bits
    .set .Lbit, .Lbit + .Lnumber % .L\name\()_in_group * .L\name\()_step
    .if (.L\name\()_width % 8 != 0) && (.L\name\()_next < 256)
        .if (.Lbit < .L\window\()_start) || (.Lbit + .L\name\()_width > .L\window\()_end)
            .set .L\window\()_start, .Lbit & ~15
            .if .L\window\()_start + 32 > 8 * .Lbytes
                .set .L\window\()_start, 8 * .Lbytes - 32
            .endif
            .set .L\window\()_end, .L\window\()_start + 32
            ldr \window, [r0, #.L\window\()_start / 8]
        .endif
    .endif
.endm

@ Takes a field's next numbers, if it has any left, and loads the window for the one after.
.macro lowbit_codebook_take name, window, registers:vararg
    .irp register, \registers
        .if .L\name\()_next < 256
            lowbit_codebook_find \name, \window
            .if .L\name\()_width == 8
                ldrb \register, [r0, #.Lbit / 8]
            .else
                ubfx \register, \window, #.Lbit - .L\window\()_start, #.L\name\()_width
            .endif
        .endif
        .set .L\name\()_next, .L\name\()_next + .L\name\()_columns
    .endr
    lowbit_codebook_find \name, \window
.endm

@ Makes addresses in the grid of the two indices that were taken last, which first get any high bits.
.macro lowbit_codebook_in_grid a, b
    .if .Lindices_next <= 256
        .irp index, \a, \b
            .if .Lhigh_indices_width
                lowbit_codebook_find high_indices, r8
                .if .Lbit > .Lr8_start
                    lsr r8, r8, #.Lbit - .Lr8_start
                    .set .Lr8_start, .Lbit
                .endif
                bfi \index, r8, #8, #.Lhigh_indices_width
                .set .Lhigh_indices_next, .Lhigh_indices_next + .Lhigh_indices_columns
            .endif
        .endr
        lowbit_codebook_find high_indices, r8
        lowbit_codebook_in r2, (1+.Lindices_columns/4), \a, \b
    .endif
.endm

@ Makes addresses of numbers, in a table whose entries have 2^`shift` bytes.
.macro lowbit_codebook_in table, shift, registers:vararg
    .irp register, \registers
        add \register, \table, \register, lsl #\shift
    .endr
.endm

@ Loads the levels and the signs of 16 columns. r10 and r11 have the first two addresses, and get the next run's.
.macro lowbit_codebook_run low, high, low_signs, high_signs
    .if .Lindices_columns == 4
        lowbit_codebook_take indices, r8, r7, r9
        vld1.32 {{\low[0]}}, [r10:32]
        lowbit_codebook_in_grid r7, r9
        vld1.32 {{\low[1]}}, [r11:32]
        lowbit_codebook_take signs, r5, r12, lr
        vld1.32 {{\high[0]}}, [r7:32]
        lowbit_codebook_take indices, r8, r10, r11
        vld1.32 {{\high[1]}}, [r9:32]
    .else
        .set .Lhas_signs, .Lsigns_next < .Lindices_next
        .if .Lsigns_columns == 8
            lowbit_codebook_take signs, r5, r12, lr
        .elseif .Lhas_signs
            lowbit_codebook_take signs, r5, r12
        .endif
        vld1.8 {{\low}}, [r10:64]
        vld1.8 {{\high}}, [r11:64]
        lowbit_codebook_take indices, r8, r10, r11
    .endif
    .if .Lsigns_columns == 8
        lowbit_codebook_in r3, .Lsigns_shift, r12, lr
        lowbit_codebook_in_grid r10, r11
        vld1.8 {{\low_signs}}, [r12:64]
        vld1.8 {{\high_signs}}, [lr:64]
    .elseif .Lhas_signs
        lowbit_codebook_in r3, .Lsigns_shift, r12
        lowbit_codebook_in_grid r10, r11
        vld1.8 {{\low_signs, \high_signs}}, [r12:128]
    .else
        lowbit_codebook_in_grid r10, r11
    .endif
.endm

@ Loads a quarter's four runs. `after` names a macro that follows each, and takes its number.
.macro lowbit_codebook_quarter after=lowbit_codebook_nothing
    lowbit_codebook_run d0, d1, d8, d9
    \after 0
    lowbit_codebook_run d2, d3, d10, d11
    \after 1
    lowbit_codebook_run d4, d5, d12, d13
    \after 2
    lowbit_codebook_run d6, d7, d14, d15
    \after 3
.endm

.macro lowbit_codebook_nothing run
.endm

@ Gives the levels their signs or their shifts.
.macro lowbit_codebook_levels
    .if .Lsigns_columns == 32
        lowbit_codebook_each vadd.i8, q4, q4, q6, q6
    .elseif .Lsigns_width == 1
        lowbit_codebook_each vadd.i8, q4, q5, q6, q7
    .else
        lowbit_codebook_each vmul.i8, q4, q5, q6, q7
    .endif
.endm

.macro lowbit_codebook_each op, a, b, c, d
    \op q0, q0, \a
    \op q1, q1, \b
    \op q2, q2, \c
    \op q3, q3, \d
.endm

@ Multiplies a quarter by its activations, and loads its sub-block scales.
.macro lowbit_codebook_multiply
    .if .Lsub_scales_columns == 16
        lowbit_codebook_take sub_scales, r5, r7, r12, r9, lr
    .else
        lowbit_codebook_take sub_scales, r5, r7, r9
    .endif
    add r1, r1, #.Lactivations
    lowbit_codebook_levels
    lowbit_codebook_find signs, r5
    vld1.8 {{q4, q5}}, [r1:64]!
    lowbit_codebook_in r4, 3, r7, r9
    add r1, r1, #.Lactivations
    vld1.8 {{q6, q7}}, [r1:64]!
    vld1.8 {{d24}}, [r7:64]
    vld1.8 {{d26}}, [r9:64]
    vmull.s8 q8, d0, d8
    .if .Lsub_scales_columns == 16
        lowbit_codebook_in r4, 3, r12, lr
        vmull.s8 q9, d2, d10
        vmull.s8 q10, d4, d12
        vmull.s8 q11, d6, d14
        vld1.8 {{d25}}, [r12:64]
        vld1.8 {{d27}}, [lr:64]
        vmlal.s8 q8, d1, d9
        vmlal.s8 q9, d3, d11
        vmlal.s8 q10, d5, d13
        vmlal.s8 q11, d7, d15
    .else
        vmull.s8 q10, d4, d12
        vmlal.s8 q8, d1, d9
        vmlal.s8 q10, d5, d13
        vmlal.s8 q8, d2, d10
        vmlal.s8 q10, d6, d14
        vmlal.s8 q8, d3, d11
        vmlal.s8 q10, d7, d15
    .endif
.endm

@ Adds one run of the quarter before to the sums, times its scale.
.macro lowbit_codebook_scale run, op=vmlal.s16
    .if \run == 0
        \op q14, d16, d24
        \op q15, d17, d24
    .elseif \run == 2
        vmlal.s16 q14, d20, d26
        vmlal.s16 q15, d21, d26
    .elseif (\run == 1) && (.Lsub_scales_columns == 16)
        vmlal.s16 q14, d18, d25
        vmlal.s16 q15, d19, d25
    .elseif .Lsub_scales_columns == 16
        vmlal.s16 q14, d22, d27
        vmlal.s16 q15, d23, d27
    .endif
.endm

@ Adds up the sums of the row before, and stores that over its block's address.
.macro lowbit_codebook_end_row run
    .if \run == 0
        vadd.i32 q14, q14, q15
    .elseif \run == 1
        vadd.i32 d28, d28, d29
    .elseif \run == 2
        vpadd.i32 d28, d28, d28
    .else
        sub r7, r6, #8
        vst1.32 {{d28[0]}}, [r7]
    .endif
.endm

@ Starts the block at r0.
.macro lowbit_codebook_begin
    .irp symbol, .Lr5_start, .Lr5_end, .Lr8_start, .Lr8_end
        .set \symbol, 0
    .endr
    lowbit_codebook_take indices, r8, r10, r11
    lowbit_codebook_find high_indices, r8
    lowbit_codebook_find signs, r5
    .irp line, 0, 32, 64, 96
        .if \line < .Lbytes
            pld [r0, #2 * .Lbytes + \line]
        .endif
    .endr
    lowbit_codebook_in_grid r10, r11
.endm

@ Goes back to label 2 with the next block of the list, until that is null.
.macro lowbit_codebook_repeat
    ldr r0, [r6], #4
    cmp r0, #0
    bne 2b
.endm

@ Replaces each block in the list with its sum. A quarter is scaled among the next one's loads, so the first row
@ also writes a sum of nothing to the place before the list.
.macro lowbit_codebook_sums
2:  lowbit_codebook_begin
    lowbit_codebook_quarter lowbit_codebook_scale
    lowbit_codebook_multiply
    lowbit_codebook_quarter lowbit_codebook_end_row
    lowbit_codebook_scale 0, vmull.s16
    .irp run, 1, 2, 3
        lowbit_codebook_scale \run
    .endr
    lowbit_codebook_multiply
    .rept 2
        lowbit_codebook_quarter lowbit_codebook_scale
        lowbit_codebook_multiply
    .endr
    sub r1, r1, #8 * (.Lactivations + 32)
    lowbit_codebook_repeat
    .irp last, lowbit_codebook_scale, lowbit_codebook_end_row
        .irp run, 0, 1, 2, 3
            \last \run
        .endr
    .endr
.endm

@ Stores the levels of each block in the list at r1.
.macro lowbit_codebook_store
2:  lowbit_codebook_begin
    .rept 4
        lowbit_codebook_quarter
        lowbit_codebook_levels
        vst1.8 {{q0, q1}}, [r1:128]!
        vst1.8 {{q2, q3}}, [r1:128]!
    .endr
    lowbit_codebook_repeat
.endm

@ Runs one of those two on the list at r0. Rust lends an assembly block none of the registers that are pushed.
.macro lowbit_codebook body
    push {{r6, r7, r9, r11}}
    mov r6, r0
    ldr r0, [r6], #4
    \body
    pop {{r6, r7, r9, r11}}
.endm

.endif
