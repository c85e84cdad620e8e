//! From a command or a plain thread into asynchronous code.

use anyhow::Result;

/// For a thread that has no runtime. A name lookup that hangs is not waited for.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = executor.block_on(work);
    executor.shutdown_background();
    outcome
}
