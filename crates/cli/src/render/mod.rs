//! Tables for people and JSON for scripts, both on standard output.

mod output;

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use offerd_client::Listing;
use serde::Serialize;

pub(crate) use offerd_text::{
    Column, ago, amount, beside, command_line, count_of, dropped_output, figure, listed, percent,
    printable, resources, size, span,
};

pub(crate) use output::show_output;

/// Writes a line to standard output. Unlike `println!`, it returns an error if that is closed.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($arguments)*)
    }};
}
pub(crate) use say;

/// Writes a line to standard error, if it can.
macro_rules! remark {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let line = $crate::render::printable(&format!($($arguments)*));
        _ = writeln!(std::io::stderr(), "{line}{}", $crate::keyboard::carriage_return());
    }};
}
pub(crate) use remark;

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// JSON is printed page by page, so a listing of any length takes little memory.
    pub(crate) async fn list<T: Serialize>(
        self,
        mut listing: Listing<T>,
        columns: &[Column<T>],
        if_empty: &str,
    ) -> Result<()> {
        if !self.json {
            let items = listing.all().await?;
            if items.is_empty() {
                remark!("{if_empty}");
                return Ok(());
            }
            return table(&items, columns);
        }
        let (mut out, mut before) = (BufWriter::new(io::stdout()), "[");
        while let Some(page) = listing.next_page().await? {
            for item in page {
                write!(
                    out,
                    "{}\n  {}",
                    std::mem::replace(&mut before, ","),
                    serde_json::to_string(&item)?
                )?;
            }
        }
        writeln!(out, "{}]", if before == "[" { "[" } else { "\n" })?;
        Ok(out.flush()?)
    }

    /// Prints one item, with a line for each field that is not empty.
    pub(crate) fn show<T: Serialize>(self, item: &T, fields: &[Column<T>]) -> Result<()> {
        if self.json {
            return json(item);
        }
        let rows = fields.iter().map(|(name, value)| vec![format!("{name}:"), value(item)]);
        grid(rows.filter(|row| !row[1].is_empty()))
    }
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    Ok(say!("{}", serde_json::to_string_pretty(value)?)?)
}

/// Prints a table. A column with nothing in it is left out.
pub(crate) fn table<T>(items: &[T], columns: &[Column<T>]) -> Result<()> {
    grid(rows(items, columns))
}

/// The headings, and then the cells of each item.
pub(crate) fn rows<T>(items: &[T], columns: &[Column<T>]) -> Vec<Vec<String>> {
    let columns = offerd_text::filled(items, columns);
    let headings = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
    let cells = items.iter().map(|item| columns.iter().map(|(_, cell)| cell(item)).collect());
    [headings].into_iter().chain(cells).collect()
}

pub(crate) fn grid(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    Ok(say!("{}", aligned(rows))?)
}

pub(crate) fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
