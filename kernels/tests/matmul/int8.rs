//! What is particular to `q8_0.dot`, `int8.dot` and `q1_0.addsub`.

use lowbit::{Kernel, Layout, Matrix};
use lowbit_vectors::Rng;

use crate::problem::Problem;
use crate::support::{assert_refused, cpus, cpus_for_large_cases};

const KERNELS: [Kernel; 2] = [Kernel::Q8_0_DOT, Kernel::Q1_0_ADDSUB];
const ONE: u16 = 0x3c00;

fn set_scales(problem: &mut Problem, mut scale: impl FnMut(usize) -> u16) {
    let blocks = problem.weights.chunks_mut(problem.kernel.format().block_bytes());
    for (index, block) in blocks.enumerate() {
        block[..2].copy_from_slice(&scale(index).to_le_bytes());
    }
}

/// ARMv7 widens the scales by hand. Each sign and exponent comes with the mantissas at both ends.
#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn every_exponent_of_a_scale_is_used_as_stored() {
    const MANTISSAS: [u16; 7] = [0, 1, 2, 0x155, 0x200, 0x3fe, 0x3ff];
    for kernel in KERNELS {
        let mut problem = Problem::plain(kernel, 64 * 7, kernel.format().block_len(), 3);
        set_scales(&mut problem, |row| ((row / 7) as u16) << 10 | MANTISSAS[row % 7]);
        problem.agreed();
    }
}

/// The least weight scales meet activations on both sides of the floor, down to subnormal ones.
#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn no_result_is_subnormal() {
    for kernel in KERNELS {
        for exponent in [-60, -68, -70, -72, -76, -100, -126] {
            let mut problem = Problem::plain(kernel, 33, 256, 3);
            set_scales(&mut problem, |index| [0x0001, 0x8001, 0x0003][index % 3]);
            let factor = f32::from_bits(((127 + exponent) as u32) << 23);
            problem.input.iter_mut().for_each(|value| *value *= factor);
            let output = problem.agreed();
            assert!(!output.iter().any(|value| value.is_subnormal()), "{kernel}, 2^{exponent}");
            assert!(exponent < -70 || problem.error_of(&output) < 1e-4, "{kernel}, 2^{exponent}");
        }
    }
}

/// With 127 in each group the scale is 1, so nothing but the ties is rounded.
#[test]
fn integer_activations_are_exact_and_ties_go_to_even() {
    let ties = [(0.5, 0.0), (1.5, 2.0), (2.5, 2.0), (-2.5, -2.0), (0.499_999_97, 0.0)];
    for kernel in KERNELS {
        let (mut problem, rng) = (Problem::plain(kernel, 19, 128, 3), &mut Rng::new(3));
        set_scales(&mut problem, |_| ONE);
        problem.input.fill_with(|| rng.below(255) as f32 - 127.0);
        let place = |pick: fn(&(f32, f32)) -> f32, problem: &mut Problem| {
            for group in problem.input.chunks_mut(32) {
                group[..5].copy_from_slice(&ties.each_ref().map(pick));
                group[31] = -127.0;
            }
        };
        place(|tie| tie.1, &mut problem);
        let exact = problem.exact();
        place(|tie| tie.0, &mut problem);
        assert_eq!(
            problem.agreed().into_iter().map(f64::from).collect::<Vec<_>>(),
            exact,
            "{kernel}"
        );
    }
}

/// Every 16-bit pair of products is at its bound, with each combination of signs.
#[test]
fn the_largest_products_do_not_saturate() {
    let mut problem = Problem::plain(Kernel::Q8_0_DOT, 4, 32, 4);
    let signs = |pattern: usize, column: usize| pattern >> (column % 2) & 1 == 1;
    for (row, block) in problem.weights.chunks_mut(34).enumerate() {
        for (column, weight) in block[2..].iter_mut().enumerate() {
            *weight = if signs(row, column) { 0x80 } else { 0x7f };
        }
    }
    set_scales(&mut problem, |_| ONE);
    for (index, value) in problem.input.iter_mut().enumerate() {
        *value = if signs(index / 32, index) { -127.0 } else { 127.0 };
    }
    assert_eq!(problem.error_of(&problem.agreed()), 0.0);
}

#[test]
fn separate_values_and_scales_give_the_same_matrix() {
    let (rows, cols) = (37, 576);
    let mut problem = Problem::plain(Kernel::INT8_DOT, rows, cols, 1);
    let scales = Vec::from_iter((0..rows).map(|row| 0.1 + row as f32));
    for (index, block) in problem.weights.chunks_mut(36).enumerate() {
        block[..4].copy_from_slice(&scales[index / (cols / 32)].to_le_bytes());
    }
    let bytes = problem.weights.chunks(36).flat_map(|block| &block[4..]);
    let values = Vec::from_iter(bytes.map(|&byte| byte as i8));
    for cpu in cpus_for_large_cases() {
        let layout = problem.layout(cpu);
        let storage = || vec![0; layout.packed_bytes()];
        let packed = Matrix::pack(layout, &problem.weights, storage()).unwrap().into_storage();
        let mut matrix = Matrix::zeroed(layout, storage()).unwrap();
        for part in [21..rows, 0..0, 0..21] {
            let values = &values[part.start * cols..part.end * cols];
            matrix.set_scaled_rows(part.start, values, &scales[part]).unwrap();
        }
        assert!(matrix.into_storage() == packed, "{cpu:?}");
    }
}

#[test]
fn values_and_scales_that_do_not_fit_are_refused() {
    for cpu in cpus() {
        let zeroed = |kernel| {
            let layout = Layout::new(cpu, kernel, 2, 128).unwrap();
            Matrix::zeroed(layout, vec![0; layout.packed_bytes()]).unwrap()
        };
        let (mut matrix, values, scales) = (zeroed(Kernel::INT8_DOT), [1; 256], [1.0; 2]);
        assert_refused!(matrix.set_scaled_rows(0, &values[32..], &scales), Length);
        assert_refused!(matrix.set_scaled_rows(0, &values, &scales[1..]), Length);
        assert_refused!(matrix.set_scaled_rows(1, &values, &scales), OutOfRange);
        assert_refused!(matrix.set_scaled_rows(usize::MAX, &values, &scales), OutOfRange);
        assert!(matrix.into_storage() == zeroed(Kernel::INT8_DOT).into_storage());
        assert_refused!(zeroed(Kernel::Q8_0_DOT).set_scaled_rows(0, &values, &scales), Invalid);
    }
}
