//! `lowbit survey` and `lowbit report`, as a user runs them.

use std::fs;
use std::process::Command;

use lowbit_harness::gguf::Writer;
use serde_json::{Value, json};
use tempfile::TempDir;

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

fn lowbit(folder: &TempDir, arguments: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lowbit"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Outcome { status: output.status.code().unwrap(), stdout, stderr }
}

/// A report of format 1, which every later version has to read.
fn sample() -> Value {
    json!({
        "lowbit_report": 1,
        "version": "1.2.3",
        "a_later_key": true,
        "cpu": {"name": "Cortex-A53", "arch": "aarch64", "cores": 4, "governor": "ondemand"},
        "verify": {"results": [{"cases": 70, "mismatches": 0}, {"cases": 30, "mismatches": 0}]},
        "bench": [{"warnings": ["it is hot"], "results": [{
            "kernel": "q1_0.lut", "tier": "neon", "rows": 64, "cols": 128, "batch": 1, "threads": 4,
            "gmacs": 2.0, "spread": 0.03, "bandwidth_share": 0.25,
        }]}],
    })
}

/// The outcome and the chart for `sample()` with some values replaced.
fn report(changes: &[(&str, Value)]) -> (Outcome, Option<String>) {
    let (folder, mut report) = (TempDir::new().unwrap(), sample());
    report["cpu"]["emulator"] = Value::Null;
    (report["threads"], report["llama_bench"]) = (Value::Null, Value::Null);
    for (pointer, value) in changes {
        *report.pointer_mut(pointer).unwrap() = value.clone();
    }
    fs::write(folder.path().join("pi.json"), report.to_string()).unwrap();
    let outcome = lowbit(&folder, "report pi.json --svg chart.svg");
    (outcome, fs::read_to_string(folder.path().join("chart.svg")).ok())
}

#[test]
fn a_report_that_windows_saved_gives_the_same_tables() {
    let (folder, text) =
        (TempDir::new().unwrap(), format!("\u{feff}{:#}", sample()).replace('\n', "\r\n"));
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [wide, text.into_bytes()] {
        fs::write(folder.path().join("pi.json"), bytes).unwrap();
        assert_eq!(lowbit(&folder, "report pi.json").stdout, report(&[]).0.stdout);
    }
}

/// The attributes of the last element that has this colour.
fn last_shape(chart: &str, colour: &str) -> impl Fn(&str) -> f64 + use<> {
    let attributes = svg::read(chart).unwrap().filter_map(|event| match event {
        svg::parser::Event::Tag(_, _, attributes) => Some(attributes),
        _ => None,
    });
    let shape =
        attributes.filter(|all| all.values().any(|value| &**value == colour)).last().unwrap();
    move |name| shape[name].parse().unwrap()
}

#[test]
fn the_table_and_the_chart_show_the_bandwidth_limit() {
    let (outcome, chart) = report(&[]);
    assert_eq!(outcome.status, 0);
    for line in [
        "| pi | Cortex-A53 | 4 | ondemand | 1.2.3 | 100 passed |",
        "| pi | q1_0.lut | neon | 64x128 | 1 | 4 | cold | 2.00 | 3% | 8.00 | 25% |",
        "Warning from pi: it is hot",
    ] {
        assert!(outcome.stdout.contains(line), "{}", outcome.stdout);
    }
    let chart = chart.unwrap();
    let (bar, limit) = (last_shape(&chart, "#1f78b4"), last_shape(&chart, "#d55e00"));
    assert!((bar("width") / (limit("x1") - bar("x")) - 0.25).abs() < 0.005);
}

/// The changes that give a report its flags and a model's speeds.
fn with_a_model() -> Vec<(&'static str, Value)> {
    let results = json!([
        {"test": "prefill", "threads": 4, "tok_s_without": null, "tok_s_with": 12.0},
        {"test": "decode", "threads": 2, "tok_s_without": 2.0, "tok_s_with": 8.0},
    ]);
    let bench = json!({"model": "a.gguf", "results": results, "warnings": ["it was killed"]});
    vec![("/threads", json!({"llama_flags": "-t 2 -tb 4"})), ("/llama_bench", bench)]
}

#[test]
fn a_model_is_drawn_without_lowbit_and_with_it() {
    let (outcome, chart) = report(&with_a_model());
    for line in [
        "| pi | a.gguf | prefill | 4 | failed | 12.0 |  |",
        "| pi | a.gguf | decode | 2 | 2.00 | 8.00 | 4.00× |",
        "Flags for llama.cpp on pi: -t 2 -tb 4",
        "Warning from pi: it was killed",
    ] {
        assert!(outcome.stdout.contains(line), "{}", outcome.stdout);
    }
    // The axis is 480 wide, and ends at 12.
    assert_eq!(last_shape(&chart.unwrap(), "#1f78b4")("width"), 320.0);

    let with = |change| report(&[with_a_model(), vec![change]].concat()).0;
    let emulated = with(("/cpu/emulator", json!("QEMU"))).stdout;
    assert!(!emulated.contains("a.gguf") && !emulated.contains("Flags"), "{emulated}");
    let refusal = with(("/llama_bench/results/1/tok_s_without", json!(0))).stderr;
    assert!(refusal.contains("a.gguf cannot be measurements"), "{refusal}");
}

/// The stand-in for llama-bench is as fast as its `-p` and `-n` say, and twice that with lowbit. It has no
/// memory for a prompt without lowbit.
#[cfg(unix)]
#[test]
fn a_survey_times_a_model_on_the_threads_that_it_found() {
    use std::os::unix::fs::PermissionsExt;
    let folder = TempDir::new().unwrap();
    let survey = |model| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lowbit"));
        command
            .args(["survey", "--kernel", "q8_0", "--tier", "scalar", "--json", "--model", model]);
        command.current_dir(&folder).env("PATH", folder.path()).output().unwrap()
    };
    fs::write(folder.path().join("a b.gguf"), Writer::default().to_bytes()).unwrap();
    for (model, cause) in
        [("missing.gguf", "cannot open missing.gguf"), ("a b.gguf", "cannot run llama-bench")]
    {
        assert!(String::from_utf8(survey(model).stderr).unwrap().contains(cause));
    }

    let script = r#"#!/bin/sh
        [ "$2" = 'a b.gguf' ] && echo "-t $8" >>threads || exit
        case $LOWBIT_TIER:$4 in
          off:0) echo "[{\"avg_ts\": $6}]" ;;
          off:*) echo 'out of memory' >&2 && exit 1 ;;
          *) echo "lowbit: $LOWBIT_TIER takes 99%" >&2 && echo "[{\"avg_ts\": $((2 * ($4 + $6)))}]" ;;
        esac"#;
    let program = folder.path().join("llama-bench");
    fs::write(&program, script).unwrap();
    fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let found: Value = serde_json::from_slice(&survey("a b.gguf").stdout).unwrap();
    let (bench, flags) = (&found["llama_bench"], found["threads"]["llama_flags"].as_str().unwrap());
    let speeds = [0, 1].map(|test| {
        ["tok_s_without", "tok_s_with"].map(|key| bench["results"][test][key].as_f64())
    });
    assert_eq!(speeds, [[None, Some(64.0)], [Some(8.0), Some(16.0)]]);
    assert!(bench["warnings"][0].as_str().unwrap().ends_with("out of memory"), "{bench}");
    let threads = fs::read_to_string(folder.path().join("threads")).unwrap();
    assert!(flags.starts_with(&format!("{} -tb ", threads.lines().last().unwrap())), "{flags}");
}

#[test]
fn text_from_a_device_stays_text() {
    let hostile = json!("<b>|\n\u{1b}[x](y)&");
    let places = ["/cpu/name", "/cpu/governor", "/version", "/bench/0/warnings/0"];
    let timing = ["/bench/0/results/0/kernel", "/bench/0/results/0/tier"];
    let model = ["/threads/llama_flags", "/llama_bench/model", "/llama_bench/results/0/test"];
    let all = places.into_iter().chain(timing).chain(model);
    let changes = Vec::from_iter(all.map(|place| (place, hostile.clone())));
    let (outcome, chart) = report(&[&with_a_model()[..], &changes].concat());
    // The model's name is in two rows.
    assert_eq!(outcome.stdout.matches(r"\<b\>\|  \[x\](y)\&").count(), changes.len() + 1);
    let chart = chart.unwrap();
    assert!(chart.contains("&lt;b&gt;|  [x](y)&amp;") && !chart.contains("<b>"), "{chart}");
}

#[test]
fn a_failed_device_fails_the_command_and_an_emulator_has_no_speeds() {
    for (change, words) in [
        (("/verify/results/1/mismatches", json!(2)), "FAILED: 2 of 100"),
        (("/verify/results", json!([])), "nothing was checked"),
    ] {
        let (outcome, chart) = report(&[change]);
        assert!(outcome.status == 1 && outcome.stdout.contains(words));
        assert!(chart.unwrap().contains(words));
    }
    let (outcome, chart) = report(&[("/cpu/emulator", json!("QEMU"))]);
    assert!(outcome.stdout.contains("under QEMU") && !outcome.stdout.contains("q1_0.lut"));
    assert!(chart.unwrap().contains("no timings"));
}

#[test]
fn a_bad_report_is_refused_with_its_cause_and_no_chart() {
    for (change, cause) in [
        (("", json!({"results": []})), "not a report"),
        (("", json!({"lowbit_report": 2})), "its format is 2"),
        (("/cpu/cores", json!("four")), "damaged"),
        (("/bench/0/results/0/gmacs", json!(1e308)), "cannot be measurements"),
        (("/bench/0/results/0/bandwidth_share", json!(0)), "cannot be measurements"),
        (("/version", json!("9".repeat(16 << 20))), "the limit of 16 MiB"),
    ] {
        let (Outcome { status, stderr, .. }, chart) = report(&[change]);
        assert!(stderr.contains("pi.json") && stderr.contains(cause), "{stderr}");
        assert_eq!((status, chart), (2, None));
    }
}

#[test]
fn a_survey_is_read_back_beside_a_namesake_and_never_overwritten() {
    let folder = TempDir::new().unwrap();
    let survey = lowbit(&folder, "survey --kernel attention --json --output pi.json");
    assert_eq!(fs::read_to_string(folder.path().join("pi.json")).unwrap(), survey.stdout);
    fs::write(folder.path().join("pi.old"), sample().to_string()).unwrap();
    fs::write(folder.path().join("cut"), &survey.stdout[..200]).unwrap();

    let both: Value =
        serde_json::from_str(&lowbit(&folder, "report pi.json pi.old --json").stdout).unwrap();
    assert_eq!(both["devices"][0]["results"][0]["kernel"], "attention");
    assert_eq!(both["devices"][1]["label"], "pi.old");
    assert!(lowbit(&folder, "report cut").stderr.contains("cut short"));
    assert!(lowbit(&folder, "report pi.json --svg pi.old").stderr.contains("overwrite"));
}
