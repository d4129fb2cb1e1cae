//! Caches one answer from the master. The longer the answer took, the longer it is kept.

use std::sync::Arc;
use std::time::{Duration, Instant};

use offerd_client::Error;
use tokio::sync::Mutex;

const AT_LEAST: Duration = Duration::from_secs(1);
/// An answer is kept this many times as long as it took, so it costs at most a tenth of the
/// master's time.
const PAUSE_FACTOR: u32 = 9;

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
        *kept =
            Some((value.clone(), Instant::now() + AT_LEAST.max(started.elapsed() * PAUSE_FACTOR)));
        Ok(value)
    }

    pub(crate) async fn clear(&self) {
        self.0.lock().await.take();
    }
}
