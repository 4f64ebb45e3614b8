//! Feeds the instructions that lowbit and ggml execute under QEMU to models of ARM cores, and the
//! addresses that they touch to a model of the caches.

mod cycles;
mod listing;
mod llvm;
mod simulation;
mod slots;

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use compare_report::{Cost, Method, Misses, ModelledRow, Printer, Report, Row, Side};
use compare_trace::{ArmTier, Label, Region};

use cycles::Model;
use listing::Listing;
use simulation::Simulation;

/// Models a decode and a prefill of each kernel, for lowbit and ggml, and checks that they agree.
#[derive(Debug, Parser)]
struct Options {
    /// armv7, neon, dotprod or i8mm
    tier: String,
    /// The comparison, built for that tier
    program: PathBuf,
    /// Take ggml's figures from this report, for a program that holds only lowbit
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Only this kernel; may be repeated
    #[arg(long, value_name = "K")]
    kernel: Vec<String>,
    #[command(flatten)]
    simulation: Simulation,
    /// Print one JSON document, and the table on stderr
    #[arg(long)]
    json: bool,
}

/// One case: what each engine achieves on each core, lowbit first.
struct Case {
    label: Label,
    engines: Vec<Vec<(Side, Cost)>>,
}

impl Case {
    fn print(
        self,
        tier: ArmTier,
        earlier: &[ModelledRow],
        printer: &mut Printer<ModelledRow>,
    ) -> Result<()> {
        let Label { kernel, rows, cols, batch, .. } = self.label;
        for (index, &core) in tier.cores.iter().enumerate() {
            let mut sides = self.engines.iter().map(|sides| sides[index].clone());
            let (lowbit, lowbit_cost) = sides.next().context("lowbit did not run")?;
            let same = |ModelledRow { row, .. }: &&ModelledRow| {
                (&*row.core, &row.kernel, row.rows, row.cols, row.batch)
                    == (core, &kernel, rows, cols, batch)
            };
            let stored = earlier.iter().find(same).map(|old| (old.row.ggml.clone(), old.ggml_cost));
            let fastest = sides.chain(stored).max_by(|a, b| a.0.speed.total_cmp(&b.0.speed));
            let Some((ggml, ggml_cost)) = fastest else {
                eprintln!("warning: {kernel} is left out: there is no figure of ggml's on {core}");
                continue;
            };
            let (core, kernel) = (core.into(), kernel.clone());
            let row = Row { core, kernel, rows, cols, batch, threads: 1, lowbit, ggml };
            printer.row(ModelledRow { row, lowbit_cost, ggml_cost })?;
        }
        Ok(())
    }
}

/// What a region costs on each core.
fn measure(
    models: &mut [Model<'_>],
    region: &Region<'_>,
    misses: Misses,
) -> Result<Vec<(Side, Cost)>> {
    let Label { engine, kernel, multiply_adds, .. } = &region.label;
    let work = *multiply_adds as f64;
    let on_core = |model: &mut Model<'_>| {
        let cycles =
            model.cycles(region).with_context(|| format!("cannot model {engine} on {kernel}"))?;
        let side = Side {
            engine: engine.clone(),
            speed: work / cycles.total as f64,
            steadiness: None,
            instructions: Some(region.instructions() as f64 / work),
        };
        let issue_share = (cycles.issue > 0).then(|| cycles.issue as f64 / cycles.total as f64);
        Ok((side, Cost { issue_share, misses }))
    };
    thread::scope(|scope| {
        let cores = Vec::from_iter(models.iter_mut().map(|model| scope.spawn(|| on_core(model))));
        cores.into_iter().map(|core| core.join().expect("a model does not panic")).collect()
    })
}

fn main() -> Result<()> {
    let Options { tier, program, baseline, kernel, simulation, json } = Options::parse();
    let tier = ArmTier::named(&tier)?;
    let (mut arguments, earlier) = match &baseline {
        Some(path) => {
            let report = Report::<ModelledRow>::read_rows(path);
            let report =
                report.context("ggml's figures must be this model's; `record` makes them")?;
            (vec!["modelled", tier.name], report.results)
        }
        None => (vec!["trace"], Vec::new()),
    };
    ensure!(
        earlier.iter().all(|old| old.ggml_cost.misses.caches == simulation.caches(tier)),
        "ggml's figures are for other caches; use `model`"
    );
    arguments.extend(kernel.iter().map(String::as_str));
    let listing = Listing::of(tier, &program)?;

    let mut printer = Printer::new(Method::Modelled, tier.name, json);
    let mut models: Vec<_> =
        tier.cores.iter().map(|core| Model::new(tier, core, &listing)).collect();
    let mut current: Option<Case> = None;
    simulation.run(tier, &program, &arguments, |region, misses| {
        let label = &region.label;
        if let Some(done) = current.take_if(|_| label.engine == "lowbit") {
            done.print(tier, &earlier, &mut printer)?;
        }
        let case =
            current.get_or_insert_with(|| Case { label: label.clone(), engines: Vec::new() });
        case.engines.push(measure(&mut models, region, misses)?);
        Ok(())
    })?;
    current.into_iter().try_for_each(|last| last.print(tier, &earlier, &mut printer))?;
    printer.finish().map(drop)
}
