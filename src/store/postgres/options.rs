//! Parses the libpq URL forms that sqlx does not: several hosts, and a user without a host.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::form_urlencoded;

#[derive(Clone)]
pub struct ConnectionOptions {
    /// One entry for each host of the URL.
    pub(super) hosts: Arc<[PgConnectOptions]>,
    /// The host that last accepted writes. It is tried first, so that a dead host delays only one connection.
    pub(super) primary_index: Arc<AtomicUsize>,
    /// Whether the tables are in the schema `heddle`, which is then put first in the `search_path`.
    pub(super) uses_heddle_schema: bool,
}

impl ConnectionOptions {
    /// `channel_binding` is the value of `PGCHANNELBINDING`, which the URL overrides.
    pub(super) fn parse_url(url: &str, mut channel_binding: Option<String>) -> anyhow::Result<Self> {
        let (_, rest) = url.split_once("://").context("expected `postgres://` at the start")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (user_info, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let (mut hosts, mut ports) = parse_addresses(addresses)?;

        let mut parameters = Vec::new();
        for (name, value) in [("user", user), ("password", password), ("dbname", database)] {
            if !value.is_empty() {
                parameters.push((name.to_owned(), decode_component(value)?));
            }
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            match name.as_str() {
                "host" => hosts = value.split(',').map(String::from).collect(),
                "port" => ports = value.split(',').map(String::from).collect(),
                "channel_binding" => channel_binding = Some(value),
                "target_session_attrs" => ensure!(
                    matches!(value.as_str(), "any" | "read-write" | "primary"),
                    "`target_session_attrs` must be `any`, `read-write` or `primary`, got `{value}`"
                ),
                _ => parameters.push((name, value)),
            }
        }
        ensure!(
            ports.len() == 1 || ports.len() == hosts.len(),
            "expected one port, or one for each of the {} hosts, got {}",
            hosts.len(),
            ports.len()
        );
        let options = hosts.iter().zip(ports.iter().cycle()).map(|(host, port)| {
            apply_channel_binding(build_host_options(host, port, &parameters)?, channel_binding.as_deref())
        });
        let hosts = options.collect::<anyhow::Result<_>>()?;
        Ok(Self { hosts, primary_index: Arc::default(), uses_heddle_schema: false })
    }

    pub(super) fn get_primary(&self) -> &PgConnectOptions {
        &self.hosts[self.primary_index.load(Ordering::Relaxed)]
    }

    /// Omits the credentials.
    pub(super) fn format_addresses(&self) -> String {
        let addresses = self.hosts.iter().map(|host| match host.get_socket() {
            Some(directory) => format!("{}:{}", directory.display(), host.get_port()),
            None => format!("{}:{}", host.get_host(), host.get_port()),
        });
        addresses.collect::<Vec<_>>().join(",")
    }
}

fn decode_component(text: &str) -> anyhow::Result<String> {
    Ok(percent_decode_str(text).decode_utf8()?.into_owned())
}

/// Returns the hosts and their ports. An empty string selects the default.
fn parse_addresses(addresses: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let parse_address = |address: &str| {
        // The last colon of `[::1]` is part of the host.
        let (host, port) = address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((address, ""));
        Ok((decode_component(host)?, port.to_owned()))
    };
    addresses.split(',').map(parse_address).collect()
}

/// Goes through a URL because only sqlx's URL parser looks up the host's password in `.pgpass`.
fn build_host_options(host: &str, port: &str, parameters: &[(String, String)]) -> anyhow::Result<PgConnectOptions> {
    // The value is not quoted: after an unescaped `/` or `?` in the password, it is part of the password.
    ensure!(port.is_empty() || port.parse::<u16>().is_ok(), "`port` must be a number between 0 and 65535");
    let address = [("host", host), ("port", port)].into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(address).extend_pairs(parameters).finish();
    let options: PgConnectOptions = format!("postgres:///?{query}").parse()?;
    // PgBouncer refuses `extra_float_digits`, which changes nothing since Postgres 12.
    Ok(options.application_name("heddle").extra_float_digits(None).disable_statement_logging())
}

/// Channel binding authenticates the server's end of the TLS connection. sqlx does not implement it, so `require` is
/// enforced by verifying the server's certificate and host name.
fn apply_channel_binding(options: PgConnectOptions, mode: Option<&str>) -> anyhow::Result<PgConnectOptions> {
    match mode {
        None | Some("" | "disable" | "prefer") => Ok(options),
        Some("require") => {
            ensure!(
                !matches!(options.get_ssl_mode(), PgSslMode::Disable),
                "`channel_binding=require` needs TLS, got `sslmode=disable`"
            );
            tracing::warn!(
                "SCRAM channel binding is not supported; `channel_binding=require` is enforced as `sslmode=verify-full`"
            );
            Ok(options.ssl_mode(PgSslMode::VerifyFull))
        }
        Some(other) => bail!("`channel_binding` must be `disable`, `prefer` or `require`, got `{other}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_url(url: &str) -> ConnectionOptions {
        ConnectionOptions::parse_url(url, None).unwrap()
    }

    #[test]
    fn libpq_address_forms_are_parsed() {
        for (url, expected) in [
            ("postgres://u:p@a:1,b:2/db?target_session_attrs=read-write", "a:1,b:2"),
            ("postgres://[::1]:1,[::2]:2/db", "[::1]:1,[::2]:2"),
            ("postgres://[::1]/db?port=7", "[::1]:7"),
            ("postgres:///db?host=a,b&port=3", "a:3,b:3"),
            ("postgresql://user@/db?host=/run/postgresql&port=4", "/run/postgresql:4"),
            ("postgresql://%2Frun%2Fpostgresql:5/db", "/run/postgresql:5"),
        ] {
            assert_eq!(parse_url(url).format_addresses(), expected, "{url}");
        }
    }

    #[test]
    fn credentials_are_decoded_once() {
        let options = parse_url("postgres://a%40b+c:p%26%2541+@x@host/my%20db");
        let primary = options.get_primary();
        assert_eq!(primary.get_username(), "a@b+c");
        assert_eq!(primary.get_database(), Some("my db"));
        assert_eq!(decode_component(primary.to_url_lossy().password().unwrap()).unwrap(), "p&%41+@x");
    }

    #[test]
    fn required_channel_binding_verifies_the_certificate() {
        let from_url = parse_url("postgres://host/db?sslmode=require&channel_binding=require");
        let from_environment = ConnectionOptions::parse_url("postgres://host/db", Some("require".into())).unwrap();
        for options in [from_url, from_environment] {
            assert!(matches!(options.get_primary().get_ssl_mode(), PgSslMode::VerifyFull));
        }
    }

    #[test]
    fn invalid_urls_name_the_parameter_and_never_the_password() {
        for (url, expected) in [
            ("postgres://u:hunter2/x@host/db", "`port`"),
            ("postgres://u:hunter2@/db?host=a,b,c&port=1,2", "3 hosts, got 2"),
            ("postgres://u:hunter2@host/db?target_session_attrs=standby", "got `standby`"),
            ("postgres://u:hunter2@host/db?channel_binding=require&sslmode=disable", "needs TLS"),
            ("postgres://u:hunter2@host/db?channel_binding=yes", "got `yes`"),
        ] {
            let message = format!("{:#}", ConnectionOptions::parse_url(url, None).err().unwrap());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
