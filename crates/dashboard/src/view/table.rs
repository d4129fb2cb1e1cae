//! Tables. On a narrow screen the style sheet turns each row into a card, with the labels that its cells carry.

use maud::{Markup, html};
use offerd_text::Column;

use super::text::{label, value};

pub(crate) struct Table<'a, T> {
    id: &'a str,
    items: Vec<&'a T>,
    keys: Vec<String>,
    columns: Vec<Cells>,
}

struct Cells {
    heading: String,
    class: &'static str,
    cells: Vec<Markup>,
}

impl<'a, T> Table<'a, T> {
    /// `key` tells rows apart, so that a refresh leaves the focus and the selection on the same item.
    pub(crate) fn new(
        id: &'a str,
        items: impl IntoIterator<Item = &'a T>,
        key: impl Fn(&T) -> String,
    ) -> Self {
        let items = Vec::from_iter(items);
        Self { id, keys: items.iter().map(|item| key(item)).collect(), items, columns: Vec::new() }
    }

    /// A column of short text that stays on one line.
    pub(crate) fn column(self, heading: &str, cell: impl Fn(&T) -> Markup) -> Self {
        self.add(heading, "short", cell)
    }

    /// A column of text that may take several lines.
    pub(crate) fn long(self, heading: &str, cell: impl Fn(&T) -> Markup) -> Self {
        self.add(heading, "long", cell)
    }

    pub(crate) fn figure(self, heading: &str, cell: impl Fn(&T) -> String) -> Self {
        self.add(heading, "figure", |item| html! { (cell(item)) })
    }

    /// Those of the command line's columns that have these headings, in this order.
    pub(crate) fn shared(self, columns: &[Column<T>], headings: &[&str]) -> Self {
        headings.iter().fold(self, |table, wanted| {
            let &(heading, text) = columns
                .iter()
                .find(|(heading, _)| heading == wanted)
                .expect("there is such a column");
            let is_figure =
                |item: &&T| text(item).chars().next().is_none_or(|first| first.is_ascii_digit());
            let class = match heading {
                "NOTE" | "WHAT" | "FAULT" | "DRAIN" | "LAST SKIP" | "ATTRIBUTES" | "CHANGED" => {
                    "long"
                }
                "NAME" | "TIME" | "TIMES" | "NEXT" => "short",
                _ if table.items.iter().all(is_figure) => "figure",
                _ => "short",
            };
            table.add(&label(heading), class, |item| value(heading, &text(item)))
        })
    }

    /// A column with nothing in it is left out.
    fn add(mut self, heading: &str, class: &'static str, cell: impl Fn(&T) -> Markup) -> Self {
        let cells = Vec::from_iter(self.items.iter().map(|item| cell(item)));
        if cells.iter().any(|cell| !cell.0.is_empty()) {
            self.columns.push(Cells { heading: heading.into(), class, cells });
        }
        self
    }

    pub(crate) fn without(mut self, headings: &[&str]) -> Self {
        self.columns.retain(|column| !headings.contains(&column.heading.as_str()));
        self
    }

    pub(crate) fn or(self, if_empty: Markup) -> Markup {
        let Self { id, keys, columns, .. } = &self;
        html! {
            @if keys.is_empty() { @if !if_empty.0.is_empty() { p.faint id=(id) { (if_empty) } } } @else {
                .table id=(id) { table {
                    thead { tr { @for column in columns { th scope="col" class=(column.class) { (column.heading) } } } }
                    tbody {
                        @for (row, key) in keys.iter().enumerate() {
                            tr data-key=(key) {
                                @for column in columns { td class=(column.class) data-label=(column.heading) { (column.cells[row]) } }
                            }
                        }
                    }
                } }
            }
        }
    }

    pub(crate) fn or_nothing(self) -> Markup {
        self.or(html! {})
    }
}

/// A table from rows of text, of which the first has the headings.
pub(crate) fn grid(id: &str, rows: &[Vec<String>]) -> Markup {
    let Some((headings, rows)) = rows.split_first() else { return html! {} };
    let mut table = Table::new(id, rows, |row| row.concat());
    for (index, heading) in headings.iter().enumerate() {
        table = table.long(&label(heading), |row| value(heading, &row[index]));
    }
    table.or_nothing()
}
