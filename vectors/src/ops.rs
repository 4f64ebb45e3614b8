//! The case of an operator: a batch of rows, each copied to the output and changed there.

use core::{fmt, str::FromStr};

use lowbit::Outputs;
use lowbit::ops::{self, Function, Norm, Pairing, Ramp, Rope, reference};

use crate::case::product;
use crate::{Engine, Error, Numbers, Platform, Recipe, Rng, Run, UNWRITTEN};

/// The epsilon of every norm.
pub const EPSILON: f32 = 1e-5;
/// The factor of `scale`, and that on the scores of `softmax`.
pub const FACTOR: f32 = 0.3;
/// The rows that share a position in RoPE.
pub const HEADS: usize = 8;
/// The most values in a head.
const MAX_HEAD: usize = 640;
/// The names of the ramps, in the order of their numbers in the C interface.
pub const RAMPS: [(&str, Ramp); 4] = [
    ("none", Ramp::None),
    ("yarn", Ramp::Yarn),
    ("unrounded-yarn", Ramp::UnroundedYarn),
    ("llama3", Ramp::Llama3),
];

/// An operator of `lowbit::ops`. It prints as, and parses from, its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the operator of that name")]
pub enum Operator {
    Apply(Function),
    Gate(Function),
    Normalize(Norm),
    Rotate(Pairing),
    Softmax,
    Sum,
    Convolve,
    Add,
    Multiply,
    Scale,
}

impl Operator {
    /// Those that have a name. Any function can be a gate, but models use these two.
    pub const NAMED: [(&str, Self); 21] = [
        ("rms_norm", Self::Normalize(Norm::Rms)),
        ("layer_norm", Self::Normalize(Norm::Layer)),
        ("l2_norm", Self::Normalize(Norm::L2)),
        ("rope", Self::Rotate(Pairing::Adjacent)),
        ("rope_halves", Self::Rotate(Pairing::Halves)),
        ("swiglu", Self::Gate(Function::Silu)),
        ("geglu", Self::Gate(Function::Gelu)),
        ("silu", Self::Apply(Function::Silu)),
        ("gelu", Self::Apply(Function::Gelu)),
        ("gelu_erf", Self::Apply(Function::GeluErf)),
        ("gelu_quick", Self::Apply(Function::GeluQuick)),
        ("sigmoid", Self::Apply(Function::Sigmoid)),
        ("tanh", Self::Apply(Function::Tanh)),
        ("softplus", Self::Apply(Function::Softplus)),
        ("exp", Self::Apply(Function::Exp)),
        ("softmax", Self::Softmax),
        ("sum", Self::Sum),
        ("convolve", Self::Convolve),
        ("add", Self::Add),
        ("multiply", Self::Multiply),
        ("scale", Self::Scale),
    ];
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMED.iter().find(|named| named.1 == *self).map_or("gate", |named| named.0))
    }
}

impl FromStr for Operator {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::NAMED.iter().find(|named| named.0.eq_ignore_ascii_case(name));
        found.map(|named| named.1).ok_or(Error::Grammar("op"))
    }
}

/// A call of an operator on each row. For a convolution, the rows are tokens and the columns are channels.
#[derive(Clone, Copy, Debug)]
pub struct Ops {
    /// The operator.
    pub operator: Operator,
    /// The number of rows.
    pub rows: usize,
    /// The values in each.
    pub cols: usize,
    /// The kind of the inputs.
    pub numbers: Numbers,
    /// A factor on the values.
    pub spread: f32,
    /// What they are drawn from.
    pub seed: u64,
    /// For a convolution.
    pub taps: usize,
    /// For a softmax: whether it has a sink, of 1.
    pub sink: bool,
    /// For RoPE. With any ramp the context is stretched, and the pairs have divisors.
    pub ramp: Ramp,
    /// For RoPE: that of the first [`HEADS`] rows.
    pub position: i32,
    /// The parts that the rows are split into, if they are split.
    pub parts: Option<usize>,
}

impl Ops {
    /// Gaussian numbers, four taps, no sink, and plain RoPE from position 1,000 on.
    #[must_use]
    pub fn new(operator: Operator, rows: usize, cols: usize) -> Self {
        let (numbers, ramp, parts) = (Numbers::Gaussian, Ramp::None, None);
        Self {
            operator,
            rows,
            cols,
            numbers,
            spread: 1.0,
            seed: 1,
            taps: 4,
            sink: false,
            ramp,
            position: 1000,
            parts,
        }
    }

    /// Reads a recipe's fields.
    pub fn parse(recipe: Recipe<'_>) -> Result<Self, Error> {
        let mut case = Self::new(recipe.value("op")?, recipe.value("rows")?, recipe.value("cols")?);
        (case.numbers, case.spread) = (recipe.value("numbers")?, recipe.value("spread")?);
        case.seed = recipe.value("seed")?;
        match case.operator {
            Operator::Convolve => case.taps = recipe.value("taps")?,
            Operator::Softmax => case.sink = recipe.value("sink")?,
            Operator::Rotate(_) => {
                let name = recipe.text("ramp")?;
                case.ramp =
                    RAMPS.iter().find(|ramp| ramp.0 == name).ok_or(Error::Grammar("ramp"))?.1;
                case.position = recipe.value("position")?;
            }
            _ => {}
        }
        Ok(case)
    }

    /// A case with every setting drawn at random.
    pub fn random(rng: &mut Rng) -> Self {
        let mut operator = rng.pick(&Operator::NAMED).1;
        if let Operator::Gate(function) = &mut operator {
            *function = rng.pick(Function::ALL);
        }
        Self::random_of(operator, rng)
    }

    /// The same for one operator.
    pub fn random_of(operator: Operator, rng: &mut Rng) -> Self {
        let most = rng.pick(&[20, 80, 80, 1300]);
        let (rows, cols) = match operator {
            Operator::Rotate(_) => (rng.within(1..=20), 2 * rng.within(1..=most.min(MAX_HEAD / 2))),
            Operator::Convolve => (rng.pick(&[1, 1, 2, 5, 70]), rng.within(1..=most.min(80))),
            _ => (rng.within(1..=4), rng.within(1..=most)),
        };
        Self {
            numbers: rng.pick(&Numbers::ALL),
            spread: rng.pick(&[1.0, 1.0, 0.1, 5.0, 60.0, 1e-19, 1e-38, 1e19]),
            seed: rng.bits(),
            taps: rng.pick(&[1, 2, 3, 4, 4, 9, ops::MAX_TAPS]),
            sink: rng.one_in(2),
            ramp: rng.pick(&RAMPS).1,
            position: rng.within(0..=140_000) as i32 - 1000,
            parts: rng.pick(&[None, None, Some(2), Some(5)]),
            ..Self::new(operator, rows, cols)
        }
    }

    /// The settings of RoPE.
    #[must_use]
    pub fn rope(&self) -> Rope {
        let mut rope = Rope::new(10_000.0);
        if self.ramp != Ramp::None {
            (rope.ramp, rope.factor, rope.original) = (self.ramp, 4.0, 2048.0);
        }
        rope
    }

    /// The lengths of the values, of the other operand, and of one row of the output.
    #[must_use]
    pub fn lengths(&self) -> [usize; 3] {
        let Self { rows, cols, taps, .. } = *self;
        let all = product([rows, cols]);
        match self.operator {
            Operator::Convolve => {
                [product([rows + taps.saturating_sub(1), cols]), product([taps, cols]), cols]
            }
            Operator::Gate(_) | Operator::Softmax | Operator::Add | Operator::Multiply => {
                [all, all, cols]
            }
            Operator::Rotate(_) if self.ramp != Ramp::None => [all, cols / 2, cols],
            Operator::Sum => [all, 0, 1],
            _ => [all, 0, cols],
        }
    }

    /// Draws the values, and then the other operand: `up`, a mask, the divisors or the taps.
    pub fn fill(&self, values: &mut [f32], other: &mut [f32]) {
        let rng = &mut Rng::new(self.seed);
        values.fill_with(|| self.spread * self.numbers.draw(rng));
        match self.operator {
            Operator::Softmax => self.numbers.fill_mask(rng, other),
            Operator::Rotate(_) => other.fill_with(|| rng.within(4..=32) as f32 / 4.0),
            _ => other.fill_with(|| self.numbers.draw(rng)),
        }
    }

    /// Loads the inputs that it draws.
    pub fn load<P: Platform>(&self, engine: Engine, platform: &P) -> Result<Loaded<P>, P::Error> {
        let [values, other, width] = self.lengths();
        if self.cols == 0 || matches!(self.operator, Operator::Rotate(_)) && self.cols > MAX_HEAD {
            return Err(lowbit::Error::Invalid {
                what: "a row needs a value, and a head may have 640",
            }
            .into());
        }
        let (mut values, mut other) = (platform.filled(0.0, values)?, platform.filled(0.0, other)?);
        self.fill(&mut values, &mut other);
        let output = platform.filled(UNWRITTEN, product([self.rows, width]))?;
        Ok(Loaded { case: *self, engine, values, other, output })
    }
}

/// A call with its inputs.
pub struct Loaded<P: Platform> {
    case: Ops,
    engine: Engine,
    /// What the operator changes.
    pub values: P::Buffer<f32>,
    /// Its other operand.
    pub other: P::Buffer<f32>,
    output: P::Buffer<f32>,
}

/// Calls an operator, or its reference.
macro_rules! call {
    ($engine:expr, $name:ident($($argument:expr),*)) => {
        match $engine {
            Engine::Tier(cpu) => ops::$name(cpu, $($argument),*),
            Engine::Reference => reference::$name($($argument),*),
        }
    };
}

/// Computes the rows of `output`, of which the first is row `first` of the case.
fn run_rows(
    case: &Ops,
    engine: Engine,
    [values, other]: [&[f32]; 2],
    first: usize,
    output: &mut [f32],
) -> Result<(), lowbit::Error> {
    let (cols, width) = (case.cols, case.lengths()[2]);
    let (mut speeds, mut angles) = ([0.0; MAX_HEAD / 2], [0.0; MAX_HEAD]);
    for (index, row) in (first..).zip(output.chunks_mut(width)) {
        let input = &values[index * cols..][..cols];
        let second = || &other[index * cols..][..cols];
        row.copy_from_slice(&input[..width]);
        match (case.operator, engine) {
            (Operator::Apply(function), _) => call!(engine, apply(function, row)),
            (Operator::Gate(function), _) => call!(engine, gate(function, row, second()))?,
            (Operator::Normalize(norm), _) => call!(engine, normalize(norm, EPSILON, row))?,
            (Operator::Softmax, _) => {
                call!(engine, softmax(row, FACTOR, Some(second()), case.sink.then_some(1.0)))?
            }
            (Operator::Sum, _) => row[0] = call!(engine, sum(input)),
            (Operator::Rotate(pairing), _) => {
                let (rope, speeds, angles) =
                    (case.rope(), &mut speeds[..cols / 2], &mut angles[..cols]);
                if index == first {
                    rope.speeds(Some(other).filter(|divisors| !divisors.is_empty()), speeds)?;
                }
                if index == first || index.is_multiple_of(HEADS) {
                    ops::angles(
                        speeds,
                        case.position.wrapping_add((index / HEADS) as i32),
                        rope.gain(),
                        angles,
                    )?;
                }
                call!(engine, rotate(pairing, angles, row))?;
            }
            (Operator::Add, Engine::Tier(cpu)) => ops::add(cpu, row, second())?,
            (Operator::Multiply, Engine::Tier(cpu)) => ops::multiply(cpu, row, second())?,
            (Operator::Scale, Engine::Tier(cpu)) => ops::scale(cpu, row, FACTOR),
            (Operator::Add, _) => {
                row.iter_mut().zip(second()).for_each(|(value, other)| *value += other)
            }
            (Operator::Multiply, _) => {
                row.iter_mut().zip(second()).for_each(|(value, other)| *value *= other)
            }
            (Operator::Scale, _) => row.iter_mut().for_each(|value| *value *= FACTOR),
            (Operator::Convolve, _) => unreachable!("it is not computed by rows"),
        }
    }
    Ok(())
}

impl<P: Platform> Run<P> for Loaded<P> {
    fn run(&mut self, platform: &P) -> Result<(), P::Error> {
        let (case, engine, inputs) = (&self.case, self.engine, [&*self.values, &*self.other]);
        let (output, [values, taps]) = (&mut *self.output, inputs);
        if case.operator == Operator::Convolve {
            return Ok(match engine {
                Engine::Tier(cpu) => {
                    ops::convolve(cpu, case.taps, taps, values, Outputs::new(output, case.cols))
                }
                Engine::Reference => reference::convolve(case.taps, taps, values, output),
            }?);
        }
        let (rows, mut outcome) = (case.rows.div_ceil(case.parts.unwrap_or(1)).max(1), Ok(()));
        platform.share(
            output.chunks_mut(rows * case.lengths()[2]).enumerate(),
            |(part, output)| run_rows(case, engine, inputs, part * rows, output),
            |result| outcome = outcome.and(result),
        );
        Ok(outcome?)
    }

    fn output(&self) -> &[f32] {
        &self.output
    }

    fn scratch_bytes(&self) -> usize {
        0
    }
}
