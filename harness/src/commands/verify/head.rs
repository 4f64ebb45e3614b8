//! A head of a random format and selection, with extra ids and a top-k.

use std::fmt;

use anyhow::Result;
use lowbit::head::{Head, Query, Selection, Sketch, Token, reference};
use lowbit::{Cpu, Kernel, Layout, Matrix};
use lowbit_vectors::{Input, Weights};

use super::{Case, UNTOUCHED, dirty};
use crate::measure::random::{Draw, Rng};

#[derive(Clone, Copy, Debug)]
enum Kind {
    Full,
    Subset,
    Cut,
    Shortlist(Sketch, usize),
}

pub(super) struct Score {
    layout: Layout,
    raw: Vec<u8>,
    hidden: Vec<f32>,
    kind: Kind,
    vocabulary: usize,
    ids: Vec<u32>,
    extra: Vec<u32>,
    arranged: bool,
    parts: usize,
    top: usize,
    expected: Vec<f32>,
}

impl Score {
    pub fn random(rng: &mut Rng) -> Result<Self> {
        let kernel = rng.pick(Kernel::ALL);
        let format = kernel.format();
        let cols = format.block_len() * rng.within(1..=600 / format.block_len());
        let rows = rng.within(1..=300);
        let layout = Layout::new(Cpu::SCALAR, kernel, rows, cols)?;
        let (mut raw, mut hidden) = (vec![0; layout.raw_bytes()], vec![0.0; cols]);
        // Extreme weights and a constant state make logits tie.
        rng.pick(&[Weights::Random, Weights::Random, Weights::Extreme]).fill(format, rng, &mut raw);
        rng.pick(&[Input::Gaussian, Input::Gaussian, Input::Spiky, Input::Constant(0)]).fill(
            cols,
            rng,
            &mut hidden,
        );

        let shortlist =
            Kind::Shortlist(rng.pick(&[Sketch::OneBit, Sketch::TwoBit]), rng.within(1..=80));
        let kind =
            rng.pick(&[Kind::Full, Kind::Subset, Kind::Subset, Kind::Cut, shortlist, shortlist]);
        let (vocabulary, ids, extra);
        if let Kind::Cut = kind {
            vocabulary = 3 * rows;
            ids = Vec::from_iter((0..rows).rev().map(|row| (3 * row + rng.below(3)) as u32));
            extra = vec![rng.pick(&ids)];
        } else {
            vocabulary = rows;
            let lengths = [rng.within(1..=rows), rng.below(6)];
            [ids, extra] = lengths.map(|len| (0..len).map(|_| rng.below(rows) as u32).collect());
        }
        let (arranged, parts, top) = (rng.one_in(2), rng.pick(&[1, 1, 2, 5]), rng.within(1..=40));
        let expected = Vec::new();
        let mut case = Self {
            layout,
            raw,
            hidden,
            kind,
            vocabulary,
            ids,
            extra,
            arranged,
            parts,
            top,
            expected,
        };

        let (mut logits, mut top) = case.outputs();
        let mut scratch = dirty(reference::scratch_bytes(layout, case.selection())?)?;
        reference::logits(
            layout,
            &case.raw,
            case.selection(),
            &case.query(),
            &mut logits,
            &mut scratch,
        )?;
        let found = reference::top_k(&logits, &mut top)?;
        case.expected = joined(logits, &top[..found]);
        Ok(case)
    }

    fn selection(&self) -> Selection<'_> {
        let (keep, others) = self.ids.split_at(1);
        match self.kind {
            Kind::Full => Selection::Full,
            Kind::Subset => Selection::Subset { ids: others, keep },
            Kind::Cut => Selection::Cut { ids: &self.ids, keep, vocabulary: self.vocabulary },
            Kind::Shortlist(sketch, candidates) => Selection::Shortlist { sketch, candidates },
        }
    }

    fn query(&self) -> Query<'_> {
        let mut query = Query::new(&self.hidden);
        query.extra = &self.extra;
        query
    }

    fn outputs(&self) -> (Vec<f32>, Vec<Token>) {
        (vec![UNTOUCHED; self.vocabulary], vec![Token::default(); self.top])
    }
}

/// The logits, then the id and the logit of each top token. The ids are small enough to stay exact.
fn joined(mut logits: Vec<f32>, top: &[Token]) -> Vec<f32> {
    logits.extend(top.iter().flat_map(|token| [token.id as f32, token.logit]));
    logits
}

impl Case for Score {
    fn expected(&self) -> &[f32] {
        &self.expected
    }

    fn run(&self, cpu: Cpu) -> Result<Vec<f32>> {
        let layout =
            Layout::new(cpu, self.layout.kernel(), self.layout.rows(), self.layout.cols())?;
        let matrix = Matrix::pack(layout, &self.raw, dirty(layout.packed_bytes())?)?;
        let mut head =
            Head::new(matrix, self.selection(), dirty(self.selection().storage_bytes(layout)?)?)?;
        let mut scratch = dirty(1 + head.scratch_bytes(self.extra.len())?)?;
        if self.arranged {
            head.arrange(&mut scratch[1..])?;
        }
        let mut job = head.job(&self.query(), &mut scratch[1..])?;
        job.split(self.parts).for_each(|part| part.run());
        let (scores, (mut logits, mut top)) = (job.finish(), self.outputs());
        scores.scatter(&mut logits)?;
        let found = scores.top_k(&mut top);
        Ok(joined(logits, &top[..found]))
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layout, kind, arranged, parts, top, .. } = self;
        write!(f, "{} at {}x{}, {kind:?}, ", layout.kernel(), layout.rows(), layout.cols())?;
        write!(f, "{} extra ids, arranged {arranged}, {parts} parts, top {top}", self.extra.len())
    }
}
