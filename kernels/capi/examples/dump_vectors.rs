//! Writes each test vector's inputs and expected digest to stdout, for `tests/c/vectors.c`.
//!
//! The stream is a run of fields, each a 32-bit length and that many bytes, in this machine's byte
//! order. It is made afresh for every test, and the two programs change together.

use std::error::Error;
use std::io::Write;

use bytemuck::Pod;
use lowbit::attention::{Pruning, Visible};
use lowbit::experts::Scoring;
use lowbit::head::{Selection, Sketch};
use lowbit_vectors::attention::{Data, Shape};
use lowbit_vectors::head::Blank;
use lowbit_vectors::ops::{EPSILON, FACTOR, HEADS, RAMPS};
use lowbit_vectors::{
    Arena, Attention, BUFFER_BYTES, CacheType, DeltaNet, Engine, Experts, Head, Matmul, Ops,
};

type Result = std::result::Result<(), Box<dyn Error>>;

#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn array<T: Pod>(&mut self, items: &[T]) {
        self.0.extend((size_of_val(items) as u32).to_ne_bytes());
        self.0.extend(bytemuck::cast_slice::<T, u8>(items));
    }

    fn text(&mut self, text: impl std::fmt::Display) {
        self.array(format!("{text}\0").as_bytes());
    }

    fn numbers(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|&number| self.array(&[number as u32]));
    }

    fn matmul(&mut self, case: Matmul<'_>, fill: impl FnOnce(&mut [u8], &mut [f32])) -> Result {
        let mut weights = vec![0; case.rows * case.kernel.format().row_bytes(case.cols)?];
        let mut input = vec![0.0; case.batch * case.cols];
        fill(&mut weights, &mut input);
        self.text(case.kernel);
        self.numbers(&[case.rows, case.cols, case.batch]);
        self.array(&weights);
        self.array(&input);
        Ok(())
    }

    fn attention(&mut self, case: Attention) -> Result {
        let mut buffer = vec![0; BUFFER_BYTES];
        let data = case.data(&Arena::new(&mut buffer), Data::fill)?;
        let Shape { kv_heads, head_size, value_size, positions, batch, .. } = case.shape;
        let (pruning, share) = match case.pruning {
            Pruning::Full => (0, 0.0),
            Pruning::Threshold(share) => (1, share),
            Pruning::Mass(share) => (2, share),
            other => return Err(format!("the C interface lacks {other:?}").into()),
        };
        self.numbers(&[
            case.shape.heads(),
            kv_heads,
            head_size,
            value_size,
            batch,
            positions,
            pruning,
        ]);
        self.numbers(&match data.inputs().visible {
            Visible::All => [0, 0],
            Visible::Causal => [1, 0],
            Visible::Window(width) => [2, width],
            other => return Err(format!("no recipe has {other:?}").into()),
        });
        self.array(&[
            case.scale.ok_or("every recipe has a scale")?,
            case.soft_cap.unwrap_or(0.0),
            share,
        ]);
        self.array(data.queries);
        self.array(data.mask);
        self.array(data.half_mask);
        self.array(data.sinks);
        self.array(data.rows);
        let ((queries, _), (output, output_len)) = (case.rows(head_size), case.rows(value_size));
        self.numbers(&[output_len, case.strided.into()]);
        self.array(&[lowbit_vectors::UNWRITTEN]);
        if case.strided {
            self.numbers([queries, output].as_flattened());
        }
        for cache in [data.keys, data.values] {
            self.numbers(&[CacheType::of(cache.element).ggml_type as usize]);
            self.array(cache.bytes);
        }
        Ok(())
    }

    fn experts(&mut self, case: Experts) {
        let ([weights, hidden, bias], router) = (case.lengths(), case.router);
        let (mut weights, mut hidden, mut bias) =
            (vec![0; weights], vec![0.0; hidden], vec![0.0; bias]);
        case.fill(&mut weights, &mut hidden, &mut bias);
        self.numbers(&[case.ty.ggml_type() as usize, case.cols, case.batch, case.slots]);
        self.numbers(&[router.experts, router.used, router.groups, router.groups_used]);
        self.numbers(&[(router.scoring == Scoring::Sigmoid).into(), router.normalize.into()]);
        self.array(&[router.scale, router.resident_bias]);
        self.array(&weights);
        self.array(&hidden);
        self.array(&bias);
    }

    fn deltanet(&mut self, case: DeltaNet) -> Result {
        let mut buffer = vec![0; BUFFER_BYTES];
        let data = case.load(Engine::Reference, &Arena::new(&mut buffer))?;
        let adjacent = case.grouping == lowbit::deltanet::Grouping::Adjacent;
        self.numbers(&[
            case.heads,
            case.key_heads,
            case.key_size,
            case.value_size,
            adjacent.into(),
        ]);
        for array in [data.queries, data.keys, data.values, data.log_decays, data.betas, data.state]
        {
            self.array(array);
        }
        Ok(())
    }

    fn ops(&mut self, case: Ops) {
        let [values, other, _] = case.lengths();
        let (mut values, mut other, rope) = (vec![0.0; values], vec![0.0; other], case.rope());
        case.fill(&mut values, &mut other);
        let ramp = RAMPS.iter().take_while(|named| named.1 != case.ramp).count();
        self.text(case.operator);
        self.numbers(&[case.rows, case.cols, case.taps, case.sink.into(), ramp, HEADS]);
        self.array(&[case.position]);
        self.array(&[rope.base as f32, rope.factor as f32, rope.original as f32, EPSILON, FACTOR]);
        self.array(&values);
        self.array(&other);
    }

    fn head(&mut self, case: Head<'_>) -> Result {
        let (mut ids, mut extra) = (vec![0; case.lists[1]], vec![0; case.extra]);
        self.matmul(case.matmul, |weights, hidden| {
            case.fill(Blank { weights, hidden, ids: &mut ids, extra: &mut extra });
        })?;
        self.numbers(&match case.selection {
            Selection::Full => [0, 0, 0],
            Selection::Subset { .. } => [1, 0, 0],
            Selection::Cut { .. } => [2, 0, 0],
            Selection::Shortlist { sketch: Sketch::OneBit, candidates } => [3, 1, candidates],
            Selection::Shortlist { sketch: Sketch::TwoBit, candidates } => [3, 2, candidates],
            other => return Err(format!("the C interface lacks {other:?}").into()),
        });
        self.numbers(&[case.vocabulary(), case.top]);
        self.array(&ids);
        self.array(&extra);
        Ok(())
    }
}

fn main() -> Result {
    let mut fields = Fields::default();
    fields.numbers(&[lowbit_vectors::all().count()]);
    for vector in lowbit_vectors::all() {
        fields.text(vector);
        fields.array(&[vector.expected()?.digest]);
        match vector.kernel() {
            "attention" => fields.attention(Attention::parse(vector.recipe())?)?,
            "deltanet" => fields.deltanet(DeltaNet::parse(vector.recipe())?)?,
            "experts" => fields.experts(Experts::parse(vector.recipe())?),
            "ops" => fields.ops(Ops::parse(vector.recipe())?),
            "head" => fields.head(Head::parse(vector.recipe())?)?,
            _ => {
                let case = Matmul::parse(vector.recipe())?;
                fields.matmul(case, |weights, input| case.fill(weights, input))?;
            }
        }
    }
    Ok(std::io::stdout().write_all(&fields.0)?)
}
