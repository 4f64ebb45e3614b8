//! Reads texts and lists of token ids in the forms that editors and spreadsheets save them.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};

/// The largest text or list that is read.
const MAX_BYTES: u64 = 256 << 20;
const SPREADSHEET_ERRORS: [&str; 7] = ["N/A", "DIV/0!", "NAME?", "NULL!", "NUM!", "REF!", "VALUE!"];
const ADVICE: &str = "save the file as UTF-8";

/// Reads a file in UTF-8, or in UTF-16 with a byte-order mark. Marks are dropped, and every line end
/// becomes `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    read_within(path, MAX_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

/// [`read_text`] with a lower limit, for a caller that names the file itself.
pub fn read_within(path: &Path, max_bytes: u64) -> Result<String> {
    let file = File::open(path)?;
    let too_large = format!("it is larger than the limit of {} MiB", max_bytes >> 20);
    let len = file.metadata()?.len();
    ensure!(len <= max_bytes, too_large);
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize).context("there is no memory for it")?;
    // A pipe has no length to check beforehand.
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= max_bytes, too_large);
    decode(bytes)
}

/// Reads a list of token ids below `vocabulary`, in the file's order and with its repeats.
///
/// Ids are decimal, and separated by white space, commas or semicolons. They may be quoted, and the
/// list may stand in square brackets. `#` starts a comment. A list without ids is an error.
pub fn read_ids(path: &Path, vocabulary: usize) -> Result<Vec<u32>> {
    parse_ids(&read_text(path)?, vocabulary)
        .with_context(|| format!("cannot use {} as a list of token ids", path.display()))
}

/// The text of a file's bytes. UTF-8 is cleaned where it lies, so a text takes its own size.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let (encoding, _) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let mut text = match encoding.decode_without_bom_handling_and_without_replacement(&bytes) {
        Some(Cow::Borrowed(_)) => String::from_utf8(bytes)?,
        Some(Cow::Owned(text)) => text,
        None => {
            ensure!(encoding == UTF_8, "it starts as UTF-16 but is damaged or cut short; {ADVICE}");
            let valid = &bytes[..Encoding::utf8_valid_up_to(&bytes)];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            bail!("line {line} is not UTF-8; {ADVICE}");
        }
    };
    ensure!(
        !text.contains('\0'),
        "it holds NUL bytes, so it is not a text file or is in another encoding; {ADVICE}"
    );
    // Joined files have marks in the middle too, and DOS tools end a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\x1a').len());
    text.retain(|letter| letter != '\u{feff}');
    Ok(String::from_utf8(with_plain_line_ends(text.into_bytes()))?)
}

fn with_plain_line_ends(mut bytes: Vec<u8>) -> Vec<u8> {
    let (mut from, mut to) = (0, 0);
    while from < bytes.len() {
        let (byte, taken) = match bytes[from..] {
            [b'\r', b'\r', b'\n', ..] => (b'\n', 3),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [b'\r', ..] => (b'\n', 1),
            _ => (bytes[from], 1),
        };
        bytes[to] = byte;
        (from, to) = (from + taken, to + 1);
    }
    bytes.truncate(to);
    bytes
}

/// The ids in the text of a list, as [`read_ids`] describes it.
pub fn parse_ids(text: &str, vocabulary: usize) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let (content, comment) = line.split_once('#').unwrap_or((line, ""));
        let (content, cell) = (content.trim(), comment.split([',', ';', '\t', '"']).next());
        // Taken for a comment, it would hide the rest of its row.
        if let Some(error) = cell.filter(|cell| SPREADSHEET_ERRORS.contains(cell)) {
            bail!("line {number}: #{error} is a spreadsheet's error, not a token id");
        }
        let fields = content.split(|c: char| c.is_whitespace() || ",;[]".contains(c));
        for field in fields.map(|field| field.trim_matches(['"', '\''])).filter(|f| !f.is_empty()) {
            let shown = || field.chars().take(24).collect::<String>();
            ensure!(
                field.bytes().all(|byte| byte.is_ascii_digit()),
                "line {number}: {:?} is not a token id; write whole numbers, and # before a heading",
                shown()
            );
            // Splitting "12,045" would silently put two wrong ids in place of the right one.
            ensure!(
                !(field.len() == 3 && field.starts_with('0') && !content.starts_with(field)),
                "line {number}: {field:?} looks like part of a larger number; remove the thousands separators"
            );
            match field.parse::<u32>() {
                Ok(id) if (id as usize) < vocabulary => ids.push(id),
                _ => bail!("line {number}: id {} is outside the {vocabulary} tokens", shown()),
            }
        }
    }
    ensure!(!ids.is_empty(), "it holds no ids");
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "Crème brûlée 🍮\n\nsecond line\n";

    #[test]
    fn every_encoding_and_line_end_gives_the_same_text() {
        for line_end in ["\n", "\r\n", "\r", "\r\r\n"] {
            let plain = TEXT.replace('\n', line_end);
            let marked = format!("\u{feff}{plain}");
            let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [little, big, marked.into_bytes(), plain.into_bytes()] {
                assert_eq!(decode(bytes).unwrap(), TEXT);
            }
        }
    }

    #[test]
    fn any_other_encoding_is_to_be_saved_as_utf8() {
        for (bytes, cause) in [
            (&b"one\ncaf\xe9\n"[..], "line 2 is not UTF-8"),
            (b"\xff\xfea\0b", "UTF-16 but is damaged or cut short"),
            (b"GGUF\x03\0\0\0\0\0\0\0", "not a text file"),
            // UTF-16 without a mark, and UTF-32 in both orders.
            (b"a\0b\0", "another encoding"),
            (b"\xff\xfe\0\0a\0\0\0", "another encoding"),
            (b"\0\0\xfe\xff\0\0\0a", "line 1 is not UTF-8"),
        ] {
            let message = decode(bytes.to_vec()).unwrap_err().to_string();
            assert!(message.contains(cause) && message.ends_with("as UTF-8"), "{message}");
        }
    }

    #[test]
    fn lists_parse_however_they_are_separated() {
        for list in [
            "7\n0\n120\n",
            "7,0,120",
            "\n\n7, 0,\n\n120,\n",
            "[7, 0, 120]",
            "\"7\";\"0\";\"120\"",
            "# kept\n7\t0 # \"the\", 55\n120",
        ] {
            assert_eq!(parse_ids(list, 121).unwrap(), [7, 0, 120], "{list:?}");
        }
    }

    #[test]
    fn bad_lists_name_the_line_and_the_value() {
        for (list, cause) in [
            ("1\n-2", "line 2: \"-2\" is not a token id"),
            ("1.5", "line 1: \"1.5\" is not a token id"),
            ("1\n\n100", "line 3: id 100 is outside the 100 tokens"),
            ("99999999999", "id 99999999999 is outside"),
            ("7\n12,045", "line 2: \"045\" looks like part of a larger number"),
            ("7\n#N/A,8", "line 2: #N/A is a spreadsheet's error"),
            ("# nothing\n", "no ids"),
        ] {
            let message = parse_ids(list, 100).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
