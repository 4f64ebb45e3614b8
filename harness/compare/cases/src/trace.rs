//! The traced program's half of a QEMU trace.

use std::hint::black_box;

use anyhow::Result;
use lowbit::Cpu;

use crate::{Case, Step};

// QEMU's log names the function that each block belongs to. The bodies differ so that the two are
// not merged.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn mark_begin() {
    black_box(b'(');
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn mark_end() {
    black_box(b')');
}

/// Under QEMU, detection would find the host's cores. The only tier with two sets of loops is modelled on an
/// in-order core.
pub fn emulated(cpu: Cpu) -> Cpu {
    cpu.with_in_order(true)
}

/// Says on stdout what is about to run, then runs it once between the marks.
pub fn region(engine: &str, case: &Case, step: &mut dyn Step) -> Result<()> {
    let Case { work, rows, cols, batch } = case;
    println!("region {engine} {work} {rows} {cols} {batch} {}", case.multiply_adds());
    mark_begin();
    let outcome = step.run();
    mark_end();
    outcome
}
