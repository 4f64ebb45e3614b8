//! Attention.

use std::ffi::c_void;
use std::mem::offset_of;

use lowbit::attention::{
    Attention, Cache, Element, Inputs, Mask, Pruning, Stats, Strides, Visible,
};
use lowbit::{Error, math};

use crate::arguments::{Growable, apart, buffer, pointer, share, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::{Handle, Slot, load};
use crate::status::{LOWBIT_ERROR_SIZE, Result, guard, lowbit_status, refuse, unknown};

/// The ggml types of a KV cache.
pub const LOWBIT_TYPE_F32: u32 = 0;
pub const LOWBIT_TYPE_F16: u32 = 1;
pub const LOWBIT_TYPE_Q4_0: u32 = 2;
pub const LOWBIT_TYPE_Q4_1: u32 = 3;
pub const LOWBIT_TYPE_Q5_0: u32 = 6;
pub const LOWBIT_TYPE_Q5_1: u32 = 7;
pub const LOWBIT_TYPE_Q8_0: u32 = 8;
pub const LOWBIT_TYPE_IQ4_NL: u32 = 20;
pub const LOWBIT_TYPE_BF16: u32 = 30;
pub const LOWBIT_TYPE_F8_E4M3: u32 = 43;

/// Every query sees every position.
pub const LOWBIT_VISIBLE_ALL: u32 = 0;
/// The queries stand at the last positions; each sees its own and all before it.
pub const LOWBIT_VISIBLE_CAUSAL: u32 = 1;
/// As causal, but only `window` positions, the query's own included.
pub const LOWBIT_VISIBLE_WINDOW: u32 = 2;
/// Query `q` sees the positions from `ranges[2 * q]` up to, but not including, `ranges[2 * q + 1]`.
pub const LOWBIT_VISIBLE_RANGES: u32 = 3;

/// Keeps every key.
pub const LOWBIT_PRUNING_FULL: u32 = 0;
/// Drops the keys whose score is below `max + ln(pruning_share)`. The usual share is 1e-3.
pub const LOWBIT_PRUNING_THRESHOLD: u32 = 1;
/// Drops the lightest keys while their share of the softmax stays at most `pruning_share`.
pub const LOWBIT_PRUNING_MASS: u32 = 2;

/// The heads of an attention layer, and the tier that computes it.
#[repr(C)]
pub struct lowbit_attention {
    opaque: [u64; 12],
}

impl Handle for lowbit_attention {
    type Value = Attention;
    const NAME: &str = "lowbit_attention";
    const TAG: [u8; 8] = *b"lb.atten";
}

/// The keys or the values of one layer. The row of a position and a KV head starts
/// `position * position_stride + head * head_stride` elements into `data`.
#[repr(C)]
pub struct lowbit_cache {
    pub data: *const c_void,
    pub data_bytes: usize,
    pub position_stride: usize,
    pub head_stride: usize,
    /// One of `LOWBIT_TYPE_*`. For a quantized type, the head size and the strides are multiples of 32.
    pub ggml_type: u32,
}

/// The arguments of one attention call. The fields after `positions` are optional.
#[repr(C)]
pub struct lowbit_attention_inputs {
    pub struct_size: usize,
    /// `batch * heads * head_size` values. Without strides, the batch follows from the length.
    pub queries: *const f32,
    pub queries_len: usize,
    pub keys: lowbit_cache,
    pub values: lowbit_cache,
    /// How many positions of the caches are filled.
    pub positions: usize,
    /// The factor on each dot product, from 1e-9 to 1e9. Zero means `1 / sqrt(head_size)`.
    pub scale: f32,
    /// Unless this is zero, a score becomes `soft_cap * tanh(score / soft_cap)` before the mask.
    pub soft_cap: f32,
    /// One of `LOWBIT_PRUNING_*`, and its share: at least 0 and less than 1.
    pub pruning: u32,
    pub pruning_share: f32,
    /// One of `LOWBIT_VISIBLE_*`, and what it takes.
    pub visible: u32,
    pub window: u32,
    pub ranges: *const usize,
    pub ranges_len: usize,
    /// Added to the scores: `mask[query * mask_query_stride + head * mask_head_stride + position]`.
    /// Negative infinity hides a key.
    pub mask: *const f32,
    pub mask_len: usize,
    pub mask_query_stride: usize,
    pub mask_head_stride: usize,
    /// In place of `mask`, and with its length and strides: f16 bit patterns.
    pub mask_f16: *const u16,
    /// A logit for each query head, which takes its share of the softmax but has no V row.
    pub sinks: *const f32,
    pub sinks_len: usize,
    /// Unless all of these are zero: the number of queries, and the floats from one query to the next
    /// and from one head to the next. Rows of the output must not overlap.
    pub batch: usize,
    pub query_strides: [usize; 2],
    pub output_strides: [usize; 2],
    /// For each position, the row of both caches that holds it. A negative number hides its position.
    pub rows: *const i32,
    pub rows_len: usize,
}

/// What pruning did in one part. Over parts, add the counts and take the largest `dropped_mass`.
#[repr(C)]
pub struct lowbit_attention_stats {
    pub struct_size: usize,
    /// An upper bound on the share of its softmax that any one query head lost.
    pub dropped_mass: f32,
    /// The keys in range that the mask did not hide, summed over queries and query heads.
    pub visible: u64,
    /// How many of those were kept.
    pub kept: u64,
}

impl lowbit_cache {
    unsafe fn borrow<'a>(&self, what: &str) -> Result<Cache<'a>> {
        let element = match self.ggml_type {
            LOWBIT_TYPE_F32 => Element::F32,
            LOWBIT_TYPE_F16 => Element::F16,
            LOWBIT_TYPE_Q4_0 => Element::Q4_0,
            LOWBIT_TYPE_Q4_1 => Element::Q4_1,
            LOWBIT_TYPE_Q5_0 => Element::Q5_0,
            LOWBIT_TYPE_Q5_1 => Element::Q5_1,
            LOWBIT_TYPE_Q8_0 => Element::Q8_0,
            LOWBIT_TYPE_IQ4_NL => Element::Iq4Nl,
            LOWBIT_TYPE_BF16 => Element::Bf16,
            LOWBIT_TYPE_F8_E4M3 => Element::F8E4M3,
            other => return Err(unknown("cache type", other)),
        };
        // SAFETY: the caller vouches for the buffer.
        let bytes = unsafe { slice(what, self.data.cast(), self.data_bytes) }?;
        Ok(Cache::from_bytes(element, bytes, self.position_stride, self.head_stride))
    }
}

impl lowbit_attention_inputs {
    unsafe fn borrow<'a>(&self) -> Result<Inputs<'a>> {
        // SAFETY: the caller vouches for every buffer.
        let (queries, keys, values, ranges, sinks, rows) = unsafe {
            (
                slice("queries", self.queries, self.queries_len)?,
                self.keys.borrow("keys")?,
                self.values.borrow("values")?,
                slice("ranges", self.ranges, self.ranges_len)?,
                slice("sinks", self.sinks, self.sinks_len)?,
                slice("rows", self.rows, self.rows_len)?,
            )
        };
        let mut inputs = Inputs::new(queries, keys, values, self.positions);
        inputs.scale = (self.scale != 0.0).then_some(self.scale);
        inputs.soft_cap = (self.soft_cap != 0.0).then_some(self.soft_cap);
        // SAFETY: the caller vouches for the mask too.
        inputs.mask = unsafe { self.mask() }?;
        inputs.sinks = (!self.sinks.is_null()).then_some(sinks);
        inputs.rows = (!self.rows.is_null()).then_some(rows);
        let strides = Strides::new(self.batch, self.query_strides, self.output_strides);
        inputs.strides = (strides != Strides::new(0, [0; 2], [0; 2])).then_some(strides);
        inputs.visible = match self.visible {
            LOWBIT_VISIBLE_ALL => Visible::All,
            LOWBIT_VISIBLE_CAUSAL => Visible::Causal,
            LOWBIT_VISIBLE_WINDOW => Visible::Window(self.window as usize),
            LOWBIT_VISIBLE_RANGES if !ranges.len().is_multiple_of(2) => {
                let message = format!("ranges: the length is {}, but must be even", ranges.len());
                return Err(refuse(LOWBIT_ERROR_SIZE, message));
            }
            LOWBIT_VISIBLE_RANGES => Visible::Ranges(ranges.as_chunks().0),
            other => return Err(unknown("value of `visible`", other)),
        };
        inputs.pruning = match self.pruning {
            LOWBIT_PRUNING_FULL => Pruning::Full,
            LOWBIT_PRUNING_THRESHOLD => Pruning::Threshold(self.pruning_share),
            LOWBIT_PRUNING_MASS => Pruning::Mass(self.pruning_share),
            other => return Err(unknown("value of `pruning`", other)),
        };
        Ok(inputs)
    }

    unsafe fn mask<'a>(&self) -> Result<Option<Mask<'a>>> {
        let (len, query, head) = (self.mask_len, self.mask_query_stride, self.mask_head_stride);
        // SAFETY: the caller vouches for the buffer.
        Ok(unsafe {
            match (self.mask.is_null(), self.mask_f16.is_null()) {
                (true, true) if len == 0 => None,
                (_, true) => Some(Mask::new(slice("mask", self.mask, len)?, query, head)),
                (true, false) => {
                    Some(Mask::f16(slice("mask_f16", self.mask_f16, len)?, query, head))
                }
                (false, false) => {
                    return Err(Error::Invalid { what: "set mask or mask_f16, not both" }.into());
                }
            }
        })
    }
}

/// `heads` is a multiple of `kv_heads`, and `head_size` is a multiple of 4 from 4 to 576.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_attention_init(
    attention: *mut lowbit_attention,
    cpu: *const lowbit_cpu,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Slot::new(attention)?.store(Attention::new(load(cpu)?, heads, kv_heads, head_size)?)
    })
}

/// Gives the V rows, and so the rows of the output, another size than the K rows, within the same limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_attention_set_value_size(
    attention: *mut lowbit_attention,
    value_size: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let changed = load(attention.cast_const())?.with_value_size(value_size)?;
        Slot::new(attention)?.store(changed)
    })
}

/// Converts `values` to exactly `data_bytes` bytes of a cache of LOWBIT_TYPE_F16, aligned to two bytes,
/// or of LOWBIT_TYPE_Q8_0, in whole blocks of 32 values and 34 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_cache_write(
    cpu: *const lowbit_cpu,
    ggml_type: u32,
    values: *const f32,
    values_len: usize,
    data: *mut c_void,
    data_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("values and data", (values, values_len), (data.cast::<u8>(), data_bytes))?;
        let (cpu, values) = (load(cpu)?, slice("values", values, values_len)?);
        Ok(match ggml_type {
            LOWBIT_TYPE_F16 if data_bytes != 2 * values_len => {
                Err(Error::Length { what: "data", expected: 2 * values_len, actual: data_bytes })
            }
            LOWBIT_TYPE_F16 => {
                math::to_f16(cpu, values, slice_mut("data", data.cast(), values_len)?)
            }
            LOWBIT_TYPE_Q8_0 => {
                math::to_q8_0(cpu, values, slice_mut("data", data.cast(), data_bytes)?)
            }
            other => return Err(unknown("cache type to convert to", other)),
        }?)
    })
}

/// The scratch that one thread needs for up to `positions` positions (at most 131,072) and `batch`
/// queries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_attention_scratch_bytes(
    attention: *const lowbit_attention,
    positions: usize,
    batch: usize,
    bytes: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        pointer("bytes", bytes)?.write(load(attention)?.scratch_bytes(positions, batch)?);
        Ok(())
    })
}

/// Attends. Without strides, `output` is exactly `batch * heads` rows of the size of a V row. A query
/// head that sees no key gives zeros. Each part needs a `scratch` of its own. `stats` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_attention_run(
    attention: *const lowbit_attention,
    inputs: *const lowbit_attention_inputs,
    output: *mut f32,
    output_len: usize,
    scratch: *mut c_void,
    scratch_bytes: usize,
    part: usize,
    parts: usize,
    stats: *mut lowbit_attention_stats,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its rows.
    guard(|| unsafe {
        let stats = (!stats.is_null()).then(|| Growable::new("stats", stats)).transpose()?;
        let least = offset_of!(lowbit_attention_inputs, rows);
        let inputs = Growable::at_least("inputs", inputs, least)?.read()?;
        apart("queries and output", (inputs.queries, inputs.queries_len), (output, output_len))?;
        let output = buffer("output", output, output_len)?;
        let scratch = slice_mut("scratch", scratch.cast(), scratch_bytes)?;
        let job = load(attention)?.job_from_pointer(&inputs.borrow()?, output)?;
        let job = share(part, parts, |parts| job.split(parts))?;
        let Stats { visible, kept, dropped_mass, .. } =
            job.map(|job| job.run(scratch)).transpose()?.unwrap_or_default();
        if let Some(stats) = stats {
            stats.write(|struct_size| lowbit_attention_stats {
                struct_size,
                dropped_mass,
                visible,
                kept,
            });
        }
        Ok(())
    })
}
