//! Cutting ranges into pieces.

use core::ops::Range;

/// `range` in pieces of `len`, the last perhaps shorter.
pub(super) fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(len).map(move |start| start..start + len.min(end - start))
}

/// `range` in the fewest pieces of at most `most`, whose lengths differ by at most one.
pub(super) fn even_pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(most);
    let (short, longer) = (range.len() / count.max(1), range.len() % count.max(1));
    let start = move |piece: usize| range.start + piece * short + piece.min(longer);
    (0..count).map(move |piece| start(piece)..start(piece + 1))
}

/// Piece `index` of `0..len` in `count` pieces, whose lengths differ by at most one. The longer ones
/// come last.
pub(super) fn even_piece(len: usize, index: usize, count: usize) -> Range<usize> {
    let start = |index: usize| index * (len / count) + index.saturating_sub(count - len % count);
    start(index)..start(index + 1)
}
