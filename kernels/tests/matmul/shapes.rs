//! Shapes chosen to reach every inner loop, every tail and every level of the driver's blocking.

use lowbit::{Kernel, Layout, Matrix};
use lowbit_vectors::{Input, UNWRITTEN, Weights};

use crate::problem::Problem;
use crate::support::guarded::{Edge, TIGHT};
use crate::support::{
    assert_same_bits, cpus, cpus_for_large_cases, forms, is_thorough, load, some_kernels,
};

#[test]
fn every_batch_size_and_every_short_row() {
    for &kernel in Kernel::ALL {
        let block_len = kernel.format().block_len();
        let batches = (1..=17).map(|batch| (2, batch));
        let widths = (1..=9).flat_map(|blocks| [(blocks, 1), (blocks, 2)]);
        for (blocks, batch) in batches.chain(widths) {
            // A whole tile of any tier, and a partial one.
            let mut problem = Problem::plain(kernel, 11, blocks * block_len, batch);
            let expected = problem.repeat_to(67);
            problem.check(&cpus_for_large_cases(), TIGHT, &expected);
        }
    }
}

#[test]
fn odd_row_counts() {
    for &kernel in Kernel::ALL {
        for rows in [1, 7, 31, 33, 53] {
            Problem::plain(kernel, rows, 256, 1).agreed();
            Problem::plain(kernel, rows, 256, 3).agreed();
        }
    }
}

/// What could go wrong is the driver's, so a short run makes do with some of the kernels.
#[test]
fn the_odd_row_count_of_a_real_head() {
    for kernel in some_kernels() {
        let mut problem = Problem::plain(kernel, 61, kernel.format().block_len(), 1);
        let expected = problem.repeat_to(151_669);
        problem.check(&cpus_for_large_cases(), TIGHT, &expected);
    }
}

/// A batch meets panels of rows, a band of tokens at a time. All but a band's first few tokens meet them
/// in strips of columns, whose sums resume from the output.
#[test]
fn wide_batches_span_several_strips_panels_and_bands() {
    for &kernel in Kernel::ALL {
        let shapes = [
            (263, 10_496, 5, Weights::Random),
            (67, 4864, 11, Weights::Wild),
            (5, 16_384, 4, Weights::Wild),
            (5, 9216, 49, Weights::Random),
        ];
        for (rows, cols, batch, weights) in shapes {
            let mut problem = Problem::new(kernel, [5, cols, batch], (weights, Input::Spiky), 1);
            let expected = problem.repeat_to(rows);
            problem.check(&cpus_for_large_cases(), TIGHT, &expected);
        }
    }
}

#[test]
fn weights_at_every_byte_offset() {
    for &kernel in Kernel::ALL {
        let problem = Problem::plain(kernel, 17, kernel.format().block_len(), 2);
        let expected = problem.reference();
        for edge in (0..16).flat_map(|gap| [Edge::End(gap), Edge::Start(gap)]) {
            problem.check(&cpus_for_large_cases(), edge, &expected);
        }
    }
}

#[test]
fn the_parts_of_a_split_write_each_row_once() {
    for (&kernel, rows) in
        Kernel::ALL.iter().flat_map(|kernel| [16, 34, 130].map(|rows| (kernel, rows)))
    {
        let problem = Problem::plain(kernel, rows, kernel.format().block_len(), 2);
        let expected = problem.reference();
        for (cpu, form) in cpus_for_large_cases()
            .into_iter()
            .flat_map(|cpu| forms(problem.layout(cpu)).map(move |form| (cpu, form)))
        {
            let matrix = load(problem.layout(cpu), &problem.weights, form, TIGHT);
            for parts in if rows > 64 { 2..=5 } else { 1..=65 } {
                let output = problem.with_activations(cpu, |activations| {
                    let mut merged = vec![UNWRITTEN; expected.len()];
                    for index in 0..parts {
                        let mut alone = vec![UNWRITTEN; expected.len()];
                        let product = matrix.product(activations, &mut alone, rows).unwrap();
                        let Some(part) = product.split(parts).nth(index) else { break };
                        part.run();
                        for (merged, value) in
                            merged.iter_mut().zip(alone).filter(|pair| pair.1 != UNWRITTEN)
                        {
                            assert_eq!(
                                *merged, UNWRITTEN,
                                "two of {parts} parts overlap: {matrix:?}"
                            );
                            *merged = value;
                        }
                    }
                    merged
                });
                assert_same_bits(&output, &expected, format!("{matrix:?} in {parts} parts"));
            }
        }
    }
}

#[test]
fn a_matrix_too_large_for_its_slice_or_for_32_bits_is_refused() {
    for (&kernel, cpu) in
        Kernel::ALL.iter().flat_map(|kernel| cpus().into_iter().map(move |cpu| (kernel, cpu)))
    {
        let bytes = 65_536 * kernel.format().row_bytes(65_536).unwrap() as u64;
        let Ok(layout) = Layout::new(cpu, kernel, 65_536, 65_536) else {
            assert!(bytes > isize::MAX as u64, "{kernel} fits, but was refused");
            continue;
        };
        assert_eq!(layout.raw_bytes() as u64, bytes);
        assert!(Matrix::raw(layout, [0; 64]).is_err());
        assert!(Matrix::pack(layout, &[], [0; 64]).is_err());
        assert!(Matrix::zeroed(layout, [0; 64]).is_err());
    }
}

/// It has more than 2^31 weights. Only a thorough run multiplies all of them.
#[test]
fn the_last_rows_of_a_huge_head_are_right() {
    const ROWS: usize = 248_320;
    let mut storage = Vec::new();
    for kernel in [Kernel::Q1_0_LUT, Kernel::Q1_0_ADDSUB] {
        let last = Problem::plain(kernel, 3, 12_288, 1);
        for cpu in cpus_for_large_cases() {
            let layout = Layout::new(cpu, kernel, ROWS, last.cols).unwrap();
            if storage.len() < layout.packed_bytes() {
                storage = vec![0; layout.packed_bytes()];
            }
            let matrix = if kernel.runs_raw() { Matrix::raw } else { Matrix::zeroed };
            let mut matrix = matrix(layout, &mut storage[..]).unwrap();
            matrix.set_rows(ROWS - 3, &last.weights).unwrap();

            let mut output = vec![UNWRITTEN; ROWS];
            last.with_activations(cpu, |activations| {
                let first = if is_thorough() { 0 } else { ROWS - 100 };
                matrix.slice(first..ROWS).unwrap().mul(activations, &mut output[first..]).unwrap();
            });
            assert_same_bits(&output[ROWS - 3..], &last.reference(), format!("{matrix:?}"));
            let mut row = vec![0; last.row_bytes()];
            matrix.read_row(ROWS - 1, &mut row).unwrap();
            assert!(last.weights.ends_with(&row));
        }
    }
}
