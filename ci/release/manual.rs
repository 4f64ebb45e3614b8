//! Uses each Rust name that the release's manual shows, as it shows it, after the changelog's upgrade
//! steps. If this stops compiling, so does some user's program.

#![allow(dead_code, reason = "it is only compiled")]

use lowbit::attention::{self, Attention, Cache, Element, Mask, Pruning, Stats, Strides, Visible};
use lowbit::deltanet::{self, DeltaNet, Grouping};
use lowbit::experts::{Choice, FloatMatrix, Router, SlotCache, group};
use lowbit::head::{self, Head, Query, Selection, Sketch, Token};
use lowbit::{Activations, Cpu, Error, Format, Kernel, Layout, Matrix, Tier, math};
use lowbit::{Outputs, Preparation, Tokens};

type Result<T = ()> = std::result::Result<T, Error>;

fn run_on_threads<T: Send>(parts: impl Iterator<Item = T>, run: fn(T)) {
    std::thread::scope(|scope| parts.for_each(|part| drop(scope.spawn(move || run(part)))));
}

fn choose(ggml_type: u32) -> std::result::Result<(), Box<dyn std::error::Error>> {
    let _: Cpu =
        Cpu::detect().capped(Tier::Armv7).with_prefetch(true).with_caches(1 << 15, 1 << 18);
    let _: unsafe fn(Tier) -> Result<Cpu> = Cpu::assume;
    let _: Option<Kernel> = Format::from_ggml_type(ggml_type).map(Kernel::for_format);
    let _: (&[Kernel], f64) = (Kernel::ALL, "q1_0.addsub".parse::<Kernel>()?.max_error());
    let _ = [Kernel::Q2_K_LUT, Kernel::TQ2_0_LUT, Kernel::Q8_0_DOT, Kernel::INT8_DOT];
    let _ = [Format::Q1_0, Format::TQ2_0, Format::Q8_0];
    Ok(())
}

fn pack(layout: Layout, values: &mut [f32], int8: &[i8]) -> Result<Matrix<Vec<u8>>> {
    let (format, mut blocks) = (layout.kernel().format(), vec![0; layout.raw_bytes()]);
    format.quantize(values, &mut blocks)?;
    format.dequantize(&blocks, values)?;
    let storage = || vec![0; layout.packed_bytes()];
    let _: Matrix<&[u8]> = Matrix::raw(layout, &blocks[..])?;
    let in_place = Matrix::pack_in_place(layout, storage(), &mut vec![0; layout.scratch_bytes()])?;
    in_place.read_row(0, &mut vec![0; format.row_bytes(256)?])?;
    let mut by_pieces = Matrix::zeroed(layout, storage())?;
    by_pieces.set_rows(0, &blocks)?;
    by_pieces.set_scaled_rows(0, int8, values)?;
    Matrix::pack(layout, &blocks, storage())
}

fn multiply(weights: &Matrix<Vec<u8>>, blocks: &[u8], input: &[f32], output: &mut [f32]) -> Result {
    let (layout, batch, rows, cols) = (weights.layout(), 4, 96, 256);
    let mut buffer = vec![0; layout.activation_bytes(batch)?];
    let _: bool =
        layout.shares_activations(&Layout::new(Cpu::detect(), Kernel::Q1_0_LUT, rows, cols)?);
    weights.mul(&Activations::prepare(layout, input, &mut buffer)?, output)?;
    Kernel::Q1_0_LUT.reference(blocks, cols, input, output)?;

    let mut preparation = Preparation::new(layout, Tokens::new(input, batch, cols), &mut buffer)?;
    run_on_threads(preparation.split(2), |part| part.run());
    let activations = preparation.finish();
    run_on_threads(weights.product(&activations, output, rows)?.split(2), |part| part.run());
    let view = weights.view().into_expert(5, 8)?.into_slice(weights.view().part_rows(0, 2)?)?;
    view.product_into(&activations, Outputs::new(output, rows))?.part(0, 2)?.run();
    let _ = (Preparation::from_pointer, Outputs::from_pointer);

    let (tokens, outputs) = (Tokens::listed(input, &[0, 2], cols), Outputs::new(output, rows));
    weights.expert(5, 8)?.stream(tokens, outputs.listed(&[1, 4]))?.run(&mut buffer)
}

fn attend(cpu: Cpu, floats: &[f32], output: &mut [f32]) -> Result<(u64, u64, f32)> {
    let (mut halves, mut blocks) = ([0; 64], [0; 68]);
    math::to_f16(cpu, floats, &mut halves)?;
    math::to_q8_0(cpu, floats, &mut blocks)?;
    math::exp(cpu, output);
    math::swiglu(cpu, output, floats)?;

    let attention = Attention::new(cpu, 16, 8, 64)?.with_value_size(32)?;
    let mut scratch = vec![0; attention.scratch_bytes(1024, 1)?];
    let mut inputs = attention::Inputs::new(
        floats,
        Cache::f16(&halves, 64, 64),
        Cache::q8_0(&blocks, 64, 64),
        1,
    );
    (inputs.keys, inputs.values) =
        (Cache::f32(floats, 64, 64), Cache::from_bytes(Element::F16, &blocks, 64, 64));
    [inputs.visible, ..] =
        [Visible::All, Visible::Causal, Visible::Window(8), Visible::Ranges(&[[0, 1]])];
    [inputs.pruning, ..] = [Pruning::Full, Pruning::Mass(0.01), Pruning::Full.to_string().parse()?];
    (inputs.scale, inputs.soft_cap, inputs.sinks) = (Some(0.1), Some(50.0), Some(floats));
    inputs.mask = Some(Mask::new(floats, 0, 0));
    inputs.strides = Some(Strides::new(1, [0, 64], [0, 32]));
    run_on_threads(attention.job(&inputs, output)?.split(2), |part| _ = part.run(&mut []));
    let mut stats: Stats = attention.run(&inputs, output, &mut scratch)?;
    stats.merge(attention.reference(&inputs, output, &mut scratch)?);
    Ok((stats.visible, stats.kept, stats.dropped_mass))
}

fn recur(cpu: Cpu, floats: &[f32], output: &mut [f32]) -> Result {
    let layer = DeltaNet::new(cpu, 32, 16, 128, 128)?;
    let (mut state, mut scratch) = (vec![0.0; layer.state_len()], vec![0; layer.scratch_bytes()]);
    let mut inputs = deltanet::Inputs::new(floats, floats, floats, floats, floats);
    (inputs.scale, inputs.token_strides) = (Some(0.1), Some([8192; 3]));
    [inputs.grouping, _] = [Grouping::Tiled, Grouping::Adjacent];
    run_on_threads(layer.job(&inputs, &mut state, output)?.split(2), |part| _ = part.run(&mut []));
    let _ = DeltaNet::reference;
    layer.run(&inputs, &mut state, output, &mut scratch)
}

fn score(
    matrix: Matrix<Vec<u8>>,
    uncut: &Matrix<Vec<u8>>,
    ids: &[u32],
    floats: &mut [f32],
) -> Result<u32> {
    let _ = [Error::TokenMissing(0), Error::Invalid { what: "" }];
    let _ = |error| matches!(error, Error::OutOfRange { .. });
    let [selection, ..] = [
        Selection::Full,
        Selection::Subset { ids, keep: ids },
        Selection::Cut { ids, keep: ids, vocabulary: 1000 },
        Selection::Shortlist { sketch: Sketch::OneBit, candidates: 1024 },
        Selection::Shortlist { sketch: Sketch::TwoBit, candidates: 1024 },
    ];
    let storage = vec![0; selection.storage_bytes(matrix.layout())?];
    let mut head = Head::new(matrix, selection, storage)?;
    let (mut scratch, mut hidden) = (vec![0; head.scratch_bytes(ids.len())?], [0.0; 128]);
    head.arrange(&mut scratch)?;
    head.dequantize_row(ids[0], &mut hidden)?;

    let (mut query, mut top) = (Query::new(&hidden), [Token::default(); 40]);
    (query.extra, query.uncut) = (ids, Some(uncut.view()));
    head.score(&query, &mut scratch)?.scatter(floats)?;
    let mut job = head.job(&query, &mut scratch)?;
    run_on_threads(job.split(2), |part| part.run());
    let _: [usize; 2] =
        [job.finish().top_k(&mut top), head::top_k(Cpu::detect(), floats, &mut top)?];
    Ok(top[0].id)
}

fn route(cpu: Cpu, router: &FloatMatrix, hidden: &[f32], logits: &mut [f32]) -> Result {
    let mut cache = SlotCache::new(32, 10, vec![0; SlotCache::storage_bytes(32, 10)?])?;
    let (mut choices, mut order) = ([Choice::default(); 8], [0; 8]);
    router.mul(hidden, logits)?;
    Router::new(32, 8).route(cpu, logits, Some(cache.view()), &mut choices)?;
    cache.record(&choices)?;
    for (expert, _) in group(&choices, Some(cache.view()), &mut order)? {
        if let Some(lease) = cache.acquire(expert)? {
            cache.finish_read(lease.slot, true)?;
            cache.release(lease.slot)?;
        }
    }
    cache.hint(&choices).map(drop)
}
