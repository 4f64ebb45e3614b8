//! ggml's side. Where it has two ways to do some work, both are loaded and the faster one counts.

mod bindings;
mod context;
mod operators;

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context as _, Result};
use compare_cases::measure::buffer::filled;
use compare_cases::measure::inputs::{Blocks, fill_caches};
use compare_cases::{Case, Engine, HEADS, KV_HEADS, Step, Work};
use lowbit::Format;

use bindings::*;
use context::{Context, Graph, Tensor};

/// Loads the data of `case` in every way that ggml offers.
pub fn load(case: &Case) -> Result<Vec<Box<dyn Engine>>> {
    let rows_of = |row_bytes| filled(case.rows.saturating_mul(row_bytes), 0);
    let mut engines: Vec<Box<dyn Engine>> = Vec::new();
    if let Some(format) = case.work.format() {
        let mut raw = rows_of(format.row_bytes(case.cols)?)?;
        Blocks::write(format, &mut raw)?;
        let special = context::special_buffer(format.ggml_type(), case.rows, case.cols);
        for kind in special.into_iter().map(Some).chain([None]) {
            let mut context = Context::new();
            let weights = context.tensor(format.ggml_type(), &[case.cols, case.rows]);
            // SAFETY: the tensor is the context's, and a special buffer said that it takes it.
            unsafe { context.allocate(kind, &[(weights, &raw)])? };
            engines.push(Box::new(Matmul { weights, repacked: kind.is_some(), _context: context }));
        }
    } else if let Work::Op(operator) = case.work {
        engines.push(Box::new(operators::Operators(operator)));
    } else if case.work == Work::DeltaNet {
        engines.push(Box::new(DeltaNet));
    } else {
        let row_bytes = KV_HEADS * case.cols * size_of::<u16>();
        let (mut keys, mut values) = (rows_of(row_bytes)?, rows_of(row_bytes)?);
        fill_caches(case.cols, [&mut keys, &mut values]);
        for flash in [true, false] {
            engines.push(Box::new(Attention::new(case, &keys, &values, flash)?));
        }
    }
    Ok(engines)
}

struct Matmul {
    weights: Tensor,
    repacked: bool,
    _context: Context,
}

impl Engine for Matmul {
    fn name(&self) -> &'static str {
        if self.repacked { "ggml/repack" } else { "ggml/plain" }
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        let (dims, input) = ([case.cols, case.batch], &case.input()?);
        // SAFETY: a product is contiguous `f32`s, and the step borrows the weights.
        Ok(Box::new(unsafe {
            Graph::new(&dims, input, threads, |context, x| ggml_mul_mat(context, self.weights, x))?
        }))
    }
}

/// llama.cpp's two forms: flash attention, or two products and a softmax over a transposed V cache.
struct Attention {
    keys: Tensor,
    values: Tensor,
    flash: bool,
    _context: Context,
}

impl Attention {
    fn new(case: &Case, key_bytes: &[u8], value_bytes: &[u8], flash: bool) -> Result<Self> {
        let (positions, head_size) = (case.rows, case.cols);
        let mut context = Context::new();
        let dims = [head_size, KV_HEADS, positions];
        let keys = context.tensor(GGML_TYPE_F16, &dims);
        let transposed: Vec<[u8; 2]>;
        let (dims, value_bytes) = if flash {
            (dims, value_bytes)
        } else {
            let (elements, width) = (value_bytes.as_chunks().0, KV_HEADS * head_size);
            transposed =
                (0..width).flat_map(|at| elements[at..].iter().step_by(width).copied()).collect();
            ([positions, head_size, KV_HEADS], transposed.as_flattened())
        };
        let values = context.tensor(GGML_TYPE_F16, &dims);
        // SAFETY: both tensors are the context's.
        unsafe { context.allocate(None, &[(keys, key_bytes), (values, value_bytes)])? };
        Ok(Self { keys, values, flash, _context: context })
    }
}

impl Engine for Attention {
    fn name(&self) -> &'static str {
        if self.flash { "ggml/flash" } else { "ggml/softmax" }
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        let (dims, input) = ([case.cols, HEADS, case.batch], &case.input()?);
        let scale = (case.cols as f32).sqrt().recip();
        // SAFETY: both forms end in contiguous `f32`s, and the step borrows the caches.
        Ok(Box::new(unsafe {
            Graph::new(&dims, input, threads, |context, queries| {
                let swap = |tensor| ggml_permute(context, tensor, 0, 2, 1, 3);
                let (queries, keys) = (swap(queries), swap(self.keys));
                if self.flash {
                    let values = swap(self.values);
                    ggml_flash_attn_ext(context, queries, keys, values, null_mut(), scale, 0.0, 0.0)
                } else {
                    let scores = ggml_mul_mat(context, keys, queries);
                    let shares = ggml_soft_max_ext(context, scores, null_mut(), scale, 0.0);
                    ggml_cont(context, swap(ggml_mul_mat(context, self.values, shares)))
                }
            })?
        }))
    }
}

/// ggml's fused gated delta rule. Every run starts from the same state, and writes the new one elsewhere.
struct DeltaNet;

impl Engine for DeltaNet {
    fn name(&self) -> &'static str {
        "ggml/fused"
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        let input = case.deltanet_inputs()?.concat();
        let [heads, size, batch] = [case.rows, case.cols, case.batch].map(|count| count as i64);
        let (vectors, numbers) = ([size, heads, batch], [1, heads, batch]);
        // SAFETY: the views lie side by side in the input, and the result starts with the outputs.
        Ok(Box::new(unsafe {
            Graph::new(&[input.len()], &input, threads, |context, all| {
                let mut offset = 0;
                let [q, k, v, g, beta, state] =
                    [vectors, vectors, vectors, numbers, numbers, [size, size, heads]].map(
                        |[a, b, c]| {
                            let view = ggml_view_1d(context, all, a * b * c, offset);
                            offset += ggml_nbytes(view);
                            ggml_reshape_3d(context, view, a, b, c)
                        },
                    );
                let result = ggml_gated_delta_net(context, q, k, v, g, beta, state, 1);
                ggml_view_1d(context, result, size * heads * batch, 0)
            })?
        }))
    }
}

/// ggml's quantization of whole blocks.
pub fn quantize(format: Format, values: &[f32]) -> Result<Vec<u8>> {
    let mut blocks = vec![0; format.row_bytes(values.len())?];
    let (target, len) = (blocks.as_mut_ptr().cast(), values.len() as i64);
    // SAFETY: `blocks` is the size of one row of `len` values.
    unsafe { ggml_quantize_chunk(format.ggml_type(), values.as_ptr(), target, 0, 1, len, null()) };
    Ok(blocks)
}

/// The values that ggml reads from whole blocks.
pub fn dequantize(format: Format, blocks: &[u8]) -> Result<Vec<f32>> {
    let mut values = vec![0.0; blocks.len() / format.block_bytes() * format.block_len()];
    // SAFETY: the traits are static, and `blocks` holds as many values as are asked for.
    unsafe {
        if format == Format::F32 {
            blocks.as_ptr().copy_to_nonoverlapping(values.as_mut_ptr().cast(), blocks.len());
            return Ok(values);
        }
        let convert = (*ggml_get_type_traits(format.ggml_type())).to_float;
        let convert = convert.with_context(|| format!("ggml cannot dequantize {format}"))?;
        convert(blocks.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64);
    }
    Ok(values)
}

/// Keeps only ggml's warnings and errors, as it otherwise reports each repacked tensor.
pub fn quieten() {
    unsafe extern "C" fn log(level: ggml_log_level, text: *const c_char, _: *mut c_void) {
        if matches!(level, GGML_LOG_LEVEL_WARN | GGML_LOG_LEVEL_ERROR) {
            // SAFETY: ggml passes a C string.
            eprint!("ggml: {}", unsafe { CStr::from_ptr(text) }.to_string_lossy());
        }
    }
    // SAFETY: the callback ignores its user data.
    unsafe { ggml_log_set(Some(log), null_mut()) }
}
