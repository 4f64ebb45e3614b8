// The regions of the address space on Apple's systems, which have no /proc.
#pragma once

#include <mach/mach.h>

namespace lowbit {

// Calls `visit(start, size, region)` for each, in ascending order.
template <class Visit>
void each_region(Visit visit) {
    vm_size_t size = 0;
    for (vm_address_t start = 0;; start += size) {
        vm_region_basic_info_data_64_t region;
        mach_msg_type_number_t count = VM_REGION_BASIC_INFO_COUNT_64;
        mach_port_t unused;
        if (vm_region_64(mach_task_self(), &start, &size, VM_REGION_BASIC_INFO_64,
                         reinterpret_cast<vm_region_info_t>(&region), &count, &unused) != KERN_SUCCESS) {
            return;
        }
        visit(start, size, region);
    }
}

}  // namespace lowbit
