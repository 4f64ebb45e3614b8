//! The output head: the matrix that turns a hidden state into logits, whole or pruned.

use anyhow::Result;
use lowbit::head::{Selection, Sketch};
use lowbit::{Layout, Matrix};

use crate::io::output::warn;
use crate::measure::buffer::Aligned;

/// The tokens that a head scores.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HeadChoice {
    #[default]
    Full,
    /// These ids.
    Subset(Vec<u32>),
    /// This many of the best, by a 2-bit sketch.
    Shortlist(usize),
}

#[derive(Debug)]
pub struct Head {
    /// It owns its matrix, so that it can move the rows to where it reads them fastest.
    pub rows: lowbit::head::Head<&'static mut [u8], Aligned>,
    pub layout: Layout,
    /// The tokens that have a row, in ascending order, if the file's head is cut down to some.
    cut: Option<Vec<u32>>,
}

impl Head {
    /// `cut` has the token of each row, if the matrix lacks some of the `vocabulary`.
    pub(super) fn new(
        matrix: Matrix<&'static mut [u8]>,
        choice: &HeadChoice,
        cut: Option<&[u32]>,
        vocabulary: usize,
    ) -> Result<Self> {
        let selection = match (cut, choice) {
            (Some(ids), _) => Selection::Cut { ids, keep: &[], vocabulary },
            (None, HeadChoice::Full) => Selection::Full,
            (None, HeadChoice::Subset(ids)) => Selection::Subset { ids, keep: &[] },
            (None, &HeadChoice::Shortlist(candidates)) => {
                Selection::Shortlist { sketch: Sketch::TwoBit, candidates }
            }
        };
        let layout = matrix.layout();
        let storage = Aligned::zeroed(selection.storage_bytes(layout)?)?;
        if matches!(choice, HeadChoice::Shortlist(_)) && storage.len() > layout.raw_bytes() / 2 {
            let format = layout.kernel().format();
            warn(format!(
                "a {format} head is too small for a shortlist to save time; a subset can"
            ));
        }
        let mut rows = lowbit::head::Head::new(matrix, selection, storage)?;
        rows.arrange(&mut vec![0; rows.scratch_bytes(0)?])?;
        let mut cut = cut.map(<[u32]>::to_vec);
        cut.iter_mut().for_each(|ids| ids.sort_unstable());
        Ok(Self { rows, layout, cut })
    }

    /// Whether the file has a row for this token.
    pub fn has_row(&self, token: u32) -> bool {
        self.cut.as_ref().is_none_or(|ids| ids.binary_search(&token).is_ok())
    }
}
