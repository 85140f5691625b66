//! Runs scripts on threads of their own, so that a runaway one holds up nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Semaphore, oneshot};

use crate::journal::{CallError, Fate};
use crate::script::{Error, Script};
use crate::template::Value;
use crate::value::{Json, Period};

pub struct Scripts(Semaphore);

/// Stops the script when its outcome is no longer wanted: at its time limit, or at a cancel.
struct Leash(Arc<AtomicBool>);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Default for Scripts {
    fn default() -> Self {
        Self(Semaphore::new(64))
    }
}

impl Scripts {
    pub async fn run(&self, script: Script, variables: Value, limit: Period) -> Result<Json, CallError> {
        let failed = |code, cause| CallError::new(Fate::Refused, code, format!("the script failed: {cause}"));
        let _slot = self.0.acquire().await;
        let (leash, (sender, result)) = (Leash(Arc::default()), oneshot::channel());
        let stop = leash.0.clone();
        let work = move || {
            // On Linux a priority belongs to the thread, so the server's own threads come first.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
            let _ = sender.send(script.run(variables, stop));
        };
        std::thread::Builder::new()
            .name("script".into())
            .spawn(work)
            .map_err(|error| failed("script_error", error.to_string()))?;
        match tokio::time::timeout(limit.0, result).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(Error::Thrown(cause)))) => Err(failed("script_error", cause)),
            Ok(Ok(Err(Error::Limit(cause)))) => Err(failed("script_limit", cause)),
            Ok(Err(_)) => Err(failed("script_error", "its thread ended".into())),
            Err(_) => Err(failed("script_limit", format!("it passed the time limit of {limit}"))),
        }
    }
}
