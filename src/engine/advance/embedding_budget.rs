//! Gives each embedding call a part of the budgets of its run and of the enclosing child workflows.
//!
//! The engine does not know which memories a recall will embed. So each call in flight reserves the price of a fixed
//! token count, and the retrieval library truncates its batch to the amount that it is given.

use std::task::Poll;

use super::Advance;
use crate::engine::Turn;
use crate::journal::{Callee, Retrieval, Site, Usage};
use crate::value::Usd;

const RESERVED_TOKENS: u64 = 32_000;

impl Turn<'_> {
    pub(in crate::engine) fn may_embed(&self, callee: &Callee) -> bool {
        match callee {
            Callee::Retrieval(kind) => *kind != Retrieval::Remember,
            Callee::Tool(tool) => self.world.tool(tool).is_some_and(|tool| tool.embeds),
            _ => false,
        }
    }

    /// Returns the amount that the call reserves, or `None` if it embeds nothing billable or is under no budget.
    pub(in crate::engine) fn get_embedding_reservation(&self, site: &Site, callee: &Callee) -> Option<Usd> {
        if !self.may_embed(callee) {
            return None;
        }
        self.thread.current()?.list_budgets(&site.path, Usd::default()).next()?;
        let usage = Usage { input_tokens: RESERVED_TOKENS, ..Usage::default() };
        // Without a price, the library rejects the call.
        Some(self.world.most_cost(&self.world.embedder()?.alias, usage).unwrap_or_default())
    }
}

impl Advance<'_, '_> {
    pub(super) fn sum_embedding_reservations(&self) -> Usd {
        let flights = self.run().flights.iter();
        let reservations = flights.filter_map(|(site, callee)| self.turn.get_embedding_reservation(site, callee));
        reservations.fold(Usd::default(), |sum, amount| sum + amount)
    }

    /// Ready with the most that the call may spend on embeddings, or with `None` if no budget limits that. Pending
    /// while calls in flight reserve money that it may need.
    pub(super) fn allocate_embedding_budget(&self, site: &Site, callee: &Callee) -> Poll<Option<Usd>> {
        let Some(mut allowance) = self.turn.get_embedding_reservation(site, callee) else { return Poll::Ready(None) };
        let embedding_reservations = self.sum_embedding_reservations();
        for budget in self.run().list_budgets(&site.path, allowance) {
            let reserved_usd = budget.reserved_usd + embedding_reservations;
            let available = Usd::from_nanos(budget.max_cost_usd.nanos() - (budget.spent_usd + reserved_usd).nanos());
            if available < allowance && reserved_usd > Usd::default() {
                return Poll::Pending;
            }
            allowance = allowance.min(available);
        }
        Poll::Ready(Some(allowance))
    }
}
