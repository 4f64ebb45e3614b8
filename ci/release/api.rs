//! Every public item of lowbit 0.1.0, with its type, its borrows and its traits. If this stops
//! compiling, so does some user's program: mend the crate, not this file.

#![no_std]
#![allow(dead_code, reason = "it is only compiled")]
#![allow(clippy::type_complexity, reason = "signatures are spelled out")]

use core::fmt::{Debug, Display};
use core::hash::Hash;
use core::ops::Range;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::str::FromStr;

use lowbit::attention::{self, Attention, Cache, Element, Inputs, Mask, Pruning, Stats, Visible};
use lowbit::head::{self, Head, Part, Query, Scores, Selection, Sketch, Token};
use lowbit::{Activations, Cpu, Error, Format, Kernel, Layout, Matrix, Product, Tier, math};

type Result<T = ()> = core::result::Result<T, Error>;
type Bytes<'a> = &'a [u8];

/// Each type has these traits, and those that all of the release's types have.
macro_rules! implement {
    ($bounds:tt: $($type:ty),+) => { $(implement!($bounds $type);)+ };
    (($($bounds:tt)*) $type:ty) => {
        const _: () = {
            fn has<T: Debug + Send + Sync + Unpin + $($bounds)*>() {}
            let _ = has::<$type>;
        };
    };
}

implement!((Copy + Eq + Hash): Cpu, Tier, Format, Kernel, Layout, Attention, Element, Sketch);
implement!((Copy + Eq): Error, Visible, Selection);
implement!((Copy + PartialEq + Default): Pruning, Visible, Stats, Token);
implement!((Copy): Matrix<Bytes>, Activations, Cache, Mask, Inputs, Query, Scores);
implement!((Display + FromStr<Err = Error>): Tier, Format, Kernel, Pruning);
implement!((core::error::Error): Error);
implement!((RefUnwindSafe): Product, attention::Job, head::Job, Part);
implement!((UnwindSafe + RefUnwindSafe):
    Cpu, Tier, Error, Format, Kernel, Layout, Matrix<Bytes>, Activations,
    Attention, Cache, Element, Inputs, Mask, Pruning, Stats, Visible,
    Head<Bytes, Bytes>, Query, Scores, Selection, Sketch, Token);

const CONSTANTS: () = {
    let _: Cpu = Cpu::SCALAR;
    let _: (&[Tier], &[Format], &[Kernel]) = (Tier::ALL, Format::ALL, Kernel::ALL);
    let _: &str = Tier::Scalar.name();
    let _: (&str, Format, f64) = {
        let kernel = Kernel::Q1_0_LUT;
        (kernel.name(), kernel.format(), kernel.max_error())
    };
    let _ = [Kernel::Q1_0_ADDSUB, Kernel::Q2_K_LUT, Kernel::Q2_0_LUT, Kernel::TQ2_0_LUT];
    let _ = Kernel::Q8_0_DOT;
    is(Format::Q1_0, "q1_0", 41, 128, 18);
    is(Format::Q2_K, "q2_k", 10, 256, 84);
    is(Format::Q2_0, "q2_0", 42, 64, 18);
    is(Format::TQ2_0, "tq2_0", 35, 256, 66);
    is(Format::Q8_0, "q8_0", 8, 32, 34);
    assert!(Attention::MAX_POSITIONS >= 131_072_usize);
    // Enums without fields can be cast to numbers, and C shares the layout of a token.
    assert!(Tier::Scalar as u8 == 0 && Tier::Armv7 as u8 == 1 && Tier::Neon as u8 == 2);
    assert!(Tier::Dotprod as u8 == 3 && Tier::Avx2 as u8 == 4 && Tier::Avx512 as u8 == 5);
    assert!(Element::F16 as u8 == 0 && Element::F32 as u8 == 1);
    assert!(Sketch::OneBit as u8 == 0 && Sketch::TwoBit as u8 == 1);
    assert!(size_of::<Token>() == 8 && core::mem::offset_of!(Token, logit) == 4);
};

const fn is(format: Format, name: &str, ggml_type: u32, len: usize, bytes: usize) {
    assert!(format.name().as_bytes().eq_ignore_ascii_case(name.as_bytes()));
    assert!(format.ggml_type() == ggml_type);
    assert!(format.block_len() == len && format.block_bytes() == bytes);
}

fn errors(what: &'static str, n: usize) -> [Error; 11] {
    [
        Error::TierUnavailable(Tier::Scalar),
        Error::UnknownName { what },
        Error::Columns { cols: n, block_len: n },
        Error::Length { what, expected: n, actual: n },
        Error::TooSmall { what, needed: n, actual: n },
        Error::OutOfRange { what, index: n, len: n },
        Error::Overflow,
        Error::ActivationsMismatch,
        Error::NeedsPacking,
        Error::TokenMissing(0_u32),
        Error::Invalid { what },
    ]
}

fn tiers(cpu: Cpu) -> impl Iterator<Item = Tier> + Clone + Send + Sync {
    let _: fn() -> Cpu = Cpu::detect;
    let _: unsafe fn(Tier) -> Result<Cpu> = Cpu::assume;
    let _: fn(Cpu) -> Tier = Cpu::tier;
    let _: fn(Cpu, Tier) -> Result<Cpu> = Cpu::with_tier;
    let _: fn(Cpu, Tier) -> Cpu = Cpu::capped;
    let _: fn(Tier) -> &'static str = Tier::name;
    cpu.tiers()
}

fn formats_and_math() {
    let _: fn(u32) -> Option<Format> = Format::from_ggml_type;
    let _: fn(Format) -> &'static str = Format::name;
    let _: fn(Format, usize) -> Result<usize> = Format::row_bytes;
    let _: fn(Format, &[f32], &mut [u8]) -> Result = Format::quantize;
    let _: fn(Format, &[u8], &mut [f32]) -> Result = Format::dequantize;
    let _: fn(Format) -> Kernel = Kernel::for_format;
    let _: fn(Kernel) -> &'static str = Kernel::name;
    let _: fn(Kernel) -> bool = Kernel::runs_raw;
    let _: fn(Kernel, &[u8], usize, &[f32], &mut [f32]) -> Result = Kernel::reference;
    let _: fn(Cpu, &mut [f32]) = math::exp;
    let _: fn(Cpu, &mut [f32], &[f32]) -> Result = math::swiglu;
    let _: fn(Cpu, &[f32], &mut [u16]) -> Result = math::to_f16;
}

fn layouts() {
    let _: fn(Cpu, Kernel, usize, usize) -> Result<Layout> = Layout::new;
    let _: fn(&Layout) -> Cpu = Layout::cpu;
    let _: fn(&Layout) -> Kernel = Layout::kernel;
    let _: [fn(&Layout) -> usize; 2] = [Layout::rows, Layout::cols];
    let _: [fn(&Layout) -> usize; 2] = [Layout::raw_bytes, Layout::packed_bytes];
    let _: fn(&Layout) -> usize = Layout::scratch_bytes;
    let _: fn(&Layout, usize) -> Result<usize> = Layout::activation_bytes;
}

/// `Any` has no traits, `R` can be read, and `W` can be written.
fn matrices<'a, Any, R: AsRef<[u8]>, W: AsRef<[u8]> + AsMut<[u8]>>(_: Bytes<'a>) {
    let _: fn(&Matrix<Any>) -> Layout = Matrix::layout;
    let _: [fn(&Matrix<Any>) -> usize; 2] = [Matrix::rows, Matrix::cols];
    let _: fn(Matrix<Any>) -> Any = Matrix::into_storage;

    let _: fn(Layout, R) -> Result<Matrix<R>> = Matrix::raw;
    let _: fn(&Matrix<R>) -> Matrix<&[u8]> = Matrix::view;
    let _: fn(&Matrix<R>, Range<usize>) -> Result<Matrix<&[u8]>> = Matrix::slice;
    let _: fn(&Matrix<R>, usize, usize) -> Result<Matrix<&[u8]>> = Matrix::expert;
    let _: fn(&Matrix<R>, usize, &mut [u8]) -> Result = Matrix::read_row;
    let _: fn(&Matrix<R>, usize, &mut [f32]) -> Result = Matrix::dequantize_row;
    let _: fn(&Matrix<R>, &Activations, &mut [f32]) -> Result = Matrix::mul;
    let _: for<'b> fn(&'b _, &Activations<'b>, &'b mut [f32], usize) -> Result<Product<'b>> =
        Matrix::<R>::product;
    let _: for<'b> unsafe fn(&'b _, &Activations<'b>, *mut [f32], usize) -> Result<Product<'b>> =
        Matrix::<R>::product_from_pointer;

    let _: fn(Layout, &[u8], W) -> Result<Matrix<W>> = Matrix::pack;
    let _: fn(Layout, W, &mut [u8]) -> Result<Matrix<W>> = Matrix::pack_in_place;
    let _: fn(Layout, W) -> Result<Matrix<W>> = Matrix::zeroed;
    let _: fn(&mut Matrix<W>, usize, &[u8]) -> Result = Matrix::set_rows;
    let _: fn(&mut Matrix<W>, usize, &[i8], &[u16]) -> Result = Matrix::set_int8_rows;

    let _: fn(Layout, &[f32], &'a mut [u8]) -> Result<Activations<'a>> = Activations::prepare;
    let _: fn(Layout, &[f32], usize, usize, &'a mut [u8]) -> Result<Activations<'a>> =
        Activations::prepare_strided;
    let _: fn(&Activations<'a>) -> usize = Activations::batch;
}

fn products<'a>(product: Product<'a>) -> impl ExactSizeIterator<Item = Product<'a>> + Send {
    let _: fn(&Product<'a>) -> usize = Product::rows;
    let _: fn(Product<'a>) = Product::run;
    let _: fn(Product<'a>, usize) -> Result<(Product<'a>, Product<'a>)> = Product::split_at;
    product.split(2_usize)
}

fn attention_inputs<'a>(inputs: Inputs<'a>, ranges: &'a [[usize; 2]], stats: Stats) {
    let _: fn(&'a [u16], usize, usize) -> Cache<'a> = Cache::f16;
    let _: fn(&'a [f32], usize, usize) -> Cache<'a> = Cache::f32;
    let _: fn(Element, &'a [u8], usize, usize) -> Cache<'a> = Cache::from_bytes;
    let _: fn(&'a [f32], usize, usize) -> Mask<'a> = Mask::new;
    let _: fn(&'a [f32], Cache<'a>, Cache<'a>, usize) -> Inputs<'a> = Inputs::new;
    let _: (&'a [f32], [Cache<'a>; 2]) = (inputs.queries, [inputs.keys, inputs.values]);
    let _: (usize, [Option<f32>; 2]) = (inputs.positions, [inputs.scale, inputs.soft_cap]);
    let _: Option<Mask<'a>> = inputs.mask;
    let _ = [inputs.visible, Visible::All, Visible::Causal];
    let _ = [Visible::Window(1_usize), Visible::Ranges(ranges)];
    let _ = [inputs.pruning, Pruning::Full, Pruning::Threshold(0_f32), Pruning::Mass(0_f32)];
    let _: (u64, u64, f32) = (stats.visible, stats.kept, stats.dropped_mass);
    let _: fn(&mut Stats, Stats) = Stats::merge;
}

fn attention<'a>(job: attention::Job<'a>) -> impl Iterator<Item = attention::Job<'a>> + Send {
    use attention::Job;
    let _: fn(Cpu, usize, usize, usize) -> Result<Attention> = Attention::new;
    let _: fn(Attention, usize, usize) -> Result<usize> = Attention::scratch_bytes;
    let _: [fn(Attention, &Inputs, &mut [f32], &mut [u8]) -> Result<Stats>; 2] =
        [Attention::run, Attention::reference];
    let _: fn(Attention, &Inputs<'a>, &'a mut [f32]) -> Result<Job<'a>> = Attention::job;
    let _: unsafe fn(Attention, &Inputs<'a>, *mut [f32]) -> Result<Job<'a>> =
        Attention::job_from_pointer;
    let _: fn(Job<'a>, &mut [u8]) -> Result<Stats> = Job::run;
    job.split(2_usize)
}

fn head_inputs<'a>(query: Query<'a>, ids: &'a [u32], n: usize) {
    let _: fn(&'a [f32]) -> Query<'a> = Query::new;
    let _: (&'a [f32], &'a [u32]) = (query.hidden, query.extra);
    let _: Option<Matrix<Bytes<'a>>> = query.uncut;
    let _: [Selection<'a>; 4] = [
        Selection::Full,
        Selection::Subset { ids, keep: ids },
        Selection::Cut { ids, keep: ids, vocabulary: n },
        Selection::Shortlist { sketch: Sketch::TwoBit, candidates: n },
    ];
    let _: fn(&Selection<'a>, Layout) -> Result<usize> = Selection::storage_bytes;
}

fn heads<Any, R: AsRef<[u8]>, W: AsRef<[u8]> + AsMut<[u8]>>() {
    let _: fn(Matrix<R>, Selection, W) -> Result<Head<R, W>> = Head::new;
    let _: fn(&mut Head<W, R>, &mut [u8]) -> Result = Head::arrange;
    let _: for<'a> fn(&'a Head<R, R>, &Query<'a>, &'a mut [u8]) -> Result<Scores<'a>> = Head::score;
    let _: for<'a> fn(&'a Head<R, R>, &Query<'a>, &'a mut [u8]) -> Result<head::Job<'a>> =
        Head::job;
    let _: fn(&Head<R, R>, u32, &mut [f32]) -> Result = Head::dequantize_row;
    let _: fn(&Head<Any, Any>) -> usize = Head::vocabulary;
    let _: fn(&Head<Any, Any>, usize) -> Result<usize> = Head::scratch_bytes;
    let _: fn(Head<R, Any>) -> (R, Any) = Head::into_storage;

    let _: fn(Layout, &[u8], Selection, &Query, &mut [f32], &mut [u8]) -> Result =
        head::reference::logits;
    let _: fn(Layout, Selection) -> Result<usize> = head::reference::scratch_bytes;
    let _: fn(&[f32], &mut [Token]) -> Result<usize> = head::reference::top_k;
    let _: fn(Cpu, &[f32], &mut [Token]) -> Result<usize> = head::top_k;
}

fn parts<'a, 'b>(job: &'b mut head::Job<'a>) -> impl ExactSizeIterator<Item = Part<'b>> + Send {
    let _: fn(Part<'a>) = Part::run;
    let _: fn(head::Job<'a>) -> Scores<'a> = head::Job::finish;
    job.split(2_usize)
}

fn scores<'a>(scores: &Scores<'a>) -> impl Iterator<Item = Token> + Send {
    let _ = Token { id: 0_u32, logit: 0_f32 };
    let _: fn(&Scores<'a>, &mut [f32]) -> Result = Scores::scatter;
    let _: fn(&Scores<'a>, &mut [Token]) -> usize = Scores::top_k;
    scores.iter()
}
