//! The quantizers and dequantizers, against results recorded from ggml 0.26's reference ones
//! (`quantize_row_*_ref` and `dequantize_row_*`, built without fused multiply-adds).

use lowbit::{Error, Format, Kernel};
use lowbit_vectors::{Bits, Rng};

use crate::support::assert_refused;

const LEN: usize = 4096;

type Distribution = fn(&mut Rng) -> f32;

const DISTRIBUTIONS: [(&str, Distribution); 8] = [
    ("gaussian", Rng::gaussian),
    ("heavy tails", |rng| rng.gaussian() * rng.gaussian() * rng.gaussian()),
    ("positive", |rng| rng.gaussian() + 5.0),
    ("negative", |rng| rng.gaussian() - 5.0),
    ("subnormal scales", |rng| rng.gaussian() * 2e-5),
    ("sparse", |rng| if rng.below(40) == 0 { rng.gaussian() } else { 0.0 }),
    ("ternary", |rng| rng.pick(&[-0.3, -0.0, 0.0, 0.3])),
    ("ties", |rng| rng.pick(&[127.0, -127.0, 63.5, -63.5, 0.5, 2.5, -2.5, 0.499_999_97])),
];

/// What ggml's quantizer makes of the samples.
enum Quantized {
    /// The digest of its bytes for all of them.
    Bytes(&'static str),
    /// The mean squared error that its search leaves on each.
    Errors([f64; 8]),
    /// Nothing is recorded, as lowbit only reads the format.
    Never,
}
use Quantized::{Bytes, Errors, Never};

/// For each ggml type, the digest of its values for random blocks, and what its quantizer does.
#[rustfmt::skip]
const RECORDED: &[(u32, &str, Quantized)] = &[
    (41, "09173f0fe179a0a5 42d9c000", Bytes("3bae6f0982ef788f 00000000")),
    (42, "0b67843191cd4bfb 4359c000", Bytes("ecd2f9d774fffad5 00000000")),
    (35, "70096700e15c0440 c19fe000", Bytes("eff76e75e9590824 00000000")),
    (8, "1fedaf64d0180d31 c6329f80", Bytes("5be528a0eae3ecff 00000000")),
    (34, "634c041097215c3f 41ef6000", Bytes("46cd5ab65170636c 00000000")),
    (2, "d103bbc27531b45e c2d9c000", Bytes("842c6b14ea6093a6 00000000")),
    (3, "80c989e0c7514cad 44be8825", Bytes("a4c9a089fce48224 00000000")),
    (6, "30bd8ae945fbef81 4459c000", Bytes("ba5c6c01ca352c73 00000000")),
    (7, "16051ca6ba4eff3c 4359c126", Bytes("bd75efff765b1bdf 00000000")),
    (0, "2e7a52cf0a5af1cc 1c9756ce", Bytes("2b6be37d30939fdf 00000000")),
    (1, "dfff64bc092428a9 42d9c000", Bytes("8196244769e147b2 00000000")),
    (30, "532a85e707c44cd8 56ce0000", Bytes("3d452f48b69c74b9 00000000")),
    (10, "cbb418ab82cef550 c7143200", Errors([8.278e-2, 1.250e-1, 2.997e-1, 8.020e-2, 3.331e-11, 3.992e-4, 4.866e-3, 6.673e2])),
    (11, "27f17fa4a35b88c4 3b42a000", Errors([2.154e-2, 2.652e-2, 2.069e-1, 1.871e-1, 9.029e-12, 1.243e-5, 6.268e-4, 7.107e1])),
    (12, "86f0087c232400b7 473f61be", Errors([4.721e-3, 7.741e-3, 1.468e-2, 5.082e-3, 3.243e-12, 1.735e-5, 2.492e-8, 1.719e1])),
    (13, "8895e2fca3f89582 478c58bf", Errors([1.222e-3, 2.107e-3, 3.619e-3, 1.415e-3, 8.541e-13, 1.695e-5, 3.720e-8, 4.256e0])),
    (14, "e2d5dcfaea1cfd4a 4a391700", Errors([2.994e-4, 5.622e-4, 2.771e-3, 2.832e-3, 3.899e-10, 4.056e-7, 1.390e-6, 1.346e0])),
    (20, "ca8eb27701359e27 c4881800", Errors([5.873e-3, 8.219e-3, 9.680e-2, 1.005e-1, 3.275e-12, 4.667e-5, 1.472e-4, 2.581e1])),
    (23, "23f93ee05d02d03f c8845f58", Errors([5.629e-3, 8.385e-3, 8.449e-2, 8.718e-2, 3.899e-10, 5.570e-5, 1.551e-4, 2.284e1])),
    (39, "8af724228301b3f6 68000000", Bytes("c32b43edfd26ff09 00000000")),
    (40, "6885eb6b846ac5f5 c1e00000", Bytes("49e59dd2a44534db 00000000")),
    (19, "0c4f5948d812e167 42be8800", Never),
    (29, "855005578a92d54f 3ef1b800", Never),
    (16, "3098fcdb138fbbe9 43a35000", Never),
    (17, "d9587726d71544f8 459f7c20", Never),
    (22, "886c5a25ee8100ad c624cd10", Never),
    (18, "0e7e561290fc95a6 c5991b00", Never),
    (21, "778e5eebe0fa4904 c6b01240", Never),
];

/// Every format that ggml has, with its record. One without a record fails.
fn recorded() -> impl Iterator<Item = (Format, &'static str, &'static Quantized)> {
    let in_ggml = Format::ALL.iter().filter(|format| format.ggml_type() != Format::NO_GGML_TYPE);
    in_ggml.map(|&format| {
        let found = RECORDED.iter().find(|record| record.0 == format.ggml_type());
        let (_, values, quantized) = found.unwrap_or_else(|| panic!("no record of {format}"));
        (format, *values, quantized)
    })
}

fn writable_formats() -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(|format| format.has_quantizer())
}

fn sample(distribution: Distribution) -> Vec<f32> {
    let rng = &mut Rng::new(1);
    (0..LEN).map(|_| distribution(rng)).collect()
}

fn quantize(format: Format, values: &[f32]) -> Vec<u8> {
    let mut blocks = vec![0xa5; format.row_bytes(values.len()).unwrap()];
    format.quantize(values, &mut blocks).unwrap();
    blocks
}

fn dequantize(format: Format, blocks: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; blocks.len() / format.block_bytes() * format.block_len()];
    format.dequantize(blocks, &mut values).unwrap();
    values
}

fn mean_squared_error(format: Format, values: &[f32]) -> f64 {
    let restored = dequantize(format, &quantize(format, values));
    let squares = values.iter().zip(restored).map(|(&a, b)| f64::from(a - b).powi(2));
    squares.sum::<f64>() / values.len() as f64
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn quantizers_write_ggmls_bytes_or_leave_no_more_error() {
    let samples = DISTRIBUTIONS.map(|(_, draw)| sample(draw));
    for (format, _, quantized) in recorded() {
        match quantized {
            Bytes(expected) => {
                let bytes = quantize(format, &samples.concat()).into_iter().map(u32::from);
                assert_eq!(Bits::of(&[]).then(bytes).to_string(), *expected, "{format}");
            }
            Errors(errors) => {
                for (((name, _), values), &of_ggml) in
                    DISTRIBUTIONS.iter().zip(&samples).zip(errors)
                {
                    let error = mean_squared_error(format, values);
                    assert!(
                        error <= of_ggml,
                        "{format}, {name}: {error:e} is more than {of_ggml:e}"
                    );
                }
            }
            Never => {
                let mut blocks = vec![7; format.row_bytes(LEN).unwrap()];
                let refusal = format.quantize(&samples[0], &mut blocks).unwrap_err();
                assert_eq!(refusal, Error::NoQuantizer(format.name()));
                assert!(blocks.iter().all(|&byte| byte == 7), "{format}");
            }
        }
    }
}

#[test]
#[cfg_attr(miri, ignore = "too slow")]
fn dequantizers_read_random_bytes_as_ggml_does() {
    for (format, expected, _) in recorded() {
        let mut blocks = vec![0; 200 * format.block_bytes()];
        Rng::new(2).fill(&mut blocks);
        assert_eq!(Bits::of(&dequantize(format, &blocks)).to_string(), expected, "{format}");
    }
}

#[test]
fn a_format_is_found_by_its_ggml_type_and_names_its_default_kernel() {
    assert_eq!(Format::from_ggml_type(Format::NO_GGML_TYPE), None);
    recorded().for_each(|(format, ..)| {
        assert_eq!(Format::from_ggml_type(format.ggml_type()), Some(format))
    });
    for &format in Format::ALL {
        assert_eq!(format.name().to_uppercase().parse(), Ok(Kernel::for_format(format)));
    }
}

#[test]
fn zeros_and_tiny_values_become_zeros() {
    for format in writable_formats() {
        // These have the range of the values, and keep the tiny ones.
        let is_wide = [Format::F32, Format::BF16, Format::MXFP4].contains(&format);
        for value in [0.0, 1e-37, -1e-44].into_iter().filter(|&value| value == 0.0 || !is_wide) {
            let blocks = quantize(format, &vec![value; format.block_len()]);
            assert!(dequantize(format, &blocks).iter().all(|&x| x == 0.0), "{format}, {value}");
        }
    }
}

#[test]
fn a_value_out_of_range_shows_in_its_own_block() {
    for format in writable_formats().filter(|&format| format != Format::NVFP4) {
        let len = format.block_len();
        // The other scales have the range of an f32.
        let in_f16 = format.scales()[0].len() == 2 && format != Format::BF16;
        let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e10];
        for bad in values.into_iter().filter(|bad| in_f16 || !bad.is_finite()) {
            let mut values = vec![1.0; 2 * len];
            values[len / 2] = bad;
            let restored = dequantize(format, &quantize(format, &values));
            assert!(!restored[len / 2].is_finite(), "{format} hides {bad}");
            assert!(restored[len..].iter().all(|x| (x - 1.0).abs() < 1e-3), "{format}, {bad}");
        }
    }
}

/// NVFP4 has no scale that could show such a value.
#[test]
fn nvfp4_refuses_a_value_out_of_range_and_writes_nothing() {
    let mut values = [-2688.0; 128];
    assert_eq!(dequantize(Format::NVFP4, &quantize(Format::NVFP4, &values)), values);
    for bad in [f32::NAN, f32::INFINITY, -2689.0] {
        let mut blocks = [7; 72];
        values[100] = bad;
        assert_refused!(Format::NVFP4.quantize(&values, &mut blocks), Invalid);
        assert_eq!(blocks, [7; 72]);
    }
}

#[test]
fn wrong_lengths_are_refused() {
    for &format in Format::ALL {
        let mut values = vec![1.0; format.block_len()];
        let mut blocks = vec![7; format.block_bytes()];
        assert_refused!(format.quantize(&values, &mut blocks[1..]), Length);
        assert_refused!(format.dequantize(&blocks[1..], &mut values), Length);
        assert!(format.quantize(&values[1..], &mut blocks).is_err());
        assert!(format.dequantize(&blocks, &mut values[1..]).is_err());
        assert!(blocks.iter().all(|&byte| byte == 7) && values.iter().all(|&x| x == 1.0));
    }
}
