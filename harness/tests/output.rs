//! Output that lands on something, through a shell as a user would send it.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use lowbit_harness::io::signals::uninterrupted;
use tempfile::TempDir;

/// What `apply` writes in [`shell`]: one zero.
const OUTPUT: &str = "\0\0\0\0";

/// Runs `script` in a new folder, in which `apply PATH` writes [`OUTPUT`].
fn shell(script: &str) -> (TempDir, ExitStatus) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("w"), [0; 34]).unwrap();
    fs::write(folder.path().join("x"), [0; 128]).unwrap();
    let apply = r#"apply() { "$0" apply -t 1 --kernel q8_0.dot --shape 1x32 w x "$1"; }"#;
    let arguments = ["-ec", &format!("{apply}; {script}"), env!("CARGO_BIN_EXE_lowbit")];
    let status = Command::new("sh").args(arguments).current_dir(&folder).status().unwrap();
    let mut names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    assert!(names.all(|name| name.extension().is_none()), "a partial file is left");
    (folder, status)
}

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn a_log_keeps_its_lines() {
    for script in [
        "echo a >log; apply /dev/stdout >>log; echo b >>log",
        "echo a >log; apply /dev/fd/3 3>>log; echo b >>log",
        "{ echo a; apply /dev/stderr 2>&1; echo b; } >log",
    ] {
        assert_eq!(read(&shell(script).0, "log"), format!("a\n{OUTPUT}b\n"), "{script}");
    }
}

#[test]
fn a_replaced_file_keeps_its_mode_and_its_links() {
    let (folder, status) = shell(
        "umask 022; echo a >private; chmod 600 private; echo a >shared; chmod 664 shared
         ln -s shared link; ln -s new dangling; apply private; apply link; apply dangling",
    );
    assert!(status.success());
    for (name, mode) in [("private", 0o600), ("shared", 0o664), ("new", 0o644)] {
        let found = folder.path().join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((found, read(&folder, name).as_str()), (mode, OUTPUT), "{name}");
    }
}

/// A limit on the size of files sends its signal just while the file is written.
#[test]
fn a_signal_while_writing_leaves_the_old_file_and_no_other() {
    let (folder, status) = shell("echo a >old; ulimit -c 0; ulimit -f 0; apply old 2>/dev/null");
    assert!(!status.success());
    assert_eq!(read(&folder, "old"), "a\n");
}

#[test]
fn ctrl_c_waits_for_the_write_and_then_ends_the_process() {
    const CHILD: &str = "LOWBIT_TEST_INTERRUPTED";
    if let Some(path) = std::env::var_os(CHILD) {
        // SAFETY: neither call touches memory. A shell's background job starts with Ctrl-C ignored.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        return uninterrupted(|| {
            // SAFETY: as above.
            unsafe { libc::raise(libc::SIGINT) };
            fs::write(path, "whole").unwrap();
        });
    }
    let (folder, mut child) =
        (TempDir::new().unwrap(), Command::new(std::env::current_exe().unwrap()));
    let output = child.arg("ctrl_c_waits").env(CHILD, folder.path().join("file")).output().unwrap();
    assert_eq!(
        (output.status.signal(), read(&folder, "file").as_str()),
        (Some(libc::SIGINT), "whole")
    );
}
