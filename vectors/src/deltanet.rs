//! The case of the gated delta rule.

use lowbit::Cpu;
use lowbit::deltanet::{self, Grouping, Inputs, Job};

use crate::bits::canonical;
use crate::case::{POISON, product};
use crate::{Engine, Error, Numbers, Platform, Recipe, Rng, Run, UNWRITTEN};

/// The most cells of state that a random case takes through a token, summed over its tokens.
const WORK: usize = 1 << 17;

/// A call of the gated delta rule.
#[derive(Clone, Copy, Debug)]
pub struct DeltaNet {
    /// The heads that have a state.
    pub heads: usize,
    /// Those that have a query and a key.
    pub key_heads: usize,
    /// The values in a key.
    pub key_size: usize,
    /// The values in a value.
    pub value_size: usize,
    /// The number of tokens.
    pub tokens: usize,
    /// Whether each channel has a decay of its own, rather than each head.
    pub per_channel: bool,
    /// The typical size of the logarithm of a decay.
    pub forgetting: f32,
    /// Which heads share a key.
    pub grouping: Grouping,
    /// The unused floats after each token's queries, keys and values.
    pub gap: usize,
    /// The kind of the inputs, and of the first state.
    pub numbers: Numbers,
    /// What they are drawn from.
    pub seed: u64,
    /// The parts that the call is split into, if it is split.
    pub parts: Option<usize>,
}

impl DeltaNet {
    /// A slow decay for each head, on Gaussian numbers with no gaps.
    #[must_use]
    pub fn new(
        [heads, key_heads]: [usize; 2],
        [key_size, value_size]: [usize; 2],
        tokens: usize,
    ) -> Self {
        let (per_channel, gap, parts) = Default::default();
        let (forgetting, numbers, seed) = (0.1, Numbers::Gaussian, 1);
        Self {
            heads,
            key_heads,
            key_size,
            value_size,
            tokens,
            per_channel,
            forgetting,
            grouping: Grouping::Tiled,
            gap,
            numbers,
            seed,
            parts,
        }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'_>) -> Result<Self, Error> {
        let heads = [recipe.value("heads")?, recipe.value("key-heads")?];
        let sizes = [recipe.value("key-size")?, recipe.value("value-size")?];
        Ok(Self {
            per_channel: recipe.value("per-channel")?,
            forgetting: recipe.value("forgetting")?,
            grouping: match recipe.text("grouping")? {
                "tiled" => Grouping::Tiled,
                "adjacent" => Grouping::Adjacent,
                _ => return Err(Error::Grammar("grouping")),
            },
            numbers: recipe.value("numbers")?,
            seed: recipe.value("seed")?,
            ..Self::new(heads, sizes, recipe.value("tokens")?)
        })
    }

    /// A case with every setting drawn at random.
    pub fn random(rng: &mut Rng) -> Self {
        let key_heads = rng.within(1..=3);
        let heads = key_heads * rng.within(1..=3);
        let key_size = 16 * rng.pick(&[1, 1, 2, 3, 4, 6, 8, 17, 32]);
        let value_size = 16 * rng.within(1..=(WORK / 32 / heads / key_size).clamp(1, 9));
        let tokens =
            rng.pick(&[0, 1, 1, 1, 2, 7, 8, 9, 30]).min(WORK / (heads * key_size * value_size));
        Self {
            per_channel: rng.one_in(2),
            forgetting: rng.pick(&[0.0, 0.01, 0.1, 1.0, 20.0]),
            grouping: rng.pick(&[Grouping::Tiled, Grouping::Adjacent]),
            gap: rng.pick(&[0, 0, 1, 7]),
            numbers: Numbers::ALL[rng.below(5).saturating_sub(1)],
            seed: rng.bits(),
            parts: rng.pick(&[None, None, Some(1), Some(2), Some(5)]),
            ..Self::new([heads, key_heads], [key_size, value_size], tokens)
        }
    }

    /// The library's layer of this shape.
    pub fn on(&self, cpu: Cpu) -> Result<deltanet::DeltaNet, lowbit::Error> {
        deltanet::DeltaNet::new(cpu, self.heads, self.key_heads, self.key_size, self.value_size)
    }

    fn strides(&self) -> [usize; 3] {
        let keys = self.key_heads * self.key_size;
        [keys, keys, self.heads * self.value_size].map(|width| width + self.gap)
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Loaded<P>, P::Error> {
        self.load_from(engine, platform, |loaded| loaded.fill())
    }

    /// Loads the inputs that `fill` writes over zeros, in place of [`Loaded::fill`].
    pub fn load_from<P: Platform>(
        &self,
        engine: Engine,
        platform: &P,
        fill: impl FnOnce(&mut Loaded<P>),
    ) -> Result<Loaded<P>, P::Error> {
        let layer = self.on(engine.cpu())?;
        let threads = if self.parts.is_some() { platform.threads() } else { 1 };
        let [queries, keys, values] = self.strides().map(|stride| {
            platform.filled(0.0, product([self.tokens, stride]).saturating_sub(self.gap))
        });
        let decays = if self.per_channel { self.key_size } else { 1 };
        let mut loaded = Loaded {
            queries: queries?,
            keys: keys?,
            values: values?,
            log_decays: platform.filled(0.0, product([self.tokens, self.heads, decays]))?,
            betas: platform.filled(0.0, product([self.tokens, self.heads]))?,
            state: platform.filled(0.0, layer.state_len())?,
            output: platform
                .filled(UNWRITTEN, product([self.tokens, self.heads, self.value_size]))?,
            scratch: platform.filled(POISON, product([threads, layer.scratch_bytes()]))?,
            case: *self,
            layer,
            engine,
        };
        fill(&mut loaded);
        Ok(loaded)
    }
}

/// A call with its inputs. Each run goes on from the state that the last one left.
#[allow(missing_docs, reason = "the buffers are the library's arguments of these names")]
pub struct Loaded<P: Platform> {
    pub queries: P::Buffer<f32>,
    pub keys: P::Buffer<f32>,
    pub values: P::Buffer<f32>,
    pub log_decays: P::Buffer<f32>,
    pub betas: P::Buffer<f32>,
    pub state: P::Buffer<f32>,
    output: P::Buffer<f32>,
    scratch: P::Buffer<u8>,
    case: DeltaNet,
    layer: deltanet::DeltaNet,
    engine: Engine,
}

impl<P: Platform> Loaded<P> {
    /// Draws the queries, the keys, the values, the state, the decays and the betas. An ordinary key has
    /// a length of about 1.
    pub fn fill(&mut self) {
        let DeltaNet { key_size, forgetting, numbers, seed, .. } = self.case;
        let (rng, unit) = (&mut Rng::new(seed), 1.0 / (key_size.isqrt() + 1) as f32);
        self.queries.fill_with(|| numbers.draw(rng));
        self.keys.fill_with(|| unit * numbers.draw(rng));
        self.values.fill_with(|| numbers.draw(rng));
        self.state.fill_with(|| numbers.draw(rng));
        self.log_decays.fill_with(|| -forgetting * numbers.draw(rng).abs());
        self.betas.fill_with(|| rng.below(9) as f32 / 8.0);
    }
}

impl<P: Platform> Run<P> for Loaded<P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        let mut inputs =
            Inputs::new(&self.queries, &self.keys, &self.values, &self.log_decays, &self.betas);
        inputs.grouping = self.case.grouping;
        inputs.token_strides = (self.case.gap > 0).then(|| self.case.strides());
        let (layer, state, output) = (self.layer, &mut *self.state, &mut *self.output);
        Ok(match (self.engine, self.case.parts) {
            (Engine::Reference, _) => layer.reference(&inputs, state, output),
            (Engine::Tier(_), None) => layer.run(&inputs, state, output, &mut self.scratch),
            (Engine::Tier(_), Some(parts)) => {
                let (mut jobs, mut outcome) =
                    (layer.job(&inputs, state, output)?.split(parts).peekable(), Ok(()));
                while jobs.peek().is_some() {
                    platform.share(
                        self.scratch.chunks_mut(layer.scratch_bytes()).zip(&mut jobs),
                        |(scratch, job): (_, Job<'_>)| job.run(scratch),
                        |result| outcome = outcome.and(result),
                    );
                }
                outcome
            }
        }?)
    }

    fn output(&self) -> &[f32] {
        &self.output
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.len()
    }

    fn rest(&self, word: &mut dyn FnMut(u32)) {
        self.state.iter().copied().map(canonical).for_each(word);
    }
}
