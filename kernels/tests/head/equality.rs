//! Every selection gives the reference's bits, which are those of the full product, on every tier and
//! however the weights lie.

use std::collections::BTreeSet;

use lowbit::head::{Head, Selection, Sketch, Token, reference};
use lowbit::{Cpu, Kernel, Layout, Matrix};
use lowbit_vectors::head::{Blank, Loaded, Scorer, Stored};
use lowbit_vectors::matmul::Loading;
use lowbit_vectors::{Engine, Head as Case, Matmul, Rng};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::guarded::{Guard, Guarded};
use crate::support::{self, assert_same_bits, cpus, for_all, kinds, load};
use crate::{assert_same_tokens, build, scratch_for};

/// Checks heads with this kind of selection.
fn check_heads(count: u32, selection: Selection<'static>, most_tokens: usize) {
    let (shape, parts) = ((select(Kernel::ALL), 1..=most_tokens, 1..=256usize), 0..5usize);
    let cases = (shape, kinds(), any::<u64>(), parts, Guard::any());
    for_all(count, cases, |((kernel, vocabulary, width), kinds, seed, parts, guard)| {
        let shape = [vocabulary, width.next_multiple_of(kernel.format().block_len()), 1];
        let parts = Some(parts).filter(|&parts| parts > 0);
        let uncut = Matmul { kinds, seed, parts, ..Matmul::new(kernel, shape) };
        Problem::new(uncut, selection, guard).check();
    });
}

#[test]
fn full() {
    check_heads(20, Selection::Full, 300);
}

#[test]
fn subset() {
    check_heads(60, Selection::Subset { ids: &[], keep: &[] }, 300);
}

#[test]
fn cut() {
    check_heads(40, Selection::Cut { ids: &[], keep: &[], vocabulary: 0 }, 300);
}

#[test]
fn shortlist() {
    for sketch in [Sketch::OneBit, Sketch::TwoBit] {
        check_heads(12, Selection::Shortlist { sketch, candidates: 0 }, 200);
    }
}

/// Unlike a case's own, its cuts are in any order and lack some of the extra ids.
struct Problem {
    case: Case<'static>,
    guard: Guard,
    /// A row for every token.
    uncut: Vec<u8>,
    /// The rows of the head.
    weights: Vec<u8>,
    row_bytes: usize,
    hidden: Vec<f32>,
    /// The logits of the full product.
    full: Vec<f32>,
    /// Those to keep, and then the others.
    ids: Vec<u32>,
    extra: Vec<u32>,
    top: usize,
}

impl Problem {
    fn new(mut matmul: Matmul<'static>, mut selection: Selection<'static>, guard: Guard) -> Self {
        let Matmul { kernel, rows: tokens, cols, seed, .. } = matmul;
        let (rng, row_bytes) = (&mut Rng::new(!seed), kernel.format().row_bytes(cols).unwrap());
        let (mut uncut, mut hidden) = (vec![0; tokens * row_bytes], vec![0.0; cols]);
        support::fill(matmul, &mut uncut, &mut hidden);
        let mut full = vec![0.0; tokens];
        kernel.reference(&uncut, cols, &hidden, &mut full).unwrap();

        let mut draw = |least: usize, most: usize| -> Vec<u32> {
            (0..least + rng.below(most)).map(|_| rng.below(tokens) as u32).collect()
        };
        let (mut ids, mut keep) = (draw(1, tokens + 4), draw(0, 4));
        let extra = draw(0, if seed.is_multiple_of(2) { 4 } else { tokens });
        let mut weights = uncut.clone();
        match &mut selection {
            Selection::Cut { vocabulary, .. } => {
                let mut seen = BTreeSet::new();
                ids.retain(|&id| seen.insert(id));
                keep.retain(|id| seen.contains(id));
                let rows =
                    ids.iter().flat_map(|&id| &uncut[id as usize * row_bytes..][..row_bytes]);
                (weights, matmul.rows, *vocabulary) = (rows.copied().collect(), ids.len(), tokens);
            }
            Selection::Shortlist { candidates, .. } => *candidates = ids.len(),
            _ => {}
        }
        let lists = [keep.len(), ids.len()];
        let case = Case { matmul, selection, lists, extra: extra.len(), top: 0, arranged: false };
        let (ids, top) = ([keep, ids].concat(), rng.below(50));
        Self { case, guard, uncut, weights, row_bytes, hidden, full, ids, extra, top }
    }

    fn load(&self, engine: Engine, loading: Loading) -> Loaded<'static, Guard> {
        let fill = |blank: Blank<'_>| {
            blank.weights.copy_from_slice(&self.weights);
            blank.hidden.copy_from_slice(&self.hidden);
            blank.ids.copy_from_slice(&self.ids);
            blank.extra.copy_from_slice(&self.extra);
            Ok(())
        };
        let case = Case { matmul: Matmul { loading, ..self.case.matmul }, ..self.case };
        case.load_from(engine, &self.guard, fill).unwrap()
    }

    fn matrix(&self, cpu: Cpu, raw: &[u8], loading: Loading) -> Matrix<Guarded<u8>> {
        let Matmul { kernel, cols, .. } = self.case.matmul;
        let layout = Layout::new(cpu, kernel, raw.len() / self.row_bytes, cols).unwrap();
        load(layout, raw, loading, self.guard.edge())
    }

    fn check(&self) {
        let mut reference = self.load(Engine::Reference, Loading::Raw);
        let uncut = self.matrix(Cpu::SCALAR, &self.uncut, Loading::Packed);
        reference.run_with(Some(uncut.view()), &self.guard).unwrap();
        let expected = &reference.scorer.logits;
        for cpu in cpus() {
            for form in Loading::forms(self.case.matmul.kernel) {
                let uncut = self.matrix(cpu, &self.uncut, form);
                let Loaded { stored, scorer } = &mut self.load(Engine::Tier(cpu), form);
                let Stored::Head(head) = stored else { unreachable!() };
                self.check_head(head, scorer, uncut.view(), expected);
                // The second time must change nothing.
                for _ in 0..2 {
                    head.arrange(&mut scratch_for(head, 0, self.guard.edge())).unwrap();
                }
                self.check_head(head, scorer, uncut.view(), expected);

                if form != Loading::Raw {
                    // A view that starts within a tile.
                    let stacked = [&self.uncut[..self.row_bytes], &self.weights].concat();
                    let stacked = self.matrix(cpu, &stacked, form);
                    let view = stacked.slice(1..stacked.rows()).unwrap();
                    let head = build(view, self.case.selection(&self.ids), self.guard.edge());
                    self.check_head(&head, scorer, uncut.view(), expected);
                }
            }
        }
    }

    fn check_head<W: AsRef<[u8]>>(
        &self,
        head: &Head<W, Guarded<u8>>,
        scorer: &mut Scorer<Guard>,
        uncut: Matrix<&[u8]>,
        expected: &[f32],
    ) {
        let mut top = Guarded::filled(Token::default(), self.top, self.guard.edge());
        let (mut expected_top, context) = (top.to_vec(), format!("{head:?}"));
        // Nothing that an earlier head left may stand in for this one's work.
        scorer.logits.fill(1.0);
        scorer.scratch.fill(0xff);
        let outcome = scorer.run(head, Some(uncut), &self.guard, |scores| {
            assert_eq!(Ok(scores.top_k(&mut top)), reference::top_k(expected, &mut expected_top));
            self.check_scored(&scores.iter().collect::<Vec<_>>());
        });
        assert_eq!(outcome, Ok(()));
        assert_same_bits(&scorer.logits, expected, &context);
        assert_same_tokens(&top, &expected_top, &context);
        self.check_lookups(head);
    }

    /// What the documentation promises, with no help from the head's reference.
    fn check_scored(&self, scored: &[Token]) {
        let vocabulary = self.full.len();
        let ids: BTreeSet<u32> = scored.iter().map(|token| token.id).collect();
        assert_eq!(ids.len(), scored.len(), "a token was scored twice");
        let extra: BTreeSet<u32> = self.extra.iter().copied().collect();
        match self.case.selection {
            Selection::Full => assert_eq!(ids.len(), vocabulary),
            Selection::Shortlist { candidates, .. } => {
                let candidates = candidates.min(vocabulary);
                assert!(ids.is_superset(&extra));
                assert!((candidates..=candidates + extra.len()).contains(&ids.len()));
            }
            _ => assert_eq!(ids, self.ids.iter().chain(&extra).copied().collect()),
        }
        let exact =
            scored.iter().map(|&Token { id, .. }| Token { id, logit: self.full[id as usize] });
        assert_same_tokens(scored, &exact.collect::<Vec<_>>(), "against the full product");
    }

    /// The head still serves as an embedding.
    fn check_lookups<W: AsRef<[u8]>>(&self, head: &Head<W, Guarded<u8>>) {
        let Matmul { kernel, cols, .. } = self.case.matmul;
        let (mut row, mut expected) = (vec![0.0; cols], vec![0.0; cols]);
        for (token, blocks) in (0..).zip(self.uncut.chunks(self.row_bytes)) {
            let outcome = head.dequantize_row(token, &mut row);
            if matches!(self.case.selection, Selection::Cut { .. }) && !self.ids.contains(&token) {
                assert_eq!(outcome, Err(lowbit::Error::TokenMissing(token)));
                continue;
            }
            assert_eq!(outcome, Ok(()));
            kernel.format().dequantize(blocks, &mut expected).unwrap();
            assert_same_bits(&row, &expected, format_args!("token {token} of {head:?}"));
        }
    }
}
