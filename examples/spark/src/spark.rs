//! How Spark's three kinds of process are started.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use offerd_client::{Kind, TaskSpec};
use ring::rand::{SystemRandom, generate};
use tempfile::NamedTempFile;
use tokio::process::{Child, ChildStdin, Command};

use crate::args::Args;

const MIB: u64 = 1 << 20;
const LEAST_WORKER_MIB: u64 = 1024;
/// What the worker's own JVM takes. Of the rest, the heap leaves 30% to the executor's JVM and to Python.
const DAEMON_MIB: u64 = 340;
const HEAP_PERCENT: u64 = 70;
/// Passed on to the workers, unless they have an image.
const INHERITED: [&str; 3] = ["PATH", "JAVA_HOME", "PYSPARK_PYTHON"];
/// A script that runs a program, and kills it when standard input closes. That happens however this
/// process ends.
const TETHER: &str = r#"exec 3<&0 </dev/null; (read -r _ <&3; kill $$ 2>/dev/null) >/dev/null 2>&1 & exec "$@" 3<&-"#;

/// Settings for every Spark process. Without a secret,
/// whoever reached a port could run code. The one in the environment
/// outranks this setting, which any user can read but which the driver insists on.
const SHARED: [&str; 4] = [
    "spark.authenticate=true",
    "spark.authenticate.secret=unused",
    "spark.decommission.enabled=true",
    "spark.ui.killEnabled=false",
];
/// A daemon is looked for at the port that it was given.
const DAEMONS: [&str; 2] = ["spark.port.maxRetries=0", "spark.master.rest.enabled=false"];
/// The job's own settings outrank these.
const DRIVER: [&str; 5] = [
    "spark.dynamicAllocation.enabled=true",
    "spark.dynamicAllocation.shuffleTracking.enabled=true",
    "spark.storage.decommission.enabled=true",
    "spark.storage.decommission.shuffleBlocks.enabled=true",
    "spark.storage.decommission.rddBlocks.enabled=true",
];

#[derive(Debug)]
pub(crate) struct Spark {
    home: PathBuf,
    pub(crate) host: String,
    master_port: u16,
    pub(crate) master_ui_port: u16,
    pub(crate) driver_ui_port: u16,
    cores: u64,
    heap_mib: u64,
    env: BTreeMap<String, String>,
    log: NamedTempFile,
}

/// A process that gets SIGTERM when this is dropped.
#[derive(Debug)]
pub(crate) struct Tethered {
    child: Child,
    _tether: Option<ChildStdin>,
}

impl Tethered {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).spawn().context("cannot start a shell")?;
        Ok(Self { _tether: child.stdin.take(), child })
    }

    pub(crate) async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }
}

impl Spark {
    pub(crate) async fn prepare(args: &Args) -> Result<Self> {
        let (cpus, mib) = (args.worker.get(&Kind::CPUS), args.worker.get(&Kind::MEM) / MIB);
        ensure!(
            cpus > 0 && mib >= LEAST_WORKER_MIB,
            "--worker: a Spark worker needs some cpus, and 1 GiB of mem or more"
        );
        ensure!(args.min_workers <= args.max_workers, "--min-workers is more than --max-workers");
        let chooses = |word: &&String| {
            ["--master", "--deploy-mode"].contains(&word.split('=').next().unwrap_or_default())
        };
        // What follows the program is the program's own.
        let is_program = |word: &str| [".py", ".jar", ".R"].iter().any(|end| word.ends_with(end));
        if let Some(flag) = args.submit.iter().take_while(|word| !is_program(word)).find(chooses) {
            return Err(anyhow!("{flag} is set by offerd-spark: leave it out"));
        }

        let home = find_home(args).await?;
        let host = match &args.host {
            Some(host) => host.clone(),
            None => fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into(),
        };
        let listen = |_| {
            TcpListener::bind((&*host, 0))
                .with_context(|| format!("cannot listen on {host}: name this machine with --host"))
        };
        let free: Vec<_> = (0..3).map(listen).collect::<Result<_>>()?;
        let port = |index: usize| free[index].local_addr().map(|address| address.port());

        let secret: [u8; 32] = generate(&SystemRandom::new())
            .map_err(|_| anyhow!("the system has no random numbers"))?
            .expose();
        let options =
            Vec::from_iter(SHARED.iter().chain(&DAEMONS).map(|setting| format!("-D{setting}")));
        let mut env = BTreeMap::from_iter(
            INHERITED.iter().filter_map(|&name| Some((name.into(), env::var(name).ok()?))),
        );
        env.insert("SPARK_HOME".into(), home.display().to_string());
        env.insert("_SPARK_AUTH_SECRET".into(), hex::encode(secret));
        env.insert(
            "SPARK_DAEMON_JAVA_OPTS".into(),
            options.join(" ") + " -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
        );
        Ok(Self {
            home,
            master_port: port(0)?,
            master_ui_port: port(1)?,
            driver_ui_port: port(2)?,
            host,
            cores: cpus.div_ceil(1000),
            heap_mib: (mib - DAEMON_MIB) * HEAP_PERCENT / 100,
            env,
            log: NamedTempFile::new().context("cannot make a temporary file")?,
        })
    }

    fn url(&self) -> String {
        format!("spark://{}:{}", self.host, self.master_port)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", TETHER, "sh"]).arg(self.home.join("bin").join(program));
        command.envs(&self.env).env("SPARK_LOCAL_IP", &self.host);
        command
    }

    pub(crate) fn start_master(&self) -> Result<Tethered> {
        let mut command = self.command("spark-class");
        command.args(["org.apache.spark.deploy.master.Master", "--host", &self.host]);
        command.args([
            "--port",
            &self.master_port.to_string(),
            "--webui-port",
            &self.master_ui_port.to_string(),
        ]);
        let log = self.log.as_file();
        // Ctrl-C is for the driver, which needs its master to stop in good order.
        Tethered::start(command.stdout(log.try_clone()?).stderr(log.try_clone()?).process_group(0))
    }

    pub(crate) fn master_log(&self) -> String {
        last_lines(&fs::read(&self.log).unwrap_or_default())
    }

    pub(crate) fn start_driver(&self, args: &Args) -> Result<Tethered> {
        let own = [
            format!("spark.executor.cores={}", self.cores),
            format!("spark.executor.memory={}m", self.heap_mib),
            format!("spark.dynamicAllocation.maxExecutors={}", args.max_workers),
            format!("spark.driver.host={}", self.host),
            format!("spark.ui.port={}", self.driver_ui_port),
        ];
        let mut command = self.command("spark-submit");
        for setting in SHARED.into_iter().chain(DRIVER).chain(own.iter().map(String::as_str)) {
            command.args(["--conf", setting]);
        }
        Tethered::start(command.args(["--master", &self.url()]).args(&args.submit))
    }

    /// The task of a worker on an agent with this host name.
    pub(crate) fn worker(&self, host: &str, args: &Args) -> TaskSpec {
        let (cores, memory) = (self.cores.to_string(), format!("{}m", self.heap_mib));
        let script = ["sh", "-c", include_str!("worker.sh"), "spark-worker"];
        let flags = ["--host", host, "--cores", &cores, "--memory", &memory, &self.url()];
        let mut task = TaskSpec::new(script.into_iter().chain(flags)).named("spark-worker");
        task.env.clone_from(&self.env);
        if let Some(image) = &args.image {
            task.env.retain(|name, _| name != "SPARK_HOME" && !INHERITED.contains(&name.as_str()));
            (task.image, task.skip_entrypoint) = (Some(image.clone()), true);
            task.mounts.clone_from(&args.mount);
        }
        task.env.insert("SPARK_LOCAL_IP".into(), host.into());
        (task.grace, task.signal_first_only) = (args.grace, true);
        task.user = args.user.clone().or_else(|| std::env::var("USER").ok());
        task.user_is_default = args.user.is_none();
        task
    }
}

async fn find_home(args: &Args) -> Result<PathBuf> {
    let home = match &args.spark_home {
        Some(home) => home.clone(),
        None => {
            let found = Command::new("find_spark_home.py").output().await;
            let found =
                found.context("cannot find Spark: set SPARK_HOME, or `pip install pyspark`")?;
            String::from_utf8(found.stdout)?.trim().into()
        }
    };
    ensure!(
        home.join("bin/spark-class").exists(),
        "{} has no bin/spark-class: name Spark's folder with --spark-home",
        home.display()
    );
    Ok(std::path::absolute(home)?)
}

/// The end of a log, without the escape codes that a terminal would obey.
pub(crate) fn last_lines(log: &[u8]) -> String {
    const LINES: usize = 15;
    let text = String::from_utf8_lossy(log).replace(|c: char| c.is_control() && c != '\n', " ");
    let lines = Vec::from_iter(text.lines());
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}
