use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinError;

/// Does a long computation where it stands, having handed this thread's other tasks to another. It
/// costs a thread switch, so it is for work that has already shown itself to be long.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// What a spawned task gives. Its panic goes on here.
pub async fn result_of<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The process is ending.
        Err(Err(_)) => std::future::pending().await,
    }
}
