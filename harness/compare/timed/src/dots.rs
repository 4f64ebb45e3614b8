//! ggml's side on WebAssembly and ARMv6. There its product is to round each token's activations, and to call
//! a dot product for every row, so only those C functions are linked.

use std::ffi::{c_int, c_void};
use std::sync::Once;

use anyhow::{Result, bail, ensure};
use compare_cases::measure::inputs::Blocks;
use compare_cases::{Case, Engine, Step};
use lowbit::Format;

type Round = unsafe extern "C" fn(*const f32, *mut c_void, i64);
type Dot =
    unsafe extern "C" fn(c_int, *mut f32, usize, *const c_void, usize, *const c_void, usize, c_int);

/// Defines `functions`, which gives ggml's rounding and dot product for a format.
macro_rules! formats {
    ($($round:ident => $($name:literal $dot:ident),+;)+) => {
        #[link(name = "dots", kind = "static")]
        unsafe extern "C" {$(
            fn $round(values: *const f32, blocks: *mut c_void, len: i64);
            $(fn $dot(len: c_int, sum: *mut f32, _: usize, row: *const c_void, _: usize, token: *const c_void, _: usize, rows: c_int);)+
        )+}

        fn functions(format: Format) -> Result<(Round, Dot)> {
            match format.name() {
                $($($name => Ok(($round, $dot)),)+)+
                other => bail!("ggml's dot product for {other} is not linked"),
            }
        }
    };
}

formats! {
    quantize_row_q8_0 =>
        "q1_0" ggml_vec_dot_q1_0_q8_0, "q2_0" ggml_vec_dot_q2_0_q8_0, "q4_0" ggml_vec_dot_q4_0_q8_0,
        "q5_0" ggml_vec_dot_q5_0_q8_0, "q8_0" ggml_vec_dot_q8_0_q8_0, "iq4_nl" ggml_vec_dot_iq4_nl_q8_0,
        "mxfp4" ggml_vec_dot_mxfp4_q8_0, "nvfp4" ggml_vec_dot_nvfp4_q8_0;
    quantize_row_q8_1 => "q4_1" ggml_vec_dot_q4_1_q8_1, "q5_1" ggml_vec_dot_q5_1_q8_1;
    quantize_row_q8_K =>
        "q2_k" ggml_vec_dot_q2_K_q8_K, "q3_k" ggml_vec_dot_q3_K_q8_K, "q4_k" ggml_vec_dot_q4_K_q8_K,
        "q5_k" ggml_vec_dot_q5_K_q8_K, "q6_k" ggml_vec_dot_q6_K_q8_K, "iq4_xs" ggml_vec_dot_iq4_xs_q8_K,
        "tq1_0" ggml_vec_dot_tq1_0_q8_K, "tq2_0" ggml_vec_dot_tq2_0_q8_K,
        "iq1_s" ggml_vec_dot_iq1_s_q8_K, "iq1_m" ggml_vec_dot_iq1_m_q8_K, "iq2_xxs" ggml_vec_dot_iq2_xxs_q8_K,
        "iq2_xs" ggml_vec_dot_iq2_xs_q8_K, "iq2_s" ggml_vec_dot_iq2_s_q8_K,
        "iq3_xxs" ggml_vec_dot_iq3_xxs_q8_K, "iq3_s" ggml_vec_dot_iq3_s_q8_K;
}

/// The dot products convert f16 by this table, which the rest of ggml would own and fill.
#[unsafe(export_name = "ggml_table_f32_f16")]
static mut HALVES: [f32; 1 << 16] = [0.0; _];

/// The rows and the tokens that ggml multiplies together, to keep them in the cache.
const TILE: usize = 16;

pub fn load(case: &Case) -> Result<Vec<Box<dyn Engine>>> {
    static FILL: Once = Once::new();
    FILL.call_once(|| {
        for bits in 0..=u16::MAX {
            // SAFETY: nothing reads the table until this has returned.
            unsafe { HALVES[usize::from(bits)] = half::f16::from_bits(bits).to_f32() };
        }
    });
    let Some(format) = case.work.format() else { bail!("this build of ggml has only products") };
    let row_bytes = format.row_bytes(case.cols)?;
    let mut weights = vec![0; case.rows * row_bytes];
    Blocks::write(format, &mut weights)?;
    Ok(vec![Box::new(Dots { functions: functions(format)?, weights, row_bytes })])
}

struct Dots {
    functions: (Round, Dot),
    weights: Vec<u8>,
    row_bytes: usize,
}

impl Engine for Dots {
    fn name(&self) -> &'static str {
        "ggml/plain"
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        ensure!(threads == 1, "this build of ggml has no threads");
        // No rounded activation takes more than a byte and a half.
        let rounded = vec![vec![0; (3 * case.cols).div_ceil(8)]; case.batch];
        let (input, output) = (case.input()?.to_vec(), vec![0.0; case.rows * case.batch]);
        Ok(Box::new(Product { dots: self, case: *case, input, rounded, output }))
    }
}

struct Product<'a> {
    dots: &'a Dots,
    case: Case,
    input: Vec<f32>,
    rounded: Vec<Vec<u32>>,
    output: Vec<f32>,
}

impl Step for Product<'_> {
    fn run(&mut self) -> Result<()> {
        let (Case { rows, cols, batch, .. }, (round, dot)) = (self.case, self.dots.functions);
        for (values, rounded) in self.input.chunks(cols).zip(&mut self.rounded) {
            // SAFETY: `load` has checked that `cols` is whole blocks, and `rounded` has room for them.
            unsafe { round(values.as_ptr(), rounded.as_mut_ptr().cast(), cols as i64) };
        }
        for first_token in (0..batch).step_by(TILE) {
            for first_row in (0..rows).step_by(TILE) {
                for token in first_token..batch.min(first_token + TILE) {
                    for row in first_row..rows.min(first_row + TILE) {
                        let weights =
                            self.dots.weights[row * self.dots.row_bytes..].as_ptr().cast();
                        let (sum, rounded) =
                            (&mut self.output[token * rows + row], self.rounded[token].as_ptr());
                        // SAFETY: the row and the token each have `cols` columns, in this function's formats.
                        unsafe { dot(cols as c_int, sum, 0, weights, 0, rounded.cast(), 0, 1) };
                    }
                }
            }
        }
        Ok(())
    }

    fn output(&self) -> &[f32] {
        &self.output
    }

    fn scratch_bytes(&self) -> usize {
        self.rounded.iter().map(|token| size_of_val(&token[..])).sum()
    }
}

pub fn quantize(_: Format, _: &[f32]) -> Result<Vec<u8>> {
    bail!("this build of ggml has no quantizers")
}

pub fn dequantize(_: Format, _: &[u8]) -> Result<Vec<f32>> {
    bail!("this build of ggml has no dequantizers")
}

/// The dot products print nothing.
pub fn quieten() {}
