//! What each of our parsers must do with any bytes: refuse them, or give something sound. The tests
//! beside this file and the fuzzer in `harness/fuzz` share these.

use std::path::Path;

use lowbit::Cpu;
use lowbit_harness::commands::report::{chart, device::Device, markdown};
use lowbit_harness::gguf::{Header, TensorType, Value, Writer};
use lowbit_harness::io::output::steers;
use lowbit_harness::io::text::{decode, parse_ids};
use lowbit_vectors::{BUFFER_BYTES, Error, Vector};

pub struct Parser {
    /// Panics on a fault, and otherwise tells whether the input was accepted.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub fn parser(name: &str) -> Parser {
    match name {
        "gguf" => Parser { check: gguf, samples: gguf_samples },
        "report" => Parser { check: report, samples: || vec![REPORT.into()] },
        "ids" => Parser { check: ids, samples: ids_samples },
        "vector" => Parser { check: vector, samples: vector_samples },
        _ => panic!("there is no parser {name}"),
    }
}

/// Every value can be read, and the tensors lie apart inside the file.
fn gguf(file: &[u8]) -> bool {
    fn walk(value: Value<'_>) {
        if let Some(array) = value.as_array() {
            assert_eq!(array.len(), array.map(walk).count());
        }
    }
    let Ok(header) = Header::parse(file) else { return false };
    header.keys().for_each(|key| walk(header.get(file, key).unwrap()));
    let mut tensors = Vec::from_iter(header.tensors().iter().filter(|info| !info.bytes.is_empty()));
    tensors.sort_by_key(|info| info.bytes.start);
    assert!(tensors.windows(2).all(|pair| pair[0].bytes.end <= pair[1].bytes.start));
    for info in header.tensors() {
        let len = file[info.bytes.start as usize..info.bytes.end as usize].len() as u64;
        if let Some((weights, bytes)) = info.ty.block() {
            let all: u64 = info.dims.iter().map(|&size| size as u64).product();
            assert_eq!(len, all / weights * bytes);
        }
    }
    true
}

fn gguf_samples() -> Vec<Vec<u8>> {
    let sample = |(version, alignment)| {
        let mut writer = Writer::with_layout(version, alignment);
        writer.set("a", vec![vec!["b", "cd"], vec![]]).set("e", vec![1i16, -2]).set("f", 0.5f32);
        writer.tensor("norm", TensorType::F32, &[3], &[1; 12]);
        writer.tensor("future", TensorType(200), &[7, 5], &[2; 9]);
        writer.tensor("experts", TensorType::Q2_0, &[64, 2, 2], &[3; 72]).to_bytes()
    };
    [(2, 32), (3, 16)].map(sample).into()
}

const REPORT: &str = r#"{"lowbit_report": 1, "version": "1.2.3",
"cpu": {"name": "A53 <b> & | \u001b", "arch": "aarch64", "cores": 4, "governor": "ondemand"},
"verify": {"results": [{"cases": 70, "mismatches": 0}]},
"bench": [{"warnings": ["it is hot"], "results": [{"kernel": "q1_0.lut", "tier": "neon", "rows": 64,
"cols": 128, "batch": 1, "threads": 4, "gmacs": 2.0e0, "spread": 0.03, "bandwidth_share": 0.25}]}]}"#;

/// Its text stays text, and the chart has only our elements, at finite places.
fn report(bytes: &[u8]) -> bool {
    let parsed = decode(bytes.into()).and_then(|text| Device::parse(&text, Path::new("pi.json")));
    let Ok(devices) = parsed.map(|device| [device]) else { return false };
    let (tables, chart) = (markdown::tables(&devices), chart::draw(&devices));
    assert!(!tables.chars().chain(chart.chars()).any(|letter| steers(letter) && letter != '\n'));
    assert!(!tables.replace(r"\\", "").replace(r"\<", "").contains('<'));
    for element in chart.split('<').skip(1) {
        let tag = element.split_once('>').unwrap().0;
        let name = tag.trim_start_matches('/').split(' ').next().unwrap();
        assert!(["svg", "g", "rect", "line", "text"].contains(&name), "{tag}");
        assert!(!tag.contains("NaN") && !tag.contains("inf\""), "{tag}");
    }
    true
}

/// The ids are exactly the numbers outside comments, and all in the vocabulary.
fn ids(bytes: &[u8]) -> bool {
    let Ok(text) = decode(bytes.into()) else { return false };
    assert!(!text.contains(['\r', '\0', '\u{feff}']));
    let Ok(ids) = parse_ids(&text, 50_000) else { return false };
    let contents = text.lines().flat_map(|line| line.split('#').next());
    let runs = contents.flat_map(|line| line.split(|letter: char| !letter.is_ascii_digit()));
    assert!(
        runs.filter(|run| !run.is_empty())
            .map(|run| run.parse().ok())
            .eq(ids.iter().copied().map(Some))
    );
    assert!(!ids.is_empty() && ids.iter().all(|&id| id < 50_000));
    true
}

fn ids_samples() -> Vec<Vec<u8>> {
    let list = "\u{feff}# kept, 5\r\n0, 2\r\n[198; \"216\"\t49999]\r\n";
    let wide = |order: fn(u16) -> [u8; 2]| list.encode_utf16().flat_map(order).collect();
    vec![list.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
}

/// A recipe that runs gives the bits of its reference.
fn vector(bytes: &[u8]) -> bool {
    let Some(vector) = str::from_utf8(bytes).ok().and_then(Vector::from_line) else { return false };
    let buffer = &mut vec![0; BUFFER_BYTES];
    let (reference, outcome) = (vector.reference(buffer), vector.check(Cpu::detect(), buffer));
    let actual = match outcome {
        Ok(()) => vector.expected().unwrap(),
        Err(Error::Mismatch { actual, .. }) => actual,
        Err(_) => return false,
    };
    // The reference may need more of the buffer than the tier.
    assert!(reference.is_err() || reference.is_ok_and(|bits| bits == actual), "{vector}");
    true
}

fn vector_samples() -> Vec<Vec<u8>> {
    let lines = lowbit_vectors::FILES.iter().flat_map(|(_, text)| text.lines().skip(1));
    lines.filter(|line| Vector::from_line(line).is_some()).map(Into::into).collect()
}
