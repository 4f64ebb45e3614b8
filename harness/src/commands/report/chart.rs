//! Decoding speed as bars, one panel for each device, with the memory-bandwidth limit drawn in.

use svg::Document;
use svg::node::Node;
use svg::node::element::{Group, Line, Rectangle, Text};

use super::device::{Device, Timing};
use crate::io::output::{figure, percent};

const WIDTH: f64 = 900.0;
const MARGIN: f64 = 20.0;
/// The bars lie between these two, with labels to the left and figures to the right.
const LEFT: f64 = 250.0;
const RIGHT: f64 = 730.0;
const LINE_HEIGHT: f64 = 18.0;

// Colours that stay apart for colour-blind readers.
const WARM: &str = "#a6cee3";
const COLD: &str = "#1f78b4";
const LIMIT: &str = "#d55e00";
const GRID: &str = "#dddddd";
const FAINT: &str = "#666666";

pub fn draw(devices: &[Device]) -> String {
    let mut page = Page { body: Group::new(), y: MARGIN + LINE_HEIGHT / 2.0 };
    page.title("Decoding speed, in billions of multiply-adds per second (GMAC/s)");
    page.legend();
    devices.iter().for_each(|device| page.panel(device));
    let height = page.y + MARGIN / 2.0;
    let document = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, height))
        .set("width", WIDTH)
        .set("height", height)
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(Rectangle::new().set("width", WIDTH).set("height", height).set("fill", "white"))
        .add(page.body);
    format!("{document}\n")
}

/// A chart that is drawn from the top down.
struct Page {
    body: Group,
    /// The middle of the current line.
    y: f64,
}

impl Page {
    fn legend(&mut self) {
        self.bar(MARGIN, 24.0, WARM);
        self.text(MARGIN + 30.0, "start", "black", "warm: one matrix, over and over");
        self.bar(290.0, 24.0, COLD);
        self.text(320.0, "start", "black", "cold: weights streamed from memory");
        self.limit(600.0);
        self.text(610.0, "start", "black", "limit set by memory bandwidth");
        self.y += LINE_HEIGHT;
    }

    /// Each panel has its own scale, because devices differ a hundredfold.
    fn panel(&mut self, device: &Device) {
        self.y += LINE_HEIGHT;
        self.title(&format!("{}: {}", shortened(&device.label.0, 30), device.cpu_name()));
        let decoding = Vec::from_iter(device.results.iter().filter(|timing| timing.batch == 1));
        if !device.passed() {
            self.remark(LIMIT, &format!("verify {}", device.verdict()));
        }
        device.warnings.iter().for_each(|warning| self.remark(FAINT, &warning.0));
        if decoding.is_empty() {
            return self.remark(FAINT, "no timings");
        }

        let mut groups: Vec<Vec<&Timing>> = Vec::new();
        for &timing in &decoding {
            let same =
                |other: &Timing| (&other.kernel, &other.tier) == (&timing.kernel, &timing.tier);
            match groups.iter_mut().find(|group| same(group[0])) {
                Some(group) => group.push(timing),
                None => groups.push(vec![timing]),
            }
        }
        let largest =
            decoding.iter().flat_map(|timing| timing.limit().into_iter().chain([timing.gmacs]));
        let axis = Axis::reaching(largest.fold(0.0, f64::max));
        let lines = decoding.len() as f64 + (groups.len() - 1) as f64 / 2.0;
        self.grid(&axis, lines * LINE_HEIGHT);
        groups.iter().for_each(|group| self.kernel(&axis, group));
    }

    /// The axis's numbers on this line, and rules below them.
    fn grid(&mut self, axis: &Axis, height: f64) {
        let top = self.y + LINE_HEIGHT / 2.0;
        for (value, label) in axis.ticks() {
            self.body.append(upright(axis.x(value), top, top + height).set("stroke", GRID));
            self.text(axis.x(value), "middle", FAINT, &label);
        }
        self.text(RIGHT + 70.0, "end", FAINT, "GMAC/s");
        self.text(WIDTH - MARGIN, "end", FAINT, "of the limit");
        self.y += LINE_HEIGHT;
    }

    /// The bars of one kernel on one tier.
    fn kernel(&mut self, axis: &Axis, timings: &[&Timing]) {
        self.text(MARGIN, "start", "black", &shortened(&timings[0].kernel.0, 12));
        self.text(MARGIN + 95.0, "start", FAINT, &shortened(&timings[0].tier.0, 8));
        for timing in timings {
            let plural = if timing.threads == 1 { "" } else { "s" };
            self.text(LEFT - 6.0, "end", FAINT, &format!("{} thread{plural}", timing.threads));
            let colour = if timing.limit().is_some() { COLD } else { WARM };
            self.bar(LEFT, axis.x(timing.gmacs) - LEFT, colour);
            self.text(RIGHT + 70.0, "end", "black", &figure(timing.gmacs));
            if let Some((limit, share)) = timing.limit().zip(timing.bandwidth_share) {
                self.limit(axis.x(limit));
                self.text(WIDTH - MARGIN, "end", "black", &percent(share));
            }
            self.y += LINE_HEIGHT;
        }
        self.y += LINE_HEIGHT / 2.0;
    }

    fn title(&mut self, title: &str) {
        let title = Text::new(shortened(title, 95)).set("x", MARGIN).set("y", self.y + 4.0);
        self.body.append(title.set("font-size", 14).set("font-weight", "bold"));
        self.y += LINE_HEIGHT + 4.0;
    }

    fn remark(&mut self, colour: &str, remark: &str) {
        self.text(MARGIN, "start", colour, &shortened(remark, 125));
        self.y += LINE_HEIGHT;
    }

    fn text(&mut self, x: f64, anchor: &str, colour: &str, text: &str) {
        let text = Text::new(text).set("x", x).set("y", self.y + 4.0);
        self.body.append(text.set("text-anchor", anchor).set("fill", colour));
    }

    fn bar(&mut self, x: f64, width: f64, colour: &str) {
        let bar = Rectangle::new().set("x", x).set("y", self.y - 7.0).set("height", 14);
        self.body.append(bar.set("width", width).set("fill", colour));
    }

    fn limit(&mut self, x: f64) {
        let mark = upright(x, self.y - LINE_HEIGHT / 2.0, self.y + LINE_HEIGHT / 2.0);
        self.body.append(mark.set("stroke", LIMIT).set("stroke-width", 3));
    }
}

fn upright(x: f64, top: f64, bottom: f64) -> Line {
    Line::new().set("x1", x).set("x2", x).set("y1", top).set("y2", bottom)
}

fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        return text.to_owned();
    }
    text.chars().take(most - 1).chain(['…']).collect()
}

/// From zero, in steps of 1, 2 or 5 times a power of ten.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    const MAX_STEPS: f64 = 8.0;

    fn reaching(largest: f64) -> Self {
        let least = largest / Self::MAX_STEPS;
        let power = 10_f64.powf(least.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least);
        let step = factor.unwrap_or(10.0) * power;
        Self { step, steps: (largest / step).ceil() as u32 }
    }

    /// In whole pixels, which keeps the rules sharp.
    fn x(&self, value: f64) -> f64 {
        (LEFT + (RIGHT - LEFT) * value / (self.step * f64::from(self.steps))).round()
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10()).ceil().max(0.0) as usize;
        let values = (0..=self.steps).map(|tick| self.step * f64::from(tick));
        values.map(move |value| (value, format!("{value:.decimals$}")))
    }
}
