//! Reads texts and lists of token ids in the forms that editors and spreadsheets save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// The largest text or list that is read.
const MAX_BYTES: u64 = 256 << 20;
const SPREADSHEET_ERRORS: [&str; 7] = ["N/A", "DIV/0!", "NAME?", "NULL!", "NUM!", "REF!", "VALUE!"];
const NO_MEMORY: &str = "there is no memory for it";

/// Reads a UTF-8, UTF-16 or UTF-32 file, drops its byte-order mark and turns every line end into `\n`.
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
    bytes.try_reserve_exact(len as usize).context(NO_MEMORY)?;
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
    let mut text = match wide_encoding(&bytes) {
        Some((width, big_endian)) => decode_wide(&bytes, width, big_endian)?,
        None => String::from_utf8(bytes).or_else(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = 1 + valid.iter().filter(|&&byte| byte == b'\n').count();
            let byte = error.as_bytes()[valid.len()];
            bail!("line {line} is not UTF-8 (byte {byte:#04x}); save the file as UTF-8 or UTF-16")
        })?,
    };
    ensure!(!text.contains('\0'), "it holds NUL bytes, so it is not a text file");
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

/// The bytes per code unit and whether they are big-endian, for UTF-16 and UTF-32.
fn wide_encoding(bytes: &[u8]) -> Option<(usize, bool)> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] => Some((4, false)),
        [0, 0, 0xfe, 0xff, ..] => Some((4, true)),
        [0xff, 0xfe, ..] => Some((2, false)),
        [0xfe, 0xff, ..] => Some((2, true)),
        _ => {
            // Without a mark, UTF-16 shows in the zero high bytes of its spaces, digits and Latin letters.
            let zeros = |first| bytes.iter().skip(first).step_by(2).filter(|&&b| b == 0).count();
            let (even, odd) = (zeros(0), zeros(1));
            let (most, fewest) = (even.max(odd), even.min(odd));
            (most > bytes.len() / 32 && most > 8 * fewest).then_some((2, even > odd))
        }
    }
}

fn decode_wide(bytes: &[u8], width: usize, big_endian: bool) -> Result<String> {
    let units = bytes.chunks(width).map(|unit| {
        let append = |value: u32, &byte: &u8| value << 8 | u32::from(byte);
        if big_endian { unit.iter().fold(0, append) } else { unit.iter().rfold(0, append) }
    });
    let damaged = || format!("it starts as UTF-{} but is damaged or cut short", width * 8);
    ensure!(bytes.len().is_multiple_of(width), damaged());
    let mut text = String::new();
    text.try_reserve_exact(bytes.len() / width * (width + 1).min(4)).context(NO_MEMORY)?;
    let push = |letter: Option<char>| letter.map(|letter| text.push(letter));
    let whole = match width {
        2 => char::decode_utf16(units.map(|unit| unit as u16)).map(Result::ok).try_for_each(push),
        _ => units.map(char::from_u32).try_for_each(push),
    };
    whole.with_context(damaged)?;
    text.shrink_to_fit();
    Ok(text)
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
            for mark in ["", "\u{feff}"] {
                let saved = format!("{mark}{}", TEXT.replace('\n', line_end));
                let little = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
                for bytes in [little, big, saved.into_bytes()] {
                    assert_eq!(decode(bytes).unwrap(), TEXT);
                }
            }
        }
        let utf32 = "\u{feff}".chars().chain(TEXT.chars()).flat_map(|c| u32::from(c).to_le_bytes());
        assert_eq!(decode(utf32.collect()).unwrap(), TEXT);
    }

    #[test]
    fn what_is_not_text_is_named() {
        for (bytes, cause) in [
            (&b"one\ncaf\xe9\n"[..], "line 2 is not UTF-8 (byte 0xe9)"),
            (b"\xff\xfea\0b", "UTF-16 but is damaged or cut short"),
            (b"GGUF\x03\0\0\0\0\0\0\0", "not a text file"),
        ] {
            let message = decode(bytes.to_vec()).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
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
