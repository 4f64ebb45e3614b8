//! Which cores to give llama.cpp.
//!
//! llama.cpp deals many operations out in equal shares and waits for the last thread after each, so a little
//! core can slow the big ones down. And a decode gains nothing from more threads than it takes to use up the
//! memory's bandwidth. So each likely set of cores is timed on small products in equal shares.

use std::fmt::{self, Display};
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use lowbit::{Cpu, Kernel};
use serde::Serialize;

use crate::commands::bench::cold::stream_bytes;
use crate::host;
use crate::io::output::{Table, figure, progress};
use crate::measure::cases::Work;
use crate::measure::machine::Machine;
use crate::measure::timing;

/// The rows and the columns of each product, as in a model of a few hundred million weights.
const SIDE: usize = 1024;
/// The time for one figure. Each set is timed this many times, in turns, so that heat slows all alike.
const BUDGET: Duration = Duration::from_millis(60);
const TURNS: usize = 3;
/// A core is of a slower kind than another if it has less than this share of its speed.
const SAME_KIND: f64 = 0.8;
/// Fewer cores are chosen over more if they have this share of their speed.
const AS_GOOD: f64 = 0.97;

/// The fields are the JSON keys, which the manual describes.
#[derive(Debug, Serialize)]
pub struct Report {
    kernel: &'static str,
    trials: Vec<Trial>,
    pub decode: Placement,
    pub prefill: Placement,
    llama_flags: String,
}

#[derive(Debug, Serialize)]
struct Trial {
    cores: Vec<usize>,
    decode_gmacs: f64,
    prefill_gmacs: f64,
}

#[derive(Debug, Serialize)]
pub struct Placement {
    pub threads: usize,
    /// The cores as llama.cpp takes them. Absent where any may be used.
    pub mask: Option<String>,
}

#[derive(Clone, Copy, Debug)]
struct Core {
    number: usize,
    speed: f64,
    is_sibling: bool,
}

pub fn measure(cpu: Cpu, kernel: Kernel) -> Result<Report> {
    let streamed = stream_bytes(host::cache_bytes(), host::free_bytes());
    // GMAC/s, or `None` if a core is offline. Only a decode waits for memory, so only its weights are cold.
    let speed = |cores: &[usize], batch: usize| {
        let time = || -> Result<f64> {
            let machine = Machine { parts_per_thread: 1, ..Machine::new(cores.len())? };
            let case = Work::Packed(kernel).case(SIDE, SIDE, batch);
            let copies =
                if batch == 1 { streamed / case.bytes(cpu, &machine)?.streamed } else { 1 };
            let mut workload = case.load(cpu, copies.max(1) as usize, &machine)?;
            let mut run = || black_box(&mut workload).run(&machine);
            Ok(timing::measure(&mut [&mut run], BUDGET, &|| {})?[0].billions(case.multiply_adds()))
        };
        host::on_cores(cores, time).transpose()
    };

    let (allowed, mut cores) = (host::allowed_cores()?, Vec::new());
    for &number in &allowed {
        let alone = if host::CAN_PIN { speed(&[number], super::PREFILL_BATCH)? } else { Some(1.0) };
        cores.extend(alone.map(|speed| Core {
            number,
            speed,
            is_sibling: host::is_sibling(number),
        }));
    }
    let sets = likely_sets(&cores);
    let (bar, mut samples) =
        (progress("threads", TURNS * sets.len()), vec![[vec![], vec![]]; sets.len()]);
    for _ in 0..TURNS {
        for (set, [decode, prefill]) in sets.iter().zip(&mut samples) {
            decode.extend(speed(set, 1)?);
            prefill.extend(speed(set, super::PREFILL_BATCH)?);
            bar.inc(1);
        }
    }
    let timed = sets.into_iter().zip(samples).filter(|(_, both)| !both.iter().any(Vec::is_empty));
    let trials = timed.map(|(cores, [mut decode, mut prefill])| Trial {
        cores,
        decode_gmacs: timing::median(&mut decode),
        prefill_gmacs: timing::median(&mut prefill),
    });
    let masks_from = if host::CAN_PIN { allowed.len() } else { 0 };
    Report::new(kernel.name(), trials.collect(), masks_from).context("every core went offline")
}

/// The fastest core, the two fastest, and so on; then each slower kind of core by itself. Second hardware
/// threads come after all physical cores. Beyond eight cores, the sets grow by halves.
fn likely_sets(cores: &[Core]) -> Vec<Vec<usize>> {
    let mut sorted = cores.to_vec();
    sorted.sort_by(|a, b| a.is_sibling.cmp(&b.is_sibling).then(b.speed.total_cmp(&a.speed)));
    let kinds =
        sorted.chunk_by(|a, b| a.is_sibling == b.is_sibling && b.speed >= SAME_KIND * a.speed);
    let numbers = |cores: &[Core]| {
        let mut numbers = Vec::from_iter(cores.iter().map(|core| core.number));
        numbers.sort_unstable();
        numbers
    };

    let (mut sets, mut chosen) = (Vec::new(), Vec::new());
    for kind in kinds {
        let (members, mut last_size) = (numbers(kind), chosen.len());
        if !chosen.is_empty() && !kind[0].is_sibling {
            sets.push(members.clone());
        }
        for (index, &number) in members.iter().enumerate() {
            chosen.insert(chosen.partition_point(|&other| other < number), number);
            if chosen.len() <= 8 || 2 * chosen.len() >= 3 * last_size || index + 1 == members.len()
            {
                last_size = chosen.len();
                sets.push(chosen.clone());
            }
        }
    }
    sets
}

/// A hexadecimal number with one bit for each core.
fn mask_of(cores: &[usize]) -> String {
    let digit = |place: usize| -> u32 {
        cores.iter().filter(|&core| core / 4 == place).map(|core| 1 << (core % 4)).sum()
    };
    let places = 0..=cores.iter().max().map_or(0, |last| last / 4);
    places.rev().fold("0x".into(), |mask, place| format!("{mask}{:x}", digit(place)))
}

impl Report {
    /// Masks are given if either best set has fewer than `all` cores.
    fn new(kernel: &'static str, trials: Vec<Trial>, all: usize) -> Option<Self> {
        let best = |speed: fn(&Trial) -> f64| {
            let top = trials.iter().map(speed).fold(0.0, f64::max);
            let good = trials.iter().filter(|trial| speed(trial) >= AS_GOOD * top);
            good.map(|trial| &trial.cores).min_by_key(|cores| cores.len())
        };
        let sets = [best(|trial| trial.decode_gmacs)?, best(|trial| trial.prefill_gmacs)?];
        // llama.cpp's mask for a decode also holds for a prefill that has none.
        let needs_masks = sets.iter().any(|cores| cores.len() < all);
        let [decode, prefill] = sets.map(|cores| Placement {
            threads: cores.len(),
            mask: needs_masks.then(|| mask_of(cores)),
        });
        let mut llama_flags = format!("-t {} -tb {}", decode.threads, prefill.threads);
        if let Some((decode, prefill)) = decode.mask.as_ref().zip(prefill.mask.as_ref()) {
            llama_flags += &format!(" -C {decode} -Cb {prefill}");
        }
        Some(Self { kernel, trials, decode, prefill, llama_flags })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["threads", "cores", "decode GMAC/s", "prefill GMAC/s"]);
        for Trial { cores, decode_gmacs, prefill_gmacs } in &self.trials {
            let mask = if host::CAN_PIN { mask_of(cores) } else { String::new() };
            table.row([
                cores.len().to_string(),
                mask,
                figure(*decode_gmacs),
                figure(*prefill_gmacs),
            ]);
        }
        writeln!(
            f,
            "{table}\nThe best flags for llama.cpp, by {}: {}",
            self.kernel, self.llama_flags
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masks(speeds: &[f64], is_sibling: fn(usize) -> bool) -> Vec<String> {
        let core = |(number, &speed)| Core { number, speed, is_sibling: is_sibling(number) };
        let cores = Vec::from_iter(speeds.iter().enumerate().map(core));
        likely_sets(&cores).iter().map(|set| mask_of(set)).collect()
    }

    #[test]
    fn big_cores_come_first_and_little_ones_are_tried_too() {
        let phone = masks(&[1.0, 1.1, 1.0, 0.95, 3.0, 3.1], |_| false);
        assert_eq!(phone, ["0x10", "0x30", "0xf", "0x31", "0x33", "0x37", "0x3f"]);
        assert_eq!(masks(&[1.0; 4], |core| core % 2 == 1), ["0x1", "0x5", "0x7", "0xf"]);
        let server = masks(&[1.0; 70], |_| false);
        assert_eq!((server.len(), &server[13][..]), (14, "0x3fffffffffffffffff"));
    }

    #[test]
    fn the_flags_name_the_fewest_cores_that_are_as_fast_as_any() {
        let flags = |speeds: [[f64; 2]; 3]| {
            let sets = [vec![4, 5], vec![0, 1, 2, 3], vec![0, 1, 2, 3, 4, 5]];
            let trial = |(cores, [decode_gmacs, prefill_gmacs]): (_, [f64; 2])| Trial {
                cores,
                decode_gmacs,
                prefill_gmacs,
            };
            Report::new("", sets.into_iter().zip(speeds).map(trial).collect(), 6)
                .unwrap()
                .llama_flags
        };
        assert_eq!(flags([[9.9, 6.0], [5.0, 4.0], [10.0, 7.0]]), "-t 2 -tb 6 -C 0x30 -Cb 0x3f");
        assert_eq!(flags([[4.0, 3.0], [5.0, 4.0], [3.0, 3.0]]), "-t 4 -tb 4 -C 0xf -Cb 0xf");
        assert_eq!(flags([[4.0, 3.0], [5.0, 4.0], [6.0, 5.0]]), "-t 6 -tb 6");
    }
}
