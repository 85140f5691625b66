//! One call to a model: within the budgets and the model's cap on calls, and on to its fallback if it fails.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::wait::consent;
use super::{Advance, Frame, Progress};
use crate::engine::fold::{Rejection, Stage};
use crate::engine::{ModelRequest, ModelSpec, Work};
use crate::journal::{CallError, Callee, Failure, Fate, Outcome, Reply, Site};
use crate::value::Name;

impl Advance<'_, '_> {
    /// `request` is asked only when the call is about to be sent.
    pub(super) fn model(
        &mut self,
        frame: &Frame,
        site: Site,
        alias: &Name,
        request: impl FnOnce() -> Result<ModelRequest, Failure>,
    ) -> Progress<Arc<Reply>> {
        self.call_model(frame, site, alias, |_, rejections| match rejections.last() {
            Some(rejection) => Err(convert_rejection(rejection)),
            None => request(),
        })
    }

    /// `build_request` gets the alias to call, and the errors with which that model has rejected this call so far.
    /// After a rejection, it must return a smaller request or fail. A fallback is tried first, with the whole request.
    pub(super) fn call_model(
        &mut self,
        frame: &Frame,
        site: Site,
        alias: &Name,
        build_request: impl FnOnce(&Name, &[Arc<CallError>]) -> Result<ModelRequest, Failure>,
    ) -> Progress<Arc<Reply>> {
        let record = self.call(&site);
        match (&record.stage, &record.outcome) {
            (Stage::Busy, _) => return Poll::Pending,
            (_, Some(Outcome::Reply(reply))) => return Poll::Ready(Ok(reply.clone())),
            (Stage::Answered(_, answer), _) => consent(answer)?,
            _ => {}
        }
        let mut alias = record.model.clone().unwrap_or_else(|| alias.clone());
        let mut spec = self.model_spec(&alias)?;
        if let Some(Outcome::Failed(error)) = &record.outcome {
            let retry =
                (!matches!(error.fate, Fate::Refused | Fate::Done)).then(|| frame.node.retry.unwrap_or(spec.retry));
            if let Err(failure) = ready!(self.back_off(&site, &record, error, retry)) {
                match spec.fallback.take() {
                    Some(fallback) => {
                        spec = self.model_spec(&fallback)?;
                        alias = fallback;
                    }
                    None if Rejection::classify(error).is_some() => {}
                    None => return Poll::Ready(Err(failure)),
                }
            }
        }
        let rejections = if record.model.as_ref() == Some(&alias) { record.rejections.as_slice() } else { &[] };
        let mut request = ModelRequest { alias: alias.clone(), ..build_request(&alias, rejections)? };
        request.max_output_tokens = request.max_output_tokens.or(spec.max_output_tokens);
        let (reserved, hold) = ready!(self.fund(frame, &site, &record, &mut request))?;
        if !self.turn.world.take_slot(&alias) {
            return self.send(frame, site, Callee::Slot(alias.clone()), None, Work::Slot(alias));
        }
        let is_summary = frame.node.has_memory() && self.run().tasks[&frame.path].briefing.is_none();
        self.send(
            frame,
            site,
            Callee::Model { alias, model: spec.model, reserved, hold, is_summary },
            None,
            Work::Model(request, hold),
        )
    }

    fn model_spec(&self, alias: &str) -> Result<ModelSpec, Failure> {
        self.turn
            .world
            .model(alias)
            .ok_or_else(|| Failure::new("unknown_model", format!("the settings no longer have a model `{alias}`")))
    }
}

pub fn convert_rejection(rejection: &CallError) -> Failure {
    Failure::new(&rejection.code, &rejection.message)
}
