//! Products of scattered rows. A row's bits do not depend on its neighbours, so they are those of the
//! full product however the rows are brought together.

use super::ids::{self, Word};
use super::loops;
use crate::error::{self, Result};
use crate::matmul::backend::MAX_TILE_ROWS;
use crate::matmul::{driver, tokens::Output};
use crate::{Activations, Layout, Matrix};

/// One tile, and one raw row.
pub(super) fn scratch_bytes(layout: Layout) -> Result<usize> {
    error::product(layout.tile_rows() + 1, layout.row_bytes())
}

/// Multiplies row `row(i)` of `source` into `output[i]`, by the kernel of `layout`. Rows that this
/// kernel cannot read where they lie are copied to a tile in `scratch`.
pub(super) fn any_rows(
    layout: Layout,
    source: Matrix<&[u8]>,
    row: impl Fn(usize) -> usize,
    activations: &Activations,
    output: &mut [f32],
    scratch: &mut [u8],
) -> Result<()> {
    if output.is_empty() || raw_rows(layout, source, &row, activations, output)? {
        return Ok(());
    }
    let (blocks, tile) = scratch.split_at_mut(layout.row_bytes());
    let step = layout.tile_rows().min(layout.rows());
    for (first, output) in (0..).step_by(step).zip(output.chunks_mut(step)) {
        let mut tile = Matrix::zeroed(layout.truncated(output.len()), &mut *tile)?;
        for lane in 0..output.len() {
            source.read_row(row(first + lane), blocks)?;
            tile.set_rows(lane, blocks)?;
        }
        tile.mul(activations, output)?;
    }
    Ok(())
}

/// Multiplies the ascending `rows` with no scratch. Of a packed matrix it runs each tile that holds
/// one of them, which costs no more than the full product.
pub(super) fn ascending_rows(
    matrix: Matrix<&[u8]>,
    rows: &[Word],
    activations: &Activations,
    output: &mut [f32],
) -> Result<()> {
    let layout = matrix.layout();
    if raw_rows(layout, matrix, |at| ids::index(rows[at]), activations, output)? {
        return Ok(());
    }
    let tile_rows = layout.tile_rows();
    let (mut tile, mut results) = (0..0, [0.0; MAX_TILE_ROWS]);
    for (logit, row) in output.iter_mut().zip(rows.iter().copied().map(ids::index)) {
        if !tile.contains(&row) {
            tile = row..matrix.rows().min(row + tile_rows - (matrix.skipped() + row) % tile_rows);
            matrix.slice(tile.clone())?.mul(activations, &mut results[..tile.len()])?;
        }
        *logit = results[row - tile.start];
    }
    Ok(())
}

/// Multiplies the rows where they lie, if they are raw and the kernel runs raw rows.
fn raw_rows(
    layout: Layout,
    source: Matrix<&[u8]>,
    row: impl Fn(usize) -> usize,
    activations: &Activations,
    output: &mut [f32],
) -> Result<bool> {
    let (None, Some(raw)) = (source.tiles(), &layout.backend().raw) else { return Ok(false) };
    activations.check(layout)?;
    error::exactly("batch", activations.batch(), 1)?;
    let (bytes, row_bytes, count) = (source.bytes()?, layout.row_bytes(), output.len());
    let blocks = |at| &bytes[row(at) * row_bytes..][..row_bytes];
    let start = |at| {
        // No hardware prefetcher can guess the rows of the next call.
        if at + raw.rows < count {
            loops::prefetch(layout.cpu(), blocks(at + raw.rows));
        }
        blocks(at).as_ptr()
    };
    let output = Output::strided(output.as_mut_ptr(), count);
    // SAFETY: slicing proves each row whole, the activations are one token's for this layout, and
    // `output` is an exclusive borrow of `count` values.
    unsafe { driver::multiply_rows(layout, raw, count, start, activations, output) };
    Ok(true)
}
