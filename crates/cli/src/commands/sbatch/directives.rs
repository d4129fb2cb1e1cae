//! Splits `#SBATCH` lines and sbatch's command line into options.

use std::fmt;
use std::iter::Peekable;

use offerd_client::Invalid;

pub(super) const MARK: &str = "#SBATCH";

/// Slurm's options that have a letter.
const LETTERS: [(char, &str); 23] = [
    ('A', "account"),
    ('a', "array"),
    ('b', "begin"),
    ('C', "constraint"),
    ('c', "cpus-per-task"),
    ('D', "chdir"),
    ('d', "dependency"),
    ('e', "error"),
    ('G', "gpus"),
    ('H', "hold"),
    ('i', "input"),
    ('J', "job-name"),
    ('L', "licenses"),
    ('N', "nodes"),
    ('n', "ntasks"),
    ('o', "output"),
    ('p', "partition"),
    ('Q', "quiet"),
    ('q', "qos"),
    ('t', "time"),
    ('W', "wait"),
    ('w', "nodelist"),
    ('x', "exclude"),
];

/// The options that never take the next word as their value.
const SWITCHES: [&str; 16] = [
    "contiguous",
    "exclusive",
    "get-user-env",
    "hold",
    "nice",
    "no-kill",
    "no-requeue",
    "overcommit",
    "oversubscribe",
    "parsable",
    "quiet",
    "requeue",
    "spread-job",
    "test-only",
    "verbose",
    "wait",
];

#[derive(Debug, PartialEq)]
pub(super) struct Directive {
    /// Its long name, without the dashes.
    pub(super) name: String,
    pub(super) value: String,
    /// `None` on the command line.
    line: Option<usize>,
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dashes = if self.name.chars().count() > 1 { "--" } else { "-" };
        write!(
            f,
            "{dashes}{}{}{}",
            self.name,
            if self.value.is_empty() { "" } else { "=" },
            self.value
        )?;
        self.line.map_or(Ok(()), |line| write!(f, " on line {line}"))
    }
}

/// The options, and the words that follow them.
pub(super) fn of_command_line(words: Vec<String>) -> (Vec<Directive>, Vec<String>) {
    let mut words = words.into_iter().peekable();
    let options = take_options(&mut words, None);
    words.next_if(|word| word == "--");
    (options, words.collect())
}

/// The options of the lines before the first command, and the numbers of the `#SBATCH` lines after it.
pub(super) fn of_script(script: &str) -> Result<(Vec<Directive>, Vec<usize>), Invalid> {
    let (mut options, mut late, mut has_commands) = (Vec::new(), Vec::new(), false);
    for (line, text) in (1..).zip(script.lines().map(str::trim)) {
        match text.strip_prefix(MARK) {
            None => has_commands |= !text.is_empty() && !text.starts_with('#'),
            Some(_) if has_commands => late.push(line),
            Some(rest) => {
                let unclosed = || Invalid::new(format!("line {line}: a quote is never closed"));
                let mut words = shlex::split(rest).ok_or_else(unclosed)?.into_iter().peekable();
                options.extend(take_options(&mut words, Some(line)));
                if let Some(word) = words.next() {
                    let problem = Invalid::text(
                        &word,
                        "is no option: put a value with spaces in quotes, and # before a comment",
                    );
                    return Err(Invalid::new(format!("line {line}: {problem}")));
                }
            }
        }
    }
    Ok((options, late))
}

fn take_options(
    words: &mut Peekable<impl Iterator<Item = String>>,
    line: Option<usize>,
) -> Vec<Directive> {
    let mut options = Vec::new();
    while let Some(word) =
        words.next_if(|word| word.starts_with('-') && !["-", "--"].contains(&word.as_str()))
    {
        let (name, joined) = match word.strip_prefix("--") {
            Some(long) => long
                .split_once('=')
                .map_or((long.into(), None), |(name, value)| (name.into(), Some(value))),
            None => {
                let mut rest = word[1..].chars();
                let letter = rest.next().expect("it is more than a dash");
                let name = LETTERS
                    .iter()
                    .find(|(own, _)| *own == letter)
                    .map_or(letter.into(), |(_, name)| String::from(*name));
                (
                    name,
                    Some(rest.as_str().trim_start_matches('=')).filter(|value| !value.is_empty()),
                )
            }
        };
        // The next word on the command line may be the script, so a letter that is not known takes none.
        let takes_next =
            !SWITCHES.contains(&name.as_str()) && (line.is_some() || name.chars().count() > 1);
        let value = joined
            .map(String::from)
            .or_else(|| words.next_if(|word| takes_next && !word.starts_with('-')));
        options.push(Directive { name, value: value.unwrap_or_default(), line });
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_writing_an_option_is_read() {
        let script = "#!/bin/bash\n\n#SBATCH -J 'a b' -c4 # why\n##SBATCH -N 2\n#SBATCH --mem 4G --exclusive --time=5\necho\n#SBATCH -n 2";
        let (options, late) = of_script(script).unwrap();
        let expected =
            ["--job-name=a b", "--cpus-per-task=4", "--mem=4G", "--exclusive", "--time=5"];
        assert_eq!(
            Vec::from_iter(
                options.into_iter().map(|own| Directive { line: None, ..own }.to_string())
            ),
            expected
        );
        assert_eq!(late, [7]);

        let (options, rest) = of_command_line(
            ["--wait", "-a", "1-3", "--parsable", "x.sh", "-v"].map(Into::into).into(),
        );
        assert_eq!((options.len(), rest), (3, vec!["x.sh".into(), "-v".into()]));
        assert!(of_script("#SBATCH -J my job").is_err() && of_script("#SBATCH -J 'job").is_err());
    }
}
