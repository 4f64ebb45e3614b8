//! Decoding speed as bars, one panel for each device, with the memory-bandwidth limit drawn in. A model that
//! was timed in llama-bench has a panel of its own.

use lowbit_chart::{Axis, COLD, FAINT, LEFT, LIMIT, LINE_HEIGHT, MARGIN, Page, WARM, shortened};

use super::device::{Device, LlamaBench, Timing};
use crate::commands::survey::CAVEAT;
use crate::io::output::{figure, percent};

pub fn draw(devices: &[Device]) -> String {
    let mut page = Page::default();
    page.title("Decoding speed, in billions of multiply-adds per second (GMAC/s)");
    legend(&mut page);
    for device in devices {
        panel(&mut page, device);
        device.llama_bench.iter().for_each(|bench| model_panel(&mut page, device, bench));
    }
    page.finish()
}

fn legend(page: &mut Page) {
    page.bar(MARGIN, 24.0, WARM);
    page.text(MARGIN + 30.0, "start", "black", "warm: one matrix, over and over");
    page.bar(290.0, 24.0, COLD);
    page.text(320.0, "start", "black", "cold: weights streamed from memory");
    page.limit(600.0);
    page.text(610.0, "start", "black", "limit set by memory bandwidth");
    page.y += LINE_HEIGHT;
}

/// Each panel has its own scale, because devices differ a hundredfold.
fn panel(page: &mut Page, device: &Device) {
    page.y += LINE_HEIGHT;
    page.title(&format!("{}: {}", shortened(&device.label.0, 30), device.cpu_name()));
    let decoding = Vec::from_iter(device.results.iter().filter(|timing| timing.batch == 1));
    if !device.passed() {
        page.remark(LIMIT, &format!("verify {}", device.verdict()));
    }
    device.warnings.iter().for_each(|warning| page.remark(FAINT, &warning.0));
    if decoding.is_empty() {
        return page.remark(FAINT, "no timings");
    }

    let mut groups: Vec<Vec<&Timing>> = Vec::new();
    for &timing in &decoding {
        let same = |other: &Timing| (&other.kernel, &other.tier) == (&timing.kernel, &timing.tier);
        match groups.iter_mut().find(|group| same(group[0])) {
            Some(group) => group.push(timing),
            None => groups.push(vec![timing]),
        }
    }
    let largest =
        decoding.iter().flat_map(|timing| timing.limit().into_iter().chain([timing.gmacs]));
    let axis = Axis::reaching(largest.fold(0.0, f64::max));
    let lines = decoding.len() as f64 + (groups.len() - 1) as f64 / 2.0;
    page.grid(&axis, lines * LINE_HEIGHT, ["GMAC/s", "of the limit"]);
    groups.iter().for_each(|group| kernel(page, &axis, group));
}

/// The bars of one kernel on one tier.
fn kernel(page: &mut Page, axis: &Axis, timings: &[&Timing]) {
    page.text(MARGIN, "start", "black", &shortened(&timings[0].kernel.0, 12));
    page.text(MARGIN + 95.0, "start", FAINT, &shortened(&timings[0].tier.0, 8));
    for timing in timings {
        let plural = if timing.threads == 1 { "" } else { "s" };
        page.text(LEFT - 6.0, "end", FAINT, &format!("{} thread{plural}", timing.threads));
        let colour = if timing.limit().is_some() { COLD } else { WARM };
        page.bar(LEFT, axis.x(timing.gmacs) - LEFT, colour);
        page.figure(0, "black", &figure(timing.gmacs));
        if let Some((limit, share)) = timing.limit().zip(timing.bandwidth_share) {
            page.limit(axis.x(limit));
            page.figure(1, "black", &percent(share));
        }
        page.y += LINE_HEIGHT;
    }
    page.y += LINE_HEIGHT / 2.0;
}

/// Two bars for each test: without lowbit, and with it.
fn model_panel(page: &mut Page, device: &Device, bench: &LlamaBench) {
    page.y += LINE_HEIGHT;
    page.title(&format!("{}: {} in llama-bench", shortened(&device.label.0, 30), bench.model));
    let Some(largest) = bench.results.iter().flat_map(|timing| timing.speeds()).reduce(f64::max)
    else {
        return page.remark(FAINT, "no timings");
    };
    page.remark(FAINT, CAVEAT);
    let axis = Axis::reaching(largest);
    page.grid(&axis, 2.0 * bench.results.len() as f64 * LINE_HEIGHT, ["tokens/s", "gain"]);
    for timing in &bench.results {
        page.text(MARGIN, "start", "black", &shortened(&timing.test.0, 12));
        let sides = [
            ("without lowbit", timing.tok_s_without, FAINT, None),
            ("with lowbit", timing.tok_s_with, COLD, timing.gain()),
        ];
        for (side, speed, colour, gain) in sides {
            page.text(LEFT - 6.0, "end", FAINT, side);
            page.bar(LEFT, axis.x(speed.unwrap_or(0.0)) - LEFT, colour);
            page.figure(0, "black", &speed.map_or("failed".into(), figure));
            page.figure(1, "black", &gain.unwrap_or_default());
            page.y += LINE_HEIGHT;
        }
    }
}
