//! The case of a router: the product by its float weights, then each token's choice of experts.

use half::{bf16, f16};
use lowbit::experts::{Choice, FloatMatrix, FloatType};
use lowbit::experts::{Router, Scoring, SlotCache, reference};

use crate::bits::canonical;
use crate::case::{JUNK, product};
use crate::{Engine, Error, Numbers, Platform, Recipe, Rng, Run, UNWRITTEN};

/// The most experts that a token uses.
const MAX_USED: usize = 16;

/// A batch of tokens, routed one after the other with a bias toward the experts that they leave resident.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    /// The type of the router's weights.
    pub ty: FloatType,
    /// The settings, whose selection bias does not count. The matrix has a row for each expert. If none
    /// is used, there is only the product.
    pub router: Router<'static>,
    /// Whether there is a selection bias.
    pub biased: bool,
    /// The slots of the cache.
    pub slots: usize,
    /// The length of a hidden state.
    pub cols: usize,
    /// The number of tokens.
    pub batch: usize,
    /// The kind of weights and hidden states.
    pub numbers: Numbers,
    /// Draws them.
    pub seed: u64,
    /// The parts that the product is split into, if it is.
    pub parts: Option<usize>,
}

impl Experts {
    /// The product alone, of Gaussian numbers.
    #[must_use]
    pub fn new(ty: FloatType, [rows, cols, batch]: [usize; 3]) -> Self {
        let (router, numbers) = (Router::new(rows, 0), Numbers::Gaussian);
        Self { ty, router, biased: false, slots: 1, cols, batch, numbers, seed: 0, parts: None }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'_>) -> Result<Self, Error> {
        let name = recipe.text("type")?;
        let ty =
            *FloatType::ALL.iter().find(|ty| ty.name() == name).ok_or(Error::Grammar("type"))?;
        let shape = [recipe.value("experts")?, recipe.value("cols")?, recipe.value("batch")?];
        let mut case = Self::new(ty, shape);
        (case.biased, case.slots) = (recipe.value("biased")?, recipe.value("slots")?);
        (case.numbers, case.seed) = (recipe.value("numbers")?, recipe.value("seed")?);
        let router = &mut case.router;
        router.scoring = match recipe.text("scoring")? {
            "softmax" => Scoring::Softmax,
            "sigmoid" => Scoring::Sigmoid,
            _ => return Err(Error::Grammar("scoring")),
        };
        (router.groups, router.groups_used) = (recipe.value("groups")?, recipe.value("open")?);
        (router.used, router.normalize) = (recipe.value("used")?, recipe.value("normalize")?);
        (router.scale, router.resident_bias) = (recipe.value("scale")?, recipe.value("favour")?);
        if router.used > MAX_USED { Err(Error::Grammar("used")) } else { Ok(case) }
    }

    /// Any type, shape and settings.
    pub fn random(rng: &mut Rng) -> Self {
        let (groups, size) = (rng.pick(&[1, 1, 2, 5]), rng.within(1..=13));
        let cols = if rng.one_in(2) { rng.within(1..=100) } else { 16 * rng.within(1..=12) };
        let shape = [groups * size, cols, rng.within(1..=11)];
        let mut case = Self::new(rng.pick(FloatType::ALL), shape);
        (case.biased, case.slots) = (rng.one_in(2), rng.within(1..=groups * size));
        (case.numbers, case.seed) = (rng.pick(&Numbers::ALL), rng.bits());
        case.parts = rng.one_in(2).then(|| rng.below(7));
        let router = &mut case.router;
        (router.groups, router.groups_used) = (groups, rng.within(1..=groups));
        router.used = rng.within(1..=MAX_USED.min(router.groups_used * size));
        router.scoring = rng.pick(&[Scoring::Softmax, Scoring::Sigmoid]);
        (router.normalize, router.scale) = (rng.one_in(2), rng.pick(&[1.0, 2.5]));
        router.resident_bias = rng.pick(&[0.0, 0.01, 0.3]);
        case
    }

    /// The lengths of the weights, the hidden states and the selection bias.
    #[must_use]
    pub fn lengths(&self) -> [usize; 3] {
        let rows = self.router.experts;
        let bias = if self.biased { rows } else { 0 };
        [product([rows, self.cols, self.ty.bytes()]), product([self.batch, self.cols]), bias]
    }

    /// Draws the inputs. The hidden states are scaled down, or a softmax would have one winner.
    pub fn fill(&self, weights: &mut [u8], hidden: &mut [f32], bias: &mut [f32]) {
        let rng = &mut Rng::new(self.seed);
        for bytes in weights.chunks_exact_mut(self.ty.bytes()) {
            let value = self.numbers.draw(rng);
            match self.ty {
                FloatType::F16 => bytes.copy_from_slice(&f16::from_f32_const(value).to_le_bytes()),
                FloatType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                _ => bytes.copy_from_slice(&value.to_le_bytes()),
            }
        }
        hidden.fill_with(|| self.numbers.draw(rng) / 8.0);
        bias.fill_with(|| rng.pick(&[-0.125, 0.0, 0.0, 0.125]));
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Loaded<P>, P::Error> {
        let ([weights, hidden, bias], rows) = (self.lengths(), self.router.experts);
        let is_routed = self.router.used > 0;
        let cache = if is_routed { SlotCache::storage_bytes(rows, self.slots)? } else { 0 };
        let mut loaded = Loaded::<P> {
            case: *self,
            engine,
            weights: platform.filled(0, weights)?,
            hidden: platform.filled(0.0, hidden)?,
            bias: platform.filled(0.0, bias)?,
            logits: platform.filled(UNWRITTEN, product([self.batch, rows]))?,
            scores: platform.filled(UNWRITTEN, rows)?,
            cache: platform.filled(JUNK, cache)?,
            choices: platform.filled([0; 2], product([self.batch, self.router.used]))?,
        };
        self.fill(&mut loaded.weights, &mut loaded.hidden, &mut loaded.bias);
        Ok(loaded)
    }
}

/// A router with its inputs.
pub struct Loaded<P: Platform> {
    case: Experts,
    engine: Engine,
    weights: P::Buffer<u8>,
    hidden: P::Buffer<f32>,
    bias: P::Buffer<f32>,
    logits: P::Buffer<f32>,
    scores: P::Buffer<f32>,
    cache: P::Buffer<u8>,
    /// Each one's expert and the bits of its weight; zeros for a token with a logit that is not finite.
    choices: P::Buffer<[u32; 2]>,
}

impl<P: Platform> Loaded<P> {
    fn multiply(&mut self, platform: &P) -> Result<(), lowbit::Error> {
        let Self { case: Experts { ty, router, cols, parts, .. }, engine, .. } = *self;
        let (weights, hidden, logits) = (&*self.weights, &*self.hidden, &mut *self.logits);
        let Engine::Tier(cpu) = engine else {
            return reference::mul(ty, router.experts, cols, weights, hidden, logits);
        };
        let matrix = FloatMatrix::new(cpu, ty, router.experts, cols, weights)?;
        let Some(parts) = parts else { return matrix.mul(hidden, logits) };
        let product = matrix.product(hidden, logits, router.experts)?;
        platform.share(product.split(parts), lowbit::Product::run, drop);
        Ok(())
    }

    fn route(&mut self) -> Result<(), lowbit::Error> {
        let mut router: Router<'_> = self.case.router;
        router.selection_bias = &self.bias;
        let mut cache = SlotCache::new(router.experts, self.case.slots, &mut *self.cache)?;
        let choices = &mut [Choice::default(); MAX_USED][..router.used];
        let kept = self.choices.chunks_mut(router.used);
        for (logits, kept) in self.logits.chunks(router.experts).zip(kept) {
            if logits.iter().any(|logit| !logit.is_finite()) {
                continue;
            }
            let (scores, view) = (&mut *self.scores, Some(cache.view()));
            scores.copy_from_slice(logits);
            match self.engine {
                Engine::Tier(cpu) => router.route(cpu, scores, view, choices)?,
                Engine::Reference => reference::route(&router, scores, view, choices)?,
            }
            cache.record(choices)?;
            for (kept, choice) in kept.iter_mut().zip(&*choices) {
                *kept = [choice.expert, canonical(choice.weight)];
            }
        }
        Ok(())
    }
}

impl<P: Platform> Run<P> for Loaded<P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        self.multiply(platform)?;
        if self.case.router.used > 0 {
            self.route()?;
        }
        Ok(())
    }

    fn output(&self) -> &[f32] {
        &self.logits
    }

    fn scratch_bytes(&self) -> usize {
        self.cache.len()
    }

    fn rest(&self, word: &mut dyn FnMut(u32)) {
        self.choices.as_flattened().iter().copied().for_each(word);
    }
}
