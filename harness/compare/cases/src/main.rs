//! usage: compare-cases counted|modelled TIER [KERNEL...]
//!
//! Runs lowbit's side of the traced cases, where ggml is not wanted.

use anyhow::{Result, bail};
use compare_cases::{Case, Work, load, trace};
use lowbit::Cpu;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (tier, works, cases): (_, _, fn(Work) -> Vec<Case>) = match arguments.as_slice() {
        [set, tier, names @ ..] if set == "counted" => (tier, Work::named(names)?, Work::counted),
        [set, tier, names @ ..] if set == "modelled" => {
            (tier, Work::compared(names)?, Work::modelled)
        }
        _ => bail!("usage: compare-cases counted|modelled TIER [KERNEL...]"),
    };
    let cpu = trace::emulated(Cpu::detect().with_tier(tier.parse()?)?);
    for case in works.into_iter().flat_map(cases) {
        let engine = load(cpu, &case)?;
        trace::region(engine.name(), &case, &mut *engine.step(&case, 1)?)?;
    }
    Ok(())
}
