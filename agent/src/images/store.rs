//! The agent's images, as tasks see them.
//!
//! The cache is shared by all roles, so having an image is no permission to run it. A login must have been shown to the
//! registry within the last few minutes. If the registry cannot be reached by then, its last answer stands.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use offerd_model::agent::PullFailure;
use offerd_model::secret::SecretValue;
use offerd_model::{Digest, Image, Invalid, RoleName, Status};
use offerd_resources::Kind;
use tokio::sync::Notify;

use super::cache::{Bounds, Cache, Lease, delete_rubbish};
use super::catalog::ImageKey;
use super::http::{Http, Registries};
use super::manifest::{Description, describe};
use super::passing;
use super::pull::{Progress, Puller};
use super::registry::{Patience, Repository};
use super::turns::Turns;
use crate::pool::Pool;

/// For this long after the registry has let a login have an image, it is not asked again.
const PERMITTED_FOR: Duration = Duration::from_secs(300);
const MOST_PERMITS: usize = 256;
/// New layers are synced after this long, by when their first task has started.
const SYNC_AFTER: Duration = Duration::from_secs(30);
/// For one team: the images that are asked after at once, and those that are pulled at once.
const REQUESTS_AT_ONCE: usize = 8;
const PULLS_AT_ONCE: usize = 4;
/// Finding out what an image is takes a few small answers, so a registry cannot draw that out for longer than this.
const DESCRIBE_WITHIN: Duration = Duration::from_secs(180);
const THREADS: usize = 4;

#[derive(Debug)]
pub(crate) struct ImageSettings {
    pub(crate) folder: PathBuf,
    pub(crate) most_bytes: u64,
    /// What must stay free on the disk.
    pub(crate) least_free: u64,
    pub(crate) boot: u64,
    /// Whether files can be given any owner.
    pub(crate) is_privileged: bool,
    pub(crate) registries: Registries,
}

#[derive(Debug, Clone)]
pub(crate) struct Images(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    http: Http,
    cache: Arc<Cache>,
    puller: Puller,
    pool: Pool,
    permits: Mutex<BTreeMap<(ImageKey, LoginHash), Permit>>,
    pulls: Mutex<BTreeMap<PullKey, Weak<Pull>>>,
    request_turns: Turns,
    pull_turns: Turns,
    changed: Notify,
}

type LoginHash = Option<Vec<u8>>;
type PullKey = (Image, RoleName, LoginHash);
/// When the registry last let a login have an image, and what it said of the image.
type Permit = (Instant, Arc<Description>);

/// A pull that all the tasks of one image, role and login wait for. It stops when the last of them has gone.
pub(crate) struct Pull {
    image: Image,
    progress: Arc<Progress>,
    outcome: Shared<BoxFuture<'static, Result<Arc<Lease>, PullFailure>>>,
}

impl Pull {
    pub(crate) async fn finish(&self) -> Result<Arc<Lease>, PullFailure> {
        self.outcome.clone().await
    }

    /// What the tasks wait for. It goes in steps of a tenth, since each change is sent to every task's framework.
    pub(crate) fn describe(&self) -> String {
        let name = self.image.to_string();
        let name = name.split('@').next().unwrap_or_default();
        match self.progress.bytes() {
            Some((come, all)) => {
                let percent = u128::from(come) * 10 / u128::from(all.max(1)) * 10;
                format!(
                    "{}{name} ({percent}% of {})",
                    Status::PULLING,
                    Kind::DISK.format_rounded(all)
                )
            }
            None => format!("waiting for the registry of {name}"),
        }
    }
}

impl Images {
    /// Reads the cache's folder, which can block.
    pub(crate) fn open(settings: ImageSettings) -> Result<Self, Invalid> {
        let ImageSettings { folder, most_bytes, least_free, boot, is_privileged, registries } =
            settings;
        let http = Http::new(registries)?;
        let (cache, rubbish) = Cache::load(folder, Bounds { most_bytes, least_free }, boot);
        let (cache, pool) = (Arc::new(cache), Pool::new("offerd-images", THREADS));
        // An image's file goes at once, since a pull may soon write another of the same name.
        let (files, folders): (Vec<_>, Vec<_>) =
            rubbish.into_iter().partition(|path| path.is_file());
        for file in files {
            delete_rubbish(&file);
        }
        for folder in folders {
            tokio::spawn(pool.run(move || delete_rubbish(&folder)));
        }
        let puller = Puller::new(cache.clone(), pool.clone(), is_privileged);
        let (permits, pulls, changed) = Default::default();
        let (request_turns, pull_turns) = (Turns::new(REQUESTS_AT_ONCE), Turns::new(PULLS_AT_ONCE));
        let this = Self(Arc::new(Inner {
            http,
            cache,
            puller,
            pool,
            permits,
            pulls,
            request_turns,
            pull_turns,
            changed,
        }));
        this.sync_later();
        Ok(this)
    }

    /// [`Digest::short`] of the images that it has.
    pub(crate) fn stock(&self) -> Vec<u64> {
        self.0.cache.stock()
    }

    /// Completes when [`Self::stock`] may have changed since the last call. It is safe to cancel.
    pub(crate) async fn changed(&self) {
        self.0.changed.notified().await;
    }

    /// Takes again the lease that an earlier agent had for a task.
    pub(crate) fn resume_lease(&self, key: &str) -> Option<Arc<Lease>> {
        self.0.cache.lease(&ImageKey(key.into())).map(Arc::new)
    }

    /// Deletes idle images while the cache is over its bound, or `is_disk_low`. This can block.
    pub(crate) fn trim(&self, is_disk_low: impl Fn() -> bool) {
        self.0.cache.trim(is_disk_low);
        self.0.changed.notify_one();
    }

    /// The digest that a name means now. It fails if a pull would, as far as the manifest tells.
    pub(crate) async fn look_up(
        self,
        image: Image,
        role: RoleName,
        login: Option<SecretValue>,
    ) -> Result<Digest, PullFailure> {
        let repository =
            Repository::new(self.0.http.clone(), &image, login.clone(), Patience::WhileBusy);
        let found = self.describe(&repository, &image, &role, &login).await;
        found
            .map(|description| description.digest.clone())
            .map_err(|failure| about(&image, failure))
    }

    pub(crate) fn pull(
        &self,
        image: Image,
        role: RoleName,
        login: Option<SecretValue>,
    ) -> Arc<Pull> {
        let (mut pulls, id) = (lock(&self.0.pulls), (image.clone(), role.clone(), hash(&login)));
        if let Some(pull) =
            pulls.get(&id).and_then(Weak::upgrade).filter(|pull| pull.outcome.peek().is_none())
        {
            return pull;
        }
        let progress = Arc::<Progress>::default();
        let (this, name, shown) = (self.clone(), image.clone(), progress.clone());
        let outcome = async move {
            let outcome = this.obtain(&name, &role, login, &shown).await;
            let outcome = outcome.map_err(|failure| about(&name, failure));
            outcome.inspect_err(|failure| tracing::warn!(%role, "{}", failure.message))
        };
        let pull = Arc::new(Pull { image, progress, outcome: outcome.boxed().shared() });
        pulls.retain(|_, pull| pull.strong_count() > 0);
        pulls.insert(id, Arc::downgrade(&pull));
        pull
    }

    async fn obtain(
        &self,
        image: &Image,
        role: &RoleName,
        login: Option<SecretValue>,
        progress: &Progress,
    ) -> Result<Arc<Lease>, PullFailure> {
        let Inner { http, cache, puller, .. } = &*self.0;
        let repository = |patience| Repository::new(http.clone(), image, login.clone(), patience);
        let key = image.digest().map(|digest| ImageKey::of(image, digest));
        let permit =
            key.clone().and_then(|key| lock(&self.0.permits).get(&(key, hash(&login))).cloned());
        let main = repository(Patience::WhileBusyOrDown);
        let description = match permit {
            Some((at, description)) if at.elapsed() < PERMITTED_FOR => description,
            Some((_, description)) => {
                match repository(Patience::None).find_manifest(image.version()).await {
                    Err(failure) if failure.is_final => return Err(failure),
                    _ => self.permit(image, &login, description),
                }
            }
            None => self.describe(&main, image, role, &login).await?,
        };
        if let Some(lease) = cache.lease(&ImageKey::of(image, &description.digest)) {
            return Ok(lease.into());
        }
        let _turn = self.0.pull_turns.take(role).await?;
        let began = Instant::now();
        let pulled = puller.pull(&main, image, description, progress).await;
        // Even a pull that fails can have added some layers, and evicted others.
        self.0.changed.notify_one();
        self.sync_later();
        pulled.inspect(|_| tracing::info!(%image, took = ?began.elapsed(), "pulled an image"))
    }

    async fn describe(
        &self,
        repository: &Repository,
        image: &Image,
        role: &RoleName,
        login: &Option<SecretValue>,
    ) -> Result<Arc<Description>, PullFailure> {
        let in_turn = async {
            let _turn = self.0.request_turns.take(role).await?;
            self.ask_registry(repository, image, login).await
        };
        let outcome = tokio::time::timeout(DESCRIBE_WITHIN, in_turn).await;
        outcome.unwrap_or_else(|_| Err(passing("the registry takes too long to send its manifest")))
    }

    /// Asks the registry, and notes that it has let the login have the image.
    async fn ask_registry(
        &self,
        repository: &Repository,
        image: &Image,
        login: &Option<SecretValue>,
    ) -> Result<Arc<Description>, PullFailure> {
        let found = repository.find_manifest(image.version()).await?;
        let known = image.digest().or(found.as_ref()).and_then(|digest| {
            let key = ImageKey::of(image, digest);
            let cached = self.0.cache.lease(&key).map(|lease| lease.description().clone());
            cached.or_else(|| Some(lock(&self.0.permits).get(&(key, hash(login)))?.1.clone()))
        });
        let description = match known {
            Some(description) => description,
            None => describe(repository, image).await?.into(),
        };
        Ok(self.permit(image, login, description))
    }

    fn permit(
        &self,
        image: &Image,
        login: &Option<SecretValue>,
        description: Arc<Description>,
    ) -> Arc<Description> {
        let mut permits = lock(&self.0.permits);
        permits.insert(
            (ImageKey::of(image, &description.digest), hash(login)),
            (Instant::now(), description.clone()),
        );
        if permits.len() > MOST_PERMITS
            && let Some(oldest) =
                permits.iter().min_by_key(|(_, (at, _))| at).map(|(id, _)| id.clone())
        {
            permits.remove(&oldest);
        }
        description
    }

    fn sync_later(&self) {
        let (cache, pool) = (self.0.cache.clone(), self.0.pool.clone());
        tokio::spawn(async move {
            tokio::time::sleep(SYNC_AFTER).await;
            _ = pool.run(move || cache.sync()).await;
        });
    }
}

fn hash(login: &Option<SecretValue>) -> LoginHash {
    login
        .as_ref()
        .map(|login| ring::digest::digest(&ring::digest::SHA256, login.expose()).as_ref().into())
}

fn about(image: &Image, failure: PullFailure) -> PullFailure {
    PullFailure { message: format!("cannot pull {image}: {}", failure.message), ..failure }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
