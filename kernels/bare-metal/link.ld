/* Everything lies in RAM, where the emulator loads it with .bss zeroed. build.rs gives the address. */
ENTRY(reset)

SECTIONS {
  . = RAM;
  .text : { code_start = .; KEEP(*(.vectors)) *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) code_end = .; }
  .data : { *(.data .data.* .got) }
  .bss : { *(.bss .bss.*) }
  .stack (NOLOAD) : ALIGN(16) { stack_limit = .; . += 256K; stack_top = .; }
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab.* .eh_frame* .gcc_except_table* .note.*) }
}
