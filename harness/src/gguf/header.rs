//! Parses and checks the header of one GGUF file. Nothing is allocated on a count's word alone.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::value::{Cursor, Exhausted};
use super::{TensorType, Value};
use crate::io::data_file::DataFile;

// Real files have some tens of keys, a few thousand tensors, and 10 MB of vocabulary.
const MAX_KEYS: u64 = 1 << 14;
const MAX_TENSORS: u64 = 1 << 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_HEADER_BYTES: usize = 256 << 20;
/// How much of a file is read before anything is known of its header's length.
const FIRST_READ: u64 = 1 << 20;
const MAX_DIMS: u32 = 4;
/// The least that a key (an empty name and one byte) and a tensor (no dimensions) take up.
const LEAST_KEY_BYTES: u64 = 13;
const LEAST_TENSOR_BYTES: u64 = 24;
pub(super) const DEFAULT_ALIGNMENT: u64 = 32;

/// Where the metadata and the tensors of a file are.
#[derive(Debug)]
pub struct Header {
    /// The type and the offset of each value.
    keys: BTreeMap<String, (u32, usize)>,
    tensors: Vec<TensorInfo>,
    /// Its own length.
    len: usize,
}

/// A tensor that is known to lie inside its file.
#[derive(Debug)]
pub struct TensorInfo {
    pub name: String,
    pub ty: TensorType,
    pub dims: Vec<usize>,
    pub bytes: Range<u64>,
}

impl Header {
    /// Parses the whole of `file`, without touching its tensors' data.
    pub fn parse(file: &[u8]) -> Result<Self> {
        Self::parse_start(file, file.len() as u64)
    }

    /// Reads and parses the header of a file that counts as `len` bytes long, and gives its bytes too.
    ///
    /// A header does not state its length, so twice as much is read each time that the parser runs out.
    pub(super) fn read(file: &DataFile, len: u64) -> Result<(Self, Vec<u8>)> {
        let (mut start, most) = (Vec::new(), file.size().min(MAX_HEADER_BYTES as u64));
        let mut wanted = FIRST_READ;
        loop {
            let (had, size) = (start.len(), wanted.min(most) as usize);
            start.try_reserve_exact(size - had).context("there is no memory for its header")?;
            start.resize(size, 0);
            file.read_at(had as u64, &mut start[had..])?;
            let error = match Self::parse_start(&start, len) {
                Ok(header) => {
                    start.truncate(header.len);
                    start.shrink_to_fit();
                    return Ok((header, start));
                }
                Err(error) => error,
            };
            let Some(Exhausted { lacking }) = error.downcast_ref() else { return Err(error) };
            let needed = lacking.saturating_add(size as u64);
            if needed > most {
                let limit = MAX_HEADER_BYTES >> 20;
                ensure!(
                    most == file.size(),
                    "the header is damaged, or longer than the limit of {limit} MiB"
                );
                return Err(error);
            }
            wanted = needed.max(2 * size as u64);
        }
    }

    /// Parses a file of `len` bytes, of which `file` is the start.
    fn parse_start(file: &[u8], len: u64) -> Result<Self> {
        check_magic(file)?;
        let end = file.len().min(MAX_HEADER_BYTES);
        let mut cursor = Cursor { rest: &file[4..end] };
        check_version(cursor.u32()?)?;
        let (tensor_count, key_count) = (cursor.u64()?, cursor.u64()?);
        check_count("tensors", tensor_count, LEAST_TENSOR_BYTES, MAX_TENSORS, len)?;
        check_count("metadata keys", key_count, LEAST_KEY_BYTES, MAX_KEYS, len)?;

        let mut header = Self { keys: BTreeMap::new(), tensors: Vec::new(), len: 0 };
        for _ in 0..key_count {
            let (key, ty) = (read_name(&mut cursor)?, cursor.u32()?);
            let offset = end - cursor.rest.len();
            cursor.value(ty).with_context(|| format!("metadata {key:?}"))?;
            ensure!(
                header.keys.insert(key.clone(), (ty, offset)).is_none(),
                "the key {key:?} appears twice"
            );
        }
        let entries =
            (0..tensor_count).map(|_| Entry::read(&mut cursor)).collect::<Result<Vec<_>>>()?;

        let alignment = match header.get(file, "general.alignment") {
            None => DEFAULT_ALIGNMENT,
            Some(value) => (value.as_u64())
                .filter(|alignment| alignment.is_power_of_two())
                .context("general.alignment is not a power of two")?,
        };
        header.len = end - cursor.rest.len();
        let start = (header.len as u64).next_multiple_of(alignment);
        let data = Data::new(start, len, alignment, &entries);
        header.tensors =
            entries.into_iter().map(|entry| data.place(entry)).collect::<Result<_>>()?;
        Ok(header)
    }

    /// The metadata under `key`. `file` is what was parsed.
    pub fn get<'a>(&self, file: &'a [u8], key: &str) -> Option<Value<'a>> {
        let &(ty, offset) = self.keys.get(key)?;
        Cursor { rest: file.get(offset..)? }.value(ty).ok()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(String::as_str)
    }

    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }
}

/// Says what a file is, if it is one of the things that people get in place of a model.
fn check_magic(file: &[u8]) -> Result<()> {
    let opening = &file[..file.len().min(256)];
    let text = opening.strip_prefix("\u{feff}".as_bytes()).unwrap_or(opening).trim_ascii_start();
    let found = match opening {
        [b'G', b'G', b'U', b'F', ..] => return Ok(()),
        [] => "it is empty",
        _ if b"GGUF".starts_with(opening) => "it is cut short",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "it looks like a safetensors file",
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run `git lfs pull`"
        }
        _ if text.starts_with(b"<") => {
            "it is an HTML page; download the file itself, not the page about it"
        }
        [b'l' | b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "it is in ggml's older format"
        }
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => "it is a compressed archive",
        _ => "it does not start with \"GGUF\"",
    };
    bail!("not a GGUF file: {found}")
}

fn check_version(version: u32) -> Result<()> {
    let big_endian = matches!(version.swap_bytes(), 1..=3);
    ensure!(!big_endian, "this GGUF file is big-endian; use a little-endian one");
    ensure!(matches!(version, 2 | 3), "GGUF version {version} is not supported, only 2 and 3");
    Ok(())
}

fn check_count(what: &str, count: u64, least_bytes: u64, limit: u64, len: u64) -> Result<()> {
    ensure!(
        count <= len / least_bytes,
        "the file is cut short or damaged: {len} bytes cannot hold {count} {what}"
    );
    ensure!(count <= limit, "the file has {count} {what}; the limit is {limit}");
    Ok(())
}

fn read_name(cursor: &mut Cursor) -> Result<String> {
    let name = cursor.string()?;
    ensure!(
        name.len() <= MAX_NAME_BYTES,
        "a name is {} bytes long; the limit is {MAX_NAME_BYTES}",
        name.len()
    );
    Ok(String::from_utf8_lossy(name).into_owned())
}

/// A tensor as the header describes it.
struct Entry {
    name: String,
    ty: TensorType,
    dims: Vec<usize>,
    weights: u64,
    offset: u64,
}

impl Entry {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        let (name, rank) = (read_name(cursor)?, cursor.u32()?);
        ensure!(rank <= MAX_DIMS, "tensor {name:?} has {rank} dimensions; the limit is {MAX_DIMS}");
        let sizes = (0..rank).map(|_| cursor.u64()).collect::<Result<Vec<_>, _>>()?;
        let (ty, offset) = (TensorType(cursor.u32()?), cursor.u64()?);
        // Sizes of zero count as one here, so that no partial product can overflow either.
        let product =
            |sizes: &[u64]| sizes.iter().try_fold(1u64, |all, &size| all.checked_mul(size.max(1)));
        let fits_usize =
            |sizes: &[u64]| product(sizes).is_some_and(|all| usize::try_from(all).is_ok());
        let (cols, rows) = sizes.split_at(sizes.len().min(1));
        let fits = product(&sizes).is_some() && fits_usize(cols) && fits_usize(rows);
        ensure!(fits, "tensor {name:?} is too large: its shape is {sizes:?}");
        let dims = sizes.iter().map(|&size| size as usize).collect();
        Ok(Self { name, ty, dims, weights: sizes.iter().product(), offset })
    }

    /// The size in blocks of `(weights, bytes)`, if rows are whole blocks.
    fn size(&self, (block_weights, block_bytes): (u64, u64)) -> Option<u64> {
        let cols = self.dims.first().map_or(1, |&cols| cols as u64);
        cols.is_multiple_of(block_weights)
            .then(|| (self.weights / block_weights).saturating_mul(block_bytes))
    }
}

/// The part of the file that holds the tensors.
struct Data {
    start: u64,
    len: u64,
    alignment: u64,
    /// Where each tensor that is not empty begins, sorted.
    offsets: Vec<u64>,
}

impl Data {
    fn new(start: u64, file_len: u64, alignment: u64, entries: &[Entry]) -> Self {
        let mut offsets: Vec<_> =
            entries.iter().filter(|e| e.weights > 0).map(|e| e.offset).collect();
        offsets.sort_unstable();
        Self { start, len: file_len.saturating_sub(start), alignment, offsets }
    }

    fn place(&self, entry: Entry) -> Result<TensorInfo> {
        let bytes = if entry.weights == 0 {
            0..0
        } else {
            let size =
                self.checked_size(&entry).with_context(|| format!("tensor {:?}", entry.name))?;
            let first = self.start + entry.offset;
            first..first + size
        };
        Ok(TensorInfo { name: entry.name, ty: entry.ty, dims: entry.dims, bytes })
    }

    fn checked_size(&self, entry: &Entry) -> Result<u64> {
        let Entry { ty, offset, .. } = *entry;
        let next = self.offsets.get(self.offsets.partition_point(|&other| other < offset) + 1);
        let to_end = self.len.saturating_sub(offset);
        let room = next.map_or(to_end, |next| to_end.min(next - offset));
        let size = match ty.block() {
            None => room.max(1),
            Some(block) => (entry.size(block)).with_context(|| {
                format!("its rows are not whole {ty} blocks of {} weights", block.0)
            })?,
        };
        if size <= room {
            ensure!(
                offset % self.alignment == 0,
                "its offset is not a multiple of {}",
                self.alignment
            );
            return Ok(size);
        }
        let fills_room = |size: u64| size <= room && room - size < self.alignment;
        if ty == TensorType::Q2_0 && entry.size((128, 34)).is_some_and(fills_room) {
            bail!(
                "type 42 is stored in blocks of 128 weights, as a fork of llama.cpp writes it; \
                 ggml's Q2_0 has blocks of 64, so get a file in that form"
            );
        }
        let needed = self.start.saturating_add(offset).saturating_add(size);
        ensure!(
            size <= to_end,
            "the file is cut short: this tensor needs it to be {needed} bytes long"
        );
        bail!("the file is damaged: its {size} bytes overlap the next tensor")
    }
}
