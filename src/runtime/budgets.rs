//! The budgets of users and tenants, which all replicas spend from.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Runtime;
use super::loaded::Effort;
use crate::engine::Reservation;
use crate::journal::{CallError, Fate, Outcome, Shortfall};
use crate::store::{Account, Balance, Hold, StoreError, ThreadName};
use crate::value::Name;

/// A tenant's reservations would queue for its lock in the store anyway. Here they do so without taking every connection.
#[derive(Default)]
pub struct TenantLines(parking_lot::Mutex<HashMap<Name, Weak<Mutex<()>>>>);

impl TenantLines {
    fn turn(&self, tenant: &str) -> impl Future<Output = OwnedMutexGuard<()>> + use<> {
        let mut lines = self.0.lock();
        let line = lines.get(tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let line = Arc::default();
            lines.retain(|_, line| line.strong_count() > 0);
            lines.insert(tenant.into(), Arc::downgrade(&line));
            line
        });
        line.lock_owned()
    }
}

impl Runtime {
    /// Where a tenant, and one of its users, stand with each of their budgets.
    pub async fn balances(&self, tenant: &str, user_id: Option<&str>) -> Result<Vec<(String, Balance)>, StoreError> {
        let (names, accounts) = self.project().settings.list_accounts(tenant, user_id);
        Ok(names.into_iter().zip(self.reserve_in_turn(tenant, &accounts, None).await?).collect())
    }

    async fn reserve_in_turn(
        &self,
        tenant: &str,
        accounts: &[Account],
        hold: Option<&Hold<'_>>,
    ) -> Result<Vec<Balance>, StoreError> {
        let _turn = self.reserving.turn(tenant).await;
        self.store.reserve(tenant, accounts, hold).await
    }

    pub(super) async fn reserve(
        &self,
        thread: &ThreadName,
        user_id: &Option<Name>,
        Reservation { id, amount, raise }: Reservation,
    ) -> Outcome {
        let (names, mut accounts) = self.project().settings.list_accounts(&thread.tenant, user_id.as_deref());
        for (name, account) in names.iter().zip(&mut accounts) {
            account.raise_to = raise.as_ref().filter(|(raised, _)| raised == name).map(|(_, limit)| *limit);
        }
        let hold = Hold { id, thread, user_id: user_id.as_deref().unwrap_or_default(), amount };
        let balances =
            match Effort::Endless.spend(|| self.reserve_in_turn(&thread.tenant, &accounts, Some(&hold))).await {
                Ok(balances) => balances,
                Err(error) => {
                    tracing::error!(%error, "a budget could not be reserved");
                    return CallError::new(Fate::Refused, "store_error", "the database rejected the reservation")
                        .into();
                }
            };
        let short = names.into_iter().zip(balances).filter(|(_, balance)| !balance.admits(amount));
        let shortfalls = short.map(|(budget, Balance { limit, spent, reserved })| Shortfall {
            budget,
            max_cost_usd: limit,
            spent_usd: spent,
            reserved_usd: reserved,
            next_call_usd: amount,
        });
        shortfalls
            .min_by_key(Shortfall::may_pass)
            .map_or(Outcome::Value(Arc::default()), |shortfall| Outcome::Short(Arc::new(shortfall)))
    }
}
