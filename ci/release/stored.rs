//! Vectors and token id lists, as the release wrote them, are read whole.

use std::path::Path;

use lowbit_harness::io::text::read_ids;
use lowbit_vectors::{BUFFER_BYTES, Vector};

/// The bits that a recipe gives may change between versions, so they are not compared.
#[test]
fn every_recipe_runs() {
    let vectors =
        Vec::from_iter(include_str!("vectors.txt").lines().skip(1).filter_map(Vector::from_line));
    assert!(!vectors.is_empty());
    for vector in vectors {
        let outcome = vector.expected().and(vector.reference(&mut vec![0; BUFFER_BYTES]));
        assert!(outcome.is_ok(), "{vector}: {outcome:?}");
    }
}

#[test]
fn an_id_list_keeps_its_ids() {
    assert_eq!(read_ids(Path::new("ids.txt"), 49_152).unwrap(), [0, 1, 2, 198, 216, 260, 49_151]);
}
