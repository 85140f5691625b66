//! Detects a background task that has died. A replica without one would look healthy and leave its work undone.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("the background task `{task_name}` stopped unexpectedly")]
pub struct TaskFailure {
    task_name: &'static str,
}

#[derive(Clone)]
pub struct Supervisor {
    failure: watch::Sender<Option<TaskFailure>>,
    draining: CancellationToken,
}

impl Supervisor {
    pub fn new(draining: CancellationToken) -> Self {
        Self { failure: watch::Sender::new(None), draining }
    }

    /// Wraps `task` so that a panic, or a return before the drain, is recorded as a failure.
    pub fn supervise_task<F: Future>(&self, task_name: &'static str, task: F) -> impl Future<Output = ()> + use<F> {
        let Self { failure, draining } = self.clone();
        async move {
            let has_panicked = AssertUnwindSafe(task).catch_unwind().await.is_err();
            if has_panicked || !draining.is_cancelled() {
                tracing::error!(task_name, has_panicked, "a background task stopped unexpectedly");
                // The first failure is the cause of any later one.
                failure.send_modify(|first| *first = first.or(Some(TaskFailure { task_name })));
            }
        }
    }

    pub fn get_failure(&self) -> Option<TaskFailure> {
        *self.failure.borrow()
    }

    pub async fn wait_for_failure(&self) -> TaskFailure {
        let mut receiver = self.failure.subscribe();
        let failure = *receiver.wait_for(Option::is_some).await.expect("`self` holds the sender");
        failure.expect("the predicate matched `Some`")
    }
}

/// Logs a repeated operation when it starts and stops failing, instead of at every attempt.
#[derive(Default)]
pub struct FailureLog {
    is_failing: bool,
}

impl FailureLog {
    pub fn record_result<T>(&mut self, operation: &str, result: &Result<T, impl std::fmt::Display>) {
        match result {
            Err(error) if !self.is_failing => tracing::error!(%error, "{operation} failed, and will be tried again"),
            Ok(_) if self.is_failing => tracing::info!("{operation} works again"),
            _ => {}
        }
        self.is_failing = result.is_err();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_return_is_a_failure_only_before_the_drain() {
        let draining = CancellationToken::new();
        let running_supervisor = Supervisor::new(CancellationToken::new());
        let draining_supervisor = Supervisor::new(draining.clone());
        draining.cancel();

        for supervisor in [&running_supervisor, &draining_supervisor] {
            supervisor.supervise_task("first", async {}).await;
            supervisor.supervise_task("second", async {}).await;
        }
        assert_eq!(running_supervisor.wait_for_failure().await, TaskFailure { task_name: "first" });
        assert_eq!(draining_supervisor.get_failure(), None);
    }
}
