//! lowbit's side: the very cases that `lowbit bench` times.

use anyhow::Result;
use lowbit::{Cpu, Matrix};
use lowbit_vectors::matmul::Multiplier;

use crate::measure::buffer::Aligned;
use crate::measure::cases::Workload;
use crate::measure::inputs::Blocks;
use crate::measure::machine::Machine;
use crate::{Case, Engine, Step, Work};

struct Lowbit {
    cpu: Cpu,
    /// Those of a product, which a sweep shares among its batches.
    weights: Option<Matrix<Aligned>>,
}

pub fn load(cpu: Cpu, case: &Case) -> Result<Box<dyn Engine>> {
    let mut weights = None;
    if let Work::Packed(kernel) | Work::Raw(kernel) = case.work {
        let machine = &Machine::new(1)?;
        let fill = |raw: &mut [u8]| Blocks::write(kernel.format(), raw);
        weights = Some(case.matmul(kernel, machine).matrix(cpu, machine, fill)?);
    }
    Ok(Box::new(Lowbit { cpu, weights }))
}

impl Engine for Lowbit {
    fn name(&self) -> &'static str {
        "lowbit"
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        let machine = Machine::new(threads)?;
        let Some(weights) = &self.weights else {
            return Ok(Box::new(Whole { workload: case.load(self.cpu, 1, &machine)?, machine }));
        };
        let matmul = case.matmul(weights.layout().kernel(), &machine);
        let mut multiplier = matmul.multiplier(self.cpu, &machine)?;
        case.fill_input(&mut multiplier.input);
        Ok(Box::new(Product { weights: weights.view(), multiplier, machine }))
    }
}

struct Product<'a> {
    weights: Matrix<&'a [u8]>,
    multiplier: Multiplier<Machine>,
    machine: Machine,
}

impl Step for Product<'_> {
    fn run(&mut self) -> Result<()> {
        Ok(self.multiplier.run(self.weights, &self.machine)?)
    }

    fn output(&self) -> &[f32] {
        &self.multiplier.output
    }

    fn scratch_bytes(&self) -> usize {
        self.multiplier.prepared.len()
    }
}

/// Work that holds its own data.
struct Whole {
    workload: Workload,
    machine: Machine,
}

impl Step for Whole {
    fn run(&mut self) -> Result<()> {
        self.workload.run(&self.machine)
    }

    fn output(&self) -> &[f32] {
        self.workload.output()
    }

    fn scratch_bytes(&self) -> usize {
        self.workload.scratch_bytes()
    }
}
