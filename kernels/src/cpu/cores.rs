//! Whether all the cores of an AArch64 system issue in order.

/// Linux lists every core that is online. The ID register would tell only of the one that reads it.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn are_in_order() -> Option<bool> {
    use core::ffi::{CStr, c_char, c_int, c_void};

    unsafe extern "C" {
        fn fopen(path: *const c_char, mode: *const c_char) -> *mut c_void;
        fn fgets(line: *mut c_char, size: c_int, file: *mut c_void) -> *mut c_char;
        fn fclose(file: *mut c_void) -> c_int;
    }
    let (mut census, mut line) = (Census::default(), [0; 64]);
    // SAFETY: both strings end in a NUL, the file is used only while it is open, and `fgets` ends what it
    // writes to `line` with a NUL.
    unsafe {
        let file =
            core::ptr::NonNull::new(fopen(c"/proc/cpuinfo".as_ptr(), c"re".as_ptr()))?.as_ptr();
        while !fgets(line.as_mut_ptr(), line.len() as c_int, file).is_null() {
            census.read(CStr::from_ptr(line.as_ptr()).to_str().unwrap_or(""));
        }
        fclose(file);
    }
    census.in_order
}

/// No AArch64 device of Apple's, and none that runs Windows, has only in-order cores.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) fn are_in_order() -> Option<bool> {
    cfg!(any(target_vendor = "apple", windows)).then_some(false)
}

/// What the lines of `/proc/cpuinfo` have told so far.
#[derive(Default)]
#[allow(dead_code, reason = "only Linux has the file")]
struct Census {
    implementer: u32,
    in_order: Option<bool>,
}

#[allow(dead_code, reason = "only Linux has the file")]
impl Census {
    /// The numbers are those of Linux's `arch/arm64/include/asm/cputype.h`.
    fn read(&mut self, line: &str) {
        let Some((key, digits)) = line.split_once(": 0x") else { return };
        let Ok(number) = u32::from_str_radix(digits.trim_end(), 16) else { return };
        match key.trim_end() {
            "CPU implementer" => self.implementer = number,
            "CPU part" => {
                let in_order = match self.implementer {
                    // Cortex-A34, A53, A35, A55, A510, A520 and A320.
                    0x41 => matches!(number, 0xd02..=0xd05 | 0xd46 | 0xd80 | 0xd8f),
                    // Qualcomm's "Silver" cores, which are Cortex-A53 and A55.
                    0x51 => matches!(number, 0x801 | 0x803 | 0x805),
                    _ => false,
                };
                self.in_order = Some(in_order && self.in_order != Some(false));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::Census;

    fn in_order(cores: &[(u32, u32)]) -> Option<bool> {
        let mut census = Census::default();
        census.read("model name\t: CPU part of another architecture\n");
        for (implementer, part) in cores {
            let text = std::format!(
                "CPU implementer\t: {implementer:#x}\nCPU variant\t: 0x2\nCPU part\t: {part:#x}\n"
            );
            text.split_inclusive('\n').for_each(|line| census.read(line));
        }
        census.in_order
    }

    #[test]
    fn one_big_core_makes_a_system_out_of_order() {
        let (a55, a76, silver) = ((0x41, 0xd05), (0x41, 0xd0b), (0x51, 0x805));
        assert_eq!(in_order(&[]), None);
        assert_eq!(in_order(&[a55, silver]), Some(true));
        assert_eq!(in_order(&[a55, a76, a55]), Some(false));
        assert_eq!(in_order(&[(0x48, 0xd02)]), Some(false));
    }
}
