//! Builds small GGUF files in memory, for tests and generated models.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use super::TensorType;
use super::header::DEFAULT_ALIGNMENT;
use super::value::{ARRAY, STRING};

/// A Rust value that can be stored as metadata.
pub trait Encode {
    /// GGUF's id for the type.
    const TYPE: u32;

    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! encode_numbers {
    ($($number:ty = $id:literal),*) => {$(
        impl Encode for $number {
            const TYPE: u32 = $id;

            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

encode_numbers!(
    u8 = 0,
    i8 = 1,
    u16 = 2,
    i16 = 3,
    u32 = 4,
    i32 = 5,
    f32 = 6,
    u64 = 10,
    i64 = 11,
    f64 = 12
);

impl Encode for bool {
    const TYPE: u32 = 7;

    fn encode(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Encode for &str {
    const TYPE: u32 = STRING;

    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u64).encode(out);
        out.extend(self.as_bytes());
    }
}

impl Encode for String {
    const TYPE: u32 = STRING;

    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl<T: Encode> Encode for Vec<T> {
    const TYPE: u32 = ARRAY;

    fn encode(&self, out: &mut Vec<u8>) {
        T::TYPE.encode(out);
        (self.len() as u64).encode(out);
        self.iter().for_each(|element| element.encode(out));
    }
}

/// Writes what it is given and checks nothing, so that tests can make broken files too.
#[derive(Clone, Debug)]
pub struct Writer {
    version: u32,
    alignment: usize,
    key_count: u64,
    keys: Vec<u8>,
    tensor_count: u64,
    tensors: Vec<u8>,
    data: Vec<u8>,
    /// Runs of zeros that `data` leaves out: the place of each, and its length.
    holes: Vec<(usize, u64)>,
}

impl Default for Writer {
    fn default() -> Self {
        Self::with_layout(3, DEFAULT_ALIGNMENT as u32)
    }
}

impl Writer {
    /// An empty file of this version, whose tensors start at multiples of `alignment`.
    pub fn with_layout(version: u32, alignment: u32) -> Self {
        let mut writer = Self {
            version,
            alignment: alignment as usize,
            key_count: 0,
            keys: Vec::new(),
            tensor_count: 0,
            tensors: Vec::new(),
            data: Vec::new(),
            holes: Vec::new(),
        };
        if u64::from(alignment) != DEFAULT_ALIGNMENT {
            writer.set("general.alignment", alignment);
        }
        writer
    }

    /// Adds a metadata key.
    pub fn set<T: Encode>(&mut self, key: &str, value: T) -> &mut Self {
        self.key_count += 1;
        key.encode(&mut self.keys);
        T::TYPE.encode(&mut self.keys);
        value.encode(&mut self.keys);
        self
    }

    /// Adds a tensor. `dims` are columns, then rows, then experts.
    pub fn tensor(&mut self, name: &str, ty: TensorType, dims: &[usize], data: &[u8]) -> &mut Self {
        self.sparse_tensor(name, ty, dims, 0, data)
    }

    /// Adds a tensor that starts with `zeros` bytes, a multiple of the alignment, which only
    /// [`Writer::save`] writes.
    pub fn sparse_tensor(
        &mut self,
        name: &str,
        ty: TensorType,
        dims: &[usize],
        zeros: u64,
        data: &[u8],
    ) -> &mut Self {
        self.tensor_count += 1;
        let out = &mut self.tensors;
        name.encode(out);
        (dims.len() as u32).encode(out);
        dims.iter().for_each(|&size| (size as u64).encode(out));
        ty.0.encode(out);
        self.data.resize(self.data.len().next_multiple_of(self.alignment), 0);
        (self.data.len() as u64 + self.holes.iter().map(|hole| hole.1).sum::<u64>()).encode(out);
        self.holes.push((self.data.len(), zeros));
        self.data.extend(data);
        self
    }

    /// Writes the file, with holes that take no room on the disk.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let (bytes, mut file, mut written) = (self.to_bytes(), File::create(path)?, 0);
        for &(place, zeros) in &self.holes {
            let place = bytes.len() - self.data.len() + place;
            file.write_all(&bytes[written..place])?;
            file.seek(SeekFrom::Current(zeros.cast_signed()))?;
            written = place;
        }
        file.write_all(&bytes[written..])
    }

    /// The whole file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut file = b"GGUF".to_vec();
        self.version.encode(&mut file);
        self.tensor_count.encode(&mut file);
        self.key_count.encode(&mut file);
        file.extend(&self.keys);
        file.extend(&self.tensors);
        file.resize(file.len().next_multiple_of(self.alignment), 0);
        file.extend(&self.data);
        file
    }
}
