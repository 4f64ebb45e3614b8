//! A program's instructions, spelled so that llvm-mca takes them as one straight line of code.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use compare_trace::ArmTier;

use crate::llvm;

const CONDITIONS: [&str; 17] = [
    "", "eq", "ne", "cs", "hs", "cc", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt",
    "le",
];

#[derive(Debug)]
pub struct Listing {
    pub instructions: HashMap<u64, String>,
    /// The address of `mark_begin`, which tells where a relocatable program was loaded.
    pub mark: u64,
}

impl Listing {
    pub fn of(tier: ArmTier, program: &Path) -> Result<Self> {
        let mut objdump = llvm::tool("llvm-objdump");
        objdump.args(["-d", "--no-show-raw-insn", llvm::features(tier)]).arg(program);
        let (mut instructions, mut mark) = (HashMap::new(), None);
        for line in llvm::output(objdump, "")?.lines() {
            let hex = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
            if let Some(address) = line.strip_suffix(" <mark_begin>:") {
                mark = hex(address);
            } else if let Some((address, text)) = line.split_once(':')
                && let Some(address) = hex(address)
            {
                instructions.insert(address, respell(text, tier.is_64_bit));
            }
        }
        Ok(Self { instructions, mark: mark.context("the program has no mark_begin")? })
    }
}

fn is_jump(operation: &str, operands: &str) -> bool {
    let conditional =
        |stem| operation.strip_prefix(stem).is_some_and(|rest| CONDITIONS.contains(&rest));
    ["b", "b.", "bl", "bx", "blx"].into_iter().any(conditional)
        || ["br", "blr", "ret", "cbz", "cbnz", "tbz", "tbnz", "tbb", "tbh"].contains(&operation)
        || operands.starts_with("pc,")
        || operands.ends_with("pc}")
}

/// Every jump becomes one that waits for nothing, as a predicted one does, and addresses disappear.
fn respell(text: &str, is_64_bit: bool) -> String {
    let code =
        ["//", "@", "<"].iter().fold(text, |text, mark| text.split(mark).next().unwrap_or(""));
    let (operation, operands) =
        code.trim().split_once(char::is_whitespace).unwrap_or((code.trim(), ""));
    // The C library's Thumb code is modelled as the same ARM instructions.
    let (operation, operands) = (operation.trim_end_matches(".w"), operands.trim());
    let register = operands.split(',').next().unwrap_or("");
    match operation {
        _ if is_jump(operation, operands) => "b .".into(),
        _ if operation.trim_end_matches(['t', 'e']) == "i" => "nop".into(),
        "adr" | "adrp" => format!("{operation} {register}, ."),
        "ldr" if is_64_bit && !operands.contains('[') => format!("ldr {register}, [sp]"),
        // The model of Cortex-A9 lacks these. With one register, each is a plain load or store.
        "vldmia" | "vstmia" if operands.matches(',').count() == 1 => {
            let (base, list) = (register.trim_end_matches('!'), &operands[register.len() + 1..]);
            format!("{}r {}, [{base}]", &operation[..3], list.trim_matches([' ', '{', '}']))
        }
        _ => format!("{operation} {operands}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jumps_and_addresses_go_and_the_rest_stays() {
        for jump in
            ["b.ne\t0x40 <f+0x4>", "bls\t0x8", "blx\tr3", "pop\t{r4, pc}", "ret", "bne.w\t0x2"]
        {
            assert_eq!(respell(jump, false), "b .");
        }
        assert_eq!(respell(" \tbic\tr0, r0, #3", false), "bic r0, r0, #3");
        assert_eq!(respell("bsl\tv0.16b, v1.16b, v2.16b", true), "bsl v0.16b, v1.16b, v2.16b");
        assert_eq!(respell("adrp\tx8, 0x400000 <x>", true), "adrp x8, .");
        assert_eq!(respell("mov\tw9, #0x10   // =16", true), "mov w9, #0x10");
        assert_eq!(respell("vldmia\tr2!, {s0}", false), "vldr s0, [r2]");
        assert_eq!(respell("vstmia\tr2, {d0, d1}", false), "vstmia r2, {d0, d1}");
        assert_eq!(respell("itte\tne", false), "nop");
    }
}
