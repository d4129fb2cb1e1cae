//! Searching the tasks that are under way and those in the history, page by page.

use offerd_client::{Client, ErrorKind, TaskFilter, TaskId, TaskSearch, TaskState, TaskView, Time};

use crate::harness::{Cluster, UNTIL_GO, until_eq};

/// All the pages of a search.
async fn found(client: &Client, mut search: TaskSearch) -> Vec<TaskId> {
    let mut all = Vec::new();
    search.limit = 4;
    loop {
        let page = client.search_tasks(&search).await.unwrap().all().await.unwrap();
        all.extend(page.iter().map(|task| task.record.id));
        if page.len() < 4 {
            return all;
        }
        search.before = all.last().copied();
    }
}

#[tokio::test]
async fn the_pages_of_a_search_have_just_what_a_whole_listing_has_of_it() {
    let mut cluster = Cluster::with_agents(2, "cpus=4,mem=8GiB");
    let team = cluster.team("ml");
    // The first task is the last to end, so the history is not in the order of launch.
    let slow = cluster.submit(&format!("--name slow $ {UNTIL_GO}"));
    cluster.task_of(&slow);
    let mut jobs = Vec::new();
    for flags in [&team, "--role ml/x", "--role mlops"] {
        jobs.push(
            cluster.submit(&format!(
                "{flags} -n 9 --name Sweep $ exit $((OFFERD_TASK_INDEX % 4 == 1))"
            )),
        );
        cluster.offerd(&format!("job wait {}", jobs.last().unwrap()));
        if jobs.len() == 2 {
            cluster.write("go", "");
            cluster.ok(&format!("job wait {slow}"));
        }
        cluster.master.take().unwrap().end_with(rustix::process::Signal::TERM);
        cluster.start_master();
        cluster.until_connected(2);
    }
    cluster.submit(&format!("-n 5 --role ml -- sh -c sleep${{IFS}}600 {}", "x ".repeat(2000)));
    until_eq([5], || cluster.running(["ml"]));

    let (client, mut filter) = (cluster.client().await, TaskFilter::default());
    filter.since = Some(Time::default());
    let mut all = client.tasks(&filter).await.unwrap().all().await.unwrap();
    all.sort_by_key(|task| std::cmp::Reverse(task.record.id));
    assert_eq!(all.len(), 33);
    let check = async |client: &Client,
                       change: &dyn Fn(&mut TaskSearch),
                       is_wanted: &dyn Fn(&TaskView) -> bool| {
        let mut search = TaskSearch::default();
        search.since = Some(Time::default());
        change(&mut search);
        let wanted =
            Vec::from_iter(all.iter().filter(|task| is_wanted(task)).map(|task| task.record.id));
        assert!(!wanted.is_empty(), "{search:?}");
        assert_eq!(found(client, search.clone()).await, wanted, "{search:?}");
    };
    let is_in_ml = |task: &TaskView| ["ml", "ml/x"].contains(&task.record.role.as_str());
    let (job, agent) = (jobs[1].parse().ok(), &all[0].record.agent);
    let (framework, first_end) = (all[0].record.framework, all[32].status.since);
    check(&client, &|_| {}, &|_| true).await;
    check(&client, &|it| it.since = None, &|task| !task.status.state.is_terminal()).await;
    check(&client, &|it| it.since = Some(first_end), &|task| task.status.since >= first_end).await;
    check(&client, &|it| it.states = vec![TaskState::Failed], &|task| {
        task.status.exit_code == Some(1)
    })
    .await;
    check(&client, &|it| it.role = "ml".parse().ok(), &is_in_ml).await;
    check(&client, &|it| it.job = job, &|task| task.record.job == job).await;
    check(&client, &|it| it.index = Some(3), &|task| task.record.index == 3).await;
    check(&client, &|it| it.text = "sWEEP".into(), &|task| task.record.name == "Sweep").await;
    check(&client, &|it| it.text = "600 X".into(), &|task| task.record.framework == framework)
        .await;
    check(&client, &|it| it.submitted_by = Some("ml".into()), &|task| {
        task.record.job == jobs[0].parse().ok()
    })
    .await;
    check(&client, &|it| it.agent = Some(agent.clone()), &|task| task.record.agent == *agent).await;
    check(&client, &|it| (it.framework, it.since) = (Some(framework), None), &|task| {
        task.record.framework == framework
    })
    .await;
    let team = Client::connect(cluster.access_of("ml")).await.unwrap();
    check(&team, &|_| {}, &is_in_ml).await;

    let mut search = TaskSearch::default();
    let newest = client.search_tasks(&search).await.unwrap().all().await.unwrap().remove(0);
    assert!(
        newest.record.command.join(" ").len() < 1100
            && newest.record.command.last().unwrap().ends_with("...")
    );
    search.job = jobs[2].parse().ok();
    assert_eq!(team.search_tasks(&search).await.unwrap_err().kind(), ErrorKind::Denied);
}
