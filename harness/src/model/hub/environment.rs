//! The environment variables that the Hub's own Python client follows, with the same meanings.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use ureq::Proxy;

use crate::io::text::read_text;

/// The first of these variables that is set and not empty.
fn variable(keys: &[&str]) -> Option<String> {
    keys.iter().find_map(|key| env::var(key).ok().filter(|value| !value.is_empty()))
}

fn is_true(keys: &[&str]) -> bool {
    variable(keys).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

/// A path may start with `~` where no shell has expanded it, as in a container's settings.
fn path(keys: &[&str]) -> Option<PathBuf> {
    let path = PathBuf::from(variable(keys)?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn home() -> Option<PathBuf> {
    let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

/// The folder of downloaded models.
pub fn cache() -> Option<PathBuf> {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")))
}

pub fn is_offline() -> bool {
    is_true(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub fn endpoint() -> String {
    variable(&["HF_ENDPOINT"]).unwrap_or_else(|| "https://huggingface.co".into())
}

/// Whether the user has asked that no token be sent. That covers the one in `HF_TOKEN` too.
pub fn withholds_token() -> bool {
    is_true(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])
}

/// The token to send, if any.
pub fn token() -> Option<String> {
    if withholds_token() {
        return None;
    }
    let stored = || {
        let file = path(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")));
        read_text(&file?).ok()
    };
    let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// The proxy that the usual variables name.
///
/// ureq reads `NO_PROXY` more strictly than curl and Python do. It would send a host to the proxy if a
/// space stands before its name, or if only its domain is listed, so the list is given to it anew.
pub fn proxy() -> Result<Option<Proxy>> {
    let Some(named) = Proxy::try_from_env() else { return Ok(None) };
    let mut proxy = Proxy::builder(named.protocol())
        .host(named.host())
        .port(named.port())
        .resolve_target(named.resolve_target());
    if let Some(user) = named.username() {
        proxy = proxy.username(user);
    }
    if let Some(password) = named.password() {
        proxy = proxy.password(password);
    }
    let exempt = variable(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
    for host in exempt.split([',', ' ']).map(|host| host.trim_start_matches('.')) {
        if !host.is_empty() {
            proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
        }
    }
    Ok(Some(proxy.build()?))
}
