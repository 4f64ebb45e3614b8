//! Bad ids and wrong sizes give typed errors, before anything is written.

use lowbit::head::{Head, Query, Selection, Sketch, reference};
use lowbit::{Cpu, Error, Kernel, Layout, Matrix};

use crate::support::assert_refused;
use crate::{TIGHT, build, scratch_for};

const HIDDEN: [f32; 128] = [1.0; 128];
const SUBSET: Selection<'_> = Selection::Subset { ids: &[2, 2], keep: &[0] };
const CUT: Selection<'_> = Selection::Cut { ids: &[9, 4, 6], keep: &[4], vocabulary: 10 };
const SHORTLIST: Selection<'_> = Selection::Shortlist { sketch: Sketch::OneBit, candidates: 1 };

fn zeros(kernel: Kernel, rows: usize, cols: usize) -> Matrix<Vec<u8>> {
    let layout = Layout::new(Cpu::detect(), kernel, rows, cols).unwrap();
    Matrix::zeroed(layout, vec![0; layout.packed_bytes()]).unwrap()
}

fn three_rows() -> Matrix<Vec<u8>> {
    zeros(Kernel::Q1_0_LUT, 3, 128)
}

/// The outcome of building a head of three rows, which the reference must share.
fn try_selection(selection: Selection<'_>) -> Result<(), Error> {
    let outcome = Head::new(three_rows(), selection, [0; 8192]).map(drop);
    let mut logits = vec![0.0; if let Selection::Cut { .. } = selection { 10 } else { 3 }];
    let (layout, query) = (three_rows().layout(), Query::new(&HIDDEN));
    let by_reference =
        reference::logits(layout, &[0; 54], selection, &query, &mut logits, &mut [0; 8192]);
    assert_eq!(outcome, by_reference);
    outcome
}

#[test]
fn selections() {
    assert_refused!(try_selection(Selection::Subset { ids: &[3], keep: &[] }), OutOfRange);
    assert_refused!(try_selection(Selection::Subset { ids: &[0], keep: &[u32::MAX] }), OutOfRange);
    assert_refused!(try_selection(Selection::Subset { ids: &[], keep: &[] }), Invalid);
    assert_eq!(try_selection(Selection::Subset { ids: &[], keep: &[1] }), Ok(()));

    let cut = |ids, keep| try_selection(Selection::Cut { ids, keep, vocabulary: 10 });
    assert_refused!(cut(&[1, 2], &[]), Length);
    assert_refused!(cut(&[1, 2, 10], &[]), OutOfRange);
    assert_refused!(cut(&[7, 2, 7], &[]), Invalid);
    assert_eq!(cut(&[7, 2, 5], &[2, 9]), Err(Error::TokenMissing(9)));

    let shortlist =
        |candidates| try_selection(Selection::Shortlist { sketch: Sketch::TwoBit, candidates });
    assert_refused!(shortlist(0), Invalid);
    assert_eq!(shortlist(usize::MAX), Ok(()));
    assert_refused!(Head::new(zeros(Kernel::Q8_0_DOT, 0, 32), Selection::Full, []), Invalid);
}

#[test]
fn short_buffers() {
    for selection in [Selection::Full, SUBSET, CUT, SHORTLIST] {
        let mut storage = vec![7; selection.storage_bytes(three_rows().layout()).unwrap()];
        if let Some(short) = storage.get_mut(1..) {
            assert_refused!(Head::new(three_rows(), selection, short), TooSmall);
        }
        let mut head = build(three_rows(), selection, TIGHT);
        let mut scratch = scratch_for(&head, 0, TIGHT);
        assert_refused!(head.arrange(&mut scratch[1..]), TooSmall);
        assert_refused!(head.score(&Query::new(&HIDDEN), &mut scratch[1..]), TooSmall);
        assert_refused!(head.score(&Query::new(&HIDDEN[1..]), &mut scratch), Length);
        assert_refused!(head.score(&Query::new(&[0.0; 256]), &mut scratch), Length);
        assert!(storage.iter().all(|&byte| byte == 7) && scratch.iter().all(|&byte| byte == 0xff));

        let mut logits = vec![7.0; head.vocabulary() + 1];
        let scores = head.score(&Query::new(&HIDDEN), &mut scratch).unwrap();
        assert_refused!(scores.scatter(&mut logits), Length);
        assert!(logits.iter().all(|&logit| logit == 7.0));
        if selection != Selection::Full {
            assert_refused!(head.scratch_bytes(usize::MAX), Overflow);
        }
    }
}

#[test]
fn tokens_outside_the_vocabulary() {
    for selection in [Selection::Full, SUBSET, CUT, SHORTLIST] {
        let head = build(three_rows(), selection, TIGHT);
        let (beyond, mut query) = ([head.vocabulary() as u32], Query::new(&HIDDEN));
        query.extra = &beyond;
        assert_refused!(head.score(&query, &mut scratch_for(&head, 1, TIGHT)), OutOfRange);
        assert_refused!(head.dequantize_row(beyond[0], &mut [0.0; 128]), OutOfRange);
    }
}

#[test]
fn a_cut_never_drops_an_extra_id_in_silence() {
    let head = build(three_rows(), CUT, TIGHT);
    let scored = |extra: &[u32], uncut: Option<Matrix<Vec<u8>>>| {
        let (mut query, mut scratch) = (Query::new(&HIDDEN), scratch_for(&head, 2, TIGHT));
        (query.extra, query.uncut) = (extra, uncut.as_ref().map(Matrix::view));
        head.score(&query, &mut scratch).map(|scores| scores.iter().count())
    };
    assert_eq!(scored(&[6, 9], None), Ok(3));
    assert_eq!(scored(&[6, 5], None), Err(Error::TokenMissing(5)));
    assert_eq!(scored(&[6, 5], Some(zeros(Kernel::Q1_0_ADDSUB, 10, 128))), Ok(4));
    assert_refused!(scored(&[5], Some(zeros(Kernel::Q1_0_LUT, 9, 128))), Invalid);
    assert_refused!(scored(&[5], Some(zeros(Kernel::Q1_0_LUT, 10, 256))), Invalid);
    assert_refused!(scored(&[5], Some(zeros(Kernel::Q8_0_DOT, 10, 128))), Invalid);
}

/// Lends one buffer to be written, and another to be read.
struct TwoFaced([u8; 8192], Vec<u8>);

impl AsMut<[u8]> for TwoFaced {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for TwoFaced {
    fn as_ref(&self) -> &[u8] {
        &self.1
    }
}

#[test]
fn a_storage_that_lends_other_bytes_gives_an_error_and_no_panic() {
    for selection in [SUBSET, CUT, SHORTLIST] {
        for (id, len) in [(0u32, 2048), (2, 2048), (3, 2048), (9, 2048), (u32::MAX, 2048), (0, 1)] {
            let storage = TwoFaced([0; 8192], id.to_ne_bytes().repeat(len));
            let mut head = Head::new(three_rows(), selection, storage).unwrap();
            let (mut scratch, mut query) = (vec![0; 1 << 16], Query::new(&HIDDEN));
            query.extra = if selection == CUT { &[] } else { &[1] };
            for _ in 0..2 {
                let mut logits = vec![0.0; head.vocabulary()];
                let outcome =
                    head.score(&query, &mut scratch).and_then(|all| all.scatter(&mut logits));
                if len == 1 {
                    assert_refused!(outcome, TooSmall);
                } else if id >= 3 && selection != SHORTLIST {
                    assert_refused!(outcome, Invalid);
                } else {
                    assert_eq!(outcome, Ok(()));
                }
                let _ = head.dequantize_row(2, &mut [0.0; 128]);
                let _ = head.arrange(&mut scratch);
            }
        }
    }
}
