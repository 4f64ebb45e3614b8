//! C's pointers as Rust's values. Every function trusts a pointer that it cannot refuse to be valid
//! for its length, as the header requires.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::str::FromStr;

use lowbit::Error;

use crate::status::{
    LOWBIT_ERROR_INVALID, LOWBIT_ERROR_POINTER, LOWBIT_ERROR_SIZE, LOWBIT_ERROR_UNSUPPORTED,
    Result, refuse,
};

/// Refuses a pointer that is null or misaligned.
pub(crate) fn pointer<T>(what: &str, pointer: *const T) -> Result<NonNull<T>> {
    let problem = match NonNull::new(pointer.cast_mut()) {
        Some(pointer) if pointer.is_aligned() => return Ok(pointer),
        Some(_) => "misaligned",
        None => "null",
    };
    Err(refuse(LOWBIT_ERROR_POINTER, format_args!("{what}: the pointer is {problem}")))
}

/// A buffer that other threads may be writing parts of.
pub(crate) fn buffer<T>(what: &str, start: *const T, len: usize) -> Result<*mut [T]> {
    let start = if len == 0 { NonNull::dangling() } else { pointer(what, start)? };
    let bytes = len.checked_mul(size_of::<T>()).and_then(|bytes| isize::try_from(bytes).ok());
    match bytes.and_then(|bytes| start.addr().get().checked_add_signed(bytes)) {
        Some(_) => Ok(ptr::slice_from_raw_parts_mut(start.as_ptr(), len)),
        None => Err(refuse(LOWBIT_ERROR_SIZE, format_args!("{what}: no buffer is {len} long"))),
    }
}

pub(crate) unsafe fn slice<'a, T>(what: &str, start: *const T, len: usize) -> Result<&'a [T]> {
    // SAFETY: the pointer is aligned and not null, and the caller vouches for the memory.
    buffer(what, start, len).map(|buffer| unsafe { &*buffer })
}

pub(crate) unsafe fn slice_mut<'a, T>(
    what: &str,
    start: *mut T,
    len: usize,
) -> Result<&'a mut [T]> {
    // SAFETY: as in `slice`.
    buffer(what, start, len).map(|buffer| unsafe { &mut *buffer })
}

/// Refuses two buffers that overlap, before either becomes a reference. It is called where a caller
/// might expect a function to work in place.
pub(crate) fn apart<A, B>(what: &str, a: (*const A, usize), b: (*const B, usize)) -> Result<()> {
    let a_end = a.0.addr().saturating_add(a.1.saturating_mul(size_of::<A>()));
    let b_end = b.0.addr().saturating_add(b.1.saturating_mul(size_of::<B>()));
    let overlap = a.0.addr().max(b.0.addr()) < a_end.min(b_end);
    if overlap && !a.0.is_null() && !b.0.is_null() {
        return Err(refuse(LOWBIT_ERROR_INVALID, format_args!("{what} overlap")));
    }
    Ok(())
}

/// The tier or kernel that a C string names.
pub(crate) unsafe fn named<T: FromStr<Err = Error>>(what: &str, name: *const c_char) -> Result<T> {
    // SAFETY: the caller vouches for the NUL.
    let name = unsafe { CStr::from_ptr(pointer(what, name)?.as_ptr()) };
    name.to_str().ok().and_then(|name| name.parse().ok()).ok_or_else(|| {
        refuse(LOWBIT_ERROR_UNSUPPORTED, format_args!("no {what} is named {name:?}"))
    })
}

/// One of the jobs that a call was split into; `None` if the work ran out before that part.
pub(crate) fn share<I: Iterator>(
    part: usize,
    parts: usize,
    split: impl FnOnce(usize) -> I,
) -> Result<Option<I::Item>> {
    if part >= parts {
        return Err(Error::OutOfRange { what: "part", index: part, len: parts }.into());
    }
    Ok(split(parts).nth(part))
}

/// A caller's struct that starts with its own size, which a newer header makes larger than `T`.
///
/// `T` has no padding at its end, so a new field always makes it grow.
pub(crate) struct Growable<T> {
    start: NonNull<T>,
    /// The bytes of `T` that the caller has.
    known: usize,
    /// The fields that this version does not know.
    tail: NonNull<[u8]>,
}

impl<T> Growable<T> {
    /// More than this is no size, but a field that was never set.
    const MAX_BYTES: usize = 4096;

    pub unsafe fn new(what: &str, start: *const T) -> Result<Self> {
        // SAFETY: passed on from the caller.
        unsafe { Self::at_least(what, start, size_of::<T>()) }
    }

    /// For a struct that is only read, and whose fields beyond `least` bytes may be left out. They then
    /// count as zero, which must be a value of their types.
    pub unsafe fn at_least(what: &str, start: *const T, least: usize) -> Result<Self> {
        let start = pointer(what, start)?;
        // SAFETY: every version starts with `struct_size`.
        let size = unsafe { start.cast::<usize>().read() };
        if !(least..=Self::MAX_BYTES).contains(&size) {
            let message = format_args!("{what}: struct_size is {size}; set it to the sizeof");
            return Err(refuse(LOWBIT_ERROR_SIZE, message));
        }
        let known = size.min(size_of::<T>());
        // SAFETY: the struct is at least that large.
        let end = unsafe { start.cast::<u8>().add(known) };
        Ok(Self { start, known, tail: NonNull::slice_from_raw_parts(end, size - known) })
    }

    /// Refuses a newer field that is set, because ignoring it would give a wrong result.
    pub unsafe fn read(self) -> Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: the caller vouched for `struct_size` bytes, and for zeros in the fields beyond them.
        let (value, tail) = unsafe {
            value.as_mut_ptr().cast::<u8>().copy_from(self.start.as_ptr().cast(), self.known);
            (value.assume_init(), self.tail.as_ref())
        };
        if tail.iter().any(|&byte| byte != 0) {
            let message = "a field is set that this version of the library does not know";
            return Err(refuse(LOWBIT_ERROR_UNSUPPORTED, message));
        }
        Ok(value)
    }

    /// Writes `fill(struct_size)`, and zero to the fields that this version does not know.
    pub unsafe fn write(mut self, fill: impl FnOnce(usize) -> T) {
        // SAFETY: as in `read`.
        unsafe {
            self.start.write(fill(size_of::<T>() + self.tail.len()));
            self.tail.as_mut().fill(0);
        }
    }
}
