//! The fast path. A job runs as sets of a few dozen rows: all their scores, their softmaxes, and then
//! their sums of V rows.

use core::iter::Peekable;
use core::ops::Range;

use super::cache::Block;
use super::inputs::Call;
use super::loops::{Loops, Table};
use super::numerics::{Rule, spare_bits};
use super::row::{Output, Row};
use super::scratch::{SET_ROWS, Scratch};
use super::softmax::{Softmax, Weights, origin};
use super::{Cache, Stats};
use crate::simd::dispatch;

/// The positions that one head gets before the next, where the heads are interleaved in memory.
const SHORT_BLOCK: usize = 32;
/// The positions whose V rows stay in L1 while every tile of a strip reads them.
const DENSE_BLOCK: usize = 64;
/// The positions whose kept V rows stay in L2 while every row of a strip reads some of them.
const SPARSE_BLOCK: usize = 512;

/// The rows of a set that share a KV head and see overlapping ranges, so that they form one product.
#[derive(Clone, Default)]
struct Strip {
    kv_head: usize,
    rows: Range<usize>,
    /// Every position that any of the rows sees.
    span: Range<usize>,
    /// Whether the V rows are blended for one row at a time, skipping those that it dropped.
    sparse: bool,
}

pub(super) struct RowSet<'a> {
    call: &'a Call<'a>,
    loops: &'static dyn Loops,
    rows: [Row; SET_ROWS],
    strips: [Strip; SET_ROWS],
    strip_count: usize,
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl<'a> RowSet<'a> {
    /// Takes the next rows, if there are any. It parts no group of heads that a set can hold whole.
    pub fn next(
        call: &'a Call<'a>,
        rows: &mut Peekable<impl Iterator<Item = Row>>,
    ) -> Option<Self> {
        rows.peek()?;
        let loops = dispatch!(call.shape.cpu, token {
            Avx512 | Avx2 | Neon | Armv7 | Scalar => token as &dyn Loops
        });
        let (strips, strip_count) = (Default::default(), 0);
        let mut set = Self { call, loops, rows: Default::default(), strips, strip_count };
        let group = call.shape.group();
        for index in 0..SET_ROWS {
            let group_fits = index == 0 || index + group <= SET_ROWS;
            match rows.next_if(|row| group_fits || row.head != row.kv_head * group) {
                Some(row) => set.push(index, row),
                None => break,
            }
        }
        Some(set)
    }

    fn push(&mut self, index: usize, row: Row) {
        self.rows[index] = row;
        let (kv_head, span) = (row.kv_head, self.call.seen(row.query));
        if let Some(last) = self.strips[..self.strip_count].last_mut()
            && last.kv_head == kv_head
            && !overlap(&last.span, &span).is_empty()
        {
            last.rows.end += 1;
            last.span = last.span.start.min(span.start)..last.span.end.max(span.end);
            return;
        }
        let rows = index..index + 1;
        self.strips[self.strip_count] = Strip { kv_head, rows, span, sparse: true };
        self.strip_count += 1;
    }

    fn strips(&self) -> &[Strip] {
        &self.strips[..self.strip_count]
    }

    /// A strip's rows of `cache`, as [`in_memory_order`] visits them.
    fn block(&self, cache: &Cache<'a>, strip: &Strip, positions: Range<usize>) -> Block<'a> {
        let head_size = self.call.shape.head_size;
        cache.block_among(self.strip_count, strip.kv_head, positions, head_size)
    }

    /// # Safety
    ///
    /// No other job may have any of this set's rows of `output`.
    pub unsafe fn run(mut self, scratch: &mut Scratch<'_>, output: &mut Output<'_>) -> Stats {
        let head_size = self.call.shape.head_size;
        self.prepare_queries(scratch);
        self.score(scratch);
        let mut weights = [Weights::default(); SET_ROWS];
        let stats = self.weigh(scratch, &mut weights);

        scratch.sums.fill(0.0);
        self.blend_dense(scratch);
        self.blend_sparse(scratch, self.strips(), &weights);
        for strip in self.strips() {
            for row in strip.rows.clone() {
                let sums = row * head_size..(row + 1) * head_size;
                // SAFETY: the caller vouches for the row.
                let output = unsafe { output.row(self.rows[row]) }.as_chunks_mut().0;
                let factor = weights[row].factor;
                let mut normalize = |scratch: &Scratch<'_>| {
                    self.loops.normalize(output, scratch.sums[sums.clone()].as_chunks().0, factor)
                };
                // A tile multiplies a V row by zero for a query that does not want it, which is
                // harmless unless the row is not finite. Then the query is done again on its own.
                if !normalize(scratch) && !strip.sparse {
                    let count =
                        Softmax::new(self.loops, scratch, row, &strip.span).gather_nonzero();
                    weights[row].gathered = Some(count);
                    scratch.sums[sums.clone()].fill(0.0);
                    let alone = Strip { rows: row..row + 1, sparse: true, ..strip.clone() };
                    self.blend_sparse(scratch, &[alone], &weights);
                    normalize(scratch);
                }
            }
        }
        stats
    }

    fn prepare_queries(&self, scratch: &mut Scratch<'_>) {
        let Call { shape, inputs, scale, .. } = self.call;
        let count = self.strips().last().map_or(0, |strip| strip.rows.end);
        for (row, prepared) in self.rows[..count].iter().zip(&mut *scratch.queries) {
            let query = inputs.queries[row.start..][..shape.head_size].as_chunks().0;
            let prepared = prepared[..shape.head_size].as_chunks_mut().0;
            self.loops.prepare(prepared, query, *scale, spare_bits(inputs.keys.element));
        }
    }

    fn score(&self, scratch: &mut Scratch<'_>) {
        let keys = &self.call.inputs.keys;
        let interleaved = self.strip_count > 1 && keys.position_major();
        let block = if interleaved { SHORT_BLOCK } else { super::Attention::MAX_POSITIONS };
        in_memory_order(keys, self.strips(), block, |strip, positions| {
            let queries = &scratch.queries[strip.rows.clone()];
            let scores = table(scratch.scores, scratch.stride, strip, positions.start);
            self.loops.score(self.block(keys, strip, positions), queries, scores, scratch.stage);
        });
    }

    /// Runs every row's softmax, and settles how each strip is blended.
    fn weigh(&mut self, scratch: &mut Scratch<'_>, weights: &mut [Weights]) -> Stats {
        let (mut stats, rule) = (Stats::default(), Rule::from(self.call.inputs.pruning));
        for strip in &mut self.strips[..self.strip_count] {
            let mut kept = 0;
            for row in strip.rows.clone() {
                let mut softmax = Softmax::new(self.loops, scratch, row, &strip.span);
                let (row_weights, row_stats) = softmax.run(self.call, rule, self.rows[row]);
                weights[row] = row_weights;
                kept += row_weights.gathered.unwrap_or(0);
                stats.merge(row_stats);
            }
            // A tile shares each V row among its queries, which beats skipping once most are kept.
            let mostly_kept =
                strip.rows.len() > 1 && 2 * kept > strip.rows.len() * strip.span.len();
            strip.sparse = rule != Rule::KeepAll && !mostly_kept;
            for row in strip.rows.clone().filter(|_| !strip.sparse) {
                if let Some(count) = weights[row].gathered {
                    Softmax::new(self.loops, scratch, row, &strip.span).scatter(count);
                }
            }
        }
        stats
    }

    fn blend_dense(&self, scratch: &mut Scratch<'_>) {
        let (values, head_size) = (&self.call.inputs.values, self.call.shape.head_size);
        if self.strips().iter().all(|strip| strip.sparse) {
            return;
        }
        let block = if values.position_major() { SHORT_BLOCK } else { DENSE_BLOCK };
        in_memory_order(values, self.strips(), block, |strip, positions| {
            if !strip.sparse {
                let weights = table(scratch.scores, scratch.stride, strip, positions.start);
                let sums = &mut scratch.sums[strip.rows.start * head_size..];
                let values = self.block(values, strip, positions);
                self.loops.blend(values, weights, sums, scratch.stage);
            }
        });
    }

    fn blend_sparse(&self, scratch: &mut Scratch<'_>, strips: &[Strip], weights: &[Weights]) {
        let (values, head_size) = (&self.call.inputs.values, self.call.shape.head_size);
        let mut done = [0; SET_ROWS];
        in_memory_order(values, strips, SPARSE_BLOCK, |strip, positions| {
            let origin = origin(&strip.span);
            let block = values.block(strip.kv_head, origin..positions.end, head_size);
            for row in strip.rows.clone().filter(|_| strip.sparse) {
                let (start, left) =
                    (row * scratch.stride, done[row]..weights[row].gathered.unwrap_or(0));
                let kept = &scratch.kept[start + left.start..];
                let candidates = &kept[..left.len().min(SPARSE_BLOCK)];
                let count = candidates.partition_point(|&key| (key as usize) < block.count);
                if count > 0 {
                    let weights = &scratch.scores[start + origin + left.start..][..count];
                    let sums = &mut scratch.sums[row * head_size..];
                    self.loops.blend_listed(block, kept, weights, sums, scratch.stage);
                    done[row] += count;
                }
            }
        });
    }
}

/// A strip's rows of scores or weights, from a position on.
fn table<'a>(scores: &'a mut [f32], stride: usize, strip: &Strip, position: usize) -> Table<'a> {
    Table {
        cells: &mut scores[strip.rows.start * stride + position..],
        rows: strip.rows.len(),
        stride,
    }
}

/// Visits each strip's span in aligned blocks of positions, in the order in which `cache` stores them.
/// `block` is a power of two.
fn in_memory_order(
    cache: &Cache<'_>,
    strips: &[Strip],
    block: usize,
    mut visit: impl FnMut(&Strip, Range<usize>),
) {
    for strips in strips.chunks(if cache.position_major() { SET_ROWS } else { 1 }) {
        let mut start =
            strips.iter().map(|strip| strip.span.start).min().unwrap_or(0) & !(block - 1);
        let end = strips.iter().map(|strip| strip.span.end).max().unwrap_or(0);
        while start < end {
            for strip in strips {
                let positions = overlap(&strip.span, &(start..start + block));
                if !positions.is_empty() {
                    visit(strip, positions);
                }
            }
            start += block;
        }
    }
}
