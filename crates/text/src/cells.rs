//! Values as text for people.

use std::time::{Duration, SystemTime};

use offerd_client::{Kind, Resources, Time, Usage};

/// Escapes whatever could drive a terminal, break a line or reorder one.
pub fn printable(text: &str) -> String {
    let unsafe_char =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        if unsafe_char(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
        safe
    })
}

/// The amount of one kind of resource, rounded.
pub fn amount(resources: &Resources, kind: &Kind) -> String {
    kind.format_rounded(resources.get(kind))
}

/// Several amounts of one kind of resource side by side, such as `0.9 / 2`.
pub fn beside<const N: usize>(figures: [&Resources; N], kind: &Kind) -> String {
    figures.map(|resources| amount(resources, kind)).join(" / ")
}

/// The amount of every kind of resource, rounded.
pub fn resources(resources: &Resources) -> String {
    format!("{:#}", resources.without_zeros())
}

/// The kinds that have no column of their own.
pub fn others(all: &Resources) -> String {
    resources(&all.with(Kind::CPUS, 0).with(Kind::MEM, 0))
}

/// Bytes, rounded.
pub fn size(bytes: u64) -> String {
    Kind::MEM.format_rounded(bytes)
}

/// Cpus and memory, and the rest if there is any.
pub fn usage(used: Usage) -> String {
    let disk =
        [(used.disk, " of disk"), (used.read_rate, "/s read"), (used.write_rate, "/s written")];
    let disk = disk
        .into_iter()
        .filter(|&(bytes, _)| bytes > 0)
        .map(|(bytes, what)| format!(", {}{what}", size(bytes)));
    format!("{:#}{}", Resources::from(used), disk.collect::<String>())
}

/// Says that a reader has missed some output of `task`, which is such as `task 3`.
pub fn dropped_output(task: &str, bytes: u64) -> String {
    format!(
        "{} of the output of {task} are missing here: its agent keeps only the last --max-output, or could not store them",
        size(bytes)
    )
}

/// Such as `12.5%`.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// With commas between them. Of an `Option` it makes the value, or no text.
pub fn listed(values: impl IntoIterator<Item = impl ToString>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

/// Such as `1 task` or `3 tasks`.
pub fn count_of(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The time since then, in its largest unit.
pub fn ago(then: Time) -> String {
    rough_span(Time::from(SystemTime::now()) - then)
}

/// A length of time in its largest unit, such as `3h`.
pub fn rough_span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Seconds, in their two largest units.
pub fn span(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 9.95 => format!("{}s", figure(seconds)),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{}h {}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d {}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// A number to two significant digits, but with all of its whole part.
pub fn figure(value: f64) -> String {
    let decimals = if value >= 5e-7 { (1.0 - value.log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}

/// For a column: the start of a command, or the name of an image that runs its own.
pub fn what_runs(command: &[String], image: Option<&offerd_client::Image>) -> String {
    const WIDTH: usize = 40;
    match image.filter(|_| command.is_empty()) {
        Some(image) => command_line(&[format!("({})", image.repository())], WIDTH),
        None => command_line(command, WIDTH),
    }
}

/// A command as one would type it in a shell, cut short after `most` characters.
pub fn command_line(command: &[String], most: usize) -> String {
    let plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./=:,+@%".contains(c))
    };
    let quoted = |word: &String| {
        if plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    let line = command.iter().map(quoted).collect::<Vec<_>>().join(" ");
    line.char_indices().nth(most).map_or(line.clone(), |(end, _)| format!("{}...", &line[..end]))
}
