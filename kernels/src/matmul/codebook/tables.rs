//! The tables that turn a few bits of a block into part of a vector. One load is quicker than the three to
//! seven vector operations that would make the same.

#[repr(align(16))]
pub(super) struct Aligned<T>(pub T);

pub(super) static SHIFTS: Aligned<[[i8; 16]; 2]> = Aligned([[1; 16], [-1; 16]]);
pub(super) static SEVEN_SIGNS: Aligned<[[i8; 8]; 128]> = signs();
pub(super) static EIGHT_SIGNS: Aligned<[[i8; 8]; 256]> = signs();

const fn signs<const ENTRIES: usize>() -> Aligned<[[i8; 8]; ENTRIES]> {
    let (mut table, mut at) = ([[0; 8]; ENTRIES], 0);
    while at < 8 * ENTRIES {
        let (number, column) = (at / 8, at % 8);
        let bit = if ENTRIES == 128 && column == 7 {
            number.count_ones() as usize
        } else {
            number >> column
        };
        (table[number][column], at) = (1 - 2 * (bit % 2) as i8, at + 1);
    }
    Aligned(table)
}
