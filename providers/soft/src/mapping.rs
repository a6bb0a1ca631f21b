//! Memory shared through sealed memfds: no name to leak, and no truncation to fault on.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::{NonNull, null_mut};

use rudapl_provider::fork::Fd;
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// A layout that another process may write at any time.
///
/// # Safety
/// It is made only of atomics, for which any bytes, zeroes too, are valid.
pub unsafe trait Shared: Sync {}

/// A mapped `T`.
pub struct Mapping<T: Shared>(NonNull<T>, PhantomData<T>);

// SAFETY: it is a `&T` that owns its pages, and `T` is `Sync`.
unsafe impl<T: Shared> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T: Shared> Sync for Mapping<T> {}

/// What peers may do with a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
}

impl<T: Shared> Mapping<T> {
    /// A zeroed `T`, and the descriptor to pass to peers. Pages take memory only once they are touched.
    pub fn create(name: &CStr, peers: Mode) -> io::Result<(Self, Fd)> {
        let fd = Fd::new(fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        fs::ftruncate(&fd, size_of::<T>() as u64)?;
        let mapping = Self::map(&fd, Mode::Write)?;
        if peers == Mode::Read && fs::fcntl_add_seals(&fd, SealFlags::FUTURE_WRITE).is_err() {
            log::debug!("this kernel cannot keep local peers from writing to {name:?}");
        }
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((mapping, fd))
    }

    /// Maps what a peer has created. With [`Mode::Read`], a store to it is a fault.
    pub fn adopt(fd: impl AsFd, mode: Mode) -> io::Result<Self> {
        let sealed = fs::fcntl_get_seals(&fd)?.contains(SealFlags::SHRINK);
        if !sealed || fs::fstat(&fd)?.st_size != size_of::<T>() as i64 {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the peer's memory is not sealed at its size",
            ));
        }
        Self::map(fd, mode)
    }

    /// Frees the whole pages of a writable part, in every process. They then read as zeroes.
    pub fn discard<Part>(&self, part: impl FnOnce(&T) -> &Part) {
        let (base, page) = (self.0.as_ptr().cast::<u8>(), rustix::param::page_size());
        let offset = std::ptr::from_ref(part(self)).addr().wrapping_sub(base.addr());
        assert!(offset < size_of::<T>(), "the part lies outside the mapping");
        let (start, end) = (offset.next_multiple_of(page), (offset + size_of::<Part>()) / page * page);
        if start < end {
            // SAFETY: the range is inside the mapping, whose bytes may become anything at any time.
            // It fails only if the program has locked its memory, and then wants the pages kept.
            let _ = unsafe { mm::madvise(base.add(start).cast(), end - start, Advice::LinuxRemove) };
        }
    }

    fn map(fd: impl AsFd, mode: Mode) -> io::Result<Self> {
        let access = if mode == Mode::Write { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let pages = unsafe { mm::mmap(null_mut(), size_of::<T>(), access, MapFlags::SHARED, fd, 0) }?;
        let mapping = Self(NonNull::new(pages.cast()).ok_or(io::ErrorKind::OutOfMemory)?, PhantomData);
        // SAFETY: a forked child can reach no IA of its parent, so it never misses these pages.
        unsafe { mm::madvise(pages, size_of::<T>(), Advice::LinuxDontFork) }?;
        Ok(mapping)
    }
}

impl<T: Shared> Deref for Mapping<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the pages stay mapped, the file cannot shrink, and any bytes are a `T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Shared> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: no reference outlives `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}
