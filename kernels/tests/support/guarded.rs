//! Buffers between two inaccessible pages, so that a stray read or write is a crash.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{slice, thread};

use lowbit_vectors::{Error, Platform, Pod};
use proptest::prelude::*;

/// Fills the bytes between a buffer and its guard pages, and must still be there at the end.
const CANARY: u8 = 0xc7;

/// The guard page that a buffer lies against, and the number of elements left between the two.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Start(usize),
    End(usize),
}

impl Edge {
    /// Mostly tight against either page; otherwise at any offset within a cache line.
    pub fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            3 => Just(Self::End(0)),
            1 => Just(Self::Start(0)),
            1 => (1..64usize).prop_map(Self::End),
            1 => (1..64usize).prop_map(Self::Start),
        ]
    }
}

/// Where a buffer lies unless a test is about that.
pub const TIGHT: Edge = Edge::End(0);

/// The platform that the tests run cases on: each buffer is [`Guarded`].
#[derive(Debug)]
pub struct Guard {
    /// The buffers take these in turn.
    edges: [Edge; 7],
    taken: AtomicUsize,
    threads: usize,
}

impl Guard {
    pub fn at(edge: Edge) -> Self {
        Self { edges: [edge; _], taken: 0.into(), threads: 1 }
    }

    pub fn with_threads(threads: usize) -> Self {
        Self { threads, ..Self::at(TIGHT) }
    }

    /// With buffers at any edges, and now and then several threads.
    pub fn any() -> impl Strategy<Value = Self> {
        let threads = prop_oneof![4 => Just(1), 1 => 2..4usize];
        let edges = [(); 7].map(|()| Edge::any());
        (edges, threads).prop_map(|(edges, threads)| Self { edges, taken: 0.into(), threads })
    }

    pub fn edge(&self) -> Edge {
        self.edges[self.taken.fetch_add(1, Ordering::Relaxed) % self.edges.len()]
    }
}

impl Platform for Guard {
    type Buffer<T: Pod> = Guarded<T>;
    type Error = Error;

    fn filled<T: Pod>(&self, value: T, len: usize) -> Result<Guarded<T>, Error> {
        Ok(Guarded::filled(value, len, self.edge()))
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn share<T: Send, R: Send>(
        &self,
        parts: impl Iterator<Item = T> + Send,
        run: impl Fn(T) -> R + Sync,
        done: impl FnMut(R) + Send,
    ) {
        if self.threads == 1 || cfg!(target_family = "wasm") {
            return parts.map(run).for_each(done);
        }
        thread::scope(|scope| {
            let threads = Vec::from_iter(parts.map(|part| scope.spawn(|| run(part))));
            threads.into_iter().map(|thread| thread.join().unwrap()).for_each(done);
        });
    }
}

/// A slice of `T` in pages of its own.
pub struct Guarded<T: Copy> {
    pages: Pages,
    start: *mut T,
    len: usize,
}

// SAFETY: it owns its elements, as a `Vec` does.
unsafe impl<T: Copy + Send> Send for Guarded<T> {}
// SAFETY: as above.
unsafe impl<T: Copy + Sync> Sync for Guarded<T> {}

impl<T: Copy> Guarded<T> {
    pub fn filled(value: T, len: usize, edge: Edge) -> Self {
        let (Edge::Start(gap) | Edge::End(gap)) = edge;
        let (gap, bytes) = (gap * size_of::<T>(), len * size_of::<T>());
        let pages = Pages::new(gap + bytes);
        let offset = if let Edge::Start(_) = edge { gap } else { pages.len - gap - bytes };
        // SAFETY: the pages hold `offset + bytes` bytes, and `offset` is a whole number of elements.
        unsafe {
            pages.start.write_bytes(CANARY, pages.len);
            let start = pages.start.add(offset).cast::<T>();
            (0..len).for_each(|index| start.add(index).write(value));
            Self { pages, start, len }
        }
    }

    pub fn copy_of(values: &[T], edge: Edge) -> Self
    where
        T: Default,
    {
        let mut buffer = Self::filled(T::default(), values.len(), edge);
        buffer.copy_from_slice(values);
        buffer
    }
}

impl<T: Copy> Drop for Guarded<T> {
    fn drop(&mut self) {
        // SAFETY: these are the accessible pages, all written in `filled`.
        let all = unsafe { slice::from_raw_parts(self.pages.start, self.pages.len) };
        let (before, rest) = all.split_at(self.start.addr() - all.as_ptr().addr());
        let after = &rest[self.len * size_of::<T>()..];
        let intact = [before, after].iter().all(|&bytes| *bytes == *vec![CANARY; bytes.len()]);
        assert!(intact || thread::panicking(), "a byte next to a buffer was overwritten");
    }
}

impl<T: Copy> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `filled` wrote these elements, and the pages live as long as `self`.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T: Copy> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T: Copy> AsRef<[T]> for Guarded<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Copy> AsMut<[T]> for Guarded<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

/// The accessible part of a mapping that has one more page at each end.
struct Pages {
    start: *mut u8,
    len: usize,
    #[cfg(unix)]
    _mapping: memmap2::MmapMut,
    #[cfg(not(unix))]
    _allocation: Vec<u128>,
}

impl Pages {
    #[cfg(unix)]
    fn new(bytes: usize) -> Self {
        // SAFETY: asking for the page size has no conditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let len = bytes.next_multiple_of(page);
        let mut mapping = memmap2::MmapMut::map_anon(len + 2 * page).unwrap();
        let base = mapping.as_mut_ptr();
        for guard in [base, base.wrapping_add(page + len)] {
            // SAFETY: the page is part of the mapping, and nothing refers to it.
            assert_eq!(unsafe { libc::mprotect(guard.cast(), page, libc::PROT_NONE) }, 0);
        }
        Self { start: base.wrapping_add(page), len, _mapping: mapping }
    }

    /// Without `mprotect`, only the canaries remain.
    #[cfg(not(unix))]
    fn new(bytes: usize) -> Self {
        let mut allocation = vec![0; bytes.div_ceil(16)];
        Self { start: allocation.as_mut_ptr().cast(), len: bytes, _allocation: allocation }
    }
}
