# shellcheck shell=bash
# Checks of the static programs that are copied to devices. Source common.sh first.

# Prints each place where Cortex-A53's erratum 843419 could strike: an `adrp` in the last two words of
# a page, a load or store, and within two more instructions one through the `adrp`'s register.
erratum_sequences() {
  aarch64-linux-gnu-objdump -d --no-show-raw-insn "$1" | awk '
    { accesses = $2 ~ /^(ld|st)/; age++ }
    age == 1 && (!accesses || $2 ~ /^ld/ && (substr($3, 2) == substr(base, 2) "," || $2 ~ /^ld.?.?p/)) { base = "" }
    age > 1 && age < 4 && base && $2 ~ /^(ldr|str)/ && $0 ~ "\\[" base "(\\]|, #[0-9]+\\])$" { print }
    age == 2 && $2 ~ /^(b|bl|br|blr|ret|b\..*|[ct]bn?z)$/ { base = "" }
    $1 ~ /ff[8c]:$/ && $2 == "adrp" { base = substr($3, 1, length($3) - 1); age = 0 }'
}

# check_static TARGET PROGRAM: it needs no library, and on AArch64 it is safe on a Cortex-A53.
check_static() {
  local found
  need readelf:binutils
  [[ $(readelf -ld "$2") != *@(INTERP|NEEDED)* ]] || die "$2 is not static"
  [[ $1 == aarch64-* ]] || return 0
  need aarch64-linux-gnu-objdump:binutils-aarch64-linux-gnu
  found=$(erratum_sequences "$2")
  [[ ! $found ]] || die "$2 was linked without --fix-cortex-a53-843419: $found"
}
