//! What every family's reference shares: one token's activations, and the definition of
//! [outliers](super::outliers). No fast path uses any of it.

/// The activations that are compared with each other. A row's last window may be shorter.
const WINDOW: usize = 256;
/// The rows whose second product is held on the stack at a time. It has no effect on the result.
const BAND: usize = 64;

/// `(weights, token, output)`: a kernel's plain product of `output.len()` raw rows with one token.
pub(crate) type Reference = fn(&[u8], Input<'_>, &mut [f32]);

/// The little-endian f16 at byte `at`.
#[inline]
pub(crate) fn f16_at(block: &[u8], at: usize) -> f32 {
    half::f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// One token's activations, some of which may be replaced by zeros.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    values: &'a [f32],
    kept: Kept,
}

#[derive(Clone, Copy, PartialEq)]
enum Kept {
    All,
    Outliers,
    AllButOutliers,
}

impl<'a> Input<'a> {
    pub fn whole(values: &'a [f32]) -> Self {
        Self { values, kept: Kept::All }
    }

    pub fn cols(self) -> usize {
        self.values.len()
    }

    /// Fills `block` from column `first` on. It lies within one window.
    pub fn read(self, first: usize, block: &mut [f32]) {
        block.copy_from_slice(&self.values[first..][..block.len()]);
        if self.kept == Kept::All {
            return;
        }
        let start = first - first % WINDOW;
        let limit = limit(&self.values[start..self.cols().min(start + WINDOW)]);
        for value in block {
            if (value.abs() > limit) != (self.kept == Kept::Outliers) {
                *value = 0.0;
            }
        }
    }
}

/// An outlier's magnitude is over this: 32 times the mean of its window.
///
/// The magnitudes are dealt out to 16 running sums, which are then folded in halves. Each starts at
/// 2^-100, so that a subnormal value counts for nothing.
fn limit(window: &[f32]) -> f32 {
    let mut sums = [libm::ldexpf(1.0, -100); 16];
    for (column, value) in window.iter().enumerate() {
        sums[column % 16] += value.abs();
    }
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    sums[0] * (32.0 / window.len() as f32)
}

/// The product of a coarse kernel. For a token with outliers it is the sum of two plain products, of the
/// outliers and of the rest, and a sum that is not finite is NaN.
pub(crate) fn multiply(plain: Reference, weights: &[u8], values: &[f32], output: &mut [f32]) {
    let has_outliers = |window: &[f32]| {
        let limit = limit(window);
        window.iter().any(|value| value.abs() > limit)
    };
    if !values.chunks(WINDOW).any(has_outliers) {
        return plain(weights, Input::whole(values), output);
    }
    plain(weights, Input { values, kept: Kept::AllButOutliers }, output);
    let band_bytes = (weights.len() / output.len()).saturating_mul(BAND);
    for (weights, output) in weights.chunks(band_bytes).zip(output.chunks_mut(BAND)) {
        let of_outliers = &mut [0.0; BAND][..output.len()];
        plain(weights, Input { values, kept: Kept::Outliers }, of_outliers);
        for (result, of_outliers) in output.iter_mut().zip(of_outliers) {
            let sum = *result + *of_outliers;
            *result = if sum.is_finite() { sum } else { f32::NAN };
        }
    }
}
