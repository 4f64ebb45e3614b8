//! GGUF files as they are found, whole and broken.

use std::path::Path;

use lowbit_harness::gguf::{Gguf, Header, TensorType, Value, Writer};

const Q8_0: TensorType = TensorType(8);

fn open_in(folder: &Path, name: &str, bytes: &[u8]) -> anyhow::Result<Gguf> {
    std::fs::write(folder.join(name), bytes).unwrap();
    Gguf::open(&folder.join(name))
}

fn open(bytes: &[u8]) -> anyhow::Result<Gguf> {
    open_in(tempfile::tempdir().unwrap().path(), "model.gguf", bytes)
}

#[track_caller]
fn assert_refused(result: anyhow::Result<Gguf>, cause: &str) {
    let message = format!("{:#}", result.expect_err(cause));
    assert!(message.contains(cause), "{message:?} does not name {cause:?}");
}

fn sample(version: u32, alignment: u32) -> Writer {
    let mut writer = Writer::with_layout(version, alignment);
    writer.set("some.vendor.key", vec![vec!["a", "bc"], vec![]]).set("numbers", vec![1i16, -2, 3]);
    writer.tensor("norm", TensorType::F32, &[3], &[1; 12]);
    writer.tensor("future", TensorType(200), &[7, 5], &[2; 9]);
    writer.tensor("experts", Q8_0, &[32, 2, 3], &[3; 6 * 34]);
    writer
}

fn data(tensor: lowbit_harness::gguf::Tensor<'_>) -> Vec<u8> {
    let mut bytes = vec![0; tensor.bytes as usize];
    tensor.read_at(0, &mut bytes).map(|()| bytes).unwrap()
}

#[test]
fn opens_every_version_and_alignment() {
    for (version, alignment) in [(2, 32), (3, 16), (3, 32), (3, 64)] {
        let model = open(&sample(version, alignment).to_bytes()).unwrap();
        let types: Vec<_> = model.tensors().map(|tensor| tensor.ty.to_string()).collect();
        assert_eq!(types, ["F32", "type 200", "Q8_0"]);
        let experts = model.tensor("experts").unwrap();
        assert_eq!((experts.cols(), experts.rows(), experts.experts()), (32, 2, 3));
        let mut copy = [0; 200];
        experts.read_at(4, &mut copy).unwrap();
        assert_eq!(copy, [3; 200]);
        assert!(experts.read_at(5, &mut copy).is_err());
        assert_eq!(data(experts), [3; 6 * 34]);
        assert_eq!(data(model.tensor("norm").unwrap()), [1; 12]);
        assert!(data(model.tensor("future").unwrap()).starts_with(&[2; 9]));
        assert!(model.tensor("absent").is_none());
    }
}

#[test]
fn reads_every_type_of_metadata() {
    let mut writer = sample(3, 32);
    writer.set("u8", 200u8).set("u16", 200u16).set("u32", 200u32).set("u64", 200u64);
    writer.set("i8", -5i8).set("i16", -5i16).set("i32", -5i32).set("i64", -5i64);
    writer.set("f32", 0.5f32).set("f64", 0.5f64).set("bool", true).set("text", "héllo");
    let model = open(&writer.to_bytes()).unwrap();
    let get = |key: &str| model.get(key).unwrap();
    for bits in [8, 16, 32, 64] {
        assert_eq!(get(&format!("u{bits}")).as_u64(), Some(200));
        let negative = get(&format!("i{bits}"));
        assert_eq!((negative.as_u64(), negative.as_f64()), (None, Some(-5.0)));
    }
    assert_eq!((get("f32").as_f64(), get("f64").as_f64()), (Some(0.5), Some(0.5)));
    assert_eq!((get("bool").as_bool(), get("text").as_str()), (Some(true), Some("héllo")));
    let numbers: Vec<_> = get("numbers").as_array().unwrap().filter_map(Value::as_f64).collect();
    assert_eq!(numbers, [1.0, -2.0, 3.0]);
    let nested: Vec<Vec<_>> = (get("some.vendor.key").as_array().unwrap())
        .map(|inner| inner.as_array().unwrap().filter_map(Value::as_str).collect())
        .collect();
    assert_eq!(nested, [vec!["a", "bc"], vec![]]);
}

fn split_part(index: u16, tensor: &str, total: i32) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.set("split.no", index).set("split.count", 2u16).set("split.tensors.count", total);
    writer.tensor(tensor, Q8_0, &[32, 1], &[index as u8; 34]).to_bytes()
}

#[test]
fn any_part_of_a_split_model_opens_all_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let first = |bytes: &[u8]| open_in(folder.path(), "my-model-00001-of-00002.gguf", bytes);
    let second = |bytes: &[u8]| open_in(folder.path(), "my-model-00002-of-00002.gguf", bytes);
    assert_refused(first(&split_part(0, "a", 2)), "my-model-00002-of-00002.gguf");
    for (index, tensor) in [(1, "b"), (0, "a")] {
        let part = split_part(index, tensor, 2);
        let model = if index == 0 { first(&part) } else { second(&part) }.unwrap();
        let tensors: Vec<_> =
            model.tensors().map(|tensor| (tensor.name, data(tensor)[0])).collect();
        assert_eq!(tensors, [("a", 0), ("b", 1)]);
    }
    assert_refused(first(&split_part(0, "a", 3)), "2 of 3 tensors");
    assert_refused(first(&split_part(0, "b", 2)), "two tensors are named \"b\"");
    assert_refused(first(&split_part(1, "a", 2)), "is not part 1 of 2");
    assert_refused(open(&split_part(0, "a", 2)), "NAME-00001-of-00002.gguf");
}

#[test]
fn a_file_cut_anywhere_is_called_cut_short() {
    let file = sample(3, 32).to_bytes();
    for len in 1..file.len() {
        let message = format!("{:#}", Header::parse(&file[..len]).unwrap_err());
        assert!(message.contains("cut short"), "at {len}: {message}");
    }
}

#[test]
fn names_what_came_in_place_of_a_model() {
    assert_refused(open(b""), "empty");
    assert_refused(open(b"\n<!DOCTYPE html><html>"), "HTML page");
    assert_refused(
        open(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "Git LFS pointer",
    );
    assert_refused(open(b"\x02\0\0\0\0\0\0\0{}"), "safetensors");
    assert_refused(open(b"tjgg\x01\0\0\0"), "older format");
    assert_refused(open(b"Entry not found"), "not a GGUF file");
    assert_refused(open(&sample(3u32.swap_bytes(), 32).to_bytes()), "big-endian");
    assert_refused(open(&sample(1, 32).to_bytes()), "version 1");
    assert_refused(Gguf::open(tempfile::tempdir().unwrap().path()), "folder");
}

/// `file` with the eight bytes at `offset` replaced.
fn patched(mut file: Vec<u8>, offset: usize, value: u64) -> Vec<u8> {
    file[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
    file
}

#[test]
fn refuses_counts_larger_than_the_file() {
    let numbers = Writer::default().set("k", vec![1u64]).to_bytes();
    let strings = Writer::default().set("k", vec!["a"]).to_bytes();
    for count in [1000, 1 << 32, 1 << 61, u64::MAX] {
        assert_refused(open(&patched(numbers.clone(), 8, count)), &format!("{count} tensors"));
        assert_refused(
            open(&patched(numbers.clone(), 16, count)),
            &format!("{count} metadata keys"),
        );
        // The lengths of the key, of the two arrays and of a string.
        for (file, offset) in [(&numbers, 24), (&numbers, 41), (&strings, 41), (&strings, 49)] {
            assert_refused(open(&patched(file.clone(), offset, count)), "runs past its end");
        }
    }
}

#[test]
fn refuses_headers_that_contradict_themselves() {
    let tensor = |dims: &[usize]| {
        let mut writer = Writer::default();
        writer.tensor("t", Q8_0, dims, &[0; 34]).tensor("next", TensorType::F32, &[64], &[0; 256]);
        open(&writer.to_bytes())
    };
    assert_refused(tensor(&[32, 2]), "overlap");
    assert_refused(tensor(&[33, 1]), "not whole Q8_0 blocks");
    assert_refused(tensor(&[32, 1, 1, 1, 1]), "5 dimensions");
    assert_refused(tensor(&[0, 1 << 30, 1 << 30, 1 << 30]), "too large");
    assert_refused(open(&sample(3, 24).to_bytes()), "power of two");
    assert_refused(
        open(&Writer::default().set("general.alignment", 0u32).to_bytes()),
        "power of two",
    );
    assert_refused(
        open(&Writer::default().set("k", 1u8).set("k", 1u8).to_bytes()),
        "appears twice",
    );
    assert_refused(
        open(&Writer::default().set(&"k".repeat(257), 1u8).to_bytes()),
        "the limit is 256",
    );
    let deep = vec![vec![vec![vec![vec![vec![vec![vec![vec![1u8]]]]]]]]];
    assert_refused(open(&Writer::default().set("k", deep).to_bytes()), "nested");
}

#[test]
fn tells_the_two_layouts_of_type_42_apart() {
    for last in [false, true] {
        let file = |row_bytes: usize| {
            let mut writer = Writer::default();
            writer.tensor("t", TensorType::Q2_0, &[128, 65], &vec![0; 65 * row_bytes]);
            if !last {
                writer.tensor("next", TensorType::F32, &[64], &[0; 256]);
            }
            writer.to_bytes()
        };
        assert_eq!(open(&file(36)).unwrap().tensor("t").unwrap().bytes, 65 * 36);
        assert_refused(open(&file(34)), "blocks of 128 weights");
    }
}

#[test]
fn a_damaged_header_is_refused_or_stays_inside_the_file() {
    let whole = sample(3, 32).to_bytes();
    let extremes =
        [0, 1, 9, 255, 1 << 31, u32::MAX.into(), 1 << 32, 1 << 63, u64::MAX - 31, u64::MAX];
    for (offset, value) in
        (4..whole.len() - 8).flat_map(|offset| extremes.map(|value| (offset, value)))
    {
        let file = patched(whole.clone(), offset, value);
        let Ok(header) = Header::parse(&file) else { continue };
        assert!(header.tensors().iter().all(|tensor| tensor.bytes.end <= file.len() as u64));
        for key in header.keys() {
            let value = header.get(&file, key).unwrap();
            assert!(value.as_array().is_none_or(|array| array.len() == array.count()), "{key}");
        }
    }
}
