//! Waiting: for a person, for a time, or for a call that is safe to repeat.

use std::sync::Arc;
use std::task::{Poll, ready};

use serde_json::json;

use super::{Advance, Frame, Progress, add_in_doubt_details};
use crate::engine::Work;
use crate::engine::fold::{Call, Stage};
use crate::engine::recovery::mark_as_restored;
use crate::journal::{
    Answer, CallError, Callee, Decision, Fact, Failure, Fate, Interrupt, InterruptKind, Outcome, Site,
};
use crate::script::Script;
use crate::value::{Json, Period};
use crate::workflow::{Approval, Retry};

impl Advance<'_, '_> {
    /// An interrupt with nothing filled in but what identifies it.
    pub(super) fn interrupt(&self, site: Site, kind: InterruptKind) -> Interrupt {
        Interrupt {
            id: self.run().derive_id(&site.path, format_args!("interrupt {} {}", site.call, self.call(&site).asked)),
            site,
            kind,
            at: self.turn.now,
            expires_at: None,
            roles: Vec::new(),
            title: None,
            details: Json::Null,
            form: None,
            call: None,
            risk: None,
        }
    }

    pub(super) fn raise<T>(&mut self, mut interrupt: Interrupt) -> Poll<T> {
        if let Some(restored_at) = self.turn.find_restore_time() {
            interrupt = mark_as_restored(interrupt, restored_at);
        }
        add_in_doubt_details(&mut interrupt, self.run(), self.plan);
        self.emit(Fact::Interrupted(Arc::new(interrupt)));
        Poll::Pending
    }

    /// Puts one question, and is ready with the answer unless that is a refusal.
    pub(super) fn ask(
        &mut self,
        site: Site,
        kind: InterruptKind,
        fill: impl FnOnce(Interrupt) -> Result<Interrupt, Failure>,
    ) -> Progress<Arc<Answer>> {
        match self.call(&site).stage {
            Stage::Busy => Poll::Pending,
            Stage::Answered(_, answer) => Poll::Ready(consent(&answer).map(|()| answer)),
            Stage::Idle | Stage::Woken => self.raise(fill(self.interrupt(site, kind))?),
        }
    }

    /// For trouble that an operator can mend: it goes to `on_error` if there is one, and else pauses.
    pub(super) fn escalate(
        &mut self,
        frame: &Frame,
        site: Site,
        kind: InterruptKind,
        trouble: Failure,
        fill: impl FnOnce(Interrupt) -> Interrupt,
    ) -> Progress<Arc<Answer>> {
        match self.call(&site).stage {
            Stage::Idle => self.escalate_anew(frame, trouble, fill(self.interrupt(site, kind))),
            _ => self.ask(site, kind, |blank| Ok(fill(blank))),
        }
    }

    pub(super) fn escalate_anew<T>(&mut self, frame: &Frame, trouble: Failure, interrupt: Interrupt) -> Progress<T> {
        if frame.node.on_error.is_some() {
            Poll::Ready(Err(trouble))
        } else {
            self.raise(Interrupt { title: Some(trouble.message), ..interrupt })
        }
    }

    pub(super) fn approval(&mut self, frame: &Frame, approval: &Approval) -> Progress<Json> {
        let context = frame.context();
        let answer = ready!(self.ask(frame.site(0), InterruptKind::Approval, |blank| {
            Ok(Interrupt {
                title: approval.title.as_ref().map(|title| title.text(&context)).transpose()?,
                details: approval.details.as_ref().map_or(Ok(Json::Null), |details| details.value(&context))?,
                form: approval.form.as_ref().map(|form| form.json().clone()),
                roles: approval.roles.clone(),
                expires_at: approval.expires_in.map(|period| period.after(blank.at)),
                ..blank
            })
        }))?;
        Poll::Ready(Ok(json!({ "value": answer.value, "comment": answer.comment, "by": answer.by })))
    }

    pub(super) fn sleep(&mut self, frame: &Frame, period: Period) -> Poll<Json> {
        match self.call(&frame.site(0)).stage {
            Stage::Idle => self.set_timer(frame.site(0), period),
            Stage::Woken => Poll::Ready(Json::Null),
            _ => Poll::Pending,
        }
    }

    pub(super) fn set_timer<T>(&mut self, site: Site, period: Period) -> Poll<T> {
        self.emit(Fact::TimerSet { site, until: period.after(self.turn.now) });
        Poll::Pending
    }

    /// For a failed call that is safe to repeat: ready with `Ok` when it is time to send it again.
    pub(super) fn back_off(
        &mut self,
        site: &Site,
        call: &Call,
        error: &CallError,
        retry: Option<Retry>,
    ) -> Progress<()> {
        if matches!(call.stage, Stage::Woken | Stage::Answered(..)) || error.fate == Fate::Lost {
            return Poll::Ready(Ok(()));
        }
        match retry.and_then(|retry| retry.wait_after(call.attempts)) {
            Some(wait) => self.set_timer(site.clone(), error.retry_after.unwrap_or(wait)),
            None => {
                let tries = call.attempts;
                let message =
                    if tries > 1 { format!("{} (tried {tries} times)", error.message) } else { error.message.clone() };
                Poll::Ready(Err(Failure { result: error.result.clone(), ..Failure::new(&error.code, message) }))
            }
        }
    }

    pub(super) fn script(&mut self, frame: &Frame, script: &Script) -> Progress<Json> {
        self.query(frame, frame.site(0), || {
            Ok((Callee::Script, None, Work::Script { script: script.clone(), variables: frame.context() }))
        })
    }

    /// A call that changes nothing outside Heddle and is safe to repeat, and so needs no gate.
    pub(super) fn query(
        &mut self,
        frame: &Frame,
        site: Site,
        prepare: impl FnOnce() -> Result<(Callee, Option<Arc<Json>>, Work), Failure>,
    ) -> Progress<Json> {
        let call = self.call(&site);
        match (&call.stage, &call.outcome) {
            (Stage::Busy, _) => return Poll::Pending,
            (_, Some(Outcome::Value(value))) => return Poll::Ready(Ok(Json::clone(value))),
            (_, Some(Outcome::Failed(error))) => {
                let retry = frame.node.retry.or((error.fate == Fate::NotTaken).then(Retry::default));
                ready!(self.back_off(&site, &call, error, retry))?
            }
            _ => {}
        }
        let (callee, args, work) = prepare()?;
        self.send(frame, site, callee, args, work)
    }
}

/// Turns a no, or a silence, into the failure that `on_reject` takes.
pub fn consent(answer: &Answer) -> Result<(), Failure> {
    let message = match (answer.decision, &answer.comment) {
        (Decision::Expire, _) => return Err(Failure::new(Failure::EXPIRED, "nobody decided in time")),
        (Decision::Reject, Some(comment)) => format!("rejected by `{}`: {comment}", answer.by),
        (Decision::Reject, None) => format!("rejected by `{}`", answer.by),
        _ => return Ok(()),
    };
    Err(Failure {
        by: Some(answer.by.clone()),
        comment: answer.comment.clone(),
        ..Failure::new(Failure::REJECTED, message)
    })
}
