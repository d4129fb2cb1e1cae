//! Work folders on disks that are full, read-only or missing. These mount file systems, so they run only in the guest.

use std::fs;
use std::process::Command;

use crate::harness::{Cluster, MARK, UNTIL_GO, is_alive, string, until, until_eq};

/// A cluster whose one agent has a small disk of its own.
struct OnDisk {
    cluster: Cluster,
    disk: String,
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-c", script]).status().unwrap().success(), "{script}");
}

impl OnDisk {
    fn mounted_with(options: &str) -> Self {
        super::assert_in_guest();
        let mut cluster = Cluster::with_agents(0, "");
        let disk = cluster.path("disk").display().to_string();
        shell(&format!("mkdir {disk} && mount -t tmpfs -o {options} disk {disk}"));
        let flags = format!("--tethered --resources cpus=4,mem=8GiB --work-dir {disk}/work");
        cluster.agents.push(cluster.start_agent(&format!("a {flags}")));
        cluster.until_connected(1);
        Self { cluster, disk }
    }

    /// After `breaks` the agent steps aside with `why` and a job waits. After `mends` the job succeeds.
    #[track_caller]
    fn assert_steps_aside(&self, breaks: &str, why: &str, mends: &str) {
        shell(&breaks.replace("DISK", &self.disk));
        let fault = until(|| Some(self.cluster.json("agent show a")["fault"].as_str()?.to_owned()));
        assert!(fault.contains(why), "{fault}");
        let mut run = self.cluster.start("run $ echo well > file; cat file");
        until_eq(true, || run.stderr().contains("set aside"));
        shell(&mends.replace("DISK", &self.disk));
        assert_eq!(run.wait().succeeded(), "well\n");
    }
}

impl Drop for OnDisk {
    fn drop(&mut self) {
        self.cluster.agents.clear();
        _ = Command::new("umount").args(["-l", &self.disk]).status();
    }
}

#[test]
#[ignore = "run by tests/guest/run"]
fn an_agent_steps_aside_while_its_disk_is_full_read_only_or_covered() {
    let it = OnDisk::mounted_with("size=8m,nr_inodes=200");
    it.assert_steps_aside("cat /dev/zero > DISK/big; true", "the disk is full", "rm DISK/big");
    let many = "i=0; while touch DISK/file$i; do i=$((i + 1)); done";
    it.assert_steps_aside(many, "out of inodes", "rm DISK/file*");
    it.assert_steps_aside("mount -t tmpfs other DISK", "unmounted or moved", "umount DISK");
    let read_only =
        "mount -o bind DISK/work/tasks DISK/work/tasks && mount -o remount,bind,ro DISK/work/tasks";
    it.assert_steps_aside(read_only, "Read-only file system", "umount DISK/work/tasks");
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_task_fails_for_a_disk_that_it_filled_itself_and_not_for_one_that_another_did() {
    let OnDisk { cluster, disk } = &OnDisk::mounted_with("size=8m");
    let fill_once = format!("{MARK}; test -e $T/mended || cat /dev/zero > {disk}/big");
    let mut run = cluster.start(&format!("run --discard-output $ {fill_once}"));
    until_eq(true, || run.stderr().contains("probably through a fault of its agent"));
    cluster.write("mended", "");
    fs::remove_file(format!("{disk}/big")).unwrap();
    run.wait().succeeded();
    assert_eq!(cluster.marks(), [0, 0]);

    let outcome = cluster.offerd("run $ cat /dev/zero > big 2>&-; seq 3000; exit 7");
    assert!(outcome.code == 7 && outcome.stderr.contains("could not store 13.6KiB"), "{outcome:?}");
    assert!(string(&cluster.last_task()["message"]).contains("No space left on device"));
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_script_that_a_noexec_disk_will_not_run_goes_to_another_agent() {
    let mut it = OnDisk::mounted_with("noexec");
    let script = it.cluster.write("script", "#!/bin/sh\necho well\n");
    shell(&format!("chmod +x {script}"));
    let mut run = it.cluster.start(&format!("run --file {script} -- ./script"));
    until_eq(true, || run.stderr().contains("mounted noexec"));
    it.cluster.agents.push(it.cluster.start_agent("b --tethered --resources cpus=1,mem=1GiB"));
    assert_eq!(run.wait().succeeded(), "well\n");
}

#[test]
#[ignore = "run by tests/guest/run"]
fn what_a_task_has_mounted_in_its_sandbox_is_not_removed_with_it() {
    super::assert_in_guest();
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB --keep-sandboxes 1s");
    let script =
        "mkdir $T/precious in; touch own $T/precious/file; mount -o bind $T/precious in; pwd";
    let sandbox = cluster.ok(&format!("run $ {script}")).trim().to_owned();
    until_eq(true, || cluster.agents[0].stderr().contains("cannot remove what a task left"));
    assert!(
        cluster.path("precious/file").exists() && !fs::exists(format!("{sandbox}/own")).unwrap()
    );
    shell(&format!("umount {sandbox}/in"));
    until_eq(false, || fs::exists(&sandbox).unwrap());
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_failure_on_a_full_disk_is_excused_even_if_the_agent_was_down_at_the_time() {
    let mut it = OnDisk::mounted_with("size=8m");
    let flags = format!("--resources cpus=4,mem=8GiB --work-dir {}/work", it.disk);
    it.cluster.agents = Vec::new();
    it.cluster.agents.push(it.cluster.start_agent(&format!("a --until-eof {flags}")));
    let run = it.cluster.start(&format!("run $ {UNTIL_GO}; cat /dev/zero > {}/big", it.disk));
    let pid = it.cluster.number_in("pid0");
    it.cluster.agents[0].end_with(rustix::process::Signal::KILL);
    it.cluster.write("go", "");
    until_eq(false, || is_alive(pid));
    it.cluster.agents[0] = it.cluster.start_agent(&format!("a --tethered {flags}"));
    until_eq(true, || run.stderr().contains("probably through a fault of its agent"));
}
