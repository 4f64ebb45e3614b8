//! The fast path. A *row* is one query head of one query, and a job runs as *sets* of a few dozen rows.
//!
//! ```text
//! for each set:
//!     divide it into strips: rows that share a KV head, and so can share each load of a K or V row
//!     score:     for each block of keys, for each strip:   scores = queries · K rows
//!     softmax:   for each row:   cap, mask, choose the keys to keep, and turn their scores into weights
//!     blend:     for each block of keys, for each strip:   sums += weights · V rows
//!     output = sums / the total of the weights
//! ```
//!
//! A set numbers its keys by their positions, or by their place in a [`Selection`] if some are hidden among
//! the others.

use core::iter::Peekable;
use core::ops::Range;

use super::cache::Padded;
use super::inputs::Call;
use super::loops::{BLEND_BLOCK, Loops, Table};
use super::numerics::{HIDDEN, Rule, spare_bits};
use super::row::{Output, Row};
use super::scratch::{SET_ROWS, Scratch, query_stride};
use super::selection::Selection;
use super::softmax::{Softmax, Weights};
use super::source::{Places, Source};
use super::strip::{Strip, in_memory_order, overlap};
use super::sums::Runs;
use super::{Attention, Cache, Element, Stats, q8_0};
use crate::simd::{CHUNK, arch::IS_X86, in_chunks};

/// Where the heads are interleaved in memory: how many positions of one head are read before the next
/// head's. A longer block saves calls of the inner loops, but its rows have to stay in the cache. Q8_0 rows
/// are about half as long as those of f16, so twice as many do. So do those of a narrow cache on x86, where
/// the block that is read and the one that is prefetched need only fit in L2.
fn short_block(cache: &Cache<'_>) -> usize {
    let is_small = IS_X86 && cache.element.bytes(cache.position_stride) <= 2048;
    if is_small || cache.element == Element::Q8_0 { 64 } else { 32 }
}

/// The positions whose kept V rows stay in L2 while every row of a strip reads some of them.
const SPARSE_BLOCK: usize = 512;

pub(super) struct RowSet<'a> {
    call: &'a Call<'a>,
    loops: &'static dyn Loops,
    rows: [Row; SET_ROWS],
    row_count: usize,
    /// For each row, the keys from the first to the last that neither its range nor the mask hides.
    seen: [Range<usize>; SET_ROWS],
    /// Whether the keys are those of `Scratch::selection`.
    is_selected: bool,
    strips: [Strip; SET_ROWS],
    strip_count: usize,
}

impl<'a> RowSet<'a> {
    /// An empty set. A job fills one over and over, since copies of it would double the stack.
    #[inline(always)]
    pub fn new(call: &'a Call<'a>) -> Self {
        const EMPTY: Strip = Strip { kv_head: 0, rows: 0..0, span: 0..0, sparse: false };
        Self {
            call,
            loops: super::loops_of(call.shape.cpu),
            rows: [Row::default(); SET_ROWS],
            row_count: 0,
            is_selected: false,
            seen: [const { 0..0 }; SET_ROWS],
            strips: [EMPTY; SET_ROWS],
            strip_count: 0,
        }
    }

    /// Takes the next rows, if there are any. The query heads of one KV head stay together if a set can hold
    /// them all.
    pub fn refill(
        &mut self,
        rows: &mut Peekable<impl Iterator<Item = Row>>,
        scratch: &mut Scratch<'_>,
    ) -> bool {
        (self.row_count, self.strip_count) = (0, 0);
        let group = self.call.shape.group();
        for index in 0..SET_ROWS {
            let group_fits = index == 0 || index + group <= SET_ROWS;
            let next = rows.next_if(|&row| {
                (group_fits || row.head != row.kv_head * group) && self.admit(row, scratch)
            });
            if next.is_none() {
                break;
            }
        }
        if self.is_selected && self.row_count > 0 {
            scratch.selection.list_cache_rows(self.call);
            for index in 0..self.row_count {
                self.seen[index] = match self.repeats(index) {
                    true => self.seen[index - 1].clone(),
                    false => scratch.selection.keys_at(&self.seen[index]),
                };
            }
        }
        (0..self.row_count).for_each(|index| self.add_to_strips(index));
        self.row_count > 0
    }

    /// Adds a row, with the positions that it sees. It refuses one that shares too few of them with the set.
    fn admit(&mut self, row: Row, scratch: &mut Scratch<'_>) -> bool {
        let (call, index) = (self.call, self.row_count);
        self.rows[index] = row;
        if self.repeats(index) {
            self.seen[index] = self.seen[index - 1].clone();
        } else {
            let span = call.unmasked(row);
            if index == 0 {
                self.is_selected = call.has_holes(row, &span);
                if self.is_selected {
                    scratch.selection.clear();
                }
            }
            let belongs = match self.is_selected {
                true => scratch.selection.admit(call, row, &span, scratch.bits),
                false => index == 0 || !call.has_holes(row, &span),
            };
            if !belongs {
                return false;
            }
            self.seen[index] = span;
        }
        self.row_count += 1;
        true
    }

    /// Puts a row in the last strip if it shares that one's KV head and some of its keys, or else in a new one.
    fn add_to_strips(&mut self, index: usize) {
        let (row, span) = (self.rows[index], self.seen[index].clone());
        if let Some(last) = self.strips[..self.strip_count].last_mut()
            && last.kv_head == row.kv_head
            && !overlap(&last.span, &span).is_empty()
        {
            last.rows.end += 1;
            last.span = last.span.start.min(span.start)..last.span.end.max(span.end);
            return;
        }
        let (kv_head, rows) = (row.kv_head, index..index + 1);
        self.strips[self.strip_count] = Strip { kv_head, rows, span, sparse: true };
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
        self.prepare_queries(scratch);
        self.score(scratch);
        let mut weights = [Weights::default(); SET_ROWS];
        let stats = self.weigh(scratch, &mut weights);

        let mut runs = [Runs::default(); SET_ROWS];
        let begin = |scratch: &mut Scratch<'_>, row: usize| {
            let keys = &scratch.kept[row * scratch.stride..];
            scratch.sums.begin(row, self.seen[row].start, weights[row].gathered, keys)
        };
        for (row, runs) in runs[..self.row_count].iter_mut().enumerate() {
            *runs = begin(scratch, row);
        }
        self.blend_dense(scratch, &mut runs);
        self.blend_sparse(scratch, &weights, &mut runs);
        for strip in self.strips() {
            for row in strip.rows.clone() {
                // SAFETY: the caller vouches for the row.
                let output = unsafe { output.row(self.rows[row]) };
                let factor = weights[row].factor;
                // A tile multiplies a V row by zero for a query that does not want it, which is
                // harmless unless the row is not finite. Then the query is done again on its own.
                if !scratch.sums.finish(row, &runs[row], factor, output) && !strip.sparse {
                    runs[row] = begin(scratch, row);
                    self.blend_alone(scratch, row, &mut runs[row]);
                    scratch.sums.finish(row, &runs[row], factor, output);
                }
            }
        }
        stats
    }

    /// The keys or the values, for a reader that takes `heads` heads in turn.
    #[inline(always)]
    fn source<'b>(
        &'b self,
        cache: &Cache<'b>,
        heads: usize,
        size: usize,
        selection: &'b Selection,
    ) -> Source<'b> {
        let places = match self.is_selected {
            true => Places::Listed(&selection.cache_rows[..selection.len]),
            false => self.call.places,
        };
        Source::new(self.call.shape.cpu, cache.reader(heads, size), places)
    }

    fn prepare_queries(&self, scratch: &mut Scratch<'_>) {
        let Call { shape, inputs, scale, strides, .. } = self.call;
        let (size, element) = (shape.head_size, inputs.keys.element.expanded());
        let slots = scratch.queries.chunks_mut(query_stride(*shape));
        for (row, slot) in self.rows[..self.row_count].iter().zip(slots) {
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
            _ if interleaved => short_block(cache),
            _ => Attention::MAX_POSITIONS,
        };
        let source = self.source(cache, self.strip_count, shape.head_size, &scratch.selection);
        in_memory_order(cache, self.strips(), block, |strip, mut left| {
            while !left.is_empty() {
                let queries = Table::of(scratch.queries, query_stride(shape), &strip.rows, 0);
                let scores = Table::of(scratch.scores, scratch.stride, &strip.rows, left.start);
                let keys = source.block(strip.kv_head, left.clone(), scratch.copies);
                left.start += keys.count;
                if keys.element == Element::Q8_0 {
                    q8_0::score(shape.cpu, keys, queries, scores);
                } else if keys.head_size < CHUNK {
                    let padded = Padded::new(keys, 0..keys.count);
                    self.loops.score(padded.block(), queries, scores, scratch.sums.stage);
                } else {
                    self.loops.score(keys, queries, scores, scratch.sums.stage);
                }
            }
        });
    }

    /// Puts a row's part of the mask in `Scratch::estimates`.
    fn load_biases(&self, scratch: &mut Scratch<'_>, index: usize) {
        let (row, keys) = (self.rows[index], self.seen[index].clone());
        let Some(mask) = self.call.inputs.mask.filter(|_| !keys.is_empty()) else { return };
        let mut biases = mask.row(mask.start(row.query, row.head), 0..self.call.inputs.positions);
        if self.is_selected {
            // The row's list of kept keys is not written yet, so its memory is free to use.
            let room = &mut scratch.kept[index * scratch.stride..];
            biases = biases.select(scratch.selection.bits, room);
        }
        let chunks = &mut scratch.estimates[..keys.len().next_multiple_of(CHUNK)];
        let (floats, padding) = chunks.split_at_mut(keys.len());
        biases.widen(self.loops, keys, floats);
        padding.fill(HIDDEN);
    }

    fn softmax<'b>(&self, scratch: &'b mut Scratch<'_>, strip: &Strip, row: usize) -> Softmax<'b> {
        Softmax::new(self.loops, scratch, strip, row, self.seen[row].clone())
    }

    /// Runs every row's softmax, and settles how each strip is blended.
    fn weigh(&mut self, scratch: &mut Scratch<'_>, weights: &mut [Weights]) -> Stats {
        let (mut stats, rule) = (Stats::default(), Rule::from(self.call.inputs.pruning));
        for index in 0..self.strip_count {
            let (strip, mut kept) = (&self.strips[index], 0);
            for row in strip.rows.clone() {
                // The previous row's biases are still in the scratch, unless pruning has overwritten them.
                if rule != Rule::KeepAll || !self.repeats(row) {
                    self.load_biases(scratch, row);
                }
                let (row_weights, row_stats) =
                    self.softmax(scratch, strip, row).run(self.call, rule, self.rows[row]);
                weights[row] = row_weights;
                kept += row_weights.gathered.unwrap_or(0);
                stats.merge(row_stats);
            }
            let (queries, keys) = (strip.rows.len(), strip.span.len());
            let sparse = rule != Rule::KeepAll
                && (queries == 1 || !self.loops.blends_together(queries, keys, kept));
            for row in strip.rows.clone().filter(|_| !sparse) {
                if weights[row].gathered.is_some() || self.seen[row] != strip.span {
                    self.softmax(scratch, strip, row).spread(weights[row].gathered);
                }
            }
            self.strips[index].sparse = sparse;
        }
        stats
    }

    /// Adds up the V rows of the strips whose rows read all of them together.
    fn blend_dense(&self, scratch: &mut Scratch<'_>, runs: &mut [Runs]) {
        let (cache, size) = (&self.call.inputs.values, self.call.shape.value_size);
        if self.strips().iter().all(|strip| strip.sparse) {
            return;
        }
        let sums = &mut scratch.sums;
        let interleaved = self.strip_count > 1 && cache.position_major();
        let block = if interleaved { short_block(cache) } else { BLEND_BLOCK };
        // For the first row of each strip, the position at which the next run of any of its rows starts.
        let mut due = [0; SET_ROWS];
        let source = self.source(cache, self.strip_count, size, &scratch.selection);
        in_memory_order(cache, self.strips(), block, |strip, mut positions| {
            while !strip.sparse && !positions.is_empty() {
                let (start, due) = (positions.start, &mut due[strip.rows.start]);
                if start >= *due {
                    let ends = strip.rows.clone().map(|row| {
                        let keys = &scratch.kept[row * scratch.stride..];
                        sums.reach(row, &mut runs[row], keys, start)
                    });
                    *due = ends.fold(usize::MAX, usize::min);
                }
                let end = positions.end.min(*due);
                let values = source.block(strip.kv_head, start..end, scratch.copies);
                positions.start += values.count;
                let weights = Table::of(scratch.scores, scratch.stride, &strip.rows, start);
                sums.add(strip.rows.start, values, weights, None);
            }
        });
    }

    /// Blends for one row of a dense strip, and passes over the V rows for which it has no weight.
    #[cold]
    fn blend_alone(&self, scratch: &mut Scratch<'_>, row: usize, runs: &mut Runs) {
        let (cache, size) = (&self.call.inputs.values, self.call.shape.value_size);
        let sums = &mut scratch.sums;
        let source = self.source(cache, 1, size, &scratch.selection);
        let (start, mut left) = (row * scratch.stride, self.seen[row].clone());
        while !left.is_empty() {
            let weights = &scratch.scores[start..][left.clone()];
            let count =
                weights.iter().take(BLEND_BLOCK).take_while(|&&weight| weight != 0.0).count();
            if count == 0 {
                left.start += 1;
                continue;
            }
            let end = sums.reach(row, runs, &scratch.kept[start..], left.start);
            let keys = left.start..end.min(left.start + count);
            let values = source.block(self.rows[row].kv_head, keys, scratch.copies);
            let weights = Table::of(scratch.scores, scratch.stride, &(row..row + 1), left.start);
            sums.add(row, values, weights, None);
            left.start += values.count;
        }
    }

    /// Adds up the V rows of the other strips, where each row reads only those that it kept.
    fn blend_sparse(&self, scratch: &mut Scratch<'_>, weights: &[Weights], runs: &mut [Runs]) {
        let (cache, size) = (&self.call.inputs.values, self.call.shape.value_size);
        if !self.strips().iter().any(|strip| strip.sparse) {
            return;
        }
        let sums = &mut scratch.sums;
        let (source, mut done) = (self.source(cache, 1, size, &scratch.selection), [0; SET_ROWS]);
        in_memory_order(cache, self.strips(), SPARSE_BLOCK, |strip, positions| {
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
                    let end = sums.reach(row, &mut runs[row], keys, next).min(positions.end);
                    let is_due = |&key: &u32| origin + (key as usize) < end;
                    let all_due = left.last().is_some_and(is_due);
                    let count = if all_due { left.len() } else { left.partition_point(is_due) };
                    let weights =
                        Table::of(scratch.scores, scratch.stride, &(row..row + 1), origin + *done);
                    if source.is_direct {
                        let values = source.block(strip.kv_head, origin..end, scratch.copies);
                        sums.add(row, values, weights, Some((list, count)));
                        *done += count;
                    } else {
                        let key = |index: usize| origin + list[index] as usize;
                        let values = source.copy(strip.kv_head, count, key, scratch.copies);
                        sums.add(row, values, weights, None);
                        *done += values.count;
                    }
                }
            }
        });
    }
}
