//! Downloads, from a stand-in for the Hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::folder::{config, floats, save};
use crate::{Scratch, report};

const COMMIT: &str = "c0ffee";

fn read_head(stream: &TcpStream) -> Vec<String> {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Serves a folder as `owner/name`, and breaks off the first transfer of the weights half way.
fn answer(stream: &TcpStream, folder: &Path, log: &Mutex<Vec<String>>) {
    let head = read_head(stream);
    let [method, target, _] = head[0].split(' ').collect::<Vec<_>>()[..] else {
        panic!("{head:?}")
    };
    let name = target.strip_prefix("/owner/name/resolve/").and_then(|rest| rest.split_once('/'));
    let file = name.and_then(|(_, name)| std::fs::read(folder.join(name)).ok());
    let range = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    let start = range.map_or(0, |start| start.parse().unwrap());
    log.lock().unwrap().push(format!("{method} {target} {start}"));

    let status = if file.is_none() {
        404
    } else if start > 0 {
        206
    } else {
        200
    };
    let mut body = file.unwrap_or_default().split_off(start);
    let commit =
        if method == "HEAD" { format!("X-Repo-Commit: {COMMIT}\r\n") } else { String::new() };
    let length = body.len();
    let header = format!(
        "HTTP/1.1 {status} -\r\n{commit}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    if method == "HEAD" {
        body.clear();
    } else if target.ends_with(".safetensors") && start == 0 {
        body.truncate(length / 2);
    }
    { stream }.write_all(&[header.as_bytes(), &body].concat()).unwrap();
}

#[test]
fn a_broken_download_resumes_and_a_finished_one_needs_no_network() {
    let (source, home) = (Scratch::new(), Scratch::new());
    let folder = save(&source, &floats("qwen3"), &config("qwen3"), &["model.safetensors"]);
    source.write("tokenizer_config.json", "{}");
    let expected = report(&format!("run --model {folder} --prompt a --max-tokens 1"), 0);

    let (listener, log) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (endpoint, served) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&log));
    let folder = PathBuf::from(folder);
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| answer(&stream.unwrap(), &folder, &served))
    });
    let run = |name: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lowbit"));
        command.env_clear().env("HF_ENDPOINT", &endpoint).env("HF_HOME", home.path(""));
        let output = command
            .args(["run", "--prompt=a", "--max-tokens=1", "--json", "--model", name])
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), printed, std::mem::take(&mut *log.lock().unwrap()))
    };

    let (status, printed, _) = run("owner/other");
    assert!(status == 2 && printed.contains("answers 404"), "{printed}");
    let (status, printed, _) = run("owner/name");
    assert!(status == 2 && printed.contains("run again to resume"), "{printed}");
    let weights =
        home.path(&format!("hub/models--owner--name/snapshots/{COMMIT}/model.safetensors"));
    assert!(!Path::new(&weights).exists());

    let digest = expected["logits_digest"].as_str().unwrap();
    let (_, printed, requests) = run("owner/name");
    assert!(printed.contains(digest), "{printed}");
    let half = std::fs::metadata(weights).unwrap().len() / 2 - 1;
    let transfers: Vec<_> = requests.iter().filter(|request| request.starts_with("GET")).collect();
    assert_eq!(transfers, [&format!("GET /owner/name/resolve/{COMMIT}/model.safetensors {half}")]);

    let (_, printed, requests) = run("owner/name");
    assert!(printed.contains(digest) && requests.is_empty(), "{printed} {requests:?}");
}

/// Answers one request with each of `heads`, and then with 404. Gives its address and its log.
fn scripted(heads: &[&str]) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, log) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (address, served) = (listener.local_addr().unwrap(), Arc::clone(&log));
    let mut heads = Vec::from_iter(heads.iter().copied().map(String::from)).into_iter();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            served.lock().unwrap().push(read_head(&stream).join("\n"));
            let head = heads.next().unwrap_or("404 -".into());
            let answer =
                format!("HTTP/1.1 {head}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            stream.write_all(answer.as_bytes()).unwrap();
        }
    });
    (format!("http://{address}"), log)
}

/// The message of a download that fails.
fn failure(variables: &[(&str, &str)]) -> String {
    let (home, mut command) = (Scratch::new(), Command::new(env!("CARGO_BIN_EXE_lowbit")));
    command.env_clear().env("HF_HOME", home.path("")).envs(variables.iter().copied());
    let output = command.args(["run", "-p", "a", "-m", "owner/name"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_busy_hub_is_asked_again_within_a_bound() {
    let (busy, past) =
        ("429 -\r\nRetry-After: 0", "503 -\r\nRetry-After: Fri, 26 Jul 2024 00:00:00 GMT");
    let found = "200 -\r\nX-Repo-Commit: c0ffee";
    for (heads, requests, message) in [
        (&[busy, past][..], 3, "answers 404 for its config.json"),
        (&["500 -"], 2, "trying again in 1 s"),
        (&[found, busy, found, past], 5, "cannot download config.json: the Hub answers 404"),
        (&[past; 9], 5, "503 Service Unavailable, 5 times in a row"),
        (&["429 -\r\nRetry-After: 3600"], 1, "asks for a wait of 3600 s"),
        (&["429 -\r\nRateLimit: \"resolvers\";r=0;t=2"], 2, "trying again in 2 s"),
        (&["429 -\r\nratelimit: \"api\";r=9;t=900, \"pages\"; r=0; t=300"], 1, "a wait of 300 s"),
        (&["503 -\r\nRateLimit: \"resolvers\";r=2999;t=300"], 2, "trying again in 1 s"),
    ] {
        let (endpoint, log) = scripted(heads);
        let printed = failure(&[("HF_ENDPOINT", &endpoint)]);
        assert!(printed.contains(message), "{heads:?}: {printed}");
        assert_eq!(log.lock().unwrap().len(), requests, "{heads:?}");
    }
}

#[test]
fn no_proxy_names_the_hosts_that_are_reached_directly() {
    for (exempt, expected) in [
        ("other.invalid", [0, 1]),
        ("other.invalid,127.0.0.1", [1, 0]),
        ("other.invalid, 127.0.0.1", [1, 0]),
        ("*", [1, 0]),
    ] {
        let [(endpoint, direct), (proxy, proxied)] = [scripted(&[]), scripted(&[])];
        failure(&[("HF_ENDPOINT", &endpoint), ("HTTP_PROXY", &proxy), ("NO_PROXY", exempt)]);
        assert_eq!([direct, proxied].map(|log| log.lock().unwrap().len()), expected, "{exempt}");
    }
}

#[test]
fn a_proxy_gets_its_user_and_password() {
    let [(endpoint, _), (proxy, proxied)] = [scripted(&[]), scripted(&[])];
    failure(&[("HF_ENDPOINT", &endpoint), ("HTTP_PROXY", &proxy.replace("//", "//me:p%40ss-1@"))]);
    // That is "me:p@ss-1" in Base64.
    assert!(proxied.lock().unwrap()[0].contains("bWU6cEBzcy0x"), "{proxied:?}");
}

#[test]
fn the_token_is_the_one_that_the_hubs_own_client_would_send() {
    let home = Scratch::new();
    let (folder, elsewhere) = (home.path(""), home.write("elsewhere", "moved\r\n"));
    home.write("token", "stored\n");
    let withheld = ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    for (variables, expected) in [
        (&[][..], Some("stored")),
        (&[("HF_TOKEN_PATH", &*elsewhere)], Some("moved")),
        (&[("HF_TOKEN_PATH", "~/elsewhere")], Some("moved")),
        (&[("HF_TOKEN_PATH", "~/absent")], None),
        (&[("HF_TOKEN_PATH", &elsewhere), ("HF_TOKEN", "given")], Some("given")),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")], Some("stored")),
        (&[withheld], None),
        (&[withheld, ("HF_TOKEN", "given")], None),
    ] {
        let (endpoint, log) = scripted(&[]);
        failure(
            &[&[("HF_ENDPOINT", &*endpoint), ("HF_HOME", &folder), ("HOME", &folder)], variables]
                .concat(),
        );
        let request = log.lock().unwrap().remove(0);
        let sent = request.lines().find_map(|line| line.strip_prefix("authorization: Bearer "));
        assert_eq!(sent, expected, "{variables:?}");
    }
}
