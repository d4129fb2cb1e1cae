//! Tells the master which images and volumes the agent has, and carries out its orders about them.

use std::collections::BTreeSet;

use offerd_model::VolumeId;
use offerd_model::agent::{LookUp, PullFailure, Report, Stock};
use tokio::task::JoinSet;

use crate::tasks::Provider;

#[derive(Debug)]
pub(crate) struct Stockroom {
    provider: Provider,
    /// What the master has been told on the present stream.
    told: Option<Stock>,
    /// The volumes that are to be deleted once no task has them.
    doomed: BTreeSet<VolumeId>,
    removals: JoinSet<(VolumeId, std::io::Result<()>)>,
}

impl Stockroom {
    pub(crate) fn new(provider: Provider) -> Self {
        Self { provider, told: None, doomed: BTreeSet::new(), removals: JoinSet::new() }
    }

    /// The report for a master that has been told nothing yet. Even an empty one tells it that a volume is lost.
    pub(crate) fn first_news(&mut self) -> Option<Report> {
        // That master orders again what is still to be removed. Its store may be older than the last one's.
        self.doomed.clear();
        self.told = None;
        self.news()
    }

    /// Waits until there is something to tell the master. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Report {
        loop {
            tokio::select! {
                () = self.provider.images.changed() => {}
                () = self.provider.volumes.changed() => {}
                Some(Ok((id, removed))) = self.removals.join_next() => match removed {
                    Ok(()) => return Report::VolumeRemoved(id),
                    Err(error) => tracing::warn!(%id, %error, "cannot delete a volume; restart the agent to try again"),
                },
            }
            if let Some(report) = self.news() {
                return report;
            }
        }
    }

    pub(crate) fn look_up(
        &self,
        LookUp { request, image, role, secrets }: LookUp,
    ) -> impl Future<Output = Report> + use<> {
        let images = self.provider.images.clone();
        async move {
            Report::LookedUp(
                request,
                match secrets.problem {
                    Some(message) => Err(PullFailure { message, is_final: true }),
                    None => images.look_up(image, role, secrets.login).await,
                },
            )
        }
    }

    /// [`Self::remove_idle_volumes`] must follow.
    pub(crate) fn doom_volume(&mut self, id: VolumeId) {
        self.doomed.insert(id);
    }

    pub(crate) fn remove_idle_volumes(&mut self, is_in_use: impl Fn(VolumeId) -> bool) {
        for id in self.doomed.extract_if(.., |&id| !is_in_use(id)) {
            let volumes = self.provider.volumes.clone();
            self.removals.spawn(self.provider.work_dir.run(move |_| (id, volumes.remove(id))));
        }
    }

    fn news(&mut self) -> Option<Report> {
        let stock =
            Stock { images: self.provider.images.stock(), volumes: self.provider.volumes.list() };
        (self.told.replace(stock.clone()).as_ref() != Some(&stock)).then_some(Report::Stock(stock))
    }
}
