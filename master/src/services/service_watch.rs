//! The streams of `WatchService` and `WatchEndpoints`.
//!
//! Each sends the difference between the directory and what it has sent so far. So a slow reader skips states, and
//! nothing queues up for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use offerd_model::service::{ServiceEndpoints, ServiceView};
use offerd_proto::v1;
use tokio::sync::watch;
use tonic::Status;

use crate::controllers::Directory;
use crate::error::status::stopping;
use crate::records::services::ServiceKey;

pub(super) fn view_of(
    directory: &Directory,
    key @ (_, name): &ServiceKey,
) -> Result<Arc<ServiceView>, Status> {
    let view = directory.get(key).map(|(view, _)| view.clone());
    view.ok_or_else(|| Status::not_found(format!("service {name} has been removed")))
}

pub(super) fn views(
    directory: watch::Receiver<Directory>,
    key: ServiceKey,
) -> impl Stream<Item = Result<v1::Service, Status>> {
    let mut sent = None::<Arc<ServiceView>>;
    follow(directory, move |directory| {
        let view = view_of(directory, &key)?;
        let is_news = sent.replace(view.clone()).is_none_or(|sent| !Arc::ptr_eq(&sent, &view));
        Ok(Vec::from_iter(is_news.then(|| (*view).clone().into())))
    })
}

pub(super) fn endpoints(
    directory: watch::Receiver<Directory>,
    is_wanted: impl Fn(&ServiceKey) -> bool,
) -> impl Stream<Item = Result<v1::EndpointNews, Status>> {
    let (mut sent, mut is_first) = (BTreeMap::<ServiceKey, Arc<ServiceEndpoints>>::new(), true);
    follow(directory, move |directory| {
        let gone =
            sent.extract_if(.., |key, _| !directory.contains_key(key)).map(|((role, name), _)| {
                v1::ServiceEndpoints {
                    name: name.to_string(),
                    role: role.to_string(),
                    endpoints: Vec::new(),
                    gone: true,
                }
            });
        let mut changes = Vec::from_iter(gone);
        for (key, (_, endpoints)) in directory.iter().filter(|(key, _)| is_wanted(key)) {
            if sent.get(key).is_none_or(|sent| !Arc::ptr_eq(sent, endpoints)) {
                sent.insert(key.clone(), endpoints.clone());
                changes.push((**endpoints).clone().into());
            }
        }
        let batches = offerd_proto::batches(changes);
        let mut news =
            Vec::from_iter(batches.map(|services| v1::EndpointNews { services, more: true }));
        if std::mem::take(&mut is_first) && news.is_empty() {
            news.push(v1::EndpointNews::default());
        }
        if let Some(last) = news.last_mut() {
            last.more = false;
        }
        Ok(news)
    })
}

/// Streams what `news` finds in the directory: at once, and after each change. An error ends the stream.
fn follow<T>(
    mut directory: watch::Receiver<Directory>,
    news: impl FnMut(&Directory) -> Result<Vec<T>, Status>,
) -> impl Stream<Item = Result<T, Status>> {
    directory.mark_changed();
    let batches = stream::unfold(Some((directory, news)), async |state| {
        let (mut directory, mut news) = state?;
        let changed = directory.changed().await.map_err(|_| stopping());
        Some(match changed.and_then(|()| news(&directory.borrow_and_update())) {
            Ok(items) => (items.into_iter().map(Ok).collect(), Some((directory, news))),
            Err(status) => (vec![Err(status)], None),
        })
    });
    batches.flat_map(stream::iter)
}
