//! The messages of `secret.proto`, and those in which secrets reach a task.

use offerd_model::Invalid;
use offerd_model::agent::Secrets;
use offerd_model::secret::{
    SecretSpec, SecretSpecParts, SecretUse, SecretUseParts, SecretValue, SecretView,
    SecretViewParts,
};

use super::{non_empty, optional, put_optional, put_time, time};
use crate::v1;

impl From<&SecretSpec> for v1::SetSecretRequest {
    fn from(spec: &SecretSpec) -> Self {
        let SecretSpecParts { name, role, value, registry } = spec.clone().into();
        Self {
            name: name.to_string(),
            role: put_optional(role),
            value: value.expose().into(),
            registry: put_optional(registry),
        }
    }
}

impl TryFrom<v1::SetSecretRequest> for SecretSpec {
    type Error = Invalid;

    fn try_from(wire: v1::SetSecretRequest) -> Result<Self, Invalid> {
        let v1::SetSecretRequest { name, role, value, registry } = wire;
        let spec = Self::from(SecretSpecParts {
            name: name.parse()?,
            role: optional(&role)?,
            value: SecretValue::new(value),
            registry: optional(&registry)?,
        });
        spec.validate().map(|()| spec)
    }
}

impl From<SecretView> for v1::Secret {
    fn from(view: SecretView) -> Self {
        let SecretViewParts { name, role, registry, set_at, set_by, readable } = view.into();
        Self {
            name: name.to_string(),
            role: role.to_string(),
            registry: put_optional(registry),
            set_at: put_time(set_at),
            set_by,
            readable,
        }
    }
}

impl TryFrom<v1::Secret> for SecretView {
    type Error = Invalid;

    fn try_from(wire: v1::Secret) -> Result<Self, Invalid> {
        let v1::Secret { name, role, registry, set_at, set_by, readable } = wire;
        let view = SecretViewParts {
            name: name.parse()?,
            role: role.parse()?,
            registry: optional(&registry)?,
            set_at: time(set_at),
            set_by,
            readable,
        };
        Ok(view.into())
    }
}

impl From<SecretUse> for v1::SecretUse {
    fn from(secret: SecretUse) -> Self {
        let SecretUseParts { name, variable, as_file } = secret.into();
        Self { name: name.to_string(), variable, as_file }
    }
}

impl TryFrom<v1::SecretUse> for SecretUse {
    type Error = Invalid;

    fn try_from(v1::SecretUse { name, variable, as_file }: v1::SecretUse) -> Result<Self, Invalid> {
        Ok(SecretUseParts { name: name.parse()?, variable, as_file }.into())
    }
}

impl From<Secrets> for v1::Secrets {
    fn from(Secrets { values, login, problem }: Secrets) -> Self {
        let values = values.iter().map(|(name, value)| (name.to_string(), value.expose().into()));
        Self {
            values: values.collect(),
            login: login.map(|login| login.expose().into()),
            problem: problem.unwrap_or_default(),
        }
    }
}

impl TryFrom<v1::Secrets> for Secrets {
    type Error = Invalid;

    fn try_from(v1::Secrets { values, login, problem }: v1::Secrets) -> Result<Self, Invalid> {
        let values =
            values.iter().map(|(name, value)| Ok((name.parse()?, SecretValue::new(value))));
        Ok(Self {
            values: values.collect::<Result<_, Invalid>>()?,
            login: login.map(SecretValue::new),
            problem: non_empty(problem),
        })
    }
}
