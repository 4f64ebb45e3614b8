//! What llama.cpp keeps between tokens for each architecture, where the file does not say.
//!
//! The facts are those of the llama.cpp that `kernels/ggml/pinned.sh` names: its `create_memory`, and each
//! model's `load_arch_hparams`. `ci/extra/fit` holds them to it.

/// How an architecture departs from a cache of every token's keys and values in every layer.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub layers: Layers,
    /// Which layers see only the latest tokens, and how many of those.
    pub windows: Option<(Pattern, Window)>,
    pub recurrence: Recurrence,
    pub state: State,
    pub indexer: Option<Indexer>,
    /// Whether each layer's indexer keeps a Hadamard matrix, by which it rotates its keys.
    pub rotates: bool,
    pub compression: Option<Compression>,
}

/// Which layers may have a KV cache. A file's last `nextn_predict_layers` are *draft* layers, which serve
/// only speculative decoding, and the others are its *main* layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layers {
    None,
    Main,
    WithDrafts,
    /// The later ones read the caches of these.
    First(usize),
    /// The last `shared_kv_layers` read the caches of earlier ones.
    WithoutShared,
    /// Those that `kv_source_map` sends to themselves, draft layers included.
    OwnSource,
    /// The main layers run `num_loops` times, with caches for each time.
    Repeated,
    /// Those from `loop.start` to `loop.end` run `loop.count` times, with caches for each time.
    WithLoop,
    /// One more layer, of one head, chooses among adapters.
    WithRouter,
}

/// The layers with a sliding window. The file's `sliding_window_pattern` overrides this: a list says it
/// for each layer, and a number is the period.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    /// Only the file's list says.
    Listed,
    /// All but the last of every so many.
    FullLast(u64),
    /// All but the first of every so many.
    FullFirst(u64),
    /// Every layer that attends, whatever the file says.
    All,
}

/// The tokens in a window. A file that states zero has no windows.
#[derive(Clone, Copy, Debug)]
pub enum Window {
    /// The file's `sliding_window`.
    Stated,
    StatedOr(u64),
    /// This many, whatever number the file states.
    Fixed {
        tokens: u64,
        if_unstated: bool,
    },
}

/// The layers that keep a state of fixed size in place of a KV cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recurrence {
    Never,
    Always,
    /// Every layer keeps both.
    BesideAttention,
    /// Those with no KV heads.
    WithoutHeads,
    /// The same, but a layer with a feed-forward network keeps nothing.
    WithoutHeadsOrFfn,
    /// All but the last of every so many, unless the file has `recurrent_layers` or
    /// `full_attention_interval`.
    AllButEvery(u64),
}

/// What a recurrent layer keeps.
#[derive(Clone, Copy, Debug)]
pub enum State {
    /// That of RWKV, of a short convolution, of Kimi's delta rule or of Mamba, as the file's keys show.
    ByKeys,
    /// The same, and in one layer the history of a convolution over n-gram embeddings.
    Qwen,
    /// A square matrix for each head.
    LinearAttention,
    /// The history of two convolutions over queries and keys, and half of the last token's values.
    Zaya,
    /// The history of convolutions over keys, values and both branches' outputs.
    Inkling,
}

/// Sparse attention chooses its keys by an *indexer*, which caches a small key of its own for each token.
/// These say which layers have one where the file's `indexer.types` does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indexer {
    /// All, whatever the file says.
    Everywhere,
    /// All.
    Listed,
    /// Only listed ones, and none if `indexer.top_k` is zero.
    IfUsed,
    /// Those after the leading dense layers.
    AfterDense,
    /// All; but with a context of 2^20 tokens, layers 0 and 1 and then every fourth from 2 on.
    Glm,
    /// All, with rows three times as long if keys are pooled.
    Glm5,
    /// All whatever the file says, with rows twice as long if keys are pooled.
    Qwen,
}

/// DeepSeek 4 also caches the whole context, with `compress_ratios` tokens pooled into one row.
#[derive(Clone, Copy, Debug)]
pub enum Compression {
    EachLayer,
    /// Only in `kv_source_layers`, whose rows the layers after them read.
    SourceLayers,
}

const PLAIN: Rules = Rules {
    layers: Layers::Main,
    windows: None,
    recurrence: Recurrence::Never,
    state: State::ByKeys,
    indexer: None,
    rotates: false,
    compression: None,
};
const LISTED_WINDOWS: Rules = windowed(Pattern::Listed, Window::Stated);
const HYBRID: Rules =
    Rules { layers: Layers::WithDrafts, recurrence: Recurrence::WithoutHeads, ..PLAIN };
const BOTH: Rules = Rules { recurrence: Recurrence::BesideAttention, ..HYBRID };
const INKLING: Rules = Rules { windows: LISTED_WINDOWS.windows, state: State::Inkling, ..BOTH };
const DEEPSEEK4: Rules =
    Rules { layers: Layers::WithDrafts, ..windowed(Pattern::All, Window::Stated) };

const fn windowed(pattern: Pattern, window: Window) -> Rules {
    Rules { windows: Some((pattern, window)), ..PLAIN }
}

/// The architectures with a plain cache. Some state a sliding window, which llama.cpp ignores or only masks.
const PLAIN_NAMES: &str = "\
    apertus arcee arctic baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm \
    codeshell cogvlm command-r dbrx deci deepseek deepseek2 deepseek2-ocr dots1 ernie4_5 \
    ernie4_5-moe exaone exaone4 falcon gemma glm4 glm4moe gpt2 gptj gptneox granite granitemoe \
    grok grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 internlm2 jais jais2 \
    k2-horizon llama llama-embed maincoder minicpm minicpm3 minimax-m2 mistral3 mistral4 moshi \
    mpt nemotron olmo olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plm \
    pockettts qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3tts qwen3vl qwen3vlmoe refact \
    seed_oss sensenova_u1 smollm3 stablelm starcoder starcoder2 t5 t5encoder talkie \
    vllm-decision2 xing4_0 xverse";

/// The rules for a model of this many main layers. There are none for an architecture that is new to this
/// table, nor for a draft model, whose cache depends on the model that it serves.
pub fn rules(architecture: &str, layers: usize) -> Option<Rules> {
    Some(match architecture {
        // Encoders and diffusion models read their whole input at once.
        "bert" | "clef" | "dream" | "eurobert" | "gemma-embedding" | "gemma-embedding2"
        | "jina-bert-v2" | "jina-bert-v3" | "kokoro" | "llada" | "llada-moe" | "modern-bert"
        | "neo-bert" | "nomic-bert" | "nomic-bert-moe" | "rnd1" | "tiny-voca"
        | "wavtokenizer-dec" => Rules { layers: Layers::None, ..PLAIN },

        "gpt-oss" => windowed(Pattern::FullLast(2), Window::Stated),
        "gemma2" => windowed(Pattern::FullLast(2), Window::StatedOr(4096)),
        "gemma3" => windowed(Pattern::FullLast(6), Window::Stated),
        "plamo3" => windowed(Pattern::FullLast(8), Window::Stated),
        "ricursive" => windowed(Pattern::FullLast(5), Window::Stated),
        "afmoe" | "cohere2" | "exaone-moe" | "limite" | "mellum" | "muse-glimmer" | "olmo2" => {
            windowed(Pattern::FullLast(4), Window::Stated)
        }
        // Only the 32B model has windows, though the file of the small one states one too.
        "exaone4" if layers == 64 => windowed(Pattern::FullLast(4), Window::StatedOr(4096)),
        "llama4" => {
            windowed(Pattern::FullLast(4), Window::Fixed { tokens: 8192, if_unstated: true })
        }
        "cohere2moe" | "laguna" => windowed(Pattern::FullFirst(4), Window::Stated),
        "smallthinker" => {
            windowed(Pattern::FullFirst(4), Window::Fixed { tokens: 4096, if_unstated: false })
        }
        "beam" | "domynedge" | "flint" | "granite_swa" | "kolibri1" | "maion-coder" | "maple"
        | "mimo2" | "muse-spark" | "spark2_5" | "step35" => LISTED_WINDOWS,
        "gemma4" => Rules { layers: Layers::WithoutShared, ..LISTED_WINDOWS },
        "gemma3n" => {
            Rules { layers: Layers::First(20), ..windowed(Pattern::FullLast(5), Window::Stated) }
        }

        "arwkv7" | "mamba" | "mamba2" | "rwkv6" | "rwkv6qwen2" | "rwkv7" => {
            Rules { recurrence: Recurrence::Always, ..PLAIN }
        }
        "bailingmoe3" | "granitehybrid" | "jamba" | "kimi-k3" | "kimi-linear" | "lfm2moe"
        | "metis16" | "plamo2" => HYBRID,
        "lfm2" => Rules { windows: Some((Pattern::All, Window::Stated)), ..HYBRID },
        "lfm3" => Rules { windows: LISTED_WINDOWS.windows, ..HYBRID },
        "nemotron_h" | "nemotron_h_moe" => {
            Rules { recurrence: Recurrence::WithoutHeadsOrFfn, ..PLAIN }
        }
        "clover_moe" | "qwen35" | "qwen35moe" | "qwen3next" | "zonos3" => {
            Rules { recurrence: Recurrence::AllButEvery(4), ..PLAIN }
        }
        "minimax-01" => {
            Rules { recurrence: Recurrence::AllButEvery(8), state: State::LinearAttention, ..PLAIN }
        }
        "falcon-h1" => BOTH,
        "zaya1" => Rules { state: State::Zaya, ..BOTH },
        "inkling2" => INKLING,
        "inkling2_loop" => Rules { layers: Layers::WithLoop, ..INKLING },

        "deepseek32" => Rules { indexer: Some(Indexer::Everywhere), rotates: true, ..PLAIN },
        "glm-dsa" => Rules { indexer: Some(Indexer::Glm), rotates: true, ..PLAIN },
        "hy_v4" => Rules { indexer: Some(Indexer::IfUsed), layers: Layers::WithDrafts, ..PLAIN },
        "mistral-large4" => Rules {
            indexer: Some(Indexer::Listed),
            rotates: true,
            layers: Layers::OwnSource,
            ..PLAIN
        },
        "minimax-m3" => {
            Rules { indexer: Some(Indexer::AfterDense), layers: Layers::WithDrafts, ..PLAIN }
        }
        "dots3note" => Rules { indexer: Some(Indexer::Listed), rotates: true, ..LISTED_WINDOWS },
        "kimi-k31" => Rules { indexer: Some(Indexer::Listed), layers: Layers::Main, ..HYBRID },
        "glm5-next" => Rules { indexer: Some(Indexer::Glm5), layers: Layers::Main, ..HYBRID },
        "qwen4exp" => Rules {
            indexer: Some(Indexer::Qwen),
            recurrence: Recurrence::AllButEvery(4),
            state: State::Qwen,
            ..PLAIN
        },
        "deepseek4" => {
            Rules { compression: Some(Compression::EachLayer), rotates: true, ..DEEPSEEK4 }
        }
        "deepseek41" => Rules { compression: Some(Compression::SourceLayers), ..DEEPSEEK4 },

        "graniteswitch" => Rules { layers: Layers::WithRouter, ..PLAIN },
        "nanbeige" => Rules { layers: Layers::Repeated, ..PLAIN },

        _ if PLAIN_NAMES.split(' ').any(|name| name == architecture) => PLAIN,
        _ => return None,
    })
}

/// The likeliest rules for any other architecture: those that its keys spell out. A window counts only
/// where a list says which layers have it, so that a wrong guess errs on the high side.
pub fn guess(has_interval: bool) -> Rules {
    Rules {
        layers: Layers::WithoutShared,
        recurrence: if has_interval {
            Recurrence::AllButEvery(1)
        } else {
            Recurrence::WithoutHeads
        },
        indexer: Some(Indexer::Listed),
        ..LISTED_WINDOWS
    }
}
