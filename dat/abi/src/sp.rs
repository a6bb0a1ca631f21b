//! Service points and connection requests.

use crate::*;

c_enum! {
    /// Who makes the EP for a request that arrives.
    pub enum DAT_PSP_FLAGS {
        DAT_PSP_CONSUMER_FLAG = 0x00,
        DAT_PSP_PROVIDER_FLAG = 0x01,
    }
}

c_struct! {
    /// Any service point.
    pub union DAT_SP_HANDLE {
        pub rsp_handle: DAT_RSP_HANDLE,
        pub psp_handle: DAT_PSP_HANDLE,
        pub csp_handle: DAT_CSP_HANDLE,
    }
}

c_struct! {
    /// What `dat_psp_query` reports.
    pub struct DAT_PSP_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub conn_qual: DAT_CONN_QUAL,
        pub evd_handle: DAT_EVD_HANDLE,
        pub psp_flags: DAT_PSP_FLAGS,
    }
}

c_enum! {
    /// Selects fields of `DAT_PSP_PARAM`.
    pub enum DAT_PSP_PARAM_MASK {
        DAT_PSP_FIELD_IA_HANDLE = 0x01,
        DAT_PSP_FIELD_CONN_QUAL = 0x02,
        DAT_PSP_FIELD_EVD_HANDLE = 0x04,
        DAT_PSP_FIELD_PSP_FLAGS = 0x08,
        DAT_PSP_FIELD_ALL = 0x0F,
    }
}

c_struct! {
    /// What `dat_rsp_query` reports.
    pub struct DAT_RSP_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub conn_qual: DAT_CONN_QUAL,
        pub evd_handle: DAT_EVD_HANDLE,
        pub ep_handle: DAT_EP_HANDLE,
    }
}

c_enum! {
    /// Selects fields of `DAT_RSP_PARAM`.
    pub enum DAT_RSP_PARAM_MASK {
        DAT_RSP_FIELD_IA_HANDLE = 0x01,
        DAT_RSP_FIELD_CONN_QUAL = 0x02,
        DAT_RSP_FIELD_EVD_HANDLE = 0x04,
        DAT_RSP_FIELD_EP_HANDLE = 0x08,
        DAT_RSP_FIELD_ALL = 0x0F,
    }
}

c_struct! {
    /// What `dat_csp_query` reports.
    pub struct DAT_CSP_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub comm: *mut DAT_COMM,
        pub address_ptr: DAT_IA_ADDRESS_PTR,
        pub evd_handle: DAT_EVD_HANDLE,
    }
}

c_enum! {
    /// Selects fields of `DAT_CSP_PARAM`.
    pub enum DAT_CSP_PARAM_MASK {
        DAT_CSP_FIELD_IA_HANDLE = 0x01,
        DAT_CSP_FIELD_COMM = 0x02,
        DAT_CSP_FIELD_IA_ADDRESS = 0x04,
        DAT_CSP_FIELD_EVD_HANDLE = 0x08,
        DAT_CSP_FIELD_ALL = 0x0F,
    }
}

c_struct! {
    /// What `dat_cr_query` reports.
    pub struct DAT_CR_PARAM {
        pub remote_ia_address_ptr: DAT_IA_ADDRESS_PTR,
        pub remote_port_qual: DAT_PORT_QUAL,
        pub private_data_size: DAT_COUNT,
        pub private_data: DAT_PVOID,
        pub local_ep_handle: DAT_EP_HANDLE,
    }
}

c_enum! {
    /// Selects fields of `DAT_CR_PARAM`.
    pub enum DAT_CR_PARAM_MASK {
        DAT_CR_FIELD_REMOTE_IA_ADDRESS_PTR = 0x01,
        DAT_CR_FIELD_REMOTE_PORT_QUAL = 0x02,
        DAT_CR_FIELD_PRIVATE_DATA_SIZE = 0x04,
        DAT_CR_FIELD_PRIVATE_DATA = 0x08,
        DAT_CR_FIELD_LOCAL_EP_HANDLE = 0x10,
        DAT_CR_FIELD_ALL = 0x1F,
    }
}
