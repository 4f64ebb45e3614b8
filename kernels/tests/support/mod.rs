//! What the test suites share: the tiers to test, seeded property runs and guarded buffers.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `LOWBIT_TEST_TIER` | The tier that detection must choose. Any other fails every test |
//! | `LOWBIT_TEST_SEED` | The seed of the random cases; 0 unless set |
//! | `LOWBIT_TEST_EFFORT` | The number of random cases, in percent of the usual. Above 100, the slowest cases run too |

// Each suite compiles this module for itself, and none uses all of it.
#![allow(dead_code, unused_imports, unused_macros)]

pub mod guarded;

use std::env;
use std::fmt::{Debug, Display};
use std::str::FromStr;

use lowbit::{Cpu, Kernel, Layout, Matrix, Tier};
use lowbit_vectors::matmul::Loading;
use lowbit_vectors::{Input, Matmul, Rng, Weights};
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use guarded::{Edge, Guard, Guarded};

/// Every tier that runs here, from `scalar` up.
pub fn cpus() -> Vec<Cpu> {
    let best = Cpu::detect();
    if let Some(expected) = variable::<Tier>("LOWBIT_TEST_TIER") {
        assert_eq!(best.tier(), expected, "the detected tier is not LOWBIT_TEST_TIER");
    }
    best.tiers().map(|tier| best.with_tier(tier).unwrap()).collect()
}

/// As [`cpus`], but only `LOWBIT_TEST_TIER` if that is set: each emulated tier has a run of its own.
/// `dotprod` comes twice, as it has loops for in-order cores and for the rest.
pub fn cpus_for_large_cases() -> Vec<Cpu> {
    let only = variable::<Tier>("LOWBIT_TEST_TIER");
    let mut cpus = cpus();
    cpus.retain(|cpu| only.is_none_or(|tier| cpu.tier() == tier));
    let dotprod = cpus.iter().find(|cpu| cpu.tier() == Tier::Dotprod).copied();
    cpus.extend(dotprod.map(|cpu| cpu.with_in_order(!cpu.is_in_order())));
    cpus
}

fn effort() -> u32 {
    variable("LOWBIT_TEST_EFFORT").unwrap_or(100)
}

/// Every kernel, or below the usual effort that share of them. The seed says which.
pub fn some_kernels() -> impl Iterator<Item = Kernel> {
    let step = (100 / effort().max(1)).clamp(1, Kernel::ALL.len() as u32);
    Kernel::ALL.iter().copied().skip((seed() % u64::from(step)) as usize).step_by(step as usize)
}

fn seed() -> u64 {
    variable("LOWBIT_TEST_SEED").unwrap_or(0)
}

/// Whether the effort is below the usual, as it is under an emulator.
pub fn is_reduced() -> bool {
    effort() < 100
}

pub fn is_thorough() -> bool {
    effort() > 100
}

/// Runs `test` on `usual_cases` values of `strategy`, and shrinks the first that panics.
#[track_caller]
pub fn for_all<S: Strategy>(usual_cases: u32, strategy: S, test: impl Fn(S::Value)) {
    run_cases(usual_cases, 0, strategy, test);
}

/// Runs `usual_cases` for each kernel, which draws its own.
#[track_caller]
pub fn for_all_kernels<S: Strategy>(
    usual_cases: u32,
    strategy: impl Fn(Kernel) -> S,
    test: impl Fn(Kernel, S::Value),
) {
    for (stream, &kernel) in (0..).zip(Kernel::ALL) {
        run_cases(usual_cases, stream, strategy(kernel), |case| test(kernel, case));
    }
}

#[track_caller]
fn run_cases<S: Strategy>(usual_cases: u32, stream: u64, strategy: S, test: impl Fn(S::Value)) {
    let seed = seed();
    let config = Config {
        cases: (usual_cases * effort()).div_ceil(100).max(1),
        rng_seed: RngSeed::Fixed(seed ^ stream << 48),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        test(case);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("with LOWBIT_TEST_SEED={seed}: {failure}");
    }
}

/// What `draw` makes of any seed. A smaller seed gives no simpler case, so it does not shrink.
pub fn drawn<T: Debug>(draw: impl Fn(&mut Rng) -> T) -> impl Strategy<Value = T> {
    any::<u64>().no_shrink().prop_map(move |seed| draw(&mut Rng::new(seed)))
}

/// Panics at the first value whose bits differ. Any two NaNs are the same.
#[track_caller]
pub fn assert_same_bits(actual: &[f32], expected: &[f32], context: impl Display) {
    if let Some(at) = lowbit_vectors::first_difference(actual, expected) {
        let (actual, expected) = (actual.get(at), expected.get(at));
        panic!("{context}: value {at} is {actual:?}, not {expected:?}");
    }
}

/// Panics unless the result is the named variant of [`lowbit::Error`].
macro_rules! assert_refused {
    ($result:expr, $variant:ident) => {
        let error = $result.map(drop).err();
        let expected = stringify!($variant);
        assert!(
            matches!(error, Some(lowbit::Error::$variant { .. })),
            "{error:?} is not {expected}"
        );
    };
}
pub(crate) use assert_refused;

/// Kinds of weights and activations, each ordinary about half the time.
pub fn kinds() -> impl Strategy<Value = (Weights<'static>, Input)> {
    let weights = prop_oneof![1 => Just(Weights::Random), 2 => select(&Weights::SEEDED[..])];
    let constant = select(&[-128, 0, 127][..]).prop_map(Input::Constant);
    (
        weights,
        prop_oneof![2 => Just(Input::Gaussian), 5 => select(&Input::SEEDED[..]), 1 => constant],
    )
}

/// As [`Matmul::fill`], but quantized weights are drawn from a stock of blocks, since a quantizer that
/// searches takes far longer than the product.
pub fn fill(case: Matmul<'_>, weights: &mut [u8], input: &mut [f32]) {
    if case.kinds.0 != Weights::Quantized {
        return case.fill(weights, input);
    }
    let (format, rng) = (case.kernel.format(), &mut Rng::new(!case.seed));
    let mut stock = vec![0; format.row_bytes(2048).unwrap()];
    case.fill(&mut stock, input);
    let stock = Vec::from_iter(stock.chunks(format.block_bytes()));
    weights
        .chunks_mut(format.block_bytes())
        .for_each(|block| block.copy_from_slice(rng.pick(&stock)));
}

/// One loading for each form of weights that `layout` has. Where there are no tiles, packed weights are raw ones.
pub fn forms(layout: Layout) -> impl Iterator<Item = Loading> {
    let has_tiles = layout.scratch_bytes() > 0;
    Loading::forms(layout.kernel()).filter(move |&form| has_tiles || form == Loading::Raw)
}

/// A matrix of the blocks in `raw`, in guarded storage of the least size.
pub fn load(layout: Layout, raw: &[u8], loading: Loading, edge: Edge) -> Matrix<Guarded<u8>> {
    let case =
        Matmul { loading, ..Matmul::new(layout.kernel(), [layout.rows(), layout.cols(), 0]) };
    let fill = |blocks: &mut [u8]| {
        blocks.copy_from_slice(raw);
        Ok(())
    };
    case.matrix(layout.cpu(), &Guard::at(edge), fill).unwrap()
}

fn variable<T: FromStr<Err: Debug>>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|error| panic!("{name}={text}: {error:?}")))
}
