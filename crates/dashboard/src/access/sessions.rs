//! Who is signed in.
//!
//! A browser has only a random cookie. The credential's token stays in this process's memory, so a restart of the
//! dashboard signs everyone out, and a restart of the master nobody.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use offerd_client::{Access, Client, Error, Time};
use offerd_model::limits;
use tokio::sync::Semaphore;

use super::secret::{Fingerprint, Secret};
use super::{Session, Viewer, is_refresh};

/// Each try at signing in costs the master a connection, and anyone can try. So only this many are made at once.
const TRIES_AT_ONCE: usize = 2;
/// The cookie outlives its sign-in by this much, so that the form can say why it is shown.
const COOKIE_OUTLIVES: Duration = Duration::from_hours(24);

#[derive(Debug)]
pub(crate) struct Sessions {
    access: Access,
    lasts: Duration,
    /// Browsers do not tell ports apart in cookies, so the name tells clusters apart. Its prefix keeps a neighbouring
    /// host from setting it.
    cookie_name: String,
    tries: Semaphore,
    by_cookie: Mutex<HashMap<Fingerprint, SignIn>>,
}

#[derive(Debug)]
struct SignIn {
    session: Session,
    /// Of the credential's token.
    token: Fingerprint,
    expires_at: Time,
}

impl Sessions {
    pub(crate) fn new(access: Access, lasts: Duration) -> Self {
        let cluster: String =
            access.cluster().chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        let (cookie_name, tries) =
            (format!("__Host-offerd-{cluster}"), Semaphore::new(TRIES_AT_ONCE));
        Self { access, lasts, cookie_name, tries, by_cookie: Mutex::default() }
    }

    /// Signs the holder of a token in, and returns the value for `Set-Cookie`.
    pub(super) async fn begin(&self, token: &str) -> Result<String, Error> {
        let mut access = self.access.clone();
        token.clone_into(&mut access.token);
        let viewer = {
            let _turn = self.tries.acquire().await;
            Arc::new(Viewer::of(Client::unconnected(access)).await?)
        };
        tracing::info!(credential = viewer.credential().name, "signed in");
        let (token, cookie, now) =
            (Fingerprint::of(token), Secret::new(), Time::from(SystemTime::now()));
        let expires_at =
            viewer.credential().expires_at.into_iter().fold(now + self.lasts, Time::min);

        let mut all = self.all();
        all.retain(|_, each| each.expires_at > now);
        let own = Vec::from_iter(all.iter().filter(|(_, each)| each.token == token));
        // All the sign-ins of one credential share a connection.
        let viewer = own.first().map_or(viewer, |(_, each)| each.session.viewer.clone());
        if own.len() >= limits::SIGN_INS
            && let Some(oldest) =
                own.iter().min_by_key(|(_, each)| each.expires_at).map(|&(key, _)| key.clone())
        {
            all.remove(&oldest);
        }
        let session = Session { viewer, form_token: Some(Secret::new()) };
        all.insert(Fingerprint::of(cookie.reveal()), SignIn { session, token, expires_at });
        Ok(self.set_cookie(cookie.reveal(), self.lasts + COOKIE_OUTLIVES))
    }

    /// Signs out whoever sent these headers, and returns the value for `Set-Cookie`.
    pub(super) fn end(&self, headers: &HeaderMap) -> String {
        if let Some(cookie) = self.cookie_in(headers) {
            self.all().remove(&cookie);
        }
        self.set_cookie("", Duration::ZERO)
    }

    /// The error is what has ended their sign-in, if they had one.
    pub(super) async fn admit(&self, headers: &HeaderMap) -> Result<Session, Option<String>> {
        let cookie = self.cookie_in(headers).ok_or(None)?;
        let found = self.all().get(&cookie).map(|each| (each.session.clone(), each.expires_at));
        let why = match found {
            None => "your sign-in has ended".into(),
            Some((_, expires_at)) if expires_at <= SystemTime::now().into() => {
                "your sign-in has expired".into()
            }
            Some((session, _)) => match session.viewer.confirm(is_refresh(headers)).await {
                Ok(()) => return Ok(session),
                Err(error) => error.to_string(),
            },
        };
        self.all().remove(&cookie);
        Err(Some(why))
    }

    fn cookie_in(&self, headers: &HeaderMap) -> Option<Fingerprint> {
        let lines = headers
            .get_all(COOKIE)
            .into_iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()));
        lines.into_iter().find_map(|line| {
            let mut pairs = line.split(';').filter_map(|pair| pair.trim().split_once('='));
            pairs
                .find(|&(name, _)| name == self.cookie_name)
                .map(|(_, value)| Fingerprint::of(value))
        })
    }

    /// `Lax` lets a link in a chat message open its page, and sends no cookie with another site's form.
    fn set_cookie(&self, value: &str, lasts: Duration) -> String {
        let (name, seconds) = (&self.cookie_name, lasts.as_secs());
        format!("{name}={value}; Path=/; Max-Age={seconds}; Secure; HttpOnly; SameSite=Lax")
    }

    fn all(&self) -> MutexGuard<'_, HashMap<Fingerprint, SignIn>> {
        self.by_cookie.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
