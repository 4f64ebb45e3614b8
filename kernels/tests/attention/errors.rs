//! Calls that must be refused before anything is written, and odd ones that must not be.

use lowbit::Cpu;
use lowbit::attention::{Attention, Cache, Inputs, Mask, Pruning, Stats, Strides, Visible};
use lowbit_vectors::UNWRITTEN;

use crate::support::{assert_refused, cpus};

const POSITIONS: usize = 5;
const QUERIES: [f32; 2 * 4 * 32] = [0.0; _];
static ONES: [u16; POSITIONS * 2 * 32] = [0x3c00; _];

/// Runs a good call of two queries after `change`, on the reference and on every tier.
fn attempt(change: impl Fn(&mut Inputs<'static>)) -> Result<Stats, lowbit::Error> {
    let cache = Cache::f16(&ONES, 64, 32);
    let mut inputs = Inputs::new(&QUERIES, cache, cache, POSITIONS);
    change(&mut inputs);
    let layer = |cpu| Attention::new(cpu, 4, 2, 32).unwrap();
    let mut scratch = vec![0; layer(Cpu::SCALAR).scratch_bytes(POSITIONS, 2).unwrap()];
    let expected = layer(Cpu::SCALAR).reference(&inputs, &mut QUERIES.clone(), &mut scratch);
    for cpu in cpus() {
        let mut output = [UNWRITTEN; QUERIES.len()];
        assert_eq!(layer(cpu).run(&inputs, &mut output, &mut scratch), expected);
        assert!(output.iter().all(|&value| (value == UNWRITTEN) == expected.is_err()));
    }
    expected
}

#[test]
fn shapes_outside_the_limits_are_refused() {
    for [heads, kv_heads, head_size] in
        [[0, 1, 64], [4, 0, 64], [6, 4, 64], [2, 4, 64], [4, 2, 0], [4, 2, 70], [4, 2, 580]]
    {
        assert_refused!(Attention::new(Cpu::SCALAR, heads, kv_heads, head_size), Invalid);
    }
    assert_refused!(Attention::new(Cpu::SCALAR, usize::MAX / 64, 1, 64), Overflow);
    let layer = Attention::new(Cpu::SCALAR, 64, 4, 256).unwrap();
    for size in [0, 70, 580] {
        assert_refused!(layer.with_value_size(size), Invalid);
    }
    assert_refused!(layer.scratch_bytes(Attention::MAX_POSITIONS + 1, 1), Invalid);
    assert!(layer.scratch_bytes(Attention::MAX_POSITIONS, usize::MAX).unwrap() < 35_000_000);
    assert_refused!(attempt(|inputs| inputs.positions = usize::MAX), Invalid);
}

#[test]
fn slices_that_do_not_fit_are_refused() {
    assert_eq!(attempt(|_| ()).unwrap().kept, 2 * 4 * 5);
    assert_refused!(attempt(|inputs| inputs.queries = &QUERIES[1..]), Length);
    assert_refused!(attempt(|inputs| inputs.queries = &QUERIES[128..]), Length);
    assert_refused!(attempt(|inputs| inputs.positions += 1), TooSmall);
    assert_refused!(attempt(|inputs| inputs.keys = Cache::f16(&ONES[1..], 64, 32)), TooSmall);
    assert_refused!(attempt(|inputs| inputs.values = Cache::f16(&ONES, 64, 33)), TooSmall);
    assert_refused!(attempt(|inputs| inputs.values = Cache::f32(&QUERIES, 64, 32)), TooSmall);
    assert_refused!(
        attempt(|inputs| inputs.keys = Cache::f16(&ONES, 1 << (usize::BITS - 2), 0)),
        Overflow
    );
    assert_refused!(attempt(|inputs| inputs.mask = Some(Mask::new(&[0.0; 9], 5, 0))), TooSmall);
    assert_refused!(
        attempt(|inputs| inputs.mask = Some(Mask::new(&[0.0; 9], 0, usize::MAX))),
        Overflow
    );
}

#[test]
fn a_scratch_that_is_one_byte_short_is_refused() {
    let (layer, cache) =
        (Attention::new(Cpu::detect(), 4, 2, 32).unwrap(), Cache::f16(&ONES, 64, 32));
    let (inputs, mut output) =
        (Inputs::new(&QUERIES, cache, cache, POSITIONS), [UNWRITTEN; QUERIES.len()]);
    let mut scratch = vec![0; layer.scratch_bytes(POSITIONS, 2).unwrap() - 1];
    assert_refused!(layer.run(&inputs, &mut output, &mut scratch), TooSmall);
    assert_refused!(layer.reference(&inputs, &mut output, &mut scratch), TooSmall);
    assert_eq!(output, [UNWRITTEN; QUERIES.len()]);
}

#[test]
fn settings_that_mean_nothing_are_refused() {
    assert_refused!(attempt(|inputs| inputs.visible = Visible::Window(0)), Invalid);
    assert_refused!(attempt(|inputs| inputs.visible = Visible::Ranges(&[[0, 5]])), Length);
    assert_refused!(
        attempt(|inputs| inputs.visible = Visible::Ranges(&[[0, 5], [0, 6]])),
        OutOfRange
    );
    assert_refused!(attempt(|inputs| inputs.visible = Visible::Ranges(&[[0, 5], [3, 2]])), Invalid);
    for bad in [0.0, -1.0, 1e-10, 1e10, f32::NAN] {
        assert_refused!(attempt(|inputs| inputs.scale = Some(bad)), Invalid);
        assert_refused!(attempt(|inputs| inputs.soft_cap = Some(bad)), Invalid);
    }
    for bad in [-0.1, 1.0, f32::INFINITY, f32::NAN] {
        assert_refused!(attempt(|inputs| inputs.pruning = Pruning::Threshold(bad)), Invalid);
        assert_refused!(attempt(|inputs| inputs.pruning = Pruning::Mass(bad)), Invalid);
    }
}

#[test]
fn strides_may_be_zero_or_anything_that_is_never_stepped() {
    assert!(attempt(|inputs| inputs.keys = Cache::f16(&ONES[..32], 0, 0)).is_ok());
    assert!(attempt(|inputs| inputs.mask = Some(Mask::new(&[0.0; 5], 0, 0))).is_ok());
    assert_eq!(attempt(|inputs| inputs.visible = Visible::Window(usize::MAX)).unwrap().kept, 4 * 9);
    let huge = Cache::f16(&ONES, usize::MAX, 32);
    assert!(
        attempt(|inputs| (inputs.positions, inputs.keys, inputs.values) = (1, huge, huge)).is_ok()
    );
}

#[test]
fn settings_parse_from_what_they_print() {
    for pruning in [Pruning::Full, Pruning::Threshold(1e-3), Pruning::Mass(0.015)] {
        assert_eq!(pruning.to_string().parse(), Ok(pruning));
    }
    assert_eq!("threshold:1e-3".parse(), Ok(Pruning::Threshold(0.001)));
    for bad in ["", "mass", "mass:", "mass:1", "mass:nan", "threshold:-1", "full:1", "top:4"] {
        assert_refused!(bad.parse::<Pruning>(), Invalid);
    }
}

#[test]
fn q8_0_caches_must_be_whole_blocks() {
    static BLOCKS: [u8; POSITIONS * 2 * 34] = [0; _];
    assert!(attempt(|inputs| inputs.keys = Cache::q8_0(&BLOCKS, 64, 32)).is_ok());
    assert_refused!(attempt(|inputs| inputs.keys = Cache::q8_0(&BLOCKS[1..], 64, 32)), TooSmall);
    assert_refused!(attempt(|inputs| inputs.values = Cache::q8_0(&BLOCKS, 34, 0)), Invalid);
    assert_refused!(attempt(|inputs| inputs.values = Cache::q8_0(&BLOCKS, 32, 16)), Invalid);
}

#[test]
fn sinks_masks_and_strides_must_fit() {
    assert_refused!(attempt(|inputs| inputs.sinks = Some(&[0.0; 2])), Length);
    assert_refused!(attempt(|inputs| inputs.mask = Some(Mask::f16(&[0; 9], 5, 0))), TooSmall);
    let strided =
        |queries, output| attempt(|inputs| inputs.strides = Some(Strides::new(2, queries, output)));
    assert!(strided([0, 0], [32, 64]).is_ok());
    assert_refused!(strided([129, 32], [128, 32]), TooSmall);
    assert_refused!(strided([128, 32], [128, 33]), TooSmall);
    assert_refused!(strided([128, usize::MAX], [128, 32]), Overflow);
    for overlapping in [[0, 32], [128, 31], [127, 32], [32, 63]] {
        assert_refused!(strided([128, 32], overlapping), Invalid);
    }
}

#[test]
fn listed_rows_must_be_one_for_each_position_and_inside_the_caches() {
    assert_eq!(
        attempt(|inputs| inputs.rows = Some(&[4, -1, 0, 0, i32::MIN])).unwrap().visible,
        8 * 3
    );
    assert_eq!(attempt(|inputs| inputs.rows = Some(&[-1; 5])).unwrap().visible, 0);
    assert_refused!(attempt(|inputs| inputs.rows = Some(&[0, 1, 2, 3])), Length);
    assert_refused!(attempt(|inputs| inputs.rows = Some(&[0, 1, 5, 3, 4])), TooSmall);
    assert!(attempt(|inputs| inputs.rows = Some(&[0, 1, 2, 3, i32::MAX])).is_err());
}
