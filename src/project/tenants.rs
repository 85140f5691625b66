//! Rejects a webhook or schedule of a tenant that has no callers. It would receive no event, or start runs that nobody
//! can see or approve. If the tenant may have a caller that `auth` does not list, that is only a warning.

use crate::settings::Settings;
use crate::yaml::{Environment, Place};

pub fn check_tenants(settings: &Settings, environment: &Environment, file: Place) {
    let Some(tenants) = list_caller_tenants(settings, file.at("auth")) else { return };
    // The library's `acting_as` can name any tenant. The key in `HEDDLE_API_KEY` has none.
    let is_embedded = environment.is_embedded || settings.tools.values().any(|tool| tool.rust.is_some());
    let has_environment_key = environment.get("HEDDLE_API_KEY").is_some();
    let check_tenant = |kind: &str, tenant: &str, entry: Place| {
        if tenants.contains(&Tenant::Named(tenant)) || (!tenant.is_empty() && tenants.contains(&Tenant::FromClaim)) {
            return;
        }
        let message = match tenant {
            "" => format!("this {kind} has no `tenant`, but every caller in `auth` has one"),
            _ => format!("no caller in `auth` has this {kind}'s tenant `{tenant}`"),
        };
        let hint = "give it the `tenant` of your keys, or add a key for its tenant to `auth`";
        if is_embedded || (has_environment_key && tenant.is_empty()) {
            entry.at("tenant").warn(message, hint);
        } else {
            entry.at("tenant").fault(message, hint);
        }
    };
    for (index, webhook) in settings.webhooks.iter().enumerate() {
        check_tenant("webhook", &webhook.tenant(), file.at("webhooks").item(index));
    }
    for (name, schedule) in &settings.schedules {
        check_tenant("schedule", schedule.tenant.as_deref().unwrap_or_default(), file.at("schedules").at(name));
    }
}

#[derive(PartialEq)]
enum Tenant<'a> {
    /// Empty for callers without a tenant.
    Named(&'a str),
    /// Any tenant that an identity provider's token names.
    FromClaim,
}

/// `None` if a tenant is unknown, as when `heddle check` runs without the variable that holds it.
fn list_caller_tenants<'a>(settings: &'a Settings, auth_place: Place) -> Option<Vec<Tenant<'a>>> {
    let Some(auth) = &settings.auth else { return (!auth_place.is_blank()).then(|| vec![Tenant::Named("")]) };
    let has_unknown_tenant = |section: &str, entry_count: usize| {
        let mut entries = (0..entry_count).map(|index| auth_place.at(section).item(index));
        entries.any(|entry| entry.at("tenant").is_blank() || entry.at("tenant_claim").is_blank())
    };
    if has_unknown_tenant("keys", auth.keys.len()) || has_unknown_tenant("oidc", auth.oidc.len()) {
        return None;
    }
    // A key that can only read the metrics neither starts nor sees runs.
    let keys = auth.keys.iter().filter(|key| key.roles.iter().any(|role| &**role != "monitor"));
    let key_tenants = keys.map(|key| Tenant::Named(key.tenant.as_deref().unwrap_or_default()));
    let provider_tenants = auth.oidc.iter().map(|provider| match provider.tenant_claim {
        Some(_) => Tenant::FromClaim,
        None => Tenant::Named(provider.tenant.as_deref().unwrap_or_default()),
    });
    Some(key_tenants.chain(provider_tenants).collect())
}
