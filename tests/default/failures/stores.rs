//! The embedded store: its formats, its backups, and disks that fail it.

use std::fs;
use std::io::Read;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::{Cluster, UNTIL_GO, is_alive, number, string, until_eq};

const BACKUP: &str = include_str!("../../samples/format-2.backup.json");
const STORES: [&[u8]; 3] = [
    include_bytes!("../../samples/format-1.redb.gz"),
    include_bytes!("../../samples/format-2.redb.gz"),
    include_bytes!("../../samples/format-3.redb.gz"),
];
const START: &str = "master start --tethered --listen 127.0.0.1:0";

fn unzipped(format: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(STORES[format - 1]).read_to_end(&mut bytes).unwrap();
    bytes
}

fn with_store(bytes: &[u8]) -> Cluster {
    let cluster = Cluster::unstarted();
    fs::create_dir(cluster.path("data")).unwrap();
    fs::write(cluster.path("data/store.redb"), bytes).unwrap();
    cluster
}

fn setting(cluster: &Cluster, key: &str) -> String {
    let settings = cluster.list("config");
    string(&settings.iter().find(|setting| setting["key"] == key).unwrap()["value"]).into()
}

/// Starts a master, and checks that it has all that the sample of this format stored.
fn assert_is_the_sample(cluster: &mut Cluster, format: usize) {
    cluster.start_master();
    let access = cluster.write("old.access", include_str!("../../samples/operator.access"));
    let export = cluster.ok(&format!("role export --access {access} --master {}", cluster.address));
    let roles = offerd_client::parse_roles(&export)
        .unwrap()
        .into_iter()
        .map(|(name, role)| format!("{name}: {role}"));
    assert_eq!(
        Vec::from_iter(roles),
        [
            "eng/a: weight 3.2, guarantee cpus=1, limit mem=4GiB, min-run 1m, max-grace 5s",
            "ops: weight 1, gpus=1 reserved on n1"
        ]
    );
    assert_eq!(cluster.column("config", "value")[0], "2s");
    assert_eq!(setting(cluster, "max-wait"), "0s");
    if format >= 2 {
        let agent = cluster.json("agent show n1");
        assert_eq!(
            [&agent["host"], &agent["attributes"]["rack"], &agent["drain_deadline"]],
            ["n1.example", "a", "2026-12-26T10:21:40.688Z"]
        );
        assert_eq!(cluster.column("framework", "name"), ["sample", "work"]);
        let job = cluster.job("jtqndpr-1");
        assert_eq!(
            [&job["count"], &job["succeeded"], &job["failed"], &job["running"]],
            [5, 1, 1, 1]
        );
        assert_eq!([&job["failed_indices"], &job["command"][0]], ["1", "./work.sh"]);
        let backup = cluster.ok("master backup -");
        assert!(backup.contains("stop/n1/ttqnbby-3") && backup.contains("piece/b4bb699bf7ca"));
    }
    if format >= 3 {
        let listed = cluster.list("access");
        let line = |it: &serde_json::Value| {
            format!(
                "{} {} {} {}",
                it["kind"],
                it["roles"],
                it["users"],
                it["revoked_at"].is_string()
            )
        };
        let named = |name| listed.iter().find(|it| it["name"] == name).map(line).unwrap();
        assert_eq!(
            ["agent/n9", "ml", "watcher"].map(named),
            [
                r#""agent" [] [] true"#,
                r#""team" ["ml","lab/x"] ["ml"] false"#,
                r#""read_only" [] [] false"#
            ]
        );
    }
}

#[test]
fn a_store_of_each_format_opens_whole_and_an_earlier_one_is_kept_for_the_way_back() {
    for format in 1..=STORES.len() {
        let mut cluster = with_store(&unzipped(format));
        assert_is_the_sample(&mut cluster, format);
        cluster.kill_master();
        assert_is_the_sample(&mut cluster, format);
        let kept = fs::read(cluster.path(&format!("data/store.format-{format}.redb"))).ok();
        assert!(kept == (format < STORES.len()).then(|| unzipped(format)));
    }
}

#[test]
fn how_long_claims_wait_is_kept_through_a_restart_and_a_restore() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(setting(&cluster, "max-wait"), "12h");
    cluster.ok("config set revoke-under 2m");
    cluster.ok("role set eng/a --max-wait 1h --revoke-under 10s");
    let backup = cluster.path("backup").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    cluster.ok("config set max-wait 3h");
    for (restores, longest) in [(false, "3h"), (true, "12h")] {
        cluster.kill_master();
        if restores {
            cluster.ok(&format!("master restore {backup} --force"));
        }
        cluster.start_master();
        assert_eq!(["max-wait", "revoke-under"].map(|key| setting(&cluster, key)), [longest, "2m"]);
        let export = cluster.ok("role export");
        assert!(export.contains("revoke-under = \"10s\"\nmax-wait = \"1h\""), "{export}");
    }
}

#[test]
fn the_sample_of_a_history_reads_whole() {
    let mut cluster = with_store(&unzipped(2));
    fs::create_dir(cluster.path("data/history")).unwrap();
    fs::write(
        cluster.path("data/history/1798279983-000001.gz"),
        include_bytes!("../../samples/format-2.history.gz"),
    )
    .unwrap();
    cluster.start_master();
    let tasks = cluster.json("task list --since 2026-12-01");
    assert_eq!(
        [&tasks[0]["state"], &tasks[1]["state"], &tasks[1]["agent"]],
        ["finished", "failed", "n2"]
    );
}

#[test]
fn the_sample_of_events_reads_whole() {
    let mut cluster = with_store(&unzipped(3));
    fs::create_dir(cluster.path("data/events")).unwrap();
    fs::write(
        cluster.path("data/events/1798373473-000001.gz"),
        include_bytes!("../../samples/format-3.events.gz"),
    )
    .unwrap();
    cluster.start_master();
    let events = cluster.json("events --kind access");
    assert_eq!(
        [&events[0]["agent"], &events[3]["by"], &events[3]["summary"]],
        ["n9", "operator", "credential agent/n9 revoked"]
    );
}

#[test]
fn a_damaged_or_newer_store_is_refused_untouched_and_a_backup_replaces_it() {
    let whole = unzipped(2);
    let mut flipped = whole.clone();
    let places = whole.windows(3).enumerate().filter(|(_, bytes)| bytes == b"3.2");
    places.for_each(|(at, _)| flipped[at] = b'4');
    let newer = {
        let cluster = with_store(&whole);
        let database = redb::Database::open(cluster.path("data/store.redb")).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction
            .open_table(redb::TableDefinition::<&str, &[u8]>::new("records"))
            .unwrap()
            .insert("format", &b"99"[..])
            .unwrap();
        transaction.commit().unwrap();
        drop(database);
        fs::read(cluster.path("data/store.redb")).unwrap()
    };
    for (bytes, cause) in [
        (&flipped[..], "is damaged"),
        (&whole[..9000], "is damaged"),
        (b"", "is damaged"),
        (&newer, "has format 99"),
    ] {
        let mut cluster = with_store(bytes);
        cluster.offerd(START).failed(1, &[cause]);
        assert!(fs::read(cluster.path("data/store.redb")).unwrap() == bytes);
        assert_eq!(fs::read_dir(cluster.path("data")).unwrap().count(), 1);

        let restore =
            format!("master restore {}", cluster.write("backup", &BACKUP.replace('\n', "\r\n")));
        cluster.offerd(&restore).failed(1, &["--force"]);
        cluster.ok(&format!("{restore} --force"));
        assert_is_the_sample(&mut cluster, 2);
    }
}

#[test]
fn a_backup_that_is_cut_short_or_changed_restores_nothing() {
    let cluster = Cluster::unstarted();
    for (text, cause) in [
        (&BACKUP[..500], "EOF"),
        (&BACKUP.replace("3.2", "4.2"), "checksum"),
        ("[roles]", "not a whole backup"),
    ] {
        cluster
            .offerd(&format!("master restore {}", cluster.write("backup", text)))
            .failed(1, &[cause]);
        assert!(!cluster.path("data").exists());
    }
}

#[test]
fn a_cluster_comes_back_from_a_backup_with_the_tasks_that_started_since() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("role set kept --weight 2");
    let [file, data] = ["backup", "data"].map(|name| cluster.path(name).display().to_string());
    cluster.ok(&format!("master backup {file} --data-dir {data}"));
    cluster
        .offerd(&format!("master restore {file} --force"))
        .failed(1, &["another master is using"]);
    cluster.ok("role set kept --weight 3");
    let mut run = cluster.start(&format!("run --role kept $ {UNTIL_GO}"));
    let pid = cluster.number_in("pid0");
    cluster.kill_master();
    assert!(cluster.ok(&format!("master backup - --data-dir {data}")).contains(r#""weight": "3""#));

    fs::remove_file(cluster.path("data/store.redb")).unwrap();
    cluster.ok(&format!("master restore {file}"));
    cluster.start_master();
    until_eq([1], || cluster.running(["kept"]));
    assert_eq!((cluster.column("role", "weight"), is_alive(pid)), (vec!["2".into()], true));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[test]
fn a_full_disk_fails_the_calls_that_need_it_and_no_others() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("role set a --weight 2");
    let mut run = cluster.start(&format!("run --role a -n 3 $ {UNTIL_GO}"));
    cluster.only_task();
    let master = Pid::from_raw(cluster.master.as_ref().unwrap().pid());
    let limit_files_to =
        |bytes| prlimit(master, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();

    limit_files_to(Some(4096));
    cluster
        .offerd("role set a --weight 3")
        .failed(1, &["cannot write to the store", "check its disk"]);
    cluster.offerd("run -- true").failed(1, &["cannot write to the store"]);
    assert_eq!(cluster.column("role", "weight"), ["2"]);
    cluster.write("go", "");
    run.wait().succeeded();

    limit_files_to(None);
    cluster.ok("role set b --weight 4");
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(
        (cluster.column("role", "weight"), cluster.list("framework").len()),
        (vec!["2".into(), "4".into()], 0)
    );
}

#[test]
fn a_store_that_is_replaced_by_an_older_copy_is_left_alone_and_then_taken_for_a_backup() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (store, copy) = (cluster.path("data/store.redb"), cluster.path("copy"));
    cluster.kill_master();
    let old = fs::read(&store).unwrap();
    cluster.start_master();
    let mut run = cluster.start(&format!("run $ {UNTIL_GO}"));
    let (pid, term) = (cluster.number_in("pid0"), number(&cluster.json("status")["term"]));

    fs::write(&copy, &old).and_then(|()| fs::rename(&copy, &store)).unwrap();
    let ended = cluster.master.take().unwrap().wait();
    assert!(ended.code == 1 && ended.stderr.contains("gone back in time"), "{ended:?}");
    assert!(fs::read(&store).unwrap() == old);

    cluster.start_master();
    assert!(number(&cluster.json("status")["term"]) > term);
    assert!(cluster.ok("events --kind store").contains("gone back in time"));
    until_eq([1], || cluster.running(["default"]));
    assert!(is_alive(pid));
    cluster.write("go", "");
    run.wait().succeeded();
}
