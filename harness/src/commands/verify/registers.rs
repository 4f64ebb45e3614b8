//! Checks that the ARM kernels keep d8 to d15, as the calling convention demands.
//!
//! An assembly loop that forgets to declare one still computes the right product, and spoils a
//! float of its caller's instead.

use anyhow::{Result, ensure};

type Callback = unsafe extern "C" fn(*mut ());

/// Runs `work`, and fails if that changed a register that a function must keep.
pub fn watch<T>(mut work: impl FnMut() -> T) -> Result<T> {
    unsafe extern "C" fn call(work: *mut ()) {
        // SAFETY: `watch` passes a pointer to such a reference, which outlives the call.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let mut result = None;
    let mut work: &mut dyn FnMut() = &mut || result = Some(work());
    // SAFETY: that is the pointer that `call` expects.
    let changed = unsafe { arch::changed_by(call, (&raw mut work).cast()) };
    ensure!(changed.is_empty(), "the kernel did not preserve {}", changed.join(", "));
    Ok(result.expect("the work has run"))
}

/// Proves that [`watch`] can fail here. It runs with `verify`, so that it covers every ARM build.
pub fn check_the_watch() -> Result<()> {
    ensure!(arch::notices(), "the check of d8 to d15 does not notice a change");
    Ok(())
}

#[cfg(any(target_arch = "aarch64", all(target_arch = "arm", target_abi = "eabihf")))]
mod arch {
    /// The names of the preserved registers that `callback(argument)` changes.
    ///
    /// # Safety
    ///
    /// That call must be safe, but for what it does to d8 to d15.
    pub unsafe fn changed_by(callback: super::Callback, argument: *mut ()) -> Vec<String> {
        let before: [u64; 8] = std::array::from_fn(|index| 0x3e5a_c3a5_0f1e_2d00 + index as u64);
        let mut d = before;
        macro_rules! call {
            ($instruction:literal, $first_argument:tt) => {
                std::arch::asm!(
                    $instruction, in(reg) callback, in($first_argument) argument,
                    inout("d8") d[0], inout("d9") d[1], inout("d10") d[2], inout("d11") d[3],
                    inout("d12") d[4], inout("d13") d[5], inout("d14") d[6], inout("d15") d[7],
                    clobber_abi("C"),
                )
            };
        }
        // SAFETY: an ordinary C call, which the caller vouches for, with all its clobbers declared.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            call!("blr {}", "x0");
            #[cfg(target_arch = "arm")]
            call!("blx {}", "r0");
        }
        (0..8)
            .filter(|&index| d[index] != before[index])
            .map(|index| format!("d{}", 8 + index))
            .collect()
    }

    #[unsafe(naked)]
    unsafe extern "C" fn careless(_: *mut ()) {
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!("fmov d8, xzr", "fmov d15, xzr", "ret");
        #[cfg(target_arch = "arm")]
        // For the ARMv6 target this is assembled as ARMv4, which has no `bx`.
        std::arch::naked_asm!(
            ".fpu vfpv3-d16",
            "vmov d8, r0, r0",
            "vmov d15, r0, r0",
            "mov pc, lr"
        );
    }

    pub fn notices() -> bool {
        // SAFETY: `careless` only writes two of those registers.
        unsafe { changed_by(careless, std::ptr::null_mut()) == ["d8", "d15"] }
    }
}

/// Elsewhere no kernel names a register, so there is nothing to watch.
#[cfg(not(any(target_arch = "aarch64", all(target_arch = "arm", target_abi = "eabihf"))))]
mod arch {
    /// # Safety
    ///
    /// `callback(argument)` must be safe.
    pub unsafe fn changed_by(callback: super::Callback, argument: *mut ()) -> Vec<String> {
        // SAFETY: the caller vouches for it.
        unsafe { callback(argument) };
        Vec::new()
    }

    pub fn notices() -> bool {
        true
    }
}
