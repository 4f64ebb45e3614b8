//! Which guesses at a layer's choices are worth a read.

use super::Choice;
use super::slots::names;

/// Guesses beyond this rank are never trusted.
const RANKS: usize = 16;
/// A share of wrong guesses is kept as a fraction of this.
const ALL: i32 = 1 << 15;
/// A token makes up one part in this many of a share.
const MEMORY: i32 = 32;
/// A rank is trusted while at most this share of its guesses is wrong.
const TOLERANCE: i32 = ALL / 20;

/// How often the best guess at one layer's choices was wrong, how often the second best, and so on.
///
/// While flash is busy, a wrong guess costs a whole read, and a right one saves only the short time for
/// which the flash would have been idle. So a guess pays only if it is nearly always right. Like the
/// resident set, the record follows from the choices alone, and not from any timing.
///
/// ```
/// use lowbit::experts::{Choice, GuessRecord};
///
/// let choices = |experts: [u32; 3]| experts.map(|expert| Choice { expert, weight: 0.0 });
/// let mut record = GuessRecord::default();
/// record.update(&choices([5, 1, 7]), &choices([1, 5, 2]));
/// assert_eq!(record.trusted(), 2); // The third guess was wrong.
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct GuessRecord {
    /// Each rank's share of wrong guesses, less the tolerance. So a new record just trusts every rank.
    excesses: [i16; RANKS],
}

impl GuessRecord {
    /// Compares what was `guessed` for one token, best first, with what was then `chosen`. Give it all the
    /// guesses, read or not, so that a rank can earn trust again.
    pub fn update(&mut self, guessed: &[Choice], chosen: &[Choice]) {
        for (excess, guess) in self.excesses.iter_mut().zip(guessed) {
            let (share, latest) =
                (i32::from(*excess) + TOLERANCE, if names(chosen, guess.expert) { 0 } else { ALL });
            *excess += ((latest - share) / MEMORY) as i16;
        }
    }

    /// How many of the best guesses to read ahead: those whose ranks have lately been right 19 times in
    /// 20. It is 16 at first, and never more.
    pub fn trusted(&self) -> usize {
        self.excesses.iter().take_while(|&&excess| excess <= 0).count()
    }
}
