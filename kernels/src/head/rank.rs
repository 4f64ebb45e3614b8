//! The order of tokens, and finding the best of them without sorting.
//!
//! Vector code compares the logits with a floor, which is the worst of the best so far. Only the few
//! that reach it are ranked, one by one, so the result cannot depend on the tier.

use core::cmp::Reverse;

use super::loops::{self, BLOCK};
use crate::Cpu;
use crate::error::{Error, Result};

/// A token and its logit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Token {
    /// Its index in the vocabulary.
    pub id: u32,
    /// Its score.
    pub logit: f32,
}

impl Token {
    fn rank(self) -> u64 {
        rank(self.id, self.logit)
    }
}

/// Fills `top` with the best of `logits`, best first, in one pass, and returns how many it wrote.
///
/// Among equal logits the lower id wins, and the two zeros are equal. NaN beats everything, so that a
/// fault shows. A token at -∞ is never chosen, which can leave the end of `top` as it was.
///
/// # Errors
///
/// [`Error::Invalid`] for 2^32 logits or more.
pub fn top_k(cpu: Cpu, logits: &[f32], top: &mut [Token]) -> Result<usize> {
    check_vocabulary(logits.len())?;
    let mut best = TopK::new(top);
    best.offer(cpu, logits, |at| at as u32);
    Ok(best.finish())
}

pub(super) fn check_vocabulary(len: usize) -> Result<()> {
    let too_many = Error::Invalid { what: "a vocabulary has fewer than 2^32 tokens" };
    u32::try_from(len).map(drop).map_err(|_| too_many)
}

/// A number that is larger for a better token.
#[inline]
pub(super) fn rank(id: u32, logit: f32) -> u64 {
    let magnitude = logit.abs().to_bits();
    let signed = if logit.is_sign_negative() { magnitude.wrapping_neg() } else { magnitude };
    let level = if logit.is_nan() { u32::MAX } else { signed ^ 1 << 31 };
    u64::from(level) << 32 | u64::from(!id)
}

/// The logit that went into `rank`.
fn logit_of(rank: u64) -> f32 {
    let signed = ((rank >> 32) as u32 ^ 1 << 31).cast_signed();
    f32::from_bits(signed.unsigned_abs() | signed.cast_unsigned() & 1 << 31)
}

/// Calls `visit(index, logit)` for every logit that is not below the floor, and perhaps for others.
/// The floor starts at `floor`, and is then whatever `visit` last returned.
#[inline(always)]
fn scan(cpu: Cpu, logits: &[f32], mut floor: f32, mut visit: impl FnMut(usize, f32) -> f32) {
    /// The blocks that meet one floor. More would let it go stale, and fewer would add calls.
    const BLOCKS: usize = 16;
    let (blocks, rest) = logits.as_chunks::<BLOCK>();
    for (start, blocks) in (0..).step_by(BLOCKS * BLOCK).zip(blocks.chunks(BLOCKS)) {
        let mut marks = [0; BLOCKS];
        loops::mark(cpu, blocks, floor, &mut marks);
        for (first, pair) in (start..).step_by(2 * BLOCK).zip(marks.as_chunks::<2>().0) {
            let mut marks = u64::from(pair[1]) << BLOCK | u64::from(pair[0]);
            while marks != 0 {
                let at = first + marks.trailing_zeros() as usize;
                floor = visit(at, logits[at]);
                marks &= marks - 1;
            }
        }
    }
    for (at, &logit) in (logits.len() - rest.len()..).zip(rest) {
        visit(at, logit);
    }
}

/// The best tokens so far, in the caller's slice. Once that is full it is a heap, the worst on top.
pub(super) struct TopK<'a> {
    tokens: &'a mut [Token],
    len: usize,
    /// The rank that a token has to beat.
    bar: u64,
}

impl<'a> TopK<'a> {
    pub fn new(tokens: &'a mut [Token]) -> Self {
        Self { tokens, len: 0, bar: rank(0, f32::NEG_INFINITY) }
    }

    pub fn offer(&mut self, cpu: Cpu, logits: &[f32], id: impl Fn(usize) -> u32) {
        if self.tokens.is_empty() {
            return;
        }
        // The lowest finite floor, not -∞, so that the gaps of a scattered subset are skipped.
        let mut floor = if self.len == self.tokens.len() { logit_of(self.bar) } else { f32::MIN };
        scan(cpu, logits, floor, |at, logit| {
            let token = Token { id: id(at), logit };
            if token.rank() > self.bar && self.insert(token) {
                floor = self.tokens[0].logit;
            }
            floor
        });
    }

    /// Returns whether the slice is full.
    fn insert(&mut self, token: Token) -> bool {
        if self.len == self.tokens.len() {
            self.sink(0, token);
        } else {
            self.tokens[self.len] = token;
            self.len += 1;
            if self.len < self.tokens.len() {
                return false;
            }
            self.make_heap();
        }
        self.bar = self.tokens[0].rank();
        true
    }

    fn make_heap(&mut self) {
        (0..self.len / 2).rev().for_each(|at| self.sink(at, self.tokens[at]));
    }

    /// Puts `token` in place of the one at `at`, and lets it sink below those that are worse.
    fn sink(&mut self, mut at: usize, token: Token) {
        let (heap, own) = (&mut self.tokens[..self.len], token.rank());
        while let Some(left) = heap.get(2 * at + 1).map(|left| left.rank()) {
            let right = heap.get(2 * at + 2).map_or(u64::MAX, |right| right.rank());
            if own < left.min(right) {
                break;
            }
            let child = 2 * at + 1 + usize::from(right < left);
            heap[at] = heap[child];
            at = child;
        }
        heap[at] = token;
    }

    /// Sorts the tokens and counts them. Emptying the heap spares a small device the code of a sort.
    pub fn finish(mut self) -> usize {
        let found = self.len;
        self.make_heap();
        while self.len > 1 {
            self.len -= 1;
            self.tokens.swap(0, self.len);
            self.sink(0, self.tokens[0]);
        }
        found
    }
}

/// The ranks that [`best`] keeps on its way to `count` of them.
pub(super) fn pool_len(count: usize) -> usize {
    count.saturating_mul(3).saturating_add(64)
}

/// The ids of the best `count` scores in no order, and the rank of the worst of them. `count` is from
/// one to all of them, and `pool` has [`pool_len`].
///
/// A heap would spend most of its time on tokens that it later drops. So a sample first guesses a floor
/// that some 1.6 × `count` scores reach. The rare guess that is too high costs a second pass.
pub(super) fn best<'a>(
    cpu: Cpu,
    scores: &[f32],
    count: usize,
    pool: &'a mut [u64],
) -> (impl Iterator<Item = u32> + use<'a>, u64) {
    /// How many of the best the sample holds on average, and a number that it seldom exceeds.
    const SAMPLED: (usize, usize) = (32, 52);
    let mut guess = f32::NEG_INFINITY;
    if count >= 4 * SAMPLED.0 {
        let mut sample = Pool::new(pool, SAMPLED.1, f32::NEG_INFINITY);
        sample.ranks = &mut sample.ranks[..pool_len(SAMPLED.1)];
        for (id, &score) in (0..).zip(scores.iter().step_by(count / SAMPLED.0)) {
            sample.offer(rank(id, score));
        }
        guess = sample.trim().map_or(guess, logit_of);
    }
    let mut pass = |floor| {
        let mut pool = Pool::new(pool, count, floor);
        scan(cpu, scores, floor, |at, score| {
            pool.offer(rank(at as u32, score));
            pool.floor
        });
        pool.trim()
    };
    let weakest = pass(guess).or_else(|| pass(f32::NEG_INFINITY)).unwrap_or(0);
    (pool[..count].iter().map(|&rank| !(rank as u32)), weakest)
}

/// Ranks in no order, cut back to the best `count` whenever they fill the slice.
struct Pool<'a> {
    ranks: &'a mut [u64],
    len: usize,
    count: usize,
    /// The least rank that is let in, and its logit.
    bar: u64,
    floor: f32,
}

impl<'a> Pool<'a> {
    fn new(ranks: &'a mut [u64], count: usize, floor: f32) -> Self {
        Self { ranks, len: 0, count, bar: rank(u32::MAX, floor), floor }
    }

    #[inline(always)]
    fn offer(&mut self, rank: u64) {
        self.ranks[self.len] = rank;
        self.len += usize::from(rank >= self.bar);
        if self.len == self.ranks.len() {
            self.trim();
        }
    }

    /// Keeps the best `count` and returns the worst of them, if there are that many.
    #[inline(never)]
    fn trim(&mut self) -> Option<u64> {
        if self.len < self.count {
            return None;
        }
        let held = &mut self.ranks[..self.len];
        self.bar = *held.select_nth_unstable_by_key(self.count - 1, |&rank| Reverse(rank)).1;
        (self.len, self.floor) = (self.count, logit_of(self.bar));
        Some(self.bar)
    }
}
