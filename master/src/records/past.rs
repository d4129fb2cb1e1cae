//! The records of what roles have had. They are optional, so their keys have `:` in place of each `/`.
//!
//! Every number is an integer, because a backup's checksum is of JSON that has been read and written again, and that
//! can change the last digit of a fraction. A share is in billionths of the cluster. A time is in microseconds, and
//! so is a share that is summed over time. Fields that this release does not know are passed over.

use std::collections::BTreeMap;
use std::error::Error as StdError;

use offerd_cluster::{ShareLevel, ShareSums, StoredPast, StoredPastUse, StoredShares, WaitSums};
use offerd_model::explanation::Wait;
use offerd_model::{RoleName, Time};
use serde::{Deserialize, Serialize};

const PAST_USE: &str = "past-use";
const SHARES: &str = "shares";
const BILLIONTHS: f64 = 1e9;
const MICROS: f64 = 1e6;

pub(super) fn past_use_key(role: &RoleName) -> String {
    format!("{PAST_USE}:{}", role.as_str().replace('/', ":"))
}

pub(super) fn shares_key(role: &RoleName) -> String {
    format!("{SHARES}:{}", role.as_str().replace('/', ":"))
}

/// Adds a record to `past`, if it is one of these.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    past: &mut StoredPast,
) -> Result<(), Box<dyn StdError>> {
    use serde_json::from_slice as read;
    let role = |name: &str| name.replace(':', "/").parse::<RoleName>();
    match key.split_once(':') {
        Some((PAST_USE, name)) => {
            _ = past.past_use.insert(role(name)?, read::<PastUseRecord>(value)?.into())
        }
        Some((SHARES, name)) => {
            _ = past.shares.insert(role(name)?, read::<SharesRecord>(value)?.into())
        }
        _ => {}
    }
    Ok(())
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PastUseRecord {
    value: u64,
    at: u64,
    settled: bool,
}

impl From<&StoredPastUse> for PastUseRecord {
    fn from(&StoredPastUse { value, at, is_settled }: &StoredPastUse) -> Self {
        Self { value: whole(value, BILLIONTHS), at: at.as_micros(), settled: is_settled }
    }
}

impl From<PastUseRecord> for StoredPastUse {
    fn from(PastUseRecord { value, at, settled }: PastUseRecord) -> Self {
        Self { value: value as f64 / BILLIONTHS, at: Time::from_micros(at), is_settled: settled }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct SharesRecord {
    known_from: u64,
    periods: Vec<PeriodRecord>,
    since: u64,
    fair_share: u64,
    share: u64,
    /// The number that the protocol gives the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wait: Option<i32>,
}

/// Its start, what was owed, what was received, the time that is estimated, and the waits. A role has some hundred of
/// these, so they are lists and not objects.
#[derive(Debug, Serialize, Deserialize)]
struct PeriodRecord(u64, u64, u64, u64, Vec<WaitRecord>);

/// The cause, the time waited, the time spent short, and the amount short.
#[derive(Debug, Serialize, Deserialize)]
struct WaitRecord(i32, u64, u64, u64);

impl From<&StoredShares> for SharesRecord {
    fn from(StoredShares { known_from, periods, level, since }: &StoredShares) -> Self {
        let micros = |seconds| whole(seconds, MICROS);
        let wait = |&WaitSums { wait, seconds, short_seconds, short }: &WaitSums| {
            WaitRecord(wait.code(), micros(seconds), micros(short_seconds), micros(short))
        };
        let period = |(start, sums): (&Time, &ShareSums)| {
            let [owed, received, estimated] =
                [sums.owed, sums.received, sums.estimated_seconds].map(micros);
            PeriodRecord(
                start.as_micros(),
                owed,
                received,
                estimated,
                sums.waits.iter().map(wait).collect(),
            )
        };
        Self {
            known_from: known_from.as_micros(),
            periods: periods.iter().map(period).collect(),
            since: since.as_micros(),
            fair_share: whole(level.fair_share, BILLIONTHS),
            share: whole(level.share, BILLIONTHS),
            wait: level.wait.map(Wait::code),
        }
    }
}

impl From<SharesRecord> for StoredShares {
    fn from(record: SharesRecord) -> Self {
        let in_seconds = |micros: u64| micros as f64 / MICROS;
        let cause = |code| Wait::from_code(code).unwrap_or(Wait::Other);
        let wait = |WaitRecord(code, waited, short_for, short)| {
            let [seconds, short_seconds, short] = [waited, short_for, short].map(in_seconds);
            WaitSums { wait: cause(code), seconds, short_seconds, short }
        };
        let mut periods = BTreeMap::new();
        for PeriodRecord(start, owed, received, estimated, waits) in record.periods {
            let [owed, received, estimated_seconds] = [owed, received, estimated].map(in_seconds);
            let waits = waits.into_iter().map(wait).collect();
            periods.insert(
                Time::from_micros(start),
                ShareSums { owed, received, estimated_seconds, waits },
            );
        }
        Self {
            known_from: Time::from_micros(record.known_from),
            periods,
            level: ShareLevel {
                fair_share: record.fair_share as f64 / BILLIONTHS,
                share: record.share as f64 / BILLIONTHS,
                wait: record.wait.map(cause),
            },
            since: Time::from_micros(record.since),
        }
    }
}

fn whole(value: f64, parts: f64) -> u64 {
    (value * parts).round() as u64
}

#[cfg(test)]
mod tests {
    use offerd_cluster::Record;

    use super::*;
    use crate::records::encode_main;

    #[test]
    fn the_records_keep_their_form() {
        let records = [
            ("past-use:eng:a", r#"{"value":250000000,"at":7000000,"settled":true}"#),
            (
                "shares:eng:a",
                r#"{"known-from":1,"periods":[[0,5000000,2500000,0,[[11,9000000,8000000,2500000]]]],"since":10000000,"fair-share":500000000,"share":250000000,"wait":11}"#,
            ),
        ];
        let (mut past, role) = (StoredPast::default(), "eng/a".parse::<RoleName>().unwrap());
        for (key, value) in records {
            decode(key, value.as_bytes(), &mut past).unwrap();
        }
        let (past_use, shares) = (past.past_use[&role], past.shares[&role].clone());
        assert_eq!(past_use.value, 0.25);
        assert_eq!(
            shares.level,
            ShareLevel { fair_share: 0.5, share: 0.25, wait: Some(Wait::Room) }
        );
        let waits =
            vec![WaitSums { wait: Wait::Room, seconds: 9.0, short_seconds: 8.0, short: 2.5 }];
        let sums = ShareSums { owed: 5.0, received: 2.5, estimated_seconds: 0.0, waits };
        assert_eq!(shares.periods[&Time::default()], sums);

        let again =
            [Record::PastUse(role.clone(), Some(past_use)), Record::Shares(role, Some(shares))];
        assert_eq!(
            again.each_ref().map(encode_main),
            records.map(|(key, value)| (key.into(), Some(value.into())))
        );
    }
}
