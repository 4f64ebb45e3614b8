//! Every route to a packed matrix keeps every bit of every row, in no more memory than it states.

use lowbit::{Layout, Matrix};
use lowbit_vectors::Rng;
use proptest::prelude::*;

use crate::support::guarded::{Edge, Guarded};
use crate::support::{assert_same_bits, cpus, for_all_kernels};

#[test]
fn all_three_routes_pack_the_same_bytes_and_read_them_back() {
    let cases = |_| (0..=135usize, 1..=3usize, any::<u64>(), Edge::any());
    for_all_kernels(5, cases, |kernel, (rows, blocks, seed, edge)| {
        for cpu in cpus() {
            let layout = Layout::new(cpu, kernel, rows, blocks * kernel.format().block_len());
            round_trip(layout.unwrap(), &mut Rng::new(seed), edge);
        }
    });
}

fn round_trip(layout: Layout, rng: &mut Rng, edge: Edge) {
    let (rows, format) = (layout.rows(), layout.kernel().format());
    let row_bytes = format.row_bytes(layout.cols()).unwrap();
    assert_eq!(layout.raw_bytes(), rows * row_bytes);
    assert!(layout.packed_bytes() <= rows.next_multiple_of(64) * row_bytes);
    assert!(layout.scratch_bytes() <= 64 * row_bytes);

    let mut raw = Guarded::filled(0, layout.raw_bytes(), edge);
    rng.fill(&mut raw);
    // Different junk for each route, so that a byte which one leaves unwritten shows.
    let storage = |junk| Guarded::filled(junk, layout.packed_bytes(), edge);
    let copied = Matrix::pack(layout, &raw, storage(1)).unwrap();

    let (mut in_place, mut scratch) =
        (storage(2), Guarded::filled(3, layout.scratch_bytes(), edge));
    in_place[..raw.len()].copy_from_slice(&raw);
    let in_place = Matrix::pack_in_place(layout, in_place, &mut scratch).unwrap();

    // From the last piece to the first, each over rows of junk.
    let (mut in_pieces, mut end) = (Matrix::zeroed(layout, storage(4)).unwrap(), rows);
    while end > 0 {
        let start = rng.below(end);
        in_pieces.set_rows(start, &vec![0xff; row_bytes]).unwrap();
        in_pieces.set_rows(start, &raw[start * row_bytes..end * row_bytes]).unwrap();
        end = start;
    }

    let first = rng.below(rows + 1);
    assert_rows(copied.view(), &raw, edge);
    assert_rows(copied.slice(first..rows).unwrap(), &raw[first * row_bytes..], edge);
    if layout.kernel().runs_raw() {
        assert_rows(Matrix::raw(layout, &*raw).unwrap(), &raw, edge);
    }
    let packed = copied.into_storage();
    assert!(*in_place.into_storage() == *packed, "in place: {layout:?}");
    assert!(*in_pieces.into_storage() == *packed, "in pieces: {layout:?}");
}

fn assert_rows(matrix: Matrix<&[u8]>, raw: &[u8], edge: Edge) {
    let (format, cols) = (matrix.layout().kernel().format(), matrix.cols());
    let mut blocks = Guarded::filled(0, format.row_bytes(cols).unwrap(), edge);
    let (mut values, mut expected) = (Guarded::filled(0.0, cols, edge), vec![0.0; cols]);
    for (row, raw) in raw.chunks(blocks.len()).enumerate() {
        matrix.read_row(row, &mut blocks).unwrap();
        assert_eq!(*blocks, *raw, "row {row} of {matrix:?}");
        matrix.dequantize_row(row, &mut values).unwrap();
        format.dequantize(raw, &mut expected).unwrap();
        assert_same_bits(&values, &expected, format_args!("row {row} of {matrix:?}"));
    }
}
