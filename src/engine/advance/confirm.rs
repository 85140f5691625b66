//! The first step of a fork that starts past an approval. Its tasks ask again, and run nothing of their nodes.

use std::sync::Arc;
use std::task::{Poll, ready};

use serde::Serialize;
use serde_json::json;

use super::{Advance, Frame, Progress};
use crate::journal::{Fact, Failure, Interrupt, InterruptKind, Path, TaskEnd, mask_json};
use crate::state::{Reducer, State};
use crate::template::Data;
use crate::value::{Json, Name};

/// The `details` of a confirmation.
#[derive(Serialize)]
struct ForkDetails<'a> {
    forked_from: &'a Name,
    checkpoint: u64,
    by: &'a Name,
    /// The nodes that run once the fork is confirmed.
    next: Vec<&'a Name>,
    edits: Vec<EditDetails<'a>>,
    /// The fields that the node writes, which may hold the `value` of the earlier approval.
    state: State,
    /// The node's own `details`, or what it passes to its child workflow, from the fork's state.
    details: Option<Json>,
}

#[derive(Serialize)]
struct EditDetails<'a> {
    field: &'a Name,
    reducer: Reducer,
    value: &'a Json,
}

impl Advance<'_, '_> {
    /// Returns the `roles` of each interrupt to raise, if the task at `path` is an unfinished confirmation.
    pub(super) fn find_confirmations(&self, path: &Path) -> Option<Vec<Vec<Name>>> {
        let run = self.run();
        run.order.origin.as_ref()?;
        let trigger = run.root().schedule.due.iter().find(|trigger| *trigger.node == *path.as_str())?;
        let is_unfinished = run.tasks.get(path)?.failure.is_none();
        (is_unfinished && !trigger.confirmations.is_empty()).then(|| trigger.confirmations.clone())
    }

    pub(super) fn poll_confirmations(&mut self, path: &Path, role_lists: Vec<Vec<Name>>) {
        let frame = self.frame(path);
        let Poll::Ready(result) = self.request_confirmations(&frame, role_lists) else { return };
        // `on_reject` is not taken: a handled rejection would let the waiting nodes run.
        let error = result.err().map(|failure| Arc::new(Failure { node: Some(frame.name.clone()), ..failure }));
        self.emit(Fact::TaskEnded { path: path.clone(), end: Arc::new(TaskEnd { error, ..TaskEnd::default() }) });
        self.pending.push_back(path.parent());
    }

    fn request_confirmations(&mut self, frame: &Frame, role_lists: Vec<Vec<Name>>) -> Progress<()> {
        let approval = frame.node.approval.as_ref();
        // The templates may read values that this state lacks, and that must not prevent the confirmation.
        let title = approval.and_then(|approval| approval.title.as_ref()?.text(&frame.context()).ok());
        let title = title.unwrap_or_else(|| format!("Continue this fork past the approval in `{}`?", frame.name));
        let details = self.build_fork_details(frame);
        for (index, roles) in role_lists.into_iter().enumerate() {
            ready!(self.ask(frame.site(index), InterruptKind::Approval, |blank| {
                Ok(Interrupt {
                    title: Some(title.clone()),
                    details: details.clone(),
                    roles,
                    expires_at: approval.and_then(|approval| approval.expires_in).map(|period| period.after(blank.at)),
                    ..blank
                })
            }))?;
        }
        Poll::Ready(Ok(()))
    }

    fn build_fork_details(&self, frame: &Frame) -> Json {
        let run = self.run();
        let origin = run.order.origin.as_ref().expect("only a fork has confirmations");
        let mut state = run.root().state.clone();
        state.retain(|field| frame.node.writes().any(|(_, written, _)| **written == *field));
        let edits = origin.edits.iter().map(|edit| EditDetails {
            field: &edit.field,
            reducer: if edit.reset { Reducer::Replace } else { edit.reducer },
            value: &edit.value,
        });
        let render = |data: &Data| data.value(&frame.context()).ok();
        let own_details = frame.node.approval.as_ref().and_then(|approval| render(approval.details.as_ref()?));
        // A decider sees the interrupt unmasked, but the workflow's author did not choose to show them these two.
        let secrets = &self.turn.thread.secrets;
        let state = state.edited(|field, value| mask_json(secrets, field, value));
        let mut child_input = frame.node.input.as_ref().or(frame.node.args.as_ref()).and_then(render);
        if let Some(input) = &mut child_input {
            mask_json(secrets, "input", input);
        }
        json!(ForkDetails {
            forked_from: &origin.thread_id,
            checkpoint: origin.checkpoint,
            by: &run.order.by,
            next: run.root().schedule.waiting.iter().map(|trigger| &trigger.node).collect(),
            edits: edits.collect(),
            state,
            details: own_details.or(child_input),
        })
    }
}
