//! One call of a head. The first pass covers the fixed rows, or the sketch, and can be split over
//! threads. The second scores the few tokens that this call adds: its candidates and extra ids.

use core::fmt;

use super::ids::{self, Word};
use super::scores::{Run, Scores};
use super::scratch::Sizes;
use super::sketch::Component;
use super::{Kind, View, gather, rank, selection};
use crate::error::{self, Error, Result};
use crate::matmul::backend::MAX_TILE_ROWS;
use crate::{Activations, Layout, Matrix};

const CHECKED: &str = "`Job::new` checked every size and id";

/// What one call of a [`Head`](super::Head) scores. Make it with [`Query::new`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Query<'a> {
    /// One token's hidden state. Any length but that of a row is [`Error::Length`].
    pub hidden: &'a [f32],
    /// Tokens to score whatever the selection, such as those of the prompt, in any order. Repeats and
    /// tokens that are scored anyway count once. One outside the vocabulary is [`Error::OutOfRange`].
    pub extra: &'a [u32],
    /// For a [cut](super::Selection::Cut) only: the matrix that it was cut from, packed or raw, which
    /// scores the extra ids that it lacks. Without one, such an id is [`Error::TokenMissing`]. One of
    /// another format or shape is [`Error::Invalid`].
    pub uncut: Option<Matrix<&'a [u8]>>,
}

impl<'a> Query<'a> {
    /// A query with no extra ids.
    #[must_use]
    pub fn new(hidden: &'a [f32]) -> Self {
        Self { hidden, extra: &[], uncut: None }
    }

    pub(super) fn check(&self, layout: Layout, vocabulary: usize) -> Result<()> {
        error::exactly("hidden state", self.hidden.len(), layout.cols())?;
        selection::check_ids(self.extra, vocabulary)
    }

    /// The uncut matrix, of a head that is a cut and lacks the extra id `missing`, if any.
    pub(super) fn uncut_for(
        &self,
        layout: Layout,
        vocabulary: usize,
        missing: impl FnOnce() -> Option<u32>,
    ) -> Result<Option<Matrix<&'a [u8]>>> {
        let Some(uncut) = self.uncut else {
            return missing().map_or(Ok(None), |token| Err(Error::TokenMissing(token)));
        };
        let row = |layout: Layout| (layout.kernel().format(), layout.cols());
        if row(uncut.layout()) != row(layout) || uncut.rows() != vocabulary {
            let what = "the uncut matrix must have the head's format and width, and every token";
            return Err(Error::Invalid { what });
        }
        uncut.bytes().map(|_| Some(uncut))
    }
}

/// A call that has been checked and has yet to run, from [`Head::job`](super::Head::job).
///
/// ```
/// # use lowbit::head::{Head, Query, Selection};
/// # use lowbit::{Cpu, Kernel, Layout, Matrix};
/// # let layout = Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, 300, 128)?;
/// # let matrix = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
/// # let head = Head::new(matrix, Selection::Full, [])?;
/// # let (hidden, mut scratch) = ([1.0; 128], vec![0xff; head.scratch_bytes(0)?]);
/// let mut job = head.job(&Query::new(&hidden), &mut scratch)?;
/// std::thread::scope(|scope| {
///     for part in job.split(4) {
///         scope.spawn(|| part.run());
///     }
/// });
/// let mut logits = vec![f32::NAN; head.vocabulary()];
/// job.finish().scatter(&mut logits)?;
/// # assert_eq!(logits, [0.0; 300]);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[must_use = "nothing is computed until it finishes"]
pub struct Job<'a> {
    head: View<'a>,
    first: FirstPass<'a>,
    /// Whether the caller has taken the first pass over.
    split: bool,
    scores: &'a mut [f32],
    extra: &'a [u32],
    uncut: Option<Matrix<&'a [u8]>>,
    activations: Activations<'a>,
    listed: &'a mut [Word],
    listed_logits: &'a mut [f32],
    gather: &'a mut [u8],
    ranks: &'a mut [u64],
}

#[derive(Clone, Copy)]
struct FirstPass<'a> {
    weights: Matrix<&'a [u8]>,
    activations: Activations<'a>,
    /// The rows to score, unless they are the first ones.
    rows: Option<&'a [Word]>,
    /// What a sketch leaves out of its matrix.
    component: Option<Component<'a>>,
}

impl<'a> Job<'a> {
    pub(super) fn new(head: View<'a>, query: &Query<'a>, scratch: &'a mut [u8]) -> Result<Self> {
        let (layout, extra) = (head.matrix.layout(), query.extra);
        query.check(layout, head.vocabulary)?;
        head.check_storage()?;
        let missing = || extra.iter().copied().find(|&token| !head.always_scores(token));
        let uncut = match head.kind {
            Kind::Cut => query.uncut_for(layout, head.vocabulary, missing)?,
            _ => None,
        };
        let buffers = Sizes::new(layout, head.kind, extra.len())?.carve(scratch)?;

        let activations = Activations::prepare(layout, query.hidden, buffers.activations)?;
        let mut first =
            FirstPass { weights: head.matrix, activations, rows: None, component: None };
        match head.kind {
            Kind::Subset { arranged: false, .. } => first.rows = head.ids(),
            Kind::Shortlist { plan, .. } => {
                let input = buffers.sketch_input;
                first.component = Some(plan.project(head.storage, query.hidden, input));
                first.weights = Matrix::already_packed(plan.layout(), head.storage);
                first.activations =
                    Activations::prepare(plan.layout(), input, buffers.sketch_activations)?;
            }
            _ => {}
        }
        Ok(Self {
            head,
            first,
            split: false,
            scores: buffers.scores,
            extra,
            uncut,
            activations,
            listed: buffers.listed,
            listed_logits: buffers.listed_logits,
            gather: buffers.gather,
            ranks: buffers.ranks,
        })
    }

    /// Hands most of the work over as `parts` nearly equal parts (zero counts as one; few rows give
    /// fewer). Run every one before [`Job::finish`], or its logits mean nothing. The bits are the
    /// same however it is split.
    pub fn split(&mut self, parts: usize) -> impl ExactSizeIterator<Item = Part<'_>> + Send {
        self.split = true;
        let pass = self.first;
        let len = self.scores.len().div_ceil(parts.max(1)).next_multiple_of(MAX_TILE_ROWS);
        let part = move |(index, output)| Part { pass, start: index * len, output };
        self.scores.chunks_mut(len).enumerate().map(part)
    }

    /// Does the work that [`Job::split`] has not handed over, on this thread.
    pub fn finish(mut self) -> Scores<'a> {
        if !self.split {
            self.split(1).for_each(Part::run);
        }
        let count = self.list();
        let (head, listed) = (self.head, &self.listed[..count]);
        let logits = &mut self.listed_logits[..count];
        let row = |at: usize| match self.uncut {
            Some(_) => ids::index(listed[at]),
            None => head.row_of(ids::id(listed[at])).expect(CHECKED),
        };
        let (layout, source) = (head.matrix.layout(), self.uncut.unwrap_or(head.matrix));
        gather::any_rows(layout, source, row, &self.activations, logits, self.gather)
            .expect(CHECKED);

        let exact = if self.first.component.is_some() { &[] } else { &*self.scores };
        let runs = [Run { ids: head.ids(), logits: exact }, Run { ids: Some(listed), logits }];
        Scores { cpu: layout.cpu(), vocabulary: head.vocabulary, runs }
    }

    /// Lists the tokens of the second pass, each once, and counts them.
    fn list(&mut self) -> usize {
        let extra = self.extra.iter().copied();
        let Kind::Shortlist { candidates, .. } = self.head.kind else {
            return ids::write_set(extra.filter(|&id| !self.head.always_scores(id)), self.listed);
        };
        let cpu = self.head.matrix.layout().cpu();
        let (best, weakest) = rank::best(cpu, self.scores, candidates, self.ranks);
        let (chosen, rest) = self.listed.split_at_mut(candidates);
        let passed_over = |&id: &u32| rank::rank(id, self.scores[id as usize]) < weakest;
        ids::write(best, chosen) + ids::write_set(extra.filter(passed_over), rest)
    }
}

/// Some of the rows of a [`Job`], for another thread.
#[must_use = "nothing is computed until it runs"]
pub struct Part<'a> {
    pass: FirstPass<'a>,
    start: usize,
    output: &'a mut [f32],
}

impl Part<'_> {
    /// Computes it on this thread.
    pub fn run(self) {
        let FirstPass { weights, activations, rows, component } = self.pass;
        let range = self.start..self.start + self.output.len();
        match rows {
            Some(rows) => gather::ascending_rows(weights, &rows[range], &activations, self.output),
            None => weights.narrowed(range).mul(&activations, self.output),
        }
        .expect(CHECKED);
        if let Some(component) = component {
            component.add(weights.layout().cpu(), self.start, self.output);
        }
    }
}

impl fmt::Debug for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("head", &self.head).finish_non_exhaustive()
    }
}

impl fmt::Debug for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.start..self.start + self.output.len();
        f.debug_struct("Part").field("rows", &rows).finish_non_exhaustive()
    }
}
