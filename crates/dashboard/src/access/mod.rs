//! Finds out who is asking.
//!
//! The dashboard decides nothing about rights. It makes each call with the credential of the person who asks, and the
//! master decides. Pages only leave out the buttons that the master would refuse.

mod secret;
mod sessions;
mod sign_in;
mod viewer;

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use maud::{Markup, html};
use offerd_client::{Client, Error};

use self::secret::Secret;
pub(crate) use self::sessions::Sessions;
pub(crate) use self::sign_in::{SIGN_IN_BYTES, sign_in, sign_in_form, sign_out};
pub(crate) use self::viewer::Viewer;
use crate::params::Params;
use crate::view::Page;

#[derive(Debug)]
pub(crate) enum Gate {
    /// One person's. The secret starts every path, since any user of the machine can reach the port, and any site can
    /// link to it. A cookie would not do, as a browser sends that to every port of `localhost`.
    Private(Secret, Arc<Viewer>),
    Shared(Box<Sessions>),
}

/// Someone who has been let in.
#[derive(Debug, Clone)]
pub(crate) struct Session {
    viewer: Arc<Viewer>,
    /// Each form carries this, and another site cannot know it. On a private dashboard the path does that job.
    form_token: Option<Secret>,
}

#[derive(Debug)]
pub(crate) enum Refusal {
    /// With what has ended their last sign-in, if they had one.
    SignIn(Option<String>),
    /// The credential of a private dashboard has ended.
    Revoked(Error),
}

impl Gate {
    pub(crate) async fn private(client: Client) -> Result<Self, Error> {
        Ok(Self::Private(Secret::new(), Viewer::of(client).await?.into()))
    }

    pub(crate) fn path(&self) -> String {
        match self {
            Self::Private(token, _) => format!("/{}/", token.reveal()),
            Self::Shared(_) => "/".into(),
        }
    }

    /// What follows the token in a path, or `None` if the path lacks it. It is empty or begins with a slash.
    pub(crate) fn path_within<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix('/')?;
        let Self::Private(token, _) = self else { return Some(path) };
        let (given, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        token.is(given).then_some(rest)
    }

    pub(crate) async fn admit(&self, headers: &HeaderMap) -> Result<Session, Refusal> {
        match self {
            Self::Private(_, viewer) => {
                viewer.confirm(is_refresh(headers)).await.map_err(Refusal::Revoked)?;
                Ok(Session { viewer: viewer.clone(), form_token: None })
            }
            Self::Shared(sessions) => sessions.admit(headers).await.map_err(Refusal::SignIn),
        }
    }
}

impl Session {
    pub(crate) fn viewer(&self) -> &Arc<Viewer> {
        &self.viewer
    }

    pub(crate) fn can_sign_out(&self) -> bool {
        self.form_token.is_some()
    }

    /// Every form that is posted must have this in it.
    pub(crate) fn form_field(&self) -> Markup {
        html! { @if let Some(token) = &self.form_token { input type="hidden" name="form-token" value=(token.reveal()); } }
    }

    /// Whether a form came from one of this session's own pages.
    pub(crate) fn has_sent(&self, form: &Params) -> bool {
        self.form_token.as_ref().is_none_or(|token| token.is(form.text("form-token")))
    }
}

/// Whether the script asks, to keep an open page up to date.
pub(crate) fn is_refresh(headers: &HeaderMap) -> bool {
    headers.contains_key("offerd-refresh")
}

/// Browsers say where a request comes from. Another port of the same host counts as another site, since a task may be
/// serving it. This also guards the sign-in, whose form can have no token.
pub(crate) fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

pub(crate) fn forged() -> Page {
    let why = "nothing was done, since that form is from another site or from an earlier sign-in: load the page anew, and try again";
    Page::failure(StatusCode::FORBIDDEN, why).fixed()
}
