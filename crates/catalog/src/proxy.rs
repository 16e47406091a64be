//! Which proxy a request takes, by the rules of Go's HTTP client, and so of kubectl and skopeo.
//!
//! The rules of reqwest and of kube each differ from those, in wildcards, ports and empty entries.

use std::env;
use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

use crate::Error;
use crate::error::Failure;
use crate::image::split_port;

/// What `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say, in upper or lower case.
#[derive(Clone)]
pub struct Proxies {
    https: Option<Url>,
    http: Option<Url>,
    exempt: String,
}

impl Proxies {
    pub fn from_environment() -> Result<Self, Error> {
        let variable = |name: &str| {
            let value = |name: &str| env::var(name).ok().filter(|value| !value.trim().is_empty());
            value(name).or_else(|| value(&name.to_lowercase()))
        };
        let proxy = |name| variable(name).map(|text| parse(&text, name)).transpose();
        let exempt = variable("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
        Ok(Self { https: proxy("HTTPS_PROXY")?, http: proxy("HTTP_PROXY")?, exempt })
    }

    /// The proxy for a URL, or `None` to connect directly.
    pub fn of(&self, target: &str) -> Option<&Url> {
        let target = Url::parse(target).ok()?;
        let (host, port) = (unbracketed(target.host_str()?), target.port_or_known_default()?);
        // A proxy would connect to its own machine.
        let is_loopback = host == "localhost" || address(host).is_some_and(|address| address.is_loopback());
        let proxy = if target.scheme() == "https" { &self.https } else { &self.http };
        proxy.as_ref().filter(|_| !is_loopback && !self.exempt.split(',').any(|entry| covers(entry.trim(), host, port)))
    }
}

/// Parses a proxy's URL, whose scheme is `http` unless it has another. `setting` names it in the error.
pub fn parse(text: &str, setting: &str) -> Result<Url, Error> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") }).ok();
    let url = url.filter(|url| url.has_host() && ["http", "https", "socks5", "socks5h"].contains(&url.scheme()));
    // The error does not quote the URL, since it may hold a password.
    let invalid =
        || Failure::lasting("it is not a proxy's URL", "write http://HOST:PORT").of(&format!("use {setting}"));
    let mut url = url.ok_or_else(invalid)?;
    if url.port_or_known_default().is_none() {
        url.set_port(Some(1080)).ok();
    }
    Ok(url)
}

/// Whether one entry of `NO_PROXY` covers a host and port.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if let Ok(range) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| range.contains(&address));
    }
    let (name, only_port) = if address(entry).is_some() { (entry, None) } else { split_port(entry) };
    let is_host = match address(host) {
        Some(own) => address(unbracketed(name)) == Some(own),
        None => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(parent) => is_below(host, parent),
            None => host == name || is_below(host, name),
        },
    };
    entry == "*" || is_host && only_port.is_none_or(|only| only.parse() == Ok(port))
}

fn is_below(host: &str, parent: &str) -> bool {
    !parent.is_empty() && host.strip_suffix(parent).is_some_and(|below| below.ends_with('.'))
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_means_to_kubectl() {
        for (exempt, host, is_direct) in [
            ("", "corp.test", false),
            ("", "localhost:5000", true),
            ("", "127.0.0.2", true),
            ("", "[::1]", true),
            ("a.test, *", "10.0.0.1", true),
            ("corp.test", "Corp.Test", true),
            ("corp.test", "a.b.corp.test", true),
            ("corp.test", "othercorp.test", false),
            ("*.corp.test", "a.b.corp.test", true),
            ("*.corp.test", "corp.test", false),
            (".corp.test", "a.corp.test", true),
            (".corp.test", "corp.test", false),
            (",,corp.test,", "corp.test", true),
            (",", "corp.test.", false),
            ("corp.test:443", "corp.test", true),
            ("*.corp.test:5000", "a.corp.test:5000", true),
            ("corp.test:5000", "corp.test", false),
            ("10.0.0.0/8", "10.1.2.3:6443", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("10.0.0.1:6443", "10.0.0.1:6443", true),
            ("10.0.0.1:6443", "10.0.0.1", false),
            ("0.1", "10.0.0.1", false),
            ("fd00::1", "[fd00:0::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("fd00::/8", "[fd00::1]", true),
        ] {
            let proxies = Proxies { https: parse("proxy.test:3128", "").ok(), http: None, exempt: exempt.into() };
            assert_eq!(proxies.of(&format!("https://{host}/v2/")).is_none(), is_direct, "{host} with {exempt:?}");
            assert_eq!(proxies.of(&format!("http://{host}")), None);
        }
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_its_password_is_not_shown() {
        assert_eq!(parse("a:b@proxy.test:3128", "").unwrap().as_str(), "http://a:b@proxy.test:3128/");
        assert_eq!(parse("socks5://proxy.test", "").unwrap().port(), Some(1080));
        let error = parse("ftp://a:hunter2@proxy.test", "HTTPS_PROXY").unwrap_err().to_string();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("hunter2"), "{error}");
    }
}
