//! The form for signing in, and what it does.

use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::Sessions;
use crate::params::Params;
use crate::view::{Page, sentence};

/// Room for an access file with a long chain of certificates.
pub(crate) const SIGN_IN_BYTES: usize = 64 << 10;

/// `next` is the link to go on to.
pub(crate) fn sign_in_form(problem: Option<&str>, next: &str) -> Page {
    let content = html! {
        section.sign-in {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p #failure .alert role="alert" { (sentence(problem)) } }
            p { "Use your own credential. You then see and do what it allows." }
            form.stacked method="post" action="sign-in" {
                input type="hidden" name="next" value=(next);
                label { "Choose your access file" input #access-file type="file"; }
                label { "Or paste it, or its token" input type="password" name="token" autocomplete="current-password" required; }
                button.primary { "Sign in" }
            }
            p.faint { "If you have none, ask an operator to run " code { "offerd access create" } "." }
        }
    };
    Page::new("Sign in", content).with_status(StatusCode::UNAUTHORIZED).fixed()
}

pub(crate) async fn sign_in(sessions: &Sessions, form: &Params) -> Result<Response, Page> {
    let next = form.text("next");
    let again = |problem: &str| sign_in_form(Some(problem), next);
    let token = token_in(form.text("token"))
        .ok_or_else(|| again("that is neither an access file nor a token"))?;
    let cookie = sessions.begin(token).await.map_err(|error| again(&error.to_string()))?;
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&own_page(next))).into_response())
}

pub(crate) fn sign_out(sessions: &Sessions, headers: &HeaderMap) -> Response {
    ([(SET_COOKIE, sessions.end(headers))], Redirect::to(".")).into_response()
}

/// The token in an access file, or in what may be a token alone. A browser drops the line ends of what is pasted into
/// a field for passwords, so the file is no longer TOML.
fn token_in(text: &str) -> Option<&str> {
    const QUOTES: [char; 2] = ['"', '\''];
    let assigned = text.split("token").skip(1).filter_map(|rest| {
        let value = rest.trim_start().strip_prefix('=')?.trim_start();
        Some(value.strip_prefix(QUOTES)?.split_once(QUOTES)?.0)
    });
    let token = assigned.last().unwrap_or(text).trim_matches(QUOTES).trim();
    (!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())).then_some(token)
}

/// A link that stays on this dashboard, whatever `next` is.
fn own_page(next: &str) -> String {
    let (page, query) = next.split_once('?').unwrap_or((next, ""));
    if page.bytes().all(|byte| byte.is_ascii_lowercase()) {
        Params::parse(query.as_bytes()).link(&format!("./{page}"))
    } else {
        ".".into()
    }
}

#[cfg(test)]
mod tests {
    use offerd_client::Access;

    use super::*;

    #[test]
    fn the_token_is_found_however_it_was_pasted() {
        let file = Access::new(
            vec!["token.example".parse().unwrap()],
            "A\ntoken==\n".into(),
            "s3cret".into(),
        )
        .to_toml();
        let saved_on_windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        for text in [
            &file,
            &saved_on_windows,
            &file.replace('\n', ""),
            &file.replace('\n', " "),
            "token='s3cret'",
            "\"s3cret\"",
            "s3cret",
        ] {
            assert_eq!(token_in(text), Some("s3cret"), "{text}");
        }
        assert_eq!(["", "masters = []", "sécret"].map(token_in), [None; 3]);
    }

    #[test]
    fn signing_in_leads_to_no_other_site() {
        assert_eq!(
            ["job?id=j1-2", "", "tasks?q=a%0D%0Ab"].map(own_page),
            ["./job?id=j1-2", "./", "./tasks?q=a%0D%0Ab"]
        );
        for next in ["//example.org", "https://example.org", "\\example.org", "../x", "a\r\nb"] {
            assert_eq!(own_page(next), ".");
        }
    }
}
