//! Runs every vector, quantizer and dequantizer on every tier of this CPU. It is small enough to be
//! built in many ways. Given the name of a tier, it also demands that detection chooses that one.
//! Given a second, it leaves out the tiers below that.

use lowbit::{Cpu, Format};
use lowbit_vectors::{BUFFER_BYTES, Rng};

fn main() {
    let best = Cpu::detect();
    if let Some(expected) = std::env::args().nth(1) {
        assert_eq!(best.tier().name(), expected, "the detected tier");
    }
    let least = std::env::args().nth(2).unwrap_or("scalar".into());
    let tiers = Vec::from_iter(best.tiers().skip_while(|tier| tier.name() != least));
    assert!(!tiers.is_empty(), "this CPU has no tier {least}");
    let mut buffer = vec![0; BUFFER_BYTES];
    for tier in tiers {
        for vector in lowbit_vectors::all() {
            assert_eq!(vector.check(best.capped(tier), &mut buffer), Ok(()), "{tier}: {vector}");
        }
    }
    let mut rng = Rng::new(1);
    for format in Format::ALL.iter().filter(|format| format.has_quantizer()) {
        let values = Vec::from_iter((0..format.block_len()).map(|_| rng.gaussian()));
        let (mut block, mut back) = (vec![0; format.block_bytes()], vec![0.0; values.len()]);
        format.quantize(&values, &mut block).unwrap();
        format.dequantize(&block, &mut back).unwrap();
        let agreement: f32 = values.iter().zip(&back).map(|(value, back)| value * back).sum();
        assert!(agreement > 0.0, "{format} gives back weights unlike those that went in");
    }
    println!("{} vectors pass from {least} to {}", lowbit_vectors::all().count(), best.tier());
}
