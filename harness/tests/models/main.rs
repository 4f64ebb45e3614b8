//! `run`, `gate` and `subset` on small generated models.

mod bench;
mod decoder;
mod experts;
mod faults;
mod fit;
mod folder;
mod fused;
mod gate;
#[cfg(feature = "hub")]
mod hub;
mod int8;
mod metadata;
mod run;
mod sentencepiece;
mod text;
mod tiny;

use std::process::{Command, Output};

use serde_json::Value;

/// A folder of files for one test.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn model(&self, tiny: &tiny::Tiny) -> String {
        tiny.save(self.path("model.gguf").as_ref());
        self.path("model.gguf")
    }
}

/// Runs the program on the words of `line`, offline, and checks its exit status.
fn lowbit(line: &str, status: i32) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lowbit"));
    let output = command.args(line.split_whitespace()).env("HF_HUB_OFFLINE", "1").output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(output.status.code(), Some(status), "{line}\n{stdout}{stderr}");
    output
}

fn stdout(line: &str, status: i32) -> String {
    String::from_utf8(lowbit(line, status).stdout).unwrap()
}

fn report(line: &str, status: i32) -> Value {
    serde_json::from_str(&stdout(&format!("{line} --json"), status)).unwrap()
}

/// Expects a refusal that names `cause`, and nothing on stdout.
fn assert_refused(line: &str, cause: &str) {
    let output = lowbit(line, 2);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        message.contains(cause) && output.stdout.is_empty(),
        "{line}\nwanted {cause:?}: {message}"
    );
}

/// Like [`lowbit`], in an address space of so many MiB. Gives both outputs together.
#[cfg(target_os = "linux")]
fn with_memory(mebibytes: usize, line: &str, status: i32) -> String {
    let script = format!("ulimit -v {} && exec \"$0\" {line} 2>&1", mebibytes << 10);
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", &script, env!("CARGO_BIN_EXE_lowbit")]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert_eq!(output.status.code(), Some(status), "{line}\n{printed}");
    printed
}
