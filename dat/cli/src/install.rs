//! The install tree that this command is part of.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, ensure};

pub const REGISTRY: &str = "libdat2.so.2";

/// The folder of rudapl's libraries: `../lib` from the command, whatever links lead to it.
pub fn library_folder() -> anyhow::Result<PathBuf> {
    let command = env::current_exe().context("cannot tell where this command is installed")?;
    Ok(command.ancestors().nth(2).context("this command is not in a bin folder")?.join("lib"))
}

/// The path of one of rudapl's libraries.
pub fn library(name: &str) -> anyhow::Result<PathBuf> {
    let path = library_folder()?.join(name);
    ensure!(
        path.exists(),
        "{} is missing; keep rudapl's bin and lib folders together, as `make` and `make install` lay them out",
        path.display()
    );
    Ok(path)
}
