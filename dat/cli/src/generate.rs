//! Manual pages and shell completions, made from the help.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rudapl"),
    (Shell::Zsh, "zsh/site-functions/_rudapl"),
    (Shell::Fish, "fish/vendor_completions.d/rudapl.fish"),
];

pub fn main(share: &Path) -> anyhow::Result<ExitCode> {
    write(share).with_context(|| format!("cannot write into {}", share.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write(share: &Path) -> std::io::Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Cli::command(), &pages)?;

    // clap_complete would offer the hidden commands too.
    let all = Cli::command();
    let visible = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("rudapl").version(clap::crate_version!()).subcommands(visible);
    for (shell, file) in COMPLETIONS {
        let path = share.join(file);
        fs::create_dir_all(path.parent().unwrap_or(share))?;
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "rudapl", &mut script);
        fs::write(path, script)?;
    }
    Ok(())
}
