//! Comparing a tier's output with the reference's.

use std::fmt;

use anyhow::Result;
use lowbit::Kernel;
use lowbit_vectors::{Rng, Run, first_difference};

use super::machine::Machine;

/// A wrong result. Unlike other errors, it gives exit status 1.
#[derive(Debug)]
pub struct Mismatch(pub String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Mismatch {}

/// The output of the last run, and then the bits of its other results.
pub fn results(run: &dyn Run<Machine>) -> Vec<f32> {
    let mut results = run.output().to_vec();
    run.rest(&mut |word| results.push(f32::from_bits(word)));
    results
}

/// Demands the same bits, but for the payload of a NaN where the reference has one too.
pub fn same_bits(actual: &[f32], expected: &[f32]) -> Result<(), Mismatch> {
    if actual.len() != expected.len() {
        return Err(Mismatch(format!(
            "there are {} outputs, not {}",
            actual.len(),
            expected.len()
        )));
    }
    match first_difference(actual, expected) {
        None => Ok(()),
        Some(index) => {
            let [actual, expected] =
                [actual[index], expected[index]].map(|x| format!("{x:e} ({:#010x})", x.to_bits()));
            Err(Mismatch(format!("output {index} is {actual}, not {expected}")))
        }
    }
}

/// At most `most` distinct rows in order, always with the first and the last. A third of them lie
/// at each end, where the partial tiles are, and the rest are spread between.
pub fn sample_rows(rows: usize, most: usize, rng: &mut Rng) -> Vec<usize> {
    let most = most.max(2);
    if rows <= most {
        return (0..rows).collect();
    }
    let end = (most / 3).max(1);
    let (spread, middle) = (most - 2 * end, rows - 2 * end);
    let step = middle / spread.max(1);
    let between =
        (0..spread).map(|index| end + index * step + rng.below(step.min(u32::MAX as usize)));
    (0..end).chain(between).chain(rows - end..rows).collect()
}

/// The raw blocks of `rows`. `read_row` gets a row's number and fills them in.
pub fn gather(
    rows: &[usize],
    row_bytes: usize,
    mut read_row: impl FnMut(usize, &mut [u8]) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut raw = vec![0; rows.len() * row_bytes];
    rows.iter()
        .zip(raw.chunks_exact_mut(row_bytes))
        .try_for_each(|(&row, blocks)| read_row(row, blocks))?;
    Ok(raw)
}

/// Some rows of a product that is too large for the reference to repeat in good time.
#[derive(Debug)]
pub struct Sample {
    rows: Vec<usize>,
    expected: Vec<f32>,
}

impl Sample {
    /// The rows are read in ascending order.
    pub fn new(
        kernel: Kernel,
        [rows, cols]: [usize; 2],
        read_row: impl FnMut(usize, &mut [u8]) -> Result<()>,
        input: &[f32],
    ) -> Result<Self> {
        let rows = sample_rows(rows, ((1 << 22) / input.len()).clamp(6, 96), &mut Rng::new(0));
        let raw = gather(&rows, kernel.format().row_bytes(cols)?, read_row)?;
        let mut expected = vec![0.0; input.len() / cols * rows.len()];
        kernel.reference(&raw, cols, input, &mut expected)?;
        Ok(Self { rows, expected })
    }

    /// Takes the whole output.
    pub fn check(&self, output: &[f32]) -> Result<(), Mismatch> {
        let tokens = output.chunks_exact(output.len() / (self.expected.len() / self.rows.len()));
        let actual = tokens.flat_map(|token| self.rows.iter().map(|&row| token[row]));
        same_bits(&actual.collect::<Vec<_>>(), &self.expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_payload_of_a_nan_is_free() {
        assert!(same_bits(&[1.0, f32::NAN], &[1.0, -f32::NAN]).is_ok());
        for (actual, expected) in
            [(0.0, -0.0), (1.0, 1f32.next_up()), (f32::NAN, 1.0), (1.0, f32::NAN)]
        {
            assert!(same_bits(&[actual], &[expected]).is_err());
        }
        assert!(same_bits(&[], &[1.0]).is_err());
    }

    #[test]
    fn a_sample_has_the_first_row_and_the_last() {
        for (rows, most) in [(1, 0), (3, 2), (4, 3), (97, 96), (151_669, 96)] {
            let sample = sample_rows(rows, most, &mut Rng::new(1));
            assert_eq!(
                (sample[0], sample[sample.len() - 1], sample.len()),
                (0, rows - 1, rows.min(most.max(2)))
            );
            assert!(sample.is_sorted_by(|a, b| a < b));
        }
    }
}
