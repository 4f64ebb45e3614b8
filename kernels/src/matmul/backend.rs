//! What a kernel gives the driver: its reference, and inner loops for each tier.
//!
//! The driver does every check, and handles tails, splitting and cache blocking. An inner loop sees
//! only whole tiles.

use super::expanded_rows::Expansion;
use super::reference::Reference;
use crate::Cpu;
use crate::error::{self, Error, Result};

/// The alignment of each token's prepared activations.
pub(crate) const ALIGN: usize = 64;
/// The bytes by which the prepared activations of a pair of tokens alternate.
pub(crate) const WORD: usize = 8;
/// The most rows in a tile.
pub(crate) const MAX_TILE_ROWS: usize = 64;
/// The most rows that a raw loop takes at once.
pub(crate) const MAX_RAW_ROWS: usize = 16;
/// The most tokens that an inner loop takes at once.
pub(crate) const MAX_TOKENS: usize = 8;

/// The bytes in the largest block of any format.
pub(crate) const MAX_BLOCK_BYTES: usize = 210;

pub(crate) type Quantize = fn(&[f32], &mut [u8]);

/// What a format's folder provides.
pub(crate) struct FormatSpec {
    pub name: &'static str,
    pub ggml_type: u32,
    pub block_len: usize,
    pub block_bytes: usize,
    /// The bytes of each float in a block.
    pub scales: &'static [core::ops::Range<usize>],
    /// The values of one [step](FormatSpec::codec_step) to its bytes.
    pub quantize: Option<Quantize>,
    /// The largest magnitude, if a block has no way to show that a value was beyond it.
    pub limit: Option<f32>,
    /// The inverse of `quantize`.
    pub dequantize: fn(&[u8], &mut [f32]),
}

impl FormatSpec {
    /// The values and the bytes that the codec takes at a time. That is one block, or up to 32 of single floats.
    pub fn codec_step(&self) -> (usize, usize) {
        let blocks = if self.block_len == 1 { 32 } else { 1 };
        (blocks * self.block_len, blocks * self.block_bytes)
    }

    /// The bytes of `values` weights, which must be whole blocks.
    pub fn bytes_of(&self, values: usize) -> Result<usize> {
        if !values.is_multiple_of(self.block_len) {
            return Err(Error::Columns { cols: values, block_len: self.block_len });
        }
        error::product(values / self.block_len, self.block_bytes)
    }

    /// The same for a row, which must not be empty.
    pub fn row_bytes(&self, cols: usize) -> Result<usize> {
        if cols == 0 {
            return Err(Error::Columns { cols, block_len: self.block_len });
        }
        self.bytes_of(cols)
    }
}

/// What a format's folder provides for each of its kernels.
pub(crate) struct KernelSpec {
    pub name: &'static str,
    pub format: &'static FormatSpec,
    /// The bound on the normalized mean squared error.
    pub max_error: f64,
    pub reference: Reference,
    pub backend: fn(Cpu) -> &'static Backend,
}

/// One kernel on one tier. Its `unsafe` functions all require a CPU that runs that tier.
pub(crate) struct Backend {
    /// The bytes of one token's prepared activations, for each block of weights.
    pub prepared_bytes: usize,
    pub form: Form,
    /// `(cpu, input, prepared)`: prepares some blocks of one token, each by itself. `prepared` has
    /// `prepared_bytes` for each, and lies a multiple of that after an address aligned to [`ALIGN`].
    pub prepare: Prepare,
    /// Set if the loops take tokens in pairs, which share their two places: a [`WORD`] of the even
    /// token, then one of the odd, and so on. This is `prepare` for one of a pair, so it skips every
    /// other word. The last token of an odd batch has no partner.
    pub prepare_paired: Option<Prepare>,
    /// The packed form. Without one, packing copies the raw blocks and `raw` runs them.
    pub tiles: Option<Tiles>,
    /// Loops over raw blocks. Either every tier of a kernel has them or none does.
    pub raw: Option<Raw>,
    /// How a batch of raw rows is multiplied, if not by those loops.
    pub expansion: Option<Expansion>,
}

impl Backend {
    /// One that has no loops yet.
    pub const fn new(form: Form, prepared_bytes: usize, prepare: Prepare) -> Self {
        Self {
            prepared_bytes,
            form,
            prepare,
            prepare_paired: None,
            tiles: None,
            raw: None,
            expansion: None,
        }
    }
}

/// `loops!(function<TYPES>, up to n)`: `function::<TYPES, TOKENS>` for each number of tokens from 1 to `n`,
/// which is 2, 3, 4, 6 or 8. In a constant, no others are compiled.
macro_rules! loops {
    ($($path:ident)::+ <$($types:ty),*>, up to $most:expr) => {
        loops!(@($($path)::+) ($($types),*) $most, 2 [1 2] 3 [1 2 3] 4 [1 2 3 4] 6 [1 2 3 4 5 6] 8 [1 2 3 4 5 6 7 8])
    };
    (@$path:tt $types:tt $most:expr, $($count:literal [$($tokens:literal)+])+) => {
        match $most {
            $($count => &[$(loops!(@$path $types $tokens)),+] as &[unsafe fn(&_)],)+
            _ => panic!("there is no list of loops for that many tokens"),
        }
    };
    (@($($path:tt)+) ($($types:ty),*) $tokens:literal) => { $($path)+::<$($types,)* $tokens> };
}
pub(crate) use loops;

pub(crate) type Prepare = unsafe fn(Cpu, &[f32], *mut u8);

/// What a backend's `prepare` makes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Form {
    /// On one tier, kernels with the same name and block length read each other's activations.
    pub name: &'static str,
    /// Whether [outliers](super::outliers) are kept apart. It is the same on every tier.
    pub coarse: bool,
}

impl Form {
    pub const fn fine(name: &'static str) -> Self {
        Self { name, coarse: false }
    }

    pub const fn coarse(name: &'static str) -> Self {
        Self { name, coarse: true }
    }
}

/// A packed form. A tile holds `rows` rows: first block 0 of all of them in `rows × block_bytes`
/// bytes, in any order, then block 1, and so on. Rows of padding are zero blocks.
pub(crate) struct Tiles {
    pub rows: usize,
    /// `(blocks, row, tile)`: stores raw blocks as that row of as many blocks of a tile.
    pub write_row: fn(&[u8], usize, &mut [u8]),
    /// `(tile, row, blocks)`: the inverse of `write_row`.
    pub read_row: fn(&[u8], usize, &mut [u8]),
    /// A faster way to write every row at once.
    pub write_tile: Option<WriteTile>,
    /// `mul[n - 1]` multiplies one tile by `n` tokens. Where tokens are paired, `mul[n]` takes `n` pairs.
    pub mul: &'static [unsafe fn(&Task<*const u8>)],
    /// The loops take each block as so many shorter ones, and their tasks count those.
    pub parts: usize,
    pub expanded: Option<Expanded>,
}

/// A faster way to multiply a tile by many tokens, which [unpacks it once](super::expanded) for all of them.
pub(crate) struct Expanded {
    /// The bytes that one block of a tile grows to; a multiple of a vector's.
    pub block_bytes: usize,
    /// `(cpu, tile, blocks, to)`: expands that many blocks of a tile, to an address aligned to [`ALIGN`].
    pub expand: unsafe fn(Cpu, *const u8, usize, *mut u8),
    /// `(task, earlier)`: multiplies expanded blocks by `tokens` tokens. A task that resumes starts from
    /// `earlier`, which is a tile's rows for each token in turn, and not from its output.
    pub mul: unsafe fn(&Task<*const u8>, *const f32),
    pub tokens: usize,
    /// The least batch that repays the expansion.
    pub least_tokens: usize,
}

/// `(cpu, raw, tile)`: does what `write_row` does for each of a tile's raw rows. The slices are of
/// one length, a whole number of blocks for every row.
pub(crate) type WriteTile = unsafe fn(Cpu, &[u8], &mut [u8]);

impl Tiles {
    /// Stores whole raw rows in a tile, from row `first` on.
    ///
    /// # Safety
    ///
    /// `cpu` must include the tier of these tiles, and `tile` be whole blocks of them.
    pub unsafe fn write(&self, cpu: Cpu, raw: &[u8], first: usize, tile: &mut [u8]) {
        match self.write_tile {
            // SAFETY: passed on from the caller.
            Some(write) if raw.len() == tile.len() => unsafe { write(cpu, raw, tile) },
            _ => {
                for (row, blocks) in (first..).zip(raw.chunks_exact(tile.len() / self.rows)) {
                    (self.write_row)(blocks, row, tile);
                }
            }
        }
    }
}

/// Loops over `rows` raw rows, which may lie anywhere and may repeat.
pub(crate) struct Raw {
    pub rows: usize,
    /// As [`Tiles::mul`], for the first `rows` of the task's rows.
    pub mul: &'static [unsafe fn(&Task<RowPointers>)],
}

pub(crate) type RowPointers = [*const u8; MAX_RAW_ROWS];

/// The arguments of an inner loop. Every pointer is valid for all that the loop covers.
#[repr(C)]
pub(crate) struct Task<W> {
    /// The blocks in each row; at least one.
    pub blocks: usize,
    /// The first token's prepared activations, at the first block.
    pub prepared: *const u8,
    /// The bytes from one token's prepared activations to the next's; a multiple of [`ALIGN`], except
    /// for floats.
    pub prepared_stride: usize,
    /// The first token's output, at the first row.
    pub output: *mut f32,
    /// The values from one token's output to the next's.
    pub output_stride: usize,
    /// Whether the sums start from `output`, which holds those of the earlier blocks, rather than
    /// from zero. For raw rows it is set only if the kernel is coarse.
    pub resume: bool,
    /// Includes the tier of the loop.
    pub cpu: Cpu,
    /// The first block, at any alignment.
    pub weights: W,
}

impl<W> Task<W> {
    /// A token's prepared activations, or those of the pair that it starts, at the first block.
    #[inline(always)]
    pub fn token<T>(&self, token: usize) -> *const T {
        self.prepared.wrapping_add(token * self.prepared_stride).cast()
    }

    /// A token's output, at the first row.
    #[inline(always)]
    pub fn output(&self, token: usize) -> *mut f32 {
        self.output.wrapping_add(token * self.output_stride)
    }
}
