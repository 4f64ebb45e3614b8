//! The case of the matmul kernels.

use core::ops::Range;

use lowbit::{Cpu, Kernel, Layout, Matrix, Preparation, Product, Tokens};

use crate::case::{JUNK, product, repeat};
use crate::{Bits, Engine, Error, Input, Platform, Recipe, Rng, Run, UNWRITTEN, Weights};

/// The most tokens that are prepared at a time, as [`lowbit::Activations`] advises.
const PIECE: usize = 96;
/// No tile has more rows, so a copy that starts at a multiple of this starts a tile.
const TILE_ROWS: usize = 64;

/// How the weights get into their storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    /// Packed from another buffer.
    Packed,
    /// Packed where they lie, which takes no second copy.
    InPlace,
    /// Packed a few rows at a time, the last ones first.
    ByRows,
    /// Left as they are.
    Raw,
}

impl Loading {
    /// One for each form of weights that `kernel` runs: packed, and raw if it can.
    pub fn forms(kernel: Kernel) -> impl Iterator<Item = Self> {
        [Self::InPlace].into_iter().chain(kernel.runs_raw().then_some(Self::Raw))
    }
}

/// The rows that are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// All of them.
    Whole,
    /// From the first number up to the second.
    Slice(usize, usize),
    /// The index of an expert, and their number.
    Expert(usize, usize),
    /// All of them, in each run from the next of about this many copies.
    Copies(usize),
}

/// A product.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'a> {
    /// The kernel.
    pub kernel: Kernel,
    /// The rows of the weights.
    pub rows: usize,
    /// The inputs for each token.
    pub cols: usize,
    /// The number of tokens.
    pub batch: usize,
    /// The kinds of weights and of activations.
    pub kinds: (Weights<'a>, Input),
    /// What they are drawn from.
    pub seed: u64,
    /// How the weights are stored.
    pub loading: Loading,
    /// Which rows are multiplied.
    pub view: View,
    /// The values between one token and the next, in the input and in the output.
    pub gaps: [usize; 2],
    /// The parts that the product is split into, if it is split.
    pub parts: Option<usize>,
    /// The rows that are sliced off before that, and run last.
    pub cut_at: Option<usize>,
}

impl<'a> Matmul<'a> {
    /// Random weights and Gaussian activations, in one call.
    #[must_use]
    pub fn new(kernel: Kernel, [rows, cols, batch]: [usize; 3]) -> Self {
        Self {
            kernel,
            rows,
            cols,
            batch,
            kinds: (Weights::Random, Input::Gaussian),
            seed: 0,
            loading: Loading::InPlace,
            view: View::Whole,
            gaps: [0; 2],
            parts: None,
            cut_at: None,
        }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'a>) -> Result<Self, Error> {
        Self::parse_for(recipe.kernel().parse()?, recipe)
    }

    pub(crate) fn parse_for(kernel: Kernel, recipe: Recipe<'a>) -> Result<Self, Error> {
        let shape = [recipe.value("rows")?, recipe.value("cols")?, recipe.value("batch")?];
        let kinds = (Weights::parse(recipe.text("weights")?)?, recipe.value("input")?);
        Ok(Self { kinds, seed: recipe.value("seed")?, ..Self::new(kernel, shape) })
    }

    /// A case of any shape and manner, which takes milliseconds on a slow core.
    pub fn random(kernel: Kernel, rng: &mut Rng) -> Self {
        let block_len = kernel.format().block_len();
        let mut most = [rng.pick(&[17, 140, 140]), 768, rng.pick(&[1, 1, 1, 4, 4, 4, 17, 17])];
        // Now and then many tiles, a row long enough to overflow 16-bit sums, a batch of several
        // groups, or nothing at all.
        let unusual = rng.below(32);
        match unusual {
            0..3 => most = [200, 1280, 5],
            3..7 => most = [140, 9000, rng.pick(&[1, 3])],
            7..10 => most = [200, 1280, 35],
            10 => most[0] = 0,
            11 => most[2] = 0,
            _ => {}
        }
        let cols = block_len * rng.within(1..=most[1] / block_len);
        let batch = rng.within(most[2].min(1)..=most[2]);
        if unusual < 10 {
            most[0] = most[0].min((1 << 19) / (batch * cols));
        }
        let rows = rng.within(most[0].min(1)..=most[0]);

        let start = rng.below(rows + 1);
        let experts = (1..=rng.within(1..=8)).rfind(|&count| rows.is_multiple_of(count));
        let experts = experts.unwrap_or(1);
        let views = [
            View::Whole,
            View::Whole,
            View::Slice(start, rng.within(start..=rows)),
            View::Expert(rng.below(experts), experts),
        ];
        let packing = rng.pick(&[Loading::Packed, Loading::InPlace, Loading::ByRows]);
        // Ordinary values are as likely as all the others, in which huge terms can hide small ones.
        let weights = rng.pick(&[Weights::Extreme, Weights::Wild, Weights::Broken]);
        let input = rng.pick(&Input::SEEDED);
        let mut case = Self {
            kinds: (rng.pick(&[Weights::Random, weights]), rng.pick(&[Input::Gaussian, input])),
            seed: rng.bits(),
            loading: if kernel.runs_raw() && rng.one_in(2) { Loading::Raw } else { packing },
            view: rng.pick(&views),
            gaps: [(); 2].map(|()| rng.below(2) * rng.within(1..=19)),
            parts: Some(rng.below(8)).filter(|_| !rng.one_in(4)),
            ..Self::new(kernel, [rows, cols, batch])
        };
        case.cut_at = Some(rng.below(case.viewed().len() + 1)).filter(|_| rng.one_in(3));
        case
    }

    /// Writes the raw blocks of all rows, and the `batch × cols` activations.
    pub fn fill(&self, weights: &mut [u8], input: &mut [f32]) {
        let rng = &mut Rng::new(self.seed);
        self.kinds.0.fill(self.kernel.format(), rng, weights);
        self.kinds.1.fill(self.cols, rng, input);
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Loaded<P>, P::Error> {
        self.load_from(engine, platform, |weights, input| {
            self.fill(weights, input);
            Ok(())
        })
    }

    /// Loads the inputs that `fill` writes, in place of [`Matmul::fill`].
    pub fn load_from<P: Platform>(
        &self,
        engine: Engine,
        platform: &P,
        fill: impl FnOnce(&mut [u8], &mut [f32]) -> Result<(), P::Error>,
    ) -> Result<Loaded<P>, P::Error> {
        let mut multiplier = self.multiplier(engine.cpu(), platform)?;
        let (input, cols, gap) = (&mut *multiplier.input, self.cols, self.gaps[0]);
        let fill = |weights: &mut [u8]| fill(weights, &mut input[..self.batch * cols]);
        let weights = match engine {
            Engine::Reference => Stored::Blocks(self.blocks(platform, fill)?),
            Engine::Tier(cpu) => Stored::Matrix(self.matrix(cpu, platform, fill)?),
        };
        for token in (1..self.batch).rev().filter(|_| gap > 0) {
            input.copy_within(token * cols..(token + 1) * cols, token * (cols + gap));
            input[token * (cols + gap) - gap..][..gap].fill(f32::NAN);
        }
        let first = self.viewed().start;
        Ok(Loaded { kernel: self.kernel, cols, view: self.view, first, weights, multiplier })
    }

    /// The layout of one copy of the weights.
    pub fn layout(&self, cpu: Cpu) -> Result<Layout, lowbit::Error> {
        Layout::new(cpu, self.kernel, self.rows, self.cols)
    }

    fn viewed(&self) -> Range<usize> {
        match self.view {
            View::Whole | View::Copies(_) => 0..self.rows,
            View::Slice(start, end) => start..end,
            View::Expert(index, count) => {
                self.rows / count * index..self.rows / count * (index + 1)
            }
        }
    }

    pub(crate) fn blocks<P: Platform>(
        &self,
        platform: &P,
        fill: impl FnOnce(&mut [u8]) -> Result<(), P::Error>,
    ) -> Result<P::Buffer<u8>, P::Error> {
        let mut blocks = platform.filled(JUNK, self.layout(Cpu::SCALAR)?.raw_bytes())?;
        fill(&mut blocks).map(|()| blocks)
    }

    /// The weights alone, from the raw blocks that `fill` writes. Some rows are read back.
    pub fn matrix<P: Platform>(
        &self,
        cpu: Cpu,
        platform: &P,
        fill: impl FnOnce(&mut [u8]) -> Result<(), P::Error>,
    ) -> Result<Matrix<P::Buffer<u8>>, P::Error> {
        let (raw_bytes, row_bytes) =
            (self.layout(cpu)?.raw_bytes(), self.kernel.format().row_bytes(self.cols)?);
        let (stride, mut rows) = (self.rows.next_multiple_of(TILE_ROWS), self.rows);
        if let View::Copies(copies) = self.view {
            // Padding takes the place of some copies, so that the memory is what was asked for.
            rows = (copies * rows).next_multiple_of(stride);
        }
        let layout = Layout::new(cpu, self.kernel, rows, self.cols)?;
        let storage = || platform.filled(JUNK, layout.packed_bytes());
        let mut raw = match self.loading {
            Loading::InPlace => storage()?,
            _ => platform.filled(JUNK, layout.raw_bytes())?,
        };
        fill(&mut raw[..raw_bytes])?;
        repeat(&mut raw[..layout.raw_bytes()], raw_bytes, stride.saturating_mul(row_bytes));

        let digest = |blocks: &[u8]| Bits::of(&[]).then(blocks.iter().map(|&byte| byte.into()));
        let sample = [0, self.viewed().start, self.rows.wrapping_sub(1)].map(|row| {
            (row < self.rows).then(|| (row, digest(&raw[row * row_bytes..][..row_bytes])))
        });
        let matrix = match self.loading {
            Loading::Packed => Matrix::pack(layout, &raw, storage()?)?,
            Loading::InPlace => {
                let mut scratch = platform.filled(JUNK, layout.scratch_bytes())?;
                Matrix::pack_in_place(layout, raw, &mut scratch)?
            }
            Loading::ByRows => {
                let mut matrix = Matrix::zeroed(layout, storage()?)?;
                let mut pieces = raw.chunks(5 * row_bytes).enumerate().rev();
                pieces.try_for_each(|(index, piece)| matrix.set_rows(5 * index, piece))?;
                matrix
            }
            Loading::Raw => Matrix::raw(layout, raw)?,
        };
        let mut blocks = platform.filled(JUNK, row_bytes)?;
        for (row, expected) in sample.into_iter().flatten() {
            matrix.read_row(row, &mut blocks)?;
            if digest(&blocks) != expected {
                return Err(Error::ReadBack(row).into());
            }
        }
        Ok(matrix)
    }

    /// The buffers alone, with no input yet.
    pub fn multiplier<P: Platform>(
        &self,
        cpu: Cpu,
        platform: &P,
    ) -> Result<Multiplier<P>, P::Error> {
        let Self { batch, gaps, parts, cut_at, .. } = *self;
        let (prepared, rows) = (self.prepared_bytes(cpu)?, self.viewed().len());
        let strided = |len: usize, gap: usize| {
            platform.filled(UNWRITTEN, product([batch, len + gap]).saturating_sub(gap))
        };
        Ok(Multiplier {
            input: strided(self.cols, gaps[0])?,
            output: strided(rows, gaps[1])?,
            prepared: platform.filled(JUNK, prepared)?,
            rows,
            batch,
            gaps,
            parts,
            cut_at,
        })
    }

    /// The size of the prepared activations.
    pub fn prepared_bytes(&self, cpu: Cpu) -> Result<usize, lowbit::Error> {
        self.layout(cpu)?.activation_bytes(self.batch.min(PIECE))
    }
}

/// The buffers of a product, which serve any weights of its shape.
pub struct Multiplier<P: Platform> {
    /// The activations.
    pub input: P::Buffer<f32>,
    /// The result of the last run.
    pub output: P::Buffer<f32>,
    /// The working memory.
    pub prepared: P::Buffer<u8>,
    rows: usize,
    batch: usize,
    gaps: [usize; 2],
    parts: Option<usize>,
    cut_at: Option<usize>,
}

impl<P: Platform> Multiplier<P> {
    /// Prepares the activations and multiplies, as a runtime does.
    pub fn run(&mut self, weights: Matrix<&[u8]>, platform: &P) -> Result<(), lowbit::Error> {
        let (layout, cols) = (weights.layout(), weights.cols());
        let [from, to] = [cols + self.gaps[0], self.rows + self.gaps[1]];
        for first in (0..self.batch.max(1)).step_by(PIECE) {
            let batch = (self.batch - first).min(PIECE);
            let tokens = Tokens::new(&self.input[first * from..], batch, from);
            let activations = Preparation::new(layout, tokens, &mut self.prepared)?.finish();
            let output = &mut self.output[first * to..];
            if (self.parts, self.cut_at, self.gaps[1]) == (None, None, 0) {
                weights.mul(&activations, &mut output[..batch * to])?;
                continue;
            }
            // The later rows go first, so that the earlier ones would be seen to spill over.
            let cut = self.cut_at.unwrap_or(0);
            for (rows, parts) in [(cut..self.rows, self.parts.unwrap_or(1)), (0..cut, 1)] {
                let output = output.get_mut(rows.start..).unwrap_or_default();
                let slice = weights.slice(rows)?;
                platform.share(
                    slice.product(&activations, output, to)?.split(parts),
                    Product::run,
                    drop,
                );
            }
        }
        Ok(())
    }
}

enum Stored<B> {
    Blocks(B),
    Matrix(Matrix<B>),
}

/// A product with its weights.
pub struct Loaded<P: Platform> {
    kernel: Kernel,
    cols: usize,
    view: View,
    /// The first row of the next run.
    first: usize,
    weights: Stored<P::Buffer<u8>>,
    multiplier: Multiplier<P>,
}

impl<P: Platform> Run<P> for Loaded<P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        let Self { cols, first, multiplier: Multiplier { rows, batch, gaps, .. }, .. } = *self;
        match &self.weights {
            Stored::Blocks(blocks) => {
                let row_bytes = self.kernel.format().row_bytes(cols)?;
                let blocks = &blocks[first * row_bytes..][..rows * row_bytes];
                for token in 0..batch {
                    let input = &self.multiplier.input[token * (cols + gaps[0])..][..cols];
                    let output = &mut self.multiplier.output[token * (rows + gaps[1])..][..rows];
                    self.kernel.reference(blocks, cols, input, output)?;
                }
            }
            Stored::Matrix(matrix) => {
                let view = match self.view {
                    View::Whole => matrix.view(),
                    View::Expert(index, count) => matrix.expert(index, count)?,
                    View::Slice(..) | View::Copies(_) => matrix.slice(first..first + rows)?,
                };
                if let View::Copies(_) = self.view {
                    self.first = (first + rows.next_multiple_of(TILE_ROWS)) % matrix.rows();
                }
                self.multiplier.run(view, platform)?;
            }
        }
        Ok(())
    }

    fn output(&self) -> &[f32] {
        &self.multiplier.output
    }

    fn scratch_bytes(&self) -> usize {
        self.multiplier.prepared.len()
    }
}
