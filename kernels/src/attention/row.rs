//! The unit of work, and its place in the output.

use core::marker::PhantomData;

/// One query head of one query.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Row {
    pub query: usize,
    pub head: usize,
    pub kv_head: usize,
}

impl Row {
    /// Where it starts in a buffer with these strides for queries and for heads.
    pub fn start(self, [query_stride, head_stride]: [usize; 2]) -> usize {
        self.query * query_stride + self.head * head_stride
    }
}

/// The whole output of a call, which its jobs write side by side.
#[derive(Clone, Copy, Debug)]
pub(super) struct Output<'a> {
    start: *mut f32,
    strides: [usize; 2],
    row_len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl Output<'_> {
    pub fn new(output: *mut [f32], strides: [usize; 2], row_len: usize) -> Self {
        Self { start: output.cast(), strides, row_len, borrow: PhantomData }
    }

    /// # Safety
    ///
    /// `row` must belong to the job that this thread is running.
    pub unsafe fn row(&mut self, row: Row) -> &mut [f32] {
        let start = row.start(self.strides);
        // SAFETY: the row lies inside the output, overlaps no other, and no other job has it.
        unsafe { core::slice::from_raw_parts_mut(self.start.add(start), self.row_len) }
    }
}
