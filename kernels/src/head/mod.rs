//! The language-model head, for part of the vocabulary or all of it, and top-k.
//!
//! A [`Head`] is a matrix with one row per token, and a [`Selection`] of the tokens to score. Each
//! logit that it gives has the bits of the full product.
//!
//! ```
//! use lowbit::head::{Head, Query, Selection, Token};
//! use lowbit::{Cpu, Kernel, Layout, Matrix};
//!
//! let layout = Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, 1000, 128)?;
//! let embedding = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
//!
//! let (frequent, stop_tokens, prompt) = ([17, 4, 250], [999], [4, 600]);
//! let selection = Selection::Subset { ids: &frequent, keep: &stop_tokens };
//! let mut head = Head::new(embedding, selection, vec![0; selection.storage_bytes(layout)?])?;
//! let mut scratch = vec![0; head.scratch_bytes(prompt.len())?];
//! head.arrange(&mut scratch)?;
//!
//! let mut hidden = [0.0; 128];
//! head.dequantize_row(600, &mut hidden)?; // The head still serves as the tied embedding.
//!
//! let mut query = Query::new(&hidden);
//! query.extra = &prompt;
//! let mut top = [Token::default(); 40];
//! let found = head.score(&query, &mut scratch)?.top_k(&mut top);
//! assert!(top[..found].iter().map(|token| token.id).eq([4, 17, 250, 600, 999]));
//! # Ok::<(), lowbit::Error>(())
//! ```

mod gather;
mod ids;
mod job;
mod loops;
mod rank;
pub mod reference;
mod scores;
mod scratch;
mod selection;
mod sketch;

use core::fmt;

pub use job::{Job, Part, Query};
pub use rank::{Token, top_k};
pub use scores::Scores;
pub use selection::Selection;
pub use sketch::Sketch;

use crate::Matrix;
use crate::error::{self, Error, Result};
use ids::Word;
use scratch::Sizes;
use sketch::Plan;

/// A matrix with one row per token, and the [`Selection`] of those that it scores.
///
/// `W` holds the weights and `S` what the selection adds to them. Like a [`Matrix`], each is anything
/// that lends bytes, so a head can own its weights or borrow a view of them.
pub struct Head<W, S> {
    matrix: Matrix<W>,
    storage: S,
    kind: Kind,
    vocabulary: usize,
}

/// A head that borrows everything. The work is written for this one type, so it is compiled once.
type View<'a> = Head<&'a [u8], &'a [u8]>;

/// A selection, once its storage is filled.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Full,
    /// The storage holds `len` ascending ids. Once `arranged`, theirs are the first rows.
    Subset {
        len: usize,
        arranged: bool,
    },
    /// The storage holds each row's id, and then the rows in the order of their ids.
    Cut,
    /// The storage is laid out by `plan`.
    Shortlist {
        plan: Plan,
        candidates: usize,
    },
}

impl<W: AsRef<[u8]>, S: AsRef<[u8]> + AsMut<[u8]>> Head<W, S> {
    /// Copies the selection's ids to `storage`, or builds its sketch there.
    ///
    /// Follow it with [`Head::arrange`] if the weights can be written.
    ///
    /// # Errors
    ///
    /// Those that each [`Selection`] names, and [`Error::TooSmall`] if `storage` is shorter than
    /// [`Selection::storage_bytes`]. Only a repeated id in a cut is found after `storage` is written.
    pub fn new(matrix: Matrix<W>, selection: Selection<'_>, mut storage: S) -> Result<Self> {
        let weights = matrix.slice(0..matrix.rows())?;
        let vocabulary = selection.vocabulary(weights.layout());
        let kind = selection.build(weights, storage.as_mut())?;
        Ok(Self { matrix, storage, kind, vocabulary })
    }
}

impl<W: AsRef<[u8]> + AsMut<[u8]>, S: AsRef<[u8]>> Head<W, S> {
    /// Moves the weights, in place, to where the selection reads them fastest. No result changes.
    ///
    /// A subset's rows come first, which makes its time proportional to their number. A shortlist's
    /// matrix goes back to raw rows if its kernel runs them, so that each lies in one piece.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`] if `scratch` is shorter than [`Head::scratch_bytes`] for no extra ids.
    pub fn arrange(&mut self, scratch: &mut [u8]) -> Result<()> {
        error::at_least("head scratch", scratch.len(), self.scratch_bytes(0)?)?;
        self.view()?;
        match self.kind {
            Kind::Subset { len, arranged: false } => {
                for (row, &id) in ids::words(self.storage.as_ref()).iter().take(len).enumerate() {
                    self.matrix.swap_rows(row, ids::index(id), scratch)?;
                }
                self.kind = Kind::Subset { len, arranged: true };
                Ok(())
            }
            Kind::Shortlist { .. } if self.matrix.layout().kernel().runs_raw() => {
                self.matrix.unpack_in_place(scratch)
            }
            _ => Ok(()),
        }
    }
}

impl<W: AsRef<[u8]>, S: AsRef<[u8]>> Head<W, S> {
    /// Scores one token's hidden state on this thread.
    ///
    /// # Errors
    ///
    /// As for [`Head::job`].
    pub fn score<'a>(&'a self, query: &Query<'a>, scratch: &'a mut [u8]) -> Result<Scores<'a>> {
        self.job(query, scratch).map(Job::finish)
    }

    /// Checks a call and prepares its activations, so that the rest can be split over threads.
    ///
    /// # Errors
    ///
    /// Those that the fields of [`Query`] name, and [`Error::TooSmall`] if `scratch` is shorter than
    /// [`Head::scratch_bytes`] for the query's extra ids. [`Error::Invalid`] if the storage lends
    /// other bytes than it was built in, and they are no ids.
    pub fn job<'a>(&'a self, query: &Query<'a>, scratch: &'a mut [u8]) -> Result<Job<'a>> {
        Job::new(self.view()?, query, scratch)
    }

    /// Writes a token's weights to `values`, wherever its row now lies: the lookup of a tied embedding.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`], [`Error::TokenMissing`] if the matrix was cut without the token, and
    /// [`Error::Length`] unless `values` is the length of a row.
    pub fn dequantize_row(&self, token: u32, values: &mut [f32]) -> Result<()> {
        error::below("token", token as usize, self.vocabulary)?;
        let row = self.view()?.row_of(token).ok_or(Error::TokenMissing(token))?;
        self.matrix.dequantize_row(row, values)
    }

    /// Either storage may lend a different slice each time, so the lengths are checked each time.
    fn view(&self) -> Result<View<'_>> {
        let (&Self { kind, vocabulary, .. }, rows) = (self, self.matrix.rows());
        let (storage, used) = (self.storage.as_ref(), kind.storage_bytes(rows));
        error::at_least("head storage", storage.len(), used)?;
        Ok(Head {
            matrix: self.matrix.slice(0..rows)?,
            storage: &storage[..used],
            kind,
            vocabulary,
        })
    }
}

impl<W, S> Head<W, S> {
    /// The number of tokens, scored or not.
    pub fn vocabulary(&self) -> usize {
        self.vocabulary
    }

    /// The scratch that a call with up to `extra` extra ids needs, at any alignment. Its threads
    /// share it.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`] if it cannot fit in the address space.
    pub fn scratch_bytes(&self, extra: usize) -> Result<usize> {
        Sizes::new(self.matrix.layout(), self.kind, extra)?.total()
    }

    /// Gives both storages back, to be used again. Their contents mean nothing without the head.
    pub fn into_storage(self) -> (W, S) {
        (self.matrix.into_storage(), self.storage)
    }
}

impl<'a> View<'a> {
    /// The tokens that every call scores, in the order of their logits, if they are a fixed list.
    fn ids(&self) -> Option<&'a [Word]> {
        match self.kind {
            Kind::Subset { .. } => Some(ids::words(self.storage)),
            Kind::Cut => Some(&ids::words(self.storage)[..self.matrix.rows()]),
            Kind::Full | Kind::Shortlist { .. } => None,
        }
    }

    /// A storage can lend other bytes than it was built in, and a call indexes by what they hold.
    fn check_storage(&self) -> Result<()> {
        let below = |list: &[Word], limit: usize| {
            (list.iter().fold(0, |most, &word| ids::id(word).max(most)) as usize) < limit
        };
        let Some(tokens) = self.ids() else { return Ok(()) };
        let rows = &ids::words(self.storage)[tokens.len()..];
        if below(tokens, self.vocabulary) && below(rows, self.matrix.rows()) {
            return Ok(());
        }
        Err(Error::Invalid { what: "the head's storage no longer holds its ids" })
    }

    /// Whether every call scores this token, which is in the vocabulary.
    fn always_scores(&self, token: u32) -> bool {
        match self.kind {
            Kind::Full => true,
            Kind::Subset { .. } => ids::find(ids::words(self.storage), token).is_some(),
            Kind::Cut => self.row_of(token).is_some(),
            Kind::Shortlist { .. } => false,
        }
    }

    /// The row of a token that is in the vocabulary.
    fn row_of(&self, token: u32) -> Option<usize> {
        let words = ids::words(self.storage);
        match self.kind {
            Kind::Subset { arranged: true, .. } => Some(ids::row_after_swaps(words, token)),
            Kind::Cut => ids::row_in_cut(words, token),
            _ => Some(token as usize),
        }
    }
}

impl Kind {
    fn storage_bytes(self, rows: usize) -> usize {
        match self {
            Self::Full => 0,
            Self::Subset { len, .. } => len * size_of::<Word>(),
            Self::Cut => 2 * rows * size_of::<Word>(),
            Self::Shortlist { plan, .. } => plan.storage_bytes(),
        }
    }
}

impl<W, S> fmt::Debug for Head<W, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Head")
            .field("matrix", &self.matrix)
            .field("selection", &self.kind)
            .field("vocabulary", &self.vocabulary)
            .finish_non_exhaustive()
    }
}
