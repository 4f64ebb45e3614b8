//! A Q8_0 head, from a hidden state to the logits of the whole vocabulary.

use anyhow::{Result, ensure};
use lowbit::head::{Head, Part, Query, Selection, Sketch};
use lowbit::{Cpu, Kernel, Layout};
use lowbit_vectors::Weights;

use super::{Args, Cell, Row, Workload};
use crate::commands::options::{HeadSetting, Shape, Subject};
use crate::io::text;
use crate::measure::buffer::{Aligned, filled};
use crate::measure::check::{self, Mismatch};
use crate::measure::multiply;
use crate::measure::pool::Pool;
use crate::measure::random::{self, Draw, Rng};

const SHAPE: Shape = Shape { rows: 49_152, cols: 576 };
const KERNEL: Kernel = Kernel::Q8_0_DOT;

/// The ids of `subset:FILE`, ascending and distinct. They are read once, as the file may be a pipe.
pub(super) fn subset(args: &Args) -> Result<Vec<u32>> {
    let Some(HeadSetting::Subset(path)) = &args.head else { return Ok(Vec::new()) };
    let mut ids = text::read_ids(path, args.shape.unwrap_or(SHAPE).rows)?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

fn selection<'a>(setting: &HeadSetting, ids: &'a [u32]) -> Selection<'a> {
    match *setting {
        HeadSetting::Full => Selection::Full,
        HeadSetting::Subset(_) => Selection::Subset { ids, keep: &[] },
        HeadSetting::Shortlist(candidates) => {
            Selection::Shortlist { sketch: Sketch::TwoBit, candidates }
        }
    }
}

pub(super) fn plan(args: &Args, cpu: Cpu, ids: Vec<u32>) -> Result<Cell<'_>> {
    ensure!(
        !args.cold && !args.unpacked,
        "--cold and --unpacked do not apply; time {KERNEL} at its shape"
    );
    let (shape, setting) = (args.shape.unwrap_or(SHAPE), args.head.clone().unwrap_or_default());
    let layout = Layout::new(cpu, KERNEL, shape.rows, shape.cols)?;
    let storage_bytes = selection(&setting, &ids).storage_bytes(layout)?;
    Ok(Cell {
        subject: Subject::Head,
        cpu,
        shape,
        multiply_adds: shape.rows as f64 * shape.cols as f64 * args.batch as f64,
        streamed_bytes: layout.packed_bytes() as u64,
        // The logits and the scratch take a few words for each token.
        other_bytes: storage_bytes as u64
            + 16 * shape.rows as u64
            + 4 * args.batch as u64 * shape.cols as u64,
        build: Box::new(move |_| {
            let matrix = multiply::load(layout, true, |raw| {
                let mut rows = raw.chunks_exact_mut(layout.raw_bytes() / shape.rows).enumerate();
                rows.try_for_each(|(row, blocks)| raw_row(row, blocks))
            })?;
            let mut head =
                Head::new(matrix, selection(&setting, &ids), Aligned::zeroed(storage_bytes)?)?;
            let mut scratch = Aligned::zeroed(head.scratch_bytes(0)?)?;
            head.arrange(&mut scratch)?;
            let hidden = Rng::new(0).gaussians(args.batch * shape.cols, 1.0)?;
            let (setting, subset, logits) =
                (setting.clone(), ids.clone(), filled(shape.rows, f32::NAN)?);
            Ok(Box::new(Score {
                head,
                scratch,
                setting,
                subset,
                width: shape.cols,
                hidden,
                logits,
            }))
        }),
    })
}

/// Every row differs, so that a shortlist meets no more ties than in a real head.
fn raw_row(row: usize, blocks: &mut [u8]) -> Result<()> {
    Weights::Random.fill(KERNEL.format(), &mut random::stream(0, row), blocks);
    Ok(())
}

struct Score {
    head: Head<Aligned, Aligned>,
    scratch: Aligned,
    setting: HeadSetting,
    subset: Vec<u32>,
    width: usize,
    /// The head takes the tokens of a batch one at a time.
    hidden: Vec<f32>,
    logits: Vec<f32>,
}

impl Score {
    fn scored(&self) -> Vec<usize> {
        (0..self.logits.len()).filter(|&token| self.logits[token] != f32::NEG_INFINITY).collect()
    }
}

impl Workload for Score {
    /// Which tokens a shortlist picks is left to `verify`: its reference is too slow at this size.
    fn check(&mut self, pool: &Pool) -> Result<()> {
        self.run(pool)?;
        let scored = self.scored();
        let as_selected = match self.setting {
            HeadSetting::Full => scored.len() == self.logits.len(),
            HeadSetting::Subset(_) => {
                self.subset.iter().map(|&id| id as usize).eq(scored.iter().copied())
            }
            HeadSetting::Shortlist(candidates) => scored.len() == candidates.min(self.logits.len()),
        };
        ensure!(
            as_selected,
            Mismatch(format!("the {} tokens scored are not those selected", scored.len()))
        );
        let logits = Vec::from_iter(scored.iter().map(|&token| self.logits[token]));
        let last = &self.hidden[self.hidden.len() - self.width..];
        check::sampled_product(
            KERNEL,
            self.width,
            |index, blocks| raw_row(scored[index], blocks),
            last,
            &logits,
        )
    }

    fn run(&mut self, pool: &Pool) -> Result<()> {
        for hidden in self.hidden.chunks_exact(self.width) {
            let mut job = self.head.job(&Query::new(hidden), &mut self.scratch)?;
            pool.for_each(job.split(multiply::parts(pool.threads())), Part::run);
            job.finish().scatter(std::hint::black_box(&mut self.logits))?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>, mut row: Row) -> Result<Row> {
        row.setting = Some(self.setting.to_string());
        row.kept = Some(self.scored().len() as f64 / self.logits.len() as f64);
        Ok(row)
    }
}
