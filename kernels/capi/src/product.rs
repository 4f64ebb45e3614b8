//! Preparing activations and multiplying.

use std::ffi::c_void;

use lowbit::{Activations, Layout, Outputs, Preparation, PreparationPart, Tokens};

use crate::arguments::{self, Growable, apart, pointer, share, slice, slice_mut};
use crate::handle::{Handle, Slot, load};
use crate::matrix::{lowbit_layout, lowbit_matrix, view};
use crate::status::{Result, guard, lowbit_status};

/// A batch of tokens, prepared for every matrix of one kernel, tier and row length: Q, K and V, say.
#[repr(C)]
pub struct lowbit_activations {
    opaque: [u64; 20],
}

impl Handle for lowbit_activations {
    /// With the part of the buffer that they use, which no output may overlap.
    type Value = (Activations<'static>, Extent);
    const NAME: &str = "lowbit_activations";
    const TAG: [u8; 8] = *b"lb.activ";
}

/// The start of some memory, and its bytes.
type Extent = (*const u8, usize);

fn extent<T>(start: *const T, len: usize) -> Extent {
    (start.cast(), len.saturating_mul(size_of::<T>()))
}

/// Which rows of `input` make up a batch. Row `r` starts at `input[r * stride]`.
#[repr(C)]
pub struct lowbit_tokens {
    pub struct_size: usize,
    pub input: *const f32,
    pub input_len: usize,
    pub stride: usize,
    pub batch: usize,
    /// Optional: `batch` rows in any order, such as the tokens of one expert. Null means the first ones.
    pub rows: *const u32,
}

impl lowbit_tokens {
    /// Refuses tokens that overlap a buffer which the call writes.
    unsafe fn borrow(&self, written: &[(&str, Extent)]) -> Result<Tokens<'static>> {
        for &(what, written) in written {
            apart(what, (self.input, self.input_len), written)?;
            apart(
                "the listed rows and a buffer that is written",
                (self.rows, self.batch),
                written,
            )?;
        }
        // SAFETY: the caller vouches for both buffers.
        unsafe {
            let input = slice("input", self.input, self.input_len)?;
            Ok(if self.rows.is_null() {
                Tokens::new(input, self.batch, self.stride)
            } else {
                Tokens::listed(input, slice("input rows", self.rows, self.batch)?, self.stride)
            })
        }
    }
}

/// Which rows of `output` get a batch's results. Row `r` starts at `output[r * stride]`, and whatever
/// lies between the results is left alone.
#[repr(C)]
pub struct lowbit_outputs {
    pub struct_size: usize,
    pub output: *mut f32,
    pub output_len: usize,
    pub stride: usize,
    /// Optional: one row for each token, ascending. Null means the first ones.
    pub rows: *const u32,
}

impl lowbit_outputs {
    /// The outputs for `batch` tokens of a matrix, and the memory from `output` to the last result.
    unsafe fn borrow(
        &self,
        batch: usize,
        weights: (usize, Extent),
    ) -> Result<(Outputs<'static>, Extent)> {
        // SAFETY: the caller vouches for both buffers, and no other part has this one's results.
        let (mut outputs, mut last) = unsafe {
            let output = arguments::buffer("output", self.output, self.output_len)?;
            (Outputs::from_pointer(output, self.stride), batch.checked_sub(1))
        };
        if !self.rows.is_null() {
            // SAFETY: as above.
            let rows = unsafe { slice("output rows", self.rows, batch) }?;
            (outputs, last) = (outputs.listed(rows), rows.last().map(|&row| row as usize));
        }
        let len = last.map_or(0, |last| last.saturating_mul(self.stride).saturating_add(weights.0));
        let written = extent(self.output, len.min(self.output_len));
        apart("the output and its listed rows", written, (self.rows, batch))?;
        apart("the output and the weights", written, weights.1)?;
        Ok((outputs, written))
    }
}

/// A matrix's rows, and the memory that they take at the least.
fn footprint(matrix: lowbit::Matrix<&[u8]>) -> (usize, Extent) {
    (matrix.rows(), (matrix.into_storage().as_ptr(), matrix.layout().raw_bytes()))
}

/// Prepares `batch` tokens, which start `stride` values apart in `input`, into a `buffer` of at least
/// `activation_bytes`. The activations borrow only `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_prepare(
    activations: *mut lowbit_activations,
    layout: *const lowbit_layout,
    input: *const f32,
    input_len: usize,
    batch: usize,
    stride: usize,
    buffer: *mut c_void,
    buffer_bytes: usize,
) -> lowbit_status {
    let (struct_size, rows) = (size_of::<lowbit_tokens>(), std::ptr::null());
    let tokens = lowbit_tokens { struct_size, input, input_len, stride, batch, rows };
    // SAFETY: the header's rules.
    unsafe { lowbit_prepare_part(activations, layout, &tokens, buffer, buffer_bytes, 0, 1) }
}

/// lowbit_prepare for any tokens, and on several threads. They share `buffer`, but each has its own
/// `activations`. Any of those stands for the whole batch, once every part has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_prepare_part(
    activations: *mut lowbit_activations,
    layout: *const lowbit_layout,
    tokens: *const lowbit_tokens,
    buffer: *mut c_void,
    buffer_bytes: usize,
    part: usize,
    parts: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its share of the buffer.
    guard(|| unsafe {
        let (slot, layout): (_, Layout) = (Slot::new(activations)?, load(layout)?);
        let written = [("input and buffer", extent(buffer, buffer_bytes))];
        let tokens = Growable::new("tokens", tokens)?.read()?.borrow(&written)?;
        let buffer = arguments::buffer("buffer", buffer.cast::<u8>(), buffer_bytes)?;
        let mut preparation = Preparation::from_pointer(layout, tokens, buffer)?;
        let used = extent(buffer.cast::<u8>(), layout.activation_bytes(tokens.batch())?);
        let own = share(part, parts, |parts| preparation.split(parts))?;
        own.into_iter().for_each(PreparationPart::run);
        slot.store((preparation.finish(), used))
    })
}

/// Multiplies. Token `t` gets one value for each row from `output[t * stride]` on; the rest of
/// `output` is left alone. On one thread, `part` is 0 and `parts` is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_mul(
    matrix: *const lowbit_matrix,
    activations: *const lowbit_activations,
    output: *mut f32,
    output_len: usize,
    stride: usize,
    part: usize,
    parts: usize,
) -> lowbit_status {
    let (struct_size, rows) = (size_of::<lowbit_outputs>(), std::ptr::null());
    let outputs = lowbit_outputs { struct_size, output, output_len, stride, rows };
    // SAFETY: the header's rules.
    unsafe { lowbit_mul_into(matrix, activations, &outputs, part, parts) }
}

/// lowbit_mul for any outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_mul_into(
    matrix: *const lowbit_matrix,
    activations: *const lowbit_activations,
    outputs: *const lowbit_outputs,
    part: usize,
    parts: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its rows.
    guard(|| unsafe {
        let (matrix, (activations, prepared)) = (view(matrix)?, load(activations)?);
        let outputs = Growable::new("outputs", outputs)?.read()?;
        let (outputs, written) = outputs.borrow(activations.batch(), footprint(matrix))?;
        apart("the output and the activations", written, prepared)?;
        matrix.product_into(&activations, outputs)?.part(part, parts)?.run();
        Ok(())
    })
}

/// The `rows` rows from `first` on, possibly none, that a part of lowbit_mul or lowbit_mul_into writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_part_rows(
    matrix: *const lowbit_matrix,
    part: usize,
    parts: usize,
    first: *mut usize,
    rows: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (first, rows) = (pointer("first", first)?, pointer("rows", rows)?);
        let range = view(matrix)?.part_rows(part, parts)?;
        first.write(range.start);
        rows.write(range.len());
        Ok(())
    })
}

/// Prepares and multiplies a batch of any size, as many tokens at a time as `buffer` holds: the
/// `activation_bytes` of the matrix's layout for one token will do, and for 96 give full speed. Each
/// part has a buffer of its own and waits for no other. A long batch is divided by tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_mul_tokens(
    matrix: *const lowbit_matrix,
    tokens: *const lowbit_tokens,
    outputs: *const lowbit_outputs,
    buffer: *mut c_void,
    buffer_bytes: usize,
    part: usize,
    parts: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its results.
    guard(|| unsafe {
        let (matrix, tokens) = (view(matrix)?, Growable::new("tokens", tokens)?.read()?);
        let (weights, scratch) = (footprint(matrix), extent(buffer, buffer_bytes));
        let outputs = Growable::new("outputs", outputs)?.read()?;
        apart("the output's listed rows and the buffer", (outputs.rows, tokens.batch), scratch)?;
        let (outputs, written) = outputs.borrow(tokens.batch, weights)?;
        apart("output and buffer", written, scratch)?;
        apart("the weights and the buffer", weights.1, scratch)?;
        let tokens =
            tokens.borrow(&[("input and buffer", scratch), ("input and output", written)])?;
        let stream = matrix.stream(tokens, outputs)?.part(part, parts)?;
        Ok(stream.run(slice_mut("buffer", buffer.cast(), buffer_bytes)?)?)
    })
}
