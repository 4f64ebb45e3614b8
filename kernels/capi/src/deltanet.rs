//! The gated delta rule.

use std::ffi::c_void;

use lowbit::deltanet::{DeltaNet, Grouping, Inputs};

use crate::arguments::{Growable, apart, buffer, pointer, share, slice, slice_mut};
use crate::cpu::lowbit_cpu;
use crate::handle::{Handle, Slot, load};
use crate::status::{Result, guard, lowbit_status, unknown};

/// The caller has not said which heads share a key. That is refused if `1 < key_heads < heads`.
pub const LOWBIT_GROUPING_UNSTATED: u32 = 0;
/// Head `h` takes key head `h / (heads / key_heads)`, as in Hugging Face checkpoints.
pub const LOWBIT_GROUPING_ADJACENT: u32 = 1;
/// Head `h` takes key head `h % key_heads`, as in ggml and in GGUF files.
pub const LOWBIT_GROUPING_TILED: u32 = 2;

/// The heads of a layer of the gated delta rule, and the tier that computes it.
#[repr(C)]
pub struct lowbit_deltanet {
    opaque: [u64; 12],
}

impl Handle for lowbit_deltanet {
    type Value = DeltaNet;
    const NAME: &str = "lowbit_deltanet";
    const TAG: [u8; 8] = *b"lb.delta";
}

/// The tokens of one call. The fields after `betas_len` are optional.
#[repr(C)]
pub struct lowbit_deltanet_inputs {
    pub struct_size: usize,
    /// Each is `tokens * key_heads * key_size` values.
    pub queries: *const f32,
    pub queries_len: usize,
    pub keys: *const f32,
    pub keys_len: usize,
    /// `tokens * heads * value_size` values.
    pub values: *const f32,
    pub values_len: usize,
    /// The logarithms of the decays: `tokens * heads`, or that times `key_size` for each channel's own.
    pub log_decays: *const f32,
    pub log_decays_len: usize,
    /// `tokens * heads` step sizes. The number of tokens follows from the length.
    pub betas: *const f32,
    pub betas_len: usize,
    /// The factor on the queries, from 1e-9 to 1e9. Zero means `1 / sqrt(key_size)`.
    pub scale: f32,
    /// One of `LOWBIT_GROUPING_*`. It must be stated if `1 < key_heads < heads`.
    pub grouping: u32,
    /// Unless all are zero: the floats from one token to the next in the queries, keys and values.
    pub token_strides: [usize; 3],
}

impl lowbit_deltanet_inputs {
    /// Refuses an input that overlaps one of the buffers that are `written`.
    unsafe fn borrow<'a>(&self, written: [*mut [f32]; 2]) -> Result<Inputs<'a>> {
        let read = |what, start, len| {
            for other in written {
                let other = (other.cast::<f32>().cast_const(), other.len());
                apart("an input and the state or the output", (start, len), other)?;
            }
            // SAFETY: the caller vouches for every buffer.
            unsafe { slice(what, start, len) }
        };
        let mut inputs = Inputs::new(
            read("queries", self.queries, self.queries_len)?,
            read("keys", self.keys, self.keys_len)?,
            read("values", self.values, self.values_len)?,
            read("log_decays", self.log_decays, self.log_decays_len)?,
            read("betas", self.betas, self.betas_len)?,
        );
        inputs.scale = (self.scale != 0.0).then_some(self.scale);
        inputs.token_strides = (self.token_strides != [0; 3]).then_some(self.token_strides);
        inputs.grouping = match self.grouping {
            LOWBIT_GROUPING_UNSTATED => Grouping::Unstated,
            LOWBIT_GROUPING_TILED => Grouping::Tiled,
            LOWBIT_GROUPING_ADJACENT => Grouping::Adjacent,
            other => return Err(unknown("value of `grouping`", other)),
        };
        Ok(inputs)
    }
}

/// `heads` is a multiple of `key_heads`, and both sizes are multiples of 16 up to 512.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_deltanet_init(
    deltanet: *mut lowbit_deltanet,
    cpu: *const lowbit_cpu,
    heads: usize,
    key_heads: usize,
    key_size: usize,
    value_size: usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        Slot::new(deltanet)?.store(DeltaNet::new(
            load(cpu)?,
            heads,
            key_heads,
            key_size,
            value_size,
        )?)
    })
}

/// The scratch that one thread needs, for any number of tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_deltanet_scratch_bytes(
    deltanet: *const lowbit_deltanet,
    bytes: *mut usize,
) -> lowbit_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        pointer("bytes", bytes)?.write(load(deltanet)?.scratch_bytes());
        Ok(())
    })
}

/// Takes the tokens in. `state` is `heads * value_size * key_size` floats in ggml's order, zeros at the
/// start of a sequence, and is changed in place. `output` is `tokens * heads * value_size` floats. The
/// parts share out the heads, and each needs a `scratch` of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lowbit_deltanet_run(
    deltanet: *const lowbit_deltanet,
    inputs: *const lowbit_deltanet_inputs,
    state: *mut f32,
    state_len: usize,
    output: *mut f32,
    output_len: usize,
    scratch: *mut c_void,
    scratch_bytes: usize,
    part: usize,
    parts: usize,
) -> lowbit_status {
    // SAFETY: the header's rules. Only this part runs, and no other part has its heads.
    guard(|| unsafe {
        apart("state and output", (state, state_len), (output, output_len))?;
        let (state, output) =
            (buffer("state", state, state_len)?, buffer("output", output, output_len)?);
        let inputs = Growable::new("inputs", inputs)?.read()?.borrow([state, output])?;
        let scratch = slice_mut("scratch", scratch.cast(), scratch_bytes)?;
        let job = load(deltanet)?.job_from_pointers(&inputs, state, output)?;
        Ok(share(part, parts, |parts| job.split(parts))?.map_or(Ok(()), |job| job.run(scratch))?)
    })
}
