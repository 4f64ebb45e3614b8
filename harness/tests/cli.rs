//! The commands as a script sees them: output, JSON keys and exit status.

use std::path::Path;
use std::process::Command;

use lowbit::{Cpu, Format, Kernel, Tier};
use lowbit_harness::gguf::{TensorType, Writer};
use lowbit_vectors::{Rng, Weights};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder of files, in which commands run.
struct Folder(TempDir);

struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path().join(name)).unwrap()
    }

    fn run(&self, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lowbit"));
        let output = command.args(line.split(' ')).current_dir(self.path()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Outcome { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        let Outcome { status, stdout, stderr } = self.run(&format!("{line} --json"));
        assert_eq!(status, Some(0), "{line}: {stdout}{stderr}");
        serde_json::from_str(&stdout).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, line: &str, cause: &str) {
        let Outcome { status, stdout, stderr } = self.run(line);
        assert_eq!((status, stdout.as_str()), (Some(2), ""), "{line}: {stderr}");
        assert!(stderr.contains(cause), "{line}: {stderr:?} does not name {cause:?}");
    }
}

fn json(line: &str) -> Value {
    Folder::with(&[]).json(line)
}

/// The values of `keys` in each element of `list`.
fn columns(list: &Value, keys: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|row| Value::from_iter(keys.iter().map(|&key| row[key].clone())))
        .collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn weights(format: Format, rows: usize, cols: usize) -> Vec<u8> {
    let mut raw = vec![0; rows * format.row_bytes(cols).unwrap()];
    Weights::Random.fill(format, &mut Rng::new(1), &mut raw);
    raw
}

fn little_endian(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn cpu_names_the_tiers_and_the_one_chosen() {
    let (report, cpu) = (json("cpu"), Cpu::detect());
    assert_eq!(report["tiers"], Value::from_iter(cpu.tiers().map(Tier::name)));
    assert_eq!(report["selected"], cpu.tier().name());
}

#[test]
fn every_command_has_examples() {
    let folder = Folder::with(&[]);
    let help = folder.run("--help").stdout;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = Vec::from_iter(listed.map_while(|line| line.split_whitespace().next()));
    assert!(help.contains("Examples:") && commands.contains(&"bench"), "{help}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        let help = folder.run(&format!("{command} --help")).stdout;
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert!(examples.contains(&format!("lowbit {command}")), "{help}");
    }
}

#[test]
fn verify_covers_every_kernel_on_every_tier() {
    let report = json("verify --cases 2");
    let kernels = Kernel::ALL.iter().map(|kernel| kernel.name()).chain([
        "attention",
        "head",
        "deltanet",
        "ops",
    ]);
    let expected = kernels.flat_map(|kernel| {
        let vectors = lowbit_vectors::all().filter(|vector| vector.kernel() == kernel).count();
        let drawn =
            2 * if kernel == "ops" { lowbit_vectors::ops::Operator::NAMED.len() } else { 1 };
        Cpu::detect().tiers().map(move |tier| json!([kernel, tier.name(), vectors + drawn, 0]))
    });
    let keys = ["kernel", "tier", "cases", "mismatches"];
    assert_eq!(columns(&report["results"], &keys), Value::from_iter(expected));
}

#[test]
fn bench_times_each_operator_that_is_named() {
    let report =
        json("bench --tier scalar --op RMS_norm,convolve --op rope --shape 3x32 --batch 2");
    let expected = ["rms_norm", "convolve", "rope"].map(|operator| json!(["ops", operator]));
    assert_eq!(columns(&report["results"], &["kernel", "setting"]), Value::from_iter(expected));
}

#[test]
fn verify_passes_on_several_threads() {
    assert_eq!(json("verify -t 3 --kernel q8_0,attention,head --cases 20")["passed"], true);
}

#[test]
fn a_format_in_any_letter_case_means_its_default_kernel() {
    let formats = Vec::from_iter(Format::ALL.iter().map(|format| format.name().to_uppercase()));
    let report = json(&format!("verify --tier scalar --cases 0 --kernel {}", formats.join(",")));
    let defaults = Format::ALL.iter().map(|&format| json!([Kernel::for_format(format).name()]));
    assert_eq!(columns(&report["results"], &["kernel"]), Value::from_iter(defaults));

    let folder = Folder::with(&[("w", &[0; 84]), ("x", &[0; 1024])]);
    assert_eq!(folder.json("apply --kernel Q2_k --shape 1x256 w x y")["kernel"], "q2_k.lut");
    let timed = folder.json("bench --kernel q2_k --tier scalar --shape 1x256");
    assert_eq!(timed["results"][0]["kernel"], "q2_k.lut");
}

#[test]
#[cfg(target_os = "linux")]
fn verify_visits_each_core_once() {
    let report = json("verify --kernel q8_0.dot --tier scalar --cases 1 --each-core");
    let cores = Vec::from_iter(
        report["results"].as_array().unwrap().iter().map(|row| number(&row["core"])),
    );
    assert!(
        cores.len() >= lowbit_harness::measure::pool::cores() && cores.is_sorted_by(|a, b| a < b),
        "{cores:?}"
    );
}

#[test]
fn bench_reports_the_cell_that_was_asked_for() {
    let report = json("bench --kernel q2_k.lut --tier scalar --shape 70x512 --batch 3 --threads 2");
    let keys = ["kernel", "tier", "rows", "cols", "batch", "threads"];
    assert_eq!(columns(&report["results"], &keys), json!([["q2_k.lut", "scalar", 70, 512, 3, 2]]));
    let row = &report["results"][0];
    assert_eq!((number(&row["gmacs"]) * number(&row["seconds"]) * 1e9).round(), 70.0 * 512.0 * 3.0);
    assert!(number(&row["spread"]) >= 0.0 && number(&row["pack_gb_s"]) > 0.0);
}

#[test]
fn bench_times_with_and_without_prefetch() {
    let report = json("bench --kernel q1_0 --tier scalar --shape 70x512 --prefetch on,off --l1 4");
    assert_eq!(
        columns(&report["results"], &["rows", "prefetch"]),
        json!([[70, true], [70, false]])
    );
}

#[test]
fn bench_leaves_out_only_the_kernels_that_a_width_does_not_suit() {
    let Outcome { status, stdout, stderr } =
        Folder::with(&[]).run("bench --tier scalar --shape 9x576");
    assert_eq!(status, Some(0));
    assert!(stdout.contains("q2_0.lut") && stdout.contains("q8_0.dot") && !stdout.contains("q2_k"));
    assert!(stderr.contains("left out q2_k.lut"), "{stderr}");
}

#[test]
fn a_cold_bench_gives_its_share_of_the_bandwidth() {
    let report = json("bench --cold --kernel q8_0.dot --tier scalar --shape 100x1024");
    let row = &report["results"][0];
    let read = number(&row["read_gb_s"]);
    assert_eq!((read * number(&row["seconds"]) * 1e9).round(), 100.0 * 32.0 * 34.0);
    assert!(
        (number(&row["bandwidth_share"]) * number(&report["bandwidth_gb_s"]) / read - 1.0).abs()
            < 1e-9
    );
}

#[test]
fn pruned_benches_count_the_unpruned_work() {
    let folder = Folder::with(&[("ids", b"7, 1\r\n7\r\n99\r\n")]);
    let attention = 2 * 16 * 100 * 64;
    for (options, work, kept) in [
        ("--kernel attention", attention, 1.0..=1.0),
        ("--attention threshold:1e-3", attention, 0.1..=0.7),
        ("--kernel head", 100 * 64, 1.0..=1.0),
        ("--head subset:ids", 100 * 64, 0.03..=0.03),
        ("--head shortlist:10", 100 * 64, 0.1..=0.1),
    ] {
        let report =
            folder.json(&format!("bench --tier scalar --shape 100x64 --threads 2 {options}"));
        let [row] = report["results"].as_array().unwrap().as_slice() else { panic!("{report}") };
        assert_eq!(
            (number(&row["gmacs"]) * number(&row["seconds"]) * 1e9).round(),
            f64::from(work)
        );
        assert!(kept.contains(&number(&row["kept"])), "{row}");
    }
}

#[test]
fn apply_gives_the_bits_of_the_reference() {
    let (rows, cols, batch, mut rng) = (37, 512, 67, Rng::new(2));
    let input = Vec::from_iter((0..batch * cols).map(|_| rng.gaussian()));
    for kernel in Kernel::ALL {
        let (raw, mut expected) = (weights(kernel.format(), rows, cols), vec![0.0; batch * rows]);
        kernel.reference(&raw, cols, &input, &mut expected).unwrap();
        let folder = Folder::with(&[("w", &raw), ("x", &little_endian(&input))]);
        let unpacked = kernel.runs_raw().then_some("--unpacked");
        for (index, option) in
            ["--tier scalar", "--threads 3"].into_iter().chain(unpacked).enumerate()
        {
            folder.json(&format!(
                "apply --kernel {kernel} --shape 37x512 --batch 67 {option} w x y{index}"
            ));
            assert_eq!(
                folder.read(&format!("y{index}")),
                little_endian(&expected),
                "{kernel} {option}"
            );
        }
    }
}

#[test]
fn an_output_file_gets_the_usual_permissions() {
    let folder = Folder::with(&[("w", &[0; 18]), ("x", &[0; 512])]);
    folder.json("apply --kernel q1_0.lut --shape 1x128 w x y");
    let permissions = |name| folder.path().join(name).metadata().unwrap().permissions();
    assert_eq!(permissions("y"), permissions("x"));
}

#[test]
fn apply_changes_no_file_when_it_refuses() {
    let folder = Folder::with(&[("w", &[0; 18]), ("x", &[0; 512]), ("y", b"old")]);
    for (arguments, cause) in [
        ("2x128 w x y", "w has 18 bytes, but 2x128 q1_0 weights take 36 bytes"),
        ("1x128 --batch 2 w x y", "x has 512 bytes, but 2 x 128 f32 values take 1024"),
        ("1x100 w x y", "multiple of 128"),
        ("1x128 absent x y", "cannot open absent"),
        ("1x128 --unpacked w x y", "needs packed weights"),
        ("1x128 w x ./x", "also read"),
        ("1x128 w x absent/y", "cannot write absent/y"),
    ] {
        folder.assert_refuses(&format!("apply --kernel q1_0.lut --shape {arguments}"), cause);
    }
    assert_eq!((folder.read("x"), folder.read("y")), (vec![0; 512], b"old".to_vec()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

/// A mixture of experts, with a quarter of its weights in a type that has no kernel, and an
/// embedding that may be tied.
fn model(tied: bool) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.set("general.architecture", "moe").set("moe.expert_used_count", 2u32);
    let mut add = |name: &str, format: Format, dims: &[usize]| {
        let raw = weights(format, dims[1..].iter().product(), dims[0]);
        writer.tensor(name, TensorType(format.ggml_type()), dims, &raw);
    };
    add("token_embd.weight", Format::Q1_0, &[256, 100]);
    add("blk.0.ffn_up_exps.weight", Format::Q2_K, &[256, 25, 8]);
    if !tied {
        add("output.weight", Format::Q8_0, &[256, 100]);
    }
    writer.tensor("blk.0.attn_q.weight", TensorType(15), &[256, 100], &[0; 100 * 292]).to_bytes()
}

#[test]
fn a_model_runs_on_what_has_a_kernel_and_names_the_rest() {
    let folder = Folder::with(&[("tied", &model(true)), ("untied", &model(false))]);
    let unsupported = json!([{"type": "Q8_K", "tensors": 1, "weights": 25_600, "share": 0.25}]);
    let verified = folder.json("verify -m tied -t 2 --tier scalar");
    let expected = json!([["q1_0.lut", 2], ["q1_0.addsub", 4], ["q2_k.lut", 2]]);
    assert_eq!(columns(&verified["results"], &["kernel", "cases"]), expected);
    assert_eq!(verified["unsupported"], unsupported);

    let keys = ["kernel", "rows", "per_token"];
    let tied = folder.json("bench --model tied --kernel q1_0.addsub");
    assert_eq!(
        columns(&tied["results"], &keys),
        json!([["q1_0.addsub", 100, 1], ["q2_k.lut", 25, 2]])
    );
    assert_eq!(
        columns(&tied["tokens"], &["tier", "coverage", "tok_s"]),
        json!([[Cpu::detect().tier().name(), 0.6, null]])
    );
    assert_eq!(tied["unsupported"], unsupported);
    assert!(tied["warnings"].to_string().contains("only 60% of a token's multiply-adds"), "{tied}");
    let table = folder.run("bench -m tied -t 1").stdout;
    assert!(table.contains("only 60% of the work") && !table.contains("tokens/s"), "{table}");
    let untied = folder.json("bench --model untied");
    assert_eq!(
        columns(&untied["results"], &keys),
        json!([["q2_k.lut", 25, 2], ["q8_0.dot", 100, 1]])
    );
}

#[test]
fn a_run_that_checked_nothing_fails() {
    let doubles = Writer::default().tensor("t", TensorType(28), &[32, 2], &[0; 512]).to_bytes();
    for command in ["verify", "bench"] {
        let outcome = Folder::with(&[("model", &doubles)]).run(&format!("{command} --model model"));
        assert_eq!(outcome.status, Some(1));
        assert!(
            outcome.stdout.contains("FAILED: nothing") && outcome.stdout.contains("F64"),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn bad_usage_and_bad_input_are_named() {
    let folder = Folder::with(&[("page", b"<html>"), ("model", &model(true)), ("ids", b"49152")]);
    let foreign = Tier::ALL.iter().find(|&&tier| Cpu::detect().with_tier(tier).is_err()).unwrap();
    for (line, cause) in [
        (format!("verify --tier {foreign}").as_str(), "does not run on this CPU, which has scalar"),
        ("verify --kernel q1_0.lu", "q1_0.lut"),
        ("verify --model page", "HTML page"),
        ("verify --model model --kernel q8_0.dot", "no tensor of this model"),
        ("bench --model model --kernel attention", "no tensor of this model"),
        ("bench --model absent", "cannot open absent"),
        ("bench --model model --cold", "cannot be used with"),
        ("bench --shape 2048", "ROWSxCOLS"),
        ("bench --batch 0", "--batch"),
        ("bench --threads 0", "--threads"),
        ("bench --kernel q2_k.lut --shape 8x576", "multiple of 256"),
        ("bench --kernel q8_0.dot --shape 1000000x1000000000", "q8_0.dot"),
        ("bench --kernel q8_0.dot --head full", "--head has no effect"),
        ("bench --kernel attention --shape 131073x64", "131,072"),
        ("bench --attention mass:2", "less than 1"),
        ("bench --head subset:ids", "49152"),
    ] {
        folder.assert_refuses(line, cause);
    }
}
