//! Answers one request of one caller.

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ProgressToken, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use uuid::Uuid;

use super::answer;
use super::cancel::{Session, Start};
use super::tools::{self, STATUS, StatusArguments};
use crate::access::{Caller, Right};
use crate::adapters::new_thread_id;
use crate::api::extract::Body;
use crate::api::{Problem, Shared};
use crate::journal::Trace;
use crate::service::{Change, Error, RunRequest, Subscription};
use crate::value::{Json, JsonMap};
use crate::workflow::Workflow;

#[derive(Clone)]
pub struct Handler {
    pub api: Shared,
    pub caller: Caller,
    /// How long a call waits for its run to pause or end.
    pub wait: Duration,
    pub trace: Option<Trace>,
    /// From the header, which many clients cannot set for one call. Theirs is in `_meta`.
    pub idempotency_key: Option<String>,
    pub session: Option<Session>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("heddle", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let mut workflows = self.api.service.outlines_for_model(&self.caller);
        workflows.retain(|workflow| self.caller.has(Right::Run) && &*workflow.name != STATUS);
        let tools = workflows.iter().map(tools::of_workflow).chain([tools::of_status()]);
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call.input_responses.is_some() || call.request_state.is_some() {
            return Err(ErrorData::invalid_params("this server asks for no input: people decide elsewhere", None));
        }
        let arguments = call.arguments.unwrap_or_default();
        let work = async {
            if call.name == STATUS {
                return Ok(self.status(arguments).await);
            }
            let workflow = self.api.service.outline_for_model(&self.caller, &call.name);
            let workflow = workflow.map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
            Ok(self.run(&workflow, arguments, &context).await)
        };
        // A client that leaves ends the wait, and never the run.
        let left = || ErrorData::internal_error("the client has left", None);
        let result = context.ct.run_until_cancelled(work).await.ok_or_else(left)??;
        // The protocol has a cancel that comes after the answer ignored.
        self.session.iter().for_each(|session| drop(session.take(&context.id)));
        Ok(result.unwrap_or_else(answer::of_refusal).into())
    }
}

impl Handler {
    async fn status(&self, arguments: JsonMap) -> Result<CallToolResult, Problem> {
        let Body(StatusArguments { thread_id, wait }) = Body::of(arguments.into())?;
        let thread = self.api.service.thread(&self.caller, &thread_id)?;
        let run = thread.status(None, if wait { self.wait } else { Duration::ZERO }).await?;
        let workflow = self.api.service.outline(&self.caller, &run.workflow).ok();
        Ok(answer::of_run(run, workflow.as_ref()))
    }

    async fn run(
        &self,
        workflow: &Workflow,
        arguments: JsonMap,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, Problem> {
        let (thread_id, input) = tools::thread_and_input(workflow, arguments)?;
        let in_meta = context.meta.get("idempotencyKey").and_then(Json::as_str);
        let mut key = in_meta.map(String::from).or_else(|| self.idempotency_key.clone());
        let thread_id = thread_id.unwrap_or_else(|| new_thread_id(&self.caller, key.as_deref()));
        let thread = self.api.service.thread(&self.caller, &thread_id)?.within(self.trace.clone());
        let call = std::sync::Arc::new(());
        if let Some(session) = &self.session {
            let idempotency_key = key.get_or_insert_with(|| Uuid::new_v4().to_string()).clone();
            session.note(
                &context.id,
                Start { thread_id: thread_id.clone(), idempotency_key, call: std::sync::Arc::downgrade(&call) },
            );
        }
        let change = Change::Chat(RunRequest {
            workflow: workflow.name.to_string(),
            input: Some(input),
            user_id: None,
            metadata: None,
            max_cost_usd: None,
            if_busy: None,
        });
        let run = match context.meta.get_progress_token() {
            None => thread.change(change, key.as_deref(), self.wait).await?,
            Some(token) => {
                let subscription = thread.change_and_follow(change, key.as_deref()).await?;
                let mut progress = Progress { peer: &context.peer, token, run: None, told: 0 };
                // The run is durable by now, so however the following ends, its caller must learn of the thread.
                progress.tell(format!("thread {thread_id}")).await;
                let _ = tokio::time::timeout(self.wait, progress.follow(subscription)).await;
                thread.status(progress.run, Duration::ZERO).await?
            }
        };
        Ok(answer::of_run(run, Some(workflow)))
    }
}

/// Tells a client that asked for progress of each node as it starts.
struct Progress<'a> {
    peer: &'a Peer<RoleServer>,
    token: ProgressToken,
    run: Option<Uuid>,
    told: u32,
}

impl Progress<'_> {
    async fn follow(&mut self, mut subscription: Subscription) -> Result<(), Error> {
        let mut events = Vec::new();
        while subscription.next(|document, _| events.push(document())).await? {
            for event in events.drain(..) {
                self.run = self.run.or_else(|| event["run_id"].as_str()?.parse().ok());
                if let Some(path) = event["path"].as_str().filter(|_| event["type"] == "node.started") {
                    self.tell(path.into()).await;
                }
            }
        }
        Ok(())
    }

    async fn tell(&mut self, message: String) {
        self.told += 1;
        let progress = ProgressNotificationParam::new(self.token.clone(), self.told.into()).with_message(message);
        // It fails only if the client has left, which ends the call anyway.
        let _ = self.peer.notify_progress(progress).await;
    }
}
