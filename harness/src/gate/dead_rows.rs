//! Finds rows of the head that can never win. A text uses few of the high ids, so perplexity hardly
//! notices when a converter or a kernel loses them.

use anyhow::Result;

use super::pair::Pair;
use super::report::Check;
use crate::decoder::best_token;
use crate::model::{HeadChoice, Kind, Model, Vocabulary};

/// Random states that every row is tried with. A live row gives zero for all of them with no chance
/// to speak of.
const STATES: usize = 4;
/// A shortlist scores few rows at a time, so this many, spread over the vocabulary, get a state each.
const SAMPLES: usize = 256;

pub fn check(
    pair: &mut Pair<'_>,
    model: &Model,
    vocabulary: &Vocabulary,
    head: &HeadChoice,
) -> Result<Check> {
    pair.start(&[], 0)?;
    let mut dead = silent_rows(pair, model, head)?;
    if let HeadChoice::Shortlist(_) = head {
        dead.extend(missed_rows(pair, model)?);
    }
    dead.retain(|&id| model.head.has_row(id));
    dead.sort_unstable();
    dead.dedup();
    // Models ship with empty rows for padding and for markers that were never trained.
    let found = dead.len();
    dead.retain(|&id| vocabulary.kind(id) == Kind::Text || vocabulary.stops().contains(&id));
    let spare = match found - dead.len() {
        0 => String::new(),
        count => format!(", apart from {count} of padding or reserved markers"),
    };
    let (count, size) = (dead.len(), vocabulary.size());
    let detail = match (dead.first(), dead.last()) {
        (Some(first), Some(last)) => {
            format!("{count} of {size} rows are dead, from {first} to {last}{spare}")
        }
        _ => format!("none of {size} rows is dead{spare}"),
    };
    Ok(Check::new("dead_rows", dead.is_empty(), detail))
}

/// The rows that give nothing but zeros or non-numbers, in the full head or where a subset has them.
fn silent_rows(pair: &mut Pair<'_>, model: &Model, head: &HeadChoice) -> Result<Vec<u32>> {
    let noise = |index: usize| {
        let bits = xxhash_rust::xxh3::xxh3_64(&(index as u64).to_le_bytes());
        f32::from(bits as i16) / 16384.0
    };
    let states: Vec<f32> = (0..STATES * model.config.width).map(noise).collect();
    pair.score(&states, &states)?;
    let (baseline, chosen): (Vec<_>, Vec<_>) = pair.logits().unzip();
    let is_silent =
        |side: &[&[f32]], id: u32| !side.iter().any(|logits| logits[id as usize].is_normal());
    let mut dead: Vec<u32> =
        (0..model.config.vocabulary as u32).filter(|&id| is_silent(&baseline, id)).collect();
    if let HeadChoice::Subset(ids) = head {
        dead.extend(ids.iter().filter(|&&id| is_silent(&chosen, id)));
    }
    Ok(dead)
}

/// The rows that win the full head for a state made of their own weights, yet miss the shortlist.
fn missed_rows(pair: &mut Pair<'_>, model: &Model) -> Result<Vec<u32>> {
    let (last, mut state) = (model.config.vocabulary - 1, vec![0.0; model.config.width]);
    let mut missed = Vec::new();
    for row in (0..=last).rev().step_by(last / SAMPLES + 1) {
        model.head.rows.dequantize_row(row as u32, &mut state)?;
        pair.score(&state, &state)?;
        for (baseline, chosen) in pair.logits() {
            if best_token(model.cpu, baseline)? as usize == row && !chosen[row].is_finite() {
                missed.push(row as u32);
            }
        }
    }
    Ok(missed)
}
