//! The tiers, kernels and weight formats. They come from the crate's own lists, so a new one needs no
//! change here.

use std::ffi::{c_char, c_void};
use std::ptr;

use lowbit::{Format, Kernel, Tier};

use crate::arguments::{Growable, apart, named, slice, slice_mut};
use crate::status::{LOWBIT_ERROR_UNSUPPORTED, Result, guard, lowbit_status, refuse};

const NAME_BYTES: usize = 32;

/// The names of `$type::ALL`, each ending in a NUL.
macro_rules! c_names {
    ($type:ty) => {{
        let mut names = [[0; NAME_BYTES]; <$type>::ALL.len()];
        let mut index = 0;
        while index < names.len() {
            let name = <$type>::ALL[index].name().as_bytes();
            assert!(name.len() < NAME_BYTES);
            names[index].split_at_mut(name.len()).0.copy_from_slice(name);
            index += 1;
        }
        names
    }};
}

static TIER_NAMES: &[[u8; NAME_BYTES]] = &c_names!(Tier);
static KERNEL_NAMES: &[[u8; NAME_BYTES]] = &c_names!(Kernel);

/// The library's version, as "MAJOR.MINOR.PATCH" in a static string.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Lists the tiers of all architectures, such as "neon", as static strings; null after the last.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_tier_name(index: usize) -> *const c_char {
    TIER_NAMES.get(index).map_or(ptr::null(), |name| name.as_ptr().cast())
}

/// Lists the matmul kernels, such as "q1_0.lut", as static strings; null after the last.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_kernel_name(index: usize) -> *const c_char {
    KERNEL_NAMES.get(index).map_or(ptr::null(), |name| name.as_ptr().cast())
}

/// The fastest kernel for packed weights of a type, which is a value of ggml's `enum ggml_type` and of
/// a GGUF tensor's type field. Null if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_kernel_for_type(ggml_type: u32) -> *const c_char {
    let best = Format::from_ggml_type(ggml_type).map(Kernel::for_format);
    let index = Kernel::ALL.iter().position(|&kernel| Some(kernel) == best);
    index.map_or(ptr::null(), |index| lowbit_kernel_name(index))
}

/// What a kernel takes.
#[repr(C)]
pub struct lowbit_kernel_info {
    pub struct_size: usize,
    /// The weights in one block. A row is a whole number of blocks.
    pub block_len: usize,
    pub block_bytes: usize,
    pub ggml_type: u32,
    /// Not zero if lowbit_matrix_raw accepts the kernel.
    pub runs_raw: u32,
}

/// Fills in `info` for the kernel of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_kernel_describe(
    kernel: *const c_char,
    info: *mut lowbit_kernel_info,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let kernel: Kernel = named("kernel", kernel)?;
        Growable::new("info", info)?.write(|struct_size| lowbit_kernel_info {
            struct_size,
            block_len: kernel.format().block_len(),
            block_bytes: kernel.format().block_bytes(),
            ggml_type: kernel.format().ggml_type(),
            runs_raw: kernel.runs_raw().into(),
        });
        Ok(())
    })
}

/// Quantizes whole blocks of values, as ggml's reference does. `blocks` is exactly their size.
/// The IQ1, IQ2 and IQ3 types have no quantizer, and give `LOWBIT_ERROR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_quantize(
    ggml_type: u32,
    values: *const f32,
    values_len: usize,
    blocks: *mut c_void,
    blocks_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("values and blocks", (values, values_len), (blocks, blocks_bytes))?;
        let blocks = slice_mut("blocks", blocks.cast(), blocks_bytes)?;
        Ok(format(ggml_type)?.quantize(slice("values", values, values_len)?, blocks)?)
    })
}

/// Writes the weights that raw blocks stand for. `values` is exactly as long as they are many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_dequantize(
    ggml_type: u32,
    blocks: *const c_void,
    blocks_bytes: usize,
    values: *mut f32,
    values_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("blocks and values", (blocks, blocks_bytes), (values, values_len))?;
        let values = slice_mut("values", values, values_len)?;
        Ok(format(ggml_type)?.dequantize(slice("blocks", blocks.cast(), blocks_bytes)?, values)?)
    })
}

fn format(ggml_type: u32) -> Result<Format> {
    Format::from_ggml_type(ggml_type).ok_or_else(|| {
        refuse(LOWBIT_ERROR_UNSUPPORTED, format_args!("no kernel takes ggml type {ggml_type}"))
    })
}
