//! Hints about the cores and the memory system change no bit.

use lowbit::{Activations, Cpu, Kernel, Layout, Matrix};
use lowbit_vectors::{Rng, Weights};

const ROWS: usize = 200;
const COLS: usize = 768;
const BATCH: usize = 9;

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at * at % 251) as f32 / 125.0 - 1.0).collect()
}

#[test]
fn any_hints_give_the_same_bits_and_take_each_others_activations() {
    let (plain, input) = (Cpu::detect(), wave(BATCH * COLS));
    let hinted = [
        plain.with_prefetch(true).with_caches(1, 1),
        plain.with_prefetch(false).with_caches(8 << 10, 16 << 10),
        plain.with_caches(usize::MAX, usize::MAX).with_in_order(!plain.is_in_order()),
    ];
    for &kernel in Kernel::ALL {
        let layout = |cpu| Layout::new(cpu, kernel, ROWS, COLS).unwrap();
        // Seven rows repeat, which no tile divides.
        let mut raw = vec![0; layout(plain).raw_bytes() / ROWS * 7];
        Weights::Quantized.fill(kernel.format(), &mut Rng::new(1), &mut raw);
        let raw = Vec::from_iter(raw.into_iter().cycle().take(layout(plain).raw_bytes()));
        let mut scratch = vec![0; layout(plain).activation_bytes(BATCH).unwrap()];
        let pack = |cpu| Matrix::pack(layout(cpu), &raw, vec![0; layout(cpu).packed_bytes()]);
        let (expected, matrices) = (pack(plain).unwrap(), hinted.map(|cpu| pack(cpu).unwrap()));
        for input in [&input[..COLS], &input] {
            let activations = Activations::prepare(layout(plain), input, &mut scratch).unwrap();
            let bits = |matrix: Matrix<&[u8]>| {
                let mut output = vec![f32::NAN; activations.batch() * ROWS];
                matrix.product(&activations, &mut output, ROWS).unwrap().run();
                Vec::from_iter(output.into_iter().map(f32::to_bits))
            };
            let expected = bits(expected.view());
            for (cpu, matrix) in hinted.into_iter().zip(&matrices) {
                assert!(bits(matrix.view()) == expected, "{kernel} on {cpu:?}");
                if kernel.runs_raw() {
                    let matrix = Matrix::raw(layout(cpu), &raw[..]).unwrap();
                    assert!(bits(matrix) == expected, "raw {kernel} on {cpu:?}");
                }
            }
        }
    }
}
