//! Requests to the Hub, tried again while it is busy.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, TlsConfig};
use ureq::{Agent, Body};

use super::environment;
use crate::io::output::note;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A mirror may fetch a whole file before it sends the first byte.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// The tries of one request, and the most that is waited between them in all.
const TRIES: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(120);

pub type Response = ureq::http::Response<Body>;

/// One repository on the Hub, or on the mirror that `HF_ENDPOINT` names.
pub struct Remote {
    agent: Agent,
    url: String,
    token: Option<String>,
}

impl Remote {
    pub fn new(name: &str) -> Result<Self> {
        // The system's certificates, as a company proxy needs.
        let roots = rustls_native_certs::load_native_certs().certs;
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and builds quickly"
        )]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .proxy(environment::proxy().context("the proxy's address is malformed")?)
            .user_agent(concat!("lowbit/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT));
        Ok(Self {
            agent: config.build().into(),
            url: format!("{}/{name}/resolve", environment::endpoint().trim_end_matches('/')),
            token: environment::token(),
        })
    }

    /// Asks for a file from byte `start` on. The answer has any status but 429 and 5xx.
    pub fn request(
        &self,
        method: Method,
        revision: &str,
        file: &str,
        start: u64,
    ) -> Result<Response> {
        let mut request =
            Request::builder().method(method).uri(format!("{}/{revision}/{file}", self.url));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        let request =
            request.body(()).context("HF_ENDPOINT, the token or the file's name is malformed")?;
        let (mut tries, mut patience) = (0, PATIENCE);
        loop {
            let response = self.agent.run(request.clone())?;
            let status = response.status();
            if status != 429 && !status.is_server_error() {
                return Ok(response);
            }
            let asked = retry_after(&response).max(rate_limit_reset(&response));
            let wait = asked.unwrap_or(Duration::from_secs(1 << tries));
            let seconds = wait.as_secs();
            tries += 1;
            ensure!(tries < TRIES, "the Hub answers {status}, {TRIES} times in a row");
            patience = patience.checked_sub(wait).with_context(|| {
                format!(
                    "the Hub answers {status} and asks for a wait of {seconds} s; run again then"
                )
            })?;
            note(format!("the Hub answers {status}; trying again in {seconds} s"));
            sleep(wait);
        }
    }

    /// Every file then comes from this commit, even if the branch moves meanwhile.
    pub fn main_commit(&self) -> Result<String> {
        let response = (self.request(Method::HEAD, "main", "config.json", 0))
            .context("it is not a local path, and the Hugging Face Hub cannot be reached")?;
        ensure!(
            response.status().is_success(),
            "it is not a local path, and the Hugging Face Hub answers {} for its config.json: \
             check the name, and for a gated model set HF_TOKEN{}",
            response.status().as_u16(),
            if environment::withholds_token() {
                " and unset HF_HUB_DISABLE_IMPLICIT_TOKEN"
            } else {
                ""
            }
        );
        let is_hash =
            |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let commit = header(&response, "X-Repo-Commit").filter(is_hash);
        Ok(commit.context("the Hub names no commit")?.to_owned())
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The header holds seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = header(response, "Retry-After")?;
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    text.parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(text).ok().map(until))
}

/// The time until every quota that has run out is renewed. The Hub lists each quota with its remaining
/// requests and the seconds to its reset: `RateLimit: "resolvers";r=0;t=30`. It does so in any answer,
/// so one that has not run out says nothing about a server's error.
fn rate_limit_reset(response: &Response) -> Option<Duration> {
    let reset = |quota: &str| {
        let number = |key| {
            let mut fields = quota.split(';').filter_map(|field| field.split_once('='));
            fields.find(|(name, _)| name.trim() == key)?.1.trim().parse::<u64>().ok()
        };
        number("t").filter(|_| number("r") == Some(0))
    };
    let lines =
        response.headers().get_all("RateLimit").iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).filter_map(reset).max().map(Duration::from_secs)
}
