//! Times both sides in alternating rounds, so that whatever slows the machine slows them alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use compare_cases::measure::timing;
use compare_cases::{Case, Engine, Step};
use compare_report::{Row, Side};
use lowbit::Cpu;

use crate::{agree, ggml};

/// How long one side runs in one round, unless a single run takes longer.
const TURN: Duration = Duration::from_millis(3);
/// Time for the scheduler to move threads that have just woken to cores of their own.
const SPREAD: Duration = Duration::from_millis(20);
/// Longer than lowbit's workers poll for another job.
const SETTLE: Duration = Duration::from_millis(4);

/// lowbit first, then each of ggml's ways.
pub fn engines(cpu: Cpu, case: &Case) -> Result<Vec<Box<dyn Engine>>> {
    let mut engines = vec![compare_cases::load(cpu, case)?];
    engines.extend(ggml::load(case)?);
    Ok(engines)
}

/// A case, and the threads that run it.
pub type Entry = (Case, usize);

#[derive(Debug)]
pub struct Outcome {
    pub row: Row,
    pub scratch_bytes: usize,
}

#[derive(Debug)]
pub struct Track {
    pub cpu: Cpu,
    pub core: String,
    /// Rounds go on for this long for each entry, and there are at least five.
    pub time: Duration,
}

struct Runner<'a> {
    engine: &'static str,
    step: Box<dyn Step + 'a>,
    /// The seconds that one run took, in each round.
    rounds: Vec<f64>,
}

impl Track {
    /// Times entries that differ only in batch and threads, all in the same rounds, and checks that
    /// the sides agree on each.
    pub fn race(&self, entries: &[Entry]) -> Result<Vec<Outcome>> {
        let Some((first, _)) = entries.first() else { return Ok(Vec::new()) };
        let engines = engines(self.cpu, first).with_context(|| format!("cannot set up {first}"))?;
        let mut heats = Vec::new();
        for (case, threads) in entries {
            let runners = engines.iter().map(|engine| Runner::new(&**engine, case, *threads));
            let mut runners = runners.collect::<Result<Vec<_>>>()?;
            // After one run each, because the delta rule goes on from the state that a run leaves.
            for runner in &mut runners {
                runner.step.run()?;
                runner.step.rest();
            }
            for theirs in &runners[1..] {
                agree::outputs(case, &*runners[0].step, &*theirs.step)?;
            }
            heats.push(runners);
        }

        timing::rounds(self.time * entries.len() as u32, || {
            for (&(_, threads), runners) in entries.iter().zip(&mut heats) {
                runners.iter_mut().try_for_each(|runner| runner.take_turn(threads))?;
            }
            Ok(())
        })?;
        Ok(entries
            .iter()
            .zip(heats)
            .map(|(&entry, runners)| self.outcome(entry, runners))
            .collect())
    }

    /// The round in which the sides' ratio is the median counts, against the fastest of ggml's ways.
    fn outcome(&self, (case, threads): Entry, runners: Vec<Runner<'_>>) -> Outcome {
        let (ours, ways) = runners.split_first().expect("lowbit runs first");
        let pairs = ways.iter().map(|theirs| {
            let round = median_round(&ours.rounds, &theirs.rounds);
            [ours, theirs].map(|runner| runner.side(&case, round))
        });
        let ratio = |[lowbit, ggml]: &[Side; 2]| lowbit.speed / ggml.speed;
        let [lowbit, ggml] = pairs.min_by(|a, b| ratio(a).total_cmp(&ratio(b))).expect("ggml runs");
        let Case { work, rows, cols, batch } = case;
        let (core, kernel) = (self.core.clone(), work.to_string());
        Outcome {
            row: Row { core, kernel, rows, cols, batch, threads, lowbit, ggml },
            scratch_bytes: runners[0].step.scratch_bytes(),
        }
    }
}

impl<'a> Runner<'a> {
    fn new(engine: &'a dyn Engine, case: &Case, threads: usize) -> Result<Self> {
        let mut step = engine.step(case, threads)?;
        step.rest();
        Ok(Self { engine: engine.name(), step, rounds: Vec::new() })
    }

    /// Runs for at least `time`, and returns the seconds for each run.
    fn repeat(&mut self, time: Duration) -> Result<f64> {
        let (start, mut runs) = (Instant::now(), 0);
        loop {
            self.step.run()?;
            runs += 1;
            let elapsed = start.elapsed();
            if elapsed >= time {
                return Ok(elapsed.as_secs_f64() / f64::from(runs));
            }
        }
    }

    /// A turn opens with a warm-up, which counts only if one run is too long for warmth to matter.
    fn take_turn(&mut self, threads: usize) -> Result<()> {
        let mut seconds = self.repeat(if threads > 1 { SPREAD } else { Duration::ZERO })?;
        if seconds < (4 * TURN).as_secs_f64() {
            seconds = self.repeat(TURN)?;
        }
        self.rounds.push(seconds);
        if threads > 1 {
            self.step.rest();
            std::thread::sleep(SETTLE);
        }
        Ok(())
    }

    fn side(&self, case: &Case, round: usize) -> Side {
        let (seconds, least) = (self.rounds[round], self.rounds.iter().copied().reduce(f64::min));
        Side {
            engine: self.engine.into(),
            speed: case.multiply_adds() / seconds / 1e9,
            steadiness: least.map(|least| least / seconds),
            instructions: None,
        }
    }
}

/// The round in which the ratio of the two times is the median. A neighbour that slows some rounds
/// then slows both of the times that count, or neither.
fn median_round(ours: &[f64], theirs: &[f64]) -> usize {
    let mut rounds = Vec::from_iter(0..ours.len());
    rounds.sort_by(|&a, &b| (theirs[a] / ours[a]).total_cmp(&(theirs[b] / ours[b])));
    rounds[(rounds.len() - 1) / 2]
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_times_come_from_one_round() {
        // The machine slows down between the two turns of round 2. The sides' own medians would be 1 and 6.
        let (ours, theirs) = ([1.0, 1.0, 1.0, 3.0, 3.0], [2.0, 2.0, 6.0, 6.0, 6.0]);
        let round = super::median_round(&ours, &theirs);
        assert_eq!(theirs[round] / ours[round], 2.0);
    }
}
