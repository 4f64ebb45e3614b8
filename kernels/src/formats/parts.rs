//! Int8 weights whose values and scales are stored apart.

use crate::error::{self, Error, Result};
use crate::{Format, Matrix};

const BLOCK_LEN: usize = 32;
/// The blocks that are put together on the stack before they are stored.
const PIECE: usize = 16;

impl<B: AsRef<[u8]> + AsMut<[u8]>> Matrix<B> {
    /// [`Matrix::set_rows`] for a Q8_0 matrix, from whole rows of int8 `values` and, for every 32
    /// of them, the bits of an f16 scale.
    ///
    /// ```
    /// use lowbit::{Cpu, Kernel, Layout, Matrix};
    ///
    /// let layout = Layout::new(Cpu::detect(), Kernel::Q8_0_DOT, 2, 32)?;
    /// let mut matrix = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
    /// let (one, half) = (0x3c00, 0x3800);
    /// matrix.set_int8_rows(0, &[-128; 64], &[one, half])?;
    ///
    /// let mut row = [0.0; 32];
    /// matrix.dequantize_row(1, &mut row)?;
    /// assert_eq!(row, [-64.0; 32]);
    /// # Ok::<(), lowbit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the matrix has another format, [`Error::Length`] if `values` ends
    /// within a row or `scales` does not match it, and [`Error::OutOfRange`] if the rows go past
    /// the last one.
    pub fn set_int8_rows(&mut self, first: usize, values: &[i8], scales: &[u16]) -> Result<()> {
        if self.layout().kernel().format() != Format::Q8_0 {
            return Err(Error::Invalid { what: "int8 values and scales need a q8_0 matrix" });
        }
        error::whole_runs("int8 values", values.len(), self.cols())?;
        error::exactly("scales", scales.len(), values.len() / BLOCK_LEN)?;
        self.set_parts(first, values, |block| scales[block].to_le_bytes())
    }

    /// [`Matrix::set_rows`] for a [`Format::INT8`] matrix, from whole rows of int8 `values` and one
    /// scale for each row. Both are kept exactly, but a scale below 2^-49 counts as zero.
    ///
    /// ```
    /// use lowbit::{Cpu, Kernel, Layout, Matrix};
    ///
    /// let layout = Layout::new(Cpu::detect(), Kernel::INT8_DOT, 2, 64)?;
    /// let mut matrix = Matrix::zeroed(layout, vec![0; layout.packed_bytes()])?;
    /// matrix.set_scaled_rows(0, &[-128; 128], &[0.1, 1e-9])?;
    ///
    /// let mut row = [0.0; 64];
    /// matrix.dequantize_row(1, &mut row)?;
    /// assert_eq!(row, [-128.0 * 1e-9; 64]);
    /// # Ok::<(), lowbit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Matrix::set_int8_rows`].
    pub fn set_scaled_rows(&mut self, first: usize, values: &[i8], scales: &[f32]) -> Result<()> {
        if self.layout().kernel().format() != Format::INT8 {
            return Err(Error::Invalid { what: "a scale for each row needs an int8 matrix" });
        }
        let (rows, blocks) =
            (error::whole_runs("int8 values", values.len(), self.cols())?, self.cols() / BLOCK_LEN);
        error::exactly("scales", scales.len(), rows)?;
        self.set_parts(first, values, |block| scales[block / blocks].to_le_bytes())
    }

    /// Stores whole rows of `values`, each block of them after the bytes of its scale.
    fn set_parts<const SCALE: usize>(
        &mut self,
        first: usize,
        values: &[i8],
        scale: impl Fn(usize) -> [u8; SCALE],
    ) -> Result<()> {
        let (row_blocks, block_bytes) = (self.cols() / BLOCK_LEN, SCALE + BLOCK_LEN);
        let rows = values.as_chunks::<BLOCK_LEN>().0.chunks_exact(row_blocks);
        error::up_to("row", first.saturating_add(rows.len()), self.rows())?;
        let mut buffer = [0; PIECE * (4 + BLOCK_LEN)];
        for (row, values) in rows.enumerate() {
            for (start, values) in (0..).step_by(PIECE).zip(values.chunks(PIECE)) {
                let blocks = &mut buffer[..values.len() * block_bytes];
                for (at, (block, values)) in
                    blocks.chunks_exact_mut(block_bytes).zip(values).enumerate()
                {
                    block[..SCALE].copy_from_slice(&scale(row * row_blocks + start + at));
                    block[SCALE..].copy_from_slice(&values.map(i8::cast_unsigned));
                }
                self.write_blocks(first + row, start, blocks)?;
            }
        }
        Ok(())
    }
}
