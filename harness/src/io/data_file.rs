//! Files of weights. They are read at positions and never mapped, so they may be larger than the address
//! space, and any number of threads can read one at once.
//!
//! Every read fails once the file has been written to, because bytes of two versions make no model.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The offset, the length and the buffer of an uncached read are multiples of this.
const SECTOR: usize = 4096;

#[derive(Debug)]
pub struct DataFile {
    file: File,
    /// A second handle whose reads skip the page cache, if the file system has such reads.
    uncached: Option<File>,
    path: PathBuf,
    /// As it was when the file was opened.
    opened: Metadata,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let cannot = || format!("cannot open {name}");
        // Checked first, because opening a pipe would wait for a writer.
        let metadata = path.metadata().with_context(cannot)?;
        ensure!(!metadata.is_dir(), "{name} is a folder, not a file");
        ensure!(metadata.is_file(), "{name} is not a regular file, so it cannot be read in pieces");
        let file = File::open(path).with_context(cannot)?;
        let opened = file.metadata().with_context(cannot)?;
        Ok(Self { file, uncached: open_uncached(path), path: path.to_owned(), opened })
    }

    /// The bytes that it had when it was opened.
    pub fn size(&self) -> u64 {
        self.opened.len()
    }

    /// Fills `out` from `offset` on.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_unchanged(&self.file, offset, out.len(), out)
    }

    /// Reads `len` bytes from `offset` on, past the page cache where the system allows: on a small
    /// device, pages that are not read again would push out everything else. `buffer` grows to fit.
    pub fn read_uncached<'a>(
        &self,
        offset: u64,
        len: usize,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        let skipped = (offset % SECTOR as u64) as usize;
        let (start, needed) = (offset - skipped as u64, skipped + len);
        let whole = needed.next_multiple_of(SECTOR);
        if buffer.len() < whole + SECTOR {
            *buffer = vec![0; whole + SECTOR];
        }
        let aligned = buffer.as_ptr().addr().wrapping_neg() % SECTOR;
        let sectors = &mut buffer[aligned..][..whole];
        match self.read_unchanged(
            self.uncached.as_ref().unwrap_or(&self.file),
            start,
            needed,
            sectors,
        ) {
            // Some file systems give the handle, and then want larger sectors.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                self.read_unchanged(&self.file, start, needed, sectors)
            }
            result => result,
        }?;
        Ok(&sectors[skipped..needed])
    }

    /// [`read_at_least`] through one of the two handles. A write sets the file's times before it changes
    /// any byte, so a look at them afterwards catches every write that the read could have seen.
    fn read_unchanged(
        &self,
        handle: &File,
        offset: u64,
        needed: usize,
        out: &mut [u8],
    ) -> io::Result<()> {
        let read = read_at_least(handle, offset, needed, out);
        let (now, then) = (handle.metadata()?, &self.opened);
        if (now.len(), now.modified().ok()) != (then.len(), then.modified().ok())
            || self.was_backdated(&now)
        {
            return Err(io::Error::other(format!(
                "{} changed while it was in use",
                self.path.display()
            )));
        }
        read
    }

    /// Whether the file was written to and then given its old time again, as `cp -p` can do. That leaves
    /// a trace only in the inode's own time. A new name, link, owner or mode moves that time too, and
    /// does no harm.
    #[cfg(unix)]
    fn was_backdated(&self, now: &Metadata) -> bool {
        use std::os::unix::fs::MetadataExt;
        let time = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        let inode =
            |file: &Metadata| (file.ino(), file.nlink(), file.uid(), file.gid(), file.mode());
        time(now) != time(&self.opened)
            && self.path.metadata().is_ok_and(|named| inode(&named) == inode(&self.opened))
    }

    #[cfg(not(unix))]
    fn was_backdated(&self, _: &Metadata) -> bool {
        false
    }
}

/// Reads into `out` until `needed` bytes are there. The file may end within the rest.
fn read_at_least(file: &File, offset: u64, needed: usize, out: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < needed {
        let (rest, position) = (&mut out[done..], offset + done as u64);
        #[cfg(unix)]
        let read = std::os::unix::fs::FileExt::read_at(file, rest, position);
        #[cfg(windows)]
        let read = std::os::windows::fs::FileExt::seek_read(file, rest, position);
        match read {
            Ok(0) => {
                let message = format!("the file ends before byte {}", offset + needed as u64);
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
            Ok(count) => done += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn open_uncached(path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path).ok()
}

#[cfg(target_vendor = "apple")]
fn open_uncached(path: &Path) -> Option<File> {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and this command takes one integer.
    let set = |file: &File| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_NOCACHE, 1) } == 0;
    File::open(path).ok().filter(set)
}

#[cfg(not(any(target_os = "linux", target_os = "android", target_vendor = "apple")))]
fn open_uncached(_: &Path) -> Option<File> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncached_reads_take_any_range_up_to_the_end() {
        let (bytes, folder) =
            (Vec::from_iter((0..9001).map(|i| (i % 251) as u8)), tempfile::tempdir());
        let path = folder.as_ref().unwrap().path().join("data");
        std::fs::write(&path, &bytes).unwrap();
        let (file, buffer) = (DataFile::open(&path).unwrap(), &mut Vec::new());
        for (start, len) in [(5, 7), (4090, 4200), (0, 4096), (8999, 2), (0, 9001)] {
            let read = file.read_uncached(start as u64, len, buffer).unwrap();
            assert_eq!(read, &bytes[start..][..len]);
        }
        let error = file.read_uncached(8999, 3, buffer).unwrap_err();
        assert_eq!(error.to_string(), "the file ends before byte 9002");
    }

    #[cfg(unix)]
    #[test]
    fn a_write_ends_all_reads_and_a_new_name_or_mode_does_not() {
        use std::fs;
        use std::os::unix::fs::{FileExt, PermissionsExt};

        fn overwrite(path: &Path) -> io::Result<()> {
            File::options().write(true).open(path)?.write_all_at(b"D", 0)
        }
        fn backdate(path: &Path) -> io::Result<()> {
            let time = path.metadata()?.modified()?;
            overwrite(path).and_then(|()| File::open(path)?.set_modified(time))
        }
        fn replace(path: &Path) -> io::Result<()> {
            let new = path.with_extension("new");
            fs::write(&new, "next").and_then(|()| fs::rename(new, path))
        }
        type Change = fn(&Path) -> io::Result<()>;
        let changes: [(Change, bool); 6] = [
            (overwrite, true),
            (backdate, true),
            (|path| fs::write(path, ""), true),
            (replace, false),
            (|path| fs::rename(path, path.with_extension("moved")), false),
            (|path| fs::set_permissions(path, PermissionsExt::from_mode(0o400)), false),
        ];
        for (index, (change, is_fatal)) in changes.into_iter().enumerate() {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("weights");
            fs::write(&path, "data").unwrap();
            let file = DataFile::open(&path).unwrap();
            // A file's times may go in steps of some milliseconds.
            std::thread::sleep(std::time::Duration::from_millis(20));
            change(&path).unwrap();
            let (mut cached, mut buffer) = ([0; 4], Vec::new());
            let cached = file.read_at(0, &mut cached).map(|()| &cached[..]);
            for read in [cached, file.read_uncached(0, 4, &mut buffer)] {
                let changed = format!("{} changed while it was in use", path.display());
                let expected = if is_fatal { Err(changed) } else { Ok(&b"data"[..]) };
                assert_eq!(read.map_err(|error| error.to_string()), expected, "change {index}");
            }
        }
    }
}
