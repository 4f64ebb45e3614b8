//! Signal handlers that last for a while.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

/// Handles some signals until it is dropped.
#[derive(Debug)]
pub struct Handler {
    signals: &'static [c_int],
    previous: Vec<libc::sigaction>,
}

impl Handler {
    /// The handler runs on the thread's spare stack, so also once the usual one is full.
    ///
    /// # Safety
    ///
    /// `handler` must do only what is safe in a signal handler.
    pub unsafe fn install(signals: &'static [c_int], handler: extern "C" fn(c_int)) -> Self {
        // SAFETY: zeros are a valid `sigaction`, both pointers are to live ones, and the caller
        // vouches for the handler.
        let swap = |&signal: &c_int| unsafe {
            let [mut action, mut previous]: [libc::sigaction; 2] = mem::zeroed();
            action.sa_sigaction = handler as libc::sighandler_t;
            action.sa_flags = (libc::SA_ONSTACK | libc::SA_RESTART) as _;
            libc::sigaction(signal, &action, &mut previous);
            previous
        };
        Self { signals, previous: signals.iter().map(swap).collect() }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        for (&signal, previous) in self.signals.iter().zip(&self.previous) {
            // SAFETY: this action is the one that was in force before.
            unsafe { libc::sigaction(signal, previous, ptr::null_mut()) };
        }
    }
}

/// Runs `work`, and only then lets Ctrl-C, or another signal that ends a process, take effect.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    static PENDING: AtomicI32 = AtomicI32::new(0);
    extern "C" fn remember(signal: c_int) {
        PENDING.store(signal, Ordering::Relaxed);
    }
    let signals = &[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGXFSZ];
    // SAFETY: the handler only stores to an atomic.
    let handler = unsafe { Handler::install(signals, remember) };
    let outcome = work();
    drop(handler);
    if let signal @ 1.. = PENDING.swap(0, Ordering::Relaxed) {
        // SAFETY: raising a signal touches no memory.
        unsafe { libc::raise(signal) };
    }
    outcome
}
