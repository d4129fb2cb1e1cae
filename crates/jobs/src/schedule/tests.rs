use offerd_client::{TaskSpec, Term};

use super::*;

fn date(text: &str) -> Time {
    offerd_client::parse_future(text, Time::default()).unwrap()
}

fn spec(times: &str, zone: &str) -> ScheduleSpec {
    let job = Job::new(TaskSpec::new(["true"]), "cpus=1".parse().unwrap(), 1);
    let mut spec = ScheduleSpec::new("s".parse().unwrap(), times, job);
    spec.timezone = zone.into();
    spec
}

/// The time of the job that it submits, if any, and what it reports.
fn fire(schedule: &mut Schedule, at: Time, is_busy: bool) -> (Option<String>, Vec<String>) {
    let mut due = None;
    let reports = schedule.fire(at, is_busy, |job| {
        due = Some(job.task.env[SCHEDULED_AT][..16].into());
        Ok(JobId::new(Term(1), 1))
    });
    (due, reports)
}

/// The hours and minutes, in UTC, of the runs in the day from `start`. Each look is by a new master, which has only what
/// the last one stored.
fn runs_in_a_day(times: &str, zone: &str, start: &str) -> Vec<String> {
    let (mut schedule, mut runs) =
        (Schedule::new(spec(times, zone), date(start)).unwrap(), Vec::new());
    for step in 1..=24 * 60 / 5 {
        schedule = Schedule::load(schedule.spec.clone(), schedule.progress.clone(), Ok(()));
        let (due, reports) =
            fire(&mut schedule, date(start) + Duration::from_millis(300_001 * step), false);
        assert_eq!(reports, [""; 0]);
        runs.extend(due.map(|due| due[11..].into()));
    }
    runs
}

#[test]
fn a_time_of_day_comes_once_when_the_clocks_change() {
    let (spring, autumn) = ("2027-03-27 12:00", "2027-10-30 12:00");
    assert_eq!(runs_in_a_day("30 2 * * *", "Europe/Berlin", spring), ["01:00"]);
    assert_eq!(runs_in_a_day("30 2 * * *", "Europe/Berlin", autumn), ["00:30"]);
    assert_eq!(
        runs_in_a_day("15,45 2,9 * * *", "Europe/Berlin", autumn),
        ["00:15", "00:45", "08:15", "08:45"]
    );
    assert_eq!(runs_in_a_day("0 2,3 * * *", "Europe/Berlin", spring), ["01:00"]);
    assert_eq!(runs_in_a_day("@daily", "America/Santiago", "2027-09-04 12:00"), ["04:00"]);
}

#[test]
fn an_hourly_job_runs_every_real_hour_when_the_clocks_change() {
    for start in ["2027-03-27 12:00", "2027-10-30 12:00"] {
        let hours = (12..36).map(|hour| format!("{:02}:30", hour % 24));
        assert_eq!(runs_in_a_day("30 * * * *", "Europe/Berlin", start), Vec::from_iter(hours));
    }
}

#[test]
fn a_master_that_returns_in_the_repeated_hour_runs_a_time_of_day_once() {
    let mut schedule =
        Schedule::new(spec("30 2 * * *", "Europe/Berlin"), date("2027-10-30 12:00")).unwrap();
    let late = fire(&mut schedule, date("2027-10-31 01:40"), false);
    assert_eq!(late, (Some("2027-10-31T00:30".into()), Vec::new()));
    assert_eq!(schedule.next_at(), Some(date("2027-11-01 01:30")));
}

#[test]
fn of_the_times_that_were_missed_the_last_is_run_and_the_rest_are_reported() {
    let mut schedule = Schedule::new(spec("@hourly", "UTC"), date("2027-01-01 00:30")).unwrap();
    let mut skipping = schedule.clone();
    let (due, reports) = fire(&mut schedule, date("2027-01-01 04:20"), false);
    assert_eq!(due.unwrap(), "2027-01-01T04:00");
    assert!(
        matches!(&reports[..], [only] if only.starts_with("3 times from 2027-01-01T01:00")),
        "{reports:?}"
    );
    assert_eq!((schedule.progress.runs, schedule.progress.skipped), (1, 3));

    skipping.spec.skip_missed = true;
    assert_eq!(fire(&mut skipping, date("2027-01-01 04:20"), false).0, None);
    assert_eq!(skipping.progress.skipped, 4);
    assert!(fire(&mut skipping, date("2027-01-01 05:00:30"), false).0.is_some());
}

#[test]
fn a_clock_that_is_set_back_repeats_nothing() {
    let mut schedule = Schedule::new(spec("@hourly", "UTC"), date("2027-01-01 00:30")).unwrap();
    assert!(fire(&mut schedule, date("2027-01-01 01:00"), false).0.is_some());
    let again = Schedule::new(spec("0 * * * *", "UTC"), date("2027-01-01 00:50")).unwrap();
    for mut schedule in [again.replacing(&schedule), schedule] {
        assert_eq!(fire(&mut schedule, date("2027-01-01 01:00"), false), (None, Vec::new()));
    }
}

#[test]
fn a_time_that_is_due_as_its_schedule_is_replaced_is_run() {
    let new = |at| Schedule::new(spec("@hourly", "UTC"), date(at)).unwrap();
    let mut schedule = new("2027-01-01 01:00:01").replacing(&new("2027-01-01 00:30"));
    assert_eq!(
        fire(&mut schedule, date("2027-01-01 01:00:01"), false).0.unwrap(),
        "2027-01-01T01:00"
    );
}

#[test]
fn a_time_is_skipped_while_the_last_run_is_under_way_unless_runs_may_overlap() {
    let mut schedule = Schedule::new(spec("@hourly", "UTC"), date("2027-01-01 00:30")).unwrap();
    fire(&mut schedule, date("2027-01-01 01:00"), false);
    let (due, reports) = fire(&mut schedule, date("2027-01-01 02:00"), true);
    assert!(due.is_none() && reports[0].ends_with("job j1-1 was still under way"), "{reports:?}");
    schedule.spec.overlap = true;
    assert!(fire(&mut schedule, date("2027-01-01 03:00"), true).0.is_some());
}

#[test]
fn wrong_times_and_zones_are_refused_with_the_cause() {
    for (times, zone, cause) in [
        ("61 * * * *", "UTC", "is not a schedule"),
        ("* * * *", "UTC", "is not a schedule"),
        ("@reboot", "UTC", "is not a schedule"),
        ("0 0 30 2 *", "UTC", "will ever come"),
        ("@daily", "Europe/Atlantis", "is not a time zone"),
        ("@daily", "../../etc/passwd", "is not a time zone"),
    ] {
        let error = Schedule::new(spec(times, zone), date("2027-01-01")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (times, zone) in
        [(" 0\t0  * * MON ", "europe/berlin"), ("0/5 * * * *", "utc"), ("0 0 * * 7", "UTC")]
    {
        Schedule::new(spec(times, zone), date("2027-01-01")).unwrap();
    }
}
