//! GGUF files. The header is mapped and the tensors are read, so a file may exceed the address space.
//!
//! The reader is written here because it has to open version 2 and files with tensor types that it
//! has never heard of, and to name what is wrong with a broken download in bounded memory.

mod header;
mod meaning;
mod tensor_type;
mod value;
mod writer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;

use crate::io::data_file::DataFile;
pub use header::{Header, TensorInfo};
pub use tensor_type::TensorType;
pub use value::{Array, Value};
pub use writer::{Encode, Writer};

/// A model: one GGUF file, or all the parts of a split one.
#[derive(Debug)]
pub struct Gguf {
    parts: Vec<Part>,
    /// The part and the index in it of each tensor.
    names: BTreeMap<String, (usize, usize)>,
}

impl Gguf {
    /// Opens `path` and checks its structure. Any part of a split model opens the whole of it.
    pub fn open(path: &Path) -> Result<Self> {
        let gguf = Self::open_unchecked(path)?;
        gguf.ensure_plain_blocks().with_context(|| path.display().to_string())?;
        Ok(gguf)
    }

    /// Like [`Gguf::open`], but does not check that the tensors hold what their types say.
    pub fn open_unchecked(path: &Path) -> Result<Self> {
        Self::open_parts(path, Part::open)
    }

    /// Like [`Gguf::open_unchecked`], but also takes a file that ends anywhere after its header.
    pub fn open_header(path: &Path) -> Result<Self> {
        Self::open_parts(path, Part::open_header)
    }

    fn open_parts(path: &Path, open: fn(&Path) -> Result<Part>) -> Result<Self> {
        let given = open(path)?;
        let parts =
            match given.unsigned("split.count").with_context(|| path.display().to_string())? {
                Some(count @ 2..) => open_split(path, count, open)?,
                _ => vec![given],
            };
        let mut names = BTreeMap::new();
        for (number, part) in parts.iter().enumerate() {
            for (index, TensorInfo { name, .. }) in part.header.tensors().iter().enumerate() {
                let repeated = names.insert(name.clone(), (number, index)).is_some();
                ensure!(!repeated, "{}: two tensors are named {name:?}", path.display());
            }
        }
        if let Some(expected) =
            parts[0].unsigned("split.tensors.count")?.filter(|_| parts.len() > 1)
        {
            let (path, found) = (path.display(), names.len());
            ensure!(
                found as u64 == expected,
                "{path}: the parts hold {found} of {expected} tensors"
            );
        }
        Ok(Self { parts, names })
    }

    /// The metadata under `key`.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.parts[0].get(key)
    }

    /// Every tensor, in the order of the files.
    pub fn tensors(&self) -> impl Iterator<Item = Tensor<'_>> {
        self.parts
            .iter()
            .flat_map(|part| part.header.tensors().iter().map(|info| part.tensor(info)))
    }

    /// The tensor called `name`.
    pub fn tensor(&self, name: &str) -> Option<Tensor<'_>> {
        let &(number, index) = self.names.get(name)?;
        let part = &self.parts[number];
        Some(part.tensor(&part.header.tensors()[index]))
    }

    /// Takes every page read so far out of this process's resident memory. All views stay valid:
    /// the pages come back from the file when they are next read.
    pub fn release(&self) {
        #[cfg(unix)]
        for part in &self.parts {
            // SAFETY: the mapping is a shared, read-only view of a file, so dropped pages come back
            // with the same contents. A refusal only leaves them resident.
            let _ = unsafe { part.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
        }
    }
}

/// A tensor where it lies in its file.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub name: &'a str,
    pub ty: TensorType,
    /// The sizes as stored: columns, then rows, then experts.
    pub dims: &'a [usize],
    pub file: &'a Arc<DataFile>,
    /// Where its raw blocks start.
    pub start: u64,
    /// Their length. For an unknown type, that of all the bytes up to the next tensor.
    pub bytes: u64,
}

impl Tensor<'_> {
    /// The weights in a row.
    pub fn cols(&self) -> usize {
        self.dims.first().copied().unwrap_or(1)
    }

    /// The rows of one matrix.
    pub fn rows(&self) -> usize {
        self.dims.get(1).copied().unwrap_or(1)
    }

    /// How many matrices are stacked in the tensor: 1 unless it holds experts.
    pub fn experts(&self) -> usize {
        self.dims.iter().skip(2).product()
    }

    /// The weights in the whole tensor.
    pub fn weights(&self) -> u64 {
        self.dims.iter().map(|&size| size as u64).product()
    }

    /// Fills `out` from byte `offset` of its raw blocks on.
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        let (offset, name) = (offset as u64, self.name);
        ensure!(
            offset.saturating_add(out.len() as u64) <= self.bytes,
            "a read leaves tensor {name:?}"
        );
        let read = self.file.read_at(self.start + offset, out);
        read.with_context(|| format!("cannot read tensor {name:?}"))
    }
}

impl std::fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {} {:?}", self.name, self.ty, self.dims)
    }
}

#[derive(Debug)]
struct Part {
    file: Arc<DataFile>,
    /// Just the header.
    map: Mmap,
    header: Header,
}

impl Part {
    fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, DataFile::size)
    }

    fn open_header(path: &Path) -> Result<Self> {
        Self::open(path).or_else(|error| Self::open_as(path, |_| 1 << 60).map_err(|_| error))
    }

    fn open_as(path: &Path, size: fn(&DataFile) -> u64) -> Result<Self> {
        let file = DataFile::open(path)?;
        let parse = || {
            let header =
                Header::parse_start(&file.map_start(header::MAX_HEADER_BYTES)?, size(&file))?;
            anyhow::Ok((file.map_start(header.len)?, header))
        };
        let (map, header) = parse().with_context(|| path.display().to_string())?;
        Ok(Self { file: Arc::new(file), map, header })
    }

    fn get(&self, key: &str) -> Option<Value<'_>> {
        self.header.get(&self.map, key)
    }

    fn unsigned(&self, key: &str) -> Result<Option<u64>> {
        let convert =
            |value: Value<'_>| value.as_u64().with_context(|| format!("{key} is not a count"));
        self.get(key).map(convert).transpose()
    }

    fn tensor<'a>(&'a self, info: &'a TensorInfo) -> Tensor<'a> {
        let TensorInfo { name, ty, dims, bytes } = info;
        let (start, bytes) = (bytes.start, bytes.end - bytes.start);
        Tensor { name, ty: *ty, dims, file: &self.file, start, bytes }
    }
}

fn open_split(path: &Path, count: u64, open: fn(&Path) -> Result<Part>) -> Result<Vec<Part>> {
    let open = |index: u64| {
        let number = index + 1;
        let path = part_path(path, number, count)?;
        let part =
            open(&path).with_context(|| format!("part {number} of {count} of a split model"))?;
        let claimed = (part.unsigned("split.no")?, part.unsigned("split.count")?);
        ensure!(
            claimed == (Some(index), Some(count)),
            "{} is not part {number} of {count}",
            path.display()
        );
        Ok(part)
    };
    (0..count).map(open).collect()
}

/// The path of part `number`, from that of any other part.
fn part_path(path: &Path, number: u64, count: u64) -> Result<PathBuf> {
    let ending = format!("-of-{count:05}.gguf");
    let name = path.file_name().and_then(|name| name.to_str());
    let Some((stem, _)) = name.and_then(|name| name.strip_suffix(&ending)?.rsplit_once('-')) else {
        bail!(
            "{} is one of {count} parts, which must be named like NAME-00001{ending}",
            path.display()
        );
    };
    Ok(path.with_file_name(format!("{stem}-{number:05}{ending}")))
}
