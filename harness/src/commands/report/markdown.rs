//! A table of the devices, tables of their speeds, and their flags and warnings.

use super::device::{Device, Timing};
use crate::commands::survey::CAVEAT;
use crate::io::output::{figure, percent};

pub fn tables(devices: &[Device]) -> String {
    let mut text = heading(&["Device", "CPU", "Cores:", "Governor", "lowbit", "Verify"]);
    for device in devices {
        let governor = device.cpu.governor.as_ref().map(ToString::to_string);
        text += &row([
            device.label.to_string(),
            device.cpu_name(),
            device.cpu.cores.to_string(),
            governor.unwrap_or_default(),
            device.version.to_string(),
            device.verdict(),
        ]);
    }

    if devices.iter().any(|device| !device.results.is_empty()) {
        text += "\n";
        text += &heading(&SPEED_COLUMNS);
    }
    for device in devices {
        text.extend(device.results.iter().map(|timing| speed_row(device, timing)));
    }

    if devices.iter().any(|device| device.llama_bench.is_some()) {
        text += &format!("\n{CAVEAT}\n\n");
        text += &heading(&[
            "Device",
            "Model",
            "Test",
            "Threads:",
            "Tokens/s without lowbit:",
            "With lowbit:",
            "Gain:",
        ]);
    }
    for (device, bench) in
        devices.iter().filter_map(|device| Some((device, device.llama_bench.as_ref()?)))
    {
        for timing in &bench.results {
            let [without, with] = [timing.tok_s_without, timing.tok_s_with]
                .map(|speed| speed.map_or("failed".into(), figure));
            let [label, model, test] =
                [&device.label, &bench.model, &timing.test].map(ToString::to_string);
            text += &row([
                label,
                model,
                test,
                timing.threads.to_string(),
                without,
                with,
                timing.gain().unwrap_or_default(),
            ]);
        }
    }

    for device in devices {
        if let Some(flags) = &device.llama_flags {
            text += &format!(
                "\nFlags for llama.cpp on {}: {}\n",
                escape(&device.label.0),
                escape(&flags.0)
            );
        }
        for warning in &device.warnings {
            text +=
                &format!("\nWarning from {}: {}\n", escape(&device.label.0), escape(&warning.0));
        }
    }
    text
}

const SPEED_COLUMNS: [&str; 11] = [
    "Device",
    "Kernel",
    "Tier",
    "Shape",
    "Batch:",
    "Threads:",
    "Weights",
    "GMAC/s:",
    "Spread:",
    "Bandwidth limit:",
    "Of the limit:",
];

fn speed_row(device: &Device, timing: &Timing) -> String {
    row::<{ SPEED_COLUMNS.len() }>([
        device.label.to_string(),
        timing.kernel.to_string(),
        timing.tier.to_string(),
        format!("{}x{}", timing.rows, timing.cols),
        timing.batch.to_string(),
        timing.threads.to_string(),
        if timing.bandwidth_share.is_some() { "cold" } else { "warm" }.into(),
        figure(timing.gmacs),
        percent(timing.spread),
        timing.limit().map(figure).unwrap_or_default(),
        timing.bandwidth_share.map(percent).unwrap_or_default(),
    ])
}

/// A title that ends in a colon is that of a column aligned on the right.
fn heading(titles: &[&str]) -> String {
    let names = titles.iter().map(|title| format!(" {} |", title.trim_end_matches(':')));
    let rules = titles.iter().map(|title| if title.ends_with(':') { "--:|" } else { "---|" });
    format!("|{}\n|{}\n", String::from_iter(names), String::from_iter(rules))
}

fn row<const COLUMNS: usize>(cells: [String; COLUMNS]) -> String {
    format!("| {} |\n", cells.map(|cell| escape(&cell)).join(" | "))
}

/// Keeps text from being read as markup, HTML, a link or the end of a cell.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + c.len_utf8()..]);
        let is_markup = match c {
            // Inside a word it means nothing, and every kernel's name has one.
            '_' => {
                !(before.ends_with(char::is_alphanumeric)
                    && after.starts_with(char::is_alphanumeric))
            }
            ':' => after.starts_with("//"),
            '.' => before.ends_with("www"),
            _ => r"\`*~[]<>&|$@#".contains(c),
        };
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(c);
    }
    escaped
}
