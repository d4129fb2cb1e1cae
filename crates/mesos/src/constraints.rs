//! A framework's `offer_constraints`, which say what agents it wants offers from in one role.

use offerd_client::Attributes;
use regex_lite::{Regex, RegexBuilder};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::attributes::Attribute;

/// The constraints of one role. Each is tested against every agent.
const MOST_CONSTRAINTS: usize = 1024;
/// The size of a compiled regular expression, which bounds the time to match one.
const REGEX_BYTES: usize = 32 << 10;

/// An agent must meet all the constraints of at least one group.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Groups")]
pub(crate) struct Constraints(Vec<Vec<Constraint>>);

#[derive(Debug)]
struct Constraint {
    selector: Selector,
    predicate: Predicate,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Selector {
    AttributeName(String),
    PseudoattributeType(Pseudoattribute),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Pseudoattribute {
    Hostname,
    Region,
    Zone,
}

#[derive(Debug)]
enum Predicate {
    Exists(bool),
    Equals(bool, String),
    Matches(bool, Regex),
}

#[derive(Deserialize)]
struct Groups {
    #[serde(default)]
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    attribute_constraints: Vec<WrittenConstraint>,
}

#[derive(Deserialize)]
struct WrittenConstraint {
    selector: Selector,
    predicate: WrittenPredicate,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WrittenPredicate {
    Exists(IgnoredAny),
    NotExists(IgnoredAny),
    TextEquals { value: String },
    TextNotEquals { value: String },
    TextMatches { regex: String },
    TextNotMatches { regex: String },
}

impl TryFrom<Groups> for Constraints {
    type Error = String;

    fn try_from(Groups { groups }: Groups) -> Result<Self, String> {
        let sizes = groups.iter().map(|group| group.attribute_constraints.len());
        if sizes.clone().min().unwrap_or(0) == 0 {
            return Err("give the role a group, and each group a constraint".into());
        }
        if sizes.sum::<usize>() > MOST_CONSTRAINTS {
            return Err(format!("a role can have {MOST_CONSTRAINTS} constraints: use fewer"));
        }
        let compile =
            |group: Group| group.attribute_constraints.into_iter().map(Constraint::new).collect();
        groups.into_iter().map(compile).collect::<Result<_, _>>().map(Self)
    }
}

impl Constraints {
    pub(crate) fn admit(&self, host: &str, attributes: &Attributes) -> bool {
        self.0.iter().any(|group| group.iter().all(|each| each.admits(host, attributes)))
    }
}

impl Constraint {
    fn new(WrittenConstraint { selector, predicate }: WrittenConstraint) -> Result<Self, String> {
        let predicate = match predicate {
            WrittenPredicate::Exists(_) => Predicate::Exists(true),
            WrittenPredicate::NotExists(_) => Predicate::Exists(false),
            WrittenPredicate::TextEquals { value } => Predicate::Equals(true, value),
            WrittenPredicate::TextNotEquals { value } => Predicate::Equals(false, value),
            WrittenPredicate::TextMatches { regex } => Predicate::Matches(true, whole(&regex)?),
            WrittenPredicate::TextNotMatches { regex } => Predicate::Matches(false, whole(&regex)?),
        };
        Ok(Self { selector, predicate })
    }

    fn admits(&self, host: &str, attributes: &Attributes) -> bool {
        let text = match &self.selector {
            Selector::AttributeName(name) => attributes.get(name),
            Selector::PseudoattributeType(Pseudoattribute::Hostname) => Some(host),
            // An agent of offerd has no fault domain.
            Selector::PseudoattributeType(Pseudoattribute::Region | Pseudoattribute::Zone) => None,
        };
        match &self.predicate {
            Predicate::Exists(wanted) => text.is_some() == *wanted,
            Predicate::Equals(wanted, value) => {
                text.is_some_and(|text| Attribute::of(text) == Attribute::of(value)) == *wanted
            }
            Predicate::Matches(wanted, regex) => {
                text.is_some_and(|text| regex.is_match(text)) == *wanted
            }
        }
    }
}

/// Compiles a regular expression that must match the whole of a value.
fn whole(regex: &str) -> Result<Regex, String> {
    let compile = |text: &str| RegexBuilder::new(text).size_limit(REGEX_BYTES).build();
    // It is first compiled alone, or `a)|(b` would pair with the brackets that are put around it.
    let compiled = compile(regex).and_then(|_| compile(&format!("^(?:{regex})$")));
    compiled.map_err(|error| format!("a regex cannot be used ({error}): write a simpler one"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(groups: &[&[Value]]) -> serde_json::Result<Constraints> {
        let groups = groups.iter().map(|group| json!({"attribute_constraints": group}));
        serde_json::from_value(json!({"groups": Value::from_iter(groups)}))
    }

    fn on_rack(predicate: Value) -> Value {
        json!({"selector": {"attribute_name": "rack"}, "predicate": predicate})
    }

    /// Tests agents in the racks `a`, `ab` and `7`, and one in none. Each is on a host `h0` to `h3`.
    fn admitted(groups: &[&[Value]]) -> [u8; 4] {
        let racks = [Some("a"), Some("ab"), Some("7"), None];
        std::array::from_fn(|index| {
            let attributes = Attributes::new(racks[index].map(|rack| ("rack".into(), rack.into())));
            read(groups).unwrap().admit(&format!("h{index}"), &attributes.unwrap()).into()
        })
    }

    #[test]
    fn each_predicate_chooses_its_agents() {
        for (predicate, agents) in [
            (json!({"exists": {}}), [1, 1, 1, 0]),
            (json!({"not_exists": {}}), [0, 0, 0, 1]),
            (json!({"text_equals": {"value": "a"}}), [1, 0, 0, 0]),
            (json!({"text_equals": {"value": "7.0"}}), [0, 0, 1, 0]),
            (json!({"text_not_equals": {"value": "a"}}), [0, 1, 1, 1]),
            (json!({"text_matches": {"regex": "a|b"}}), [1, 0, 0, 0]),
            (json!({"text_not_matches": {"regex": "a.*"}}), [0, 0, 1, 1]),
        ] {
            assert_eq!(admitted(&[&[on_rack(predicate.clone())]]), agents, "{predicate}");
        }
    }

    #[test]
    fn an_agent_must_meet_all_of_any_one_group() {
        let has_rack = on_rack(json!({"exists": {}}));
        let on = |hosts: &str| json!({"selector": {"pseudoattribute_type": "HOSTNAME"}, "predicate": {"text_matches": {"regex": hosts}}});
        assert_eq!(admitted(&[&[has_rack, on("h[23]")], &[on("h0")]]), [1, 0, 1, 0]);
    }

    #[test]
    fn a_mistake_is_named() {
        let matching = |regex| [on_rack(json!({"text_matches": {"regex": regex}}))];
        for (groups, cause) in [
            (&[][..], "give the role a group"),
            (&[&[][..]], "each group a constraint"),
            (&[&matching("a)|(b")], "a regex cannot be used"),
            (&[&matching("(a{999}){999}")], "a regex cannot be used"),
            (&[&[on_rack(json!({"greater": {}}))]], "text_equals"),
        ] {
            let refusal = read(groups).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
