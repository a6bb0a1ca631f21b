//! Sizes in bytes, as people write them.

const UNITS: [(char, &str, u64); 3] = [('G', "GiB", 1 << 30), ('M', "MiB", 1 << 20), ('K', "KiB", 1 << 10)];

/// The largest transfer that the commands make.
pub const MAX: u32 = 1 << 30;

/// Reads `512`, `64K`, `1M` or `1G`.
pub fn parse(text: &str) -> Result<u32, String> {
    let upper = text.trim().to_ascii_uppercase();
    let (digits, scale) = UNITS
        .iter()
        .find_map(|&(letter, _, scale)| Some((upper.strip_suffix(letter)?, scale)))
        .unwrap_or((&upper, 1));
    let number: u64 = digits.parse().map_err(|_| "expected bytes, such as 8, 64K or 1M")?;
    u32::try_from(number.saturating_mul(scale))
        .ok()
        .filter(|bytes| (1..=MAX).contains(bytes))
        .ok_or_else(|| "the size must be from 1 to 1G".into())
}

/// Writes a size in the largest unit that keeps it exact.
pub fn display(bytes: u64) -> String {
    match UNITS.iter().find(|unit| bytes != 0 && bytes.is_multiple_of(unit.2)) {
        Some((_, name, scale)) => format!("{} {name}", bytes / scale),
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_either_case_and_bounded() {
        assert_eq!(["8", "64k", "1M", "1G"].map(parse), [Ok(8), Ok(65536), Ok(1 << 20), Ok(MAX)]);
        for bad in ["", "K", "0", "-1", "2G", "1.5M", "8 bytes", "99999999999999999G"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn sizes_are_written_exactly() {
        assert_eq!([0, 1025, 65536, 3 << 30].map(display), ["0 B", "1025 B", "64 KiB", "3 GiB"]);
    }
}
