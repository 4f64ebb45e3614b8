//! Reads a grid from its text, while the crate compiles.

/// The levels of all entries, one after another.
#[repr(align(8))]
pub(crate) struct Grid<const LEVELS: usize>(pub [i8; LEVELS]);

impl<const LEVELS: usize> Grid<LEVELS> {
    /// Each digit of the text chooses one of `levels`. From a `#` to the end of its line is a comment.
    pub const fn read(mut text: &[u8], levels: &[i8]) -> Self {
        let (mut grid, mut count, mut in_comment) = ([0; LEVELS], 0, false);
        while let [byte, rest @ ..] = text {
            match *byte {
                b'#' => in_comment = true,
                b'\n' => in_comment = false,
                b'0'..=b'9' if !in_comment => {
                    (grid[count], count) = (levels[(*byte - b'0') as usize], count + 1)
                }
                _ => {}
            }
            text = rest;
        }
        assert!(count == LEVELS, "the grid is cut short");
        Self(grid)
    }
}
