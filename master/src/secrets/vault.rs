//! A leader's secrets: setting, listing and removing them, and handing them to agents.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use offerd_model::agent::{Order, Secrets};
use offerd_model::credential::Reach;
use offerd_model::secret::{SecretSpec, SecretUse, SecretValue, SecretView, SecretViewParts};
use offerd_model::{Image, Registry, RoleName, SecretName, limits};
use tokio::task::block_in_place;
use tonic::Status;

use super::SecretKeys;
use crate::quota::Tally;
use crate::records::secrets::{StoredSecret, StoredSecrets, put_secret};
use crate::stores::SharedStore;

/// What even the shortest secret counts as, for its entry in the store.
const LEAST_BYTES: usize = 1 << 10;

#[derive(Debug)]
pub(crate) struct Vault {
    store: SharedStore,
    keys: SecretKeys,
    secrets: Mutex<StoredSecrets>,
    /// Held from the check of a change until it is applied, which is after it has been stored.
    changing: tokio::sync::Mutex<()>,
}

impl Vault {
    pub(crate) fn new(store: SharedStore, keys: SecretKeys, secrets: StoredSecrets) -> Self {
        Self { store, keys, secrets: secrets.into(), changing: tokio::sync::Mutex::default() }
    }

    pub(crate) fn keys(&self) -> &SecretKeys {
        &self.keys
    }

    /// The secret counts toward the quota of `payer`.
    pub(crate) async fn set(
        &self,
        mut spec: SecretSpec,
        payer: &RoleName,
        by: &str,
    ) -> Result<SecretView, Status> {
        let _changing = self.changing.lock().await;
        let id = (spec.role.clone().unwrap_or_default(), spec.name.clone());
        // A login stays one when its password is changed.
        spec.registry = spec.registry.or_else(|| self.lock().get(&id)?.registry.clone());
        spec.validate().map_err(|invalid| Status::invalid_argument(invalid.to_string()))?;
        let label = label(&id, spec.registry.as_ref());
        let sealed = block_in_place(|| self.keys.seal(spec.value.expose(), &label));
        let secret = StoredSecret {
            value: sealed.map_err(|error| Status::unavailable(error.to_string()))?,
            registry: spec.registry,
            set_at: SystemTime::now().into(),
            set_by: by.into(),
        };
        self.check_room(&id, &secret, payer)?;
        self.store.write(&[put_secret(&id, Some(&secret))]).await.map_err(Status::unavailable)?;
        let view = self.view(&id, &secret);
        self.lock().insert(id, secret);
        Ok(view)
    }

    pub(crate) async fn remove(
        &self,
        role: RoleName,
        name: SecretName,
    ) -> Result<SecretView, Status> {
        let (_changing, id) = (self.changing.lock().await, (role, name));
        let view = self.lock().get(&id).map(|secret| self.view(&id, secret));
        let view = view.ok_or_else(|| {
            let (role, name) = &id;
            Status::not_found(format!(
                "role {role} has no secret {name}: `offerd secret list` shows those there are"
            ))
        })?;
        self.store.write(&[put_secret(&id, None)]).await.map_err(Status::unavailable)?;
        self.lock().remove(&id);
        Ok(view)
    }

    pub(crate) fn list(&self, reach: &Reach) -> Vec<SecretView> {
        let secrets = self.lock();
        let within = secrets.iter().filter(|((role, _), _)| reach.covers(role));
        within.map(|(id, secret)| self.view(id, secret)).collect()
    }

    /// Adds to an order the secrets that it needs.
    pub(crate) fn supply(&self, order: &mut Order) {
        match order {
            Order::Start(start) if start.spec.image.is_some() || !start.spec.secrets.is_empty() => {
                let secrets =
                    self.gather(&start.record.role, &start.spec.secrets, start.spec.image.as_ref());
                start.secrets = Some(secrets.into());
            }
            Order::LookUp(lookup) => {
                lookup.secrets = self.gather(&lookup.role, &[], Some(&lookup.image))
            }
            _ => {}
        }
    }

    /// What a task of `role` would be given.
    pub(crate) fn gather(
        &self,
        role: &RoleName,
        uses: &[SecretUse],
        image: Option<&Image>,
    ) -> Secrets {
        let gather = || {
            let values = uses.iter().map(|own| Ok((own.name.clone(), self.value_for(role, own)?)));
            let values = values.collect::<Result<_, String>>()?;
            let login = image.and_then(|image| self.login_name(role, image.registry()));
            Ok(Secrets {
                values,
                login: login.map(|name| self.open(role, &name)).transpose()?,
                problem: None,
            })
        };
        gather().unwrap_or_else(|why| Secrets { problem: Some(why), ..Secrets::default() })
    }

    fn value_for(
        &self,
        role: &RoleName,
        SecretUse { name, as_file, .. }: &SecretUse,
    ) -> Result<SecretValue, String> {
        let value = self.open(role, name)?;
        if !as_file && value.expose_text().is_none() {
            return Err(format!(
                "secret {name} is not text, so no variable can hold it: use --secret-file"
            ));
        }
        Ok(value)
    }

    fn open(&self, role: &RoleName, name: &SecretName) -> Result<SecretValue, String> {
        let (id, secrets) = ((role.clone(), name.clone()), self.lock());
        let secret = secrets.get(&id).ok_or_else(|| {
            format!("role {role} has no secret {name}: set it with `offerd secret set {name} --role {role}`")
        })?;
        let value = self.keys.open(&secret.value, &label(&id, secret.registry.as_ref()));
        value.map(SecretValue::new).ok_or_else(|| {
            format!(
                "the master lacks the key to secret {name} of role {role}: restart it with the cluster's secrets.key in its data folder, or set the secret again"
            )
        })
    }

    fn login_name(&self, role: &RoleName, registry: &Registry) -> Option<SecretName> {
        // No name sorts before this one.
        let first = (role.clone(), "0".parse().expect("it is a word"));
        let secrets = self.lock();
        let mut own = secrets.range(first..).take_while(|((own, _), _)| own == role);
        own.find(|(_, secret)| secret.registry.as_ref() == Some(registry))
            .map(|((_, name), _)| name.clone())
    }

    fn check_room(
        &self,
        id: &(RoleName, SecretName),
        new: &StoredSecret,
        payer: &RoleName,
    ) -> Result<(), Status> {
        let (role, name) = id;
        if let Some(registry) = &new.registry
            && let Some(other) = self.login_name(role, registry).filter(|other| other != name)
        {
            return Err(Status::failed_precondition(format!(
                "secret {other} is the login of role {role} for {registry} already: set that one, or remove it"
            )));
        }
        let size = |secret: &StoredSecret| secret.value.bytes.len().max(LEAST_BYTES);
        let mut tally = Tally::default();
        for ((role, _), secret) in self.lock().iter().filter(|&(other, _)| other != id) {
            tally.add(Some(role), size(secret));
        }
        if tally.has_room(payer, size(new), limits::ALL_SECRET_BYTES) {
            return Ok(());
        }
        Err(Status::resource_exhausted(format!(
            "the secrets of role {payer} would pass its quota of {} KiB: remove some",
            tally.quota(payer, limits::ALL_SECRET_BYTES) >> 10
        )))
    }

    fn view(&self, id: &(RoleName, SecretName), secret: &StoredSecret) -> SecretView {
        let StoredSecret { value, registry, set_at, set_by } = secret.clone();
        let readable = self.keys.open(&value, &label(id, registry.as_ref())).is_some();
        let (role, name) = id.clone();
        SecretViewParts { name, role, registry, set_at, set_by, readable }.into()
    }

    fn lock(&self) -> MutexGuard<'_, StoredSecrets> {
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a value is bound to when it is encrypted. This is part of the stored format.
fn label((role, name): &(RoleName, SecretName), registry: Option<&Registry>) -> String {
    format!("{role} {name} {}", registry.map_or("", Registry::as_str))
}
