//! Models that go wrong while they run.

use crate::tiny::Tiny;
use crate::{Scratch, assert_refused};

#[test]
fn the_first_tensor_that_gives_no_number_is_named() {
    let scratch = Scratch::new();
    let refuses = |tiny: &Tiny, cause: &str| {
        assert_refused(&format!("run --prompt a --model {}", scratch.model(tiny)), cause);
    };
    for name in
        ["token_embd", "blk.0.attn_q", "blk.1.attn_output", "blk.0.ffn_gate", "blk.1.ffn_up"]
    {
        let mut tiny = Tiny::random("llama");
        // Every block's f16 scale overflows.
        tiny.tensor(name).values.iter_mut().for_each(|value| *value *= 1e30);
        refuses(&tiny, &format!("{name} is the first to give a NaN or an infinity"));
    }

    let mut tiny = Tiny::random("llama");
    tiny.tensor("blk.0.ffn_norm").values.fill(1e12);
    refuses(&tiny, "after blk.0.ffn_down, the squares of the hidden state overflow");

    let mut tiny = Tiny::random("llama");
    tiny.tensor("output").values[5 * crate::tiny::WIDTH] = 1e30;
    refuses(&tiny, "for token 5, so its row in output.weight");
}

#[cfg(target_os = "linux")]
#[test]
fn a_cache_that_cannot_be_allocated_is_an_error() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("llama"));
    tiny.keys.insert("llama.context_length".into(), 131_072.into());
    let line = format!("run -m {} -t 1 --raw -p a -n 131072", scratch.model(&tiny));
    let message = crate::with_memory(90, &line, 2);
    assert!(message.contains("a context of 131072 tokens needs 100 MB"), "{message}");
}

#[test]
fn a_key_that_overflows_the_cache_is_named() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::random("llama").with_heads_of_32());
    tiny.tensor("blk.1.attn_k").values.iter_mut().for_each(|value| *value *= 2e5);
    let line = format!("run --prompt a -n 2 --model {}", scratch.model(&tiny));
    assert_refused(&line, "blk.1.attn_k gives");
    assert_refused(&line, "overflows the f16 cache");
    // Its scales give Q8_0 a wider range.
    crate::stdout(&format!("{line} --cache q8_0"), 0);
}
