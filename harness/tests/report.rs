//! `lowbit survey` and `lowbit report`, as a user runs them.

use std::fs;
use std::process::Command;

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

#[test]
fn text_from_a_device_stays_text() {
    let hostile = json!("<b>|\n\u{1b}[x](y)&");
    let places = ["/cpu/name", "/cpu/governor", "/version", "/bench/0/warnings/0"];
    let timing = ["/bench/0/results/0/kernel", "/bench/0/results/0/tier"];
    let changes =
        Vec::from_iter(places.into_iter().chain(timing).map(|place| (place, hostile.clone())));
    let (outcome, chart) = report(&changes);
    assert_eq!(outcome.stdout.matches(r"\<b\>\|  \[x\](y)\&").count(), changes.len());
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
