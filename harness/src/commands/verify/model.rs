//! `--model`: sampled rows of each tensor, on each kernel that reads its type.

use anyhow::{Result, ensure};
use lowbit::Kernel;
use lowbit_vectors::matmul::Loading;
use lowbit_vectors::{Input, Matmul, Rng};

use super::{Checker, stream};
use crate::commands::inventory::kernels_for;
use crate::commands::options::Subject;
use crate::gguf::{Gguf, Tensor};
use crate::io::output;
use crate::measure::check;

/// More than the largest tile, and not a multiple of any.
const SAMPLED_ROWS: usize = 69;
/// These two bound the memory of a check. The widest rows of today's models are a fifth of this.
const MOST_COLS: usize = 1 << 18;
const MOST_SAMPLED_WEIGHTS: usize = 1 << 21;

pub(super) fn check(checker: &mut Checker<'_>, model: &Gguf) -> Result<()> {
    let selection = &checker.args.selection;
    for &named in &selection.subjects {
        let mut usable =
            model.tensors().flat_map(|tensor| kernels_for(&tensor)).map(Subject::Matmul);
        ensure!(
            usable.any(|subject| subject == named),
            "no tensor of this model runs on {}",
            named.name()
        );
    }
    // The header has been read, and the rows are copied from the file.
    let (subjects, bar) =
        (selection.subjects(), output::progress("verify", model.tensors().count()));
    for (index, tensor) in bar.wrap_iter(model.tensors().enumerate()) {
        for kernel in
            kernels_for(&tensor).filter(|&kernel| subjects.contains(&Subject::Matmul(kernel)))
        {
            check_tensor(checker, &tensor, kernel, &mut stream(checker.args.seed, index))?;
        }
    }
    Ok(())
}

/// Checks products with some of the tensor's rows, those of every expert counted together.
fn check_tensor(
    checker: &mut Checker<'_>,
    tensor: &Tensor<'_>,
    kernel: Kernel,
    rng: &mut Rng,
) -> Result<()> {
    let cols = tensor.cols();
    ensure!(
        cols <= MOST_COLS,
        "tensor {:?} has {cols} columns; the limit is {MOST_COLS}",
        tensor.name
    );
    let most = SAMPLED_ROWS.min(MOST_SAMPLED_WEIGHTS / cols);
    let rows = check::sample_rows(tensor.rows() * tensor.experts(), most, rng);
    let read_row = |row, blocks: &mut [u8]| tensor.read_at(row * blocks.len(), blocks);
    let raw = check::gather(&rows, kernel.format().row_bytes(cols)?, read_row)?;
    let label = format!("sampled rows of {tensor:?}");
    for loading in Loading::forms(kernel) {
        // One token takes another path than a batch.
        for batch in [2, 1] {
            let case = Matmul { loading, ..Matmul::new(kernel, [rows.len(), cols, batch]) };
            let fill = |weights: &mut [u8], input: &mut [f32]| {
                weights.copy_from_slice(&raw);
                Input::Gaussian.fill(cols, &mut rng.clone(), input);
                Ok(())
            };
            let load = |engine, machine: &_| case.load_from(engine, machine, fill);
            checker.case(Subject::Matmul(kernel), &case, &label, load)?;
        }
    }
    Ok(())
}
