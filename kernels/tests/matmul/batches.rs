//! Batches as runtimes have them: prepared in parts, listed, and longer than their buffer.

use std::sync::Arc;

use lowbit::{Activations, Cpu, Kernel, Layout, Matrix, Outputs, Preparation, Tokens};
use lowbit_vectors::matmul::Loading;
use lowbit_vectors::{Input, Rng, UNWRITTEN, Weights};

use crate::problem::Problem;
use crate::support::guarded::{Guarded, TIGHT};
use crate::support::{
    assert_refused, assert_same_bits, cpus, cpus_for_large_cases, drawn, for_all_kernels, forms,
    load, some_kernels,
};

/// Some rows of a matrix, and tokens that come from and go to listed rows, or else the first ones.
#[derive(Clone, Debug)]
struct Case {
    shape: [usize; 3],
    first_row: usize,
    from: Option<Vec<u32>>,
    to: Option<Vec<u32>>,
    parts: usize,
    /// The tokens that a stream's buffer holds.
    room: usize,
    seed: u64,
}

impl Case {
    fn random(kernel: Kernel, rng: &mut Rng) -> Self {
        let block_len = kernel.format().block_len();
        let [rows, cols, batch] = rng.pick(&[[100, 768, 11], [40, 256, 70], [70, 2304, 3]]);
        let (rows, batch) = (rng.within(0..=rows), rng.within(0..=batch));
        let from = Vec::from_iter((0..batch).map(|_| rng.below(batch) as u32));
        let to = Vec::from_iter((0..batch).map(|token| (3 * token + rng.below(3)) as u32));
        Self {
            shape: [rows, block_len * rng.within(1..=cols / block_len), batch],
            first_row: rng.below(2) * rng.below(rows + 1),
            from: rng.one_in(2).then_some(from),
            to: rng.one_in(2).then_some(to),
            parts: rng.pick(&[1, 2, 3, 4, 6, 65]),
            room: rng.pick(&[1, 5, 64]),
            seed: rng.bits(),
        }
    }

    fn tokens<'a>(&'a self, input: &'a [f32]) -> Tokens<'a> {
        let [_, cols, batch] = self.shape;
        let all = Tokens::new(input, batch, cols);
        self.from.as_ref().map_or(all, |rows| Tokens::listed(input, rows, cols))
    }

    fn outputs<'a>(&'a self, output: &'a mut [f32]) -> Outputs<'a> {
        let outputs = Outputs::new(output, self.shape[0] + 1);
        match &self.to {
            Some(rows) => outputs.listed(rows),
            None => outputs,
        }
    }

    /// The shortest output, given every token's results for every row.
    fn expected(&self, results: &[f32]) -> Vec<f32> {
        let ([rows, _, batch], mut output) = (self.shape, Vec::new());
        let row = |list: &Option<Vec<u32>>, token| {
            list.as_ref().map_or(token, |list| list[token] as usize)
        };
        for token in 0..batch {
            output.resize(row(&self.to, token) * (rows + 1), UNWRITTEN);
            output.extend(&results[row(&self.from, token) * rows..][self.first_row..rows]);
        }
        output
    }
}

/// Runs `multiply` on every kernel, form and tier, with some outliers among the activations.
fn check(multiply: impl Fn(&Case, Matrix<&[u8]>, Tokens<'_>, &mut [f32])) {
    let cases = |kernel| drawn(move |rng| Case::random(kernel, rng));
    for_all_kernels(5, cases, |kernel, case| {
        let mut problem =
            Problem::new(kernel, case.shape, (Weights::Random, Input::Gaussian), case.seed);
        problem.input.iter_mut().step_by(701).for_each(|value| *value *= 100.0);
        let results = problem.reference();
        let (expected, input) = (case.expected(&results), Guarded::copy_of(&problem.input, TIGHT));
        for (cpu, loading) in cpus_for_large_cases()
            .into_iter()
            .flat_map(|cpu| forms(problem.layout(cpu)).map(move |form| (cpu, form)))
        {
            let matrix = pack(problem.layout(cpu), &problem.weights, loading);
            let view = matrix.view().into_slice(case.first_row..matrix.rows()).unwrap();
            let mut output = Guarded::filled(UNWRITTEN, expected.len(), TIGHT);
            multiply(&case, view, case.tokens(&input), &mut output);
            assert_same_bits(&output, &expected, format!("{kernel}, {loading:?} on {cpu:?}"));
        }
    });
}

fn pack(layout: Layout, raw: &[u8], loading: Loading) -> Matrix<Guarded<u8>> {
    match loading {
        Loading::Raw => Matrix::raw(layout, Guarded::copy_of(raw, TIGHT)),
        _ => Matrix::pack(layout, raw, Guarded::filled(0xa5, layout.packed_bytes(), TIGHT)),
    }
    .unwrap()
}

fn buffer(weights: Matrix<&[u8]>, batch: usize) -> Guarded<u8> {
    Guarded::filled(0xa5, weights.layout().activation_bytes(batch).unwrap(), TIGHT)
}

#[test]
fn parts_of_a_preparation_and_of_a_product_give_the_reference() {
    check(|case, weights, tokens, output| {
        let mut buffer = buffer(weights, tokens.batch());
        let mut preparation = Preparation::new(weights.layout(), tokens, &mut buffer).unwrap();
        // The last goes first, so that one which spills over would be seen.
        Vec::from_iter(preparation.split(case.parts)).into_iter().rev().for_each(|part| part.run());
        let (activations, mut end) = (preparation.finish(), 0);
        for part in 0..case.parts {
            let rows = weights.part_rows(part, case.parts).unwrap();
            assert_eq!(rows.start, end);
            let written = |output: &[f32]| {
                output.iter().filter(|x| x.to_bits() != UNWRITTEN.to_bits()).count()
            };
            let before = written(output);
            let product = weights.product_into(&activations, case.outputs(output)).unwrap();
            product.part(part, case.parts).unwrap().run();
            assert_eq!(written(output) - before, rows.len() * tokens.batch());
            end = rows.end;
        }
        assert_eq!(end, weights.rows());
    });
}

#[test]
fn a_stream_gives_the_reference_with_any_buffer_and_parts() {
    check(|case, weights, tokens, output| {
        for part in weights.stream(tokens, case.outputs(output)).unwrap().split(case.parts) {
            part.run(&mut buffer(weights, case.room)).unwrap();
        }
    });
}

/// x86 expands the weights for these. There are two bands and a few tokens over, the rows start and end within
/// a tile, and a small L2 cuts the columns into slabs.
#[test]
fn a_long_batch_gives_the_reference_whatever_the_cache() {
    let shape @ [rows, cols, batch] = [75, 1536, 103];
    for kernel in some_kernels() {
        let mut problem = Problem::plain(kernel, 7, cols, batch);
        problem.input.iter_mut().step_by(7001).for_each(|value| *value *= 100.0);
        let results = problem.repeat_to(rows);
        for cpu in cpus_for_large_cases() {
            let listed = Vec::from_iter((0..batch as u32).map(|token| 2 * token));
            for (l2_bytes, to) in [(0, Some(listed)), (1, None)] {
                let case =
                    Case { shape, first_row: 3, from: None, to, parts: 1, room: batch, seed: 0 };
                let matrix = pack(
                    problem.layout(cpu.with_caches(0, l2_bytes)),
                    &problem.weights,
                    Loading::Packed,
                );
                let (view, expected) =
                    (matrix.slice(case.first_row..rows).unwrap(), case.expected(&results));
                let mut output = Guarded::filled(UNWRITTEN, expected.len(), TIGHT);
                problem.with_activations(cpu, |activations| {
                    view.product_into(activations, case.outputs(&mut output)).unwrap().run();
                });
                assert_same_bits(&output, &expected, format!("{kernel} on {:?}", view.layout()));
            }
        }
    }
}

#[test]
fn a_part_writes_the_rows_that_it_names_and_no_others() {
    let problem = Problem::plain(Kernel::Q1_0_LUT, 200, 128, 1);
    let matrix = load(problem.layout(Cpu::detect()), &problem.weights, Loading::Packed, TIGHT);
    let weights = matrix.slice(3..200).unwrap();
    problem.with_activations(Cpu::detect(), |activations| {
        for (part, parts) in [(0, 1), (1, 3), (2, 3), (0, usize::MAX), (99, 100)] {
            let mut output = [UNWRITTEN; 197];
            weights
                .product(activations, &mut output, 197)
                .unwrap()
                .part(part, parts)
                .unwrap()
                .run();
            let written = (0..197).filter(|&row| output[row] != UNWRITTEN);
            assert!(written.eq(weights.part_rows(part, parts).unwrap()), "{part} of {parts}");
        }
    });
}

#[test]
fn kernels_that_share_activations_give_their_own_bits_and_the_others_refuse() {
    for cpu in cpus() {
        for &kernel in Kernel::ALL {
            let problem = Problem::plain(kernel, 3, 512, 2);
            let (layout, expected) = (problem.layout(cpu), problem.reference());
            let matrix = load(layout, &problem.weights, Loading::Packed, TIGHT);
            for &other in Kernel::ALL {
                let theirs = Layout::new(cpu, other, 0, 512).unwrap();
                let mut buffer = vec![0; theirs.activation_bytes(2).unwrap()];
                let activations =
                    Activations::prepare(theirs, &problem.input, &mut buffer).unwrap();
                let mut output = [UNWRITTEN; 6];
                let outcome = matrix.mul(&activations, &mut output);
                assert!(other != kernel || layout.shares_activations(&theirs));
                if layout.shares_activations(&theirs) {
                    assert_same_bits(
                        &output,
                        &expected,
                        format!("{kernel} after {other} on {cpu:?}"),
                    );
                } else {
                    assert_refused!(outcome, ActivationsMismatch);
                }
            }
        }
    }
}

#[test]
fn an_expert_outlives_the_view_and_storage_can_change_its_type() {
    let problem = Problem::plain(Kernel::Q2_K_LUT, 30, 256, 1);
    let layout = problem.layout(Cpu::detect());
    let stack = Matrix::pack(layout, &problem.weights, vec![0; layout.packed_bytes()]).unwrap();
    let stack = stack.map_storage(Arc::<[u8]>::from);
    let experts = Vec::from_iter((0..3).map(|index| stack.view().into_expert(index, 3).unwrap()));
    let mut output = [UNWRITTEN; 30];
    problem.with_activations(layout.cpu(), |activations| {
        for (expert, output) in experts.iter().zip(output.chunks_mut(10)) {
            expert.mul(activations, output).unwrap();
        }
    });
    assert_same_bits(&output, &problem.reference(), "experts");
    assert_refused!(stack.view().into_expert(3, 3), OutOfRange);
    assert_refused!(stack.view().map_storage(|bytes| &bytes[1..]).into_slice(0..1), TooSmall);
}

#[test]
fn bad_lists_parts_and_buffers_are_refused_before_anything_is_written() {
    let problem = Problem::plain(Kernel::Q1_0_LUT, 5, 128, 2);
    let matrix = load(problem.layout(Cpu::detect()), &problem.weights, Loading::Packed, TIGHT);
    let (weights, input, mut output) = (matrix.view(), &problem.input[..], [UNWRITTEN; 19]);
    let (tokens, mut buffer) = (Tokens::new(input, 2, 128), buffer(weights, 1));
    let mut prepare = |tokens| Preparation::new(weights.layout(), tokens, &mut buffer).map(drop);
    assert_refused!(prepare(Tokens::listed(input, &[2], 128)), OutOfRange);
    assert_refused!(prepare(Tokens::listed(input, &[u32::MAX], usize::MAX)), OutOfRange);
    assert_refused!(prepare(Tokens::listed(input, &[0], 127)), TooSmall);
    assert_refused!(prepare(tokens), TooSmall);

    let mut stream =
        |rows| weights.stream(tokens, Outputs::new(&mut output, 5).listed(rows)).map(drop);
    assert_refused!(stream(&[0]), Length);
    assert_refused!(stream(&[1, 1]), Invalid);
    assert_refused!(stream(&[1, 0]), Invalid);
    assert_refused!(stream(&[0, 3]), OutOfRange);
    assert_eq!(stream(&[0, 2]), Ok(()));
    let stream = weights.stream(tokens, Outputs::new(&mut output, 5)).unwrap();
    assert_refused!(stream.run(&mut buffer[1..]), TooSmall);
    assert_refused!(
        weights.stream(tokens, Outputs::new(&mut output, 5)).unwrap().part(2, 2),
        OutOfRange
    );
    assert_refused!(weights.part_rows(0, 0), OutOfRange);
    assert_eq!(output, [UNWRITTEN; 19]);
}
