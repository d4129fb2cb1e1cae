use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};
use futures_util::StreamExt;
use offerd_client::{ErrorKind, Kind, Resources};
use offerd_dashboard::{Overview, RoleShare};

use crate::render::{
    Column, ago, aligned, amount, beside, count_of, listed, percent, printable, rows, say,
};
use crate::signals::StopSignals;
use crate::target::Target;

const EVERY: Duration = Duration::from_secs(1);
/// After a slow refresh, the pause is this many times as long as the refresh took, to spare the
/// master.
const PAUSE_FACTOR: u32 = 5;
const BAR_CELLS: u64 = 30;
/// How many waiting demands are shown, and how many revocations.
const SHOWN: usize = 4;

const ROLES: &[Column<RoleShare>] = &[
    ("ROLE", |each| each.role.name.to_string()),
    ("WEIGHT", |each| each.role.policy.weight.to_string()),
    ("SHARE", |each| percent(each.role.share)),
    ("FAIR", |each| percent(each.fair_share)),
    ("TASKS", |each| each.role.tasks.to_string()),
    ("WAITING", |each| each.role.waiting.to_string()),
    ("CPUS USE/ALLOC", |each| beside([&each.role.used.into(), &each.role.allocated], &Kind::CPUS)),
    ("MEM USE/ALLOC", |each| beside([&each.role.used.into(), &each.role.allocated], &Kind::MEM)),
    ("GPUS", |each| {
        listed(
            Some(&each.role.allocated)
                .filter(|all| all.get(&Kind::GPUS) > 0)
                .map(|all| amount(all, &Kind::GPUS)),
        )
    }),
];

/// With no terminal, it prints once.
pub(crate) async fn execute(target: &Target) -> Result<()> {
    let client = target.connect().await?;
    let mut overview = Overview::read(&client).await?;
    if !io::stdout().is_terminal() {
        return lines(&overview, usize::MAX, usize::MAX)
            .iter()
            .try_for_each(|line| Ok(say!("{line}")?));
    }
    let (mut stop, _screen, mut keys, mut trouble) =
        (StopSignals::catch()?, Screen::take()?, EventStream::new(), None);
    let look = async |pause| {
        tokio::time::sleep(pause).await;
        let started = Instant::now();
        (Overview::read(&client).await, started.elapsed())
    };
    let mut next = Box::pin(look(EVERY));
    loop {
        draw(&overview, trouble.as_deref())?;
        tokio::select! {
            (seen, took) = &mut next => {
                next.set(look(EVERY.max(took * PAUSE_FACTOR * u32::from(seen.is_ok()))));
                match seen {
                    Ok(seen) => (overview, trouble) = (seen, None),
                    Err(error) if error.kind() == ErrorKind::Unavailable => trouble = Some(format!("OUT OF DATE: {error}")),
                    Err(error) => return Err(error.into()),
                }
            }
            event = keys.next() => if event.transpose()?.is_none_or(|event| is_quit(&event)) { return Ok(()) },
            _ = stop.next() => return Ok(()),
        }
    }
}

fn is_quit(event: &Event) -> bool {
    matches!(
        event,
        Event::Key(KeyEvent { code: KeyCode::Char('q' | 'Q') | KeyCode::Esc, .. })
            | Event::Key(KeyEvent {
                code: KeyCode::Char('c'),
                modifiers: KeyModifiers::CONTROL,
                ..
            })
    )
}

/// Takes over the whole terminal, and restores it when dropped.
struct Screen;

impl Screen {
    fn take() -> io::Result<Self> {
        let screen = terminal::enable_raw_mode().map(|()| Self)?;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )
        .map(|()| screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        _ = terminal::disable_raw_mode();
    }
}

fn draw(overview: &Overview, trouble: Option<&str>) -> io::Result<()> {
    let (mut frame, (width, height)) = (
        Vec::new(),
        Some(terminal::size()?)
            .filter(|&(width, height)| width > 0 && height > 0)
            .unwrap_or((80, 24)),
    );
    let above = height.saturating_sub(1);
    let footer = (above, printable(trouble.unwrap_or("q quits")));
    let lines = lines(overview, width.into(), above.into())
        .into_iter()
        .chain(std::iter::repeat(String::new()));
    for (row, line) in (0..above).zip(lines).chain([footer]) {
        queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
        write!(frame, "{line:.*}", width.into())?;
    }
    io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
}

/// Lays out one screen. The roles get the lines that the other parts leave, largest share first.
fn lines(
    Overview { cluster, roles, waiting, revocations, .. }: &Overview,
    width: usize,
    height: usize,
) -> Vec<String> {
    let counts = [
        (cluster.agents, "agent"),
        (cluster.frameworks, "framework"),
        (cluster.tasks, "task"),
        (cluster.revocations, "revocation"),
    ];
    let mut head = vec![format!(
        "{}, up {}: {}",
        cluster.leader,
        ago(cluster.started_at),
        counts.map(|(count, noun)| count_of(count, noun)).join(", ")
    )];
    head.extend(
        (cluster.unreachable_agents > 0)
            .then(|| format!("UNREACHABLE: {}", count_of(cluster.unreachable_agents, "agent"))),
    );
    head.extend(cluster.suspended.iter().map(|why| format!("SUSPENDED: {why}")));
    let used = Resources::from(cluster.used);
    let gauge = |(kind, capacity): (&Kind, u64)| {
        let cells = |part: &Resources| {
            (u128::from(part.get(kind)) * u128::from(BAR_CELLS) / u128::from(capacity.max(1)))
                as u64
        };
        let cell = |index| {
            if index < cells(&used) {
                '█'
            } else if index < cells(&cluster.allocated) {
                '▒'
            } else {
                '·'
            }
        };
        let used = if used.names(kind) {
            format!("{} used, ", amount(&used, kind))
        } else {
            String::new()
        };
        let figures = format!(
            "{used}{} allocated of {}",
            amount(&cluster.allocated, kind),
            amount(&cluster.capacity, kind)
        );
        vec![kind.to_string(), (0..BAR_CELLS).map(cell).collect(), figures]
    };
    let gauges = cluster.capacity.iter().filter(|&(kind, _)| {
        ![Kind::DISK, Kind::PORTS].contains(kind) || cluster.allocated.get(kind) > 0
    });
    head.extend(aligned(gauges.map(gauge)).lines().map(String::from).chain([String::new()]));

    let waiting = waiting.iter().map(|demand| format!("{}: {}", demand.role, demand.summary));
    let revoked =
        revocations.iter().map(|event| format!("{} ago, {}", ago(event.at), event.summary));
    let mut foot = Vec::new();
    for (title, mut lines, rest) in [
        ("WAITING", Vec::from_iter(waiting), "offerd framework list"),
        ("REVOKED", revoked.collect(), "offerd events --kind revocation"),
    ] {
        if lines.len() > SHOWN {
            lines.splice(SHOWN.., [format!("and more, which `{rest}` shows")]);
        }
        foot.extend([String::new(), title.into()].into_iter().filter(|_| !lines.is_empty()));
        foot.extend(lines.iter().flat_map(|line| wrapped(line, width)));
    }

    let room = height.saturating_sub(head.len() + foot.len() + 2).max(SHOWN);
    let (shown, rest) = roles.split_at(room.min(roles.len()));
    head.extend(aligned(rows(shown, ROLES)).lines().map(String::from));
    head.extend((!rest.is_empty()).then(|| format!("and {} more", rest.len())));
    head.iter().chain(&foot).map(|line| printable(line)).collect()
}

/// Breaks text at spaces into indented lines.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::from(" ")];
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("    {word}")),
        }
    }
    lines
}
