//! The kinds of work that are compared: their names and their shapes.

use std::fmt;

use anyhow::{Context, Result, bail};
use lowbit::attention::Pruning;
use lowbit::{Format, Kernel};
use lowbit_vectors::ops::Operator;

use crate::{Case, Tokens, Work};

/// Whether ggml has a type for this format.
pub fn in_ggml(format: Format) -> bool {
    Format::from_ggml_type(format.ggml_type()) == Some(format)
}

fn is_codebook(format: Format) -> bool {
    use Format as F;
    [F::IQ1_S, F::IQ1_M, F::IQ2_XXS, F::IQ2_XS, F::IQ2_S, F::IQ3_XXS, F::IQ3_S].contains(&format)
}

impl Work {
    fn all() -> impl Iterator<Item = Self> {
        let kernels = Kernel::ALL.iter().copied();
        // Floats and codebooks are never rearranged, so their raw form is their only one.
        let is_rearranged = |format: Format| format.block_len() > 1 && !is_codebook(format);
        let has_two_forms =
            move |kernel: &Kernel| kernel.runs_raw() && is_rearranged(kernel.format());
        let raw = kernels.clone().filter(has_two_forms).map(Self::Raw);
        let attention = [Pruning::Full, Pruning::Threshold(1e-3)].map(Self::Attention);
        let heads = [Tokens::All, Tokens::Subset(None), Tokens::Shortlist(None)].map(Self::Head);
        kernels.map(Self::Packed).chain(raw).chain(attention).chain(heads).chain([Self::DeltaNet])
    }

    /// The operators. They are compared only where they are named, or by `ops` for all.
    fn operators() -> impl Iterator<Item = Self> {
        Operator::NAMED.into_iter().map(|(_, operator)| Self::Op(operator))
    }

    /// The kinds with these names, or all if there are no names. A format's name stands for its
    /// default kernel.
    pub fn named(names: &[String]) -> Result<Vec<Self>> {
        if names.is_empty() {
            return Ok(Self::all().collect());
        }
        let find = |name: &String| {
            let exact = Self::all()
                .chain(Self::operators())
                .find(|work| work.to_string().eq_ignore_ascii_case(name));
            let format = Format::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
            exact.or(format.map(|&format| Self::Packed(Kernel::for_format(format)))).with_context(
                || {
                    let known = Vec::from_iter(
                        Self::all().chain(Self::operators()).map(|work| work.to_string()),
                    );
                    format!("there is no kernel `{name}`; choose from {}", known.join(", "))
                },
            )
        };
        let (groups, single): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| name.eq_ignore_ascii_case("ops"));
        let operators = Self::operators().filter(|_| !groups.is_empty()).map(Ok);
        single.into_iter().map(find).chain(operators).collect()
    }

    /// As [`Work::named`], but only what ggml can do too. To name anything else is an error.
    pub fn compared(names: &[String]) -> Result<Vec<Self>> {
        let (shared, ours): (Vec<_>, Vec<_>) =
            Self::named(names)?.into_iter().partition(|work| work.format().is_none_or(in_ggml));
        match ours.first() {
            Some(work) if !names.is_empty() => bail!("ggml lacks the format of {work}"),
            _ => Ok(shared),
        }
    }

    /// The format of its weights, if it has any.
    pub fn format(self) -> Option<Format> {
        self.kernel().map(Kernel::format)
    }

    /// The decode, the prefill and the long prefill that are timed. A head has no prefill: it takes one token at a time.
    pub fn timed(self) -> Vec<Case> {
        self.cases(match self {
            Self::Packed(_) | Self::Raw(_) => {
                &[(2048, 2048, 1), (2048, 2048, 32), (2048, 2048, 512)]
            }
            Self::Attention(_) => &[(1024, 128, 1), (1024, 128, 32), (1024, 128, 512)],
            Self::DeltaNet => &[(16, 128, 1), (16, 128, 32), (16, 128, 512)],
            Self::Op(_) => &[(32, 256, 1)],
            Self::Head(_) => &[(49_152, 2048, 1)],
        })
    }

    /// Those that are modelled. They are smaller, as every instruction is logged. A batch of 5 leaves
    /// both sides a token without partners.
    pub fn modelled(self) -> Vec<Case> {
        self.cases(match self {
            // ggml takes up to 20 instructions for each float.
            Self::Packed(kernel) if kernel.format().block_len() == 1 => {
                &[(256, 1024, 1), (128, 512, 8), (128, 512, 5)]
            }
            Self::Packed(_) | Self::Raw(_) => &[(1024, 1024, 1), (512, 512, 8), (512, 512, 5)],
            Self::Attention(_) => &[(512, 64, 1), (128, 64, 8)],
            Self::DeltaNet => &[(4, 128, 1), (1, 128, 8)],
            Self::Op(_) => &[(32, 256, 1)],
            Self::Head(_) => &[(1024, 576, 1)],
        })
    }

    /// Those whose instructions CI counts. They are smaller again, as setting up is logged too.
    pub fn counted(self) -> Vec<Case> {
        self.cases(match self {
            Self::Packed(kernel) if kernel.format().block_len() == 1 => {
                &[(64, 512, 1), (32, 256, 8)]
            }
            Self::Packed(kernel) if is_codebook(kernel.format()) => &[(128, 512, 1), (64, 256, 8)],
            Self::Packed(_) | Self::Raw(_) => &[(512, 512, 1), (256, 256, 8)],
            Self::Attention(_) => &[(256, 64, 1), (64, 64, 8)],
            Self::DeltaNet => &[(1, 128, 1), (1, 64, 8)],
            Self::Op(_) => &[(8, 256, 1)],
            Self::Head(_) => &[(384, 256, 1)],
        })
    }

    fn cases(self, shapes: &[(usize, usize, usize)]) -> Vec<Case> {
        shapes.iter().map(|&(rows, cols, batch)| self.case(rows, cols, batch)).collect()
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packed(kernel) => write!(f, "{kernel}"),
            Self::Raw(kernel) => write!(f, "{kernel}/raw"),
            Self::Attention(Pruning::Full) => f.write_str("attention"),
            Self::Attention(_) => f.write_str("attention/pruned"),
            Self::DeltaNet => f.write_str("deltanet"),
            Self::Op(operator) => write!(f, "ops/{operator}"),
            Self::Head(Tokens::All) => f.write_str("head"),
            Self::Head(Tokens::Subset(_)) => f.write_str("head/subset"),
            Self::Head(Tokens::Shortlist(_)) => f.write_str("head/shortlist"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}x{} batch {}", self.work, self.rows, self.cols, self.batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_reads_back_and_a_format_means_its_default_kernel() {
        let names = Vec::from_iter(Work::all().map(|work| work.to_string()));
        assert_eq!(Work::named(&names).unwrap(), Work::named(&[]).unwrap());
        for &format in Format::ALL {
            let (name, work) =
                ([format.name().to_uppercase()], Work::Packed(Kernel::for_format(format)));
            assert_eq!(Work::named(&name).unwrap(), [work]);
            assert_eq!(Work::compared(&name).is_ok(), in_ggml(format));
            assert_eq!(Work::compared(&[]).unwrap().contains(&work), in_ggml(format));
        }
        assert!(Work::named(&["q1".into()]).unwrap_err().to_string().contains("q1_0.lut"));
    }
}
