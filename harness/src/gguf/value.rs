//! Metadata values, decoded from the header on demand.

use anyhow::{Result, bail, ensure};

pub(super) const STRING: u32 = 8;
pub(super) const ARRAY: u32 = 9;
const MAX_NESTING: usize = 8;

/// A metadata value. Numbers are widened, because writers disagree on their widths.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Integer(i128),
    Float(f64),
    Bool(bool),
    /// Bytes, because some vocabularies hold tokens that are not UTF-8.
    String(&'a [u8]),
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// An integer of any width, if it is not negative.
    pub fn as_u64(self) -> Option<u64> {
        let Self::Integer(integer) = self else { return None };
        integer.try_into().ok()
    }

    /// A float or an integer.
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::Float(float) => Some(float),
            Self::Integer(integer) => Some(integer as f64),
            _ => None,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(flag) } else { None }
    }

    /// A string, if it is UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_array(self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }
}

/// The elements of an array, as an iterator.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    ty: u32,
    len: usize,
    elements: Cursor<'a>,
}

impl<'a> Iterator for Array<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        self.len = self.len.checked_sub(1)?;
        // The elements were checked when the array was made, so this does not fail.
        self.elements.value(self.ty).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Array<'_> {}

impl std::fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[{} values]", self.len)
    }
}

/// Little-endian reads that cannot leave a slice.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
}

/// A read went past the end of the bytes.
#[derive(Debug)]
pub(super) struct Exhausted {
    /// It needed at least this many more.
    pub lacking: u64,
}

impl std::fmt::Display for Exhausted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the file is cut short or damaged: its header runs past its end")
    }
}

impl std::error::Error for Exhausted {}

impl<'a> Cursor<'a> {
    /// Makes sure that `len` bytes are left.
    fn expect(&self, len: u64) -> Result<usize, Exhausted> {
        match len.saturating_sub(self.rest.len() as u64) {
            0 => Ok(len as usize),
            lacking => Err(Exhausted { lacking }),
        }
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Exhausted> {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.expect(len)?);
        Ok(taken)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Exhausted> {
        self.take(N as u64).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn u32(&mut self) -> Result<u32, Exhausted> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Exhausted> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn string(&mut self) -> Result<&'a [u8], Exhausted> {
        let len = self.u64()?;
        self.take(len)
    }

    pub fn value(&mut self, ty: u32) -> Result<Value<'a>> {
        self.nested_value(ty, 0)
    }

    fn nested_value(&mut self, ty: u32, depth: usize) -> Result<Value<'a>> {
        Ok(match ty {
            0 => Value::Integer(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Integer(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Integer(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Integer(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Integer(self.u32()?.into()),
            5 => Value::Integer(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Value::Bool(self.bytes()? != [0]),
            STRING => Value::String(self.string()?),
            ARRAY => Value::Array(self.array(depth)?),
            10 => Value::Integer(self.u64()?.into()),
            11 => Value::Integer(i64::from_le_bytes(self.bytes()?).into()),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?)),
            _ => bail!("the file is damaged: {ty} is not a type of metadata"),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Array<'a>> {
        ensure!(depth < MAX_NESTING, "arrays are nested more than {MAX_NESTING} deep");
        let (ty, len) = (self.u32()?, self.u64()?);
        let elements = *self;
        // Every element takes a byte or more.
        let len = self.expect(len)?;
        if len > 0 && ty != STRING && ty != ARRAY {
            // Numbers are all as wide as the first, so the rest need not be read.
            self.value(ty)?;
            let width = elements.rest.len() - self.rest.len();
            self.take(width as u64 * (len as u64 - 1))?;
        } else {
            for _ in 0..len {
                self.nested_value(ty, depth + 1)?;
            }
        }
        Ok(Array { ty, len, elements })
    }
}
