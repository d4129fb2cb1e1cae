//! Past a limit, and with text that would drive a terminal.

use futures_util::future::join_all;
use offerd_client::{Client, ErrorKind, EventFilter, JobSpec, Subscription, TaskSpec};
use offerd_model::limits;
use offerd_proto::v1;
use offerd_proto::v1::operator_service_client::OperatorServiceClient;

use crate::harness::{Cluster, until_eq};

#[test]
fn the_manual_has_a_row_for_every_limit() {
    let source = include_str!("../../../crates/model/src/limits.rs");
    let names = Vec::from_iter(
        source.lines().filter_map(|line| line.strip_prefix("pub const ")?.split(':').next()),
    );
    assert!(names.contains(&"MESSAGE_BYTES"), "the limits were not found: {names:?}");
    let missing =
        Vec::from_iter(names.into_iter().filter(|name| {
            !include_str!("../../../docs/limits.md").contains(&format!("`{name}`"))
        }));
    assert_eq!(missing, [""; 0]);
}

#[tokio::test]
async fn messages_that_are_too_large_are_refused_and_not_kept() {
    let cluster = Cluster::with_agents(0, "");
    let master = procfs::process::Process::new(cluster.master.as_ref().unwrap().pid()).unwrap();
    let (service, peak_kib) = (
        OperatorServiceClient::new(offerd_proto::connect(&cluster.access()).await.unwrap()),
        || master.status().unwrap().vmhwm.unwrap(),
    );
    let before = peak_kib();
    for _ in 0..4 {
        let request = v1::ExplainRequest { subject: "a".repeat(16 * limits::MESSAGE_BYTES) };
        assert_eq!(
            service.clone().explain(request).await.unwrap_err().code(),
            tonic::Code::OutOfRange
        );
    }
    assert!(peak_kib() - before < 32 << 10, "it grew by {} KiB", peak_kib() - before);
}

#[tokio::test]
async fn a_team_that_asks_too_much_is_refused_and_others_are_not() {
    let cluster = Cluster::with_agents(0, "");
    cluster.team("ml");
    cluster.team("web");
    let mut filter = EventFilter::default();
    (filter.last, filter.follow) = (0, true);
    // The streams stay open. So the team meets the limit on its rate, or on a slow machine the
    // limit on open calls.
    let mut open = Vec::new();
    let refusal = loop {
        let client = Client::connect(cluster.access_of("ml")).await.unwrap();
        let mut answers = join_all((0..200).map(|_| client.events(&filter))).await;
        if let Some(refusal) = answers.extract_if(.., |answer| answer.is_err()).next() {
            break refusal.unwrap_err();
        }
        open.extend(answers);
        assert!(open.len() <= limits::OPEN_CALLS);
    };
    assert!(
        refusal.kind() == ErrorKind::Unavailable
            && refusal.to_string().contains("the credential \"ml\" has"),
        "{refusal}"
    );
    Client::connect(cluster.access_of("web")).await.unwrap().events(&filter).await.unwrap();
}

#[tokio::test]
async fn names_and_commands_cannot_drive_a_terminal() {
    const TEXT: &str = "a\u{1b}[2J\u{9b}31m\u{202e}\r\nb";
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let client = cluster.client().await;
    assert_eq!(
        client.subscribe(Subscription::new(TEXT)).await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
    let mut task = TaskSpec::new([TEXT, TEXT]);
    task.name = "a\u{202e}b".into();
    let shape = "cpus=1".parse().unwrap();
    let job = client.submit_job(&JobSpec::new(task, shape, 1)).await.unwrap().id.to_string();
    until_eq("failed", || cluster.job(&job)["state"].clone());

    let task = cluster.last_task()["id"].as_str().unwrap().to_owned();
    for line in [
        "task list --all".into(),
        format!("task show {task}"),
        "job list".into(),
        format!("job show {job}"),
    ] {
        let text = cluster.ok(&line);
        assert!(
            text.contains("\\u{202e}")
                && text.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()),
            "{line}: {text:?}"
        );
    }
}
