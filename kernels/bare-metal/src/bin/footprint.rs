//! Runs the one kernel that `$KERNEL` named at build time, and prints what it takes: the bytes of the
//! program's code and constants, of stack, and of the caller's working buffers.
//!
//! With `KERNEL=none` it runs nothing, which gives the size of the rest of the program.

#![no_std]
#![no_main]

use core::arch::asm;
use core::hint::black_box;

use lowbit::Outputs;
use lowbit::attention::{Attention, Cache, Inputs, Pruning};
use lowbit::deltanet::{self, DeltaNet};
use lowbit::experts::{Choice, FloatMatrix, FloatType, Router};
use lowbit::head::{Head, Query, Selection, Sketch, Token};
use lowbit::ops::{self, Function, Norm, Pairing, Rope};
use lowbit::{Activations, Cpu, Error, Kernel, Layout, Matrix};

/// Not a whole number of tiles, so that the tail is run too.
const ROWS: usize = 70;
const COLS: usize = 2048;
/// Each batch size up to this may have an inner loop of its own.
const MAX_BATCH: usize = 9;
const POSITIONS: usize = 1024;

struct Memory {
    weights: [u8; 288 << 10],
    scratch: [u8; 384 << 10],
    sketch: [u8; 128 << 10],
    halves: [u16; POSITIONS * 128],
    input: [f32; MAX_BATCH * COLS],
    output: [f32; MAX_BATCH * COLS],
}

// SAFETY: every field is an array of numbers.
static mut MEMORY: Memory = unsafe { core::mem::zeroed() };

/// Runs a kernel, and returns the buffer that it needs for one token.
type Work = fn(Cpu, &mut Memory) -> Result<usize, Error>;

const fn is_chosen(name: &str) -> bool {
    let chosen = if let Some(chosen) = option_env!("KERNEL") { chosen } else { "none" };
    chosen.as_bytes().eq_ignore_ascii_case(name.as_bytes())
}

/// Found at compile time, so that it is as if the program had named the constant.
const KERNEL: Option<Kernel> = {
    let mut index = 0;
    while index < Kernel::ALL.len() && !is_chosen(Kernel::ALL[index].name()) {
        index += 1;
    }
    if index < Kernel::ALL.len() { Some(Kernel::ALL[index]) } else { None }
};

const WORK: Work = match KERNEL {
    Some(_) => multiply,
    None if is_chosen("attention") => attend,
    None if is_chosen("head") => score,
    None if is_chosen("deltanet") => recur,
    None if is_chosen("experts") => route,
    None if is_chosen("ops") => operate,
    None if is_chosen("none") => |_, _| Ok(0),
    None => panic!("$KERNEL names no kernel"),
};

fn multiply(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let Memory { weights, scratch, input, output, .. } = memory;
    // The memory holds only half as many rows of F32.
    let rows = if const { is_chosen("f32.dot") } { ROWS / 2 } else { ROWS };
    let layout = Layout::new(cpu, KERNEL.unwrap(), black_box(rows), black_box(COLS))?;
    let matrix = Matrix::pack_in_place(layout, &mut weights[..], scratch)?;
    matrix.dequantize_row(0, &mut output[..COLS])?;
    for batch in 1..=MAX_BATCH {
        let activations = Activations::prepare(layout, &input[..batch * COLS], scratch)?;
        matrix.mul(&activations, &mut output[..batch * rows])?;
    }
    layout.activation_bytes(1)
}

/// 16 query heads of 128 over 8 KV heads, which here share their rows.
fn attend(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let Memory { scratch, halves, input, output, .. } = memory;
    let (attention, cache) = (Attention::new(cpu, 16, 8, 128)?, Cache::f16(halves, 128, 0));
    for pruning in [Pruning::Full, Pruning::Threshold(1e-3), Pruning::Mass(1e-3)] {
        for batch in [1, MAX_BATCH] {
            let mut inputs = Inputs::new(&input[..batch * COLS], cache, cache, POSITIONS / 8);
            inputs.pruning = pruning;
            attention.run(black_box(&inputs), &mut output[..batch * COLS], scratch)?;
        }
    }
    attention.scratch_bytes(POSITIONS, 1)
}

/// A subset, then a shortlist, of a Q8_0 matrix.
fn score(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let Memory { weights, scratch, sketch, input, .. } = memory;
    let layout = Layout::new(cpu, Kernel::Q8_0_DOT, ROWS, COLS)?;
    let subset = Selection::Subset { ids: &[3, 60], keep: &[] };
    let mut most = 0;
    for selection in [subset, Selection::Shortlist { sketch: Sketch::TwoBit, candidates: 8 }] {
        let matrix = Matrix::zeroed(layout, &mut weights[..])?;
        let mut head = Head::new(matrix, black_box(selection), &mut sketch[..])?;
        head.arrange(scratch)?;
        let mut query = Query::new(&input[..COLS]);
        query.extra = &[5];
        head.score(&query, scratch)?.top_k(black_box(&mut [Token::default(); 4]));
        most = most.max(head.scratch_bytes(1)?);
    }
    Ok(most)
}

/// One head of 128.
fn recur(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let Memory { scratch, input, output, .. } = memory;
    let layer = DeltaNet::new(cpu, 1, 1, 128, 128)?;
    let (state, output) = output.split_at_mut(layer.state_len());
    for tokens in [1, MAX_BATCH] {
        let (vectors, gates) = (&input[..tokens * 128], &input[..tokens]);
        let inputs = deltanet::Inputs::new(vectors, vectors, vectors, gates, gates);
        layer.run(black_box(&inputs), state, &mut output[..tokens * 128], scratch)?;
    }
    Ok(layer.scratch_bytes())
}

/// Every operator, on one row.
fn operate(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let (input, row) = (&memory.input[..COLS], &mut memory.output[..COLS]);
    ops::gate(cpu, black_box(Function::Silu), row, input)?;
    ops::normalize(cpu, black_box(Norm::Layer), 1e-5, row)?;
    ops::multiply(cpu, row, input)?;
    ops::softmax(cpu, row, 1.0, Some(input), None)?;
    let (rope, mut speeds) = (black_box(Rope::new(1e4)), [0.0; 32]);
    rope.speeds(None, &mut speeds)?;
    ops::angles(&speeds, black_box(7), rope.gain(), &mut row[..64])?;
    ops::rotate(cpu, black_box(Pairing::Halves), &input[..64], &mut row[..64])?;
    ops::convolve(cpu, black_box(4), &input[..256], &input[..256], Outputs::new(row, 64))?;
    Ok(0)
}

/// A router's product in each type of float, and its choice of 8 experts among 32.
fn route(cpu: Cpu, memory: &mut Memory) -> Result<usize, Error> {
    let Memory { weights, input, output, .. } = memory;
    for (ty, bytes) in [(FloatType::F32, 4), (FloatType::F16, 2), (FloatType::Bf16, 2)] {
        let matrix = FloatMatrix::new(cpu, black_box(ty), 32, COLS, &weights[..32 * COLS * bytes])?;
        for batch in [1, MAX_BATCH] {
            matrix.mul(&input[..batch * COLS], &mut output[..batch * 32])?;
        }
    }
    let mut choices = [Choice::default(); 8];
    black_box(Router::new(32, 8)).route(cpu, &mut output[..32], None, black_box(&mut choices))?;
    Ok(0)
}

// SAFETY: link.ld defines these, and only their addresses are used.
unsafe extern "C" {
    static code_start: u8;
    static code_end: u8;
    static mut stack_limit: u32;
}

/// Paints the free stack, runs `work`, and sees how deep the paint is gone.
#[inline(never)]
fn with_stack_bytes(work: Work, cpu: Cpu, memory: &mut Memory) -> (Result<usize, Error>, usize) {
    const PAINT: u32 = 0x5a5a_a5a5;
    let (limit, top): (*mut u32, usize);
    limit = &raw mut stack_limit;
    // SAFETY: it only reads the stack pointer.
    unsafe { asm!("mov {}, sp", out(reg) top, options(nomem, nostack)) };
    let words = (top - limit.addr()) / 4;
    for word in 0..words {
        // SAFETY: nothing lives below the stack pointer, and there are no interrupts.
        unsafe { limit.add(word).write_volatile(PAINT) };
    }
    let result = black_box(work)(cpu, memory);
    // SAFETY: as above.
    let untouched =
        (0..words).take_while(|&word| unsafe { limit.add(word).read_volatile() } == PAINT);
    (result, 4 * (words - untouched.count()))
}

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let memory = &raw mut MEMORY;
    // SAFETY: `main` runs once, and nothing else names the memory.
    let memory = unsafe { &mut *memory };
    memory.input.fill(1.0);
    // An outlier takes a product down its deepest path.
    memory.input[COLS - 1] = 100.0;
    let (buffer, stack) = with_stack_bytes(WORK, lowbit_bare_metal::cpu(), memory);
    let code = (&raw const code_end).addr() - (&raw const code_start).addr();
    let buffer = buffer.expect("the kernel refused its arguments");
    lowbit_bare_metal::say(format_args!("{code} {stack} {buffer}"));
    0
}
