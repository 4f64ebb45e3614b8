//! GGUF files. Only the header is held, and tensors are read on demand, so a file may exceed the
//! address space.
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

use crate::io::data_file::DataFile;
pub use header::{Header, TensorInfo};
pub use tensor_type::TensorType;
pub use value::{Array, Value};
pub use writer::{Encode, Writer};

/// llama.cpp counts the parts of a split model in 16 bits.
const MAX_PARTS: u64 = u16::MAX as u64;

/// A model: one GGUF file, or all the parts of a split one.
#[derive(Debug)]
pub struct Gguf {
    parts: Vec<Part>,
    /// The part and the index in it of each tensor.
    names: BTreeMap<String, (usize, usize)>,
    missing_tensors: u64,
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
        Self::open_parts(path, Part::open, |_| true)
    }

    /// Like [`Gguf::open_unchecked`], but also takes a file that ends anywhere after its header, and a split
    /// model of which some parts are missing. The first must be there, since it holds the metadata.
    pub fn open_header(path: &Path) -> Result<Self> {
        Self::open_parts(path, Part::open_header, Path::exists)
    }

    /// Opens the first part, and those of the others that are `wanted`.
    fn open_parts(
        path: &Path,
        open: fn(&Path) -> Result<Part>,
        wanted: fn(&Path) -> bool,
    ) -> Result<Self> {
        let given = open(path)?;
        let count = given.unsigned("split.count").with_context(|| path.display().to_string())?;
        let count = count.unwrap_or(1).max(1);
        let parts = if count > 1 { open_split(path, count, open, wanted)? } else { vec![given] };
        let mut names = BTreeMap::new();
        for (number, part) in parts.iter().enumerate() {
            for (index, TensorInfo { name, .. }) in part.header.tensors().iter().enumerate() {
                let repeated = names.insert(name.clone(), (number, index)).is_some();
                ensure!(!repeated, "{}: two tensors are named {name:?}", path.display());
            }
        }
        let (path, found, is_whole) =
            (path.display(), names.len() as u64, parts.len() as u64 == count);
        let expected = match parts[0].unsigned("split.tensors.count")?.filter(|_| count > 1) {
            Some(expected) => expected,
            None if is_whole => found,
            None => bail!(
                "{path}: parts of it are missing, and it does not say how many tensors they hold"
            ),
        };
        ensure!(
            if is_whole { found == expected } else { found <= expected },
            "{path}: the parts hold {found} of {expected} tensors"
        );
        Ok(Self { parts, names, missing_tensors: expected - found })
    }

    /// The tensors in the parts that [`Gguf::open_header`] did not find.
    pub fn missing_tensors(&self) -> u64 {
        self.missing_tensors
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
    header: Header,
    /// The bytes that `header` points into.
    header_bytes: Vec<u8>,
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
        let (header, header_bytes) =
            Header::read(&file, size(&file)).with_context(|| path.display().to_string())?;
        Ok(Self { file: Arc::new(file), header, header_bytes })
    }

    fn get(&self, key: &str) -> Option<Value<'_>> {
        self.header.get(&self.header_bytes, key)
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

fn open_split(
    path: &Path,
    count: u64,
    open: fn(&Path) -> Result<Part>,
    wanted: fn(&Path) -> bool,
) -> Result<Vec<Part>> {
    ensure!(
        count <= MAX_PARTS,
        "{} claims {count} parts; the limit is {MAX_PARTS}",
        path.display()
    );
    let mut parts = Vec::new();
    for number in 1..=count {
        let path = part_path(path, number, count)?;
        if number > 1 && !wanted(&path) {
            continue;
        }
        let part =
            open(&path).with_context(|| format!("part {number} of {count} of a split model"))?;
        let claimed = (part.unsigned("split.no")?, part.unsigned("split.count")?);
        ensure!(
            claimed == (Some(number - 1), Some(count)),
            "{} is not part {number} of {count}",
            path.display()
        );
        parts.push(part);
    }
    Ok(parts)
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
