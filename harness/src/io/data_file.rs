//! Files of weights. They are read at positions and never mapped whole, so they may be larger than the
//! address space, and any number of threads can read one at once.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapOptions};

/// The offset, the length and the buffer of an uncached read are multiples of this.
const SECTOR: usize = 4096;

#[derive(Debug)]
pub struct DataFile {
    file: File,
    /// A second handle whose reads skip the page cache, if the file system has such reads.
    uncached: Option<File>,
    size: u64,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        // Checked first, because opening a pipe would wait for a writer.
        let metadata = path.metadata().with_context(|| format!("cannot open {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a folder, not a file");
        ensure!(metadata.is_file(), "{name} is not a regular file, so it cannot be mapped");
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        Ok(Self { file, uncached: open_uncached(path), size: metadata.len() })
    }

    /// The bytes that it had when it was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Maps up to `most` bytes from its start, read-only.
    pub fn map_start(&self, most: usize) -> Result<Mmap> {
        let len = self.size.min(most as u64) as usize;
        // SAFETY: the mapping is only read. As with any mapped file, another process must not change
        // it meanwhile; the manual says so.
        let map = unsafe { MmapOptions::new().len(len).map(&self.file) };
        map.with_context(|| format!("cannot map {len} bytes"))
    }

    /// Fills `out` from `offset` on.
    pub fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        read_at_least(&self.file, offset, out.len(), out)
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
        match read_at_least(self.uncached.as_ref().unwrap_or(&self.file), start, needed, sectors) {
            // Some file systems give the handle, and then want larger sectors.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                read_at_least(&self.file, start, needed, sectors)
            }
            result => result,
        }?;
        Ok(&sectors[skipped..needed])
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
}
