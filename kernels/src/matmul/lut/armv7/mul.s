@ Multiplies a tile of 32 rows by one or two tokens. This is a Rust assembly template, so braces
@ are doubled and single ones name constants. The macros come first, and the routine is at the end.
@
@   for each block:
@       sums = the token's bias
@       for each table:
@           indices = the low or the high nibbles of the next byte of every row
@           sums += vtbl(table, indices), widened to 16 bits
@       totals += sums x block scale x activation scale
@
@ For 32 rows and one table, each token takes 4 lookups and 4 widening adds, and the tokens share
@ 2 masks or shifts. With their bias, the 16-bit sums end within 128 x 169 of zero.
@
@ r0 the task             r1 weights         r2, r3 each token's prepared block
@ r4 blocks left          r5 to r9, r12, lr scratch; while tables are read, lr is the distance to prefetch
@ That distance arrives in r1, and is kept in the word below r10.
@ r10 running sums, [half of the rows][token][16] f32, followed by
@ r11 sums of entries, [sub-block][token][32] i16, followed by sub-scaled formats' 64 f32 scales

@ Looks up the indices in q10 and q11 in the table in q14, then loads the next table.
.macro lut_look_up next
    vtbl.8      d24, {{d28, d29}}, d20
    vtbl.8      d25, {{d28, d29}}, d21
    vtbl.8      d26, {{d28, d29}}, d22
    vtbl.8      d27, {{d28, d29}}, d23
    vld1.8      {{d28, d29}}, [\next:128]!
.endm

@ Adds the entries to a token's sums, which start from a bias in the last of them.
.macro lut_add first, a, b, c, d
  .if \first
    vaddw.u8    \a, \d, d24
    vaddw.u8    \b, \d, d25
    vaddw.u8    \c, \d, d26
  .else
    vaddw.u8    \a, \a, d24
    vaddw.u8    \b, \b, d25
    vaddw.u8    \c, \c, d26
  .endif
    vaddw.u8    \d, \d, d27
.endm

@ One table for every token, with the next indices made while the last lookups complete.
.macro lut_table first, high_next
  .if {tokens} == 2
    lut_look_up r3
    lut_add     \first, q0, q1, q2, q3
  .endif
    lut_look_up r2
  .if \high_next
    vshr.u8     q10, q8, #4
    vshr.u8     q11, q9, #4
    vld1.8      {{d16-d19}}, [r1]!
    pld         [r1, lr]
  .else
    vand        q10, q8, q15
    vand        q11, q9, q15
  .endif
  .if {tokens} == 2
    lut_add     \first, q4, q5, q6, q7
  .else
    lut_add     \first, q0, q1, q2, q3
  .endif
.endm

.macro lut_octet first
    lut_table   \first, 1
    lut_table   0, 0
  .rept 3
    lut_table   0, 1
    lut_table   0, 0
  .endr
.endm

@ Loads each token's next bias through r6 and r7.
.macro lut_load_biases
    vld1.16     {{d6[], d7[]}}, [r6:16]!
  .if {tokens} == 2
    vld1.16     {{d14[], d15[]}}, [r7:16]!
  .endif
.endm

.macro lut_store_entries
    vst1.16     {{d0-d3}}, [r8:128]!
    vst1.16     {{d4-d7}}, [r8:128]!
  .if {tokens} == 2
    vst1.16     {{d8-d11}}, [r8:128]!
    vst1.16     {{d12-d15}}, [r8:128]!
  .endif
.endm

.macro lut_f16_masks
    vmov.i16    q0, #0x7c00
    vmov.i16    q1, #0x0400
    vmov.i16    q2, #0x8000
.endm

@ Splits the next 16 f16 scales into integers (q8, q9) and signed powers of two (q4 to q7), whose
@ products are 2^25 times the scales. Cortex-A8 cannot convert f16, and the usual shift and multiply
@ would flush the subnormal ones. A scale that is not finite gets NaN for its power.
.macro lut_split_scales loaded=0
  .if \loaded == 0
    vld1.8      {{d16-d19}}, [r1]!
    pld         [r1, lr]
  .endif
    vand        q10, q8, q0
    vand        q11, q9, q0
    vceq.i16    q12, q10, q0
    vceq.i16    q13, q11, q0
    vqsub.u16   q10, q10, q1            @ the exponent less one, or zero
    vqsub.u16   q11, q11, q1
    vorr.i16    q12, #0x4000
    vorr.i16    q13, #0x4000
    vsub.i16    q8, q8, q10             @ leaves the implicit bit if there is one
    vsub.i16    q9, q9, q11
    vshr.u16    q10, q10, #3
    vshr.u16    q11, q11, #3
    vbit        q12, q8, q2
    vbit        q13, q9, q2
    vorr        q10, q10, q12
    vorr        q11, q11, q13
    vbic.i16    q8, #0x8000
    vbic.i16    q9, #0x8000
    vshll.i16   q4, d20, #16
    vshll.i16   q5, d21, #16
    vshll.i16   q6, d22, #16
    vshll.i16   q7, d23, #16
.endm

@ Completes a product with split scales in q12 to q15. Only the conversion can round.
.macro lut_apply_powers
  .irp q, q12, q13, q14, q15
    vcvt.f32.s32 \q, \q, #25
  .endr
    vmul.f32    q12, q12, q4
    vmul.f32    q13, q13, q5
    vmul.f32    q14, q14, q6
    vmul.f32    q15, q15, q7
.endm

@ Adds q12 to q15, times a token's scale, to the 16 running sums at r9. vmla is not fused.
.macro lut_accumulate scale
    add         r12, r9, #32
    vld1.32     {{d20-d23}}, [r9:128]
    vmla.f32    q10, q12, \scale
    vmla.f32    q11, q13, \scale
    vld1.32     {{d24-d27}}, [r12:128]
    vmla.f32    q12, q14, \scale
    vmla.f32    q13, q15, \scale
    vst1.32     {{d20-d23}}, [r9:128]!
    vst1.32     {{d24-d27}}, [r9:128]!
.endm

.macro lut_scale_token offset, scale
    add         r12, r8, #\offset
    vld1.16     {{d20-d23}}, [r12:128]
    vmull.s16   q12, d20, d16
    vmull.s16   q13, d21, d17
    vmull.s16   q14, d22, d18
    vmull.s16   q15, d23, d19
    lut_apply_powers
    lut_accumulate \scale
.endm

@ Applies one sub-block's scales (to q0 to q3) and mins (to q4 and q5) for 16 rows: 11 operations.
@ The 16-bit sums by min are at most 16 x 15 x 127.
.macro lut_sub_block half_sum
    vld1.8      {{d16, d17}}, [r6], r12
    vld1.16     {{d18-d21}}, [r7:128], lr
    vdup.8      d14, \half_sum
    vand        q11, q8, q15
    vshr.u8     q8, q8, #4
    vmovl.u8    q12, d22
    vmovl.u8    q13, d23
    vmlal.s8    q4, d16, d14
    vmlal.s8    q5, d17, d14
    vmlal.s16   q0, d18, d24
    vmlal.s16   q1, d19, d25
    vmlal.s16   q2, d20, d26
    vmlal.s16   q3, d21, d27
.endm

@ Finishes a sub-scaled block for one token and the 16 rows from row r5. r8 points to the block's
@ sub-scales.
.macro lut_sub_scale_token summary, offset
    add         r6, r8, r5
    add         r7, r11, r5, lsl #1
    add         r7, r7, #\offset
    add         r12, \summary, #{half_sums}
    vld1.8      {{d12, d13}}, [r12:128]
    mov         r12, #32
    mov         lr, #64 * {tokens}
    vmov.i8     q15, #15
  .irp q, q0, q1, q2, q3, q4, q5
    vmov.i8     \q, #0
  .endr
  .irp d, d12, d13
    .irp lane, 0, 1, 2, 3, 4, 5, 6, 7
      lut_sub_block \d[\lane]
    .endr
  .endr
    ldr         r12, [\summary, #{step}]
    lsl         r12, r12, #1
    vdup.16     d14, r12
    vldr        d15, [\summary, #{scale}]
    add         r6, r11, #1024 * {tokens}
    add         r6, r6, r5, lsl #2
    vmull.s16   q8, d8, d14
    vmull.s16   q9, d9, d14
    vmull.s16   q10, d10, d14
    vmull.s16   q11, d11, d14
    vld1.32     {{d24-d27}}, [r6:128]!
    vld1.32     {{d28-d31}}, [r6:128]
    add         r6, r6, #96
  .irp q, q0, q1, q2, q3, q8, q9, q10, q11
    vcvt.f32.s32 \q, \q
  .endr
    vmul.f32    q12, q12, q0
    vmul.f32    q13, q13, q1
    vmul.f32    q14, q14, q2
    vmul.f32    q15, q15, q3
    vld1.32     {{d0-d3}}, [r6:128]!
    vld1.32     {{d4-d7}}, [r6:128]
    vmls.f32    q12, q8, q0
    vmls.f32    q13, q9, q1
    vmls.f32    q14, q10, q2
    vmls.f32    q15, q11, q3
    lut_accumulate d15[0]
.endm

@ Applies an operation to every 16 running sums (at r9) and their place in the output (at r8).
.macro lut_each_output operation
    ldr         r6, [r0, #{output}]
    ldr         r7, [r0, #{output_stride}]
    mov         r9, r10
  .irp half, 0, 64
    add         r8, r6, #\half
    \operation
    .if {tokens} == 2
      add       r8, r6, #\half
      add       r8, r8, r7, lsl #2
      \operation
    .endif
  .endr
.endm

.macro lut_resume
    vld1.32     {{d0-d3}}, [r8]!
    vld1.32     {{d4-d7}}, [r8]
    vst1.32     {{d0-d3}}, [r9:128]!
    vst1.32     {{d4-d7}}, [r9:128]!
.endm

@ Adding zero times a sum turns an infinity into NaN.
.macro lut_finish
    vld1.32     {{d0-d3}}, [r9:128]!
    vld1.32     {{d4-d7}}, [r9:128]!
  .irp q, q0, q1, q2, q3
    vmla.f32    \q, \q, q15
  .endr
    vst1.32     {{d0-d3}}, [r8]!
    vst1.32     {{d4-d7}}, [r8]
.endm

    push        {{r4-r11, lr}}
    sub         sp, sp, #32 + {tokens} * 192 + {sub_scaled} * ({tokens} * 960 + 256)
    add         r10, sp, #31
    bic         r10, r10, #15
    add         r11, r10, #128 * {tokens}
    str         r1, [r10, #-4]

    @ Prefetch the first lines. The previous call has done so only if its weights ended where these start.
    ldr         r5, [r0, #{weights}]
8:  pld         [r5]
    add         r5, r5, #32
    subs        r1, r1, #32
    bgt         8b

    ldrb        r5, [r0, #{resume}]
    cmp         r5, #0
    beq         2f
    lut_each_output lut_resume
    b           3f
2:  vmov.i8     q0, #0
    vmov.i8     q1, #0
    mov         r9, r10
  .rept 4 * {tokens}
    vst1.32     {{d0-d3}}, [r9:128]!
  .endr
3:  ldr         r1, [r0, #{weights}]
    ldr         r2, [r0, #{prepared}]
    ldr         r3, [r0, #{prepared_stride}]
    ldr         r4, [r0, #{blocks}]
    add         r3, r2, r3

4:  @ Each block. The loads run one step ahead, and end on its scales and its summary.
    add         r6, r2, #{summary_at}
    add         r7, r3, #{summary_at}
    add         r6, r6, #{bias} + {sub_scaled} * ({sub_biases} - {bias})
    add         r7, r7, #{bias} + {sub_scaled} * ({sub_biases} - {bias})
    ldr         lr, [r10, #-4]
    vld1.8      {{d16-d19}}, [r1]!
    vld1.8      {{d28, d29}}, [r2:128]!
    pld         [r1, lr]
    vmov.i8     q15, #15
    mov         r8, r11
    mov         r5, #{code_bytes} / 4 - 1 + {sub_scaled}
    vand        q10, q8, q15
    vand        q11, q9, q15
  .if {sub_scaled}
5:  lut_load_biases
    lut_octet   1
    lut_store_entries
    subs        r5, r5, #1
    bne         5b
  .else
    lut_load_biases
    lut_octet   1
5:  lut_octet   0
    subs        r5, r5, #1
    bne         5b
    lut_store_entries
  .endif
    sub         r2, r2, #16
    lut_f16_masks
    mov         r9, r10

  .if {sub_scaled}
    cmp         lr, #0
    beq         9f
    add         r12, r1, lr
    .irp line, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448, 480
      pld       [r12, #\line]
    .endr
9:  add         r1, r1, #512 - 32
    mov         r5, #4
6:  lut_split_scales
    vmovl.u16   q12, d16
    vmovl.u16   q13, d17
    vmovl.u16   q14, d18
    vmovl.u16   q15, d19
    lut_apply_powers
    vst1.32     {{d24-d27}}, [r8:128]!
    vst1.32     {{d28-d31}}, [r8:128]!
    subs        r5, r5, #1
    bne         6b
    sub         r8, r1, #512 + 128
7:  lut_sub_scale_token r2, 0
    .if {tokens} == 2
      lut_sub_scale_token r3, 64
    .endif
    eors        r5, r5, #16
    bne         7b
  .else
    add         r6, r2, #{scale}
    vld1.32     {{d6[0]}}, [r6:32]
    .if {tokens} == 2
      add       r6, r3, #{scale}
      vld1.32   {{d6[1]}}, [r6:32]
    .endif
    mov         r8, r11
    .irp half, 0, 32
      lut_split_scales (1-\half/32)
      lut_scale_token \half, d6[0]
      .if {tokens} == 2
        lut_scale_token \half+64, d6[1]
      .endif
    .endr
  .endif
    add         r2, r2, #{summary_bytes}
    add         r3, r3, #{summary_bytes}
    subs        r4, r4, #1
    bne         4b

    vmov.i8     q15, #0
    lut_each_output lut_finish
    add         sp, sp, #32 + {tokens} * 192 + {sub_scaled} * ({tokens} * 960 + 256)
    pop         {{r4-r11, lr}}

@ The template is assembled once for each format and token count.
.irp name, look_up, add, table, octet, load_biases, store_entries, f16_masks, split_scales
  .purgem lut_\name
.endr
.irp name, apply_powers, accumulate, scale_token, sub_block, sub_scale_token, each_output
  .purgem lut_\name
.endr
.purgem lut_resume
.purgem lut_finish
