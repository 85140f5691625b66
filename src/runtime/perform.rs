//! Carries out one effect of a thread.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::Runtime;
use super::feed::Feed;
use super::loaded::Effort;
use crate::actions::{Dispatch, Slot};
use crate::engine::{Effect, Finished, Work};
use crate::journal::{CallError, Fate, Outcome, Secrets, Trace};
use crate::retrieval::Asker;
use crate::store::ThreadName;
use crate::value::{Name, result_of};

/// What a call needs to know of its thread.
pub struct Origin {
    pub thread: ThreadName,
    pub user_id: Option<Name>,
    /// The end of the commit that announced the call.
    pub head: u64,
    pub feed: Arc<Feed>,
    pub trace: Option<Trace>,
    pub secrets: Secrets,
    pub streams_tokens: bool,
}

impl Runtime {
    /// A model call uses `slot`, and a wait for one returns it. Dropping the future stops the call.
    pub(super) async fn perform(
        self: &Arc<Self>,
        origin: Origin,
        effect: Effect,
        slot: Option<Slot>,
    ) -> (Finished, Option<Slot>) {
        if !matches!(effect.work, Work::Model(..)) {
            return self.carry_out(origin, effect, slot).await;
        }
        // A task of its own, so that each token does not wake the keeper and all that it waits for.
        let runtime = self.clone();
        let call = tokio::spawn(async move { runtime.carry_out(origin, effect, slot).await });
        result_of(AbortOnDropHandle::new(call)).await
    }

    async fn carry_out(&self, origin: Origin, effect: Effect, slot: Option<Slot>) -> (Finished, Option<Slot>) {
        let Origin { thread, user_id, head, feed, trace, secrets, streams_tokens } = origin;
        let Effect { run, site, timeout, mut work, max_embedding_usd, .. } = effect;
        if !secrets.is_empty()
            && let Err(error) = Box::pin(self.mask_memory(&mut work, &secrets)).await
        {
            let outcome = CallError::new(Fate::NotTaken, "store_unavailable", error.to_string()).into();
            return (Finished { run, site, outcome, charge: None }, None);
        }
        let (mut streamed, mut gained) = (0, None);
        let show = |offset, text: Option<&str>| {
            feed.token(run, &site.path, text);
            self.peers.relay(&thread, head, run, &site, offset, text);
        };
        let mut on_token = |text: &str| {
            if streams_tokens {
                show(streamed, Some(text));
                streamed += text.len();
            }
        };
        let hold = if let Work::Model(_, hold) = &work { *hold } else { None };
        let (outcome, charge) = match work {
            Work::Slot(alias) => {
                gained = self.actions.slots.next(alias).await;
                (Outcome::Value(Default::default()), None)
            }
            Work::Reserve(reservation) => (Box::pin(self.reserve(&thread, &user_id, reservation)).await, None),
            work => {
                let mut asker = Asker::new(thread.tenant.clone(), user_id, None);
                asker.max_cost_usd = max_embedding_usd;
                self.actions
                    .perform(
                        asker,
                        work,
                        timeout,
                        Dispatch { trace: trace.as_ref(), sensitive_values: &secrets, has_lease: &self.lease.watch() },
                        &mut on_token,
                    )
                    .await
            }
        };
        drop(slot);
        if let Some(hold) = hold.filter(|_| charge.is_none()) {
            // No cost record will settle it, and the run's own next call might wait for it for ever.
            let _ = Box::pin(Effort::Endless.spend(|| self.store.release(&thread.tenant, hold))).await;
        }
        if streamed > 0 && matches!(outcome, Outcome::Failed(_)) {
            show(streamed, None);
        }
        (Finished { run, site, outcome, charge }, gained)
    }
}
