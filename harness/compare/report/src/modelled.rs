//! What the model adds to a row: why each side is as fast as it is, and what it asks of the caches.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Row;

/// The unit of the speeds, and the titles of the last columns.
pub(crate) const HEADING: (&str, &str) = (
    "modelled, in multiply-adds per cycle. Then lowbit's and ggml's instructions per multiply-add,\n\
     share of cycles spent issuing vector work, and misses for each cache line that they touch",
    "core          instructions    issuing    L1 misses    L2 misses",
);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelledRow {
    #[serde(flatten)]
    pub row: Row,
    pub lowbit_cost: Cost,
    pub ggml_cost: Cost,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// The share of the cycles that an in-order core's vector unit needs just to issue the work. At 1,
    /// only fewer or cheaper instructions can gain anything.
    pub issue_share: Option<f64>,
    pub misses: Misses,
}

/// Sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    pub line: usize,
    pub l1: usize,
    pub l2: usize,
}

/// The misses of one call that starts with empty caches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Misses {
    pub caches: Caches,
    /// The distinct lines touched, each of which must miss once.
    pub lines: u64,
    pub l1: u64,
    pub l2: u64,
}

impl Misses {
    /// Those of L1 and L2, as multiples of the fewest possible.
    pub fn per_line(&self) -> [f64; 2] {
        [self.l1, self.l2].map(|misses| misses as f64 / self.lines as f64)
    }
}

impl fmt::Display for ModelledRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs = [self.lowbit_cost, self.ggml_cost];
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let [ours, theirs] = costs.map(|cost| cost.issue_share.map(percent).unwrap_or_default());
        write!(f, "{}{ours:>6}{theirs:>5}", self.row)?;
        let [ours, theirs] = costs.map(|cost| cost.misses.per_line());
        ours.iter().zip(theirs).try_for_each(|(ours, theirs)| write!(f, "{ours:7.2}{theirs:6.2}"))
    }
}
