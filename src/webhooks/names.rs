//! Deliveries are stored under their webhook's name. A webhook without a `name` keeps its generated one when its URL
//! is corrected: it is recognised among the webhooks of the previous start by its URL, or else by its secret.

use serde::{Deserialize, Serialize};

use crate::settings::Webhook;
use crate::store::{DeliveryFilter, Store, StoreError};
use crate::value::{Name, short_digest};

const REGISTRY_MARK: &str = "webhooks";

/// Holds digests only, because a URL and a secret are never stored.
#[derive(Serialize, Deserialize)]
struct Registration {
    tenant: Name,
    name: Name,
    has_generated_name: bool,
    url_digest: String,
    /// Empty if the webhook is known only from its deliveries.
    secret_digests: Vec<String>,
}

impl Registration {
    fn from_webhook(webhook: &Webhook) -> Self {
        Self {
            tenant: webhook.tenant(),
            name: webhook.name(),
            has_generated_name: webhook.name.is_none(),
            url_digest: webhook.compute_url_digest(),
            secret_digests: webhook.list_signing_keys().map(|key| short_digest(key, 8)).collect(),
        }
    }

    fn from_delivery((tenant, name): (String, String)) -> Self {
        Self {
            has_generated_name: name.len() == 2 * Webhook::URL_DIGEST_BYTES && hex::decode(&name).is_ok(),
            tenant: tenant.into(),
            name: name.as_str().into(),
            url_digest: name,
            secret_digests: Vec::new(),
        }
    }

    /// Lower is stronger. `None` if `self` is a different webhook.
    fn rank_predecessor(&self, previous: &Self) -> Option<u8> {
        if self.tenant != previous.tenant {
            None
        } else if !previous.has_generated_name {
            (self.name == previous.name).then_some(0)
        } else if self.url_digest == previous.url_digest {
            Some(1)
        } else if self.secret_digests.iter().any(|digest| previous.secret_digests.contains(digest)) {
            Some(2)
        } else {
            None
        }
    }
}

/// Sets the `name` of every webhook, and makes the pending deliveries of one whose URL has changed due at once.
pub async fn assign_names(webhooks: &mut [Webhook], store: &Store) -> Result<(), StoreError> {
    let previous = load_registrations(webhooks, store).await?;
    let mut current: Vec<_> = webhooks.iter().map(Registration::from_webhook).collect();
    let predecessors = match_predecessors(&current, &previous);
    resolve_generated_names(&mut current, &predecessors);
    for (registration, predecessor) in current.iter().zip(predecessors) {
        if let Some(old) = predecessor
            && (old.name != registration.name || old.url_digest != registration.url_digest)
        {
            store.reassign_deliveries(&registration.tenant, &old.name, &registration.name).await?;
        }
    }
    for (webhook, registration) in webhooks.iter_mut().zip(&current) {
        webhook.name = Some(registration.name.clone());
    }
    store.set_mark_value(REGISTRY_MARK, &serde_json::to_string(&current).expect("registrations are plain data")).await
}

async fn load_registrations(webhooks: &[Webhook], store: &Store) -> Result<Vec<Registration>, StoreError> {
    let registry = store.get_mark_value(REGISTRY_MARK).await?;
    match registry.and_then(|registry| serde_json::from_str(&registry).ok()) {
        Some(registrations) => Ok(registrations),
        None => infer_registrations(webhooks, store).await,
    }
}

/// Before the first registry is stored, the previous webhooks are known only from their deliveries.
async fn infer_registrations(webhooks: &[Webhook], store: &Store) -> Result<Vec<Registration>, StoreError> {
    let mut names = store.list_pending_webhooks().await?;
    // One that has its own deliveries is no corrected webhook, and must not receive those of a removed one.
    for webhook in webhooks {
        let entry = (webhook.tenant().to_string(), webhook.name().to_string());
        let filter = DeliveryFilter { webhook: Some(&entry.1), ..DeliveryFilter::default() };
        if !names.contains(&entry) && !store.deliveries(&entry.0, &filter, 1).await?.is_empty() {
            names.push(entry);
        }
    }
    Ok(names.into_iter().map(Registration::from_delivery).collect())
}

/// Pairs one to one, strongest match first and otherwise in file order.
fn match_predecessors<'a>(current: &[Registration], previous: &'a [Registration]) -> Vec<Option<&'a Registration>> {
    let mut predecessors = vec![None; current.len()];
    let mut unmatched: Vec<_> = previous.iter().collect();
    for rank in 0..=2 {
        for (registration, predecessor) in current.iter().zip(&mut predecessors) {
            if predecessor.is_none() {
                let index = unmatched.iter().position(|old| registration.rank_predecessor(old) == Some(rank));
                *predecessor = index.map(|index| unmatched.remove(index));
            }
        }
    }
    // Without a recorded secret, the only evidence is that exactly one of the tenant's webhooks is unaccounted for.
    for old in unmatched.into_iter().filter(|old| old.has_generated_name && old.secret_digests.is_empty()) {
        let candidates: Vec<_> = (0..current.len())
            .filter(|&index| predecessors[index].is_none() && current[index].tenant == old.tenant)
            .collect();
        if let [index] = candidates[..] {
            predecessors[index] = Some(old);
        }
    }
    predecessors
}

fn resolve_generated_names(current: &mut [Registration], predecessors: &[Option<&Registration>]) {
    for (registration, predecessor) in current.iter_mut().zip(predecessors) {
        if !registration.has_generated_name {
            continue;
        }
        if let Some(old) = predecessor {
            registration.name = old.name.clone();
            continue;
        }
        // A new webhook can have the URL from which another one's name was once generated.
        while predecessors
            .iter()
            .flatten()
            .any(|old| old.tenant == registration.tenant && old.name == registration.name)
        {
            registration.name = short_digest(&*registration.name, Webhook::URL_DIGEST_BYTES).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_registration(tenant: &str, url: &str, secret: &str) -> Registration {
        Registration {
            tenant: tenant.into(),
            name: url.into(),
            has_generated_name: true,
            url_digest: url.into(),
            secret_digests: vec![secret.into()],
        }
    }

    fn resolve_names(mut current: Vec<Registration>, previous: &[Registration]) -> Vec<String> {
        let predecessors = match_predecessors(&current, previous);
        resolve_generated_names(&mut current, &predecessors);
        current.iter().map(|registration| registration.name.to_string()).collect()
    }

    #[test]
    fn a_webhook_is_recognised_by_its_url_before_its_secret() {
        let previous = [create_registration("", "kept", "shared"), create_registration("", "typo", "shared")];
        let current = vec![
            create_registration("", "added", "other"),
            create_registration("acme", "foreign", "shared"),
            create_registration("", "corrected", "shared"),
            create_registration("", "kept", "rotated"),
        ];
        assert_eq!(resolve_names(current, &previous), ["added", "foreign", "typo", "kept"]);
    }

    #[test]
    fn a_new_webhook_never_takes_an_inherited_name() {
        let previous = [Registration { name: "first".into(), ..create_registration("", "second", "one") }];
        let current = vec![create_registration("", "first", "two"), create_registration("", "second", "one")];
        assert_eq!(resolve_names(current, &previous), [short_digest("first", 6), "first".into()]);
    }

    #[test]
    fn deliveries_without_a_registration_follow_only_an_unambiguous_webhook() {
        let previous = [Registration::from_delivery((String::new(), "0123456789ab".into()))];
        assert_eq!(resolve_names(vec![create_registration("", "a", "one")], &previous), ["0123456789ab"]);
        let ambiguous = vec![create_registration("", "a", "one"), create_registration("", "b", "two")];
        assert_eq!(resolve_names(ambiguous, &previous), ["a", "b"]);
    }
}
