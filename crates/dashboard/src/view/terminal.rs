//! Shows output as a terminal would: a progress bar as its last state, and colours as colours.
//!
//! `vte` parses the codes. A whole emulator would have a fixed width, and codes that erase the scrollback or take long.
//! This screen has lines of any length, and does only what logs use. Any task can write anything, so no code may add
//! a line, or make one much longer.

use maud::{Markup, html};
use vte::{Params, Parser, Perform};

/// No code moves the cursor further right than this, unless the line is longer.
const WIDTH: usize = 256;
const TAB: usize = 8;
/// A line that is longer is broken, so that a code never has much to do.
const LONGEST_LINE: usize = 16 << 10;
const CLASSES: [&str; 8] = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Style {
    /// An index of [`CLASSES`].
    colour: Option<u8>,
    is_bold: bool,
}

#[derive(Debug, Default)]
struct Screen {
    lines: Vec<Vec<(char, Style)>>,
    row: usize,
    /// The lowest row that a new line has reached. No code moves the cursor beneath it.
    last_row: usize,
    column: usize,
    style: Style,
}

pub(crate) fn render(bytes: &[u8]) -> Markup {
    let mut screen = Screen::default();
    Parser::new().advance(&mut screen, String::from_utf8_lossy(bytes).as_bytes());
    html! {
        @for line in &screen.lines {
            @for run in line.chunk_by(|(_, one), (_, other)| one == other) {
                @let (text, Style { colour, is_bold }) = (String::from_iter(run.iter().map(|&(letter, _)| letter)), run[0].1);
                @let class = colour.map(|index| CLASSES[usize::from(index)]);
                @if is_bold { b class=[class] { (text) } } @else if class.is_some() { span class=[class] { (text) } } @else { (text) }
            }
            "\n"
        }
    }
}

impl Screen {
    fn line(&mut self) -> &mut Vec<(char, Style)> {
        self.lines.resize_with(self.lines.len().max(self.row + 1), Vec::new);
        &mut self.lines[self.row]
    }

    fn go_to_column(&mut self, column: usize) {
        let length = self.lines.get(self.row).map_or(0, Vec::len);
        self.column = column.min(length.max(WIDTH));
    }

    fn new_line(&mut self) {
        self.line();
        (self.row, self.column) = (self.row + 1, 0);
        self.last_row = self.last_row.max(self.row);
    }

    fn erase_in_line(&mut self, mode: u16) {
        let column = self.column;
        let Some(line) = self.lines.get_mut(self.row) else { return };
        match mode {
            0 => line.truncate(column),
            1 => line
                .iter_mut()
                .take(WIDTH.min(column + 1))
                .for_each(|cell| *cell = (' ', Style::default())),
            _ => line.clear(),
        }
    }

    /// Backgrounds are left out, and each colour becomes the nearest of eight that are legible on the page.
    fn set_style(&mut self, params: &Params) {
        let mut codes = params.iter();
        while let Some(&[code, ref within @ ..]) = codes.next() {
            match code {
                0 => self.style = Style::default(),
                1 | 22 => self.style.is_bold = code == 1,
                30..=37 | 90..=97 => self.style.colour = Some((code % 10) as u8),
                39 => self.style.colour = None,
                38 | 48 => {
                    let colour = match within {
                        [] => nearest_colour(codes.by_ref().map(|code| code[0])),
                        &[2, _, red, green, blue] => {
                            nearest_colour([2, red, green, blue].into_iter())
                        }
                        _ => nearest_colour(within.iter().copied()),
                    };
                    if code == 38 {
                        self.style.colour = colour;
                    }
                }
                _ => {}
            }
        }
    }
}

/// Reads a colour of the 256, or one of red, green and blue. Greys are `None`.
fn nearest_colour(mut codes: impl Iterator<Item = u16>) -> Option<u8> {
    let parts = match (codes.next()?, codes.next()?) {
        (5, index @ ..16) => return Some((index % 8) as u8),
        (5, index @ ..232) => [36, 6, 1].map(|place| (index - 16) / place % 6),
        (2, red) => [red, codes.next()?, codes.next()?],
        _ => return None,
    };
    let strongest = parts.into_iter().max()?;
    let bits =
        parts.into_iter().rev().fold(0, |bits, part| bits << 1 | u8::from(part > strongest / 2));
    Some(bits).filter(|&bits| bits != 0 && bits != 7)
}

impl Perform for Screen {
    fn print(&mut self, letter: char) {
        if self.column >= LONGEST_LINE {
            self.new_line();
        }
        // These would reorder the text around them.
        let is_deceptive = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let (cell, column) =
            ((if is_deceptive { '\u{fffd}' } else { letter }, self.style), self.column);
        let line = self.line();
        line.resize(line.len().max(column + 1), (' ', Style::default()));
        line[column] = cell;
        self.column += 1;
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.new_line(),
            b'\r' => self.column = 0,
            b'\t' => self.column = (self.column / TAB + 1) * TAB,
            b'\x08' => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        if is_cut || !intermediates.is_empty() {
            return;
        }
        let first = params.iter().next().map_or(0, |param| param[0]);
        let count = usize::from(first).max(1);
        match action {
            'A' | 'B' | 'E' | 'F' => {
                let is_up = matches!(action, 'A' | 'F');
                self.row = if is_up {
                    self.row.saturating_sub(count)
                } else {
                    self.last_row.min(self.row + count)
                };
                self.go_to_column(if matches!(action, 'E' | 'F') { 0 } else { self.column });
            }
            'C' => self.go_to_column(self.column + count),
            'D' => self.column = self.column.saturating_sub(count),
            'G' => self.go_to_column(count - 1),
            'J' if first == 0 => {
                self.erase_in_line(0);
                self.lines.truncate(self.row + 1);
            }
            'K' => self.erase_in_line(first),
            'm' => self.set_style(params),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        render(text.as_bytes()).into_string()
    }

    #[test]
    fn progress_bars_show_their_last_state() {
        assert_eq!(shown("10% ..\r100%\r\ndone"), "100%..\ndone\n");
        assert_eq!(shown("a 1\nb 1\n\x1b[2Aa 2\x1b[K\n\x1b[2Kb\n"), "a 2\nb\n");
        assert_eq!(shown("ab\x08c\td\n\n"), "ac      d\n\n");
    }

    #[test]
    fn colours_become_classes_and_all_else_stays_text() {
        assert_eq!(
            shown(
                "\x1b[1;31m<i>\x1b[0m \x1b[38;5;34mé\x1b[48;2;1;31;0;38;2;9;9;200m!\x1b[m\x1b]0;title\x07\x1b[2J\x1b[?25l"
            ),
            "<b class=\"red\">&lt;i&gt;</b> <span class=\"green\">é</span><span class=\"blue\">!</span>\n"
        );
        assert_eq!(render(b"a\xff\x9bb").into_string(), "a\u{fffd}\u{fffd}b\n");
    }

    #[test]
    fn no_code_makes_much_of_little() {
        let far = "\x1b[65535B\x1b[65535Cx".repeat(10_000);
        assert!(shown(&format!("one\n{far}")).len() < 20_000);
    }
}
