//! usage: qemu-aarch64 -plugin libcompare_cache.so,line=BYTES,l1=BYTES,l2=BYTES PROGRAM
//!
//! QEMU's log has no data addresses, and is slow over all that a program does before its marks. So
//! this takes both kinds of address through the plug-in interface. At each `mark_end` it prints:
//!
//! - `block ADDRESS...`, for each block of instructions that it has not listed yet;
//! - `path INDEX...`, the blocks that ran from `mark_begin` on;
//! - `misses LINES L1 L2`, in caches that were empty at `mark_begin`.

mod caches;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt::Display;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::{Mutex, OnceLock};

use caches::Caches;

/// A block or an instruction, which only QEMU looks into.
type Handle = *mut c_void;
const NO_REGISTERS: c_int = 0;
const LOADS_AND_STORES: c_int = 3;

// SAFETY: these are as QEMU's `qemu-plugin.h` declares them, and the emulator exports them.
unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, call: unsafe extern "C" fn(u64, Handle));
    fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Handle,
        call: extern "C" fn(c_uint, Handle),
        flags: c_int,
        data: Handle,
    );
    fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        call: extern "C" fn(c_uint, u32, u64, Handle),
        flags: c_int,
        kinds: c_int,
        data: Handle,
    );
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_vaddr(instruction: Handle) -> u64;
    fn qemu_plugin_insn_symbol(instruction: Handle) -> *const c_char;
    safe fn qemu_plugin_mem_size_shift(access: u32) -> c_uint;
}

static SIZES: OnceLock<[usize; 3]> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State { unlisted: Vec::new(), blocks: 0, region: None });

struct State {
    unlisted: Vec<Vec<u64>>,
    /// How many have been translated.
    blocks: usize,
    /// The caches and the path; `None` outside the marks.
    region: Option<(Caches, Vec<usize>)>,
}

/// The version of the interface in QEMU 6 to 8.
#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 1;

#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    let size = |key: &str| {
        (0..count as usize).find_map(|index| {
            // SAFETY: QEMU passes `count` strings.
            let argument = unsafe { CStr::from_ptr(*arguments.add(index)) };
            argument.to_str().ok()?.strip_prefix(key)?.parse().ok()
        })
    };
    let [Some(line @ 1..), Some(l1), Some(l2)] = ["line=", "l1=", "l2="].map(size) else {
        return 1;
    };
    SIZES.get_or_init(|| [line, l1, l2]);
    // SAFETY: `id` is this plug-in's.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated) };
    0
}

unsafe extern "C" fn translated(_: u64, block: Handle) {
    // SAFETY: the block and its instructions, of which there is at least one, last through this call.
    // A symbol is null or a string.
    unsafe {
        let instructions = Vec::from_iter(
            (0..qemu_plugin_tb_n_insns(block)).map(|index| qemu_plugin_tb_get_insn(block, index)),
        );
        let symbol = qemu_plugin_insn_symbol(instructions[0]);
        let on_entry = match (!symbol.is_null()).then(|| CStr::from_ptr(symbol).to_bytes()) {
            Some(b"mark_begin") => begin,
            Some(b"mark_end") => end,
            _ => enter,
        };
        let mut state = STATE.lock().unwrap();
        let index = without_provenance_mut(state.blocks);
        state.blocks += 1;
        state.unlisted.push(instructions.iter().map(|&at| qemu_plugin_insn_vaddr(at)).collect());
        qemu_plugin_register_vcpu_tb_exec_cb(block, on_entry, NO_REGISTERS, index);
        for at in instructions {
            qemu_plugin_register_vcpu_mem_cb(
                at,
                access,
                NO_REGISTERS,
                LOADS_AND_STORES,
                null_mut(),
            );
        }
    }
}

extern "C" fn begin(_: c_uint, block: Handle) {
    let region = SIZES.get().map(|&sizes| (Caches::new(sizes), vec![block.addr()]));
    STATE.lock().unwrap().region = region;
}

extern "C" fn enter(_: c_uint, block: Handle) {
    if let Some((_, path)) = &mut STATE.lock().unwrap().region {
        path.push(block.addr());
    }
}

extern "C" fn access(_: c_uint, access: u32, address: u64, _: Handle) {
    if let Some((caches, _)) = &mut STATE.lock().unwrap().region {
        caches.access(address, 1 << qemu_plugin_mem_size_shift(access));
    }
}

extern "C" fn end(_: c_uint, _: Handle) {
    let mut state = STATE.lock().unwrap();
    if let Some((caches, path)) = state.region.take() {
        let blocks = String::from_iter(state.unlisted.drain(..).map(|block| line("block", &block)));
        print!("{blocks}{}{}", line("path", &path), line("misses", &caches.counts()));
    }
}

fn line(name: &str, numbers: &[impl Display]) -> String {
    format!("{name} {}\n", Vec::from_iter(numbers.iter().map(ToString::to_string)).join(" "))
}
