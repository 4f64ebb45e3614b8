//! A call of attention with every setting drawn at random.

use std::fmt;

use anyhow::Result;
use lowbit::attention::{Attention, Cache, Element, Inputs, Mask, Pruning, Stats, Visible};
use lowbit::{Cpu, math};

use super::{Case, UNTOUCHED, dirty};
use crate::measure::random::{Draw, Rng};

#[derive(Clone, Copy, Debug)]
struct Sizes {
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    positions: usize,
    batch: usize,
}

/// The keys or the values.
struct Stored {
    element: Element,
    /// Starts with one byte that is not part of the cache, to misalign it.
    bytes: Vec<u8>,
    position_stride: usize,
    head_stride: usize,
}

impl Stored {
    fn random(Sizes { kv_heads, head_size, positions, .. }: Sizes, rng: &mut Rng) -> Result<Self> {
        let row = head_size + rng.pick(&[0, 0, 3]);
        let (position_stride, head_stride) =
            rng.pick(&[(kv_heads * row, row), (row, positions * row)]);
        let values = rng.gaussians(positions * kv_heads * row, 1.0)?;
        let (element, mut bytes) = (rng.pick(&[Element::F16, Element::F16, Element::F32]), vec![0]);
        if element == Element::F16 {
            let mut halves = vec![0; values.len()];
            math::to_f16(Cpu::SCALAR, &values, &mut halves)?;
            bytes.extend(halves.iter().flat_map(|half| half.to_ne_bytes()));
        } else {
            bytes.extend(values.iter().flat_map(|value| value.to_ne_bytes()));
        }
        Ok(Self { element, bytes, position_stride, head_stride })
    }

    fn cache(&self) -> Cache<'_> {
        Cache::from_bytes(self.element, &self.bytes[1..], self.position_stride, self.head_stride)
    }
}

pub(super) struct Attend {
    sizes: Sizes,
    queries: Vec<f32>,
    keys: Stored,
    values: Stored,
    visible: Visible<'static>,
    soft_cap: Option<f32>,
    /// A row for each query.
    mask: Option<Vec<f32>>,
    pruning: Pruning,
    parts: usize,
    expected: Vec<f32>,
}

impl Attend {
    pub fn random(rng: &mut Rng) -> Result<Self> {
        let (kv_heads, group) = (rng.within(1..=3), rng.pick(&[1, 2, 2, 3, 4, 5, 8, 16]));
        let (head_size, batch) = (16 * rng.within(2..=16), rng.pick(&[1, 1, 2, 5]));
        let query_len = batch * kv_heads * group * head_size;
        let positions = rng.within(0..=((1 << 18) / query_len).min(300));
        let sizes = Sizes { heads: kv_heads * group, kv_heads, head_size, positions, batch };
        let (sharpness, window) = (rng.pick(&[0.5, 3.0, 3.0, 40.0]), rng.within(1..=70));
        let (share, masked) = (rng.pick(&[1e-5, 1e-3, 0.05, 0.5]), rng.one_in(3));
        let mut bias = || if rng.one_in(4) { f32::NEG_INFINITY } else { rng.gaussian() };
        let mut case = Self {
            sizes,
            mask: masked.then(|| (0..batch * positions).map(|_| bias()).collect()),
            queries: rng.gaussians(query_len, sharpness)?,
            keys: Stored::random(sizes, rng)?,
            values: Stored::random(sizes, rng)?,
            visible: rng.pick(&[Visible::All, Visible::Causal, Visible::Window(window)]),
            soft_cap: rng.pick(&[None, None, Some(5.0), Some(50.0)]),
            pruning: rng.pick(&[Pruning::Full, Pruning::Threshold(share), Pruning::Mass(share)]),
            parts: rng.pick(&[1, 1, 2, 5]),
            expected: Vec::new(),
        };
        case.expected = case.attend(Cpu::SCALAR, Attention::reference)?;
        Ok(case)
    }

    /// The output of `compute`, followed by its statistics.
    fn attend(
        &self,
        cpu: Cpu,
        compute: impl FnOnce(Attention, &Inputs, &mut [f32], &mut [u8]) -> Result<Stats, lowbit::Error>,
    ) -> Result<Vec<f32>> {
        let Sizes { heads, kv_heads, head_size, positions, batch } = self.sizes;
        let attention = Attention::new(cpu, heads, kv_heads, head_size)?;
        let mut inputs =
            Inputs::new(&self.queries, self.keys.cache(), self.values.cache(), positions);
        (inputs.visible, inputs.soft_cap, inputs.pruning) =
            (self.visible, self.soft_cap, self.pruning);
        inputs.mask = self.mask.as_deref().map(|mask| Mask::new(mask, positions, 0));
        let mut scratch = dirty(1 + attention.scratch_bytes(positions, batch)?)?;
        let mut output = vec![UNTOUCHED; self.queries.len()];
        let stats = compute(attention, &inputs, &mut output, &mut scratch[1..])?;
        // The counts are far below 2^24, so they stay exact.
        output.extend([stats.visible as f32, stats.kept as f32, stats.dropped_mass]);
        Ok(output)
    }
}

impl Case for Attend {
    fn expected(&self) -> &[f32] {
        &self.expected
    }

    fn run(&self, cpu: Cpu) -> Result<Vec<f32>> {
        self.attend(cpu, |attention, inputs, output, scratch| {
            let mut total = Stats::default();
            for part in attention.job(inputs, output)?.split(self.parts) {
                total.merge(part.run(scratch)?);
            }
            Ok(total)
        })
    }
}

impl fmt::Display for Attend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sizes, visible, soft_cap, pruning, parts, .. } = self;
        let (keys, values, masked) = (self.keys.element, self.values.element, self.mask.is_some());
        write!(f, "{sizes:?}, {keys:?} keys, {values:?} values, {visible:?}, {pruning}, ")?;
        write!(f, "soft cap {soft_cap:?}, masked {masked}, {parts} parts")
    }
}
