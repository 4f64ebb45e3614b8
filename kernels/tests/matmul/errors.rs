//! Wrong sizes and mismatched data give typed errors, before anything is written.

use std::cell::Cell;

use lowbit::{Activations, Cpu, Error, Kernel, Layout, Matrix, Preparation, Tier, Tokens};
use lowbit_vectors::UNWRITTEN;
use proptest::prelude::*;

use crate::problem::Problem;
use crate::support::{assert_refused, cpus, for_all};

const ROWS: usize = 6;
const COLS: usize = 256;
const JUNK: u8 = 0x5a;

fn for_each_layout(test: impl Fn(&Problem, Layout)) {
    for &kernel in Kernel::ALL {
        let problem = Problem::plain(kernel, ROWS, COLS, 2);
        cpus().into_iter().for_each(|cpu| test(&problem, problem.layout(cpu)));
    }
}

fn pack(problem: &Problem, layout: Layout) -> Matrix<Vec<u8>> {
    Matrix::pack(layout, &problem.weights, vec![0; layout.packed_bytes()]).unwrap()
}

#[test]
fn tiers_that_the_cpu_lacks() {
    for cpu in cpus() {
        for &tier in Tier::ALL.iter().filter(|&&tier| cpu.tiers().all(|own| own != tier)) {
            assert_eq!(cpu.with_tier(tier), Err(Error::TierUnavailable(tier)));
            let held = (cpu.tier(), tier) == (Tier::Avx512, Tier::Avxvnni);
            assert_eq!(cpu.capped(tier), if held { cpu.capped(Tier::Avx2) } else { cpu });
        }
    }
}

#[test]
fn shapes() {
    for_each_layout(|problem, layout| {
        let new = |rows, cols| Layout::new(layout.cpu(), problem.kernel, rows, cols);
        assert_refused!(new(1, 0), Columns);
        if problem.kernel.format().block_len() > 1 {
            assert_refused!(new(1, COLS + 16), Columns);
        }
        assert_refused!(new(usize::MAX, COLS), Overflow);
        assert_refused!(new(usize::MAX / 32, COLS), Overflow);
        assert_refused!(layout.activation_bytes(usize::MAX / 64), Overflow);
    });
}

/// The tests run with overflow checks, so a size that wrapped would panic.
#[test]
fn no_size_overflows_unreported() {
    let size = || (any::<usize>(), 0..usize::BITS).prop_map(|(bits, shift)| bits >> shift);
    for_all(300, (size(), size(), size(), size()), |(rows, cols, batch, stride)| {
        for (&kernel, cpu) in Kernel::ALL.iter().zip(cpus().into_iter().cycle().skip(rows % 3)) {
            let Ok(layout) = Layout::new(cpu, kernel, rows, cols & !255) else { continue };
            assert!(layout.raw_bytes() <= layout.packed_bytes());
            assert!(layout.packed_bytes().max(layout.scratch_bytes()) <= isize::MAX as usize);
            assert!(layout.activation_bytes(batch).ok().is_none_or(|bytes| bytes >= batch));
            assert!(Preparation::new(layout, Tokens::new(&[], batch, stride), &mut []).is_err());
        }
    });
}

#[test]
fn building_a_matrix() {
    for_each_layout(|problem, layout| {
        let (raw, row_bytes) = (&problem.weights[..], problem.row_bytes());
        let mut storage = vec![JUNK; layout.packed_bytes()];
        let mut scratch = vec![JUNK; layout.scratch_bytes()];
        assert_refused!(Matrix::pack(layout, &raw[1..], &mut storage), Length);
        assert_refused!(Matrix::pack(layout, raw, &mut storage[1..]), TooSmall);
        assert_refused!(Matrix::zeroed(layout, &mut storage[1..]), TooSmall);
        assert_refused!(Matrix::pack_in_place(layout, &mut storage[1..], &mut scratch), TooSmall);
        if let Some(short) = scratch.get_mut(1..) {
            assert_refused!(Matrix::pack_in_place(layout, &mut storage, short), TooSmall);
        }
        assert!(storage.iter().chain(&scratch).all(|&byte| byte == JUNK));

        if problem.kernel.runs_raw() {
            assert_refused!(Matrix::raw(layout, &raw[1..]), TooSmall);
        } else {
            assert_refused!(Matrix::raw(layout, raw), NeedsPacking);
        }

        let mut matrix = pack(problem, layout);
        assert_refused!(matrix.set_rows(1, &raw[..row_bytes + 1]), Length);
        assert_refused!(matrix.set_rows(1, raw), OutOfRange);
        assert_refused!(matrix.set_rows(usize::MAX, &raw[..row_bytes]), OutOfRange);
        assert_eq!(matrix.into_storage(), pack(problem, layout).into_storage());
    });
}

#[test]
fn views_and_rows() {
    for_each_layout(|problem, layout| {
        let matrix = pack(problem, layout);
        assert_refused!(matrix.slice(0..ROWS + 1), OutOfRange);
        assert_refused!(matrix.slice(matrix.rows()..1), OutOfRange);
        assert_refused!(matrix.expert(2, 2), OutOfRange);
        assert_refused!(matrix.expert(0, 0), OutOfRange);
        assert_refused!(matrix.expert(0, 4), Invalid);

        let (mut blocks, mut values) = (vec![JUNK; problem.row_bytes()], [UNWRITTEN; COLS]);
        assert_refused!(matrix.read_row(ROWS, &mut blocks), OutOfRange);
        assert_refused!(matrix.expert(0, 2).unwrap().read_row(ROWS / 2, &mut blocks), OutOfRange);
        assert_refused!(matrix.read_row(0, &mut blocks[1..]), Length);
        assert_refused!(matrix.dequantize_row(ROWS, &mut values), OutOfRange);
        assert_refused!(matrix.dequantize_row(0, &mut values[1..]), Length);
        assert!(blocks.iter().all(|&byte| byte == JUNK) && values == [UNWRITTEN; COLS]);
    });
}

#[test]
fn preparing_activations() {
    for_each_layout(|problem, layout| {
        let (input, mut buffer) =
            (&problem.input[..], vec![JUNK; layout.activation_bytes(2).unwrap()]);
        assert_refused!(Activations::prepare(layout, &input[1..], &mut buffer), Length);
        assert_refused!(Activations::prepare(layout, input, &mut buffer[1..]), TooSmall);
        let mut strided = |batch, stride| {
            Preparation::new(layout, Tokens::new(input, batch, stride), &mut buffer).map(drop)
        };
        assert_refused!(strided(2, COLS - 1), TooSmall);
        assert_refused!(strided(2, COLS + 1), TooSmall);
        assert_refused!(strided(3, usize::MAX / 2 + 1), Overflow);
        assert!(buffer.iter().all(|&byte| byte == JUNK));
    });
}

#[test]
fn multiplying() {
    for_each_layout(|problem, layout| {
        let (matrix, mut output) = (pack(problem, layout), [UNWRITTEN; 2 * ROWS]);
        problem.with_activations(layout.cpu(), |activations| {
            assert_refused!(matrix.mul(activations, &mut output[1..]), Length);
            assert_refused!(matrix.product(activations, &mut output, ROWS - 1), TooSmall);
            assert_refused!(matrix.product(activations, &mut output, ROWS + 1), TooSmall);
            assert_refused!(matrix.product(activations, &mut output, usize::MAX), Overflow);
            let product = matrix.product(activations, &mut output, ROWS).unwrap();
            assert_refused!(product.part(2, 2), OutOfRange);
        });
        let Problem { kernel, weights, input, .. } = problem;
        assert_refused!(kernel.reference(&weights[1..], COLS, input, &mut output), Length);
        assert_refused!(kernel.reference(weights, COLS, &input[1..], &mut output), Length);
        assert_refused!(kernel.reference(weights, COLS, input, &mut output[1..]), Length);
        assert_refused!(kernel.reference(weights, 0, input, &mut output), Columns);
        assert_eq!(output, [UNWRITTEN; 2 * ROWS]);
    });
}

#[test]
fn activations_for_another_kernel_tier_or_width() {
    for_each_layout(|problem, layout| {
        let (matrix, mut output) = (pack(problem, layout), [UNWRITTEN; ROWS]);
        let mut refuses = |cpu: Cpu, kernel, cols| {
            Problem::plain(kernel, 0, cols, 1).with_activations(cpu, |activations| {
                assert_refused!(matrix.mul(activations, &mut output), ActivationsMismatch);
            });
        };
        refuses(layout.cpu(), problem.kernel, 2 * COLS);
        let other =
            if problem.kernel == Kernel::Q1_0_LUT { Kernel::Q8_0_DOT } else { Kernel::Q1_0_LUT };
        refuses(layout.cpu(), other, COLS);
        let others = cpus().into_iter().filter(|&cpu| cpu != layout.cpu());
        others.for_each(|cpu| refuses(cpu, problem.kernel, COLS));
        assert_eq!(output, [UNWRITTEN; ROWS]);
    });
}

/// Safe code may lend a long slice when the matrix is made, and a short one later.
#[test]
fn storage_that_shrinks() {
    struct Shrinking<'a>(Cell<&'a [u8]>);
    impl AsRef<[u8]> for Shrinking<'_> {
        fn as_ref(&self) -> &[u8] {
            self.0.take()
        }
    }
    for_each_layout(|problem, layout| {
        let Ok(matrix) = Matrix::raw(layout, Shrinking(Cell::new(&problem.weights))) else {
            return;
        };
        problem.with_activations(layout.cpu(), |activations| {
            assert_refused!(matrix.mul(activations, &mut [0.0; 2 * ROWS]), TooSmall);
            assert_refused!(matrix.view().mul(activations, &mut [0.0; 2 * ROWS]), TooSmall);
        });
    });
}
