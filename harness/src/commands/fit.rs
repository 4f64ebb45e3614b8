//! `lowbit fit`: will this model run in that much memory?

use std::fmt::{self, Display};
use std::num::{NonZeroU64, Saturating};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Verdict;
use super::model_options::Residence;
use crate::decoder::{CacheType, DEFAULT_BATCH, READERS};
use crate::io::output::{Table, print_report, warn};
use crate::model::{Count, F32_BYTES, Footprint, HeadChoice, Runtime, WeightBytes};

const DEFAULT_CONTEXT: u64 = 4096;
const UNPAGED: &str =
    "this runtime can page only experts that are quantized in a format of lowbit's";

const MIB: Count = Saturating(1 << 20);

/// What a runtime takes beside the model, measured on x86-64 Linux.
struct Overhead {
    program_bytes: Count,
    /// For each token of the vocabulary: its spelling and logit, and the encoder's tables.
    token_bytes: Count,
    /// The most tokens in a batch.
    batch: u64,
    /// Each of them has about this many rows of floats that are as wide as the model, and this many as wide
    /// as its feed-forward network. Each expert that it uses adds the second pair.
    rows: [[Count; 2]; 2],
    /// Each of its readers holds at most this much of a matrix, and this many whole matrices beside it.
    read_bytes: Count,
    guessed_matrices: Count,
}

impl Overhead {
    fn of(runtime: Runtime) -> Self {
        let rows = |rows: [[u64; 2]; 2]| rows.map(|pair| pair.map(Saturating));
        match runtime {
            Runtime::Run => Self {
                program_bytes: Saturating(12) * MIB,
                token_bytes: Saturating(128),
                batch: DEFAULT_BATCH.get() as u64,
                rows: rows([[8, 3], [1, 0]]),
                read_bytes: Saturating(u64::MAX),
                guessed_matrices: Saturating(3),
            },
            Runtime::LlamaCpp => Self {
                program_bytes: Saturating(20) * MIB,
                token_bytes: Saturating(192),
                batch: 512,
                rows: rows([[4, 3], [1, 1]]),
                read_bytes: MIB,
                guessed_matrices: Saturating(0),
            },
        }
    }

    /// The plug-in has as many readers as the decoder.
    fn buffer_bytes(&self, weights: &WeightBytes) -> Count {
        let matrix = weights.largest_read;
        Saturating(READERS as u64) * (matrix.min(self.read_bytes) + self.guessed_matrices * matrix)
    }
}

/// Say how much memory a model needs, from its header alone
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Takes a GGUF file of any architecture, even one that ends after its header, or the first part of a
split one.

Examples:
  lowbit fit --model model.gguf --context 8192 --cache q8_0
  lowbit fit --model model.gguf --runtime llama.cpp --memory 750M
  lowbit fit --model granite-q4_k_m.gguf --expert-slots 10 --memory 650M")]
pub struct Args {
    /// A GGUF file or a safetensors folder
    #[arg(short, long, value_name = "F")]
    model: PathBuf,
    /// What will run it [default: run, if that knows the architecture]
    #[arg(long, value_name = "R", ignore_case = true, value_enum)]
    runtime: Option<Runtime>,
    /// Tokens in the KV cache [default: 4096, or the model's most]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroU64>,
    /// The type of the KV cache
    #[arg(long, value_name = "T", ignore_case = true, value_enum, default_value_t)]
    cache: CacheType,
    #[command(flatten)]
    residence: Residence,
    /// The memory to fit in: bytes, or with K, M or G (powers of 1,024) or KB, MB or GB (of 1,000)
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
}

fn size(text: &str) -> Result<u64> {
    const WANTED: &str = "give a size such as 650M or 1.5GB";
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_alphabetic());
    let unit = &text[number.len()..];
    let (prefix, base) = match unit.strip_suffix("ib") {
        Some(prefix) => (prefix, 1024f64),
        None => unit.strip_suffix('b').map_or((unit, 1024.0), |prefix| (prefix, 1000.0)),
    };
    let power =
        ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix).context(WANTED)?;
    let bytes = number.trim().parse::<f64>().ok().context(WANTED)? * base.powi(power as i32);
    ensure!((1.0..1e18).contains(&bytes), WANTED);
    Ok(bytes as u64)
}

/// The fields are the JSON keys, which the manual describes.
#[derive(Debug, Serialize)]
struct Report {
    runtime: Runtime,
    architecture: String,
    context: u64,
    expert_slots: Option<u64>,
    #[serde(flatten)]
    need: Need,
    #[serde(flatten)]
    room: Option<Room>,
    warnings: Vec<String>,
}

/// Whatever depends on the weights is absent if their size cannot be told.
#[derive(Debug, Serialize)]
struct Need {
    weights_bytes: Option<u64>,
    /// The part of those that is in slots.
    slots_bytes: Option<u64>,
    cache_bytes: u64,
    working_bytes: u64,
    /// The part of those that is recurrent state.
    state_bytes: u64,
    total_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
struct Room {
    memory_bytes: u64,
    fits: Option<bool>,
    max_context: Option<u64>,
    max_expert_slots: Option<u64>,
    /// The value of `LOWBIT_MAX_MIB` that gives the plug-in that many slots.
    lowbit_max_mib: Option<u64>,
}

pub fn run(args: &Args, json: bool) -> Result<Verdict> {
    let loading = args.residence.loading(HeadChoice::Full);
    let model = Footprint::of(&args.model, loading.floats, args.runtime)?;
    let has_experts = model.weights.map_or(model.experts.0 > 0, |weights| weights.experts.0 > 0);
    let can_page = model.weights.map_or(has_experts, |weights| weights.pageable.0 > 0);
    let experts = can_page.then_some(model.experts.0);
    let slots = loading.expert_slots.map(|slots| {
        ensure!(has_experts, "--expert-slots needs a mixture of experts: this model is dense");
        let all = experts.context(format!("--expert-slots cannot be used: {UNPAGED}"))?;
        Ok(all.min(slots as u64))
    });
    let (slots, most) = (slots.transpose()?, model.context.unwrap_or(u32::MAX.into()));
    let context = args.context.map_or(DEFAULT_CONTEXT.min(most), u64::from);
    let mut warnings = doubts(&model);
    warnings
        .extend((context > most).then(|| format!("the model's context holds only {most} tokens")));
    let is_unpaged = has_experts && !can_page && args.memory.is_some();
    warnings.extend(is_unpaged.then(|| format!("no slots are offered: {UNPAGED}")));
    warnings.iter().for_each(warn);

    let need = |context, slots| need(&model, args.cache, context, slots);
    let room = args.memory.map(|memory| {
        let fits = |context, slots| need(context, slots).total_bytes.map(|total| total <= memory);
        let verdict = fits(context, slots);
        let max_expert_slots = verdict
            .and(experts)
            .map(|all| largest(all, |slots| fits(context, Some(slots)) == Some(true)));
        Room {
            memory_bytes: memory,
            fits: verdict,
            max_context: verdict
                .map(|_| largest(most, |context| fits(context, slots) == Some(true))),
            max_expert_slots,
            lowbit_max_mib: max_expert_slots.and_then(|slots| plugin_budget(&model, slots)),
        }
    });
    let (architecture, need) = (model.architecture.clone(), need(context, slots));
    print_report(
        &Report {
            runtime: model.runtime,
            architecture,
            context,
            expert_slots: slots,
            need,
            room,
            warnings,
        },
        json,
    )?;
    Ok(Verdict::Passed)
}

/// What the header leaves open.
fn doubts(model: &Footprint) -> Vec<String> {
    let mut doubts = Vec::new();
    if model.caches.is_guess {
        doubts.push(format!(
            "the cache is an estimate from the file's keys: how llama.cpp sizes it for the architecture {:?} \
             is unknown",
            model.architecture
        ));
    }
    if let missing @ 1.. = model.missing_tensors {
        let weights =
            if model.weights.is_some() { "an estimate from the layers at hand" } else { "unknown" };
        doubts.push(format!(
            "the size of the weights is {weights}: {missing} tensors are in parts of this split model that \
             are missing. The first megabyte of each of those is enough"
        ));
    }
    doubts
}

fn need(model: &Footprint, cache: CacheType, context: u64, slots: Option<u64>) -> Need {
    let (bytes, known) =
        (model.weights.unwrap_or_default(), |bytes: Count| model.weights.map(|_| bytes.0));
    let held = slots.map(|slots| bytes.pageable / model.experts * Saturating(slots));
    let weights = bytes.shared + bytes.experts - bytes.pageable + held.unwrap_or(bytes.pageable);
    let (block_len, block_bytes) = match cache {
        CacheType::F16 => (1, size_of::<u16>()),
        CacheType::Q8_0 => (lowbit::Format::Q8_0.block_len(), lowbit::Format::Q8_0.block_bytes()),
    };
    let blocks = Saturating(model.caches.values(context).0.div_ceil(block_len as u64));
    let cache = blocks * Saturating(block_bytes as u64);

    let overhead = Overhead::of(model.runtime);
    let [own, each] =
        overhead.rows.map(|[wide, inner]| wide * model.width + inner * model.ffn_width);
    let batch =
        Saturating(context.min(overhead.batch)) * F32_BYTES * (own + model.experts_used * each);
    let readers = slots.map(|_| overhead.buffer_bytes(&bytes)).unwrap_or_default();
    let state = model.caches.state_values * F32_BYTES;
    let working =
        overhead.program_bytes + overhead.token_bytes * model.vocabulary + batch + readers + state;
    Need {
        weights_bytes: known(weights),
        slots_bytes: known(held.unwrap_or_default()),
        cache_bytes: cache.0,
        working_bytes: working.0,
        state_bytes: state.0,
        total_bytes: known(weights + cache + working),
    }
}

/// The MiB that the plug-in spends on the dense weights, its read buffers and so many slots.
fn plugin_budget(model: &Footprint, slots: u64) -> Option<u64> {
    let bytes = model.weights.filter(|_| model.runtime == Runtime::LlamaCpp && slots > 0)?;
    let buffers = Saturating(READERS as u64) * MIB;
    Some(
        (bytes.packable + buffers + bytes.pageable / model.experts * Saturating(slots))
            .0
            .div_ceil(MIB.0),
    )
}

/// The largest number up to `most` that fits, or zero if not even one does.
fn largest(most: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let bits = (0..u64::BITS).rev().map(|bit| 1 << bit);
    bits.fold(
        0,
        |found, bit| if found | bit <= most && fits(found | bit) { found | bit } else { found },
    )
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (need, mebibytes) =
            (&self.need, |bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20)));
        let mut table = Table::new([
            if self.runtime == Runtime::Run { "in lowbit run" } else { "in llama.cpp" },
            "MiB",
        ]);
        let mut add = |part: String, bytes: Option<u64>| {
            table.row([part, bytes.map_or("unknown".into(), mebibytes)])
        };
        add(
            "weights".into(),
            need.weights_bytes.zip(need.slots_bytes).map(|(all, slots)| all - slots),
        );
        if let Some(slots) = self.expert_slots {
            add(format!("experts, {slots} of each layer"), need.slots_bytes);
        }
        add(format!("KV cache, {} tokens", self.context), Some(need.cache_bytes));
        if need.state_bytes > 0 {
            add("recurrent state".into(), Some(need.state_bytes));
        }
        add("working memory".into(), Some(need.working_bytes - need.state_bytes));
        add("total".into(), need.total_bytes);
        write!(f, "{table}")?;
        let Some(room) = &self.room else { return Ok(()) };
        let memory = mebibytes(room.memory_bytes);
        let Some((fits, max_context)) = room.fits.zip(room.max_context) else {
            return writeln!(f, "\nWhether it fits in {memory} MiB is unknown.");
        };
        writeln!(f, "\nIt {} in {memory} MiB.", if fits { "fits" } else { "does not fit" })?;
        match max_context {
            0 => writeln!(f, "No context is short enough."),
            tokens => writeln!(f, "The longest context that fits is {tokens} tokens."),
        }?;
        let context = self.context;
        match (room.max_expert_slots, room.lowbit_max_mib) {
            (None, _) => Ok(()),
            (Some(0), _) => writeln!(f, "With {context} tokens, not even one expert slot fits."),
            (Some(slots), None) => {
                writeln!(f, "With {context} tokens, --expert-slots can be up to {slots}.")
            }
            (Some(_), Some(_)) if fits && self.expert_slots.is_none() => Ok(()),
            (Some(slots), Some(budget)) => writeln!(
                f,
                "With {context} tokens, it runs with its experts paged through up to {slots} slots a layer. The \
                 plug-in chooses a number by itself, and LOWBIT_MAX_MIB={budget} gives it those."
            ),
        }
    }
}
