//! Int8 weights whose values and scales are stored apart.

use super::Matrix;
use crate::error::{self, Error, Result};

const BLOCK_LEN: usize = 32;
/// A block is an f32 scale, then its values.
const BLOCK_BYTES: usize = size_of::<f32>() + BLOCK_LEN;
/// The blocks that are put together on the stack before they are stored.
const PIECE: usize = 16;

impl<B: AsRef<[u8]> + AsMut<[u8]>> Matrix<B> {
    /// [`Matrix::set_rows`] for a [`Format::INT8`](crate::Format::INT8) matrix, from whole rows of int8 `values` and one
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
    /// [`Error::Invalid`] if the matrix has another format, [`Error::Length`] if `values` ends
    /// within a row or `scales` does not match it, and [`Error::OutOfRange`] if the rows go past
    /// the last one.
    pub fn set_scaled_rows(&mut self, first: usize, values: &[i8], scales: &[f32]) -> Result<()> {
        let format = self.layout.kernel().0.format;
        if (format.block_len, format.block_bytes) != (BLOCK_LEN, BLOCK_BYTES) {
            return Err(Error::Invalid { what: "a scale for each row needs an int8 matrix" });
        }
        let rows = error::whole_runs("int8 values", values.len(), self.cols())?;
        error::exactly("scales", scales.len(), rows)?;
        error::up_to("row", first.saturating_add(rows), self.rows())?;
        let mut buffer = [[0; BLOCK_BYTES]; PIECE];
        for (row, (values, scale)) in values.chunks_exact(self.cols()).zip(scales).enumerate() {
            let pieces = values.as_chunks::<BLOCK_LEN>().0.chunks(PIECE);
            for (start, values) in (0..).step_by(PIECE).zip(pieces) {
                let blocks = &mut buffer[..values.len()];
                for (block, values) in blocks.iter_mut().zip(values) {
                    let (stored_scale, stored_values) = block.split_at_mut(size_of::<f32>());
                    stored_scale.copy_from_slice(&scale.to_le_bytes());
                    stored_values.copy_from_slice(&values.map(i8::cast_unsigned));
                }
                self.write_blocks(first + row, start, blocks.as_flattened())?;
            }
        }
        Ok(())
    }
}
