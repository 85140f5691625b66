//! Selects the proxy for a server from `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

use hyper::Uri;
use hyper::http::uri::Scheme;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

pub fn select_proxy(server: &Uri) -> Option<Intercept> {
    let proxy = Matcher::from_env().intercept(server)?;
    let no_proxy = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default();
    let default_port = if server.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
    let port_suffix = format!(":{}", server.port_u16().unwrap_or(default_port));
    // `Matcher` understands neither `host:port` nor `*.domain`, and would send such a server's requests to the proxy.
    let hosts: Vec<_> = no_proxy.split(',').map(|entry| normalize_entry(entry.trim(), &port_suffix)).collect();
    let matcher = Matcher::builder().all(proxy.uri().to_string()).no(hosts.join(",")).build_lossy();
    matcher.intercept(server).map(|_| proxy)
}

fn normalize_entry<'a>(entry: &'a str, port_suffix: &str) -> &'a str {
    let host = entry.strip_suffix(port_suffix).unwrap_or(entry).trim_matches(['[', ']']);
    host.strip_prefix("*.").unwrap_or(host)
}

#[test]
fn entries_are_reduced_to_what_the_matcher_understands() {
    for (entry, expected) in
        [("*.corp", "corp"), ("*.corp:443", "corp"), ("[::1]:443", "::1"), ("api:8443", "api:8443"), ("*", "*")]
    {
        assert_eq!(normalize_entry(entry, ":443"), expected);
    }
}
