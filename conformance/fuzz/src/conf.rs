//! dat.conf. The input is only parsed: no library that it names is loaded.

use std::path::Path;

use rudapl_abi::DAT_NAME_MAX_LENGTH;
use rudapl_registry::{ConfFile, Entry, Severity};

/// The input is the file.
pub fn check(input: &[u8]) {
    let conf = parse(input);
    entries_are_usable(&conf);
    entries_can_be_written_back(&conf.entries);
    // A NUL is not text, and a Ctrl-Z means something only at the end.
    if let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains(['\0', '\x1a'])) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        the_editor_makes_no_difference(&text, &conf);
        each_line_stands_alone(&text, &conf);
    }
}

fn parse(bytes: &[u8]) -> ConfFile {
    ConfFile::parse(Path::new("dat.conf"), bytes)
}

fn unnumbered<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Entry> {
    entries.into_iter().map(|entry| Entry { line: None, ..entry.clone() }).collect()
}

fn is_refused(conf: &ConfFile, line: Option<usize>) -> bool {
    conf.diagnostics.iter().any(|fault| fault.line == line && fault.severity == Severity::Error)
}

/// The registry makes C strings of the fields, and copies the name into a fixed array.
fn entries_are_usable(conf: &ConfFile) {
    for entry in &conf.entries {
        assert!((1..DAT_NAME_MAX_LENGTH).contains(&entry.name.len()), "{entry:?}");
        assert!(!entry.library.is_empty() && matches!(entry.version.0, 1 | 2), "{entry:?}");
        for field in [&entry.name, &entry.library, &entry.params] {
            assert!(!field.contains(['\0', '\n', '\r', char::REPLACEMENT_CHARACTER]), "{entry:?}");
        }
        assert!(entry.line.is_some() && !is_refused(conf, entry.line) && !is_refused(conf, None), "{conf:?}");
    }
    assert!(conf.entries.is_sorted_by(|one, next| one.line < next.line));
    for fault in &conf.diagnostics {
        assert!(!fault.message.is_empty() && !fault.message.contains(['\0', '\n', '\r']), "{fault:?}");
    }
}

fn entries_can_be_written_back(entries: &[Entry]) {
    let quoted = |text: &str| -> String { text.chars().flat_map(|c| ['\\', c]).collect() };
    let line = |entry: &Entry| {
        let [name, library, params] = [&entry.name, &entry.library, &entry.params].map(|text| quoted(text));
        let ((major, minor), non) = (entry.version, if entry.thread_safe { "" } else { "non" });
        format!("\"{name}\" u{major}.{minor} {non}threadsafe default \"{library}\" x.2.0 \"{params}\" \"\"\n")
    };
    let again = parse(entries.iter().map(line).collect::<String>().as_bytes());
    assert_eq!(unnumbered(&again.entries), unnumbered(entries));
}

fn the_editor_makes_no_difference(text: &str, conf: &ConfFile) {
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let saved: [Vec<u8>; 6] = [
        text.into(),
        (text.replace('\n', "\r\n") + "\x1a").into(),
        text.replace('\n', "\r").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        marked.clone().into(),
    ];
    for bytes in saved {
        assert_eq!(parse(&bytes), *conf, "{}", bytes.escape_ascii());
    }
}

/// A broken line costs that line only, and none is dropped without a word unless it asks to be.
fn each_line_stands_alone(text: &str, conf: &ConfFile) {
    for (number, line) in (1..).zip(text.split('\n')) {
        let alone = parse(line.as_bytes());
        let in_file = conf.entries.iter().filter(|entry| entry.line == Some(number));
        assert_eq!(unnumbered(&alone.entries), unnumbered(in_file), "{line:?}");
        assert_eq!(is_refused(&alone, Some(1)), is_refused(conf, Some(number)), "{line:?}");
        if alone == ConfFile::default() {
            let blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
            let line = line.trim_start_matches(blank).to_ascii_lowercase();
            let plain = line.replace(['\\', '+', '0'], "");
            let asks = ["nondefault", "k1.", "k2."].iter().any(|word| plain.contains(word));
            assert!(line.is_empty() || line.starts_with('#') || asks, "{line:?} is dropped in silence");
        }
    }
}
