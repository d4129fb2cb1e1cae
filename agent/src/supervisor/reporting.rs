//! Decides which samples are reported. The master of a large cluster wants only one in several.

use std::time::Duration;

use offerd_model::Lending;
use tokio::time::Instant;

pub(super) const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Reporting {
    every: Duration,
    /// `None` until the first report on a stream.
    last: Option<(Instant, Lending)>,
}

impl Reporting {
    pub(super) fn every(every: Duration) -> Self {
        Self { every, last: None }
    }

    /// Whether to report this sample. A change of lending state, or a fall by more than a quarter in what
    /// is lent, is reported at once. Otherwise the master would go on offering what is no longer there.
    pub(super) fn should_report(&mut self, lending: &Lending, now: Instant) -> bool {
        let is_due = self.last.as_ref().is_none_or(|(at, told)| {
            let has_fallen =
                told.lendable.iter().any(|(kind, was)| lending.lendable.get(kind) < was - was / 4);
            now + SAMPLE_EVERY >= *at + self.every || told.state != lending.state || has_fallen
        });
        if is_due {
            self.last = Some((now, lending.clone()));
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples that are reported, a little over a second apart.
    fn reported(every: u64, lendable: &[u32]) -> Vec<usize> {
        let (mut reporting, start) = (Reporting::every(Duration::from_secs(every)), Instant::now());
        let mut should_report = |index: usize| {
            let mut lending = Lending::default();
            lending.lendable = format!("cpus={}", lendable[index]).parse().unwrap();
            reporting.should_report(&lending, start + Duration::from_millis(1001) * index as u32)
        };
        (0..lendable.len()).filter(|&index| should_report(index)).collect()
    }

    #[test]
    fn no_gap_is_longer_than_the_master_wants() {
        assert_eq!(reported(1, &[8; 4]), [0, 1, 2, 3]);
        assert_eq!(reported(4, &[8; 8]), [0, 3, 6]);
    }

    #[test]
    fn a_marked_fall_in_what_is_lent_is_reported_at_once() {
        assert_eq!(reported(10, &[8, 7, 9, 6, 5, 5, 1]), [0, 4, 6]);
    }
}
