//! A token that should win is found, wherever it lies in a large vocabulary.

use lowbit::head::{Query, Selection, Sketch, Token, reference};
use lowbit::{Cpu, Format, Kernel, Layout, Matrix};
use lowbit_vectors::Rng;
use lowbit_vectors::matmul::Loading;

use crate::support::{cpus, cpus_for_large_cases, load};
use crate::{TIGHT, assert_same_tokens, build, random_weights, ranked, scratch_for};

fn quantized(format: Format, values: &[f32]) -> Vec<u8> {
    let mut blocks = vec![0; format.row_bytes(values.len()).unwrap()];
    format.quantize(values, &mut blocks).unwrap();
    blocks
}

#[test]
fn no_row_high_in_a_head_is_dead() {
    const ROWS: usize = 130_560;
    const WINNERS: [u32; 5] = [65_023, 65_024, 65_536, 130_073, ROWS as u32 - 1];
    let ids: Vec<u32> = (0..ROWS as u32).step_by(37).collect();
    let subset = Selection::Subset { ids: &ids, keep: &WINNERS };
    let shortlist = Selection::Shortlist { sketch: Sketch::TwoBit, candidates: 256 };
    let heads = [
        (Kernel::Q1_0_LUT, &[Selection::Full, subset][..]),
        (Kernel::Q8_0_DOT, &[Selection::Full, subset, shortlist]),
        (Kernel::INT8_DOT, &[Selection::Full, subset]),
    ];

    for (kernel, selections) in heads {
        let (rng, cols) = (&mut Rng::new(1), kernel.format().block_len());
        let weights = random_weights(kernel, 60, cols, rng).repeat(ROWS / 60);
        // Each winner's row is a large multiple of its own hidden state.
        let states =
            WINNERS.map(|_| (0..cols).map(|_| rng.pick(&[-64.0, 64.0])).collect::<Vec<f32>>());
        for cpu in cpus_for_large_cases() {
            let layout = Layout::new(cpu, kernel, ROWS, cols).unwrap();
            let mut matrix = load(layout, &weights, Loading::Packed, TIGHT);
            for (winner, state) in WINNERS.into_iter().zip(&states) {
                matrix.set_rows(winner as usize, &quantized(kernel.format(), state)).unwrap();
            }
            for &selection in selections {
                let head = build(matrix.view(), selection, TIGHT);
                let found = states.each_ref().map(|state| ranked(&head, state, 1)[0].id);
                assert_eq!(found, WINNERS, "{head:?}");
            }
        }
    }
}

/// The rows share a large mean and one strong direction, and their columns differ in size, as those
/// of a trained head do. Choosing at random would find an eighth of the best tokens.
#[test]
fn a_shortlist_holds_the_best_tokens_at_awkward_widths() {
    const ROWS: usize = 320;
    for cols in [576, 960] {
        let rng = &mut Rng::new(cols as u64);
        let columns: Vec<[f32; 3]> = (0..cols).map(|_| [(); 3].map(|()| rng.gaussian())).collect();
        let mut values = Vec::new();
        for _ in 0..ROWS {
            let along = rng.gaussian();
            let weight = |&[mean, direction, size]: &[f32; 3]| {
                4.0 * mean + 2.0 * along * direction + size * (rng.below(201) as f32 / 50.0 - 2.0)
            };
            values.extend(columns.iter().map(weight));
        }
        let layout = Layout::new(*cpus().last().unwrap(), Kernel::Q8_0_DOT, ROWS, cols).unwrap();
        let matrix = Matrix::raw(layout, quantized(Format::Q8_0, &values)).unwrap();
        let full = build(matrix.view(), Selection::Full, TIGHT);

        for (sketch, least_recall) in [(Sketch::OneBit, 0.9), (Sketch::TwoBit, 0.99)] {
            let head = build(matrix.view(), Selection::Shortlist { sketch, candidates: 40 }, TIGHT);
            let mut found = 0;
            for _ in 0..20 {
                let hidden: Vec<f32> = (0..cols).map(|_| rng.gaussian()).collect();
                let (best, listed) = (ranked(&full, &hidden, 5), ranked(&head, &hidden, 5));
                found += best.iter().filter(|token| listed.contains(token)).count();
            }
            assert!(
                found as f64 >= least_recall * 100.0,
                "{sketch:?}, {cols} wide: {found} of 100"
            );
        }
    }
}

/// Many candidates are chosen by way of a sample of the scores. These orders mislead it, overflow the
/// pool behind it, or leave only ties.
#[test]
fn a_long_shortlist_is_exact_in_any_order_of_scores() {
    const ROWS: usize = 2100;
    let orders: [fn(usize) -> usize; 5] = [
        |row| row * 1237 % ROWS,
        |row| row,
        |row| if row % 4 == 0 { ROWS + row } else { row % 7 },
        |row| if row % 4 == 0 { 0 } else { row },
        |_| 1,
    ];
    let selection = Selection::Shortlist { sketch: Sketch::OneBit, candidates: 128 };
    for order in orders {
        let values: Vec<f32> = (0..32 * ROWS).map(|at| order(at / 32) as f32).collect();
        let (weights, hidden) = (quantized(Format::Q8_0, &values), [1.0; 32]);
        let layout = |cpu| Layout::new(cpu, Kernel::Q8_0_DOT, ROWS, 32).unwrap();

        let scalar = layout(Cpu::SCALAR);
        let mut scratch = vec![0; reference::scratch_bytes(scalar, selection).unwrap()];
        let (mut logits, mut expected) = (vec![0.0; ROWS], [Token::default(); 129]);
        reference::logits(
            scalar,
            &weights,
            selection,
            &Query::new(&hidden),
            &mut logits,
            &mut scratch,
        )
        .unwrap();
        assert_eq!(reference::top_k(&logits, &mut expected), Ok(128));
        for cpu in cpus_for_large_cases() {
            let head = build(Matrix::raw(layout(cpu), &weights).unwrap(), selection, TIGHT);
            assert_same_tokens(&ranked(&head, &hidden, 129), &expected[..128], cpu.tier());
        }
    }
}

#[test]
fn a_bad_number_shows_in_every_selection() {
    let (kernel, cols) = (Kernel::Q8_0_DOT, 32);
    let mut weights = random_weights(kernel, 20, cols, &mut Rng::new(2));
    let shortlist = Selection::Shortlist { sketch: Sketch::TwoBit, candidates: 2 };
    weights[13 * 34..][..2].copy_from_slice(&0x7e00u16.to_le_bytes());
    for cpu in cpus() {
        let matrix =
            Matrix::raw(Layout::new(cpu, kernel, 20, cols).unwrap(), &weights[..]).unwrap();
        for selection in
            [Selection::Full, Selection::Subset { ids: &[3, 13], keep: &[] }, shortlist]
        {
            let (head, mut hidden) = (build(matrix, selection, TIGHT), [0.5; 32]);
            let top = ranked(&head, &hidden, 2);
            assert!(
                top[0].id == 13 && top[0].logit.is_nan() && top[1].logit.is_finite(),
                "{top:?}"
            );

            hidden[9] = f32::NAN;
            let mut scratch = scratch_for(&head, 0, TIGHT);
            let scores = head.score(&Query::new(&hidden), &mut scratch).unwrap();
            assert!(scores.iter().count() >= 2 && scores.iter().all(|token| token.logit.is_nan()));
        }
    }
}
