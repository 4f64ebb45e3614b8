//! Lists of token ids, kept in the caller's bytes.

/// A `u32` or an `f32` in native byte order. The caller's storage can have any alignment, and can
/// change it when it moves.
pub(super) type Word = [u8; 4];

pub(super) fn words(bytes: &[u8]) -> &[Word] {
    bytes.as_chunks().0
}

pub(super) fn words_mut(bytes: &mut [u8]) -> &mut [Word] {
    bytes.as_chunks_mut().0
}

#[inline]
pub(super) fn id(word: Word) -> u32 {
    u32::from_ne_bytes(word)
}

#[inline]
pub(super) fn index(word: Word) -> usize {
    id(word) as usize
}

/// Copies `ids` to the start of `list`, which has room for all, and returns how many there were.
pub(super) fn write(ids: impl Iterator<Item = u32>, list: &mut [Word]) -> usize {
    list.iter_mut().zip(ids).map(|(word, id)| *word = id.to_ne_bytes()).count()
}

/// As [`write`], but in ascending order and each id once.
pub(super) fn write_set(ids: impl Iterator<Item = u32>, list: &mut [Word]) -> usize {
    let written = write(ids, list);
    sort(&mut list[..written], &id);
    let mut distinct = 0;
    for at in 0..written {
        if distinct == 0 || list[at] != list[distinct - 1] {
            list[distinct] = list[at];
            distinct += 1;
        }
    }
    distinct
}

/// The key is dynamic so that a program holds one copy of the sort, which is tens of kilobytes.
fn sort(list: &mut [Word], key: &dyn Fn(Word) -> u32) {
    list.sort_unstable_by_key(|&word| key(word));
}

/// The place of `token` in an ascending list.
pub(super) fn find(list: &[Word], token: u32) -> Option<usize> {
    list.binary_search_by_key(&token, |&word| id(word)).ok()
}

/// Where a token's row lies after row `k` has been swapped with row `subset[k]`, for each `k` in turn.
///
/// A row outside the subset is pushed on each time a swap reaches it. Following it saves a map of the
/// whole vocabulary, and no two rows share a step, so all of them together take `subset.len()` steps.
pub(super) fn row_after_swaps(subset: &[Word], token: u32) -> usize {
    find(subset, token).unwrap_or_else(|| {
        let mut row = token as usize;
        while let Some(&next) = subset.get(row).filter(|&&next| index(next) > row) {
            row = index(next);
        }
        row
    })
}

/// Writes a cut's id map: the id of each row, and then the rows in the order of their ids. Returns
/// whether the ids are distinct.
pub(super) fn write_cut(ids: &[u32], map: &mut [Word]) -> bool {
    let (by_row, by_id) = map.split_at_mut(ids.len());
    write(ids.iter().copied(), by_row);
    write(0..=u32::MAX, by_id);
    sort(by_id, &|row| ids[index(row)]);
    by_id.windows(2).all(|rows| ids[index(rows[0])] != ids[index(rows[1])])
}

/// The row of `token` in a map from [`write_cut`].
pub(super) fn row_in_cut(map: &[Word], token: u32) -> Option<usize> {
    let (by_row, by_id) = map.split_at(map.len() / 2);
    let token_of = |&row: &Word| by_row.get(index(row)).copied().map(id);
    let place = by_id.binary_search_by_key(&Some(token), token_of).ok()?;
    Some(index(by_id[place]))
}
