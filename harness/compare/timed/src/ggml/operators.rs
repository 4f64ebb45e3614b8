//! ggml's side of `lowbit::ops`.

use anyhow::{Result, bail};
use compare_cases::ops::{EPSILON, FACTOR, HEADS, Operator};
use compare_cases::{Case, Engine, Step};
use lowbit::ops::{Function, Norm, Pairing};

use super::bindings::*;
use super::context::Graph;

pub struct Operators(pub Operator);

impl Engine for Operators {
    fn name(&self) -> &'static str {
        "ggml/plain"
    }

    fn step(&self, case: &Case, threads: usize) -> Result<Box<dyn Step + '_>> {
        let ops = case.ops(self.0);
        let [values, other, _] = ops.lengths();
        if matches!(self.0, Operator::Rotate(_)) && !ops.rows.is_multiple_of(HEADS) {
            bail!("RoPE is compared on whole tokens of {HEADS} heads");
        }
        // One input holds the values, the other operand and the bits of the positions.
        let mut input = vec![0.0; values + other];
        let (first, second) = input.split_at_mut(values);
        ops.fill(first, second);
        input.extend(
            (ops.position..)
                .take(ops.rows)
                .map(|position| f32::from_bits(position.cast_unsigned())),
        );
        let [rows, cols, taps, heads] =
            [ops.rows, ops.cols, ops.taps, HEADS].map(|count| count as i64);
        // SAFETY: the views lie within the input, and every result is contiguous `f32`s.
        Ok(Box::new(unsafe {
            Graph::new(&[input.len()], &input, threads, |context, all| {
                let view = |first: usize, cols: i64, rows: i64| {
                    ggml_view_2d(context, all, cols, rows, 4 * cols as usize, 4 * first)
                };
                let (x, y) = (|| view(0, cols, rows), || view(values, cols, rows));
                match self.0 {
                    Operator::Apply(function) => ggml_unary(context, x(), unary(function)),
                    Operator::Gate(Function::Silu) => ggml_swiglu_split(context, x(), y()),
                    Operator::Gate(_) => ggml_geglu_split(context, x(), y()),
                    Operator::Normalize(Norm::Rms) => ggml_rms_norm(context, x(), EPSILON),
                    Operator::Normalize(Norm::Layer) => ggml_norm(context, x(), EPSILON),
                    Operator::Normalize(_) => ggml_l2_norm(context, x(), EPSILON),
                    Operator::Rotate(pairing) => {
                        let positions = view(values + other, rows / heads, 1);
                        (*positions).type_ = GGML_TYPE_I32;
                        let tokens = ggml_reshape_3d(context, x(), cols, heads, rows / heads);
                        let mode = if pairing == Pairing::Adjacent { 0 } else { 2 };
                        ggml_rope(context, tokens, positions, cols as i32, mode)
                    }
                    Operator::Softmax => ggml_soft_max_ext(context, x(), y(), FACTOR, 0.0),
                    Operator::Sum => ggml_sum_rows(context, x()),
                    Operator::Convolve => ggml_ssm_conv(
                        context,
                        view(0, taps - 1 + rows, cols),
                        view(values, taps, cols),
                    ),
                    Operator::Add => ggml_add(context, x(), y()),
                    Operator::Multiply => ggml_mul(context, x(), y()),
                    Operator::Scale => ggml_scale(context, x(), FACTOR),
                }
            })?
        }))
    }
}

fn unary(function: Function) -> ggml_unary_op {
    match function {
        Function::Sigmoid => GGML_UNARY_OP_SIGMOID,
        Function::Tanh => GGML_UNARY_OP_TANH,
        Function::Softplus => GGML_UNARY_OP_SOFTPLUS,
        Function::Silu => GGML_UNARY_OP_SILU,
        Function::Gelu => GGML_UNARY_OP_GELU,
        Function::GeluErf => GGML_UNARY_OP_GELU_ERF,
        Function::GeluQuick => GGML_UNARY_OP_GELU_QUICK,
        _ => GGML_UNARY_OP_EXP,
    }
}
