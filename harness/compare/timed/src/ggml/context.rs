//! Owners for ggml's tensors, buffers and threads.

use std::mem::transmute;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use compare_cases::Step;
use compare_cases::measure::buffer::Aligned;

use super::bindings::*;

pub type Tensor = *mut ggml_tensor;

/// Some tensors, and the one buffer that holds their data.
pub struct Context {
    pub raw: *mut ggml_context,
    buffer: ggml_backend_buffer_t,
}

impl Context {
    pub fn new() -> Self {
        // Room for one graph and a few dozen tensor descriptions.
        let parameters =
            ggml_init_params { mem_size: 1 << 20, mem_buffer: null_mut(), no_alloc: true };
        // SAFETY: neither call has conditions, and ggml aborts rather than return null.
        let raw = unsafe {
            ggml_cpu_init();
            ggml_init(parameters)
        };
        Self { raw, buffer: null_mut() }
    }

    /// A tensor without data yet. The dimension that is contiguous comes first.
    pub fn tensor(&self, element: ggml_type, dims: &[usize]) -> Tensor {
        let dims: Vec<i64> = dims.iter().map(|&dim| dim as i64).collect();
        // SAFETY: the context is alive, and `dims` has the stated length.
        unsafe { ggml_new_tensor(self.raw, element, dims.len() as i32, dims.as_ptr()) }
    }

    /// Gives every tensor its memory, from `kind` or else from the plain heap, and fills some.
    ///
    /// # Safety
    ///
    /// The tensors in `contents` belong to this context, and `kind` supports them all.
    pub unsafe fn allocate(
        &mut self,
        kind: Option<ggml_backend_buffer_type_t>,
        contents: &[(Tensor, &[u8])],
    ) -> Result<()> {
        // SAFETY: the caller vouches for the tensors, and ggml checks each length.
        unsafe {
            let kind = kind.unwrap_or_else(|| ggml_backend_cpu_buffer_type());
            self.buffer = ggml_backend_alloc_ctx_tensors_from_buft(self.raw, kind);
            ensure!(!self.buffer.is_null(), "ggml cannot allocate its tensors");
            for &(tensor, bytes) in contents {
                ggml_backend_tensor_set(tensor, bytes.as_ptr().cast(), 0, bytes.len());
            }
        }
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: both are owned here. Freeing a null buffer does nothing.
        unsafe {
            ggml_backend_buffer_free(self.buffer);
            ggml_free(self.raw);
        }
    }
}

/// The special buffer, such as the repacking one, in which llama.cpp would put these weights.
pub fn special_buffer(
    element: ggml_type,
    rows: usize,
    cols: usize,
) -> Option<ggml_backend_buffer_type_t> {
    let mut probe = Context::new();
    let weights = probe.tensor(element, &[cols, rows]);
    // SAFETY: the tensors are `probe`'s, which also frees the last empty buffer. The function that is
    // looked up by name has the type named after it, and returns a list that ends with null.
    unsafe {
        let product = ggml_mul_mat(probe.raw, weights, probe.tensor(GGML_TYPE_F32, &[cols, 1]));
        let registry = ggml_backend_cpu_reg();
        let device = ggml_backend_reg_dev_get(registry, 0);
        let name = c"ggml_backend_dev_get_extra_bufts";
        let address = ggml_backend_reg_get_proc_address(registry, name.as_ptr());
        let list = transmute::<*mut _, ggml_backend_dev_get_extra_bufts_t>(address)?(device);
        (0..).map(|index| *list.add(index)).take_while(|kind| !kind.is_null()).find(|&kind| {
            ggml_backend_buffer_free(probe.buffer);
            probe.buffer = ggml_backend_buft_alloc_buffer(kind, 0);
            (*weights).buffer = probe.buffer;
            ggml_backend_dev_supports_op(device, product)
        })
    }
}

/// A graph whose plan, working memory and threads are ready, so that a run only computes.
pub struct Graph {
    graph: *mut ggml_cgraph,
    plan: ggml_cplan,
    result: Tensor,
    scratch: Aligned,
    _context: Context,
}

impl Graph {
    /// The graph that `build` makes of an `f32` tensor with these dimensions and values.
    ///
    /// # Safety
    ///
    /// `build` returns a contiguous `f32` tensor of the context that it is given. Tensors of other
    /// contexts that it uses have data, and outlive the graph.
    pub unsafe fn new(
        dims: &[usize],
        input: &[f32],
        threads: usize,
        build: impl FnOnce(*mut ggml_context, Tensor) -> Tensor,
    ) -> Result<Self> {
        let mut context = Context::new();
        let tensor = context.tensor(GGML_TYPE_F32, dims);
        let result = build(context.raw, tensor);
        // SAFETY: all tensors are as the caller promises, and any `f32`s can be read as bytes. The
        // plan's pointer stays valid because moving `scratch` does not move its bytes.
        unsafe {
            let graph = ggml_new_graph(context.raw);
            ggml_build_forward_expand(graph, result);
            context.allocate(None, &[(tensor, input.align_to().1)])?;
            (*result).data.cast::<u8>().write_bytes(0xff, ggml_nbytes(result));
            let pool = ggml_threadpool_new(&mut ggml_threadpool_params_default(threads as i32));
            let mut plan = ggml_graph_plan(graph, threads as i32, pool);
            let mut scratch = Aligned::zeroed(plan.work_size)?;
            plan.work_data = scratch.as_mut_ptr();
            Ok(Self { graph, plan, result, scratch, _context: context })
        }
    }
}

impl Step for Graph {
    fn run(&mut self) -> Result<()> {
        // SAFETY: the plan was made for this graph, whose tensors all have data.
        let status = unsafe { ggml_graph_compute(self.graph, &mut self.plan) };
        ensure!(status == GGML_STATUS_SUCCESS, "ggml failed with status {status}");
        Ok(())
    }

    fn output(&self) -> &[f32] {
        // SAFETY: the result is contiguous `f32`s, which `new` set to NaN and only `run` changes.
        unsafe {
            let len = ggml_nelements(self.result) as usize;
            std::slice::from_raw_parts((*self.result).data.cast(), len)
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.len()
    }

    fn rest(&mut self) {
        // SAFETY: the pool is alive. The next run resumes it.
        unsafe { ggml_threadpool_pause(self.plan.threadpool) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the pool is owned here, and idle.
        unsafe { ggml_threadpool_free(self.plan.threadpool) }
    }
}
