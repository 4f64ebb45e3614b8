//! Our parsers, on seeded mutations of inputs that they accept.

mod properties;

use lowbit_vectors::Rng;

/// Numbers at which sizes overflow.
const EDGES: [u64; 8] = [0, 1, 33, 255, 1 << 31, u32::MAX as u64, 1 << 63, u64::MAX];

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let (at, edge) = (rng.below(input.len() + 1), rng.pick(&EDGES));
    let (len, new): (usize, Vec<u8>) = match rng.below(6) {
        0 => (1, vec![rng.bits() as u8]),
        1 => (rng.below(9), Vec::new()),
        2 => (8, edge.to_le_bytes().into()),
        3 => (
            0,
            input.iter().skip(rng.below(input.len() + 1)).take(rng.below(20)).copied().collect(),
        ),
        // The next number of a text.
        _ => {
            let start = at + input[at..].iter().take_while(|byte| !byte.is_ascii_digit()).count();
            let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            input.splice(start..start + digits, edge.to_string().into_bytes());
            return;
        }
    };
    input.splice(at..input.len().min(at + len), new);
}

fn survives(name: &str, rounds: usize) {
    let parser = properties::parser(name);
    let (samples, rng, mut accepted) = ((parser.samples)(), &mut Rng::new(1), 0);
    assert!(samples.iter().all(|sample| (parser.check)(sample)), "a sample is refused");
    for _ in 0..rounds {
        let mut input = samples[rng.below(samples.len())].clone();
        (0..rng.within(1..=3)).for_each(|_| mutate(&mut input, rng));
        let outcome = std::panic::catch_unwind(|| (parser.check)(&input));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!((rounds / 50..rounds).contains(&accepted), "{accepted} of {rounds} were accepted");
}

#[test]
fn gguf_headers() {
    survives("gguf", 5000);
}

#[test]
fn reports() {
    survives("report", 2000);
}

#[test]
fn id_lists() {
    survives("ids", 5000);
}

#[test]
fn vectors() {
    survives("vector", 2000);
}
