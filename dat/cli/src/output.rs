//! Standard output.

use std::fmt::Arguments;
use std::io::{self, ErrorKind, Write};
use std::process;

use serde::Serialize;

/// `println!`, except that a closed pipe ends the command quietly.
macro_rules! say {
    ($($words:tt)*) => { $crate::output::line(format_args!($($words)*)) };
}

pub fn line(text: Arguments<'_>) {
    match writeln!(io::stdout(), "{text}") {
        Ok(()) => {}
        Err(error) if error.kind() == ErrorKind::BrokenPipe => process::exit(128 + libc::SIGPIPE),
        Err(error) => {
            eprintln!("rudapl: cannot write the output: {error}");
            process::exit(1);
        }
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}
