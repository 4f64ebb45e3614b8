//! The short causal convolution of hybrid models, in which each channel has its own few taps.
//!
//! The input has a row for each channel, and the output one for each token. So 16 channels at a time are
//! transposed, which gives each a lane:
//!
//! ```text
//! input                                        columns
//! channel 0   | earlier values | tokens |      first value   | channel 0 | channel 1 | ...
//! channel 1   | earlier values | tokens |  ->  second value  | channel 0 | channel 1 | ...
//! ```

use super::loops::Loops;
use crate::error::{self, Error, Result};
use crate::matmul::tokens::Output;
use crate::simd::{CHUNK, Chunk, dispatch};
use crate::{Cpu, Outputs};

/// The most taps that [`convolve`] takes.
pub const MAX_TAPS: usize = 32;
/// The columns that are transposed at a time.
const COLUMNS: usize = 64;

/// Gives each token, in each channel, the sum of the taps times the channel's values up to that token's.
///
/// `weights` has `taps` values for each channel. `input` has `taps - 1` earlier values for each, followed by one for
/// each token. Those are ggml's layouts. The products are added from the oldest on, in IEEE arithmetic. To split the
/// work, give each thread some channels.
///
/// ```
/// use lowbit::{Cpu, Outputs, ops};
///
/// let mut output = [0.0; 3];
/// ops::convolve(Cpu::detect(), 2, &[10.0, 1.0], &[0.0, 1.0, 2.0, 3.0], Outputs::new(&mut output, 1))?;
/// assert_eq!(output, [1.0, 12.0, 23.0]);
/// # Ok::<(), lowbit::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Invalid`] unless there are 1 to [`MAX_TAPS`] taps, [`Error::Length`] unless the weights and the input are
/// whole channels, and [`Error::TooSmall`] if a channel lacks its earlier values or the outputs lack room.
pub fn convolve(
    cpu: Cpu,
    taps: usize,
    weights: &[f32],
    input: &[f32],
    outputs: Outputs<'_>,
) -> Result<()> {
    let (channels, tokens) = shape(taps, weights, input)?;
    let call = Call { taps, tokens, weights, input, output: outputs.checked(tokens, channels)? };
    dispatch!(cpu, isa {
        Portable | Neon | Scalar => call.run(*isa),
        Armv7 => if isa.flushes(|| call.run(*isa)) {
            dispatch!(cpu, scalar { Scalar => call.run(*scalar) });
        },
    });
    Ok(())
}

/// The channels and the tokens.
pub(super) fn shape(taps: usize, weights: &[f32], input: &[f32]) -> Result<(usize, usize)> {
    if !(1..=MAX_TAPS).contains(&taps) {
        return Err(Error::Invalid { what: "a convolution must have 1 to 32 taps" });
    }
    let channels = error::whole_runs("weights", weights.len(), taps)?;
    if channels == 0 {
        return error::exactly("input", input.len(), 0).map(|()| (0, 0));
    }
    let len = error::whole_runs("input", input.len(), channels)?;
    error::at_least("a channel of the input", len, taps - 1).map(|()| (channels, len + 1 - taps))
}

/// Arguments that fit together.
struct Call<'a> {
    taps: usize,
    tokens: usize,
    weights: &'a [f32],
    input: &'a [f32],
    output: Output<'a>,
}

impl Call<'_> {
    fn run(&self, isa: impl Loops) {
        let Self { taps, tokens, .. } = *self;
        let (channels, stride, step) =
            (self.weights.len() / taps, taps - 1 + tokens, COLUMNS + 1 - taps);
        let (mut weights, mut columns) = ([[0.0; CHUNK]; MAX_TAPS], [[0.0; CHUNK]; COLUMNS]);
        for channel in (0..channels).step_by(CHUNK) {
            let lanes = CHUNK.min(channels - channel);
            let weights =
                transposed(isa, &self.weights[channel * taps..], taps, taps, &mut weights);
            for first in (0..tokens).step_by(step) {
                let (count, rows) =
                    (step.min(tokens - first), &self.input[channel * stride + first..]);
                let columns = transposed(isa, rows, stride, taps - 1 + count, &mut columns);
                isa.slide(columns, weights);
                for (token, sums) in (first..).zip(&columns[..count]) {
                    let to = self.output.token(token).wrapping_add(channel);
                    // SAFETY: the output was checked to have these channels for each token.
                    unsafe {
                        match lanes {
                            CHUNK => to.cast::<Chunk>().write(*sums),
                            _ => to.copy_from_nonoverlapping(sums.as_ptr(), lanes),
                        }
                    }
                }
            }
        }
    }
}

/// The first `count` columns of up to 16 rows, in `room`. Rows beyond the end are zeros.
#[inline(always)]
fn transposed<'a>(
    isa: impl Loops,
    rows: &[f32],
    stride: usize,
    count: usize,
    room: &'a mut [Chunk],
) -> &'a mut [Chunk] {
    // Vectors read whole groups of four columns, so they cannot always take the last rows.
    let read = count.next_multiple_of(4);
    if stride.saturating_mul(CHUNK - 1).saturating_add(read) <= rows.len() {
        // SAFETY: the last row has that many columns, as just checked.
        unsafe { isa.transpose(rows.as_ptr(), stride, &mut room[..read]) };
    } else {
        for (column, lanes) in room[..count].iter_mut().enumerate() {
            let mut values = rows[column..].iter().step_by(stride).copied();
            lanes.fill_with(|| values.next().unwrap_or(0.0));
        }
    }
    &mut room[..count]
}
