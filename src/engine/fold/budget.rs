//! The budgets within a run: its own, and one for each call of a child workflow that sets `limits.max_cost_usd`.

use super::Run;
use crate::journal::{Interrupt, Path, Shortfall};
use crate::value::Usd;

impl Run {
    /// The balance of each budget that a call from the task at `path` counts against, innermost first.
    pub(in crate::engine) fn list_budgets(&self, path: &Path, next_call_usd: Usd) -> impl Iterator<Item = Shortfall> {
        list_enclosing_scopes(path).filter_map(move |scope_path| {
            let scope = &self.scopes[&scope_path];
            let max_cost_usd = scope.max_cost_usd?;
            let flights =
                self.flights.iter().filter(|(site, _)| scope_path.is_root() || scope_path.contains(&site.path));
            Some(Shortfall {
                budget: format_budget_name(&scope_path),
                max_cost_usd,
                spent_usd: scope.counted_usd,
                reserved_usd: flights.fold(Usd::default(), |sum, (_, callee)| sum + callee.reserved()),
                next_call_usd,
            })
        })
    }

    pub(super) fn charge_budgets(&mut self, path: &Path, amount: Usd) {
        for scope_path in list_enclosing_scopes(path) {
            let scope = self.scope(&scope_path);
            scope.counted_usd = scope.counted_usd + amount;
        }
    }

    /// Does nothing if the interrupt is about a user's or a tenant's budget, which the store holds.
    pub(super) fn raise_budget(&mut self, interrupt: &Interrupt, max_cost_usd: Usd) {
        let is_named = |scope_path: &Path| interrupt.details["budget"] == format_budget_name(scope_path);
        if let Some(scope_path) = list_enclosing_scopes(&interrupt.site.path).find(is_named) {
            self.scope(&scope_path).max_cost_usd = Some(max_cost_usd);
        }
    }
}

/// From the scope of the task at `path` out to the root.
pub(super) fn list_enclosing_scopes(path: &Path) -> impl Iterator<Item = Path> + use<> {
    std::iter::successors(Some(path.scope()), |scope| (!scope.is_root()).then(|| scope.scope()))
}

fn format_budget_name(scope_path: &Path) -> String {
    if scope_path.is_root() { Shortfall::RUN.into() } else { format!("child/{scope_path}") }
}
