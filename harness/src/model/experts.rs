//! A layer's experts: resident, or read from their file into slots.

use std::sync::Arc;

use anyhow::{Context, Result};
use lowbit::Matrix;

use super::matrix::{Planned, Weights};
use super::tensor::{Source, Tensor};
use crate::measure::buffer::Aligned;

/// The experts of one layer. Each is its gate, up and down matrices.
#[derive(Debug)]
pub enum Experts {
    Resident(Vec<[Weights<'static>; 3]>),
    /// Left in the file, for a decoder to read into slots of its own.
    Paged(Arc<PagedExperts>),
}

/// The experts of a layer, in their file.
#[derive(Debug)]
pub struct PagedExperts {
    layer: usize,
    experts: Vec<[Planned; 3]>,
    /// The memory of a slot, for each of the three matrices.
    sizes: [u64; 3],
}

/// The memory of a slot, with no expert in it.
#[derive(Debug)]
pub struct EmptySlot([Aligned; 3]);

/// An expert in a slot.
#[derive(Debug)]
pub struct FullSlot([Matrix<Aligned>; 3]);

impl PagedExperts {
    pub(super) fn new(layer: usize, experts: Vec<[Planned; 3]>) -> Self {
        let largest = |part: usize| experts.iter().map(|parts| parts[part].bytes()).max();
        Self { layer, sizes: [0, 1, 2].map(|part| largest(part).unwrap_or(0)), experts }
    }

    pub fn slot_bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    pub fn new_slot(&self) -> Result<EmptySlot> {
        let [gate, up, down] = self.sizes.map(|size| Aligned::zeroed(size.try_into()?));
        Ok(EmptySlot([gate?, up?, down?]))
    }

    /// Whether the memory is that of a slot of this layer, or of one with the same formats.
    pub fn fits(&self, slot: &EmptySlot) -> bool {
        slot.0.each_ref().map(|part| part.len() as u64) == self.sizes
    }

    /// What [`PagedExperts::read`] takes from the file.
    pub fn stored_bytes(&self, expert: u32) -> Result<u64> {
        let parts = self.experts[expert as usize].iter();
        parts.map(|part| part.tensor.bytes_of(part.tensor.shape[0])).sum()
    }

    /// Reads an expert through `buffer`, and packs it from there into `slot`.
    pub fn read(&self, expert: u32, slot: EmptySlot, buffer: &mut Vec<u8>) -> Result<FullSlot> {
        let mut load = |part: usize, storage| {
            let planned = &self.experts[expert as usize][part];
            let Tensor { name, file, start, shape, .. } = &planned.tensor;
            let read = || {
                let len = planned.tensor.bytes_of(shape[0])?.try_into()?;
                planned.load(Source::Memory(file.read_uncached(*start, len, buffer)?), storage)
            };
            let layer = self.layer;
            read().with_context(|| {
                format!("cannot read expert {expert} of layer {layer} from {name}")
            })
        };
        let [gate, up, down] = slot.0;
        Ok(FullSlot([load(0, gate)?, load(1, up)?, load(2, down)?]))
    }
}

impl FullSlot {
    pub fn weights(&self) -> [Weights<'_>; 3] {
        self.0.each_ref().map(Matrix::view)
    }

    pub fn emptied(self) -> EmptySlot {
        EmptySlot(self.0.map(Matrix::into_storage))
    }
}
