//! A router: the product by float weights, and the choice of experts.

use std::ffi::c_void;

use lowbit::Outputs;
use lowbit::experts::{FloatMatrix, FloatType, Router, Scoring};

use crate::arguments::{self, Growable, apart, share, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::{Handle, Slot, load};
use crate::slots::{lowbit_choice, lowbit_slot_cache, view};
use crate::status::{Result, guard, lowbit_status, unknown};

/// Rows of F32, F16 or BF16 weights, used where they lie. Nothing is rounded, as a router needs.
#[repr(C)]
pub struct lowbit_float_matrix {
    opaque: [u64; 16],
}

impl Handle for lowbit_float_matrix {
    type Value = FloatMatrix<'static>;
    const NAME: &str = "lowbit_float_matrix";
    const TAG: [u8; 8] = *b"lb.float";
}

/// `ggml_type` is 0 for F32, 1 for F16 or 30 for BF16. The matrix borrows `weights`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_float_matrix_init(
    matrix: *mut lowbit_float_matrix,
    cpu: *const lowbit_cpu,
    ggml_type: u32,
    rows: usize,
    cols: usize,
    weights: *const c_void,
    weights_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (slot, weights) =
            (Slot::new(matrix)?, slice("weights", weights.cast(), weights_bytes)?);
        let ty = FloatType::from_ggml_type(ggml_type);
        let ty = ty.ok_or_else(|| unknown("type of floats", ggml_type))?;
        slot.store(FloatMatrix::new(load(cpu)?, ty, rows, cols, weights)?)
    })
}

/// As lowbit_mul, for the whole tokens in `input`, which need no preparing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_float_mul(
    matrix: *const lowbit_float_matrix,
    input: *const f32,
    input_len: usize,
    output: *mut f32,
    output_len: usize,
    stride: usize,
    part: usize,
    parts: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its rows.
    guard(|| unsafe {
        apart("input and output", (input, input_len), (output, output_len))?;
        let (input, output) =
            (slice("input", input, input_len)?, arguments::buffer("output", output, output_len)?);
        let product = load(matrix)?.product_into(input, Outputs::from_pointer(output, stride))?;
        if let Some(product) = share(part, parts, |parts| product.split(parts))? {
            product.run();
        }
        Ok(())
    })
}

/// Writes one row's weights: the lookup of an embedding.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_float_dequantize_row(
    matrix: *const lowbit_float_matrix,
    row: usize,
    values: *mut f32,
    values_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Ok(load(matrix)?.dequantize_row(row, slice_mut("values", values, values_len)?)?)
    })
}

/// A softmax over all the experts.
pub const LOWBIT_SCORING_SOFTMAX: u32 = 0;
/// The sigmoid of each logit.
pub const LOWBIT_SCORING_SIGMOID: u32 = 1;

/// How a layer chooses its experts. An expert's merit is its score, plus its selection bias, plus
/// `resident_bias` if it is resident. The highest merits are chosen, and among equals the lowest index.
/// Weights come from the scores alone.
#[repr(C)]
pub struct lowbit_router {
    pub struct_size: usize,
    pub experts: usize,
    /// How many of them a token uses.
    pub used: usize,
    /// One of `LOWBIT_SCORING_*`.
    pub scoring: u32,
    /// Unless zero, the chosen scores are divided by their sum.
    pub normalize: u32,
    /// The last factor on every weight; zero means 1.
    pub scale: f32,
    pub resident_bias: f32,
    /// A value for each expert, or none.
    pub selection_bias: *const f32,
    pub selection_bias_len: usize,
    /// The experts form `groups` equal runs, at most 64, of which only the `groups_used` with the largest
    /// sums of two merits are chosen from. For both, zero means 1.
    pub groups: usize,
    pub groups_used: usize,
}

unsafe fn borrow<'a>(router: *const lowbit_router) -> Result<Router<'a>> {
    // SAFETY: the caller vouches for the struct.
    let given = unsafe { Growable::new("router", router)?.read()? };
    let mut router = Router::new(given.experts, given.used);
    router.scoring = match given.scoring {
        LOWBIT_SCORING_SOFTMAX => Scoring::Softmax,
        LOWBIT_SCORING_SIGMOID => Scoring::Sigmoid,
        other => return Err(unknown("kind of scoring", other)),
    };
    // SAFETY: and for its list.
    router.selection_bias =
        unsafe { slice("selection_bias", given.selection_bias, given.selection_bias_len)? };
    (router.groups, router.groups_used) = (given.groups.max(1), given.groups_used.max(1));
    (router.normalize, router.resident_bias) = (given.normalize != 0, given.resident_bias);
    router.scale = if given.scale == 0.0 { 1.0 } else { given.scale };
    Ok(router)
}

/// Replaces one token's `logits`, which must be finite, by their scores, and fills `used` choices, the
/// highest merit first. `cache` may be null, and then no expert is resident.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_route(
    cpu: *const lowbit_cpu,
    router: *const lowbit_router,
    logits: *mut f32,
    logits_len: usize,
    cache: *const lowbit_slot_cache,
    choices: *mut lowbit_choice,
    choices_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Both kinds of choice are `repr(C)` with the same fields.
    guard(|| unsafe {
        let logits = slice_mut("logits", logits, logits_len)?;
        let choices = slice_mut("choices", choices.cast(), choices_len)?;
        Ok(borrow(router)?.route(load(cpu)?, logits, view(cache)?, choices)?)
    })
}

/// Fills `order`, which is as long as a batch's `choices`, with their indices, so that those of one expert
/// are neighbours and ascend. Index `i` belongs to token `i / used`. With a `cache` that has recorded the
/// batch, the experts come in the order in which to acquire them; it may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_group(
    choices: *const lowbit_choice,
    choices_len: usize,
    cache: *const lowbit_slot_cache,
    order: *mut u32,
    order_len: usize,
) -> lowbit_status {
    // SAFETY: as in `lowbit_route`.
    guard(|| unsafe {
        let choices = slice("choices", choices.cast(), choices_len)?;
        let order = slice_mut("order", order, order_len)?;
        Ok(lowbit::experts::group(choices, view(cache)?, order).map(drop)?)
    })
}
