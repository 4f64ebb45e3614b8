//! Writes an output file without harming what was there.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Writes a file whole or not at all. A device, a pipe or an open descriptor is written to directly.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let existing = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    // A symbolic link keeps pointing at the file.
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let links =
        Vec::from_iter(std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS));
    #[cfg(unix)]
    if let Some(stream) = links.iter().find_map(|link| descriptor(link)) {
        return stream?.write_all(bytes);
    }
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fs::write(path, bytes);
    }
    let work = || replace(links.last().map_or(path, PathBuf::as_path), existing, bytes);
    #[cfg(unix)]
    let work = || super::signals::uninterrupted(work);
    work()
}

/// The stream behind a path such as `/dev/fd/1`. Opening the path would lose its place in a log.
#[cfg(unix)]
fn descriptor(path: &Path) -> Option<io::Result<File>> {
    let number = path.file_name()?.to_str()?.parse().ok()?;
    let folder = path.parent()?.canonicalize().ok()?;
    let is_ours = |name: &&str| Path::new(name).canonicalize().is_ok_and(|ours| ours == folder);
    (["/dev/fd", "/proc/self/fd"].iter().any(is_ours) && path.exists()).then(|| {
        // SAFETY: the descriptor is listed, so it is open, and no other thread closes any.
        let stream = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        stream.try_clone_to_owned().map(File::from)
    })
}

fn replace(path: &Path, existing: Option<Metadata>, bytes: &[u8]) -> io::Result<()> {
    let (folder, mut builder) = (path.parent().unwrap_or(path), tempfile::Builder::new());
    builder.suffix(".partial");
    let mut partial = match existing {
        // Opened as any new file is, since a temporary one would be private to its owner.
        None => builder.make_in(folder, |path| File::create_new(path))?,
        Some(existing) => {
            // Renaming would get round a file's protection from writing.
            File::options().write(true).open(path)?;
            let partial = builder.tempfile_in(folder)?;
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away, and others then own what they wrote.
                let _ = fchown(&partial, None, Some(existing.gid()));
                let _ = fchown(&partial, Some(existing.uid()), None);
            }
            // A file system without modes refuses, and has none to lose.
            let _ = partial.as_file().set_permissions(existing.permissions());
            partial
        }
    };
    partial.as_file_mut().write_all(bytes)?;
    partial.as_file().sync_all()?;
    Ok(partial.persist(path).map(drop)?)
}
