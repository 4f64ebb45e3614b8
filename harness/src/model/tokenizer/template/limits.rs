//! Bounds the time, memory and stack of a template.
//!
//! Jinja's fuel counts steps, but one step can double a string, walk a billion items or print a value
//! that holds itself. None of those can be unwound from outside, so each ends the process, with its
//! cause and the status of any bad input. A child process would be tidier, but cannot be started on
//! iOS or under a user-mode emulator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use super::FAILED;
use crate::measure::pool::lock;
use crate::model::tokenizer::panics::catching;

// Real templates take some milliseconds and under 1 MB. The messages below repeat these figures.
const MEMORY_BYTES: isize = 64 << 20;
const STACK_BYTES: usize = 8 << 20;
/// Time is counted in ticks, so that a process that is suspended loses only one.
const TICK: Duration = Duration::from_millis(100);
const TICKS: usize = 50;

static IS_RUNNING: AtomicBool = AtomicBool::new(false);
/// The bytes that the running template may still take.
static ROOM: AtomicIsize = AtomicIsize::new(0);

/// Runs `work` within the limits. That on memory needs [`Allocator`] to be the global one.
pub fn confined<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    #[cfg(unix)]
    let _handler = catch_stack_overflow();
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let run = move || {
            ROOM.store(MEMORY_BYTES, Relaxed);
            IS_RUNNING.store(true, Relaxed);
            let outcome = catching(work);
            IS_RUNNING.store(false, Relaxed);
            let _ = sender.send(outcome);
        };
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, run).context("cannot start its thread")?;
        for _ in 0..TICKS {
            match receiver.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome?,
            }
        }
        stop("it runs for over 5 seconds")
    })
}

/// A template is safe Rust, so only a full stack can fault.
#[cfg(unix)]
fn catch_stack_overflow() -> crate::io::signals::Handler {
    extern "C" fn overflowed(_: std::ffi::c_int) {
        stop("it nests too deeply for its 8 MiB of stack");
    }
    // SAFETY: `stop` neither allocates nor returns, and the only lock that it takes is stderr's,
    // which nothing holds while a template runs.
    unsafe { crate::io::signals::Handler::install(&[libc::SIGSEGV, libc::SIGBUS], overflowed) }
}

/// Allocates nothing, since the allocator may be what was interrupted.
fn stop(cause: &str) -> ! {
    for part in ["error: ", FAILED, ": ", cause, "\n"] {
        let _ = std::io::stderr().write_all(part.as_bytes());
    }
    // SAFETY: it ends the process at once, and runs no code of ours.
    unsafe { libc::_exit(2) }
}

/// The system's allocator, which also counts what a running chat template takes.
#[derive(Debug)]
pub struct Allocator;

impl Allocator {
    fn grow(bytes: isize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        if !IS_RUNNING.load(Relaxed) {
            return allocate();
        }
        if ROOM.fetch_sub(bytes, Relaxed) < bytes {
            stop("it needs over 64 MiB of memory");
        }
        let block = allocate();
        if block.is_null() {
            stop("it needs more memory than this process may allocate");
        }
        block
    }
}

// SAFETY: each call goes to `System` unchanged, under the same contract, and none unwinds. Sizes are
// at most `isize::MAX`.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        Self::grow(layout.size() as isize, || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        Self::grow(layout.size() as isize, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let added = size as isize - layout.size() as isize;
        // SAFETY: as above.
        Self::grow(added, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if IS_RUNNING.load(Relaxed) {
            ROOM.fetch_add(layout.size() as isize, Relaxed);
        }
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
