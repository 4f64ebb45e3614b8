//! The values that several commands take.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use lowbit::{Cpu, Format, Kernel, Tier};
use lowbit_vectors::ops::Operator;

use crate::measure::cases::alias;
use crate::measure::pool::MAX_THREADS;

/// What `--kernel` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Matmul(Kernel),
    Attention,
    DeltaNet,
    Head,
    Ops,
}

impl Subject {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Kernel::ALL.iter().copied().map(Self::Matmul).chain([
            Self::Attention,
            Self::Head,
            Self::DeltaNet,
            Self::Ops,
        ])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Matmul(kernel) => kernel.name(),
            Self::Attention => "attention",
            Self::DeltaNet => "deltanet",
            Self::Head => "head",
            Self::Ops => "ops",
        }
    }

    fn alias(self) -> Option<&'static str> {
        if let Self::Matmul(kernel) = self { alias(kernel) } else { None }
    }
}

/// A parser that lists the names of `items` in the help, and suggests one after a slip.
fn one_of<T: Copy + Send + Sync + 'static>(
    items: impl IntoIterator<Item = T>,
    name_of: fn(T) -> &'static str,
    alias_of: fn(T) -> Option<&'static str>,
) -> impl TypedValueParser<Value = T> {
    let value = |item| (PossibleValue::new(name_of(item)).aliases(alias_of(item)), item);
    let items = Vec::from_iter(items.into_iter().map(value));
    PossibleValuesParser::new(items.iter().map(|(value, _)| value.clone())).try_map(move |name| {
        let found = items.iter().find(|(value, _)| value.matches(&name, true));
        found.map(|&(_, item)| item).ok_or("unknown name")
    })
}

pub fn kernel_parser() -> impl TypedValueParser<Value = Kernel> {
    one_of(Kernel::ALL.iter().copied(), Kernel::name, alias)
}

/// The formats that weights can be quantized to.
pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    let writable = Format::ALL.iter().copied().filter(|format| format.has_quantizer());
    one_of(writable, Format::name, |_| None)
}

pub fn operator_parser() -> impl TypedValueParser<Value = Operator> {
    one_of(Operator::NAMED, |named| named.0, |_| None).map(|named| named.1)
}

pub fn tier_parser() -> impl TypedValueParser<Value = Tier> {
    one_of(Tier::ALL.iter().copied(), Tier::name, |_| None)
}

pub fn threads_parser() -> RangedU64ValueParser<usize> {
    (1..=MAX_THREADS as u64).into()
}

pub fn batch_parser() -> RangedU64ValueParser<usize> {
    (1..=1 << 20).into()
}

/// This CPU at `tier`, or at its best.
pub fn cpu_at(tier: Option<Tier>) -> Result<Cpu> {
    let cpu = Cpu::detect();
    cpu.with_tier(tier.unwrap_or(cpu.tier())).map_err(|error| {
        anyhow!("{error}, which has {}", Vec::from_iter(cpu.tiers().map(Tier::name)).join(", "))
    })
}

/// The kernels and tiers that a command covers.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Only this kernel, or a format's default one; may be repeated
    #[arg(long = "kernel", value_name = "K", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = one_of(Subject::all(), Subject::name, Subject::alias))]
    pub subjects: Vec<Subject>,
    /// Only this tier; may be repeated
    #[arg(long = "tier", value_name = "T", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = tier_parser())]
    pub tiers: Vec<Tier>,
}

impl Selection {
    /// The chosen kernels, or all.
    pub fn subjects(&self) -> Vec<Subject> {
        Subject::all()
            .filter(|subject| self.subjects.is_empty() || self.subjects.contains(subject))
            .collect()
    }

    /// The chosen tiers, or all that run here.
    pub fn cpus(&self) -> Result<Vec<Cpu>> {
        let here = Cpu::detect().tiers().collect::<Vec<_>>();
        let wanted = if self.tiers.is_empty() { &here } else { &self.tiers };
        Tier::ALL
            .iter()
            .filter(|tier| wanted.contains(tier))
            .map(|&tier| cpu_at(Some(tier)))
            .collect()
    }
}

/// `ROWSxCOLS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub rows: usize,
    pub cols: usize,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = |text: &str| text.trim().parse::<u32>().ok().filter(|&size| size > 0);
        let sizes =
            text.split_once(['x', 'X', '×']).and_then(|(rows, cols)| size(rows).zip(size(cols)));
        let (rows, cols) =
            sizes.ok_or("a shape is ROWSxCOLS, each from 1 to 4294967295, such as 2048x2048")?;
        Ok(Self { rows: rows as usize, cols: cols as usize })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.rows, self.cols)
    }
}

/// The value of `--head`. That of `--attention` is [`lowbit::attention::Pruning`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HeadSetting {
    #[default]
    Full,
    /// A file of token ids.
    Subset(PathBuf),
    /// How many rows are scored again exactly.
    Shortlist(usize),
}

impl FromStr for HeadSetting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            None if text == "full" => Ok(Self::Full),
            Some(("subset", path)) if !path.is_empty() => Ok(Self::Subset(path.into())),
            Some(("shortlist", count)) => match count.parse() {
                Ok(count @ 1..) => Ok(Self::Shortlist(count)),
                _ => Err("the N of shortlist:N is a whole number from 1 up"),
            },
            _ => Err("the head setting is full, subset:FILE or shortlist:N"),
        }
    }
}

impl fmt::Display for HeadSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("full"),
            Self::Subset(path) => write!(f, "subset:{}", path.display()),
            Self::Shortlist(count) => write!(f, "shortlist:{count}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_read_back_what_they_print() {
        for text in ["full", r"subset:C:\my ids.txt", "shortlist:1024"] {
            assert_eq!(text.parse::<HeadSetting>().unwrap().to_string(), text);
        }
        for text in ["", "Full", "full:1", "subset", "subset:", "shortlist:0", "shortlist:-1"] {
            assert!(text.parse::<HeadSetting>().is_err(), "{text}");
        }
        assert_eq!("3 × 128".parse::<Shape>().unwrap().to_string(), "3x128");
        for text in ["", "128", "0x128", "1x0", "1x2x3", "-1x128", "4294967296x128"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }
}
