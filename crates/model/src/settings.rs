use std::str::FromStr;
use std::time::Duration;

use offerd_resources::Kind;

use crate::{Invalid, format_duration, parse_duration};

/// Names one of the cluster's [`Settings`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SettingKey {
    /// [`Settings::revoke_after`].
    RevokeAfter,
    /// [`Settings::offer_timeout`].
    OfferTimeout,
    /// [`Settings::fair_resources`].
    FairResources,
    /// [`Settings::balance_delay`].
    BalanceDelay,
    /// [`Settings::agent_timeout`].
    AgentTimeout,
    /// [`Settings::history_age`].
    HistoryAge,
    /// [`Settings::history_size`].
    HistorySize,
    /// [`Settings::fair_half_life`].
    FairHalfLife,
    /// [`Settings::revoke_under`].
    RevokeUnder,
    /// [`Settings::max_wait`].
    MaxWait,
    /// [`Settings::artifact_age`].
    ArtifactAge,
    /// [`Settings::artifact_quota`].
    ArtifactQuota,
}

impl SettingKey {
    /// Every setting, in the order of a listing.
    pub const ALL: [Self; 12] = [
        Self::RevokeAfter,
        Self::OfferTimeout,
        Self::FairResources,
        Self::BalanceDelay,
        Self::AgentTimeout,
        Self::HistoryAge,
        Self::HistorySize,
        Self::FairHalfLife,
        Self::RevokeUnder,
        Self::MaxWait,
        Self::ArtifactAge,
        Self::ArtifactQuota,
    ];

    /// The key as operators type it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RevokeAfter => "revoke-after",
            Self::OfferTimeout => "offer-timeout",
            Self::FairResources => "fair-resources",
            Self::BalanceDelay => "balance-delay",
            Self::AgentTimeout => "agent-timeout",
            Self::HistoryAge => "history-age",
            Self::HistorySize => "history-size",
            Self::FairHalfLife => "fair-half-life",
            Self::RevokeUnder => "revoke-under",
            Self::MaxWait => "max-wait",
            Self::ArtifactAge => "artifact-age",
            Self::ArtifactQuota => "artifact-quota",
        }
    }

    /// What the setting does, in a line.
    pub fn description(self) -> &'static str {
        match self {
            Self::RevokeAfter => "how long a demand waits before it takes resources back",
            Self::OfferTimeout => "how long an offer may go unanswered",
            Self::FairResources => "the resources that count toward a share",
            Self::BalanceDelay => "how long a task may pass up agents that it would strand",
            Self::AgentTimeout => "how long an agent may be silent before it is unreachable",
            Self::HistoryAge => "how long ended tasks and jobs are remembered",
            Self::HistorySize => "the most disk that the history takes on each master",
            Self::FairHalfLife => "how long past use takes to count half as much against a role",
            Self::RevokeUnder => "how long a task is so new that it is revoked, whatever it loses",
            Self::MaxWait => "the longest that a claim waits for tasks that would lose work",
            Self::ArtifactAge => "how long a job's outputs and checkpoints stay after its end",
            Self::ArtifactQuota => "the most that each role keeps in the artifact store",
        }
    }
}

impl FromStr for SettingKey {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|key| key.as_str() == name).ok_or_else(|| {
            let keys = Self::ALL.map(Self::as_str).join(", ");
            Invalid::text(text, format!("is not a setting: use one of {keys}"))
        })
    }
}

/// The cluster's live settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// How long a claim must stay valid before it revokes anything.
    pub revoke_after: Duration,
    /// How long an offer may go unanswered.
    pub offer_timeout: Duration,
    /// The kinds that count toward a share. `None` is every kind but ports.
    pub fair_resources: Option<Vec<Kind>>,
    /// How long a task may pass up agents whose room it would strand.
    pub balance_delay: Duration,
    /// How long an agent may be silent before it is unreachable.
    pub agent_timeout: Duration,
    /// How long ended tasks and jobs are remembered.
    pub history_age: Duration,
    /// The most bytes that the history takes.
    pub history_size: u64,
    /// How long a role's past use takes to fade to half. `None` keeps no account of past use.
    pub fair_half_life: Option<Duration>,
    /// A task that has run for less than this is revoked even if it would lose its work.
    pub revoke_under: Duration,
    /// The longest that a claim waits for tasks that would lose their work.
    pub max_wait: Duration,
    /// How long a job's outputs and checkpoints stay after its end.
    pub artifact_age: Duration,
    /// The most bytes that each role keeps in the artifact store.
    pub artifact_quota: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            revoke_after: Duration::from_secs(5),
            offer_timeout: Duration::from_secs(30),
            fair_resources: None,
            balance_delay: Duration::from_secs(1),
            agent_timeout: Duration::from_secs(60),
            history_age: Duration::from_secs(30 * 24 * 3600),
            history_size: 256 << 20,
            fair_half_life: None,
            revoke_under: Duration::from_secs(60),
            max_wait: Duration::from_hours(12),
            artifact_age: Duration::from_hours(30 * 24),
            artifact_quota: 100 << 30,
        }
    }
}

impl Settings {
    /// One setting, as text that [`Settings::set`] reads back.
    pub fn get(&self, key: SettingKey) -> String {
        match key {
            SettingKey::RevokeAfter => format_duration(self.revoke_after),
            SettingKey::RevokeUnder => format_duration(self.revoke_under),
            SettingKey::MaxWait => format_duration(self.max_wait),
            SettingKey::ArtifactAge => format_duration(self.artifact_age),
            SettingKey::ArtifactQuota => Kind::DISK.format_amount(self.artifact_quota),
            SettingKey::OfferTimeout => format_duration(self.offer_timeout),
            SettingKey::BalanceDelay => format_duration(self.balance_delay),
            SettingKey::AgentTimeout => format_duration(self.agent_timeout),
            SettingKey::HistoryAge => format_duration(self.history_age),
            SettingKey::HistorySize => Kind::DISK.format_amount(self.history_size),
            SettingKey::FairHalfLife => self.fair_half_life.map_or("off".into(), format_duration),
            SettingKey::FairResources => match &self.fair_resources {
                Some(kinds) => kinds.iter().map(Kind::name).collect::<Vec<_>>().join(","),
                None => "all".into(),
            },
        }
    }

    /// Changes one setting, or nothing if the value will not do.
    pub fn set(&mut self, key: SettingKey, value: &str) -> Result<(), Invalid> {
        let mut changed = self.clone();
        changed.load(key, value)?;
        let at_least = |duration, least| {
            let (key, minimum) = (key.as_str(), format_duration(least));
            (duration < least).then(|| format!("is too short for {key}: use {minimum} or more"))
        };
        let problem = match key {
            SettingKey::RevokeAfter
            | SettingKey::RevokeUnder
            | SettingKey::MaxWait
            | SettingKey::BalanceDelay
            | SettingKey::ArtifactQuota
            | SettingKey::FairResources => None,
            SettingKey::ArtifactAge => at_least(changed.artifact_age, Duration::from_secs(1)),
            SettingKey::OfferTimeout => at_least(changed.offer_timeout, Duration::from_millis(100)),
            SettingKey::AgentTimeout => at_least(changed.agent_timeout, Duration::from_secs(1)),
            SettingKey::HistoryAge => at_least(changed.history_age, Duration::from_secs(1)),
            SettingKey::FairHalfLife => changed
                .fair_half_life
                .and_then(|half_life| at_least(half_life, Duration::from_secs(1))),
            SettingKey::HistorySize => (changed.history_size < 64 << 10)
                .then(|| "is too little for history-size: use 64KiB or more".into()),
        };
        if let Some(problem) = problem {
            return Err(Invalid::text(value, problem));
        }
        *self = changed;
        Ok(())
    }

    /// Takes in a stored setting. Unlike [`Settings::set`] it applies no minimum, since the release that
    /// stored the value may have had a lower one.
    #[doc(hidden)]
    pub fn load(&mut self, key: SettingKey, value: &str) -> Result<(), Invalid> {
        match key {
            SettingKey::RevokeAfter => self.revoke_after = parse_duration(value)?,
            SettingKey::RevokeUnder => self.revoke_under = parse_duration(value)?,
            SettingKey::MaxWait => self.max_wait = parse_duration(value)?,
            SettingKey::ArtifactAge => self.artifact_age = parse_duration(value)?,
            SettingKey::ArtifactQuota => self.artifact_quota = Kind::DISK.parse_amount(value)?,
            SettingKey::OfferTimeout => self.offer_timeout = parse_duration(value)?,
            SettingKey::BalanceDelay => self.balance_delay = parse_duration(value)?,
            SettingKey::AgentTimeout => self.agent_timeout = parse_duration(value)?,
            SettingKey::FairResources => self.fair_resources = parse_kinds(value)?,
            SettingKey::HistoryAge => self.history_age = parse_duration(value)?,
            SettingKey::HistorySize => self.history_size = Kind::DISK.parse_amount(value)?,
            SettingKey::FairHalfLife => self.fair_half_life = parse_half_life(value)?,
        }
        Ok(())
    }
}

/// A half-life of zero remembers nothing, so it is the same as `off`.
fn parse_half_life(text: &str) -> Result<Option<Duration>, Invalid> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let half_life = parse_duration(text).map_err(|_| {
        Invalid::text(text, "is not a half-life: write off, or up to ten years with a unit, as 7d")
    })?;
    Ok((!half_life.is_zero()).then_some(half_life))
}

fn parse_kinds(text: &str) -> Result<Option<Vec<Kind>>, Invalid> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(None);
    }
    let names = text.split([',', ';', ' ']).filter(|name| !name.is_empty());
    let mut kinds = names.map(str::parse).collect::<Result<Vec<Kind>, _>>()?;
    kinds.sort();
    kinds.dedup();
    if kinds.is_empty() || kinds.len() > crate::limits::RESOURCE_KINDS {
        return Err(Invalid::text(text, "is not a list of resources: write cpus,mem or all"));
    }
    Ok(Some(kinds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_reads_back_from_its_text() {
        let mut changed = Settings::default();
        for (key, value) in SettingKey::ALL.into_iter().zip([
            "1.5s",
            "2m",
            "Mem, cpus",
            "0s",
            "1h",
            "2d",
            "1.5G",
            "7d",
            "0s",
            "3h",
            "2d",
            "1TiB",
        ]) {
            changed.set(key, value).unwrap();
            assert_ne!(changed.get(key), Settings::default().get(key));
        }
        let mut copy = Settings::default();
        for key in SettingKey::ALL {
            copy.set(key, &changed.get(key)).unwrap();
        }
        assert_eq!(copy, changed);
    }

    #[test]
    fn the_half_life_can_be_turned_off_again() {
        let mut settings = Settings::default();
        for off in ["off", " OFF", "0", "0s"] {
            settings.set(SettingKey::FairHalfLife, "1d").unwrap();
            settings.set(SettingKey::FairHalfLife, off).unwrap();
            assert_eq!(settings, Settings::default());
        }
        for (text, cause) in [("10ms", "1s or more"), ("7", "write off"), ("never", "write off")] {
            let error = settings.set(SettingKey::FairHalfLife, text).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
