//! Prometheus metrics. `docs/monitoring.md` lists them.
//!
//! A scrape reads the cluster page by page, as a listing does. So nothing has to be counted on the path
//! of a launch.

mod leader;
mod metric_set;

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use offerd_model::VERSION;
use prometheus::TEXT_FORMAT;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};

pub(crate) use self::leader::LeaderMetrics;
use crate::tls::Certificate;

/// Serves `/metrics` until the future is dropped. `leader` has the last term in which this master led.
pub(crate) async fn serve(
    listener: TcpListener,
    leader: watch::Receiver<Option<LeaderMetrics>>,
    certificate: Option<Arc<Certificate>>,
) {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving metrics");
    }
    let one_at_a_time = Arc::new(Mutex::new(()));
    let respond = move || async move {
        let _scraping = one_at_a_time.lock().await;
        let leader = leader.borrow().clone();
        ([(CONTENT_TYPE, TEXT_FORMAT)], scrape(leader, certificate.as_deref()).await)
    };
    let router = axum::Router::new().route("/metrics", axum::routing::get(respond));
    match offerd_http::serve(listener, router).await {}
}

async fn scrape(leader: Option<LeaderMetrics>, certificate: Option<&Certificate>) -> String {
    let of_leader = match leader {
        Some(leader) => leader.collect().await.ok(),
        None => None,
    };
    let leads = of_leader.is_some();
    let is_expiring = certificate.is_some_and(Certificate::is_expiring);
    let mut metrics = of_leader.unwrap_or_default();
    metrics.add("build_info", "The master's release.", &[("version", VERSION)], 1.0);
    metrics.add(
        "leader",
        "1 if this master leads. Only then has it figures of the cluster.",
        &[],
        leads.into(),
    );
    metrics.add(
        "certificate_expiring",
        "1 if its certificate expires within 14 days.",
        &[],
        is_expiring.into(),
    );
    metrics.into_text()
}
