use super::{blocks, shell};
use crate::harness::{Cluster, Process, until};

#[test]
#[ignore = "run by tests/pipelines/run"]
fn a_gang_runs_the_manuals_program_across_two_networks() {
    let mut cluster = Cluster::unstarted();
    let run =
        |cluster: &Cluster, script: &str| Process::start(shell(cluster, script)).wait().succeeded();
    run(
        &cluster,
        "ip link add switch type bridge; ip address add 10.9.0.254/24 dev switch; ip link set switch up",
    );
    cluster.address = "10.9.0.254:0".into();
    cluster.start_master();
    for number in [1, 2] {
        let script = format!(
            ": > $T/made{number}; until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
            ip address add 10.9.0.{number}/24 dev eth0; ip link set lo up
            exec offerd agent start --tethered --name n{number} --host 10.9.0.{number} --access $T/data/agent.access \
                --work-dir $T/n{number} --resources cpus=2,mem=8GiB"
        );
        let mut command = shell(&cluster, "exec unshare --net sh -ec \"$0\"");
        command.arg(script);
        let agent = Process::start(command);
        until(|| cluster.path(&format!("made{number}")).exists().then_some(()));
        let pid = agent.pid();
        run(
            &cluster,
            &format!(
                "ip link add to{number} type veth peer name eth0 netns {pid}; ip link set to{number} master switch up"
            ),
        );
        cluster.agents.push(agent);
    }
    cluster.until_connected(2);

    let page = include_str!("../../docs/placement.md");
    cluster.write("home/reduce.py", blocks(page, "python")[0]);
    let command = blocks(page, "sh").into_iter().find(|block| block.contains("reduce.py")).unwrap();
    let printed = run(&cluster, command);
    let mut lines = Vec::from_iter(printed.lines().map(|line| line.split_once(" on ").unwrap().1));
    lines.sort();
    assert_eq!(lines, ["n1 has 3", "n2 has 3"], "{printed}");

    let script = "#!/bin/sh\n#SBATCH --nodes=2 --ntasks-per-node=2\nexport GLOO_SOCKET_IFNAME=eth0\n\
        srun sh -c 'OFFERD_RANK=$SLURM_PROCID OFFERD_PEERS=$MASTER_ADDR:$MASTER_PORT,,, exec python3 reduce.py'";
    cluster.write("home/job.sh", script);
    assert_eq!(
        run(&cluster, "offerd sbatch --wait -o out job.sh >&2; grep -o 'has 10' out"),
        "has 10\n".repeat(4)
    );
}
