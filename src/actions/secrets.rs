//! Removes the project's credentials from what servers return, before that reaches an event, a model or the log.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::journal::Secret;
use crate::project::Project;
use crate::template::percent_encode;
use crate::value::{Json, excerpt};

/// Shorter values are placeholders and settings, and would match ordinary text.
const MIN_LENGTH: usize = 8;
/// An unbroken run of this many letters and digits does not occur in data by chance.
const MIN_RANDOM_LENGTH: usize = 16;
/// How many characters before a value are searched for a label such as `password=`.
const LABEL_DISTANCE: usize = 24;

/// A name that ends in one of these holds a credential.
const CREDENTIAL_SUFFIXES: &str = "token secret password passwd passphrase authorization cookie credential credentials apikey accesskey secretkey privatekey";
/// Too short to match as suffixes: `BYPASS` is not a password.
const CREDENTIAL_WORDS: &str = "auth pass pat pwd";
/// A name that ends in one of these, with or without `key` after it, holds an identifier or a setting.
const IDENTIFIER_WORDS: &str = "accept board bucket cache channel group id idempotency issue model name object partition \
    primary project public queue region sort space team tenant type version workspace";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sensitivity {
    /// Never masked.
    Identifier,
    /// May be a credential or ordinary data, so it is masked only in errors.
    Unknown,
    /// A credential that is also an ordinary word or number, such as `postgres`. In a result it is masked only
    /// where a label marks it as a credential.
    WeakCredential,
    Credential,
}

/// Configured values, the longest first, so that one which contains another is masked whole.
pub struct Secrets(Vec<(SecretString, Sensitivity)>);

impl Secrets {
    pub fn of(project: &Project) -> Self {
        Self::from_named_values(list_configured_values(project))
    }

    fn from_named_values(named_values: Vec<(String, String)>) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in named_values.into_iter().filter(|(_, value)| value.len() >= MIN_LENGTH) {
            let sensitivity = classify_value(&name, &value);
            let json_string = Json::from(value.as_str()).to_string();
            secrets.push((json_string[1..json_string.len() - 1].to_owned(), sensitivity));
            secrets.push((percent_encode(&value).to_string(), sensitivity));
            secrets.push((value, sensitivity));
        }
        secrets.retain(|(_, sensitivity)| *sensitivity != Sensitivity::Identifier);
        secrets.sort_by(|(left, _), (right, _)| (right.len(), right).cmp(&(left.len(), left)));
        secrets.dedup();
        Self(secrets.into_iter().map(|(value, sensitivity)| (value.into(), sensitivity)).collect())
    }

    /// The start of a server's error, fit to be shown.
    pub fn quote(&self, text: &str) -> String {
        let mut text = excerpt(text.trim(), 20_000);
        for (secret, _) in &self.0 {
            mask_all(&mut text, secret.expose_secret());
        }
        excerpt(&text, 1000)
    }

    /// Masks credentials in a tool's result.
    pub fn scrub(&self, result: &mut Json) {
        self.scrub_value("", result);
    }

    fn scrub_value(&self, key: &str, value: &mut Json) {
        match value {
            Json::String(text) => self.scrub_text(key, text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.scrub_value(key, item)),
            Json::Object(map) => {
                map.iter_mut().for_each(|(key, item)| self.scrub_value(key, item));
                if !map.keys().any(|key| self.contains_credential(key)) {
                    return;
                }
                for (mut key, item) in std::mem::take(map) {
                    self.scrub_text("", &mut key);
                    // Two masked keys must not overwrite each other.
                    while map.contains_key(&key) {
                        key.push('*');
                    }
                    map.insert(key, item);
                }
            }
            _ => {}
        }
    }

    fn contains_credential(&self, text: &str) -> bool {
        self.0.iter().any(|(secret, sensitivity)| {
            *sensitivity == Sensitivity::Credential && text.contains(secret.expose_secret())
        })
    }

    fn scrub_text(&self, key: &str, text: &mut String) {
        for (secret, sensitivity) in &self.0 {
            match sensitivity {
                Sensitivity::Credential => mask_all(text, secret.expose_secret()),
                Sensitivity::WeakCredential => mask_labelled(key, text, secret.expose_secret()),
                Sensitivity::Identifier | Sensitivity::Unknown => {}
            }
        }
    }
}

fn mask_all(text: &mut String, secret: &str) {
    if text.contains(secret) {
        *text = text.replace(secret, Secret::MASK);
    }
}

/// Masks `secret` under a credential's `key`, after a label such as `password=` or `Bearer`, and in `user:secret@host`.
fn mask_labelled(key: &str, text: &mut String, secret: &str) {
    if !text.contains(secret) {
        return;
    }
    let mut masked = String::new();
    let mut copied_length = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let before = &text[text.floor_char_boundary(start.saturating_sub(LABEL_DISTANCE))..start];
        let label = before.trim_end_matches(|c: char| !c.is_alphanumeric()).trim_end_matches(" is");
        let is_labelled = is_credential_name(key) || is_credential_name(label) || label.ends_with("Bearer");
        if is_labelled || (before.ends_with(':') && text[end..].starts_with('@')) {
            masked.extend([&text[copied_length..start], Secret::MASK]);
            copied_length = end;
        }
    }
    *text = masked + &text[copied_length..];
}

/// Returns each value that the settings take from the environment or send to a server, with its name.
fn list_configured_values(project: &Project) -> Vec<(String, String)> {
    let settings = &project.settings;
    let mut values: Vec<_> =
        project.variables.iter().map(|(name, value)| (name.clone(), value.expose_secret().to_owned())).collect();
    let mut headers = Vec::new();
    for model in settings.models.values() {
        values.extend(model.api_key.iter().map(|key| ("api_key".to_owned(), key.expose_secret().to_owned())));
        headers.extend(model.headers.iter().map(|(name, value)| (name, value.expose_secret())));
    }
    for server in settings.mcp_servers.values() {
        headers.extend(server.headers.iter().chain(&server.env).map(|(name, value)| (name, value.expose_secret())));
        values.extend(server.url.iter().flat_map(|url| list_url_credentials(url)));
    }
    for http in settings.tools.values().flat_map(|tool| &tool.http) {
        headers.extend(http.headers.iter().filter_map(|(name, value)| Some((name, value.as_literal()?))));
        let query = http.query.iter().flatten().filter(|(name, _)| is_credential_name(name));
        values.extend(query.filter_map(|(name, value)| Some((name.clone(), value.as_literal()?.to_owned()))));
        values.extend(list_url_credentials(http.url.template.source()));
    }
    // In `Bearer KEY`, only the last word is the credential.
    let get_last_word = |value: &str| value.rsplit(' ').next().unwrap_or(value).to_owned();
    values.extend(headers.into_iter().map(|(name, value)| (name.clone(), get_last_word(value))));
    values
}

fn list_url_credentials(url: &str) -> Vec<(String, String)> {
    let Ok(url) = Url::parse(url) else { return Vec::new() };
    let is_credential = |(name, value): &(String, String)| is_credential_name(name) && !value.contains('{');
    let mut values: Vec<_> = url.query_pairs().into_owned().filter(is_credential).collect();
    if let Some(password) = url.password() {
        let login = format!("{}:{password}", url.username());
        values.push(("password".into(), percent_decode_str(password).decode_utf8_lossy().into_owned()));
        values.push(("authorization".into(), STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>())));
    }
    values
}

fn classify_value(name: &str, value: &str) -> Sensitivity {
    let is_short = value.len() < MIN_RANDOM_LENGTH;
    let is_word = is_short && (value.chars().all(char::is_alphabetic) || value.chars().all(|c| c.is_ascii_digit()));
    if is_credential_name(name) {
        return if is_word { Sensitivity::WeakCredential } else { Sensitivity::Credential };
    }
    // `KEY` alone is ambiguous: `STRIPE_KEY` is a credential, and `JIRA_PROJECT_KEY` is an identifier.
    let name = name.to_lowercase();
    let subject = name.strip_suffix("key");
    let is_random = split_words(value).any(|word| word.len() >= MIN_RANDOM_LENGTH);
    let is_upper_case_code = is_short && !value.contains(char::is_lowercase);
    if !is_random && ends_with_word(subject.unwrap_or(&name), IDENTIFIER_WORDS) {
        return Sensitivity::Identifier;
    }
    match (subject.is_some(), is_word || is_upper_case_code) {
        (true, true) => Sensitivity::WeakCredential,
        (true, false) => Sensitivity::Credential,
        (false, true) => Sensitivity::Identifier,
        (false, false) => Sensitivity::Unknown,
    }
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let letters: String = split_words(&name).collect();
    CREDENTIAL_SUFFIXES.split(' ').any(|suffix| letters.ends_with(suffix)) || ends_with_word(&name, CREDENTIAL_WORDS)
}

fn ends_with_word(name: &str, words: &str) -> bool {
    split_words(name).last().is_some_and(|last| words.split(' ').any(|word| word == last))
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_classified_by_name_and_form() {
        for (name, value, expected) in [
            ("JIRA_PROJECT_KEY", "HELPDESK", Sensitivity::Identifier),
            ("X-Partition-Key", "customer-support-2027", Sensitivity::Identifier),
            ("DESK_KEY", "SUPPORT-EU", Sensitivity::WeakCredential),
            ("STAGE", "production", Sensitivity::Identifier),
            ("MODEL", "gpt-5.4-mini", Sensitivity::Identifier),
            ("Content-Type", "application/json", Sensitivity::Identifier),
            ("HOOK_URL", "https://hooks.example.com/T01/a8f3", Sensitivity::Unknown),
            ("PGPASSWORD", "postgres", Sensitivity::WeakCredential),
            ("SHOP_KEY", "s3cr3t-shop", Sensitivity::Credential),
            ("PROJECT_KEY", "phc_9fK2mQ7xL0aZ4tB8nV1c", Sensitivity::Credential),
            ("X-Api-Key", "KEY-12345678", Sensitivity::Credential),
            ("GITHUB_PAT", "ghp_a1b2c3d4", Sensitivity::Credential),
        ] {
            assert_eq!(classify_value(name, value), expected, "{name}");
        }
    }

    #[test]
    fn weak_credential_is_masked_only_where_it_is_labelled() {
        let secrets = Secrets::from_named_values(vec![("PGPASSWORD".into(), "postgres".into())]);
        let mut result = json!({
            "databases": ["postgres", "postgresql"],
            "password": "postgres",
            "url": "postgres://ann:postgres@db/postgres",
            "log": "user=postgres password=postgres",
        });
        secrets.scrub(&mut result);
        let expected = json!({
            "databases": ["postgres", "postgresql"],
            "password": "***",
            "url": "postgres://ann:***@db/postgres",
            "log": "user=postgres password=***",
        });
        assert_eq!(result, expected);
    }
}
