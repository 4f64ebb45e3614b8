//! Status codes, their messages, and the guard that every call runs under.

use std::cell::Cell;
use std::ffi::c_char;
use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lowbit::Error;

/// LOWBIT_OK, or why a call was refused. Later versions may add codes.
pub type lowbit_status = i32;

pub const LOWBIT_OK: lowbit_status = 0;
/// A pointer is null, or is not aligned for its type.
pub const LOWBIT_ERROR_POINTER: lowbit_status = 1;
/// A handle was not made by this library, or is of another type.
pub const LOWBIT_ERROR_HANDLE: lowbit_status = 2;
/// A buffer, a stride or a row has a size that does not fit.
pub const LOWBIT_ERROR_SIZE: lowbit_status = 3;
/// An index lies beyond what it indexes, or a token has no row.
pub const LOWBIT_ERROR_RANGE: lowbit_status = 4;
/// This CPU lacks the tier, or this version lacks the tier, kernel, type or setting.
pub const LOWBIT_ERROR_UNSUPPORTED: lowbit_status = 5;
/// The activations were prepared for another kernel, tier or row length.
pub const LOWBIT_ERROR_MISMATCH: lowbit_status = 6;
/// An argument has a value that means nothing.
pub const LOWBIT_ERROR_INVALID: lowbit_status = 7;
/// A bug in the library was caught. The call's outputs are unspecified.
pub const LOWBIT_ERROR_INTERNAL: lowbit_status = 8;

/// What a status means, as a static string. Never null.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_status_message(status: lowbit_status) -> *const c_char {
    let message = match status {
        LOWBIT_OK => c"no error",
        LOWBIT_ERROR_POINTER => c"a pointer is null or misaligned",
        LOWBIT_ERROR_HANDLE => c"a handle is not initialized",
        LOWBIT_ERROR_SIZE => c"a size does not fit",
        LOWBIT_ERROR_RANGE => c"an index is out of range",
        LOWBIT_ERROR_UNSUPPORTED => c"not supported by this CPU or this version",
        LOWBIT_ERROR_MISMATCH => c"the activations were prepared for another matrix",
        LOWBIT_ERROR_INVALID => c"an argument is invalid",
        LOWBIT_ERROR_INTERNAL => c"a bug in lowbit",
        _ => c"an unknown status",
    };
    message.as_ptr()
}

/// The cause of this thread's latest failure, naming the argument; empty if there was none. The text
/// is for people and may change. It lasts until the thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn lowbit_last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast())
}

const MESSAGE_BYTES: usize = 192;

thread_local! {
    // With no destructor it can be reached even while its thread is ending.
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// A refusal whose message has been recorded.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal(pub lowbit_status);

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

#[cold]
pub(crate) fn refuse(status: lowbit_status, message: impl fmt::Display) -> Refusal {
    let mut text = [0; MESSAGE_BYTES];
    // A message that is too long is cut, and keeps its NUL.
    let _ = write!(&mut text[..MESSAGE_BYTES - 1], "{message}");
    LAST_ERROR.set(text);
    Refusal(status)
}

/// Refuses a constant that a later version may define.
pub(crate) fn unknown(what: &str, value: u32) -> Refusal {
    refuse(LOWBIT_ERROR_UNSUPPORTED, format_args!("{value} is not a known {what}"))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::TierUnavailable(_)
            | Error::UnknownName { .. }
            | Error::NeedsPacking
            | Error::NoQuantizer(_) => LOWBIT_ERROR_UNSUPPORTED,
            Error::Columns { .. }
            | Error::Length { .. }
            | Error::TooSmall { .. }
            | Error::Overflow => LOWBIT_ERROR_SIZE,
            Error::OutOfRange { .. } | Error::TokenMissing(_) => LOWBIT_ERROR_RANGE,
            Error::ActivationsMismatch => LOWBIT_ERROR_MISMATCH,
            _ => LOWBIT_ERROR_INVALID,
        };
        refuse(status, error)
    }
}

/// Runs the body of an exported function. A panic that reached C would abort the process.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> lowbit_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let cause = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(refuse(LOWBIT_ERROR_INTERNAL, format_args!("a bug in lowbit: {cause}")))
    });
    outcome.map_or_else(|Refusal(status)| status, |()| LOWBIT_OK)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn last_error() -> String {
        // SAFETY: the text ends in a NUL, and this thread does not change it meanwhile.
        unsafe { CStr::from_ptr(lowbit_last_error()) }.to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("planted")), LOWBIT_ERROR_INTERNAL);
        assert_eq!(last_error(), "a bug in lowbit: planted");
    }

    #[test]
    fn a_long_message_is_cut_and_stays_on_its_thread() {
        refuse(LOWBIT_ERROR_INVALID, "x".repeat(1000));
        assert_eq!(last_error().len(), MESSAGE_BYTES - 1);
        assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
    }
}
