//! The chart: a row for each kernel, a column for each core, and bars on a logarithmic scale.

use compare_report::Method;
use svg::node::element::{Line, Rectangle, Text};
use svg::{Document, Node};

use crate::Column;

const MARGIN: i32 = 16;
const NAMES_WIDTH: i32 = 140;
const COLUMN_WIDTH: i32 = 124;
/// The room for bars that fall short of ggml, and for the figure after the longest bar.
const BEFORE_BARS: i32 = 12;
const AFTER_BARS: i32 = 40;
const HEADER_HEIGHT: i32 = 140;
const ROW_HEIGHT: i32 = 36;
const BAR_HEIGHT: i32 = 12;

const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";
const STRIPE: &str = "#f3f5f7";

fn colour(method: Method) -> &'static str {
    match method {
        Method::Timed => "#0b5cad",
        Method::Modelled => "#b35400",
    }
}

/// It starts at `x`, with its middle at `y`.
fn text(text: &str, (x, y): (i32, i32), size: i32, colour: &str) -> Text {
    Text::new(text).set("x", x).set("y", y + size / 3).set("font-size", size).set("fill", colour)
}

fn rectangle([(left, top), (right, bottom)]: [(i32, i32); 2], colour: &str) -> Rectangle {
    let corner = Rectangle::new().set("x", left).set("y", top);
    corner.set("width", right - left).set("height", bottom - top).set("fill", colour)
}

pub fn svg(columns: &[Column], kernels: &[&str]) -> String {
    let left = |index: usize| MARGIN + NAMES_WIDTH + index as i32 * COLUMN_WIDTH;
    let top = |index: usize| HEADER_HEIGHT + index as i32 * ROW_HEIGHT;
    let (right, bottom) = (left(columns.len()), top(kernels.len()));
    let rows = columns.iter().flat_map(|column| &column.rows);
    let largest = rows.map(|row| row.ratio()).fold(2.0, f64::max);
    let scale = f64::from(COLUMN_WIDTH - BEFORE_BARS - AFTER_BARS) / largest.ln();

    let (width, height) = (right + MARGIN, bottom + MARGIN);
    let legend =
        "One thread. Upper bar: decode. Lower, paler bar: prefill. Logarithmic scale from 1×.";
    let mut page = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "sans-serif")
        .add(rectangle([(0, 0), (width, height)], "white"))
        .add(text("lowbit's speed as a multiple of ggml's", (MARGIN, 26), 19, INK))
        .add(text(legend, (MARGIN, 52), 13, FAINT_INK));

    for (index, kernel) in kernels.iter().enumerate() {
        if index % 2 == 0 {
            page.append(rectangle([(MARGIN, top(index)), (right, top(index + 1))], STRIPE));
        }
        page.append(text(kernel, (MARGIN + 6, top(index) + ROW_HEIGHT / 2), 14, INK));
    }
    for (index, column) in columns.iter().enumerate() {
        let axis = left(index) + BEFORE_BARS;
        let opens_group = index == 0 || columns[index - 1].method != column.method;
        heading(&mut page, column, axis, opens_group);
        for (index, kernel) in kernels.iter().enumerate() {
            bars(&mut page, column, kernel, (axis, top(index)), scale);
        }
        let line = Line::new().set("x1", axis).set("x2", axis).set("y1", top(0)).set("y2", bottom);
        page.append(line.set("stroke", FAINT_INK));
    }
    format!("{page}\n")
}

fn heading(page: &mut Document, column: &Column, axis: i32, opens_group: bool) {
    let colour = colour(column.method);
    if opens_group {
        let title = match column.method {
            Method::Timed => "Timed on real hardware",
            Method::Modelled => "Modelled, not measured on hardware",
        };
        page.append(text(title, (axis, 82), 15, colour));
    }
    let start = if opens_group { axis } else { axis - BEFORE_BARS };
    page.append(rectangle([(start, 94), (axis - BEFORE_BARS + COLUMN_WIDTH, 96)], colour));
    page.append(text(&column.tier, (axis, 110), 14, INK));
    page.append(text(&column.core, (axis, 127), 12, FAINT_INK));
}

/// Timed bars are solid and modelled ones hollow, so that they differ without colour too.
fn bars(page: &mut Document, column: &Column, kernel: &str, (axis, top): (i32, i32), scale: f64) {
    for (index, row) in (0..).zip(column.pair(kernel)) {
        let Some(ratio) = row.map(|row| row.ratio()) else { continue };
        let y = top + 5 + index * (BAR_HEIGHT + 2);
        let end = axis + ((ratio.ln() * scale).round() as i32).max(-BEFORE_BARS);
        let colour = colour(column.method);
        let bar = rectangle([(axis.min(end), y), (axis.max(end), y + BAR_HEIGHT)], colour)
            .set("opacity", if index == 0 { 1.0 } else { 0.5 });
        page.append(match column.method {
            Method::Timed => bar,
            Method::Modelled => bar.set("fill-opacity", 0.2).set("stroke", colour),
        });
        let decimals = usize::from(ratio < 9.95);
        let at = (axis.max(end) + 4, y + BAR_HEIGHT / 2 + 1);
        page.append(text(&format!("{ratio:.decimals$}×"), at, 11, INK));
    }
}
