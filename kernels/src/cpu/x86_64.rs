//! Detection on x86-64: `cpuid` for the CPU, `xgetbv` for the registers that the system saves.

use core::arch::x86_64::{__cpuid_count, _xgetbv, CpuidResult};

use super::tier::{Features, Tier};

// Bit positions from the Intel Software Developer's Manual, volume 2A, "CPUID".
const SSSE3: u32 = 1 << 9;
const FMA: u32 = 1 << 12;
const OSXSAVE: u32 = 1 << 27;
const AVX: u32 = 1 << 28;
const F16C: u32 = 1 << 29;
const AVX2: u32 = 1 << 5;
const AVX_VNNI: u32 = 1 << 4;
const AVX512_F: u32 = 1 << 16;
const AVX512_DQ: u32 = 1 << 17;
const AVX512_BW: u32 = 1 << 30;
const AVX512_VL: u32 = 1 << 31;
const AVX512_VBMI: u32 = 1 << 1;
const AVX512_VNNI: u32 = 1 << 11;
const YMM_STATE: u32 = 0b0000_0110;
const ZMM_STATE: u32 = 0b1110_0000;

pub(super) fn detect() -> Features {
    let has = |register: u32, bits: u32| register & bits == bits;
    // An SGX enclave faults on `cpuid`.
    if cfg!(target_env = "sgx") || !has(cpuid(1, 0).ecx, SSSE3) {
        return Tier::Scalar.features();
    }
    if cpuid(0, 0).eax < 7 || !has(cpuid(1, 0).ecx, FMA | OSXSAVE | AVX | F16C) {
        return Tier::Ssse3.features();
    }
    // SAFETY: OSXSAVE, checked above, says that `xgetbv` is enabled.
    let saved = unsafe { _xgetbv(0) } as u32;
    let extended = cpuid(7, 0);
    if !has(saved, YMM_STATE) || !has(extended.ebx, AVX2) {
        return Tier::Ssse3.features();
    }
    let avxvnni = extended.eax >= 1 && has(cpuid(7, 1).eax, AVX_VNNI);
    let avx512 = has(saved, ZMM_STATE)
        && has(extended.ebx, AVX512_F | AVX512_DQ | AVX512_BW | AVX512_VL)
        && has(extended.ecx, AVX512_VBMI | AVX512_VNNI);
    let or_avx2 = |found, tier: Tier| if found { tier } else { Tier::Avx2 }.features();
    or_avx2(avxvnni, Tier::Avxvnni).with(or_avx2(avx512, Tier::Avx512))
}

#[allow(unused_unsafe, reason = "the intrinsic is unsafe on the oldest supported Rust")]
fn cpuid(leaf: u32, subleaf: u32) -> CpuidResult {
    // SAFETY: every x86-64 CPU has `cpuid`.
    unsafe { __cpuid_count(leaf, subleaf) }
}
