//! The head and top-k on every tier of this CPU. `support` lists the variables that steer it.

#[path = "../support/mod.rs"]
mod support;

mod equality;
mod errors;
mod finding;
mod top_k;

use lowbit::head::{Head, Query, Selection, Token};
use lowbit::{Kernel, Matrix};
use lowbit_vectors::{Rng, Weights};

use support::guarded::{Edge, Guarded, TIGHT};

fn random_weights(kernel: Kernel, rows: usize, cols: usize, rng: &mut Rng) -> Vec<u8> {
    let mut weights = vec![0; rows * kernel.format().row_bytes(cols).unwrap()];
    Weights::Random.fill(kernel.format(), rng, &mut weights);
    weights
}

/// A head whose storage is guarded, of the least size, and full of junk.
fn build<W: AsRef<[u8]>>(
    matrix: Matrix<W>,
    selection: Selection<'_>,
    edge: Edge,
) -> Head<W, Guarded<u8>> {
    let storage = Guarded::filled(0xa5, selection.storage_bytes(matrix.layout()).unwrap(), edge);
    Head::new(matrix, selection, storage).unwrap()
}

fn scratch_for<W, S>(head: &Head<W, S>, extra: usize, edge: Edge) -> Guarded<u8> {
    Guarded::filled(0xff, head.scratch_bytes(extra).unwrap(), edge)
}

/// Every token that the head scores for `hidden`, best first.
fn ranked<W: AsRef<[u8]>>(head: &Head<W, Guarded<u8>>, hidden: &[f32], most: usize) -> Vec<Token> {
    let (mut scratch, mut top) = (scratch_for(head, 0, TIGHT), vec![Token::default(); most]);
    let found = head.score(&Query::new(hidden), &mut scratch).unwrap().top_k(&mut top);
    top[..found].to_vec()
}

#[track_caller]
fn assert_same_tokens(actual: &[Token], expected: &[Token], context: impl std::fmt::Display) {
    let split = |tokens: &[Token]| -> (Vec<u32>, Vec<f32>) {
        tokens.iter().map(|token| (token.id, token.logit)).unzip()
    };
    let (actual, expected) = (split(actual), split(expected));
    assert_eq!(actual.0, expected.0, "{context}");
    support::assert_same_bits(&actual.1, &expected.1, context);
}
