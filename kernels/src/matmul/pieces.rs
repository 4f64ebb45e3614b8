//! Cutting ranges into pieces. The common cases do not divide, which is slow on small cores.

use core::{iter, ops::Range};

/// `range` in pieces of `len`, the last perhaps shorter.
pub(super) fn pieces(mut range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    iter::from_fn(move || {
        let piece = range.start..range.start + len.min(range.len());
        range.start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// `range` in the fewest pieces of at most `most`, whose lengths differ by at most one.
pub(super) fn even_pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let (count, short, longer) = match range.len() {
        len if len <= most => (len.min(1), len, 0),
        len => (len.div_ceil(most), len / len.div_ceil(most), len % len.div_ceil(most)),
    };
    let start = move |piece: usize| range.start + piece * short + piece.min(longer);
    (0..count).map(move |piece| start(piece)..start(piece + 1))
}

/// Piece `index` of `0..len` in `count` pieces, whose lengths differ by at most one. The longer ones
/// come last.
pub(super) fn even_piece(len: usize, index: usize, count: usize) -> Range<usize> {
    let start = |index: usize| index * (len / count) + index.saturating_sub(count - len % count);
    start(index)..start(index + 1)
}
