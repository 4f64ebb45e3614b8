//! Timing that holds up on a slow device that throttles.
//!
//! Each task is warmed up, then they all take turns in short rounds, so that a change of clock speed
//! falls on all alike. The figure is the median round, and its spread is given with it.

use std::time::{Duration, Instant};

use anyhow::Result;

/// A round runs its task for this long, far above the resolution of any clock.
const ROUND: Duration = Duration::from_millis(2);
/// Long enough for a governor to notice the load, and for wide vector units to power up.
const WARM_UP: Duration = Duration::from_millis(10);
const LEAST_ROUNDS: usize = 5;

/// One run of the work. It must hand its results to [`std::hint::black_box`].
pub type Task<'a> = &'a mut dyn FnMut() -> Result<()>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// The median time of one run.
    pub seconds: f64,
    /// The interquartile range as a share of the median.
    pub spread: f64,
}

impl Timing {
    /// Summarizes at least one sample.
    pub fn of(mut samples: Vec<f64>) -> Self {
        let (seconds, last) = (median(&mut samples).max(1e-12), samples.len() - 1);
        Self { seconds, spread: (samples[last - last / 4] - samples[last / 4]) / seconds }
    }

    /// Billions of things a second, at `count` of them a run.
    pub fn billions(self, count: f64) -> f64 {
        count / self.seconds / 1e9
    }
}

/// Sorts at least one value, and returns the middle.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// Calls `round` until `budget` is spent, and often enough for a median and a spread.
pub fn rounds(budget: Duration, mut round: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    (0..)
        .take_while(|&done| done < LEAST_ROUNDS || start.elapsed() < budget)
        .try_for_each(|_| round())
}

/// Times each task, spending about `budget` on each, and calls `progress` once for each.
pub fn measure(
    tasks: &mut [Task<'_>],
    budget: Duration,
    progress: &dyn Fn(),
) -> Result<Vec<Timing>> {
    let repeats = tasks.iter_mut().map(|task| warm_up(*task)).collect::<Result<Vec<_>>>()?;
    let mut samples = vec![Vec::new(); tasks.len()];
    let taking_turns = tasks.len() > 1;
    let (began, mut reported) = (Instant::now(), 0);
    rounds(budget * tasks.len() as u32, || {
        for ((task, &repeats), samples) in tasks.iter_mut().zip(&repeats).zip(&mut samples) {
            // The others have pushed this task's data out of the caches. A long run hardly notices.
            if taking_turns && repeats > 1 {
                task()?;
            }
            let start = Instant::now();
            (0..repeats).try_for_each(|_| task())?;
            samples.push(start.elapsed().as_secs_f64() / f64::from(repeats));
        }
        while reported < tasks.len() as u32 && began.elapsed() >= budget * (reported + 1) {
            progress();
            reported += 1;
        }
        Ok(())
    })?;
    Ok(samples.into_iter().map(Timing::of).collect())
}

/// Returns how many runs fill a round.
fn warm_up(task: Task<'_>) -> Result<u32> {
    let (start, mut runs) = (Instant::now(), 0);
    while runs == 0 || start.elapsed() < WARM_UP {
        task()?;
        runs += 1;
    }
    Ok((f64::from(runs) * ROUND.div_duration_f64(start.elapsed())).ceil() as u32)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn outliers_move_neither_the_median_nor_the_spread() {
        assert_eq!(
            Timing::of(vec![900.0, 4.0, 3.0, 0.1, 5.0]),
            Timing { seconds: 4.0, spread: 0.5 }
        );
        assert_eq!(Timing::of(vec![1.0, 3.0]).seconds, 2.0);
    }

    #[test]
    fn tasks_take_turns_even_with_no_time_to_spend() {
        let turns = RefCell::new(Vec::new());
        let note = |task: u8| {
            let mut turns = turns.borrow_mut();
            if turns.last() != Some(&task) {
                turns.push(task);
            }
            Ok(())
        };
        measure(&mut [&mut || note(0), &mut || note(1)], Duration::ZERO, &|| {}).unwrap();
        assert_eq!(turns.into_inner(), [0, 1].repeat(1 + LEAST_ROUNDS));
    }
}
