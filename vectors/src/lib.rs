//! Input recipes for the lowbit kernels, and the output bits that every CPU must give.
//!
//! The recipes are compiled in and need neither `std` nor an allocator. `README.md` has their grammar.
//! Each becomes a case of one kind of kernel, which [`Run`]s on any [`Platform`]. The property tests and
//! the harness make their own cases of the same types.
//!
//! ```
//! let mut buffer = [0; lowbit_vectors::BUFFER_BYTES];
//! for vector in lowbit_vectors::all() {
//!     vector.check(lowbit::Cpu::detect(), &mut buffer)?;
//! }
//! # Ok::<(), lowbit_vectors::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]
// Loaded cases are made of a platform's buffers, which need not print.
#![allow(missing_debug_implementations)]

mod arena;
pub mod attention;
mod bits;
mod caches;
mod case;
pub mod deltanet;
mod error;
pub mod experts;
mod generate;
pub mod head;
pub mod matmul;
mod numbers;
pub mod ops;
mod recipe;
mod rng;

use core::fmt;

pub use bytemuck::Pod;
use lowbit::Cpu;

pub use arena::Arena;
pub use attention::Attention;
pub use bits::{Bits, first_difference};
pub use caches::CacheType;
pub use case::{Engine, Platform, Run, UNWRITTEN};
pub use deltanet::DeltaNet;
pub use error::Error;
pub use experts::Experts;
pub use generate::{Input, Weights};
pub use head::Head;
use matmul::Loading;
pub use matmul::Matmul;
pub use numbers::Numbers;
pub use ops::Ops;
pub use recipe::Recipe;
pub use rng::Rng;

/// A buffer of this size, at any alignment, runs every vector on every tier.
pub const BUFFER_BYTES: usize = 64 << 10;

/// The first line of every data file. Its number changes with the grammar or a generator.
pub const HEADER: &str = "lowbit-vectors 1";

/// The name and the text of each file in `data/`.
pub const FILES: &[(&str, &str)] = &[
    ("matmul.txt", include_str!("../data/matmul.txt")),
    ("attention.txt", include_str!("../data/attention.txt")),
    ("attention-options.txt", include_str!("../data/attention-options.txt")),
    ("deltanet.txt", include_str!("../data/deltanet.txt")),
    ("head.txt", include_str!("../data/head.txt")),
    ("experts.txt", include_str!("../data/experts.txt")),
    ("ops.txt", include_str!("../data/ops.txt")),
];

/// Every vector.
pub fn all() -> impl Iterator<Item = Vector<'static>> + Clone {
    FILES.iter().flat_map(|(_, text)| text.lines().skip(1).filter_map(Vector::from_line))
}

/// One line of a data file: a recipe, and the bits that it must give. It prints as its recipe.
#[derive(Clone, Copy, Debug)]
pub struct Vector<'a> {
    recipe: Recipe<'a>,
    expected: &'a str,
}

impl<'a> Vector<'a> {
    /// `None` for a blank line or a comment. Any other fault shows when the vector runs.
    #[must_use]
    pub fn from_line(line: &'a str) -> Option<Self> {
        let (recipe, expected) = line.split_once(" => ").unwrap_or((line, ""));
        let is_vector = !line.trim().is_empty() && !line.starts_with('#');
        is_vector.then_some(Self { recipe: Recipe::new(recipe), expected })
    }

    /// The name of a matmul kernel, or one such as `attention` or `head`.
    #[must_use]
    pub fn kernel(&self) -> &'a str {
        self.recipe.kernel()
    }

    /// How the inputs are made.
    #[must_use]
    pub fn recipe(&self) -> Recipe<'a> {
        self.recipe
    }

    /// The bits that the data file expects.
    ///
    /// # Errors
    ///
    /// [`Error::Grammar`] if the line has none.
    pub fn expected(&self) -> Result<Bits, Error> {
        self.expected.parse()
    }

    /// Runs the recipe on `cpu`'s tier and compares the bits.
    ///
    /// # Errors
    ///
    /// [`Error::Mismatch`] if they differ; any other if the recipe could not run.
    pub fn check(&self, cpu: Cpu, buffer: &mut [u8]) -> Result<(), Error> {
        let (expected, engine) = (self.expected()?, Engine::Tier(cpu));
        let mut check = |loading| match self.run(engine, loading, buffer)? {
            actual if actual == expected => Ok(()),
            actual => Err(Error::Mismatch { expected, actual }),
        };
        match self.kernel().parse() {
            Ok(kernel) => Loading::forms(kernel).try_for_each(check),
            Err(_) => check(Loading::InPlace),
        }
    }

    /// The bits that the kernel's reference gives.
    ///
    /// # Errors
    ///
    /// Any but [`Error::Mismatch`], if the recipe could not run.
    pub fn reference(&self, buffer: &mut [u8]) -> Result<Bits, Error> {
        self.run(Engine::Reference, Loading::Raw, buffer)
    }

    fn run(&self, engine: Engine, loading: Loading, buffer: &mut [u8]) -> Result<Bits, Error> {
        let (arena, recipe) = (&Arena::new(buffer), self.recipe);
        let loaded: &mut dyn Run<_> = match self.kernel() {
            "attention" => &mut Attention::parse(recipe)?.load(engine, arena)?,
            "deltanet" => &mut DeltaNet::parse(recipe)?.load(engine, arena)?,
            "experts" => &mut Experts::parse(recipe)?.load(engine, arena)?,
            "ops" => &mut Ops::parse(recipe)?.load(engine, arena)?,
            "head" => &mut Head::parse(recipe)?.load(engine, arena)?,
            _ => &mut Matmul { loading, ..Matmul::parse(recipe)? }.load(engine, arena)?,
        };
        loaded.run(arena).map(|()| loaded.bits())
    }
}

impl fmt::Display for Vector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.recipe.fmt(f)
    }
}
