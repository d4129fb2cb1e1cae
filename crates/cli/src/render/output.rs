//! Printing a task's stored output. It may be someone else's, so it must not drive the reader's
//! terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

/// Escapes control codes for a terminal. A file or a pipe gets the bytes as they are.
pub(crate) fn show_output(stdout: &[u8], stderr: &[u8]) -> io::Result<()> {
    write(io::stdout(), stdout).and_then(|()| write(io::stderr(), stderr))
}

fn write(mut to: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
    let bytes =
        if to.is_terminal() { Cow::Owned(escaped(bytes).into()) } else { Cow::Borrowed(bytes) };
    to.write_all(&bytes).and_then(|()| to.flush())
}

/// Escapes every control code but newlines, tabs, and the carriage returns that progress bars use.
fn escaped(bytes: &[u8]) -> String {
    const KEPT: [char; 3] = ['\n', '\r', '\t'];
    let text = String::from_utf8_lossy(bytes);
    let pieces =
        text.split_inclusive(KEPT).map(|piece| piece.split_at(piece.trim_end_matches(KEPT).len()));
    pieces.map(|(words, end)| super::printable(words) + end).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_codes_are_spelled_out() {
        let shown = super::escaped(b"\xc3\xa9\ta\x1b]0;x\x07\r\n\xc2\x9b2J\x9b");
        assert_eq!(shown, "é\ta\\u{1b}]0;x\\u{7}\r\n\\u{9b}2J\u{fffd}");
    }
}
