//! Every tier gives the reference's bits, however the work is divided.

use lowbit::attention::{Element, Pruning, Visible};
use lowbit_vectors::attention::{Call, Shape, Sight};
use lowbit_vectors::{Attention as Case, Engine, Platform, UNWRITTEN};

use crate::problem::{Problem, cases, plain};
use crate::support::guarded::Guard;
use crate::support::{assert_same_bits, cpus, cpus_for_large_cases, for_all};

const SETTINGS: [Pruning; 3] = [Pruning::Full, Pruning::Threshold(1e-3), Pruning::Mass(0.02)];

#[test]
fn every_tier_gives_the_bits_of_the_reference() {
    for_all(500, cases(), |(case, guard)| {
        drop(Problem::on(case, guard).solve(&cpus_for_large_cases()))
    });
}

#[test]
fn so_does_every_head_size_with_every_group() {
    for (index, head_size) in (4..=576).step_by(4).enumerate() {
        for group in (1..=16).filter(|group| head_size <= 32 || (group + index) % 7 == 0) {
            let shape = Shape {
                kv_heads: 1,
                group,
                head_size,
                value_size: head_size,
                positions: 5 + index % 16,
                batch: 1,
            };
            let element = match (group + index) % 4 {
                0 => Element::F32,
                1 | 2 if head_size % 32 == 0 => Element::Q8_0,
                _ => Element::F16,
            };
            let case = Case { pruning: SETTINGS[group % 3], ..plain(shape, element, 3.0) };
            Problem::new(case).solve(&cpus_for_large_cases());
        }
    }
}

#[test]
fn parts_write_each_row_once_and_change_no_bit() {
    for_all(100, (cases(), 0..70usize), |((case, guard), parts)| {
        let problem = Problem::on(Case { parts: None, ..case }, guard);
        let (expected, expected_stats) = problem.reference();
        for cpu in cpus_for_large_cases() {
            let Call { mut output, mut scratch, mut stats, .. } = problem.call(Engine::Tier(cpu));
            let job = case.shape.on(cpu).unwrap().job(&problem.inputs(), &mut output).unwrap();
            let jobs: Vec<_> = job.split(parts).collect();
            assert!(jobs.len() <= parts.max(1));
            // A row that two parts shared would be counted twice.
            jobs.into_iter().rev().for_each(|job| stats.merge(job.run(&mut scratch).unwrap()));
            assert_same_bits(&output, &expected, cpu.tier());
            assert_eq!(stats, expected_stats, "{}", cpu.tier());
        }
    });
}

/// The keys that each of `parts` threads scores.
fn loads_on_threads(case: Case, parts: usize) -> Vec<u64> {
    let problem = &Problem::new(case);
    let (mut output, cpu) = (problem.call(Engine::Reference).output, *cpus().last().unwrap());
    let job = case.shape.on(cpu).unwrap().job(&problem.inputs(), &mut output).unwrap();
    let mut loads = Vec::new();
    Guard::with_threads(parts).share(
        job.split(parts),
        |job| job.run(&mut problem.call(Engine::Tier(cpu)).scratch).unwrap(),
        |stats| loads.push(stats.visible),
    );
    assert_same_bits(&output, &problem.reference().0, parts);
    loads
}

#[test]
fn one_token_of_a_model_with_two_kv_heads_keeps_eight_threads_equally_busy() {
    let shape =
        Shape { kv_heads: 2, group: 8, head_size: 64, value_size: 64, positions: 100, batch: 1 };
    assert_eq!(loads_on_threads(plain(shape, Element::F16, 3.0), 8), [200; 8]);
}

#[test]
fn a_causal_batch_is_split_by_work_and_not_by_rows() {
    let shape =
        Shape { kv_heads: 1, group: 1, head_size: 32, value_size: 32, positions: 200, batch: 200 };
    let case = Case { sight: Sight::Fixed(Visible::Causal), ..plain(shape, Element::F16, 3.0) };
    // Equal numbers of rows would give the last thread seven times the keys of the first.
    let loads = loads_on_threads(case, 4);
    assert!(loads.len() == 4 && loads.iter().all(|load| (4000..6000).contains(load)), "{loads:?}");
}

#[test]
fn a_part_leaves_the_rows_of_the_others_alone() {
    let shape =
        Shape { kv_heads: 2, group: 2, head_size: 32, value_size: 32, positions: 9, batch: 3 };
    let problem = Problem::new(plain(shape, Element::F16, 3.0));
    for cpu in cpus() {
        let Call { mut output, mut scratch, .. } = problem.call(Engine::Tier(cpu));
        let job = shape.on(cpu).unwrap().job(&problem.inputs(), &mut output).unwrap();
        job.split(4).nth(1).unwrap().run(&mut scratch).unwrap();
        assert_eq!(output.iter().filter(|&&value| value != UNWRITTEN).count(), shape.floats() / 4);
    }
}

#[test]
fn a_query_gives_the_same_bits_alone_as_in_a_batch() {
    for_all(60, cases(), |(case, guard)| {
        let (case, shape) =
            (Case { mask_per_head: None, strided: false, parts: None, ..case }, case.shape);
        let (problem, width) = (Problem::on(case, guard), shape.heads() * shape.head_size);
        let ((batch, _), output_width) = (problem.reference(), shape.heads() * shape.value_size);
        let (mut scratch, mut output) =
            (problem.call(Engine::Reference).scratch, vec![UNWRITTEN; output_width]);
        for (query, cpu) in (0..shape.batch).zip(cpus().into_iter().rev().cycle()) {
            let (mut inputs, seen) = (problem.inputs(), [problem.seen(query)]);
            inputs.queries = &problem.queries[query * width..][..width];
            inputs.visible = Visible::Ranges(&seen);
            inputs.positions = seen[0][1];
            inputs.rows = inputs.rows.map(|rows| &rows[..seen[0][1]]);
            shape.on(cpu).unwrap().run(&inputs, &mut output, &mut scratch).unwrap();
            assert_same_bits(&output, &batch[query * output_width..][..output_width], cpu.tier());
        }
    });
}

#[test]
fn strides_move_the_rows_and_leave_the_gaps_alone() {
    let shape =
        Shape { kv_heads: 2, group: 2, head_size: 40, value_size: 24, positions: 9, batch: 3 };
    let case = plain(shape, Element::F16, 3.0);
    let (tight, mut strided) = (Problem::new(case), Problem::new(Case { strided: true, ..case }));
    strided.keys.bytes.copy_from_slice(&tight.keys.bytes);
    strided.values.bytes.copy_from_slice(&tight.values.bytes);
    let (rows, mut expected) = (tight.reference().0, vec![UNWRITTEN; 12 * 27 - 3]);
    for (row, (query, output)) in tight.queries.chunks(40).zip(rows.chunks(24)).enumerate() {
        let place = row % 4 * 3 + row / 4;
        strided.queries[place * 43..][..40].copy_from_slice(query);
        expected[place * 27..][..24].copy_from_slice(output);
    }
    assert_same_bits(&strided.solve(&cpus()).0, &expected, "");
}
