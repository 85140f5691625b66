//! Keeps embedding calls within the budgets of the run, the user and the tenant.
//!
//! The maximum cost is prepaid before the call and corrected after it. A hold would not do: it lapses with its
//! thread, and a search over HTTP has none. After a crash the maximum stays counted, as the call may have been billed.

use jiff::Timestamp;

use super::{Asker, Library};
use crate::journal::Usage;
use crate::value::{Name, Usd};

/// Covers the special tokens that a tokenizer adds to each input.
const FRAMING_TOKENS: u64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    #[error("the call to `{alias}` could cost {required} USD, but the remaining budget is {available} USD")]
    Exhausted { alias: Name, required: Usd, available: Usd },
    #[error("the embedding model `{0}` has no `price`, so it cannot be kept within a budget")]
    Unpriced(Name),
}

/// An amount that the user's and the tenant's budgets count as spent until the real cost is known.
pub struct Prepayment {
    amount: Usd,
    paid_at: Timestamp,
}

impl Library {
    /// Truncates `inputs` to what every budget can pay for. Fails if that excludes the first input.
    pub(super) async fn fit_to_budgets(&self, asker: &mut Asker, inputs: &mut Vec<String>) -> anyhow::Result<()> {
        let settings = &self.project.settings;
        let Some(alias) = settings.embeddings.as_ref().and_then(|embeddings| embeddings.model.as_ref()) else {
            return Ok(());
        };
        let (_, accounts) = settings.list_accounts(&asker.tenant, asker.user_id.as_deref());
        if accounts.is_empty() && asker.max_cost_usd.is_none() {
            return Ok(());
        }

        let mut usage = Usage::default();
        let mut cumulative_costs = Vec::new();
        for input in inputs.iter() {
            // No token is shorter than one byte.
            usage.input_tokens += input.len() as u64 + FRAMING_TOKENS;
            let cost = settings.models[alias].most_cost(usage);
            cumulative_costs.push(cost.ok_or_else(|| BudgetError::Unpriced(alias.clone()))?);
        }

        let total = cumulative_costs.last().copied().unwrap_or_default();
        let mut available = asker.max_cost_usd.map_or(total, |limit| limit.min(total));
        if !accounts.is_empty() {
            let paid_at = Timestamp::now();
            let user_id = asker.user_id.as_deref().unwrap_or_default();
            let amount = self.store.prepay(&asker.tenant, user_id, &accounts, available, paid_at).await?;
            asker.prepayment = Some(Prepayment { amount, paid_at });
            available = available.min(amount);
        }
        inputs.truncate(cumulative_costs.partition_point(|cost| *cost <= available));
        if inputs.is_empty() {
            return Err(
                BudgetError::Exhausted { alias: alias.clone(), required: cumulative_costs[0], available }.into()
            );
        }
        Ok(())
    }

    /// Replaces the prepaid amount with the call's cost, unless that is unknown.
    pub(super) async fn settle_prepayment(&self, asker: &mut Asker) {
        let Some(Prepayment { amount, paid_at }) = asker.prepayment.take() else { return };
        let cost = asker.charge.map_or_default(|charge| charge.usd.unwrap_or(amount));
        let user_id = asker.user_id.as_deref().unwrap_or_default();
        if cost != amount
            && let Err(error) = self.store.correct_prepayment(&asker.tenant, user_id, amount, cost, paid_at).await
        {
            tracing::warn!(%error, tenant = &*asker.tenant, prepaid = %amount, %cost, "an embedding's prepayment could not be corrected");
        }
    }
}
