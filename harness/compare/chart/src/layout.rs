//! The chart: a row for each kernel, a column for each core, and bars on a logarithmic scale.

use compare_report::Method;
use lowbit_chart::{COLD, FAINT, LINE_HEIGHT, MARGIN, Page, WARM};

use crate::Column;

const NAMES_WIDTH: f64 = 130.0;
const COLUMN_WIDTH: f64 = 116.0;
/// The room for bars that fall short of ggml, and for the figure after the longest bar.
const BEFORE_BARS: f64 = 12.0;
const AFTER_BARS: f64 = 36.0;
const ROW_HEIGHT: f64 = 2.0 * LINE_HEIGHT;

pub fn svg(columns: &[Column], kernels: &[&str]) -> String {
    // Where a column's bars start, at 1×.
    let axis = |index: usize| MARGIN + NAMES_WIDTH + index as f64 * COLUMN_WIDTH;
    let rows = columns.iter().flat_map(|column| &column.rows);
    let largest = rows.map(|row| row.ratio()).fold(2.0, f64::max);
    let scale = (COLUMN_WIDTH - BEFORE_BARS - AFTER_BARS) / largest.ln();

    let mut page = Page::of_width(axis(columns.len()) + MARGIN);
    page.title("lowbit's speed as a multiple of ggml's");
    page.remark(
        FAINT,
        "One thread. Upper bar: decode. Lower, paler bar: prefill. Logarithmic scale from 1×.",
    );
    page.remark(
        FAINT,
        "Solid bars are timed. Hollow bars are modelled, and not measured on hardware.",
    );
    page.y += LINE_HEIGHT / 2.0;
    for (index, column) in columns.iter().enumerate() {
        let heading = format!(
            "{}, {}",
            column.tier,
            if column.method == Method::Timed { "timed" } else { "modelled" }
        );
        page.text(axis(index), "start", "black", &heading);
    }
    page.y += LINE_HEIGHT;
    for (index, column) in columns.iter().enumerate() {
        page.text(axis(index), "start", FAINT, &column.core);
    }
    let headings = page.y;
    page.y += LINE_HEIGHT;

    for (index, kernel) in kernels.iter().enumerate() {
        if index % 2 == 0 {
            page.stripe(ROW_HEIGHT);
        }
        page.text(MARGIN + 6.0, "start", "black", kernel);
        for (line, colour) in [COLD, WARM].into_iter().enumerate() {
            for (index, column) in columns.iter().enumerate() {
                let Some(ratio) = column.cell(kernel).nth(line).map(|row| row.ratio()) else {
                    continue;
                };
                let length = (ratio.ln() * scale).round().max(-BEFORE_BARS);
                let bar = if column.method == Method::Timed { Page::bar } else { Page::hollow_bar };
                bar(&mut page, axis(index) + length.min(0.0), length.abs(), colour);
                let decimals = usize::from(ratio < 9.95);
                page.text(
                    axis(index) + length.max(0.0) + 4.0,
                    "start",
                    "black",
                    &format!("{ratio:.decimals$}×"),
                );
            }
            page.y += LINE_HEIGHT;
        }
    }

    let bottom = std::mem::replace(&mut page.y, headings);
    for index in 0..columns.len() {
        page.rule(axis(index), kernels.len() as f64 * ROW_HEIGHT, FAINT);
    }
    page.y = bottom;
    page.finish()
}
