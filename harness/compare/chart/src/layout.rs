//! The chart: a row for each kernel, a column for each core, and cells that are shaded by their ratios.

use compare_report::Method;
use lowbit_chart::{COLD, FAINT, LIMIT, LINE_HEIGHT, MARGIN, Page};

use crate::{Column, Group, MISSING};

const NAMES_WIDTH: f64 = 118.0;
/// A column has a cell for the decode and one for the prefill, and then a gap.
const CELL_WIDTH: f64 = 42.0;
const COLUMN_WIDTH: f64 = 2.0 * CELL_WIDTH + 10.0;

/// The ratio that gets the deepest shade, and that shade, on which black text can still be read.
const DEEPEST_RATIO: f64 = 8.0;
const DEEPEST_SHADE: f64 = 0.6;

pub fn svg(columns: &[Column], kernels: &[&str]) -> String {
    let left = |index: usize| MARGIN + NAMES_WIDTH + index as f64 * COLUMN_WIDTH;
    let mut page = Page::of_width(left(columns.len()) + MARGIN / 2.0);
    page.title("lowbit's speed as a multiple of ggml's");
    page.remark(FAINT, "One thread. Left cell: decode. Right cell: prefill. Blue: lowbit is faster. Orange: ggml is.");
    page.remark(
        FAINT,
        "Modelled figures come from a cycle model, and were not measured on hardware.",
    );
    page.y += LINE_HEIGHT / 2.0;

    for (index, column) in columns.iter().enumerate() {
        let method = if column.method == Method::Timed { "timed" } else { "modelled" };
        let top = page.y;
        for (colour, text) in [("black", &*column.core), (FAINT, &column.tier), (FAINT, method)] {
            page.text(left(index) + CELL_WIDTH, "middle", colour, text);
            page.y += LINE_HEIGHT;
        }
        page.y = top;
    }
    page.y += 2.5 * LINE_HEIGHT;

    for group in kernels.chunk_by(|a, b| Group::of(a) == Group::of(b)) {
        page.y += LINE_HEIGHT / 2.0;
        page.remark(FAINT, Group::of(group[0]).title());
        for kernel in group {
            page.text(MARGIN + 8.0, "start", "black", kernel);
            for (index, column) in columns.iter().enumerate() {
                if column.cell(kernel).next().is_none() {
                    page.text(left(index) + CELL_WIDTH, "middle", FAINT, MISSING);
                }
                for (at, row) in column.cell(kernel).take(2).enumerate() {
                    cell(&mut page, left(index) + at as f64 * CELL_WIDTH, row.ratio());
                }
            }
            page.y += LINE_HEIGHT;
        }
    }
    page.finish()
}

fn cell(page: &mut Page, left: f64, ratio: f64) {
    // A loss is shaded more deeply than a gain of the same size, so that none is overlooked.
    let (colour, depth) = match ratio.log(DEEPEST_RATIO) {
        gain if gain >= 0.0 => (COLD, gain),
        loss => (LIMIT, 0.2 - 2.0 * loss),
    };
    page.shade(left, CELL_WIDTH - 1.0, colour, depth.min(1.0) * DEEPEST_SHADE);
    let decimals = [9.95, 0.995].iter().filter(|&&limit| ratio < limit).count();
    page.text(left + CELL_WIDTH / 2.0, "middle", "black", &format!("{ratio:.decimals$}"));
}
