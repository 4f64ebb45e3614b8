//! The stop check: a chat turn must end where the baseline's does.

use anyhow::{Context, Result};

use super::pair::Pair;
use super::report::Check;
use super::scores::Scores;
use crate::io::output::progress;
use crate::model::{HeadChoice, Tokenizer, Vocabulary};

/// Messages that even a small model answers briefly.
const MESSAGES: [&str; 3] = ["What is the capital of France?", "Say hello.", "What is 2 + 2?"];

/// The tokens that the baseline has for ending its turn.
pub const MAX_REPLY: usize = 192;

/// The prompts of the check: none for a model without a chat template.
pub fn chats(tokenizer: &Tokenizer, context: usize) -> Result<Vec<Vec<u32>>> {
    let messages = MESSAGES.into_iter().filter(|_| tokenizer.template.is_some());
    let mut chats =
        messages.map(|message| tokenizer.encode_chat(message)).collect::<Result<Vec<_>>>()?;
    chats.retain(|chat| (1..=context).contains(&chat.len()));
    Ok(chats)
}

pub fn check(
    pair: &mut Pair<'_>,
    vocabulary: &Vocabulary,
    head: &HeadChoice,
    chats: &[Vec<u32>],
) -> Result<Check> {
    let mut ended = 0;
    for chat in progress("stop check", chats.len()).wrap_iter(chats.iter()) {
        match follow(pair, vocabulary, chat)? {
            Turn::Ended => ended += 1,
            Turn::Unfinished => {}
            Turn::Wrong(how) => return Ok(Check::new("stop", false, how)),
        }
    }
    if ended > 0 {
        let detail =
            format!("{ended} of {} turns end, each where the baseline's does", chats.len());
        return Ok(Check::new("stop", true, detail));
    }
    if let (HeadChoice::Subset(ids), Some(&stop)) = (head, vocabulary.stops().last())
        && !ids.iter().any(|id| vocabulary.stops().contains(id))
    {
        let detail =
            format!("the subset has no stop token, such as {stop} {}", vocabulary.show(stop));
        return Ok(Check::new("stop", false, detail));
    }
    let reason = match chats {
        [] => "the model has no chat template, or no room for a chat".into(),
        _ => format!("the baseline ends no turn within {MAX_REPLY} tokens"),
    };
    Ok(Check::skipped("stop", reason))
}

enum Turn {
    Ended,
    Unfinished,
    Wrong(String),
}

/// Lets the baseline answer, and asks the chosen settings at each step whether the turn is over.
fn follow(pair: &mut Pair<'_>, vocabulary: &Vocabulary, prompt: &[u32]) -> Result<Turn> {
    let mut token = prompt[prompt.len() - 1];
    pair.start(prompt, prompt.len() - 1)?;
    for length in 0..MAX_REPLY.min(pair.context() - prompt.len() + 1) {
        pair.advance(&[token])?;
        let (baseline, chosen) = pair.logits().next().context("a token has no logits")?;
        let scores = Scores::new(pair.cpu(), baseline, chosen)?;
        token = scores.baseline_top;
        match (vocabulary.is_stop(token), vocabulary.is_stop(scores.chosen_top)) {
            (true, false) if scores.is_clear() || scores.is_unreachable(token) => {
                let (stop, other) = (vocabulary.show(token), vocabulary.show(scores.chosen_top));
                return Ok(Turn::Wrong(format!(
                    "the baseline ends its turn with token {token} {stop}, but these settings go on with {other}"
                )));
            }
            (false, true) if scores.is_clear() => {
                return Ok(Turn::Wrong(format!(
                    "a turn ends after {length} tokens, before the baseline's"
                )));
            }
            (true, _) => return Ok(Turn::Ended),
            (false, _) => {}
        }
    }
    Ok(Turn::Unfinished)
}
