//! Runs every test vector on every tier of the board, with no memory but the stack.

#![no_std]
#![no_main]

use lowbit_bare_metal::say;

#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let mut buffer = [0; lowbit_vectors::BUFFER_BYTES];
    let best = lowbit_bare_metal::cpu();
    let mut all_passed = true;
    for cpu in best.tiers().filter_map(|tier| best.with_tier(tier).ok()) {
        let (mut passed, mut failed) = (0, 0);
        for vector in lowbit_vectors::all() {
            match vector.check(cpu, &mut buffer) {
                Ok(()) => passed += 1,
                Err(error) => {
                    say(format_args!("{vector}: {error}"));
                    failed += 1;
                }
            }
        }
        say(format_args!("{}: {passed} passed, {failed} failed", cpu.tier()));
        all_passed &= passed > 0 && failed == 0;
    }
    i32::from(!all_passed)
}
