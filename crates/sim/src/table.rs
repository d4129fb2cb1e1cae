//! CSV files whose first line names the columns.

use std::io::Read;

use csv::{ReaderBuilder, StringRecord, Trim};
use offerd_model::Invalid;

const MAX_BYTES: u64 = 256 << 20;

pub(crate) struct Row<'a> {
    headings: &'a StringRecord,
    cells: &'a StringRecord,
}

impl Row<'_> {
    /// `None` if the cell is empty, or there is no such column.
    pub(crate) fn text(&self, column: &str) -> Option<&str> {
        let index =
            self.headings.iter().position(|heading| heading.eq_ignore_ascii_case(column))?;
        self.cells.get(index).filter(|cell| !cell.is_empty())
    }

    /// A whole number. Tools that have seen an empty cell in its column write it as `8.0`.
    pub(crate) fn number(&self, column: &str) -> Result<Option<u64>, Invalid> {
        let number = |text: &str| match text.parse::<f64>() {
            Ok(number) if number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&number) => {
                Ok(number as u64)
            }
            _ => Err(Invalid::text(
                text,
                format!("cannot be {column}: use a whole number from 0 to {}", u32::MAX),
            )),
        };
        self.text(column).map(number).transpose()
    }
}

/// Rows with nothing in them are skipped. An error names its line.
pub(crate) fn parse<T>(
    file: impl Read,
    required: &[&str],
    most_rows: u64,
    parse_row: impl Fn(&Row<'_>) -> Result<T, Invalid>,
) -> Result<Vec<T>, Invalid> {
    let unreadable = |error: csv::Error| match error.kind() {
        csv::ErrorKind::Utf8 { pos, .. } => Invalid::new(format!(
            "line {}: it is not UTF-8: save the file as CSV in UTF-8",
            pos.as_ref().map_or(1, csv::Position::line)
        )),
        _ => Invalid::new(error.to_string()),
    };
    let mut reader = ReaderBuilder::new().trim(Trim::All).from_reader(file.take(MAX_BYTES + 1));
    let headings = reader.headers().map_err(unreadable)?.clone();
    let is_there = |column: &&&str| {
        headings.iter().filter(|heading| heading.eq_ignore_ascii_case(column)).count() == 1
    };
    if let Some(missing) = required.iter().find(|column| !is_there(column)) {
        return Err(Invalid::new(format!(
            "line 1 must name the column {missing} once: it needs {}, split by commas",
            required.join(", ")
        )));
    }
    let (mut rows, mut cells) = (Vec::new(), StringRecord::new());
    while reader.read_record(&mut cells).map_err(unreadable)? {
        if rows.len() as u64 == most_rows || reader.position().byte() > MAX_BYTES {
            return Err(Invalid::new(format!(
                "it can have {most_rows} rows and {} MiB at most",
                MAX_BYTES >> 20
            )));
        }
        if cells.iter().any(|cell| !cell.is_empty()) {
            let line = cells.position().map_or(0, csv::Position::line);
            rows.push(
                parse_row(&Row { headings: &headings, cells: &cells })
                    .map_err(|error| Invalid::new(format!("line {line}: {error}")))?,
            );
        }
    }
    Ok(rows)
}
