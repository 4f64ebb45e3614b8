//! A raw block: 13 *words* of four bytes, and then its f16 scale.

pub(super) const BLOCK_BYTES: usize = 54;

/// The words lie in three parts, of this many. In a part, the same digit of each byte belongs to
/// neighbouring columns. The bytes of the last have only four digits.
pub(super) const WORDS: [usize; 3] = [8, 4, 1];

/// The column of a digit of a part's first byte.
pub(super) const fn column(part: usize, digit: usize) -> usize {
    [0, 160, 240][part] + 4 * WORDS[part] * digit
}
