//! Fetches pages as the dashboard's script does. It draws nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{COOKIE, SET_COOKIE};
use tokio::time::{Instant, sleep};

const EVERY: Duration = Duration::from_secs(2);
const SOON: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Browser {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Browser {
    pub(super) async fn sign_in(url: &str, token: &str) -> Result<Self> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        let answer =
            http.post(format!("{url}sign-in")).body(format!("token={token}")).send().await?;
        let cookie =
            answer.headers().get(SET_COOKIE).context("the sign-in was refused")?.to_str()?;
        Ok(Self { http, url: url.into(), cookie: cookie.split(';').take(1).collect() })
    }

    /// The seconds until a page is there with all its parts.
    pub(super) async fn load(&self, link: &str) -> Result<f64> {
        let (started, mut is_refresh) = (Instant::now(), false);
        while self.fetch(link, is_refresh).await?.is_none() {
            ensure!(started.elapsed() < PATIENCE, "the page {link} does not load");
            sleep(SOON).await;
            is_refresh = true;
        }
        Ok(started.elapsed().as_secs_f64())
    }

    /// Returns the age of the figures at each refresh, in seconds.
    pub(super) async fn keep_open(&self, link: &str, time: Duration) -> Result<Vec<f64>> {
        let (until, mut ages) = (Instant::now() + time, Vec::new());
        sleep(EVERY.min(time / 4).mul_f64(fastrand::f64())).await;
        self.load(link).await?;
        while Instant::now() + EVERY < until {
            sleep(EVERY).await;
            ages.extend(self.fetch(link, true).await?);
        }
        Ok(ages)
    }

    /// The age of the page's figures in seconds, or `None` if it lacks a part.
    async fn fetch(&self, link: &str, is_refresh: bool) -> Result<Option<f64>> {
        let Some(page) = self.get(link, is_refresh).await? else { return Ok(None) };
        ensure!(!page.contains("class=\"problem\""), "a part of the page {link} has failed");
        if page.contains("<canvas") && self.get("agents.json", true).await?.is_none() {
            return Ok(None);
        }
        let millis = page
            .split_once("data-age=\"")
            .and_then(|(_, rest)| rest.split_once('"')?.0.parse().ok());
        Ok((!page.contains("pending\"")).then(|| millis.unwrap_or(0.0) / 1e3))
    }

    /// `None` while the dashboard waits for the master.
    async fn get(&self, link: &str, is_refresh: bool) -> Result<Option<String>> {
        let request = self.http.get(format!("{}{link}", self.url)).header(COOKIE, &self.cookie);
        let answer =
            if is_refresh { request.header("offerd-refresh", "1") } else { request }.send().await?;
        if answer.status() == reqwest::StatusCode::SERVICE_UNAVAILABLE {
            return Ok(None);
        }
        Ok(Some(answer.error_for_status()?.text().await?))
    }
}
