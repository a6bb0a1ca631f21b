//! Protection zones, local and remote memory regions.

use std::ffi::c_char;

use crate::*;

/// The key that local transfers give for an LMR.
pub type DAT_LMR_CONTEXT = DAT_UINT32;
/// The key that a peer gives for an LMR or a bound RMR.
pub type DAT_RMR_CONTEXT = DAT_UINT32;
/// The size of the name of a shared region.
pub const DAT_LMR_COOKIE_SIZE: usize = 40;
/// The name of a region that several processes share.
pub type DAT_LMR_COOKIE = *mut [c_char; DAT_LMR_COOKIE_SIZE];

c_enum! {
    /// Which member of `DAT_REGION_DESCRIPTION` is in use.
    pub enum DAT_MEM_TYPE {
        DAT_MEM_TYPE_VIRTUAL = 0x00,
        DAT_MEM_TYPE_LMR = 0x01,
        DAT_MEM_TYPE_SHARED_VIRTUAL = 0x02,
    }
}

c_enum! {
    /// The accesses that a region allows.
    pub enum DAT_MEM_PRIV_FLAGS {
        DAT_MEM_PRIV_NONE_FLAG = 0x00,
        DAT_MEM_PRIV_LOCAL_READ_FLAG = 0x01,
        DAT_MEM_PRIV_REMOTE_READ_FLAG = 0x02,
        DAT_MEM_PRIV_LOCAL_WRITE_FLAG = 0x10,
        DAT_MEM_PRIV_REMOTE_WRITE_FLAG = 0x20,
        DAT_MEM_PRIV_ALL_FLAG = 0x33,
        DAT_MEM_PRIV_EXTENSION_BASE = 0x40,
    }
}

/// Local and remote reads.
pub const DAT_MEM_PRIV_READ_FLAG: DAT_MEM_PRIV_FLAGS =
    DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_REMOTE_READ_FLAG;
/// Local and remote writes.
pub const DAT_MEM_PRIV_WRITE_FLAG: DAT_MEM_PRIV_FLAGS =
    DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG;

c_enum! {
    /// Whether a region is addressed by virtual address or from zero.
    pub enum DAT_VA_TYPE {
        DAT_VA_TYPE_VA = 0x0,
        DAT_VA_TYPE_ZB = 0x1,
    }
}

c_enum! {
    /// Whether an RMR serves one EP or a whole PZ.
    pub enum DAT_RMR_SCOPE {
        DAT_RMR_SCOPE_EP = 0,
        DAT_RMR_SCOPE_PZ = 1,
        DAT_RMR_SCOPE_ANY = 2,
    }
}

c_struct! {
    /// A segment of local memory.
    pub struct DAT_LMR_TRIPLET {
        pub virtual_address: DAT_VADDR,
        pub segment_length: DAT_SEG_LENGTH,
        pub lmr_context: DAT_LMR_CONTEXT,
    }
}

c_struct! {
    /// A segment of a peer's memory.
    pub struct DAT_RMR_TRIPLET {
        pub virtual_address: DAT_VADDR,
        pub segment_length: DAT_SEG_LENGTH,
        pub rmr_context: DAT_RMR_CONTEXT,
    }
}

c_struct! {
    /// Memory that several processes map.
    pub struct DAT_SHARED_MEMORY {
        pub virtual_address: DAT_PVOID,
        pub shared_memory_id: DAT_LMR_COOKIE,
    }
}

c_struct! {
    /// The memory to register.
    pub union DAT_REGION_DESCRIPTION {
        pub for_va: DAT_PVOID,
        pub for_lmr_handle: DAT_LMR_HANDLE,
        pub for_shared_memory: DAT_SHARED_MEMORY,
    }
}

c_struct! {
    /// What `dat_pz_query` reports.
    pub struct DAT_PZ_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
    }
}

c_enum! {
    /// Selects fields of `DAT_PZ_PARAM`.
    pub enum DAT_PZ_PARAM_MASK {
        DAT_PZ_FIELD_IA_HANDLE = 0x01,
        DAT_PZ_FIELD_ALL = 0x01,
    }
}

c_struct! {
    /// What `dat_lmr_query` reports.
    pub struct DAT_LMR_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub mem_type: DAT_MEM_TYPE,
        pub region_desc: DAT_REGION_DESCRIPTION,
        pub length: DAT_VLEN,
        pub pz_handle: DAT_PZ_HANDLE,
        pub mem_priv: DAT_MEM_PRIV_FLAGS,
        pub va_type: DAT_VA_TYPE,
        pub lmr_context: DAT_LMR_CONTEXT,
        pub rmr_context: DAT_RMR_CONTEXT,
        pub registered_size: DAT_VLEN,
        pub registered_address: DAT_VADDR,
    }
}

c_enum! {
    /// Selects fields of `DAT_LMR_PARAM`.
    pub enum DAT_LMR_PARAM_MASK {
        DAT_LMR_FIELD_IA_HANDLE = 0x001,
        DAT_LMR_FIELD_MEM_TYPE = 0x002,
        DAT_LMR_FIELD_REGION_DESC = 0x004,
        DAT_LMR_FIELD_LENGTH = 0x008,
        DAT_LMR_FIELD_PZ_HANDLE = 0x010,
        DAT_LMR_FIELD_MEM_PRIV = 0x020,
        DAT_LMR_FIELD_VA_TYPE = 0x040,
        DAT_LMR_FIELD_LMR_CONTEXT = 0x080,
        DAT_LMR_FIELD_RMR_CONTEXT = 0x100,
        DAT_LMR_FIELD_REGISTERED_SIZE = 0x200,
        DAT_LMR_FIELD_REGISTERED_ADDRESS = 0x400,
        DAT_LMR_FIELD_ALL = 0x7FF,
    }
}

c_struct! {
    /// What `dat_rmr_query` reports.
    pub struct DAT_RMR_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub pz_handle: DAT_PZ_HANDLE,
        pub lmr_triplet: DAT_LMR_TRIPLET,
        pub mem_priv: DAT_MEM_PRIV_FLAGS,
        pub rmr_context: DAT_RMR_CONTEXT,
        pub rmr_scope: DAT_RMR_SCOPE,
        pub va_type: DAT_VA_TYPE,
    }
}

c_enum! {
    /// Selects fields of `DAT_RMR_PARAM`.
    pub enum DAT_RMR_PARAM_MASK {
        DAT_RMR_FIELD_IA_HANDLE = 0x01,
        DAT_RMR_FIELD_PZ_HANDLE = 0x02,
        DAT_RMR_FIELD_LMR_TRIPLET = 0x04,
        DAT_RMR_FIELD_MEM_PRIV = 0x08,
        DAT_RMR_FIELD_RMR_CONTEXT = 0x10,
        DAT_RMR_FIELD_RMR_SCOPE = 0x20,
        DAT_RMR_FIELD_VA_TYPE = 0x40,
        DAT_RMR_FIELD_ALL = 0x7F,
    }
}
