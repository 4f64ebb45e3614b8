//! What one call attends to, and how.

use core::fmt;
use core::ops::Range;
use core::str::FromStr;

use super::mask::{clear_where, first};
use super::row::Row;
use super::source::{Places, run_length};
use super::{Attention, Cache, Mask};
use crate::error::{Error, Result, at_least, below, exactly, product, span, whole_runs};
use crate::simd::CHUNK;

/// Which keys get an exponential and a share of the output.
///
/// It prints and parses as `full`, `threshold:EPS` or `mass:DELTA`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Pruning {
    /// Keeps every key.
    #[default]
    Full,
    /// Drops the keys whose score is below `max + ln(EPS)`, for 0 ≤ EPS < 1. The usual value is 1e-3.
    Threshold(f32),
    /// Drops the lightest keys, as many as it can while their share of the softmax stays at most
    /// DELTA, for 0 ≤ DELTA < 1. Below 1e-6 it keeps every key.
    Mass(f32),
}

impl Pruning {
    fn checked(self) -> Result<Self> {
        match self {
            Self::Threshold(share) | Self::Mass(share) if !(0.0..1.0).contains(&share) => {
                Err(Error::Invalid { what: "EPS and DELTA must be at least 0 and less than 1" })
            }
            _ => Ok(self),
        }
    }
}

impl fmt::Display for Pruning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("full"),
            Self::Threshold(eps) => write!(f, "threshold:{eps}"),
            Self::Mass(delta) => write!(f, "mass:{delta}"),
        }
    }
}

impl FromStr for Pruning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const GRAMMAR: Error =
            Error::Invalid { what: "the attention setting is full, threshold:EPS or mass:DELTA" };
        let number = |text: &str| text.parse().map_err(|_| GRAMMAR);
        match text.split_once(':') {
            None if text == "full" => Ok(Self::Full),
            Some(("threshold", eps)) => Self::Threshold(number(eps)?).checked(),
            Some(("mass", delta)) => Self::Mass(number(delta)?).checked(),
            _ => Err(GRAMMAR),
        }
    }
}

/// The positions that each query of a batch sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visible<'a> {
    /// Every query sees every position.
    #[default]
    All,
    /// The queries stand at the last positions; each sees its own and all before it.
    Causal,
    /// As `Causal`, but only this many positions, the query's own included.
    Window(usize),
    /// `[start, end]` for each query: it sees `start..end`.
    Ranges(&'a [[usize; 2]]),
}

/// Where the rows of the queries and of the output lie, if not side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    pub(super) batch: usize,
    pub(super) queries: [usize; 2],
    pub(super) output: [usize; 2],
}

impl Strides {
    /// For `batch` queries. Each pair is the floats from one query to the next, and from one head to
    /// the next. Rows of the output must not overlap, and what lies between them is left alone.
    #[must_use]
    pub fn new(batch: usize, queries: [usize; 2], output: [usize; 2]) -> Self {
        Self { batch, queries, output }
    }

    fn tight(shape: Attention, queries_len: usize, output_len: usize) -> Result<Self> {
        let [queries, output] =
            [shape.head_size, shape.value_size].map(|size| [shape.heads * size, size]);
        let batch = whole_runs("queries", queries_len, queries[0])?;
        exactly("output", output_len, product(batch, output[0])?)?;
        Ok(Self { batch, queries, output })
    }

    fn checked(self, shape: Attention, queries_len: usize, output_len: usize) -> Result<Self> {
        let (batch, heads) = (self.batch, shape.heads);
        let extent = |[query, head]: [usize; 2], size| span(batch, query, span(heads, head, size)?);
        at_least("queries", queries_len, extent(self.queries, shape.head_size)?)?;
        at_least("output", output_len, extent(self.output, shape.value_size)?)?;
        let nested = |(outer, outer_stride), (inner, inner_stride)| {
            let one = span(inner, inner_stride, shape.value_size);
            (inner <= 1 || inner_stride >= shape.value_size)
                && (outer <= 1 || one.is_ok_and(|one| outer_stride >= one))
        };
        let (queries, heads) = ((batch, self.output[0]), (heads, self.output[1]));
        if batch > 0 && !nested(queries, heads) && !nested(heads, queries) {
            return Err(Error::Invalid {
                what: "the output's strides must keep its queries or its heads apart",
            });
        }
        Ok(self)
    }
}

/// The arguments of one call. [`Inputs::new`] takes those that have no default.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Inputs<'a> {
    /// `batch × heads × head_size` values. Without `strides`, the batch follows from the length.
    pub queries: &'a [f32],
    /// The K cache.
    pub keys: Cache<'a>,
    /// The V cache. Its element type and strides need not be those of the keys.
    pub values: Cache<'a>,
    /// How many positions of the caches are filled, at most [`Attention::MAX_POSITIONS`].
    pub positions: usize,
    /// For each position, the row of both caches that holds it, if they are not stored in order. A
    /// negative number hides its position.
    pub rows: Option<&'a [i32]>,
    /// What each query sees; all positions by default.
    pub visible: Visible<'a>,
    /// The factor on each dot product, from 1e-9 to 1e9; `1 / sqrt(head_size)` by default.
    pub scale: Option<f32>,
    /// With a cap, from 1e-9 to 1e9, a score becomes `cap × tanh(score / cap)` before the mask.
    pub soft_cap: Option<f32>,
    /// An additive mask.
    pub mask: Option<Mask<'a>>,
    /// Which keys to keep; all by default.
    pub pruning: Pruning,
    /// A logit for each query head, which takes its share of the softmax but has no V row.
    pub sinks: Option<&'a [f32]>,
    /// Where the rows of the queries and of the output lie; side by side by default.
    pub strides: Option<Strides>,
}

impl<'a> Inputs<'a> {
    /// Unpruned attention of `queries` over all of the first `positions` positions.
    #[must_use]
    pub fn new(queries: &'a [f32], keys: Cache<'a>, values: Cache<'a>, positions: usize) -> Self {
        let (visible, pruning) = (Visible::All, Pruning::Full);
        let (scale, soft_cap, mask, sinks, strides) = (None, None, None, None, None);
        Self {
            queries,
            keys,
            values,
            positions,
            rows: None,
            visible,
            scale,
            soft_cap,
            mask,
            pruning,
            sinks,
            strides,
        }
    }
}

/// Inputs that fit their shape: no index that follows from them is out of bounds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call<'a> {
    pub shape: Attention,
    pub inputs: Inputs<'a>,
    pub batch: usize,
    pub strides: Strides,
    pub scale: f32,
    /// Where the caches hold the positions before `first_unlisted`.
    pub places: Places<'a>,
    /// The first position that `inputs.rows` hides, or else the number of positions.
    first_unlisted: usize,
}

impl<'a> Call<'a> {
    pub fn new(shape: Attention, inputs: &Inputs<'a>, output_len: usize) -> Result<Self> {
        let Attention { heads, kv_heads, head_size, value_size, .. } = shape;
        let positions = inputs.positions;
        let strides = match inputs.strides {
            Some(strides) => strides.checked(shape, inputs.queries.len(), output_len)?,
            None => Strides::tight(shape, inputs.queries.len(), output_len)?,
        };
        let batch = strides.batch;
        Attention::check_positions(positions)?;
        let rows = inputs.rows.unwrap_or(&[]);
        exactly("rows", inputs.rows.map_or(positions, <[i32]>::len), positions)?;
        let last_row = inputs.rows.map(|rows| rows.iter().copied().fold(-1, i32::max));
        let cache_rows = last_row.map_or(positions, |last| last.wrapping_add(1) as u32 as usize);
        inputs.keys.check("keys", cache_rows, kv_heads, head_size)?;
        inputs.values.check("values", cache_rows, kv_heads, value_size)?;
        inputs.pruning.checked()?;
        if let (Some(mask), 1..) = (inputs.mask, positions) {
            mask.check(batch, heads, positions)?;
        }
        exactly("sinks", inputs.sinks.map_or(heads, <[f32]>::len), heads)?;
        check_visible(inputs.visible, batch, positions)?;
        let scale = inputs.scale.unwrap_or(1.0 / libm::sqrtf(head_size as f32));
        if ![scale, inputs.soft_cap.unwrap_or(1.0)].iter().all(|x| (1e-9..=1e9).contains(x)) {
            return Err(Error::Invalid { what: "the scale and the soft cap must be 1e-9 to 1e9" });
        }
        let first_unlisted = first(rows, |row| row < 0).unwrap_or(positions);
        let places = inputs.rows.map_or(Places::From(0), |rows| places(&rows[..first_unlisted]));
        Ok(Self { shape, inputs: *inputs, batch, strides, scale, places, first_unlisted })
    }

    /// The row of the caches that holds a position which is not hidden.
    pub fn cache_row(&self, position: usize) -> u32 {
        self.inputs.rows.map_or(position as u32, |rows| rows[position].cast_unsigned())
    }

    /// The positions that a query sees.
    pub fn seen(&self, query: usize) -> Range<usize> {
        let causal_end = (self.inputs.positions + query + 1).saturating_sub(self.batch);
        match self.inputs.visible {
            Visible::All => 0..self.inputs.positions,
            Visible::Causal => 0..causal_end,
            Visible::Window(width) => causal_end.saturating_sub(width)..causal_end,
            Visible::Ranges(ranges) => ranges[query][0]..ranges[query][1],
        }
    }

    /// The same, less the keys that the mask hides at either end.
    pub fn unmasked(&self, row: Row) -> Range<usize> {
        let seen = self.seen(row.query);
        let Some(mask) = self.inputs.mask.filter(|_| !seen.is_empty()) else { return seen };
        let biases = mask.row(mask.start(row.query, row.head), seen.clone());
        let Some(before) = biases.hidden_before() else { return 0..0 };
        seen.start + before..seen.end - biases.hidden_after().unwrap_or(0)
    }

    /// Whether the mask or the list of rows may hide a key within `span`.
    pub fn has_holes(&self, row: Row, span: &Range<usize>) -> bool {
        let masked = |mask: Mask<'a>| mask.row(mask.start(row.query, row.head), span.clone());
        !span.is_empty()
            && (span.end > self.first_unlisted
                || self.inputs.mask.is_some_and(|mask| masked(mask).hides_any()))
    }

    /// Sets a bit for each position within `span` that is not hidden from `row`, and clears the others.
    /// The bits start at the chunk of the span's first position.
    pub fn mark_visible(&self, row: Row, span: &Range<usize>, bits: &mut [u16]) {
        if span.is_empty() {
            return bits.fill(0);
        }
        let positions = span.start / CHUNK * CHUNK..span.end;
        bits.fill(u16::MAX);
        bits[0] <<= span.start % CHUNK;
        bits[bits.len() - 1] &= u16::MAX >> (span.end.wrapping_neg() % CHUNK);
        if let Some(mask) = self.inputs.mask {
            mask.row(mask.start(row.query, row.head), positions.clone()).clear_hidden(bits);
        }
        if let Some(rows) = self.inputs.rows.filter(|_| span.end > self.first_unlisted) {
            clear_where(&rows[positions], bits, |row| row < 0);
        }
    }
}

/// Takes a list of rows, none of them negative. A list that counts up, as it does for a cache with only one
/// sequence, becomes a plain offset and so costs nothing.
fn places(rows: &[i32]) -> Places<'_> {
    // SAFETY: the same memory and lifetime, and both types have the same layout.
    let rows: &[u32] = unsafe { core::slice::from_raw_parts(rows.as_ptr().cast(), rows.len()) };
    match rows.first() {
        None => Places::From(0),
        Some(&first) if run_length(rows) == rows.len() => Places::From(first as usize),
        Some(_) => Places::Listed(rows),
    }
}

fn check_visible(visible: Visible<'_>, batch: usize, positions: usize) -> Result<()> {
    match visible {
        Visible::Window(0) => Err(Error::Invalid { what: "a window must hold a position" }),
        Visible::Ranges(ranges) => {
            exactly("visible ranges", ranges.len(), batch)?;
            ranges.iter().try_for_each(|&[start, end]| match end.checked_sub(1) {
                Some(last) if last >= positions => below("visible position", last, positions),
                _ if start <= end => Ok(()),
                _ => Err(Error::Invalid { what: "a visible range ends before it starts" }),
            })
        }
        _ => Ok(()),
    }
}
