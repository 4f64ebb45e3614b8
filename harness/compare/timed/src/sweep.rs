//! Looks for cliffs: shapes where ggml wins, and costs that grow faster than the work.

use anyhow::Result;
use compare_cases::measure::pool;
use compare_cases::{Case, Work};
use compare_report::{Printer, Row};

use crate::race::{Entry, Outcome, Track};

const BATCHES: [usize; 7] = [1, 2, 3, 5, 8, 32, 512];

/// Rows and columns of real layers, routers and heads, from SmolLM2-135M to Llama-3-405B.
const MATRICES: [(usize, usize); 14] = [
    (64, 576),
    (64, 2048),
    (64, 16_384),
    (192, 576),
    (576, 1536),
    (1536, 576),
    (960, 2560),
    (2048, 2048),
    (6144, 2048),
    (2048, 6144),
    (4096, 11_008),
    (1024, 16_384),
    (49_152, 576),
    (151_669, 2048),
];

/// Vocabularies and widths.
const HEADS: [(usize, usize); 3] = [(32_000, 2048), (49_152, 576), (151_669, 1024)];

/// Keys and head sizes.
const CACHES: [(usize, usize); 5] = [(64, 64), (333, 80), (1024, 128), (4096, 64), (10_240, 128)];

/// Two timings of the same thing differ by this factor on a quiet machine.
const NOISE: f64 = 1.1;
/// What two threads should give on a prefill.
const TWO_THREADS: f64 = 1.7;

/// Sweeps one kind of work, leaving out cases of more than `limit` multiply-adds.
pub fn sweep(track: &Track, work: Work, limit: f64, printer: &mut Printer) -> Result<()> {
    let batches = if matches!(work, Work::Head(_)) { &BATCHES[..1] } else { &BATCHES };
    let mut skipped = 0;
    for (rows, cols) in shapes(work) {
        let cases = batches.iter().map(|&batch| work.case(rows, cols, batch));
        let entries: Vec<Entry> =
            cases.filter(|case| case.multiply_adds() <= limit).map(|case| (case, 1)).collect();
        skipped += batches.len() - entries.len();
        examine(printer, || track.race(&entries), dearer_batches)?;
    }

    if let [_, prefill, ..] = work.timed()[..] {
        let (rows, batch) = (10 * prefill.rows, 10 * prefill.batch);
        for large in [Case { rows, ..prefill }, Case { batch, ..prefill }] {
            let race = || {
                let mut outcomes = track.race(&[(prefill, 1)])?;
                outcomes.extend(track.race(&[(large, 1)])?);
                Ok(outcomes)
            };
            examine(printer, race, outgrows_the_work)?;
        }
        if pool::cores() > 1 {
            // A turn with two threads takes longer.
            let track = Track { time: 10 * track.time, core: track.core.clone(), ..*track };
            examine(printer, || track.race(&[(prefill, 1), (prefill, 2)]), poor_scaling)?;
        } else {
            printer
                .line(format_args!("{work}: two threads were not tried, as there is one core"))?;
        }
    }
    if skipped > 0 {
        printer
            .line(format_args!("{work}: {skipped} cases exceed --max-work and were left out"))?;
    }
    Ok(())
}

/// A width that is no whole number of blocks is rounded up to one.
fn shapes(work: Work) -> Vec<(usize, usize)> {
    let shapes: &[_] = match work {
        Work::Packed(_) | Work::Raw(_) => &MATRICES,
        Work::Attention(_) => &CACHES,
        Work::DeltaNet => &[(16, 128), (32, 128), (32, 64)],
        Work::Op(_) => &[(32, 256), (128, 64)],
        Work::Head(_) => &HEADS,
    };
    let block = work.format().map_or(1, |format| format.block_len());
    shapes.iter().map(|&(rows, cols)| (rows, cols.next_multiple_of(block))).collect()
}

/// Prints what `race` measures and what is wrong with it. A fault has to show in two races.
fn examine(
    printer: &mut Printer,
    race: impl Fn() -> Result<Vec<Outcome>>,
    faults: fn(&[Outcome]) -> Vec<String>,
) -> Result<()> {
    let all_faults = |outcomes: &[Outcome]| [slower_than_ggml(outcomes), faults(outcomes)].concat();
    let mut outcomes = race()?;
    if !all_faults(&outcomes).is_empty() {
        for (kept, again) in outcomes.iter_mut().zip(race()?) {
            let (kept, again) = (&mut kept.row, again.row);
            for (kept, again) in [(&mut kept.lowbit, again.lowbit), (&mut kept.ggml, again.ggml)] {
                if again.speed > kept.speed {
                    *kept = again;
                }
            }
        }
    }
    all_faults(&outcomes).into_iter().for_each(|fault| printer.flag(fault));
    outcomes.into_iter().try_for_each(|outcome| printer.row(outcome.row))
}

fn name(row: &Row) -> String {
    format!("{} {}x{} batch {}", row.kernel, row.rows, row.cols, row.batch)
}

fn slower_than_ggml(outcomes: &[Outcome]) -> Vec<String> {
    let rows = outcomes.iter().map(|outcome| &outcome.row).filter(|row| row.ratio() < 1.0);
    rows.map(|row| format!("{}: {:.2} of ggml's speed", name(row), row.ratio())).collect()
}

/// For outcomes in order of batch: those that cost more per token than some smaller batch.
fn dearer_batches(outcomes: &[Outcome]) -> Vec<String> {
    let fault = |(index, Outcome { row, .. }): (usize, &Outcome)| {
        let smaller = outcomes[..index].iter().map(|outcome| &outcome.row);
        let best = smaller.max_by(|a, b| a.lowbit.speed.total_cmp(&b.lowbit.speed))?;
        let cost = best.lowbit.speed / row.lowbit.speed;
        (cost > NOISE).then(|| {
            format!("{}: a token costs {cost:.2} times one of batch {}", name(row), best.batch)
        })
    };
    outcomes.iter().enumerate().filter_map(fault).collect()
}

/// For a case, and one with ten times its work.
fn outgrows_the_work(outcomes: &[Outcome]) -> Vec<String> {
    let [small, large] = outcomes else { unreachable!("two cases were raced") };
    let time = 10.0 * small.row.lowbit.speed / large.row.lowbit.speed;
    let scratch = large.scratch_bytes as f64 / small.scratch_bytes as f64;
    let growths = [("time", time, 10.0 * NOISE), ("scratch", scratch, 10.0)];
    let excessive = growths.into_iter().filter(|&(_, growth, limit)| growth > limit);
    let case = name(&large.row);
    excessive
        .map(|(what, growth, _)| {
            format!("{case}: {growth:.1} times the {what} for ten times the work")
        })
        .collect()
}

/// For a case on one thread and on two.
fn poor_scaling(outcomes: &[Outcome]) -> Vec<String> {
    let [one, two] = outcomes else { unreachable!("two thread counts were raced") };
    let gain = two.row.lowbit.speed / one.row.lowbit.speed;
    let fault = format!("{}: two threads give {gain:.2} times one", name(&two.row));
    if gain < TWO_THREADS { vec![fault] } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use compare_report::Side;

    /// Batches 1, 2, ... at these speeds, against a ggml of speed 10.
    fn outcomes(speeds: &[f64]) -> Vec<Outcome> {
        let side = |speed| Side { engine: "".into(), speed, steadiness: None, instructions: None };
        let outcome = |(batch, &speed)| {
            let (core, kernel, lowbit, ggml) = ("".into(), "k".into(), side(speed), side(10.0));
            let row = Row { core, kernel, rows: 8, cols: 4, batch, threads: 1, lowbit, ggml };
            Outcome { row, scratch_bytes: 100 }
        };
        (1..).zip(speeds).map(outcome).collect()
    }

    #[test]
    fn each_kind_of_cliff_is_flagged_and_noise_is_not() {
        assert_eq!(
            slower_than_ggml(&outcomes(&[11.0, 9.0])),
            ["k 8x4 batch 2: 0.90 of ggml's speed"]
        );
        assert_eq!(
            dearer_batches(&outcomes(&[20.0, 30.0, 28.0, 25.0])),
            ["k 8x4 batch 4: a token costs 1.20 times one of batch 2"]
        );
        assert_eq!(poor_scaling(&outcomes(&[20.0, 33.0])).len(), 1);
        assert!(poor_scaling(&outcomes(&[20.0, 35.0])).is_empty());

        assert_eq!(outgrows_the_work(&outcomes(&[20.0, 15.0])).len(), 1);
        let mut steady = outcomes(&[20.0, 19.0]);
        assert!(outgrows_the_work(&steady).is_empty());
        steady[1].scratch_bytes = 1100;
        assert!(outgrows_the_work(&steady)[0].contains("11.0 times the scratch"));
    }
}
