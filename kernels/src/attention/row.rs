//! The unit of work, and its place in the output.

use core::marker::PhantomData;

/// One query head of one query.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Row {
    pub query: usize,
    pub head: usize,
    pub kv_head: usize,
    /// Where the row starts in the queries, and in the output.
    pub start: usize,
}

/// The whole output of a call, which its jobs write side by side.
#[derive(Clone, Copy, Debug)]
pub(super) struct Output<'a> {
    start: *mut f32,
    head_size: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl Output<'_> {
    pub fn new(output: *mut [f32], head_size: usize) -> Self {
        Self { start: output.cast(), head_size, borrow: PhantomData }
    }

    /// # Safety
    ///
    /// `row` must belong to the job that this thread is running.
    pub unsafe fn row(&mut self, row: Row) -> &mut [f32] {
        // SAFETY: the row lies inside the output, and no other job has it.
        unsafe { core::slice::from_raw_parts_mut(self.start.add(row.start), self.head_size) }
    }
}
