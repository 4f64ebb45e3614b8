//! Weight formats: the shape of their blocks, and conversion from and to `f32`.

use crate::Kernel;
use crate::error::{self, Error, Result};
use crate::matmul::backend::FormatSpec;
use crate::names::{self, named_constant};

/// The [`FormatSpec`] of the folder whose `codec` module is in scope, given the bytes of its floats.
macro_rules! format_spec {
    ($name:literal, $ggml_type:expr, [$($scales:expr),+]) => {
        $crate::formats::format_spec!($name, $ggml_type, codec::BLOCK_LEN, codec::BLOCK_BYTES,
            &[$($scales),+], Some(codec::quantize), codec::dequantize)
    };
    ($name:expr, $ggml_type:expr, $len:expr, $bytes:expr, $scales:expr, $quantize:expr, $dequantize:expr) => {{
        assert!($bytes <= $crate::matmul::backend::MAX_BLOCK_BYTES);
        $crate::matmul::backend::FormatSpec {
            name: $name,
            ggml_type: $ggml_type,
            block_len: $len,
            block_bytes: $bytes,
            scales: $scales,
            quantize: $quantize,
            limit: None,
            dequantize: $dequantize,
        }
    }};
}
pub(super) use format_spec;

/// Defines the `FORMAT` and the kernel `DOT` of a folder that has a `SHAPE` and a `codec::Codec`. The
/// last argument names one of the shared quantizers.
macro_rules! dot_format {
    ($name:literal, $ggml_type:expr, $($quantizer:ident)::+) => {
        use $crate::matmul::{backend, dot};

        impl dot::shape::DotFormat for codec::Codec {
            const SHAPE: Shape = SHAPE;
        }

        pub(super) static FORMAT: backend::FormatSpec = $crate::formats::format_spec!(
            $name,
            $ggml_type,
            <codec::Codec as dot::reference::Block>::LEN,
            <codec::Codec as dot::reference::Block>::BYTES,
            const { &[SHAPE.scale.range(0), SHAPE.scale.range(1)] }.split_at(SHAPE.scale.count()).0,
            Some(|values, block| $crate::formats::quantize::$($quantizer)::+(&SHAPE, values, block)),
            dot::reference::dequantize::<codec::Codec>
        );
        pub(super) static DOT: backend::KernelSpec =
            dot::kernel::<codec::Codec>(concat!($name, ".dot"), &FORMAT, dot::reference::multiply::<codec::Codec>);
    };
}
pub(super) use dot_format;

/// The same for a folder with a codebook's `SHAPE`, given the bytes that hold its scale.
macro_rules! codebook_format {
    ($name:literal, $ggml_type:expr, $scale:expr) => {
        use $crate::matmul::{backend, codebook, dot};

        impl codebook::shape::Codebook for codec::Codec {
            const SHAPE: Shape = SHAPE;
        }

        pub(super) static FORMAT: backend::FormatSpec = $crate::formats::format_spec!(
            $name,
            $ggml_type,
            256,
            SHAPE.bytes,
            core::slice::from_ref(&$scale),
            None,
            dot::reference::dequantize::<codec::Codec>
        );
        pub(super) static DOT: backend::KernelSpec =
            codebook::kernel::<codec::Codec>(concat!($name, ".dot"), &FORMAT);
    };
}
pub(super) use codebook_format;

/// A block format for weights, byte for byte as GGUF files store it.
///
/// Formats are constants rather than enum variants so that a program links only those it names.
///
/// ```
/// use lowbit::Format;
///
/// let values = [0.5; 128];
/// let mut block = [0; 18];
/// Format::Q1_0.quantize(&values, &mut block)?;
/// let mut back = [0.0; 128];
/// Format::Q1_0.dequantize(&block, &mut back)?;
/// assert_eq!(back, values);
/// # Ok::<(), lowbit::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Format(pub(crate) &'static FormatSpec);

impl Format {
    /// What [`Format::ggml_type`] gives for a format that ggml lacks.
    pub const NO_GGML_TYPE: u32 = u32::MAX;

    /// The format with this tensor type id in GGUF files and in ggml.
    #[must_use]
    pub fn from_ggml_type(id: u32) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|format| format.ggml_type() == id && id != Self::NO_GGML_TYPE)
    }

    /// The tensor type id in GGUF files and in ggml, or [`Format::NO_GGML_TYPE`].
    #[must_use]
    pub const fn ggml_type(self) -> u32 {
        self.0.ggml_type
    }

    /// The lowercase name, such as `q2_k`, which [`str::parse`] reads back.
    #[must_use]
    pub const fn name(self) -> &'static str {
        self.0.name
    }

    /// The weights in one block, which is 1 for a format of floats. A row is a whole number of blocks.
    #[must_use]
    pub const fn block_len(self) -> usize {
        self.0.block_len
    }

    /// The bytes in one block.
    #[must_use]
    pub const fn block_bytes(self) -> usize {
        self.0.block_bytes
    }

    /// Where a block's floats lie: two bytes for a little-endian f16, and four for an f32. Any bits
    /// are valid in the rest of a block. The two bytes of [`Format::BF16`] are a bf16. One byte is an E8M0 in
    /// [`Format::MXFP4`] and a UE4M3 in [`Format::NVFP4`]. [`Format::IQ1_M`] has an f16 in the high nibbles of
    /// the odd bytes of eight.
    #[must_use]
    pub const fn scales(self) -> &'static [core::ops::Range<usize>] {
        self.0.scales
    }

    /// The bytes in a row of `cols` weights.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`] unless `cols` is a positive multiple of
    /// [`Format::block_len`], and [`Error::Overflow`].
    pub fn row_bytes(self, cols: usize) -> Result<usize> {
        self.0.row_bytes(cols)
    }

    /// Whether [`Format::quantize`] can write it. The IQ1, IQ2 and IQ3 formats are only read.
    #[must_use]
    pub const fn has_quantizer(self) -> bool {
        self.0.quantize.is_some()
    }

    /// Quantizes `values` to `blocks`, as ggml's reference quantizer does, or where that searches,
    /// with no more squared error.
    ///
    /// # Errors
    ///
    /// [`Error::Columns`] unless `values` is a whole number of blocks, and
    /// [`Error::Length`] unless `blocks` is exactly their size.
    /// [`Error::NoQuantizer`] unless the format [has one](Format::has_quantizer). [`Error::Invalid`] if
    /// [`Format::NVFP4`] is given a NaN or a magnitude over 2,688, which it could only clip.
    pub fn quantize(self, values: &[f32], blocks: &mut [u8]) -> Result<()> {
        error::exactly("blocks", blocks.len(), self.0.bytes_of(values.len())?)?;
        let quantize = self.0.quantize.ok_or(Error::NoQuantizer(self.name()))?;
        if self.0.limit.is_some_and(|limit| !values.iter().all(|value| value.abs() <= limit)) {
            return Err(Error::Invalid {
                what: "a value is NaN, or too large for the format to hold",
            });
        }
        let (len, bytes) = self.0.codec_step();
        for (values, blocks) in values.chunks(len).zip(blocks.chunks_mut(bytes)) {
            quantize(values, blocks);
        }
        Ok(())
    }

    /// Writes the weights that `blocks` stand for to `values`.
    ///
    /// # Errors
    ///
    /// As for the lengths in [`Format::quantize`].
    pub fn dequantize(self, blocks: &[u8], values: &mut [f32]) -> Result<()> {
        error::exactly("blocks", blocks.len(), self.0.bytes_of(values.len())?)?;
        let (len, bytes) = self.0.codec_step();
        for (blocks, values) in blocks.chunks(bytes).zip(values.chunks_mut(len)) {
            (self.0.dequantize)(blocks, values);
        }
        Ok(())
    }
}

named_constant!(Format);

impl core::str::FromStr for Format {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        names::find("format", Self::ALL, Self::name, name)
    }
}

impl Kernel {
    /// The fastest kernel for packed weights of this format.
    #[must_use]
    pub fn for_format(format: Format) -> Self {
        let found = Self::ALL.iter().find(|kernel| kernel.format() == format);
        *found.expect("the list of formats gives each at least one kernel")
    }

    /// The format of its weights.
    #[must_use]
    pub const fn format(self) -> Format {
        Format(self.0.format)
    }
}

/// A kernel's name, or a format's for its default kernel, in upper or lower case.
impl core::str::FromStr for Kernel {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = names::find("kernel", Self::ALL, Self::name, name);
        named.or_else(|error| name.parse().map(Self::for_format).or(Err(error)))
    }
}
