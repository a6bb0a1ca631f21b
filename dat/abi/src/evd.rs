//! Event dispatchers and consumer notification objects.

use crate::*;

/// Tells `dat_ia_open` to use the adapter's existing asynchronous EVD.
pub const DAT_EVD_ASYNC_EXISTS: DAT_EVD_HANDLE = 1 as DAT_EVD_HANDLE;
/// The asynchronous EVD exists, but this consumer cannot reach it.
pub const DAT_EVD_OUT_OF_SCOPE: DAT_EVD_HANDLE = 2 as DAT_EVD_HANDLE;

c_enum! {
    /// The event streams that an EVD takes.
    pub enum DAT_EVD_FLAGS {
        DAT_EVD_SOFTWARE_FLAG = 0x001,
        DAT_EVD_CR_FLAG = 0x010,
        DAT_EVD_DTO_FLAG = 0x020,
        DAT_EVD_CONNECTION_FLAG = 0x040,
        DAT_EVD_RMR_BIND_FLAG = 0x080,
        DAT_EVD_ASYNC_FLAG = 0x100,
        DAT_EVD_DEFAULT_FLAG = 0x1F0,
        DAT_EVD_EXTENSION_BASE = 0x200,
    }
}

c_enum! {
    /// The modes of an EVD.
    pub enum DAT_EVD_STATE {
        DAT_EVD_STATE_ENABLED = 0x01,
        DAT_EVD_STATE_DISABLED = 0x02,
        DAT_EVD_STATE_WAITABLE = 0x04,
        DAT_EVD_STATE_UNWAITABLE = 0x08,
        DAT_EVD_STATE_CONFIG_NOTIFY = 0x10,
        DAT_EVD_STATE_CONFIG_SOLICITED = 0x20,
        DAT_EVD_STATE_CONFIG_THRESHOLD = 0x30,
    }
}

c_struct! {
    /// What `dat_evd_query` reports.
    pub struct DAT_EVD_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub evd_qlen: DAT_COUNT,
        pub evd_state: DAT_EVD_STATE,
        pub cno_handle: DAT_CNO_HANDLE,
        pub evd_flags: DAT_EVD_FLAGS,
    }
}

c_enum! {
    /// Selects fields of `DAT_EVD_PARAM`.
    pub enum DAT_EVD_PARAM_MASK {
        DAT_EVD_FIELD_IA_HANDLE = 0x01,
        DAT_EVD_FIELD_EVD_QLEN = 0x02,
        DAT_EVD_FIELD_EVD_STATE = 0x04,
        DAT_EVD_FIELD_CNO = 0x08,
        DAT_EVD_FIELD_EVD_FLAGS = 0x10,
        DAT_EVD_FIELD_ALL = 0x1F,
    }
}

/// Called when a CNO is triggered, with the EVD that triggered it.
pub type DAT_AGENT_FUNC = Option<unsafe extern "C" fn(instance_data: DAT_PVOID, evd: DAT_EVD_HANDLE)>;

c_struct! {
    /// A callback and its argument.
    pub struct DAT_OS_WAIT_PROXY_AGENT {
        pub instance_data: DAT_PVOID,
        pub proxy_agent_func: DAT_AGENT_FUNC,
    }
}

/// No callback.
pub const DAT_OS_WAIT_PROXY_AGENT_NULL: DAT_OS_WAIT_PROXY_AGENT =
    DAT_OS_WAIT_PROXY_AGENT { instance_data: 0 as DAT_PVOID, proxy_agent_func: None };

c_enum! {
    /// How a CNO tells the consumer, apart from `dat_cno_wait`.
    pub enum DAT_PROXY_TYPE {
        DAT_PROXY_TYPE_NONE = 0x0,
        DAT_PROXY_TYPE_AGENT = 0x1,
        DAT_PROXY_TYPE_FD = 0x2,
    }
}

c_struct! {
    /// The member that `DAT_PROXY_TYPE` names.
    pub union CnoProxy {
        pub agent: DAT_OS_WAIT_PROXY_AGENT,
        pub fd: DAT_FD,
        pub none: DAT_PVOID,
    }
}

c_struct! {
    /// What `dat_cno_query` reports.
    pub struct DAT_CNO_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub proxy_type: DAT_PROXY_TYPE,
        pub proxy: CnoProxy,
    }
}

c_enum! {
    /// Selects fields of `DAT_CNO_PARAM`. These values are not separate bits.
    pub enum DAT_CNO_PARAM_MASK {
        DAT_CNO_FIELD_IA_HANDLE = 0x1,
        DAT_CNO_FIELD_PROXY_TYPE = 0x2,
        DAT_CNO_FIELD_PROXY = 0x3,
        DAT_CNO_FIELD_ALL = 0x4,
    }
}
