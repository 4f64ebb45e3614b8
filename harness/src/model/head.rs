//! The output head: the matrix that turns a hidden state into logits, whole or pruned.

use anyhow::Result;
use lowbit::head::{Selection, Sketch};
use lowbit::{Layout, Matrix};

use crate::io::output::warn;
use crate::measure::buffer::Aligned;

/// The tokens that a head scores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeadChoice {
    Full,
    /// These ids.
    Subset(Vec<u32>),
    /// This many of the best, by a 2-bit sketch.
    Shortlist(usize),
}

/// A head that owns its matrix, so that it can move the rows to where it reads them fastest.
#[derive(Debug)]
pub struct Head {
    pub rows: lowbit::head::Head<&'static mut [u8], Aligned>,
    pub layout: Layout,
}

impl Head {
    pub(super) fn new(matrix: Matrix<&'static mut [u8]>, choice: &HeadChoice) -> Result<Self> {
        let selection = match choice {
            HeadChoice::Full => Selection::Full,
            HeadChoice::Subset(ids) => Selection::Subset { ids, keep: &[] },
            &HeadChoice::Shortlist(candidates) => {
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
        Ok(Self { rows, layout })
    }
}
