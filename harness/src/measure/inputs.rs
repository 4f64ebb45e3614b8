//! The inputs of timed work: ordinary values, the same on every CPU.
//!
//! Large inputs are pieced together from a small random stock. That keeps a 150,000-row matrix quick
//! to make, and keeps the making out of a QEMU log. Pruned work depends on the values, so changing
//! them changes the recorded instruction counts.

use anyhow::Result;
use half::f16;
use lowbit::Format;
use lowbit_vectors::{Rng, Weights};

/// Marsaglia's 64-bit xorshift generator.
#[derive(Debug)]
pub struct Random(u64);

impl Random {
    pub fn new(seed: u8) -> Self {
        Self(0x9e37_79b9_7f4a_7c15_u64.wrapping_mul(u64::from(seed) + 1))
    }

    fn bits(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    /// A number below `limit`, which is below 2³².
    fn below(&mut self, limit: usize) -> usize {
        (((self.bits() >> 32) * limit as u64) >> 32) as usize
    }

    /// Nearly Gaussian values: each is the sum of four uniform ones.
    pub fn fill(&mut self, deviation: f32, values: &mut [f32]) {
        let scale = deviation * 3f32.sqrt() / 65536.0;
        values.fill_with(|| {
            let bits = self.bits();
            let quarters = [0, 16, 32, 48].map(|shift| i32::from((bits >> shift) as i16));
            quarters.iter().sum::<i32>() as f32 * scale
        });
    }

    pub fn gaussian(&mut self, len: usize, deviation: f32) -> Vec<f32> {
        let mut values = vec![0.0; len];
        self.fill(deviation, &mut values);
        values
    }
}

/// An endless run of quantized blocks.
#[derive(Debug)]
pub struct Blocks {
    stock: Vec<u8>,
    size: usize,
    random: Random,
}

impl Blocks {
    /// Varied enough for a matrix of `bytes`.
    pub fn new(format: Format, bytes: usize) -> Result<Self> {
        let (size, mut random) = (format.block_bytes(), Random::new(1));
        let count = (bytes / size / 256).clamp(8, 256);
        let mut stock = vec![0; count * size];
        if format.has_quantizer() {
            format.quantize(&random.gaussian(count * format.block_len(), 0.02), &mut stock)?;
        } else {
            Weights::Random.fill(format, &mut Rng::new(1), &mut stock);
        }
        Ok(Self { stock, size, random })
    }

    /// Writes a whole matrix.
    pub fn write(format: Format, matrix: &mut [u8]) -> Result<()> {
        Self::new(format, matrix.len()).map(|mut blocks| blocks.fill(matrix))
    }

    /// Writes the next ones.
    pub fn fill(&mut self, blocks: &mut [u8]) {
        let (size, count) = (self.size, self.stock.len() / self.size);
        for block in blocks.chunks_exact_mut(size) {
            block.copy_from_slice(&self.stock[self.random.below(count) * size..][..size]);
        }
    }

    /// Passes over as many as fill `bytes`.
    pub fn skip(&mut self, bytes: usize) {
        (0..bytes / self.size).for_each(|_| _ = self.random.bits());
    }
}

/// Fills f16 keys and values with rows of `head_size`.
pub fn fill_caches(head_size: usize, caches: [&mut [u8]; 2]) {
    const STARTS: usize = 8192;
    let mut random = Random::new(1);
    for cache in caches {
        let stock = random.gaussian(STARTS + head_size, 1.0);
        let stock: Vec<_> = stock.iter().map(|&x| f16::from_f32(x).to_ne_bytes()).collect();
        for row in cache.chunks_exact_mut(head_size * size_of::<f16>()) {
            row.copy_from_slice(stock[random.below(STARTS)..][..head_size].as_flattened());
        }
    }
}
