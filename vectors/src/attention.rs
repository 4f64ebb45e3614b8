//! The case of attention.

use core::ops::Range;

use half::f16;
use lowbit::Cpu;
use lowbit::attention::{
    self, Cache, Element, Inputs, Job, Mask, Pruning, Stats, Strides, Visible,
};

use crate::bits::canonical;
use crate::case::{POISON, product, repeat};
use crate::{CacheType, Engine, Error, Numbers, Platform, Recipe, Rng, Run, UNWRITTEN};

/// The most multiply-adds in a random case, which keeps the reference quick on a slow core.
const WORK: usize = 1 << 18;

/// The sizes of a call.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The KV heads.
    pub kv_heads: usize,
    /// The query heads for each of those.
    pub group: usize,
    /// The values in a query head, and in a K row.
    pub head_size: usize,
    /// Those in a V row, and in a row of the output.
    pub value_size: usize,
    /// The positions in the caches.
    pub positions: usize,
    /// The number of queries.
    pub batch: usize,
}

impl Shape {
    fn random(rng: &mut Rng, elements: [Element; 2]) -> Self {
        let [head_size, value_size] = elements.map(|element| {
            let step = CacheType::of(element).block_len.max(rng.pick(&[4, 16, 16]));
            let most = rng.pick(&[32, 64, 64, 256, attention::Attention::MAX_HEAD_SIZE]);
            step * rng.within(1..=most / step)
        });
        let mut size = |ranges: &[(usize, usize)]| {
            let (least, most) = rng.pick(ranges);
            rng.within(least..=most)
        };
        let kv_heads = size(&[(1, 3), (1, 3), (1, 3), (1, 3), (1, 3), (1, 3), (4, 35)]);
        let group = size(&[(1, 4), (1, 4), (1, 4), (1, 4), (5, 16), (5, 16), (5, 16), (17, 40)]);
        let per_query = kv_heads * group * head_size.midpoint(value_size);
        let batch = size(&[(1, 1), (1, 1), (1, 1), (2, 5), (2, 5), (2, 5), (0, 40)]);
        let batch = batch.min(WORK / 20 / per_query + 1);
        let positions =
            size(&[(0, 40), (0, 700), (513, 1400)]).min(WORK / per_query / batch.max(1));
        Self { kv_heads, group, head_size, value_size, positions, batch }
    }

    /// The query heads.
    #[must_use]
    pub fn heads(self) -> usize {
        product([self.kv_heads, self.group])
    }

    /// The floats in the output.
    #[must_use]
    pub fn floats(self) -> usize {
        product([self.batch, self.heads(), self.value_size])
    }

    /// The library's layer of this shape.
    pub fn on(self, cpu: Cpu) -> Result<attention::Attention, lowbit::Error> {
        attention::Attention::new(cpu, self.heads(), self.kv_heads, self.head_size)?
            .with_value_size(self.value_size)
    }

    /// The working memory of one thread.
    pub fn scratch_bytes(self, cpu: Cpu) -> Result<usize, lowbit::Error> {
        self.on(cpu)?.scratch_bytes(self.positions, self.batch)
    }
}

/// How one cache lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// The type of its values.
    pub element: Element,
    /// Whether the heads of a position lie together, rather than the positions of a head.
    pub position_major: bool,
    /// The unused elements after each row, or for a quantized type the unused blocks.
    pub gap: usize,
}

/// What each query sees.
#[derive(Clone, Copy, Debug)]
pub enum Sight {
    /// All keys, the earlier ones, or a window.
    Fixed(Visible<'static>),
    /// A range of its own.
    RandomRanges,
}

/// A call of attention.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The sizes.
    pub shape: Shape,
    /// Of the keys and of the values.
    pub storage: [Storage; 2],
    /// Each run reads the next of this many copies of the caches.
    pub copies: usize,
    /// The kinds of the queries, the keys, the values and the mask.
    pub numbers: [Numbers; 4],
    /// What they are drawn from.
    pub seed: u64,
    /// What each query sees.
    pub sight: Sight,
    /// The factor on each dot product, unless it is the usual one.
    pub scale: Option<f32>,
    /// The soft cap.
    pub soft_cap: Option<f32>,
    /// Whether there is a mask, and if so whether each head has its own.
    pub mask_per_head: Option<bool>,
    /// Whether the mask is f16.
    pub half_mask: bool,
    /// Whether the mask also hides long runs of keys, much the same ones from every row.
    pub hidden_runs: bool,
    /// How many sequences take turns in the positions. The mask hides those of the others from a query.
    pub sequences: usize,
    /// Whether the positions lie in the caches in scattered runs, with a list that says where.
    pub listed: bool,
    /// Whether each head has a sink.
    pub sinks: bool,
    /// Whether the queries and the output lie head by head, with a gap after each row.
    pub strided: bool,
    /// Which keys are kept.
    pub pruning: Pruning,
    /// The parts that the call is split into, if it is split.
    pub parts: Option<usize>,
}

impl Attention {
    /// Unpruned and unmasked, on Gaussian numbers in position-major caches with no gaps.
    #[must_use]
    pub fn new(shape: Shape, element: Element) -> Self {
        Self {
            shape,
            storage: [Storage { element, position_major: true, gap: 0 }; 2],
            copies: 1,
            numbers: [Numbers::Gaussian; 4],
            seed: 1,
            sight: Sight::Fixed(Visible::All),
            scale: None,
            soft_cap: None,
            mask_per_head: None,
            half_mask: false,
            hidden_runs: false,
            sequences: 1,
            listed: false,
            sinks: false,
            strided: false,
            pruning: Pruning::Full,
            parts: None,
        }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'_>) -> Result<Self, Error> {
        let (heads, kv_heads): (usize, usize) = (recipe.value("heads")?, recipe.value("kv")?);
        let group = heads.checked_div(kv_heads).filter(|group| group * kv_heads == heads);
        let shape = Shape {
            kv_heads,
            group: group.ok_or(Error::Grammar("kv"))?,
            head_size: recipe.value("size")?,
            value_size: recipe.value(if recipe.text("v-size").is_ok() {
                "v-size"
            } else {
                "size"
            })?,
            positions: recipe.value("positions")?,
            batch: recipe.value("batch")?,
        };
        let storage = |name| {
            let known = CacheType::ALL.into_iter().find(|ty| ty.name == name);
            let storage =
                |ty: CacheType| Storage { element: ty.element, position_major: true, gap: 0 };
            known.map(storage).ok_or(Error::Grammar("cache"))
        };
        let cache = recipe.text("cache")?;
        let (keys, values) = cache.split_once(',').unwrap_or((cache, cache));
        let with =
            |name| recipe.text("with").is_ok_and(|list| list.split(',').any(|word| word == name));
        Ok(Self {
            storage: [storage(keys)?, storage(values)?],
            half_mask: with("f16-mask"),
            hidden_runs: with("hidden-runs"),
            sequences: if with("sequences") { 3 } else { 1 },
            listed: with("listed-rows"),
            sinks: with("sinks"),
            strided: with("strides"),
            sight: Sight::Fixed(match recipe.text("visible")? {
                "all" => Visible::All,
                "causal" => Visible::Causal,
                _ => Visible::Window(recipe.value("visible")?),
            }),
            scale: Some(recipe.value("scale")?),
            soft_cap: Some(recipe.value("cap")?).filter(|&cap| cap != 0.0),
            mask_per_head: recipe.value::<bool>("mask")?.then_some(false),
            pruning: recipe.value("pruning")?,
            numbers: [recipe.value("numbers")?; 4],
            seed: recipe.value("seed")?,
            ..Self::new(shape, Element::F16)
        })
    }

    /// A case with every setting drawn at random.
    pub fn random(rng: &mut Rng) -> Self {
        let elements = [(); 2].map(|()| {
            let any = rng.pick(&CacheType::ALL).element;
            rng.pick(&[Element::F16, Element::F16, Element::F32, Element::Q8_0, any, any])
        });
        let shape = Shape::random(rng, elements);
        let fixed = [Visible::All, Visible::Causal, Visible::Window(rng.within(1..=99))];
        let prunings = [
            Pruning::Full,
            Pruning::Threshold(rng.pick(&[0.0, 1e-6, 1e-5, 1e-3, 1e-3, 0.05, 0.1, 0.5, 0.999])),
            Pruning::Mass(rng.pick(&[0.0, 1e-6, 1e-5, 1e-3, 0.02, 0.05, 0.3, 0.5, 0.999])),
        ];
        // About the standard deviation of the scores.
        let spread = rng.pick(&[1e-6, 0.3, 1.0, 3.0, 3.0, 12.0, 40.0]);
        Self {
            shape,
            storage: elements.map(|element| Storage {
                element,
                position_major: rng.one_in(2),
                gap: rng.pick(&[0, 0, 0, 1, 3, 7]),
            }),
            copies: 1,
            // Mostly ordinary, or nearly every row would have something wrong with it.
            numbers: [(); 4].map(|()| Numbers::ALL[rng.below(6).saturating_sub(2)]),
            seed: rng.bits(),
            sight: fixed.get(rng.below(4)).copied().map_or(Sight::RandomRanges, Sight::Fixed),
            scale: (!rng.one_in(8)).then(|| spread / shape.head_size.isqrt() as f32),
            soft_cap: rng.pick(&[None, None, None, None, Some(2.0), Some(5.0), Some(50.0)]),
            mask_per_head: rng.pick(&[None, None, None, Some(false), Some(false), Some(true)]),
            half_mask: rng.one_in(2),
            hidden_runs: rng.one_in(2),
            sequences: rng.pick(&[1, 1, 2, 16]),
            listed: rng.one_in(4),
            sinks: rng.one_in(4),
            strided: rng.one_in(4),
            pruning: rng.pick(&prunings),
            parts: rng.pick(&[None, None, None, Some(1), Some(2), Some(5)]),
        }
    }

    /// The strides of the queries or the output, given the size of their rows, and their length.
    #[must_use]
    pub fn rows(&self, size: usize) -> ([usize; 2], usize) {
        let (batch, heads, gap) =
            (self.shape.batch, self.shape.heads(), if self.strided { 3 } else { 0 });
        let strides = match self.strided {
            true => [size + gap, product([batch, size + gap])],
            false => [product([heads, size]), size],
        };
        (strides, product([batch, heads, size + gap]).saturating_sub(gap))
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Loaded<P>, P::Error> {
        self.load_from(engine, platform, Data::fill)
    }

    /// Loads the inputs that `fill` writes, in place of [`Data::fill`].
    pub fn load_from<P: Platform>(
        &self,
        engine: Engine,
        platform: &P,
        fill: impl FnOnce(&mut Data<P>),
    ) -> Result<Loaded<P>, P::Error> {
        let call = self.call(engine, platform)?;
        Ok(Loaded { data: self.data(platform, fill)?, call })
    }

    /// The inputs alone.
    pub fn data<P: Platform>(
        &self,
        platform: &P,
        fill: impl FnOnce(&mut Data<P>),
    ) -> Result<Data<P>, P::Error> {
        let Shape { head_size, value_size, positions, batch, .. } = self.shape;
        let masks = self.mask_per_head.map_or(0, |own| if own { self.shape.heads() } else { 1 });
        let ranges = if let Sight::RandomRanges = self.sight { batch } else { 0 };
        let mut data = Data {
            case: *self,
            queries: platform.filled(0.0, self.rows(head_size).1)?,
            keys: Stored::new(self, self.storage[0], head_size, platform)?,
            values: Stored::new(self, self.storage[1], value_size, platform)?,
            mask: platform.filled(0.0, product([batch, masks, positions]))?,
            half_mask: platform
                .filled(0, product([batch, masks, positions, self.half_mask.into()]))?,
            sinks: platform.filled(0.0, if self.sinks { self.shape.heads() } else { 0 })?,
            ranges: platform.filled([0; 2], ranges)?,
            rows: platform.filled(0, if self.listed { positions } else { 0 })?,
            copy: 0,
        };
        fill(&mut data);
        for Stored { bytes, len, .. } in [&mut data.keys, &mut data.values] {
            repeat(bytes, *len, *len);
        }
        Ok(data)
    }

    /// The output and the working memory alone.
    pub fn call<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Call<P>, P::Error> {
        let each = self.shape.scratch_bytes(engine.cpu())?;
        let (stride, others) = (each.next_multiple_of(64), platform.threads() - 1);
        let others = if self.parts.is_some() { product([others, stride]) } else { 0 };
        Ok(Call {
            output: platform.filled(UNWRITTEN, self.rows(self.shape.value_size).1)?,
            scratch: platform.filled(POISON, others.saturating_add(each))?,
            stats: Stats::default(),
            layer: self.shape.on(engine.cpu())?,
            engine,
            stride,
        })
    }
}

/// The keys or the values. Each copy ends with its last row.
pub struct Stored<P: Platform> {
    /// The type of the values.
    pub element: Element,
    /// The values, in this machine's byte order.
    pub bytes: P::Buffer<u8>,
    /// The bytes in one copy.
    len: usize,
    strides: [usize; 2],
    head_size: usize,
}

impl<P: Platform> Stored<P> {
    fn new(
        case: &Attention,
        storage: Storage,
        head_size: usize,
        platform: &P,
    ) -> Result<Self, P::Error> {
        let (Shape { kv_heads, positions, .. }, element) = (case.shape, storage.element);
        let gap = storage.gap * CacheType::of(element).block_len;
        let pitch = head_size + gap;
        let strides = if storage.position_major {
            [product([kv_heads, pitch]), pitch]
        } else {
            [pitch, product([positions, pitch])]
        };
        let elements = product([positions, kv_heads, pitch]).saturating_sub(gap);
        let len = bytes_in(element, elements);
        let bytes = platform.filled(POISON, product([case.copies, len]))?;
        Ok(Self { element, bytes, len, strides, head_size })
    }

    /// The bytes of one row.
    #[must_use]
    pub fn place(&self, position: usize, head: usize) -> Range<usize> {
        let start = position * self.strides[0] + head * self.strides[1];
        bytes_in(self.element, start)..bytes_in(self.element, start + self.head_size)
    }

    /// The bytes of the first copy.
    pub fn first_copy(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }

    fn cache(&self, copy: usize) -> Cache<'_> {
        let bytes = &self.bytes[copy * self.len..][..self.len];
        Cache::from_bytes(self.element, bytes, self.strides[0], self.strides[1])
    }
}

fn bytes_in(element: Element, count: usize) -> usize {
    let CacheType { block_len, block_bytes, .. } = CacheType::of(element);
    product([count / block_len, block_bytes])
}

/// A case with its inputs.
pub struct Data<P: Platform> {
    /// The settings of the next call.
    pub case: Attention,
    /// The queries.
    pub queries: P::Buffer<f32>,
    /// The K cache.
    pub keys: Stored<P>,
    /// The V cache.
    pub values: Stored<P>,
    /// For each query, one row or a row for each head.
    pub mask: P::Buffer<f32>,
    /// The same as f16 bits, if the case asks for those.
    pub half_mask: P::Buffer<u16>,
    /// One for each head, or none.
    pub sinks: P::Buffer<f32>,
    /// What each query sees, with [`Sight::RandomRanges`].
    pub ranges: P::Buffer<[usize; 2]>,
    /// The row of the caches for each position, if the case lists them.
    pub rows: P::Buffer<i32>,
    /// The copy of the caches that the next call reads.
    copy: usize,
}

impl<P: Platform> Data<P> {
    /// Draws the queries, the keys, the values, the mask, the ranges, the hidden runs, the sinks and the rows.
    pub fn fill(&mut self) {
        let Attention { shape, numbers, seed, .. } = self.case;
        let rng = &mut Rng::new(seed);
        self.queries.fill_with(|| numbers[0].draw(rng));
        for (stored, numbers) in [(&mut self.keys, numbers[1]), (&mut self.values, numbers[2])] {
            for row in 0..shape.positions * shape.kv_heads {
                let place = stored.place(row / shape.kv_heads, row % shape.kv_heads);
                CacheType::of(stored.element).fill(numbers, rng, &mut stored.bytes[place]);
            }
        }
        numbers[3].fill_mask(rng, &mut self.mask);
        self.ranges.fill_with(|| {
            let end = rng.below(shape.positions + 1);
            [rng.below(end + 1), end]
        });
        for _ in 0..if self.case.hidden_runs { 3 } else { 0 } {
            let len = rng.below(shape.positions / 2 + 1);
            let start =
                rng.pick(&[0, shape.positions - len, shape.positions / 5, shape.positions / 2]);
            for row in self.mask.chunks_mut(shape.positions.max(1)) {
                row[start..][..len.saturating_sub(rng.below(3))].fill(f32::NEG_INFINITY);
            }
        }
        let rows_of_query = if self.case.mask_per_head == Some(true) { shape.heads() } else { 1 };
        for (index, row) in self.mask.chunks_mut(shape.positions.max(1)).enumerate() {
            // Each sequence has three queries in a row.
            let (query, sequences) = (index / rows_of_query, self.case.sequences);
            let others = row.iter_mut().zip((0..sequences).cycle());
            others.filter(|&(_, owner)| owner != query / 3 % sequences).for_each(|(bias, _)| {
                *bias = f32::NEG_INFINITY;
            });
        }
        for (half, bias) in self.half_mask.iter_mut().zip(&mut *self.mask) {
            let rounded = f16::from_f32_const(*bias);
            (*half, *bias) = (rounded.to_bits(), rounded.to_f32_const());
        }
        self.sinks.fill_with(|| 4.0 * numbers[3].draw(rng));
        let mut rest = &mut self.rows[..];
        while !rest.is_empty() {
            let len = rest.len().min(rng.pick(&[1, 1, 2, 7, 40, 300]));
            let (run, first) = (rest.split_off_mut(..len), rng.below(shape.positions - len + 1));
            let is_padding = rng.one_in(12);
            for (row, place) in run.into_iter().flatten().zip(first as i32..) {
                *row = if is_padding { -1 } else { place };
            }
        }
    }

    /// The mask's strides from query to query and from head to head, if there is one.
    #[must_use]
    pub fn mask_strides(&self) -> Option<[usize; 2]> {
        let (heads, positions) = (self.case.shape.heads(), self.case.shape.positions);
        Some(if self.case.mask_per_head? { [heads * positions, positions] } else { [positions, 0] })
    }

    /// The library's view of them.
    #[must_use]
    pub fn inputs(&self) -> Inputs<'_> {
        let (keys, values) = (self.keys.cache(self.copy), self.values.cache(self.copy));
        let mut inputs = Inputs::new(&self.queries, keys, values, self.case.shape.positions);
        inputs.visible = match self.case.sight {
            Sight::Fixed(visible) => visible,
            Sight::RandomRanges => Visible::Ranges(&self.ranges),
        };
        inputs.mask = self.mask_strides().map(|[query, head]| match self.case.half_mask {
            true => Mask::f16(&self.half_mask, query, head),
            false => Mask::new(&self.mask, query, head),
        });
        inputs.rows = self.case.listed.then_some(&self.rows);
        inputs.sinks = self.case.sinks.then_some(&self.sinks);
        let Shape { head_size, value_size, batch, .. } = self.case.shape;
        let [queries, output] = [head_size, value_size].map(|size| self.case.rows(size).0);
        inputs.strides = self.case.strided.then(|| Strides::new(batch, queries, output));
        (inputs.scale, inputs.soft_cap) = (self.case.scale, self.case.soft_cap);
        inputs.pruning = self.case.pruning;
        inputs
    }
}

/// What one engine writes.
pub struct Call<P: Platform> {
    /// The output of the last run.
    pub output: P::Buffer<f32>,
    /// Its statistics.
    pub stats: Stats,
    /// A piece for each thread, `stride` apart.
    pub scratch: P::Buffer<u8>,
    stride: usize,
    layer: attention::Attention,
    engine: Engine,
}

impl<P: Platform> Call<P> {
    /// Attends over `data`.
    pub fn run(&mut self, data: &Data<P>, platform: &P) -> Result<(), lowbit::Error> {
        let (inputs, output, scratch) = (&data.inputs(), &mut *self.output, &mut *self.scratch);
        self.stats = match (self.engine, data.case.parts) {
            (Engine::Reference, _) => self.layer.reference(inputs, output, scratch)?,
            (Engine::Tier(_), None) => self.layer.run(inputs, output, scratch)?,
            (Engine::Tier(_), Some(parts)) => {
                let mut jobs = self.layer.job(inputs, output)?.split(parts).peekable();
                let (mut total, mut outcome) = (Stats::default(), Ok(()));
                while jobs.peek().is_some() {
                    platform.share(
                        scratch.chunks_mut(self.stride).zip(&mut jobs),
                        |(scratch, job): (_, Job<'_>)| job.run(scratch),
                        |stats| outcome = outcome.and(stats.map(|stats| total.merge(stats))),
                    );
                }
                outcome.map(|()| total)?
            }
        };
        Ok(())
    }
}

/// A call with its inputs.
pub struct Loaded<P: Platform> {
    data: Data<P>,
    call: Call<P>,
}

impl<P: Platform> Run<P> for Loaded<P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        self.call.run(&self.data, platform)?;
        self.data.copy = (self.data.copy + 1) % self.data.case.copies;
        Ok(())
    }

    fn output(&self) -> &[f32] {
        &self.call.output
    }

    fn scratch_bytes(&self) -> usize {
        self.call.scratch.len()
    }

    fn rest(&self, word: &mut dyn FnMut(u32)) {
        let Stats { visible, kept, dropped_mass, .. } = self.call.stats;
        [visible as u32, kept as u32, canonical(dropped_mass)].into_iter().for_each(word);
    }

    fn kept(&self) -> Option<f64> {
        Some(self.call.stats.kept as f64 / self.call.stats.visible as f64)
    }
}
