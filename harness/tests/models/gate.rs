//! `lowbit gate` and `lowbit subset`, as a user sees them.

use serde_json::{Value, json};

use crate::tiny::{STOP, Tiny, VOCABULARY, WIDTH};
use crate::{Scratch, assert_refused, report, stdout};

const TEXT: &str =
    "Olé! The ferry left at seven.\nOlé! It came back at nine, zigzagging.\nOlé! Olé!\n";

fn gate_line(scratch: &Scratch, tiny: &Tiny) -> String {
    format!("gate --model {} --text {}", scratch.model(tiny), scratch.write("text", TEXT))
}

/// The option for a subset of all tokens but one.
fn all_but(scratch: &Scratch, missing: usize) -> String {
    let list: String =
        (0..VOCABULARY).filter(|&id| id != missing).map(|id| format!("{id},")).collect();
    format!("--head subset:{}", scratch.write("ids", list))
}

fn failed_checks(report: &Value) -> Vec<&str> {
    let failed =
        report["checks"].as_array().unwrap().iter().filter(|check| check["passed"] == false);
    failed.map(|check| check["name"].as_str().unwrap()).collect()
}

#[test]
fn unpruned_settings_cost_nothing_and_harsh_ones_fail() {
    let scratch = Scratch::new();
    let line = gate_line(&scratch, &Tiny::scripted());
    let full = report(&format!("{line} --context 32"), 0);
    assert_eq!(full["perplexity"], full["baseline_perplexity"]);
    for (key, value) in
        [("kl", 0.0), ("top1_agreement", 1.0), ("keys_kept", 1.0), ("scored_tokens", 30.0)]
    {
        assert_eq!(full[key].as_f64(), Some(value), "{key}");
    }
    assert!(full["checks"].as_array().unwrap().iter().all(|check| check["passed"] == true));

    assert_eq!(full["compared"], false);
    for idle in ["", "--head shortlist:9999"] {
        let text = stdout(&format!("{line} {idle}"), 0);
        assert!(text.contains("Nothing was compared") && !text.contains("gate passed"), "{text}");
    }

    let mild =
        report(&format!("{line} --context 32 --attention mass:0.01 --head shortlist:370"), 0);
    assert_eq!(mild["compared"], true);
    assert_eq!(mild["baseline_perplexity"], full["baseline_perplexity"]);
    assert!(mild["keys_kept"].as_f64() < Some(1.0) && mild["kl"].as_f64() > Some(0.0));

    let harsh = report(&format!("{line} --attention threshold:0.99"), 1);
    assert!(failed_checks(&harsh).contains(&"kl") && harsh["passed"] == false);
}

#[test]
fn a_q8_0_cache_is_held_to_an_f16_one() {
    let scratch = Scratch::new();
    let line = format!("{} --cache q8_0", gate_line(&scratch, &Tiny::scripted()));
    assert_refused(&line, "cannot hold heads of size 48");
    let line = gate_line(&scratch, &Tiny::scripted().with_heads_of_32());
    let lean = report(&format!("{line} --context 32 --cache q8_0"), 0);
    assert_eq!(
        lean["baseline_perplexity"],
        report(&format!("{line} --context 32"), 0)["perplexity"]
    );
    assert!(lean["keys_kept"] == 1.0 && lean["kl"].as_f64() > Some(0.0));
}

#[test]
fn a_head_without_its_stop_token_fails() {
    let (scratch, mut tiny) = (Scratch::new(), Tiny::scripted());
    let options = format!("{} --max-kl 9 --max-changed 1", all_but(&scratch, STOP));
    let line = format!("{} {options}", gate_line(&scratch, &tiny));
    assert_eq!(failed_checks(&report(&line, 1)), ["stop"]);
    assert!(stdout(&line, 1).contains("the baseline ends its turn with token 257 \"<|stop|>\""));

    // So it does for a model that cannot chat.
    tiny.keys.remove("tokenizer.chat_template");
    assert_eq!(
        failed_checks(&report(&format!("{} {options}", gate_line(&scratch, &tiny)), 1)),
        ["stop"]
    );
}

#[test]
fn a_head_zeroed_from_some_row_up_fails() {
    let scratch = Scratch::new();
    for first in [300, VOCABULARY - 1] {
        let mut tiny = Tiny::scripted();
        tiny.tensor("output").values[first * WIDTH..].fill(0.0);
        let line = gate_line(&scratch, &tiny);
        assert_eq!(failed_checks(&report(&line, 1)), ["dead_rows"]);
        assert!(stdout(&line, 1).contains(&format!("dead, from {first} to 378")));
    }
}

#[test]
fn a_lost_clear_choice_fails() {
    let scratch = Scratch::new();
    let text = scratch.write("late", format!("{}Olé!Olé!", "-".repeat(30)));
    let (model, head) = (scratch.model(&Tiny::scripted()), all_but(&scratch, b'!'.into()));
    let found = report(&format!("gate --model {model} --text {text} {head} --max-kl 9"), 1);
    assert_eq!(failed_checks(&found), ["top_token"]);
}

#[test]
fn tokens_outside_a_subset_are_counted_and_shown() {
    let scratch = Scratch::new();
    let line =
        format!("{} {}", gate_line(&scratch, &Tiny::scripted()), all_but(&scratch, b'z'.into()));
    let found = report(&line, 0);
    assert_eq!(found["outside_tokens"], json!([{"id": b'z', "text": "z", "count": 2}]));
    assert_eq!((&found["outside_subset"], &found["unreachable_tokens"]), (&json!(2), &json!(2)));
    assert!(stdout(&line, 0).contains("\"z\" x2"));
}

#[test]
fn files_saved_on_windows_give_the_same_figures() {
    let scratch = Scratch::new();
    let model = scratch.model(&Tiny::scripted());
    let perplexity = |text: &[u8], ids: &[u8]| {
        let (text, ids) = (scratch.write("text", text), scratch.write("ids", ids));
        report(&format!("gate --model {model} --text {text} --head subset:{ids}"), 1)["perplexity"]
            .as_f64()
            .unwrap()
    };
    let windows = |text: &str| -> Vec<u8> {
        format!("\u{feff}{text}\n")
            .replace('\n', "\r\n")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    assert_eq!(
        perplexity(&windows(TEXT), &windows("79, 108,\n\n257")),
        perplexity(TEXT.as_bytes(), b"79\n108\n257\n")
    );
}

#[test]
fn a_gate_with_nothing_to_score_or_a_bad_list_is_refused() {
    let scratch = Scratch::new();
    let (model, line) = (scratch.path("model.gguf"), gate_line(&scratch, &Tiny::scripted()));
    assert_refused(
        &format!("gate --model {model} --text {}", scratch.write("blank", "\n\n")),
        "too short",
    );
    assert_refused(&format!("{line} --context 161"), "to the model's 160");
    assert_refused(
        &format!("{line} --head subset:{}", scratch.write("ids", "1\n379")),
        "line 2: id 379",
    );
}

#[test]
fn a_subset_keeps_markers_and_bytes_and_then_the_most_frequent_tokens() {
    let scratch = Scratch::new();
    // "ll" is token 378, "dd" 366 and "tt" 270.
    let (model, text) =
        (scratch.model(&Tiny::scripted()), scratch.write("text", "ll dd ll tt dd ll"));
    let line = format!("subset --model {model} --text {text}");
    let beyond_the_essential = |options: &str| {
        let ids: Vec<usize> =
            stdout(&format!("{line} {options}"), 0).lines().map(|id| id.parse().unwrap()).collect();
        assert!(ids[..=STOP].iter().copied().eq(0..=STOP));
        ids[STOP + 1..].to_vec()
    };
    assert_eq!(beyond_the_essential("--size 260"), [366, 378]);
    assert_eq!(beyond_the_essential("--size 262"), [258, 270, 366, 378]);
    assert_eq!(
        beyond_the_essential(&format!("--size 260 --keep {}", scratch.write("keep", "300"))),
        [300, 378]
    );

    let list = scratch.path("list");
    assert_eq!(report(&format!("{line} --size 259 --output {list}"), 0)["outside_subset"], 3);
    assert_refused(&format!("{line} --size 257 --output {list}"), "--size must be from 258");
    assert_eq!(std::fs::read_to_string(&list).unwrap(), stdout(&format!("{line} --size 259"), 0));
    assert_refused(&format!("{line} --output {text}"), "would overwrite");
}
