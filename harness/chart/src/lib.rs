//! Charts of horizontal bars or shaded cells, as SVG.

use svg::Document;
use svg::node::Node;
use svg::node::element::{Group, Line, Rectangle, Text};

const WIDTH: f64 = 900.0;
pub const MARGIN: f64 = 20.0;
/// The bars lie between these two, with labels to the left and figures to the right.
pub const LEFT: f64 = 250.0;
const RIGHT: f64 = 730.0;
pub const LINE_HEIGHT: f64 = 18.0;

// Colours that stay apart for colour-blind readers.
pub const WARM: &str = "#a6cee3";
pub const COLD: &str = "#1f78b4";
pub const LIMIT: &str = "#d55e00";
const GRID: &str = "#dddddd";
pub const FAINT: &str = "#666666";

/// A chart that is drawn from the top down.
#[derive(Debug)]
pub struct Page {
    body: Group,
    width: f64,
    /// The middle of the current line.
    pub y: f64,
}

impl Default for Page {
    fn default() -> Self {
        Self::of_width(WIDTH)
    }
}

impl Page {
    pub fn of_width(width: f64) -> Self {
        Self { body: Group::new(), width, y: MARGIN + LINE_HEIGHT / 2.0 }
    }

    /// The SVG file.
    pub fn finish(self) -> String {
        let (width, height) = (self.width, self.y + MARGIN / 2.0);
        let document = Document::new()
            .set("viewBox", (0.0, 0.0, width, height))
            .set("width", width)
            .set("height", height)
            .set("font-family", "sans-serif")
            .set("font-size", 12)
            .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
            .add(self.body);
        format!("{document}\n")
    }

    /// The axis's numbers on this line, rules below them, and the headings of the figures.
    pub fn grid(&mut self, axis: &Axis, height: f64, headings: [&str; 2]) {
        for (value, label) in axis.ticks() {
            self.rule(axis.x(value), height, GRID);
            self.text(axis.x(value), "middle", FAINT, &label);
        }
        self.figure(0, FAINT, headings[0]);
        self.figure(1, FAINT, headings[1]);
        self.y += LINE_HEIGHT;
    }

    /// An upright line that starts below this line of text.
    fn rule(&mut self, x: f64, height: f64, colour: &str) {
        let top = self.y + LINE_HEIGHT / 2.0;
        self.body.append(upright(x, top, top + height).set("stroke", colour));
    }

    /// Writes in the first or the second column to the right of the bars.
    pub fn figure(&mut self, column: usize, colour: &str, text: &str) {
        self.text([RIGHT + 70.0, WIDTH - MARGIN][column], "end", colour, text);
    }

    pub fn title(&mut self, title: &str) {
        let title = Text::new(shortened(title, 95)).set("x", MARGIN).set("y", self.y + 4.0);
        self.body.append(title.set("font-size", 14).set("font-weight", "bold"));
        self.y += LINE_HEIGHT + 4.0;
    }

    pub fn remark(&mut self, colour: &str, remark: &str) {
        self.text(MARGIN, "start", colour, &shortened(remark, 125));
        self.y += LINE_HEIGHT;
    }

    pub fn text(&mut self, x: f64, anchor: &str, colour: &str, text: &str) {
        let text = Text::new(text).set("x", x).set("y", self.y + 4.0);
        self.body.append(text.set("text-anchor", anchor).set("fill", colour));
    }

    pub fn bar(&mut self, x: f64, width: f64, colour: &str) {
        self.body.append(self.outline(x, width, 14.0).set("fill", colour));
    }

    /// Tints a part of this line, behind whatever is written there later.
    pub fn shade(&mut self, x: f64, width: f64, colour: &str, opacity: f64) {
        let cell = self.outline(x, width, LINE_HEIGHT - 1.0).set("fill", colour);
        self.body.append(cell.set("fill-opacity", format!("{opacity:.2}")));
    }

    fn outline(&self, x: f64, width: f64, height: f64) -> Rectangle {
        Rectangle::new()
            .set("x", x)
            .set("y", self.y - height / 2.0)
            .set("height", height)
            .set("width", width)
    }

    pub fn limit(&mut self, x: f64) {
        let mark = upright(x, self.y - LINE_HEIGHT / 2.0, self.y + LINE_HEIGHT / 2.0);
        self.body.append(mark.set("stroke", LIMIT).set("stroke-width", 3));
    }
}

fn upright(x: f64, top: f64, bottom: f64) -> Line {
    Line::new().set("x1", x).set("x2", x).set("y1", top).set("y2", bottom)
}

pub fn shortened(text: &str, most: usize) -> String {
    if text.chars().count() <= most {
        return text.to_owned();
    }
    text.chars().take(most - 1).chain(['…']).collect()
}

/// From zero, in steps of 1, 2 or 5 times a power of ten.
#[derive(Debug)]
pub struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    const MAX_STEPS: f64 = 8.0;

    pub fn reaching(largest: f64) -> Self {
        let least = largest / Self::MAX_STEPS;
        let power = 10_f64.powf(least.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least);
        let step = factor.unwrap_or(10.0) * power;
        Self { step, steps: (largest / step).ceil() as u32 }
    }

    /// In whole pixels, which keeps the rules sharp.
    pub fn x(&self, value: f64) -> f64 {
        (LEFT + (RIGHT - LEFT) * value / (self.step * f64::from(self.steps))).round()
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10()).ceil().max(0.0) as usize;
        let values = (0..=self.steps).map(|tick| self.step * f64::from(tick));
        values.map(move |value| (value, format!("{value:.decimals$}")))
    }
}
