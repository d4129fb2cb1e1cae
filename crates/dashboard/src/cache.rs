//! An answer of the master's that serves for a while: the longer it took, the longer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offerd_client::Error;
use tokio::sync::Mutex;

const AT_LEAST: Duration = Duration::from_secs(1);
/// So one answer keeps the master busy for a tenth of the time at most.
const REST: u32 = 9;

#[derive(Debug)]
pub(crate) struct Cache<T>(Mutex<Option<(Arc<T>, Instant)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    pub(crate) async fn get(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<Arc<T>, Error> {
        let mut kept = self.0.lock().await;
        let started = Instant::now();
        if let Some((value, _)) = kept.as_ref().filter(|(_, until)| started < *until) {
            return Ok(value.clone());
        }
        let value = Arc::new(read.await?);
        *kept = Some((value.clone(), Instant::now() + AT_LEAST.max(started.elapsed() * REST)));
        Ok(value)
    }

    pub(crate) async fn clear(&self) {
        self.0.lock().await.take();
    }
}
