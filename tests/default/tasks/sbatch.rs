//! Scripts that were written for Slurm.

use std::fs;

use crate::harness::{Cluster, UNTIL_GO, until_eq};

const ARRAY: &str = r#"#!/bin/sh
#SBATCH --job-name="fit é" --array=1-7:3%2   # three of them
#SBATCH -t 1-2:03 -c 2 --mem=300 --gres=gpu:1

#SBATCH -p gpu
#SBATCH -o logs/%x_%2a.out -e logs/%a.err
echo "$SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT, $SLURM_CPUS_PER_TASK cpus, $1, $SECRET_OF_THE_AGENT, $(cat input)"
#SBATCH --mem=1T
echo "$SLURM_JOB_ID" >&2
"#;

#[test]
fn an_array_runs_where_it_was_submitted_with_slurms_variables_and_files_however_it_was_saved() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB,gpus=4");
    cluster.write("input", "near");
    for script in [ARRAY.into(), format!("\u{feff}{}", ARRAY.replace('\n', "\r\n"))] {
        _ = fs::remove_dir_all(cluster.path("logs"));
        cluster.write("fit.sh", &script);
        let outcome = cluster.here("sbatch fit.sh --first");
        let warnings = Vec::from_iter(
            outcome.stderr.lines().map(|line| line.split(" is not honoured").next().unwrap()),
        );
        assert_eq!(
            warnings,
            ["offerd: warning: --partition=gpu on line 5", "offerd: warning: line 8"]
        );
        let job =
            outcome.succeeded().trim().strip_prefix("Submitted batch job ").unwrap().to_owned();
        cluster.ok(&format!("job wait {job}"));
        for index in [1, 4, 7] {
            assert_eq!(
                cluster.read(&format!("logs/fit é_0{index}.out")),
                format!("{index} of 3, 2 cpus, --first, 1, near\n")
            );
            assert_eq!(cluster.read(&format!("logs/{index}.err")), format!("{job}_{index}\n"));
        }
        let (shown, task) = (cluster.job(&job), cluster.last_task());
        assert_eq!(
            [&shown["max_running"], &shown["shape"]["mem"], &shown["shape"]["gpus"]],
            [2, 300 << 20, 1]
        );
        assert_eq!(task["timeout"], 93_780.0);
        assert!(cluster.ok(&format!("job logs {job} --index 4")).starts_with("4 of 3"));
    }
    assert!(
        cluster.here("run --file fit.sh -- sh fit.sh").stderr.contains("fit.sh has #SBATCH lines")
    );
}

#[test]
fn dependencies_order_scripts_and_one_in_a_sandbox_keeps_its_output_file() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let folder = cluster.path("").display().to_string();
    cluster.write("first.sh", &format!("#!/bin/sh\n{UNTIL_GO}; exit 3"));
    cluster.write(
        "next.sh",
        "#!/bin/sh\n#SBATCH -n 3\ncat input; srun -l sh -c 'echo $SLURM_PROCID >> made'; sort made",
    );
    cluster.write("input", "sent\n");
    let submit = |line: &str| {
        cluster.here(&format!("sbatch --parsable {line}")).succeeded().trim().to_owned()
    };
    let first = submit(&format!("--export=T={folder} first.sh"));
    let strict = submit(&format!("-d afterok:{first} next.sh"));
    let any = submit(&format!("--dependency=afterany:{first} --file input --keep made next.sh"));
    until_eq(["running", "waiting", "waiting"], || cluster.column("job", "state"));
    cluster.write("go", "");
    assert_eq!(
        [&first, &strict, &any].map(|job| cluster.offerd(&format!("job wait {job}")).code),
        [3, 1, 0]
    );
    cluster.here(&format!("job fetch {any} got")).succeeded();
    assert_eq!(cluster.read(&format!("got/0/slurm-{any}.out")), "sent\n0\n1\n2\n");
    assert!(
        cluster.path("got/0/made").exists() && cluster.path(&format!("slurm-{first}.out")).exists()
    );
    assert_eq!(cluster.here("sbatch --wait --wrap false").code, 1);

    for (flag, cause) in [
        ("--time=2h", "1:30:00"),
        ("-d afternotok:1", "afterok"),
        ("--begin=16:00", "run the job now"),
        ("-N2 -a1-2", "one node"),
    ] {
        cluster.here(&format!("sbatch {flag} next.sh")).failed(2, &[cause]);
    }
}

#[test]
fn several_nodes_are_a_gang_in_which_srun_starts_each_task_once() {
    let cluster = Cluster::with_agents(0, "");
    let _agents = [1, 2].map(|n| {
        cluster.start_agent(&format!(
            "n{n} --tethered --host 127.0.0.{n} --resources cpus=8,mem=8GiB,ports=2{n}500-2{n}599"
        ))
    });
    let script = "#!/bin/sh\n#SBATCH -N 2 --ntasks-per-node=2\nscontrol show hostnames | sort | xargs\n\
        srun sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_NODEID $SLURM_LOCALID'";
    cluster.write("it", script);
    cluster.here("sbatch --wait -o out it").succeeded();
    let mut lines = Vec::from_iter(cluster.read("out").lines().map(String::from));
    lines.sort();
    assert_eq!(
        lines,
        ["0/4 0 0", "1/4 0 1", "127.0.0.1 127.0.0.2", "127.0.0.1 127.0.0.2", "2/4 1 0", "3/4 1 1"]
    );
}

#[test]
fn no_output_file_is_emptied_that_was_to_be_added_to_and_no_excluded_node_is_used() {
    let cluster = Cluster::with_agents(3, "cpus=2,mem=8GiB");
    let sbatch = |flags: &str, script: &str| {
        cluster.write("it", script);
        cluster.here(&format!("sbatch --wait -o out {flags} it")).succeeded();
        cluster.read("out")
    };
    cluster.write("out", "old\n");
    assert_eq!(sbatch("--exclude=agent-[0-1]", "echo $SLURMD_NODENAME"), "agent-2\n");
    assert_eq!(sbatch("--open-mode=append", "echo more"), "agent-2\nmore\n");
    assert_eq!(sbatch("-a 1-3%1", "echo $SLURM_ARRAY_TASK_ID"), "agent-2\nmore\n1\n2\n3\n");
    let script = "echo in | srun --cpu-bind cores --exclusive -u -c 1 --chdir=/ cat";
    assert_eq!(sbatch("-n 2", script), "offerd: warning: srun ignores --chdir=/\nin\n");
}
