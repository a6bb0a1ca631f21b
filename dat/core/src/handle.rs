//! Names of objects.

use rudapl_abi::{
    DAT_HANDLE_TYPE, DAT_HANDLE_TYPE_CNO, DAT_HANDLE_TYPE_CR, DAT_HANDLE_TYPE_CSP, DAT_HANDLE_TYPE_EP,
    DAT_HANDLE_TYPE_EVD, DAT_HANDLE_TYPE_IA, DAT_HANDLE_TYPE_LMR, DAT_HANDLE_TYPE_PSP, DAT_HANDLE_TYPE_PZ,
    DAT_HANDLE_TYPE_RMR, DAT_HANDLE_TYPE_RSP, DAT_HANDLE_TYPE_SRQ, DAT_INVALID_HANDLE_CNO,
    DAT_INVALID_HANDLE_CR, DAT_INVALID_HANDLE_CSP, DAT_INVALID_HANDLE_EP, DAT_INVALID_HANDLE_IA,
    DAT_INVALID_HANDLE_LMR, DAT_INVALID_HANDLE_PSP, DAT_INVALID_HANDLE_PZ, DAT_INVALID_HANDLE_RMR,
    DAT_INVALID_HANDLE_RSP, DAT_INVALID_HANDLE_SRQ, DAT_INVALID_HANDLE1, DAT_RESOURCE_MEMORY,
    DAT_RESOURCE_MEMORY_REGION, DAT_RESOURCE_PROTECTION_DOMAIN, DAT_RESOURCE_SRQ, DAT_RESOURCE_TEP,
    DAT_RESOURCE_TEVD, DAT_RUDAPL_HANDLE_TYPE_COUNTER,
};

use crate::error::Error;

/// Names one object, and none after it is freed (GEN-3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(C, align(8))]
pub struct Handle {
    /// From the [`Issuer`]: unique in the process, and neither 0 nor `u32::MAX`.
    pub serial: u32,
    /// The object's place in its table.
    pub index: u32,
}

impl Handle {
    /// No object.
    pub const NULL: Self = Self { serial: 0, index: 0 };

    /// `None` for the null handle.
    #[inline]
    pub fn get(self) -> Option<Self> {
        (self.serial != 0).then_some(self)
    }
}

/// The type of an object; for those of DAT, the values of `DAT_HANDLE_TYPE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs, reason = "the names are DAT's")]
pub enum Kind {
    Cr = DAT_HANDLE_TYPE_CR,
    Ep = DAT_HANDLE_TYPE_EP,
    Evd = DAT_HANDLE_TYPE_EVD,
    Ia = DAT_HANDLE_TYPE_IA,
    Lmr = DAT_HANDLE_TYPE_LMR,
    Psp = DAT_HANDLE_TYPE_PSP,
    Pz = DAT_HANDLE_TYPE_PZ,
    Rmr = DAT_HANDLE_TYPE_RMR,
    Rsp = DAT_HANDLE_TYPE_RSP,
    Cno = DAT_HANDLE_TYPE_CNO,
    Srq = DAT_HANDLE_TYPE_SRQ,
    Csp = DAT_HANDLE_TYPE_CSP,
    Counter,
    Device,
}

impl Kind {
    /// The `DAT_HANDLE_TYPE` of the kind with this value.
    pub const fn public(value: u32) -> DAT_HANDLE_TYPE {
        match value.checked_sub(Self::Counter as u32) {
            Some(own) => DAT_RUDAPL_HANDLE_TYPE_COUNTER + own,
            None => value,
        }
    }

    /// The error for a handle that should have been of this kind.
    pub const fn invalid(self) -> Error {
        Error::InvalidHandle(match self {
            Self::Cr => DAT_INVALID_HANDLE_CR,
            Self::Ep => DAT_INVALID_HANDLE_EP,
            Self::Evd | Self::Counter | Self::Device => DAT_INVALID_HANDLE1,
            Self::Ia => DAT_INVALID_HANDLE_IA,
            Self::Lmr => DAT_INVALID_HANDLE_LMR,
            Self::Psp => DAT_INVALID_HANDLE_PSP,
            Self::Pz => DAT_INVALID_HANDLE_PZ,
            Self::Rmr => DAT_INVALID_HANDLE_RMR,
            Self::Rsp => DAT_INVALID_HANDLE_RSP,
            Self::Cno => DAT_INVALID_HANDLE_CNO,
            Self::Srq => DAT_INVALID_HANDLE_SRQ,
            Self::Csp => DAT_INVALID_HANDLE_CSP,
        })
    }

    pub(crate) const fn exhausted(self) -> Error {
        Error::InsufficientResources(match self {
            Self::Ep => DAT_RESOURCE_TEP,
            Self::Evd => DAT_RESOURCE_TEVD,
            Self::Pz => DAT_RESOURCE_PROTECTION_DOMAIN,
            Self::Lmr | Self::Rmr => DAT_RESOURCE_MEMORY_REGION,
            Self::Srq => DAT_RESOURCE_SRQ,
            _ => DAT_RESOURCE_MEMORY,
        })
    }
}

/// Gives out the handles of one IA.
pub trait Issuer: Send + Sync {
    /// A new handle with this index, unless there are too many.
    fn issue(&self, kind: Kind, index: u32) -> Option<Handle>;
    /// The object is gone.
    fn retire(&self, handle: Handle);
    /// Whether the object still exists. It may be another device's or another IA's.
    fn exists(&self, handle: Handle) -> bool;
}
