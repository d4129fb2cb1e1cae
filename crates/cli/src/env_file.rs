//! Reads a file of variables, as `.env` files are written. No `$` in it is expanded.

use offerd_client::Invalid;
use offerd_model::files::error_at;

#[derive(Debug)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Whether a shell would have expanded a `$` in the value, so that its author may have meant something else.
    pub(crate) is_ambiguous: bool,
}

/// An error names the line, and never shows a value, since that may be a secret.
pub(crate) fn parse(text: &str) -> Result<Vec<Variable>, Invalid> {
    let (mut variables, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let offset = text.len() - rest.len();
        if !rest.starts_with('#') {
            variables
                .push(assignment(&mut rest).map_err(|problem| error_at(text, offset, problem))?);
        } else {
            take_line(&mut rest);
        }
        rest = rest.trim_start();
    }
    Ok(variables)
}

/// Whether a shell would expand a `$`, given the text after it.
fn begins_expansion(after_dollar: &str) -> bool {
    after_dollar.starts_with(|c: char| c.is_ascii_alphabetic() || "_{(".contains(c))
}

fn take_line<'a>(rest: &mut &'a str) -> &'a str {
    let line;
    (line, *rest) = rest.split_once('\n').unwrap_or((rest, ""));
    line
}

fn assignment(rest: &mut &str) -> Result<Variable, &'static str> {
    let (head, tail) = rest.split_at(rest.find(['=', '\n']).unwrap_or(rest.len()));
    let name = head.strip_prefix("export ").unwrap_or(head).trim();
    if name.is_empty() || name.contains(|c: char| c.is_whitespace() || "'\"".contains(c)) {
        return Err("this is not NAME=VALUE");
    }
    let variable = |value, is_ambiguous| Variable { name: name.into(), value, is_ambiguous };
    let Some(value) = tail.strip_prefix('=') else {
        *rest = tail;
        let own = std::env::var(name)
            .map_err(|_| "this is neither NAME=VALUE nor the name of a variable of yours");
        return Ok(variable(own?, false));
    };
    *rest = value;
    let Some(quote) =
        value.trim_start_matches([' ', '\t']).chars().next().filter(|c| "'\"".contains(*c))
    else {
        let line = take_line(rest);
        let comment = [" #", "\t#"].iter().filter_map(|start| line.find(start)).min();
        let value = line[..comment.unwrap_or(line.len())].trim();
        return Ok(variable(value.into(), value.split('$').skip(1).any(begins_expansion)));
    };
    let (value, is_ambiguous) = quoted(rest, quote)?;
    match take_line(rest).trim() {
        after if after.is_empty() || after.starts_with('#') => Ok(variable(value, is_ambiguous)),
        _ => {
            Err("there is more after the closing quote: put the whole value in one pair of quotes")
        }
    }
}

/// Reads a value in quotes, and also returns whether a shell would have expanded a part of it.
///
/// It can span lines. Only within double quotes does a backslash escape anything.
fn quoted(rest: &mut &str, quote: char) -> Result<(String, bool), &'static str> {
    let (mut chars, mut value) = (rest.trim_start()[1..].chars(), String::new());
    let mut is_ambiguous = false;
    loop {
        match chars.next().ok_or("this quote is never closed")? {
            c if c == quote => break,
            '\\' if quote == '"' => match chars.next().ok_or("this quote is never closed")? {
                'n' => value.push('\n'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => {
                is_ambiguous |= (c, quote) == ('$', '"') && begins_expansion(chars.as_str());
                value.push(c);
            }
        }
    }
    *rest = chars.as_str();
    Ok((value, is_ambiguous))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_they_were_meant() {
        let text = "# note\n\nexport A = 1 # one\nB='$x \\n # y'\nC=\"a\\\"\\n\nb\" # c\nD=a#b=c it's\nE=\nF= # none\nимя=значение";
        let values = Vec::from_iter(
            parse(text)
                .unwrap()
                .into_iter()
                .map(|Variable { name, value, .. }| format!("{name}={value}")),
        );
        assert_eq!(
            values,
            ["A=1", "B=$x \\n # y", "C=a\"\n\nb", "D=a#b=c it's", "E=", "F=", "имя=значение"]
        );
    }

    #[test]
    fn a_value_is_ambiguous_if_a_shell_would_expand_a_part_of_it() {
        let is_ambiguous = |value| parse(&format!("A={value}")).unwrap()[0].is_ambiguous;
        assert_eq!(["/bin:$PATH", "\"${HOME}/x\"", "$(date)"].map(is_ambiguous), [true; 3]);
        assert_eq!(["'$PATH'", "\"\\$PATH\"", "5$", "1 # $PATH"].map(is_ambiguous), [false; 4]);
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_shows_no_value() {
        for text in
            ["A=1\nB=\"hunter2", "A=1\nB='a'hunter2", "A=1\nmy hunter2", "\n=hunter2", "\nhunter2"]
        {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && !error.contains("hunter2"), "{error}");
        }
    }
}
