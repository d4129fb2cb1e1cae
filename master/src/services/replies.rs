//! Small helpers that every service uses to read a request and make its reply.

use std::str::FromStr;

use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use offerd_model::{Invalid, RoleName};
use prost::Message;
use tonic::{Response, Status};

use crate::access::Caller;
use crate::driver::DriverHandle;
use crate::error::status::{internal, invalid};

pub(super) type Reply<T> = Result<Response<T>, Status>;
pub(super) type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(super) fn parse<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(invalid)
}

/// The role that a request names, if the caller covers it. Empty text is the caller's first role, else `default`.
pub(super) fn own_role(text: &str, by: &Caller) -> Result<RoleName, Status> {
    let mut role = offerd_proto::convert::optional(text).map_err(invalid)?;
    by.admit_role(&mut role)?;
    Ok(role.unwrap_or_default())
}

/// The role of the service or the schedule that a request names. `roles` are those that have one of that name, and
/// `command` is the one that lists them. The request need not name the role if the caller covers only one.
pub(super) fn role_of_named(
    (noun, command): (&str, &str),
    name: &str,
    role: &str,
    mut roles: Vec<RoleName>,
    by: &Caller,
) -> Result<RoleName, Status> {
    let stated = (!role.is_empty()).then(|| own_role(role, by)).transpose()?;
    roles.retain(|role| {
        by.reach().covers(role) && stated.as_ref().is_none_or(|stated| stated == role)
    });
    match &roles[..] {
        [only] => Ok(only.clone()),
        [] => {
            let place = stated.map(|role| format!(" in role {role}")).unwrap_or_default();
            Err(Status::not_found(format!(
                "there is no {noun} {name}{place}: `offerd {command} list` shows those there are"
            )))
        }
        [one, other, ..] => Err(Status::failed_precondition(format!(
            "the roles {one} and {other} each have a {noun} {name}: choose one with --role"
        ))),
    }
}

pub(super) fn reply<T>(value: impl Into<T>) -> Reply<T> {
    Ok(Response::new(value.into()))
}

/// Streams a listing, in as few messages as will hold each of its pages.
pub(super) fn listing<
    View: Into<Item> + 'static,
    Item: Message + 'static,
    Batch: Send + 'static,
>(
    pages: impl Stream<Item = Result<Vec<View>, Status>> + Send + 'static,
    pack: fn(Vec<Item>) -> Batch,
) -> Reply<Replies<Batch>> {
    let batches = move |items: Vec<View>| {
        stream::iter(Vec::from_iter(
            offerd_proto::batches(items.into_iter().map(Into::into)).map(pack).map(Ok),
        ))
    };
    Ok(Response::new(pages.map_ok(batches).try_flatten().boxed()))
}

/// Runs `work` to its end even if the caller hangs up.
///
/// The server drops the future of a call whose caller has gone. Without this, that could stop the work
/// between two steps, as after a change is made and before its event is recorded.
pub(super) async fn to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(work).await.map_err(internal)?
}

/// Streams `replies`, and cuts them short with an error if the term ends first.
pub(super) fn while_leading<T: Send + 'static>(
    driver: &DriverHandle,
    replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Reply<Replies<T>> {
    let driver = driver.clone();
    let mut replies = replies.boxed().take_until(Box::pin(async move { driver.stopped().await }));
    let replies = stream::poll_fn(move |context| {
        replies
            .poll_next_unpin(context)
            .map(|reply| reply.or_else(|| replies.take_result().map(Err)))
    });
    Ok(Response::new(replies.boxed()))
}
