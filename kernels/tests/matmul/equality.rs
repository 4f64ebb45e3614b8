//! Every tier gives the reference's bits, whatever the shape, view, split, stride and alignment.

use lowbit::{Cpu, Kernel};
use lowbit_vectors::matmul::{Loading, View};
use lowbit_vectors::{Engine, Matmul, Run};

use crate::problem::Problem;
use crate::support::guarded::{Guard, TIGHT};
use crate::support::{assert_same_bits, cpus_for_large_cases, drawn, for_all_kernels, kinds};

#[test]
fn every_tier_gives_the_bits_of_the_reference() {
    let cases = |kernel| (drawn(move |rng| Matmul::random(kernel, rng)), kinds(), Guard::any());
    for_all_kernels(60, cases, |kernel, (case, kinds, guard)| {
        let problem = Problem::new(kernel, [case.rows, case.cols, case.batch], kinds, case.seed);
        let expected = problem.run(case, Engine::Reference, &guard);
        let other = Loading::forms(kernel)
            .find(|&form| (form == Loading::Raw) != (case.loading == Loading::Raw));
        for loading in other.into_iter().chain([case.loading]) {
            for cpu in cpus_for_large_cases() {
                let output = problem.run(Matmul { loading, ..case }, Engine::Tier(cpu), &guard);
                assert_same_bits(&output, &expected, format!("{loading:?} on {cpu:?}"));
            }
        }
    });
}

/// A cold benchmark relies on this. The rows are no whole number of tiles.
#[test]
fn every_copy_of_the_weights_gives_the_same_bits() {
    let (case, guard) = (Matmul::new(Kernel::Q8_0_DOT, [70, 64, 2]), &Guard::at(TIGHT));
    let mut reference = case.load(Engine::Reference, guard).unwrap();
    reference.run(guard).unwrap();
    let copies = Matmul { view: View::Copies(5), ..case };
    let mut loaded = copies.load(Engine::Tier(Cpu::detect()), guard).unwrap();
    for turn in 0..7 {
        loaded.run(guard).unwrap();
        assert_same_bits(loaded.output(), reference.output(), turn);
    }
}
