//! The fast path. A job runs as sets of a few dozen rows: all their scores, their softmaxes, and then
//! their sums of V rows.

use core::iter::Peekable;
use core::ops::Range;

use super::cache::Padded;
use super::inputs::Call;
use super::loops::{BLEND_BLOCK, Loops, Table};
use super::numerics::{Rule, spare_bits};
use super::row::{Output, Row};
use super::scratch::{SET_ROWS, Scratch, query_stride};
use super::softmax::{Softmax, Weights};
use super::strip::{SKIP, Shown, Strip, in_memory_order, overlap};
use super::sums::{Adder, Runs};
use super::{Attention, Element, Stats, q8_0};
use crate::simd::{CHUNK, dispatch, in_chunks};

/// The positions that one head gets before the next, where the heads are interleaved in memory.
const SHORT_BLOCK: usize = 32;
/// The positions whose kept V rows stay in L2 while every row of a strip reads some of them.
const SPARSE_BLOCK: usize = 512;

pub(super) struct RowSet<'a> {
    call: &'a Call<'a>,
    loops: &'static dyn Loops,
    rows: [Row; SET_ROWS],
    /// For each row, the positions from the first to the last that neither its range nor the mask hides.
    seen: [Range<usize>; SET_ROWS],
    strips: [Strip; SET_ROWS],
    strip_count: usize,
}

impl<'a> RowSet<'a> {
    /// An empty set. A job fills one over and over, since copies of it would double the stack.
    #[inline(always)]
    pub fn new(call: &'a Call<'a>) -> Self {
        const EMPTY: Strip =
            Strip { kv_head: 0, rows: 0..0, span: 0..0, holes: None, sparse: false };
        let loops = dispatch!(call.shape.cpu, token {
            Avx512 | Avx2 | Dotprod | Neon | Armv7 | Scalar => token as &dyn Loops
        });
        Self {
            call,
            loops,
            rows: [Row::default(); SET_ROWS],
            seen: [const { 0..0 }; SET_ROWS],
            strips: [EMPTY; SET_ROWS],
            strip_count: 0,
        }
    }

    /// Takes the next rows, if there are any. It parts no group of heads that a set can hold whole.
    pub fn refill(&mut self, rows: &mut Peekable<impl Iterator<Item = Row>>) -> bool {
        self.strip_count = 0;
        let group = self.call.shape.group();
        for index in 0..SET_ROWS {
            let group_fits = index == 0 || index + group <= SET_ROWS;
            match rows.next_if(|row| group_fits || row.head != row.kv_head * group) {
                Some(row) => self.push(index, row),
                None => break,
            }
        }
        self.strip_count > 0
    }

    fn push(&mut self, index: usize, row: Row) {
        self.rows[index] = row;
        let span = match self.repeats(index) {
            true => self.seen[index - 1].clone(),
            false => self.call.unmasked(row),
        };
        self.seen[index] = span.clone();
        if let Some(last) = self.strips[..self.strip_count].last_mut()
            && last.kv_head == row.kv_head
            && !overlap(&last.span, &span).is_empty()
        {
            last.rows.end += 1;
            last.span = last.span.start.min(span.start)..last.span.end.max(span.end);
            return;
        }
        let (kv_head, rows) = (row.kv_head, index..index + 1);
        self.strips[self.strip_count] = Strip { kv_head, rows, span, holes: None, sparse: true };
        self.strip_count += 1;
    }

    /// Whether a row has the range and the mask of the one before it.
    fn repeats(&self, index: usize) -> bool {
        let shared = self.call.inputs.mask.is_none_or(|mask| mask.head_stride == 0);
        shared && index > 0 && self.rows[index - 1].query == self.rows[index].query
    }

    fn strips(&self) -> &[Strip] {
        &self.strips[..self.strip_count]
    }

    /// # Safety
    ///
    /// No other job may have any of this set's rows of `output`.
    pub unsafe fn run(&mut self, scratch: &mut Scratch<'_>, output: &mut Output<'_>) -> Stats {
        self.find_holes(scratch.shown);
        self.prepare_queries(scratch);
        self.score(scratch);
        let mut weights = [Weights::default(); SET_ROWS];
        let stats = self.weigh(scratch, &mut weights);

        let (adder, mut runs) = (Adder { loops: self.loops }, [Runs::default(); SET_ROWS]);
        let begin = |scratch: &mut Scratch<'_>, row: usize, kept| {
            let keys = &scratch.kept[row * scratch.stride..];
            adder.begin(&mut scratch.sums, row, self.seen[row].start, kept, keys)
        };
        for row in 0..self.strips().last().map_or(0, |strip| strip.rows.end) {
            runs[row] = begin(scratch, row, weights[row].gathered);
        }
        self.blend_dense(scratch, &mut runs);
        self.blend_sparse(scratch, self.strips(), &weights, &mut runs);
        for strip in self.strips() {
            for row in strip.rows.clone() {
                // SAFETY: the caller vouches for the row.
                let output = unsafe { output.row(self.rows[row]) };
                let factor = weights[row].factor;
                // A tile multiplies a V row by zero for a query that does not want it, which is
                // harmless unless the row is not finite. Then the query is done again on its own.
                if !adder.finish(&mut scratch.sums, row, &runs[row], factor, output)
                    && !strip.sparse
                {
                    // Every key that pruning kept has weight, so such a row's list comes out the same.
                    let nonzero = self.softmax(scratch, strip, row).gather_nonzero();
                    runs[row] = begin(scratch, row, weights[row].gathered.replace(nonzero));
                    let alone = Strip { rows: row..row + 1, sparse: true, ..strip.clone() };
                    self.blend_sparse(scratch, &[alone], &weights, &mut runs);
                    adder.finish(&mut scratch.sums, row, &runs[row], factor, output);
                }
            }
        }
        stats
    }

    /// Looks inside each strip's span for blocks that the mask hides from all its rows.
    fn find_holes(&mut self, shown: &mut Shown) {
        let Some(mask) = self.call.inputs.mask else { return };
        let blocks = self.call.inputs.positions.div_ceil(SKIP);
        for index in 0..self.strip_count {
            let Strip { rows, span, .. } = self.strips[index].clone();
            if index > 0 && rows.clone().all(|row| self.repeats(row)) {
                let before = &self.strips[index - 1];
                if before.rows.clone().skip(1).all(|row| self.repeats(row)) {
                    self.strips[index].holes = before.holes;
                    continue;
                }
            }
            for block in span.start / SKIP..span.end.div_ceil(SKIP) {
                let mut distinct =
                    rows.clone().filter(|&row| row == rows.start || !self.repeats(row));
                let visible = distinct.any(|row| {
                    let positions = overlap(&self.seen[row], &(block * SKIP..(block + 1) * SKIP));
                    let start = mask.start(self.rows[row].query, self.rows[row].head);
                    !positions.is_empty() && mask.row(start, positions).hidden_before().is_some()
                });
                shown[index * blocks + block] = visible.into();
                if !visible {
                    self.strips[index].holes = Some(index * blocks);
                }
            }
        }
    }

    fn prepare_queries(&self, scratch: &mut Scratch<'_>) {
        let Call { shape, inputs, scale, strides, .. } = self.call;
        let count = self.strips().last().map_or(0, |strip| strip.rows.end);
        let (size, element) = (shape.head_size, inputs.keys.element);
        let slots = scratch.queries.chunks_mut(query_stride(*shape));
        for (row, slot) in self.rows[..count].iter().zip(slots) {
            let query = &inputs.queries[row.start(strides.queries)..][..size];
            let (prepared, padding) = slot[..size.next_multiple_of(CHUNK)].split_at_mut(size);
            in_chunks(prepared, query, |prepared, query| {
                self.loops.prepare(prepared, query, *scale, spare_bits(element));
            });
            if element == Element::Q8_0 {
                q8_0::round_in_place(prepared);
            } else if !padding.is_empty() {
                padding.fill(0.0);
            }
        }
    }

    fn score(&self, scratch: &mut Scratch<'_>) {
        let (shape, cache) = (self.call.shape, &self.call.inputs.keys);
        let interleaved = self.strip_count > 1 && cache.position_major();
        let block = match shape.head_size {
            ..CHUNK => Padded::ROWS,
            _ if interleaved => SHORT_BLOCK,
            _ => Attention::MAX_POSITIONS,
        };
        let reader = cache.reader(self.strip_count, shape.head_size);
        in_memory_order(cache, self.strips(), scratch.shown, block, |strip, positions| {
            let queries = Table::of(scratch.queries, query_stride(shape), &strip.rows, 0);
            let scores = Table::of(scratch.scores, scratch.stride, &strip.rows, positions.start);
            let keys = reader.block(strip.kv_head, positions);
            if keys.element == Element::Q8_0 {
                q8_0::score(shape.cpu, keys, queries, scores);
            } else if keys.head_size < CHUNK {
                let padded = Padded::new(keys, 0..keys.count);
                self.loops.score(padded.block(), queries, scores, scratch.sums.stage);
            } else {
                self.loops.score(keys, queries, scores, scratch.sums.stage);
            }
        });
    }

    fn softmax<'b>(
        &self,
        scratch: &'b mut Scratch<'_>,
        strip: &'b Strip,
        row: usize,
    ) -> Softmax<'b> {
        Softmax::new(self.loops, scratch, strip, row, self.seen[row].clone())
    }

    /// Runs every row's softmax, and settles how each strip is blended.
    fn weigh(&mut self, scratch: &mut Scratch<'_>, weights: &mut [Weights]) -> Stats {
        let (mut stats, rule) = (Stats::default(), Rule::from(self.call.inputs.pruning));
        for index in 0..self.strip_count {
            let (strip, mut kept) = (&self.strips[index], 0);
            for row in strip.rows.clone() {
                let (row_weights, row_stats) =
                    self.softmax(scratch, strip, row).run(self.call, rule, self.rows[row]);
                weights[row] = row_weights;
                kept += row_weights.gathered.unwrap_or(0);
                stats.merge(row_stats);
            }
            // A tile shares each V row among its queries, which beats skipping once most are kept.
            let mostly_kept =
                strip.rows.len() > 1 && 2 * kept > strip.rows.len() * strip.span.len();
            let sparse = rule != Rule::KeepAll && !mostly_kept;
            for row in strip.rows.clone().filter(|_| !sparse) {
                if weights[row].gathered.is_some() || self.seen[row] != strip.span {
                    self.softmax(scratch, strip, row).spread(weights[row].gathered);
                }
            }
            self.strips[index].sparse = sparse;
        }
        stats
    }

    fn blend_dense(&self, scratch: &mut Scratch<'_>, runs: &mut [Runs]) {
        let (cache, size) = (&self.call.inputs.values, self.call.shape.value_size);
        if self.strips().iter().all(|strip| strip.sparse) {
            return;
        }
        let (adder, sums) = (Adder { loops: self.loops }, &mut scratch.sums);
        let interleaved = self.strip_count > 1 && cache.position_major();
        let block = if interleaved { SHORT_BLOCK } else { BLEND_BLOCK };
        // For the first row of each strip, the position at which the next run of any of its rows starts.
        let mut due = [0; SET_ROWS];
        let reader = cache.reader(self.strip_count, size);
        in_memory_order(cache, self.strips(), scratch.shown, block, |strip, mut positions| {
            while !strip.sparse && !positions.is_empty() {
                let (start, due) = (positions.start, &mut due[strip.rows.start]);
                if start >= *due {
                    let ends = strip.rows.clone().map(|row| {
                        adder.reach(
                            sums,
                            row,
                            &mut runs[row],
                            &scratch.kept[row * scratch.stride..],
                            start,
                        )
                    });
                    *due = ends.fold(usize::MAX, usize::min);
                }
                positions.start = positions.end.min(*due);
                let values = reader.block(strip.kv_head, start..positions.start);
                let weights = Table::of(scratch.scores, scratch.stride, &strip.rows, start);
                adder.add(sums, strip.rows.start, values, weights, None);
            }
        });
    }

    fn blend_sparse(
        &self,
        scratch: &mut Scratch<'_>,
        strips: &[Strip],
        weights: &[Weights],
        runs: &mut [Runs],
    ) {
        let (cache, size) = (&self.call.inputs.values, self.call.shape.value_size);
        if !strips.iter().any(|strip| strip.sparse) {
            return;
        }
        let (adder, sums) = (Adder { loops: self.loops }, &mut scratch.sums);
        let (reader, mut done) = (cache.reader(1, size), [0; SET_ROWS]);
        in_memory_order(cache, strips, scratch.shown, SPARSE_BLOCK, |strip, positions| {
            for row in strip.rows.clone().filter(|_| strip.sparse) {
                let (origin, done) = (self.seen[row].start, &mut done[row]);
                let keys = &scratch.kept[row * scratch.stride..];
                loop {
                    let list = &keys[*done..];
                    let left =
                        &list[..(weights[row].gathered.unwrap_or(0) - *done).min(SPARSE_BLOCK)];
                    let next = left.first().map_or(usize::MAX, |&key| origin + key as usize);
                    if next >= positions.end {
                        break;
                    }
                    let end = adder.reach(sums, row, &mut runs[row], keys, next).min(positions.end);
                    let is_due = |&key: &u32| origin + (key as usize) < end;
                    let count = if left.last().is_some_and(is_due) {
                        left.len()
                    } else {
                        left.partition_point(is_due)
                    };
                    let values = reader.block(strip.kv_head, origin..end);
                    let weights =
                        Table::of(scratch.scores, scratch.stride, &(row..row + 1), origin + *done);
                    adder.add(sums, row, values, weights, Some((list, count)));
                    *done += count;
                }
            }
        });
    }
}
