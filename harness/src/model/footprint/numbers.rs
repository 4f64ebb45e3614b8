//! The numbers in a header. Each may be absent, one for all layers, or a list with one for each.

use std::num::Saturating;

use anyhow::Result;

use crate::gguf::Value;
use crate::model::keys::Keys;

/// A header may claim anything, so no sum may wrap.
pub type Count = Saturating<u64>;

pub const MAX_LAYERS: usize = 1 << 12;

/// The value of one key. A flag counts as 0 or 1.
#[derive(Clone, Debug)]
pub enum Number {
    Absent,
    One(u64),
    List(Vec<u64>),
}

impl Number {
    /// Its value for a layer, if it has one.
    pub fn at(&self, layer: usize) -> Option<u64> {
        match self {
            Self::Absent => None,
            Self::One(number) => Some(*number),
            Self::List(list) => list.get(layer).copied(),
        }
    }

    /// Every value that it has.
    pub fn all(&self) -> &[u64] {
        match self {
            Self::Absent => &[],
            Self::One(number) => std::slice::from_ref(number),
            Self::List(list) => list,
        }
    }
}

/// The keys of one architecture.
pub struct Numbers<'a>(pub Keys<'a>);

impl Numbers<'_> {
    pub fn get(&self, key: &str) -> Result<Number> {
        let found = self.0.optional(key, |value| {
            let number = |value: Value<'_>| value.as_bool().map(u64::from).or(value.as_u64());
            match value.as_array() {
                Some(list) => {
                    list.take(MAX_LAYERS).map(number).collect::<Option<_>>().map(Number::List)
                }
                None => number(value).map(Number::One),
            }
        });
        Ok(found?.unwrap_or(Number::Absent))
    }

    /// The largest value under `key`, or `default` if there is none or it is zero.
    pub fn or(&self, key: &str, default: Count) -> Result<Count> {
        let largest = self.get(key)?.all().iter().copied().max().filter(|&number| number > 0);
        Ok(largest.map_or(default, Saturating))
    }

    /// The largest value under `key`, or zero.
    pub fn largest(&self, key: &str) -> Result<Count> {
        self.or(key, Saturating(0))
    }
}
