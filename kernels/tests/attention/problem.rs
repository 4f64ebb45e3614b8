//! The inputs of a call, for a test to change and then run, with every buffer against a guard page.

use std::ops::{Deref, DerefMut};

use lowbit::Cpu;
use lowbit::attention::{Element, Stats, Visible};
use lowbit_vectors::attention::{Call, Data, Shape, Sight, Stored};
use lowbit_vectors::{Attention, CacheType, Engine};
use proptest::prelude::*;

use crate::support::guarded::{Guard, TIGHT};
use crate::support::{assert_same_bits, drawn};

pub fn cases() -> impl Strategy<Value = (Attention, Guard)> {
    (drawn(Attention::random), Guard::any())
}

/// Unpruned and unmasked, on Gaussian numbers whose scores have the standard deviation `spread`.
pub fn plain(shape: Shape, element: Element, spread: f32) -> Attention {
    let scale = Some(spread / (shape.head_size as f32).sqrt());
    Attention { scale, ..Attention::new(shape, element) }
}

/// The rows of a cache, as f32.
pub trait Rows {
    fn row(&self, position: usize, head: usize) -> impl Iterator<Item = f32>;

    fn set_row(&mut self, position: usize, head: usize, value: impl Fn(usize) -> f32);
}

impl Rows for Stored<Guard> {
    fn row(&self, position: usize, head: usize) -> impl Iterator<Item = f32> {
        let bytes = &self.bytes[self.place(position, head)];
        let half = |&bytes| half::f16::from_ne_bytes(bytes).to_f32();
        let brain = |&bytes| half::bf16::from_ne_bytes(bytes).to_f32();
        let ty = CacheType::of(self.element);
        let mut values: Vec<f32> = match self.element {
            Element::F16 => bytes.as_chunks().0.iter().map(half).collect(),
            Element::F32 => bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect(),
            Element::Bf16 => bytes.as_chunks().0.iter().map(brain).collect(),
            Element::F8E4M3 => bytes.iter().copied().map(e4m3).collect(),
            _ => {
                let mut values = vec![0.0; bytes.len() / ty.block_bytes * ty.block_len];
                ty.format().unwrap().dequantize(bytes, &mut values).unwrap();
                values
            }
        };
        if matches!(self.element, Element::Q4_1 | Element::Q5_1) {
            // Ties go away from zero.
            let nudged = |value: f32| f32::from_bits(value.to_bits() | 1);
            values
                .iter_mut()
                .for_each(|value| *value = half::f16::from_f32(nudged(*value)).to_f32());
        }
        values.into_iter()
    }

    fn set_row(&mut self, position: usize, head: usize, value: impl Fn(usize) -> f32) {
        let (row, ty) = (self.place(position, head), CacheType::of(self.element));
        let mut values = (0..).map(value);
        for block in self.bytes[row].chunks_mut(ty.block_bytes) {
            ty.write(&Vec::from_iter(values.by_ref().take(ty.block_len)), block);
        }
    }
}

/// By the OCP's definition.
fn e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let size = match exponent {
        _ if byte & 0x7f == 0x7f => f32::NAN,
        0 => fraction / 64.0,
        _ => (1.0 + fraction) * 2f32.powi(exponent - 7),
    };
    size.copysign(f32::from(byte.cast_signed()))
}

pub struct Problem {
    data: Data<Guard>,
    guard: Guard,
}

impl Deref for Problem {
    type Target = Data<Guard>;

    fn deref(&self) -> &Data<Guard> {
        &self.data
    }
}

impl DerefMut for Problem {
    fn deref_mut(&mut self) -> &mut Data<Guard> {
        &mut self.data
    }
}

impl Problem {
    pub fn new(case: Attention) -> Self {
        Self::on(case, Guard::at(TIGHT))
    }

    pub fn zeroed(case: Attention) -> Self {
        let (guard, fill) = (Guard::at(TIGHT), |data: &mut Data<Guard>| {
            data.keys.bytes.fill(0);
            data.values.bytes.fill(0);
        });
        Self { data: case.data(&guard, fill).unwrap(), guard }
    }

    pub fn on(case: Attention, guard: Guard) -> Self {
        Self { data: case.data(&guard, Data::fill).unwrap(), guard }
    }

    /// What a query sees, worked out here from the documented meaning of the case's sight.
    pub fn seen(&self, query: usize) -> [usize; 2] {
        let Shape { positions, batch, .. } = self.case.shape;
        let own_end = positions.saturating_sub(batch - 1 - query);
        match self.case.sight {
            Sight::Fixed(Visible::Causal) => [0, own_end],
            Sight::Fixed(Visible::Window(width)) => [own_end.saturating_sub(width), own_end],
            Sight::Fixed(_) => [0, positions],
            Sight::RandomRanges => self.ranges[query],
        }
    }

    /// The row of the caches that holds a position.
    pub fn place(&self, position: usize) -> usize {
        self.rows.get(position).map_or(position, |&row| row.max(0) as usize)
    }

    /// What the mask adds, or -∞ if the list of rows hides the position.
    pub fn bias(&self, query: usize, head: usize, position: usize) -> f32 {
        if self.rows.get(position).is_some_and(|&row| row < 0) {
            return f32::NEG_INFINITY;
        }
        self.mask_strides().map_or(0.0, |[q, h]| self.mask[query * q + head * h + position])
    }

    /// An output that is unwritten, and the least scratch, full of NaN.
    pub fn call(&self, engine: Engine) -> Call<Guard> {
        self.case.call(engine, &self.guard).unwrap()
    }

    fn run(&self, engine: Engine) -> (Vec<f32>, Stats) {
        let mut call = self.call(engine);
        call.run(self, &self.guard).unwrap();
        (call.output.to_vec(), call.stats)
    }

    pub fn reference(&self) -> (Vec<f32>, Stats) {
        self.run(Engine::Reference)
    }

    /// The reference's results, after checking that each of `cpus` gives the same.
    #[track_caller]
    pub fn solve(&self, cpus: &[Cpu]) -> (Vec<f32>, Stats) {
        let expected = self.reference();
        for &cpu in cpus {
            let (output, stats) = self.run(Engine::Tier(cpu));
            assert_same_bits(&output, &expected.0, cpu.tier());
            assert_eq!(stats, expected.1, "{}", cpu.tier());
        }
        expected
    }
}
