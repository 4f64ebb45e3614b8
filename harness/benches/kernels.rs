//! Criterion benchmarks of each kernel on each tier, named `KERNEL/TIER/VARIANT`. The work is that
//! of `lowbit bench`, and the throughput is in multiply-adds.
//!
//! ```sh
//! cargo bench -- q1_0.lut/avx2 --save-baseline before
//! cargo bench -- q1_0.lut/avx2 --baseline before
//! ```

use std::time::Duration;

use clap::Parser;
use criterion::{Criterion, Throughput};
use lowbit_harness::commands::bench;
use lowbit_harness::measure::machine::Machine;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    args: bench::Args,
}

/// The name of each variant, and its options for `lowbit bench`.
const VARIANTS: [(&str, &[&str]); 5] = [
    ("decode", &[]),
    ("prefill", &["--shape", "512x2048", "--batch", "32"]),
    ("unpacked", &["--unpacked"]),
    ("threshold", &["--attention", "threshold:1e-3"]),
    ("shortlist", &["--head", "shortlist:1024"]),
];

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    let machine = Machine::new(1)?;
    for (variant, options) in VARIANTS {
        let Options { args } = Options::parse_from(["bench"].iter().chain(options));
        for cell in bench::plan(&args, &machine)? {
            // Made on first use, so that a benchmark that is filtered out costs nothing.
            let mut workload = None;
            let mut group =
                criterion.benchmark_group(format!("{}/{}", cell.subject.name(), cell.cpu.tier()));
            group.throughput(Throughput::Elements(cell.case.multiply_adds() as u64));
            group.bench_function(variant, |bencher| {
                let workload = workload.get_or_insert_with(|| cell.checked(1, &machine).unwrap());
                bencher.iter(|| workload.run(&machine).unwrap());
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
