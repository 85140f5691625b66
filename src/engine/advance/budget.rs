//! Holds a call until every budget has room for its worst case.

use std::task::{Poll, ready};
use std::time::Duration;

use serde_json::json;
use uuid::Uuid;

use super::{Advance, Frame, Progress};
use crate::engine::fold::{Call, Funds};
use crate::engine::{ModelRequest, Reservation, Work};
use crate::journal::{Callee, Failure, Interrupt, InterruptKind, Shortfall, Site};
use crate::value::{Name, Period, Usd};

/// Under a budget a reply needs a limit, or its cost would have none.
const BUDGETED_OUTPUT_TOKENS: u32 = 4096;
/// How soon to ask again for money that other runs' calls are holding.
const ASK_AGAIN: Period = Period(Duration::from_millis(500));

impl Advance<'_, '_> {
    /// Ready once every budget has room for the call's worst case: with that amount, and its hold.
    pub(super) fn fund(
        &mut self,
        frame: &Frame,
        site: &Site,
        record: &Call,
        request: &mut ModelRequest,
    ) -> Progress<(Option<Usd>, Option<Uuid>)> {
        let has_shared_budgets = self.turn.world.has_budgets(self.turn.thread.user_id.is_some());
        if !has_shared_budgets && self.run().list_budgets(&site.path, Usd::default()).next().is_none() {
            return Poll::Ready(Ok((None, None)));
        }
        request.is_budgeted = true;
        request.max_output_tokens.get_or_insert(BUDGETED_OUTPUT_TOKENS);
        let alias = &request.alias;
        let unpriced = || {
            Failure::new(
                "unpriced_model",
                format!("the model `{alias}` has no `price`, so it cannot be kept within a budget"),
            )
        };
        let worst = self.turn.world.most_cost(alias, request.most_usage()).ok_or_else(unpriced)?;

        ready!(self.check_run_budgets(frame, site, alias, worst))?;
        match &record.funds {
            _ if !has_shared_budgets => Poll::Ready(Ok((Some(worst), None))),
            Funds::Held(id) => Poll::Ready(Ok((Some(worst), Some(*id)))),
            Funds::Short(shortfall) if shortfall.may_pass() => self.set_timer(site.clone(), ASK_AGAIN),
            Funds::Short(shortfall) => self.fall_short(frame, site, alias, shortfall),
            Funds::Unasked { raise } => {
                let id = self.run().derive_id(&site.path, format_args!("hold {} {}", site.call, record.charges));
                let reservation = Reservation { id, amount: worst, raise: raise.clone() };
                self.send(
                    frame,
                    site.clone(),
                    Callee::Budget { alias: alias.clone(), hold: id },
                    None,
                    Work::Reserve(reservation),
                )
            }
        }
    }

    /// Ready once `worst_usd` fits the budgets of the run and of each child workflow that encloses `site`.
    pub(super) fn check_run_budgets(
        &mut self,
        frame: &Frame,
        site: &Site,
        alias: &Name,
        worst_usd: Usd,
    ) -> Progress<()> {
        let budgets: Vec<_> = self.run().list_budgets(&site.path, worst_usd).collect();
        if let Some(exhausted) = budgets.iter().find(|budget| !budget.may_pass()) {
            return self.fall_short(frame, site, alias, exhausted);
        }
        // Calls in flight usually release most of their reservations, so the call waits for them.
        let required_usd = worst_usd + self.sum_embedding_reservations();
        let has_room =
            budgets.iter().all(|budget| budget.spent_usd + budget.reserved_usd + required_usd <= budget.max_cost_usd);
        if has_room { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn fall_short<T>(&mut self, frame: &Frame, site: &Site, alias: &Name, shortfall: &Shortfall) -> Progress<T> {
        let Shortfall { budget, max_cost_usd, spent_usd, next_call_usd, .. } = shortfall;
        let message = format!(
            "{spent_usd} USD of the budget of {max_cost_usd} ({budget}) is spent, and the next call to `{alias}` could cost {next_call_usd}"
        );
        self.escalate_anew(
            frame,
            Failure::new("budget", message),
            Interrupt { details: json!(shortfall), ..self.interrupt(site.clone(), InterruptKind::Budget) },
        )
    }
}
