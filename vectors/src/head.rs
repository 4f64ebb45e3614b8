//! The case of the head and top-k.

use lowbit::head::{self, Part, Query, Scores, Selection, Sketch, Token, reference};
use lowbit::{Kernel, Layout, Matrix};

use crate::bits::canonical;
use crate::case::{JUNK, POISON, product};
use crate::{Engine, Error, Input, Matmul, Platform, Recipe, Rng, Run, UNWRITTEN, Weights};

/// The most tokens that a top-k asks for.
const MAX_TOP: usize = 64;

/// Calls of a head, one for each token of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    /// The weights, the hidden states, and the parts that a call is split into.
    pub matmul: Matmul<'a>,
    /// The kind of selection. Its id lists do not count.
    pub selection: Selection<'static>,
    /// The lengths of those lists: the ids to keep, and the others.
    pub lists: [usize; 2],
    /// The number of extra ids.
    pub extra: usize,
    /// The `k` of the top-k, at most 64.
    pub top: usize,
    /// Whether the weights are arranged for the selection.
    pub arranged: bool,
}

/// Where the inputs of a head are written.
pub struct Blank<'a> {
    /// The raw blocks of all rows.
    pub weights: &'a mut [u8],
    /// The hidden states.
    pub hidden: &'a mut [f32],
    /// The selection's two lists, one after the other.
    pub ids: &'a mut [u32],
    /// The extra ids.
    pub extra: &'a mut [u32],
}

impl<'a> Head<'a> {
    /// An arranged head that selects `ids` ids, with no extra ones and no top-k.
    #[must_use]
    pub fn new(matmul: Matmul<'a>, selection: Selection<'static>, ids: usize) -> Self {
        Self { matmul, selection, lists: [0, ids], extra: 0, top: 0, arranged: true }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'a>) -> Result<Self, Error> {
        let matmul = Matmul::parse_for(recipe.text("kernel")?.parse()?, recipe)?;
        let count = || recipe.value("count");
        let shortlist =
            |sketch| count().map(|candidates| Selection::Shortlist { sketch, candidates });
        let (selection, ids) = match recipe.text("select")? {
            "full" => (Selection::Full, 0),
            "subset" => (Selection::Subset { ids: &[], keep: &[] }, count()?),
            "cut" => (cut(matmul.rows), matmul.rows),
            "one-bit" => (shortlist(Sketch::OneBit)?, 0),
            "two-bit" => (shortlist(Sketch::TwoBit)?, 0),
            _ => return Err(Error::Grammar("select")),
        };
        let (extra, top) = (recipe.value("extra")?, recipe.value("top")?);
        if top > MAX_TOP {
            return Err(Error::Grammar("top"));
        }
        Ok(Self { extra, top, ..Self::new(matmul, selection, ids) })
    }

    /// A head of any kernel and selection, with extra ids and a top-k.
    pub fn random(rng: &mut Rng) -> Self {
        let kernel = rng.pick(Kernel::ALL);
        let (rows, block_len) = (rng.within(1..=300), kernel.format().block_len());
        let Matmul { loading, seed, parts, .. } = Matmul::random(kernel, rng);
        let shape = [rows, block_len * rng.within(1..=600 / block_len), 1];
        // Extreme weights and a constant state make logits tie.
        let kinds = (
            rng.pick(&[Weights::Random, Weights::Random, Weights::Extreme]),
            rng.pick(&[Input::Gaussian, Input::Gaussian, Input::Spiky, Input::Constant(0)]),
        );
        let sketch = rng.pick(&[Sketch::OneBit, Sketch::TwoBit]);
        let (selection, lists) = match rng.below(6) {
            0 => (Selection::Full, [0; 2]),
            1 => (cut(rows), [1, rows]),
            2 | 3 => (Selection::Subset { ids: &[], keep: &[] }, [1, rng.below(rows)]),
            _ => (Selection::Shortlist { sketch, candidates: rng.within(1..=80) }, [0; 2]),
        };
        Self {
            matmul: Matmul { kinds, seed, loading, parts, ..Matmul::new(kernel, shape) },
            selection,
            lists,
            extra: rng.below(6),
            top: rng.within(1..=40),
            arranged: rng.one_in(2),
        }
    }

    /// The number of logits for each token.
    #[must_use]
    pub fn vocabulary(&self) -> usize {
        match self.selection {
            Selection::Cut { vocabulary, .. } => vocabulary,
            _ => self.matmul.rows,
        }
    }

    /// The selection, with its two lists in `ids`.
    #[must_use]
    pub fn selection<'b>(&self, ids: &'b [u32]) -> Selection<'b> {
        let (keep, ids) = ids.split_at(self.lists[0]);
        match self.selection {
            Selection::Subset { .. } => Selection::Subset { ids, keep },
            Selection::Cut { vocabulary, .. } => Selection::Cut { ids, keep, vocabulary },
            other => other,
        }
    }

    /// Draws the inputs. The ids come from a stream of their own.
    pub fn fill(&self, Blank { weights, hidden, ids, extra }: Blank<'_>) {
        self.matmul.fill(weights, hidden);
        let rng = &mut Rng::new(!self.matmul.seed);
        if let Selection::Cut { .. } = self.selection {
            let (keep, ids) = ids.split_at_mut(self.lists[0]);
            for (row, id) in ids.iter_mut().rev().enumerate() {
                *id = (2 * row + rng.below(2)) as u32;
            }
            extra.iter_mut().chain(keep).for_each(|id| *id = rng.pick(ids));
        } else {
            ids.iter_mut().chain(extra).for_each(|id| *id = rng.below(self.matmul.rows) as u32);
        }
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(
        &self,
        engine: Engine,
        platform: &P,
    ) -> Result<Loaded<'a, P>, P::Error> {
        self.load_from(engine, platform, |blank| {
            self.fill(blank);
            Ok(())
        })
    }

    /// Loads the inputs that `fill` writes, in place of [`Head::fill`].
    pub fn load_from<P: Platform>(
        &self,
        engine: Engine,
        platform: &P,
        fill: impl FnOnce(Blank<'_>) -> Result<(), P::Error>,
    ) -> Result<Loaded<'a, P>, P::Error> {
        let Matmul { cols, batch, parts, .. } = self.matmul;
        let layout = self.matmul.layout(engine.cpu())?;
        let mut hidden = platform.filled(0.0, product([batch, cols]))?;
        let mut ids = platform.filled(0, self.lists[0].saturating_add(self.lists[1]))?;
        let mut extra = platform.filled(0, self.extra)?;
        let fill = |weights: &mut [u8]| {
            fill(Blank { weights, hidden: &mut hidden, ids: &mut ids, extra: &mut extra })
        };
        let (stored, scratch) = if let Engine::Tier(cpu) = engine {
            let (matrix, selection) =
                (self.matmul.matrix(cpu, platform, fill)?, self.selection(&ids));
            let storage = platform.filled(JUNK, selection.storage_bytes(layout)?)?;
            let mut head = head::Head::new(matrix, selection, storage)?;
            let mut scratch = platform.filled(POISON, head.scratch_bytes(self.extra)?)?;
            if self.arranged {
                head.arrange(&mut scratch)?;
            }
            (Stored::Head(head), scratch)
        } else {
            let raw = self.matmul.blocks(platform, fill)?;
            let bytes = reference::scratch_bytes(layout, self.selection(&ids))?;
            let blocks = Blocks { case: *self, layout, raw, ids };
            (Stored::Blocks(blocks), platform.filled(POISON, bytes)?)
        };
        let scorer = Scorer {
            logits: platform.filled(UNWRITTEN, product([batch, self.vocabulary()]))?,
            top: [Token::default(); MAX_TOP],
            found: 0,
            wanted: self.top,
            hidden,
            extra,
            scratch,
            cols,
            parts,
        };
        Ok(Loaded { stored, scorer })
    }
}

/// A cut of `rows` tokens from twice as many.
fn cut(rows: usize) -> Selection<'static> {
    Selection::Cut { ids: &[], keep: &[], vocabulary: product([2, rows]) }
}

/// The buffers of the calls, which serve any head of the case's shape and selection.
pub struct Scorer<P: Platform> {
    /// The logits of the last run, token by token.
    pub logits: P::Buffer<f32>,
    /// The working memory.
    pub scratch: P::Buffer<u8>,
    hidden: P::Buffer<f32>,
    extra: P::Buffer<u32>,
    /// The last token's top-k, which asks for `wanted` tokens and has `found`.
    top: [Token; MAX_TOP],
    wanted: usize,
    found: usize,
    cols: usize,
    parts: Option<usize>,
}

impl<P: Platform> Scorer<P> {
    /// Scores each token, and shows its scores to `inspect`. `uncut` goes into the queries.
    pub fn run<W: AsRef<[u8]>, S: AsRef<[u8]>>(
        &mut self,
        head: &head::Head<W, S>,
        uncut: Option<Matrix<&[u8]>>,
        platform: &P,
        mut inspect: impl FnMut(&Scores<'_>),
    ) -> Result<(), lowbit::Error> {
        let rows = self.logits.chunks_exact_mut(head.vocabulary());
        for (hidden, logits) in self.hidden.chunks_exact(self.cols).zip(rows) {
            let mut query = Query::new(hidden);
            (query.extra, query.uncut) = (&self.extra, uncut);
            let scores = if let Some(parts) = self.parts {
                let mut job = head.job(&query, &mut self.scratch)?;
                platform.share(job.split(parts), Part::run, drop);
                job.finish()
            } else {
                head.score(&query, &mut self.scratch)?
            };
            scores.scatter(logits)?;
            if self.wanted > 0 {
                self.found = scores.top_k(&mut self.top[..self.wanted]);
            }
            inspect(&scores);
        }
        Ok(())
    }
}

/// The weights, as an engine holds them.
pub enum Stored<'a, P: Platform> {
    /// A tier's.
    Head(head::Head<P::Buffer<u8>, P::Buffer<u8>>),
    /// The reference's.
    Blocks(Blocks<'a, P>),
}

/// Raw weights, and their selection.
pub struct Blocks<'a, P: Platform> {
    case: Head<'a>,
    layout: Layout,
    raw: P::Buffer<u8>,
    ids: P::Buffer<u32>,
}

/// A head with its inputs.
pub struct Loaded<'a, P: Platform> {
    /// The weights.
    pub stored: Stored<'a, P>,
    /// The rest.
    pub scorer: Scorer<P>,
}

impl<P: Platform> Loaded<'_, P> {
    /// Runs as [`Run::run`] does, with `uncut` in the queries.
    pub fn run_with(
        &mut self,
        uncut: Option<Matrix<&[u8]>>,
        platform: &P,
    ) -> Result<(), lowbit::Error> {
        let Blocks { case, layout, raw, ids } = match &self.stored {
            Stored::Head(head) => return self.scorer.run(head, uncut, platform, |_| {}),
            Stored::Blocks(blocks) => blocks,
        };
        let Scorer { logits, hidden, extra, scratch, top, wanted, found, .. } = &mut self.scorer;
        let rows = logits.chunks_exact_mut(case.vocabulary().max(1));
        for (hidden, logits) in hidden.chunks_exact(layout.cols()).zip(rows) {
            let mut query = Query::new(hidden);
            (query.extra, query.uncut) = (&**extra, uncut);
            reference::logits(*layout, raw, case.selection(ids), &query, logits, scratch)?;
            *found = reference::top_k(logits, &mut top[..*wanted])?;
        }
        Ok(())
    }
}

impl<P: Platform> Run<P> for Loaded<'_, P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        Ok(self.run_with(None, platform)?)
    }

    fn output(&self) -> &[f32] {
        &self.scorer.logits
    }

    fn scratch_bytes(&self) -> usize {
        self.scorer.scratch.len()
    }

    fn rest(&self, word: &mut dyn FnMut(u32)) {
        let top = &self.scorer.top[..self.scorer.found];
        top.iter().flat_map(|token| [token.id, canonical(token.logit)]).for_each(word);
    }

    fn kept(&self) -> Option<f64> {
        let scored = self.output().iter().filter(|&&logit| logit != f32::NEG_INFINITY);
        Some(scored.count() as f64 / self.output().len() as f64)
    }

    /// The best logit, since the first is mostly -∞.
    fn first(&self) -> f32 {
        self.scorer.top[..self.scorer.found].first().map_or(0.0, |token| token.logit)
    }
}
