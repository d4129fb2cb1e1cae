//! Constraints, and their text form. `docs/placement.md` describes it for users.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use offerd_resources::Thousandths;

use crate::names::check_value;
use crate::{AgentName, AttributeName, CpuSpeed, Invalid, Label, format_duration, limits};

/// No release has accepted a longer constraint, so one is refused without being parsed. This may only rise.
const LONGEST_EVER: usize = 8 << 10;
const _: () = assert!(limits::CONSTRAINT_BYTES <= LONGEST_EVER);

const FORMS: &str = "write rack=a,b, rack!=a, cpu-speed>=1.5, has rack, same rack, max 2 per rack, \
                     near LABEL or away from LABEL in rack";

/// Where a demand's tasks may run. It is a must, unless it is [preferred](Constraint::preferred_for).
///
/// | Text | An agent meets it if |
/// |---|---|
/// | `rack=a`, `agent=n1,n2` | the attribute has one of these values |
/// | `rack!=a,b` | it has none of them, or is missing |
/// | `cpu-speed>=1.5` | it is a number, and passes the test: `<`, `<=`, `>` or `>=` |
/// | `has rack` | it has the attribute |
/// | `max 2 per agent`, `max 2 per rack` | fewer of the demand's tasks are there |
/// | `same rack` | the demand's other tasks are there, or it has none |
/// | `near db`, `near db in rack` | a task with the label is there |
/// | `away from db`, `away from db in rack` | none is |
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Constraint {
    rule: Rule,
    wait: Option<Duration>,
}

/// The private fields of a [`Constraint`], for conversions that must name them all.
#[doc(hidden)]
#[derive(Debug)]
pub struct ConstraintParts {
    pub rule: Rule,
    pub wait: Option<Duration>,
}

impl From<Constraint> for ConstraintParts {
    fn from(Constraint { rule, wait }: Constraint) -> Self {
        Self { rule, wait }
    }
}

/// What a [`Constraint`] tests.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    /// The attribute that it looks at, or by which it groups agents.
    pub attribute: AttributeName,
    /// The test.
    pub test: Test,
}

/// See [`Constraint`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the table of `Constraint` says it")]
pub enum Test {
    OneOf(BTreeSet<String>),
    NoneOf(BTreeSet<String>),
    /// With a number in thousandths.
    Compare {
        side: Ordering,
        or_equal: bool,
        number: u64,
    },
    Has,
    AtMost(u32),
    Same,
    Near(Label),
    AwayFrom(Label),
}

impl Constraint {
    /// Makes it a preference. For `wait`, from when the demand begins to wait, it holds like a must.
    /// After that, agents that meet it are only tried first.
    #[must_use]
    pub fn preferred_for(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// How long a preference is waited for. `None` for a must.
    pub fn wait(&self) -> Option<Duration> {
        self.wait
    }

    #[doc(hidden)]
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub(crate) fn must(rule: Rule) -> Self {
        Self { rule, wait: None }
    }

    #[doc(hidden)]
    pub fn on_agent(agent: &AgentName) -> Self {
        Self::must(Rule {
            attribute: AttributeName::agent(),
            test: Test::OneOf([agent.to_string()].into()),
        })
    }

    #[doc(hidden)]
    pub fn one_per_agent() -> Self {
        Self::must(Rule { attribute: AttributeName::agent(), test: Test::AtMost(1) })
    }

    /// It is for the allocator, and must not be shown or sent to anyone.
    #[doc(hidden)]
    pub fn unmeetable() -> Self {
        Self::must(Rule { attribute: AttributeName::reserved("no", "agent"), test: Test::Has })
    }

    /// Reads the text form, without applying the rules for new input.
    ///
    /// Stored jobs are read with this, so it must go on accepting all that it ever has. A new rule
    /// belongs in `validate`, which is applied only to new input.
    #[doc(hidden)]
    pub fn decode(text: &str) -> Result<Self, Invalid> {
        if text.len() > LONGEST_EVER {
            check_length(text)?;
        }
        let rule = match text.find(['=', '!', '<', '>']) {
            Some(at) => parse_test(&text[..at], &text[at..])?,
            None => parse_phrase(text)?,
        };
        let not_one = || Invalid::text(text, format!("is not a constraint: {FORMS}"));
        rule.map(Self::must).ok_or_else(not_one)
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        let Rule { attribute, test } = &self.rule;
        check_length(&self.rule.to_string())?;
        match test {
            Test::OneOf(values) | Test::NoneOf(values) => {
                values.iter().try_for_each(|value| match attribute.as_str() {
                    AttributeName::AGENT => value.parse::<AgentName>().map(drop),
                    AttributeName::CPU_SPEED => value.parse::<CpuSpeed>().map(drop),
                    _ => check_value(value),
                })
            }
            Test::AtMost(0) => Err(not_a_cap("0")),
            Test::AtMost(1..)
            | Test::Compare { .. }
            | Test::Has
            | Test::Same
            | Test::Near(_)
            | Test::AwayFrom(_) => Ok(()),
        }
    }
}

impl Rule {
    /// Whether an agent with this value of the attribute could meet it, whatever runs where.
    pub fn admits(&self, value: Option<&str>) -> bool {
        match &self.test {
            Test::OneOf(values) => value.is_some_and(|value| values.contains(value)),
            Test::NoneOf(values) => value.is_none_or(|value| !values.contains(value)),
            &Test::Compare { side, or_equal, number } => {
                value.and_then(|value| value.parse().ok()).is_some_and(|Thousandths(value)| {
                    value.cmp(&number) == side || (or_equal && value == number)
                })
            }
            Test::Has | Test::AtMost(_) | Test::Same | Test::Near(_) | Test::AwayFrom(_) => {
                value.is_some()
            }
        }
    }

    /// Whether it depends on which tasks run where.
    pub fn counts_tasks(&self) -> bool {
        match self.test {
            Test::AtMost(_) | Test::Same | Test::Near(_) | Test::AwayFrom(_) => true,
            Test::OneOf(_) | Test::NoneOf(_) | Test::Compare { .. } | Test::Has => false,
        }
    }
}

impl FromStr for Constraint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_length(text)?;
        let constraint = Self::decode(text)?;
        constraint.validate()?;
        Ok(constraint)
    }
}

fn check_length(text: &str) -> Result<(), Invalid> {
    if text.len() <= limits::CONSTRAINT_BYTES {
        return Ok(());
    }
    let most = limits::CONSTRAINT_BYTES >> 10;
    Err(Invalid::text(text, format!("is too long for a constraint: use up to {most} KiB")))
}

fn not_a_cap(text: &str) -> Invalid {
    Invalid::text(text, "is not a cap on tasks: use a whole number from 1")
}

fn parse_test(attribute: &str, rest: &str) -> Result<Option<Rule>, Invalid> {
    let Ok(attribute) = attribute.parse::<AttributeName>() else { return Ok(None) };
    let operand = rest.trim_start_matches(['=', '!', '<', '>']);
    let compare = |side, or_equal| match operand.parse() {
        Ok(Thousandths(number)) => Ok(Test::Compare { side, or_equal, number }),
        Err(_) => {
            Err(Invalid::text(operand.trim(), "is not a number to compare with: write 2 or 1.5"))
        }
    };
    let test = match &rest[..rest.len() - operand.len()] {
        "=" | "==" => Test::OneOf(parse_values(&attribute, operand)?),
        "!=" => Test::NoneOf(parse_values(&attribute, operand)?),
        "<" => compare(Ordering::Less, false)?,
        "<=" => compare(Ordering::Less, true)?,
        ">" => compare(Ordering::Greater, false)?,
        ">=" => compare(Ordering::Greater, true)?,
        _ => return Ok(None),
    };
    Ok(Some(Rule { attribute, test }))
}

fn parse_values(attribute: &AttributeName, list: &str) -> Result<BTreeSet<String>, Invalid> {
    let value = |text: &str| match attribute.as_str() {
        _ if text.is_empty() => {
            Err(Invalid::new(format!("a value of {attribute} is missing: write {attribute}=a,b")))
        }
        _ if text.contains(['=', '<', '>']) => {
            Err(Invalid::text(text, "looks like a second constraint: give each by itself"))
        }
        // Values are compared as text, so a speed is put in the form that agents have: 2.0 as 2.
        AttributeName::CPU_SPEED if let Ok(speed) = text.parse::<Thousandths>() => {
            Ok(speed.to_string())
        }
        _ => Ok(text.into()),
    };
    list.split([',', '|']).map(str::trim).map(value).collect()
}

fn parse_phrase(text: &str) -> Result<Option<Rule>, Invalid> {
    let words: Vec<_> = text.split_whitespace().collect();
    let (words, place) = match words.as_slice() {
        [words @ .., "in" | "per", place] => (words, Some(*place)),
        words => (words, None),
    };
    let (test, attribute) = match (words, place) {
        (["has", attribute], None) => (Test::Has, *attribute),
        (["same", attribute], None) => (Test::Same, *attribute),
        (["max", count], Some(place)) => {
            (Test::AtMost(count.parse().map_err(|_| not_a_cap(count))?), place)
        }
        (["near", label], _) => (Test::Near(label.parse()?), place.unwrap_or(AttributeName::AGENT)),
        (["away", "from", label], _) => {
            (Test::AwayFrom(label.parse()?), place.unwrap_or(AttributeName::AGENT))
        }
        _ => return Ok(None),
    };
    Ok(Some(Rule { attribute: attribute.parse()?, test }))
}

/// The text that parses back to it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let attribute = &self.attribute;
        let list = |values: &BTreeSet<String>| {
            values.iter().map(String::as_str).collect::<Vec<_>>().join(",")
        };
        let place = if attribute.is_agent() { String::new() } else { format!(" in {attribute}") };
        match &self.test {
            Test::OneOf(values) => write!(f, "{attribute}={}", list(values)),
            Test::NoneOf(values) => write!(f, "{attribute}!={}", list(values)),
            &Test::Compare { side, or_equal, number } => {
                let (sign, equal) =
                    (if side.is_lt() { '<' } else { '>' }, if or_equal { "=" } else { "" });
                write!(f, "{attribute}{sign}{equal}{}", Thousandths(number))
            }
            Test::Has => write!(f, "has {attribute}"),
            Test::AtMost(count) => write!(f, "max {count} per {attribute}"),
            Test::Same => write!(f, "same {attribute}"),
            Test::Near(label) => write!(f, "near {label}{place}"),
            Test::AwayFrom(label) => write!(f, "away from {label}{place}"),
        }
    }
}

/// For example `rack=a`, or `rack=a (preferred for 3s)`.
impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rule.fmt(f)?;
        self.wait.map_or(Ok(()), |wait| write!(f, " (preferred for {})", format_duration(wait)))
    }
}

impl serde::Serialize for Constraint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut fields = serializer.serialize_struct("Constraint", 2)?;
        fields.serialize_field("rule", &self.rule.to_string())?;
        fields.serialize_field("preferred_for", &self.wait.map(|wait| wait.as_secs_f64()))?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Constraint {
        text.parse().unwrap()
    }

    #[test]
    fn a_constraint_means_the_same_however_it_is_typed() {
        for (typed, clean) in [
            (" rack == b | a ", "rack=a,b"),
            ("model != NVIDIA A100", "model!=NVIDIA A100"),
            ("cpu-speed >= 1.50", "cpu-speed>=1.5"),
            ("cpu-speed=2.0", "cpu-speed=2"),
            ("age<3", "age<3"),
            ("has  ssd", "has ssd"),
            ("same rack", "same rack"),
            ("max 02 per agent", "max 2 per agent"),
            ("near db in agent", "near db"),
            ("away from db per rack", "away from db in rack"),
        ] {
            assert_eq!(parse(typed).to_string(), clean);
            assert_eq!(parse(typed), parse(clean));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, message) in [
            ("", "is not a constraint"),
            ("rack", "is not a constraint"),
            ("rack:a", "is not a constraint"),
            ("=a", "is not a constraint"),
            ("rack=>a", "is not a constraint"),
            ("max 2", "is not a constraint"),
            ("rack=", "is missing"),
            ("rack=a,zone=b", "a second constraint"),
            ("rack=\x1b[2J", "control characters"),
            ("agent=a b", "an agent's name"),
            ("cpu-speed>fast", "not a number"),
            ("cpu-speed=0", "speed"),
            ("max 0 per rack", "from 1"),
            (&"a".repeat(1 << 20), "too long"),
        ] {
            let error = text.parse::<Constraint>().unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn what_breaks_only_a_limit_is_decoded_and_then_refused_in_a_demand() {
        let demand = crate::Demand::open_ended("d".parse().unwrap(), "cpus=1".parse().unwrap());
        let long = format!("rack={}", "a".repeat(limits::CONSTRAINT_BYTES / 2));
        for text in ["max 0 per rack", "agent=a b", "rack=\x1b[2J", &long] {
            let stated = demand.clone().constrained(Constraint::decode(text).unwrap());
            assert_eq!(stated.validate(), Err(text.parse::<Constraint>().unwrap_err()));
        }
        let never_accepted = format!("rack={}", "a,".repeat(LONGEST_EVER));
        let error = Constraint::decode(&never_accepted).unwrap_err().to_string();
        assert!(error.contains("too long"), "{error}");
    }

    #[test]
    fn numbers_compare_as_numbers_and_a_missing_attribute_meets_only_a_denial() {
        let admitted = |text| {
            [Some("9"), Some("10"), Some("x"), None].map(|value| parse(text).rule.admits(value))
        };
        assert_eq!(admitted("n>9"), [false, true, false, false]);
        assert_eq!(admitted("n<=9"), [true, false, false, false]);
        assert_eq!(admitted("n=9,x"), [true, false, true, false]);
        assert_eq!(admitted("n!=9"), [false, true, true, true]);
        assert_eq!(admitted("max 1 per n"), [true, true, true, false]);
    }
}
