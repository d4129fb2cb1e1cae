//! Splits `cpus=1,mem=2G` and Mesos's `cpus:1;mem:2048` into kinds and their values.

use crate::{Kind, MAX_KINDS, ParseError};

pub(crate) fn split(text: &str) -> Result<Vec<(Kind, &str)>, ParseError> {
    let mut in_brackets = false;
    let separator = |c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        !in_brackets && matches!(c, ',' | ';')
    };
    let mut items: Vec<(Kind, &str)> = Vec::new();
    for item in text.split(separator).map(str::trim).filter(|item| !item.is_empty()) {
        let Some((name, value)) = item.split_once(['=', ':']) else {
            return Err(ParseError::new(item, "is not NAME=AMOUNT: write cpus=0.5,mem=512MiB"));
        };
        let kind: Kind = name.parse()?;
        if items.iter().any(|(seen, _)| *seen == kind) {
            return Err(ParseError::new(name, "is given twice: keep one"));
        }
        if items.len() == MAX_KINDS {
            return Err(ParseError::new(text, format!("names more than {MAX_KINDS} resources")));
        }
        items.push((kind, value.trim()));
    }
    Ok(items)
}
