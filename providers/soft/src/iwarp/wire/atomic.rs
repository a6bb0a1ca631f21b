//! The atomic operations of RFC 7306.

/// An operation on an aligned 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds. Each bit set in `boundaries` is the top of a field, and nothing carries out of it.
    FetchAdd { add: u64, boundaries: u64 },
    /// Replaces the bits of `swap_mask` if those of `compare_mask` match.
    CompareSwap { compare: u64, compare_mask: u64, swap: u64, swap_mask: u64 },
}

impl Atomic {
    /// A plain 64-bit addition.
    pub fn fetch_add(add: u64) -> Self {
        Self::FetchAdd { add, boundaries: 0 }
    }

    /// A compare-and-swap of the whole word.
    pub fn compare_swap(compare: u64, swap: u64) -> Self {
        Self::CompareSwap { compare, compare_mask: u64::MAX, swap, swap_mask: u64::MAX }
    }

    /// What becomes of a word that holds `old`.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { add, boundaries } => {
                (old & !boundaries).wrapping_add(add & !boundaries) ^ ((old ^ add) & boundaries)
            }
            Self::CompareSwap { compare, compare_mask, .. } if (old ^ compare) & compare_mask != 0 => old,
            Self::CompareSwap { swap, swap_mask, .. } => (old & !swap_mask) | (swap & swap_mask),
        }
    }

    /// The operation's code, and its four operands in the order of the wire.
    pub(super) fn to_wire(self) -> (u32, [u64; 4]) {
        match self {
            Self::FetchAdd { add, boundaries } => (0, [add, boundaries, 0, u64::MAX]),
            Self::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                (2, [swap, swap_mask, compare, compare_mask])
            }
        }
    }

    pub(super) fn from_wire(code: u32, [data, mask, compare, compare_mask]: [u64; 4]) -> Option<Self> {
        match code & 0xf {
            0 => Some(Self::FetchAdd { add: data, boundaries: mask }),
            2 => Some(Self::CompareSwap { compare, compare_mask, swap: data, swap_mask: mask }),
            _ => None,
        }
    }
}
