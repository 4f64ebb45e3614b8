//! How long an in-order core's vector unit is held by each instruction.
//!
//! llvm-mca lets these cores issue vector work faster than they can. No schedule beats the sum of
//! these costs, so it bounds llvm-mca's figure from below. Cortex-A9's are from the timing tables of
//! ARM's manual for its NEON unit (DDI 0409). Those of Cortex-A53 and A55 are the ncnn project's
//! measurements, in its `arm-a53-a55-dual-issue.md`.

/// The cycles that `core` needs to issue the lines of `source`; zero for a core with no such bound.
pub fn issue_cycles(core: &str, source: &str) -> usize {
    let half_cycles: fn(&str, &str) -> usize = match core {
        "cortex-a9" => |operation, operands| 2 * cortex_a9(operation, operands),
        "cortex-a53" => |operation, operands| little_core(operation, operands, 2),
        "cortex-a55" => |operation, operands| little_core(operation, operands, 0),
        _ => return 0,
    };
    let instructions = source.lines().filter_map(|line| line.split_once(' '));
    instructions.map(|(operation, operands)| half_cycles(operation, operands)).sum::<usize>() / 2
}

fn words(operands: &str) -> impl Iterator<Item = &str> {
    operands.split([',', ' ', '{', '}', '[', ']'])
}

/// The letter of a register such as `d12` or `v0.4s`, and what follows its dot.
fn register(word: &str) -> Option<(&str, &str)> {
    let (name, lanes) = word.split_once('.').unwrap_or((word, ""));
    let (letter, number) = name.split_at_checked(1)?;
    number.parse::<u8>().is_ok().then_some((letter, lanes))
}

/// In cycles. The unit takes one instruction at a time, loads too, and moves 128 bits in a cycle.
/// Its multiplier and its floating-point pipes are half as wide.
fn cortex_a9(operation: &str, operands: &str) -> usize {
    let (name, element) = operation.split_once('.').unwrap_or((operation, ""));
    let list = operands.split(['{', '}']).nth(1).unwrap_or("");
    let listed = words(list).filter_map(register).count();
    let mut registers = words(operands).filter_map(register);
    let is_quad = [registers.next(), registers.next()] == [Some(("q", "")); 2];
    let is_float = element.contains("f32");
    match name {
        _ if !name.starts_with('v') => 0,
        "vtbl" | "vtbx" => 1 + listed.div_ceil(2),
        _ if ["vld", "vst", "vpush", "vpop"].iter().any(|kind| name.starts_with(kind)) => {
            listed.div_ceil(2).max(1)
        }
        "vmul" | "vmla" | "vmls" | "vqdmulh" | "vqrdmulh" if is_quad && !is_float => {
            if element.ends_with("32") { 4 } else { 2 }
        }
        _ => 1 + usize::from(is_quad && is_float),
    }
}

/// In half cycles, as the unit has two 64-bit halves. Loading 128 bits holds both for two cycles.
fn little_core(operation: &str, operands: &str, narrow_load: usize) -> usize {
    let (mut wide, mut narrow) = (0, 0);
    for register in words(operands).filter_map(register) {
        match register {
            ("q", _) | ("v", "16b" | "8h" | "4s" | "2d") => wide += 1,
            ("v" | "d" | "s" | "h" | "b", _) => narrow += 1,
            _ => {}
        }
    }
    match operation {
        // These read one element, however many lanes they fill.
        "ld1r" | "ld2r" | "ld3r" | "ld4r" => narrow_load,
        _ if operation.starts_with("ld") => 4 * wide + narrow_load * narrow,
        _ if operation.starts_with("st") => 2 * wide + narrow,
        // An insert from an integer register pairs with other work.
        "mov" | "ins" if operands.starts_with('v') && (wide, narrow) == (0, 1) => 0,
        _ if wide > 0 => 2,
        _ => narrow.min(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_cycles(core: &str, costs: &[(&str, f64)]) {
        for &(instruction, cycles) in costs {
            let twice = issue_cycles(core, &format!("{instruction}\n").repeat(2));
            assert_eq!(twice as f64 / 2.0, cycles, "{instruction} on {core}");
        }
    }

    #[test]
    fn cortex_a9_takes_its_time_over_lookups_and_quad_multiplies() {
        let costs = [
            ("add r0, r0, #16", 0.0),
            ("vaddw.u8 q0, q0, d4", 1.0),
            ("vmlal.s8 q0, d2, d4", 1.0),
            ("vtbl.8 d0, {d2, d3}, d4", 2.0),
            ("vtbl.8 d0, {d2, d3, d4}, d5", 3.0),
            ("vld1.8 {d0, d1}, [r0]!", 1.0),
            ("vld1.8 {d0, d1, d2, d3}, [r0:128], r2", 2.0),
            ("vldr d0, [r0, #8]", 1.0),
            ("vmla.i16 q0, q1, d4[1]", 2.0),
            ("vmul.i32 q0, q1, q2", 4.0),
            ("vmul.f32 q0, q1, q2", 2.0),
            ("vcvt.f32.s32 q0, q1", 2.0),
            ("vadd.f32 d0, d1, d2", 1.0),
        ];
        assert_cycles("cortex-a9", &costs);
    }

    #[test]
    fn only_cortex_a55_hides_a_narrow_load_and_neither_hides_a_wide_one() {
        let shared = [
            ("ldr x1, [x0, #0x8]", 0.0),
            ("b .", 0.0),
            ("ldr q0, [x0], #0x10", 2.0),
            ("ld1 { v0.16b, v1.16b }, [x0]", 4.0),
            ("stp q0, q1, [sp]", 2.0),
            ("mov v0.d[1], x1", 0.0),
            ("uaddw v0.8h, v0.8h, v1.8b", 1.0),
            ("fadd s0, s0, s1", 0.5),
        ];
        for (core, narrow) in [("cortex-a53", 1.0), ("cortex-a55", 0.0)] {
            assert_cycles(core, &shared);
            assert_cycles(core, &[("ldr d0, [x0]", narrow), ("ld1r { v0.4s }, [x0]", narrow)]);
        }
        assert_cycles("cortex-a72", &[("ldr q0, [x0]", 0.0)]);
    }
}
