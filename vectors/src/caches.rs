//! The types of a KV cache, and random contents for each.

use half::{bf16, f16};
use lowbit::Format;
use lowbit::attention::Element;

use crate::{Numbers, Rng};

/// A type of cache.
#[derive(Clone, Copy, Debug)]
pub struct CacheType {
    /// What the library calls it.
    pub element: Element,
    /// What ggml and the recipes call it.
    pub name: &'static str,
    /// ggml's number for it.
    pub ggml_type: u32,
    /// The elements in a block.
    pub block_len: usize,
    /// The bytes in a block.
    pub block_bytes: usize,
    /// The type whose bits it gives.
    pub behaves_as: Element,
}

impl CacheType {
    /// Every type.
    pub const ALL: [Self; 10] = [
        Self::new(Element::F16, "f16", 1, [1, 2], Element::F16),
        Self::new(Element::F32, "f32", 0, [1, 4], Element::F32),
        Self::new(Element::Q8_0, "q8_0", 8, [32, 34], Element::Q8_0),
        Self::new(Element::Bf16, "bf16", 30, [1, 2], Element::F32),
        Self::new(Element::F8E4M3, "f8_e4m3", 43, [1, 1], Element::F16),
        Self::new(Element::Q4_0, "q4_0", 2, [32, 18], Element::Q8_0),
        Self::new(Element::Q5_0, "q5_0", 6, [32, 22], Element::Q8_0),
        Self::new(Element::Iq4Nl, "iq4_nl", 20, [32, 18], Element::Q8_0),
        Self::new(Element::Q4_1, "q4_1", 3, [32, 20], Element::F16),
        Self::new(Element::Q5_1, "q5_1", 7, [32, 24], Element::F16),
    ];

    const fn new(
        element: Element,
        name: &'static str,
        ggml_type: u32,
        [block_len, block_bytes]: [usize; 2],
        behaves_as: Element,
    ) -> Self {
        Self { element, name, ggml_type, block_len, block_bytes, behaves_as }
    }

    /// That of an element.
    #[must_use]
    pub fn of(element: Element) -> Self {
        Self::ALL.into_iter().find(|ty| ty.element == element).expect("every type is listed")
    }

    /// The weight format with the same blocks, unless this is a type of floats.
    #[must_use]
    pub fn format(self) -> Option<Format> {
        Format::from_ggml_type(self.ggml_type).filter(|_| self.block_len > 1)
    }

    /// Writes the block that is nearest to `values`, with floats in this machine's byte order.
    pub fn write(self, values: &[f32], block: &mut [u8]) {
        match self.element {
            Element::F16 => block.copy_from_slice(&f16::from_f32_const(values[0]).to_ne_bytes()),
            Element::F32 => block.copy_from_slice(&values[0].to_ne_bytes()),
            Element::Bf16 => block.copy_from_slice(&bf16::from_f32_const(values[0]).to_ne_bytes()),
            Element::F8E4M3 => {
                // An f16 of 1/256 of the value has the same exponent field, subnormals included.
                let bits = f16::from_f32_const(values[0] / 256.0).to_bits();
                let most = if values[0].is_finite() { 0x7e } else { 0x7f };
                block[0] =
                    (bits >> 8) as u8 & 0x80 | (((bits & 0x7fff) + 0x40) >> 7).min(most) as u8;
            }
            _ => self.format().and_then(|it| it.quantize(values, block).ok()).expect("one block"),
        }
    }

    /// Fills whole blocks with numbers of a kind.
    pub fn fill(self, numbers: Numbers, rng: &mut Rng, bytes: &mut [u8]) {
        let mut values = [0.0; 32];
        let values = &mut values[..self.block_len];
        for block in bytes.chunks_exact_mut(self.block_bytes) {
            values.fill_with(|| numbers.draw(rng));
            self.write(values, block);
            if numbers == Numbers::Wild && self.element == Element::Q8_0 {
                // No quantizer writes -128, but the format has it.
                block[2 + rng.below(31)..][..2].fill(0x80);
            }
        }
    }
}
