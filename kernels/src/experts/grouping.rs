//! A batch's choices, sorted by expert.

use super::{Choice, SlotCache};
use crate::error::{self, Error, Result};

/// Gives each expert that a batch chose, once, with its *picks*: the places in `choices` that name it,
/// ascending. With `used` choices for each token, a pick belongs to token `pick / used`. The picks are
/// kept in `order`.
///
/// With a `cache` that has [recorded](SlotCache::record) the batch, experts that are in a slot come
/// first, so that no read evicts one before its turn. Those that are to stay resident come last.
///
/// For bits that depend on neither the cache nor the batch, keep each pick's output, and add a token's
/// in the order of its choices.
///
/// # Errors
///
/// [`Error::Length`] unless `order` is as long as `choices`, [`Error::Overflow`] if a pick would not fit
/// in 32 bits, and [`Error::OutOfRange`] for an expert that the cache does not have.
pub fn group<'a>(
    choices: &'a [Choice],
    cache: Option<SlotCache<&[u8]>>,
    order: &'a mut [u32],
) -> Result<impl Iterator<Item = (u32, &'a [u32])> + Clone + use<'a>> {
    error::exactly("order", order.len(), choices.len())?;
    let picks = u32::try_from(choices.len()).map_err(|_| Error::Overflow)?;
    cache.map_or(Ok(()), |cache| cache.check(choices))?;

    let expert = |pick: u32| choices[pick as usize].expert;
    order.iter_mut().zip(0..picks).for_each(|(place, pick)| *place = pick);
    order.sort_unstable_by_key(|&pick| {
        let expert = expert(pick);
        (
            cache.map(|cache| (cache.slot_of(expert).is_none(), cache.is_resident(expert))),
            expert,
            pick,
        )
    });
    let runs = order.chunk_by(move |&a, &b| expert(a) == expert(b));
    Ok(runs.map(move |picks| (expert(picks[0]), picks)))
}
