//! The registry linked into a program, as crate `rudapl` has it.

use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use rudapl_abi::*;
use rudapl_registry::*;

static REGISTERED: OnceLock<(String, RUDAPL_REGISTRY_HOOKS)> = OnceLock::new();
static TABLE: Shared = Shared(DAT_PROVIDER {
    ia_open_func: Some(refuse),
    // SAFETY: zeros are null pointers and empty slots.
    ..unsafe { std::mem::zeroed() }
});

struct Shared(DAT_PROVIDER);
// SAFETY: the table never changes.
unsafe impl Sync for Shared {}

unsafe extern "C" fn init(
    info: *const DAT_PROVIDER_INFO,
    params: *const c_char,
    hooks: *const RUDAPL_REGISTRY_HOOKS,
) {
    // SAFETY: the registry passes valid pointers.
    unsafe {
        REGISTERED.get_or_init(|| (CStr::from_ptr(params).to_string_lossy().into(), *hooks));
        ((*hooks).add_provider)(&TABLE.0, info);
    }
}

unsafe extern "C" fn fini(info: *const DAT_PROVIDER_INFO) {
    // SAFETY: the registry passes a valid pointer.
    unsafe { (REGISTERED.wait().1.remove_provider)(&TABLE.0, info) };
}

extern "C" fn refuse(
    _: DAT_NAME_PTR,
    _: DAT_COUNT,
    _: *mut DAT_EVD_HANDLE,
    _: *mut DAT_IA_HANDLE,
) -> DAT_RETURN {
    DAT_QUEUE_FULL
}

fn open(name: &CStr, thread_safe: DAT_BOOLEAN) -> Result<DAT_IA_HANDLE, Error> {
    let (mut async_evd, mut ia) = (DAT_HANDLE_NULL, DAT_HANDLE_NULL);
    // SAFETY: the pointers are valid.
    let status = unsafe { dat_ia_openv(name.as_ptr(), 8, &mut async_evd, &mut ia, 2, 0, thread_safe) };
    assert_eq!(status, last_error().map_or(DAT_SUCCESS, |error| error.status()));
    last_error().map_or(Ok(ia), Err)
}

/// One test, because the configuration is read once in a process.
#[test]
fn linked_and_loaded_providers_work_side_by_side() {
    let scratch = tempfile::tempdir().unwrap();
    let (mock, conf) = (scratch.path().join("libmock.so.2"), scratch.path().join("dat.conf"));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-I../abi/include", "tests/c/mock.c", "-o"]).arg(&mock);
    assert!(cc.status().unwrap().success());
    fs::write(&conf, format!("mock u2.0 nonthreadsafe default {mock:?} mock.2.0 \"\" \"\"\nbad line\n"))
        .unwrap();
    // SAFETY: no other thread reads the environment, and the functions are a provider's.
    unsafe {
        env::set_var("DAT_OVERRIDE", &conf);
        env::remove_var("RUDAPL_IA");
        link_provider(SOFT_LIBRARY, init, fini);
    }

    assert_eq!(config().file.as_ref(), Some(&conf));
    assert_eq!(config().diagnostics[0].line, Some(2));
    assert_eq!(serving_library(config().listed()[0]).unwrap(), mock.to_str().unwrap());
    assert!(matches!(open(c"unknown", DAT_FALSE), Err(Error::UnknownName { .. })));

    // THR-2: our providers serve a demand for thread safety whatever their entry says.
    assert_eq!(open(c"rudapl-shm", DAT_TRUE), Err(Error::Status(DAT_QUEUE_FULL)));
    assert_eq!(REGISTERED.wait().0, "lo 0 link=shm");

    let ia = open(c"mock", DAT_FALSE).unwrap();
    let mut sum = 0;
    // SAFETY: the mock's operation takes an int and a pointer to one.
    unsafe {
        assert_eq!(dat_extension_op(ia, 7, 100, &raw mut sum), DAT_SUCCESS);
        assert_eq!(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_SUCCESS);
    }
    assert_eq!(sum, 100 + DAT_HANDLE_TYPE_IA);
}
