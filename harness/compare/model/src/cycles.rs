//! The modelled cycles of a traced region.
//!
//! llvm-mca takes minutes over millions of instructions, but a trace mostly repeats itself. So it is
//! cut into long pieces at the heads of outer loops, and equal pieces are simulated once. Each cut
//! costs the few cycles in which the pipeline drains. No piece takes fewer cycles than it needs to issue.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use compare_trace::{ArmTier, Region};

use crate::listing::Listing;
use crate::{llvm, slots};

/// A piece has between this many instructions and twice as many.
const PIECE: usize = 2_500;
/// Bounds llvm-mca's memory.
const PIECES_AT_ONCE: usize = 64;
/// The share of instructions that may be unknown to a model. Each is taken to cost one cycle.
const MAX_UNMODELLED: f64 = 0.15;

/// What some instructions cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cycles {
    pub total: usize,
    /// The cycles in which the vector unit issues them, where that is known.
    pub issue: usize,
    /// How many of the instructions llvm-mca's model lacks.
    unmodelled: usize,
}

/// One core's model, for the regions of one trace.
#[derive(Debug)]
pub struct Model<'a> {
    tier: ArmTier,
    core: &'static str,
    listing: &'a Listing,
    simulated: HashMap<Vec<usize>, Cycles>,
}

impl<'a> Model<'a> {
    pub fn new(tier: ArmTier, core: &'static str, listing: &'a Listing) -> Self {
        Self { tier, core, listing, simulated: HashMap::new() }
    }

    /// Simulates those of `pieces` that are new.
    fn simulate(&mut self, region: &Region<'_>, pieces: &[&[usize]]) -> Result<()> {
        let Listing { instructions, mark } = self.listing;
        let offset = region.blocks[region.path[0]][0].wrapping_sub(*mark);
        let source = |piece: &&[usize]| -> String {
            let addresses = piece.iter().flat_map(|&block| &region.blocks[block]);
            let known = addresses.filter_map(|at| instructions.get(&at.wrapping_sub(offset)));
            known.flat_map(|instruction| [instruction, "\n"]).collect()
        };
        let new: HashSet<_> =
            pieces.iter().copied().filter(|&piece| !self.simulated.contains_key(piece)).collect();
        for group in Vec::from_iter(new).chunks(PIECES_AT_ONCE) {
            let sources: Vec<_> = group.iter().map(source).collect();
            let estimates = llvm::estimate(self.tier, self.core, &sources)?;
            for ((piece, source), estimate) in group.iter().zip(&sources).zip(estimates) {
                let instructions: usize = piece.iter().map(|&at| region.blocks[at].len()).sum();
                let unmodelled = instructions.saturating_sub(estimate.modelled);
                let issue = slots::issue_cycles(self.core, source);
                let total = issue.max(estimate.cycles + unmodelled);
                self.simulated.insert(piece.to_vec(), Cycles { total, issue, unmodelled });
            }
        }
        Ok(())
    }

    pub fn cycles(&mut self, region: &Region<'_>) -> Result<Cycles> {
        let pieces = pieces(region.blocks, region.path);
        self.simulate(region, &pieces)?;
        let mut sum = Cycles::default();
        for Cycles { total, issue, unmodelled } in pieces.iter().map(|&at| self.simulated[at]) {
            sum.total += total;
            sum.issue += issue;
            sum.unmodelled += unmodelled;
        }
        let (core, share) = (self.core, sum.unmodelled as f64 / region.instructions() as f64);
        ensure!(
            share <= MAX_UNMODELLED,
            "the {core} model lacks {:.0}% of the instructions",
            100.0 * share
        );
        Ok(sum)
    }
}

/// Cuts before the rarest block in reach, which belongs to the outermost loop there.
fn pieces<'a>(blocks: &[Vec<u64>], mut path: &'a [usize]) -> Vec<&'a [usize]> {
    let mut runs = vec![0usize; blocks.len()];
    path.iter().for_each(|&block| runs[block] += 1);
    let mut pieces = Vec::new();
    while !path.is_empty() {
        let reach = |instructions: usize| {
            let mut total = 0;
            path.iter().position(|&block| {
                total += blocks[block].len();
                total > instructions
            })
        };
        let cut = reach(PIECE).zip(reach(2 * PIECE)).and_then(|(near, far)| {
            (near.max(1)..far).min_by_key(|&index| (runs[path[index]], path[index]))
        });
        let (piece, rest) = path.split_at(cut.unwrap_or(path.len()));
        pieces.push(piece);
        path = rest;
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_the_path_and_repeat_with_the_outer_loop() {
        let blocks = [vec![0; 5], vec![0; 31]];
        // The outer loop runs a prime number of times, so the last piece differs from the others.
        let path = [[0].as_slice(), &[1; 17]].concat().repeat(1009);
        let mut pieces = pieces(&blocks, &path);
        assert_eq!(pieces.concat(), path);
        assert!(pieces.len() > 25);
        pieces.dedup();
        assert_eq!(pieces.len(), 2);
    }
}
