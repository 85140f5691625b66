use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::{Name, Usd};

/// A limit on what each user, or each tenant, spends on models.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub per: Payer,
    /// By the calendar, in UTC.
    pub period: Span,
    pub max_cost_usd: Usd,
    /// Only for this tenant, in place of the general budget of the same kind.
    pub tenant: Option<Name>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Payer {
    User,
    Tenant,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    Day,
    Month,
}

impl super::Settings {
    /// The budgets that a run of this tenant, with or without a user, spends from.
    pub fn budgets_for(&self, tenant: &str, has_user: bool) -> impl Iterator<Item = &Budget> {
        let is_own = move |budget: &Budget| budget.tenant.as_deref() == Some(tenant);
        let is_replaced = move |general: &Budget| {
            self.budgets.iter().any(|own| is_own(own) && (own.per, own.period) == (general.per, general.period))
        };
        let applying = self
            .budgets
            .iter()
            .filter(move |budget| is_own(budget) || (budget.tenant.is_none() && !is_replaced(budget)));
        applying.filter(move |budget| has_user || budget.per == Payer::Tenant)
    }
}
