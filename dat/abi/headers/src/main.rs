//! Brings the committed headers up to date: `cargo run -p rudapl-headers`.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (folder, committed) in [("dat2", "../include/dat2"), ("dat", "../../compat12/include/dat")] {
        let committed = source.join(committed);
        fs::create_dir_all(&committed)?;
        for header in fs::read_dir(Path::new(env!("OUT_DIR")).join(folder))? {
            let header = header?;
            fs::copy(header.path(), committed.join(header.file_name()))?;
        }
    }
    Ok(())
}
