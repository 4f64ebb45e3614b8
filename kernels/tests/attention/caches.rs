//! Where a key lies, what lies beside it and which type holds it change no bit.

use lowbit::attention::{Element, Visible};
use lowbit_vectors::attention::{Shape, Sight, Storage};
use lowbit_vectors::{Attention as Case, CacheType};

use crate::problem::{Problem, Rows, cases, plain};
use crate::support::{assert_same_bits, cpus, cpus_for_large_cases, for_all};

#[test]
fn listed_and_masked_keys_give_the_bits_of_the_same_keys_side_by_side() {
    for_all(100, cases(), |(case, guard)| {
        let case = Case { mask_per_head: Some(false), strided: false, ..case };
        let (scattered, shape) = (Problem::on(case, guard), case.shape);
        let Some(query) = shape.batch.checked_sub(1) else { return };
        let [start, end] = scattered.seen(query);
        let visible = Vec::from_iter(
            (start..end)
                .filter(|&position| scattered.bias(query, 0, position) != f32::NEG_INFINITY),
        );

        let mut tight = Problem::new(Case {
            shape: Shape { positions: visible.len(), batch: 1, ..shape },
            sight: Sight::Fixed(Visible::All),
            half_mask: false,
            listed: false,
            ..case
        });
        let width = tight.queries.len();
        tight.queries.copy_from_slice(&scattered.queries[query * width..]);
        tight.sinks.copy_from_slice(&scattered.sinks);
        for (key, &position) in visible.iter().enumerate() {
            let tight = &mut *tight;
            tight.mask[key] = scattered.bias(query, 0, position);
            for (to, from) in
                [(&mut tight.keys, &scattered.keys), (&mut tight.values, &scattered.values)]
            {
                for head in 0..shape.kv_heads {
                    let place = to.place(key, head);
                    to.bytes[place]
                        .copy_from_slice(&from.bytes[from.place(scattered.place(position), head)]);
                }
            }
        }
        let ((all, _), (alone, _)) = (scattered.solve(&cpus_for_large_cases()), tight.reference());
        assert_same_bits(&all[query * alone.len()..], &alone, "");
    });
}

/// Each query sees the start and the end of the cache, as in a ring that a sliding window has wrapped.
#[test]
fn a_hole_that_moves_from_query_to_query() {
    let shape =
        Shape { kv_heads: 1, group: 2, head_size: 16, value_size: 16, positions: 700, batch: 20 };
    let mut problem =
        Problem::new(Case { mask_per_head: Some(false), ..plain(shape, Element::F16, 3.0) });
    for (query, row) in problem.mask.chunks_mut(shape.positions).enumerate() {
        row.fill(0.0);
        row[100 + query..][..50].fill(f32::NEG_INFINITY);
    }
    // Hidden from most queries, but not from all.
    problem.values.set_row(102, 0, |_| f32::NAN);
    let (output, stats) = problem.solve(&cpus());
    assert_eq!(stats.visible, 2 * 20 * 650);
    let (clean, poisoned) = output.split_at(3 * 2 * 16);
    assert!(clean.iter().all(|x| x.is_finite()) && poisoned.iter().all(|x| x.is_nan()));
}

#[test]
fn every_type_gives_the_bits_of_the_type_that_it_expands_to() {
    let shape =
        Shape { kv_heads: 2, group: 3, head_size: 64, value_size: 96, positions: 70, batch: 3 };
    for ty in CacheType::ALL {
        let case = plain(shape, ty.element, 3.0);
        let storage = case.storage.map(|storage| Storage { element: ty.behaves_as, ..storage });
        let (given, mut expanded) = (Problem::new(case), Problem::new(Case { storage, ..case }));
        let both = &mut *expanded;
        for (to, from) in [(&mut both.keys, &given.keys), (&mut both.values, &given.values)] {
            for (position, head) in (0..shape.positions).flat_map(|at| [(at, 0), (at, 1)]) {
                let values = Vec::from_iter(from.row(position, head));
                if ty.behaves_as != Element::Q8_0 {
                    to.set_row(position, head, |column| values[column]);
                    continue;
                }
                let place = to.place(position, head);
                let blocks = from.bytes[from.place(position, head)].chunks(ty.block_bytes);
                for ((to, from), values) in
                    to.bytes[place].chunks_mut(34).zip(blocks).zip(values.chunks(32))
                {
                    let scale = half::f16::from_le_bytes([from[0], from[1]]).to_f32();
                    to[..2].copy_from_slice(&from[..2]);
                    to[2..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(to, value)| *to = (value / scale) as i8 as u8);
                }
            }
        }
        assert_same_bits(&given.solve(&cpus()).0, &expanded.reference().0, ty.name);
    }
}

#[test]
fn every_e4m3_number_comes_through() {
    let shape =
        Shape { kv_heads: 1, group: 1, head_size: 4, value_size: 256, positions: 1, batch: 1 };
    let mut problem = Problem::new(plain(shape, Element::F8E4M3, 1.0));
    problem.values.bytes.iter_mut().zip(0..=u8::MAX).for_each(|(to, byte)| *to = byte);
    let (output, _) = problem.solve(&cpus());
    assert_eq!(
        [output[1], output[0x38], output[0x7e], output[0xfe]],
        [1.0 / 512.0, 1.0, 448.0, -448.0]
    );
    // A sum that starts at zero loses the sign of a zero.
    assert_same_bits(&output, &Vec::from_iter(problem.values.row(0, 0).map(|x| x + 0.0)), "");
}
