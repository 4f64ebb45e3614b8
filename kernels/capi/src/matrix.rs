//! Layouts and weight matrices.

use std::ffi::{c_char, c_void};

use lowbit::{Layout, Matrix};

use crate::arguments::{Growable, apart, buffer, named, pointer, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::{Handle, Slot, load};
use crate::status::{LOWBIT_ERROR_INVALID, Result, guard, lowbit_status, refuse};

/// The shape of a weight matrix, with the kernel and tier that multiply it.
#[repr(C)]
pub struct lowbit_layout {
    opaque: [u64; 12],
}

impl Handle for lowbit_layout {
    type Value = Layout;
    const NAME: &str = "lowbit_layout";
    const TAG: [u8; 8] = *b"lb.layou";
}

/// The buffers of a layout. They depend on nothing else.
#[repr(C)]
pub struct lowbit_sizes {
    pub struct_size: usize,
    /// The weights as a GGUF file stores them.
    pub raw_bytes: usize,
    /// The packed weights. It equals `raw_bytes` when the rows are a multiple of 64.
    pub packed_bytes: usize,
    /// The scratch of lowbit_matrix_pack_in_place; at most 64 rows, and possibly zero.
    pub scratch_bytes: usize,
    /// The buffer of lowbit_prepare.
    pub activation_bytes: usize,
}

/// Weights in your memory, packed or raw. Packed bytes depend on the tier and on the library's
/// version, and are not a file format. They are the fastest at a multiple of 64 bytes.
#[repr(C)]
pub struct lowbit_matrix {
    opaque: [u64; 24],
}

impl Handle for lowbit_matrix {
    type Value = Weights;
    const NAME: &str = "lowbit_matrix";
    const TAG: [u8; 8] = *b"lb.matri";
}

#[derive(Clone, Copy)]
pub(crate) enum Weights {
    Writable(Matrix<Storage>),
    ReadOnly(Matrix<&'static [u8]>),
}

/// The caller's writable bytes, which outlive the handle that holds this.
#[derive(Clone, Copy)]
pub(crate) struct Storage(*mut [u8]);

impl Storage {
    pub unsafe fn new(start: *mut c_void, bytes: usize) -> Result<Self> {
        buffer("storage", start.cast(), bytes).map(Self)
    }
}

impl AsRef<[u8]> for Storage {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the header's rules keep the bytes alive and unchanged.
        unsafe { &*self.0 }
    }
}

impl AsMut<[u8]> for Storage {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: only calls that take a handle by non-const pointer get here, and those have it alone.
        unsafe { &mut *self.0 }
    }
}

/// Lends a view of the matrix for as long as the caller keeps its storage.
pub(crate) unsafe fn view(matrix: *const lowbit_matrix) -> Result<Matrix<&'static [u8]>> {
    // SAFETY: the caller vouches for the handle.
    Ok(match unsafe { load(matrix) }? {
        // SAFETY: the header's rules keep the bytes alive and unchanged.
        Weights::Writable(matrix) => matrix.map_storage(|Storage(bytes)| unsafe { &*bytes }),
        Weights::ReadOnly(view) => view,
    })
}

/// Describes a matrix of `rows` outputs by `cols` inputs. For stacked experts, count the rows of all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_layout_init(
    layout: *mut lowbit_layout,
    cpu: *const lowbit_cpu,
    kernel: *const c_char,
    rows: usize,
    cols: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Slot::new(layout)?.store(Layout::new(load(cpu)?, named("kernel", kernel)?, rows, cols)?)
    })
}

/// Sets `shares` to 1 if activations prepared with either layout serve matrices of the other, else to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_layout_shares_activations(
    layout: *const lowbit_layout,
    other: *const lowbit_layout,
    shares: *mut u32,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        pointer("shares", shares)?.write(load(layout)?.shares_activations(&load(other)?).into());
        Ok(())
    })
}

/// Fills in `sizes`, for up to `batch` tokens at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_layout_sizes(
    layout: *const lowbit_layout,
    batch: usize,
    sizes: *mut lowbit_sizes,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let layout = load(layout)?;
        let activation_bytes = layout.activation_bytes(batch)?;
        Growable::new("sizes", sizes)?.write(|struct_size| lowbit_sizes {
            struct_size,
            raw_bytes: layout.raw_bytes(),
            packed_bytes: layout.packed_bytes(),
            scratch_bytes: layout.scratch_bytes(),
            activation_bytes,
        });
        Ok(())
    })
}

/// Uses raw blocks where they lie, such as in a read-only mapping, with a kernel that `runs_raw`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_raw(
    matrix: *mut lowbit_matrix,
    layout: *const lowbit_layout,
    raw: *const c_void,
    raw_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let weights = Matrix::raw(load(layout)?, slice("raw", raw.cast(), raw_bytes)?)?;
        Slot::new(matrix)?.store(Weights::ReadOnly(weights))
    })
}

/// Packs `raw`, exactly the whole matrix, into `storage` of at least `packed_bytes`. The matrix
/// borrows only `storage`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_pack(
    matrix: *mut lowbit_matrix,
    layout: *const lowbit_layout,
    raw: *const c_void,
    raw_bytes: usize,
    storage: *mut c_void,
    storage_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("raw and storage", (raw, raw_bytes), (storage, storage_bytes))?;
        let (slot, storage) = (Slot::new(matrix)?, Storage::new(storage, storage_bytes)?);
        let raw = slice("raw", raw.cast(), raw_bytes)?;
        slot.store(Weights::Writable(Matrix::pack(load(layout)?, raw, storage)?))
    })
}

/// Packs the raw weights at the start of `storage`, of at least `packed_bytes`, where they are. The
/// matrix borrows only `storage`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_pack_in_place(
    matrix: *mut lowbit_matrix,
    layout: *const lowbit_layout,
    storage: *mut c_void,
    storage_bytes: usize,
    scratch: *mut c_void,
    scratch_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        apart("storage and scratch", (storage, storage_bytes), (scratch, scratch_bytes))?;
        let scratch = slice_mut("scratch", scratch.cast(), scratch_bytes)?;
        let (slot, storage) = (Slot::new(matrix)?, Storage::new(storage, storage_bytes)?);
        slot.store(Weights::Writable(Matrix::pack_in_place(load(layout)?, storage, scratch)?))
    })
}

/// Makes a packed matrix of zeros, to be filled piece by piece with lowbit_matrix_set_rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_zeroed(
    matrix: *mut lowbit_matrix,
    layout: *const lowbit_layout,
    storage: *mut c_void,
    storage_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (slot, storage) = (Slot::new(matrix)?, Storage::new(storage, storage_bytes)?);
        slot.store(Weights::Writable(Matrix::zeroed(load(layout)?, storage)?))
    })
}

/// Replaces the rows from `first` on with whole raw rows. The matrix is neither raw nor a slice.
/// Slices taken of it earlier must be taken again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_set_rows(
    matrix: *mut lowbit_matrix,
    first: usize,
    raw: *const c_void,
    raw_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut matrix = writable(matrix)?;
        let Storage(storage) = matrix.into_storage();
        apart("raw and storage", (raw, raw_bytes), (storage.cast::<u8>(), storage.len()))?;
        Ok(matrix.set_rows(first, slice("raw", raw.cast(), raw_bytes)?)?)
    })
}

/// The same for a matrix of the kernel "int8", from whole rows of `values` and one scale for each
/// row. Both are kept exactly, but a scale below 2^-49 counts as zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_set_scaled_rows(
    matrix: *mut lowbit_matrix,
    first: usize,
    values: *const i8,
    values_len: usize,
    scales: *const f32,
    scales_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut matrix = writable(matrix)?;
        let Storage(storage) = matrix.into_storage();
        let storage = (storage.cast::<u8>().cast_const(), storage.len());
        apart("values and storage", (values, values_len), storage)?;
        apart("scales and storage", (scales, scales_len), storage)?;
        let values = slice("values", values, values_len)?;
        Ok(matrix.set_scaled_rows(first, values, slice("scales", scales, scales_len)?)?)
    })
}

unsafe fn writable(matrix: *const lowbit_matrix) -> Result<Matrix<Storage>> {
    // SAFETY: passed on from the caller.
    match unsafe { load(matrix) }? {
        Weights::Writable(matrix) => Ok(matrix),
        _ => Err(refuse(LOWBIT_ERROR_INVALID, "a raw matrix or a slice is read-only")),
    }
}

/// Views `rows` rows from `first` on, in constant time: one expert of a stack, for example.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_slice(
    slice: *mut lowbit_matrix,
    matrix: *const lowbit_matrix,
    first: usize,
    rows: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let part = view(matrix)?.into_slice(first..first.saturating_add(rows))?;
        Slot::new(slice)?.store(Weights::ReadOnly(part))
    })
}

/// Copies out one row's raw blocks, exactly as they went in. `blocks` is exactly one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_read_row(
    matrix: *const lowbit_matrix,
    row: usize,
    blocks: *mut c_void,
    blocks_bytes: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Ok(view(matrix)?.read_row(row, slice_mut("blocks", blocks.cast(), blocks_bytes)?)?)
    })
}

/// Writes one row's weights, as the lookup of a tied embedding does. `values` is exactly one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_matrix_dequantize_row(
    matrix: *const lowbit_matrix,
    row: usize,
    values: *mut f32,
    values_len: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Ok(view(matrix)?.dequantize_row(row, slice_mut("values", values, values_len)?)?)
    })
}
