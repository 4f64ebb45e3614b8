//! Downloads a model from the Hugging Face Hub, into the cache that the Hub's other clients use.
//!
//! The `hf-hub` crate is not used: its small versions fail on mirrors that give a file's commit only
//! in answer to HEAD, and its current one brings an async runtime and some two hundred crates.

mod environment;
mod remote;

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ureq::http::Method;

use super::files::Files;
use super::folder;
use super::{Checkpoint, Tokenizer};
use crate::io::output::{note, progress, write_file};
use crate::io::text::read_text;
use remote::{Remote, Response};

/// Opens `owner/name` from the cache, without the network if it is all there.
pub(super) fn open(name: &str) -> Result<(Checkpoint, Tokenizer)> {
    let cache =
        environment::cache().context("there is no home folder to download to; set HF_HOME")?;
    let repository = cache.join(format!("models--{}", name.replace('/', "--")));
    let (main, snapshots) = (repository.join("refs/main"), repository.join("snapshots"));

    let cached = read_text(&main).ok().map(|commit| snapshots.join(commit.trim()));
    if environment::is_offline() {
        let cached = cached
            .context("it is neither a local path nor in the cache, and HF_HUB_OFFLINE is set")?;
        return folder::open(&cached.as_path());
    }
    // Another client may have fetched only some of the files.
    if let Some(cached) = cached.filter(|folder| folder.join("tokenizer_config.json").exists())
        && let Ok(opened) = folder::open(&cached.as_path())
    {
        return Ok(opened);
    }

    let remote = Remote::new(name)?;
    let commit = remote.main_commit()?;
    let opened =
        folder::open(&Snapshot { remote, folder: snapshots.join(&commit), commit: &commit })?;
    fs::create_dir_all(repository.join("refs"))?;
    write_file(&main, commit.as_bytes())?;
    Ok(opened)
}

/// The files of one commit, fetched as they are asked for.
struct Snapshot<'a> {
    remote: Remote,
    commit: &'a str,
    folder: PathBuf,
}

impl Files for Snapshot<'_> {
    fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        let found = path.exists()
            || self.download(file, &path).with_context(|| format!("cannot download {file}"))?;
        Ok(found.then_some(path))
    }
}

impl Snapshot<'_> {
    /// Returns whether the Hub has the file. It gets its name only once it is whole, and what an
    /// interrupted download left is carried on from.
    fn download(&self, file: &str, path: &Path) -> Result<bool> {
        let request = |method, start| self.remote.request(method, self.commit, file, start);
        let status = request(Method::HEAD, 0)?.status();
        if status == 404 {
            return Ok(false);
        }
        ensure!(status.is_success(), "the Hub answers {status}");
        fs::create_dir_all(&self.folder)?;
        let partial_path = self.folder.join(format!("{file}.partial"));
        let mut partial =
            File::options().write(true).create(true).truncate(false).open(&partial_path)?;
        match partial.lock() {
            Err(error) if error.kind() != io::ErrorKind::Unsupported => return Err(error.into()),
            // Another process held the lock, and finished.
            _ if path.exists() => return Ok(true),
            _ => {}
        }
        // The last byte is asked for again, so that the range is never empty.
        let mut start = partial.metadata()?.len().saturating_sub(1);
        let response = request(Method::GET, start)?;
        ensure!(response.status().is_success(), "the Hub answers {}", response.status());
        if response.status() != 206 {
            start = 0;
        }
        partial.set_len(start)?;
        partial.seek(SeekFrom::Start(start))?;
        receive(response, file, &mut partial)
            .context("the transfer broke off; run again to resume it")?;
        partial.sync_all()?;
        fs::rename(partial_path, path)?;
        Ok(true)
    }
}

fn receive(response: Response, file: &str, target: &mut File) -> io::Result<()> {
    let length = response.body().content_length().unwrap_or(0);
    if length >= 1_000_000 {
        note(format!("downloading {file} ({} MB)", length / 1_000_000));
    }
    let bar = progress("downloading", 0);
    bar.set_length(length);
    io::copy(&mut bar.wrap_read(response.into_body().into_reader()), target).map(drop)
}
